"""Time one fit in this process, and print the result as JSON."""

import json
import resource
import sys
import time
import warnings

import arviz
import nutpie  # noqa: F401  The clock starts once these three are imported.
import pymc  # noqa: F401

from benchmarks.cases import CASES, PARTS


def main(name, tool, purpose, seed):
    warnings.simplefilter("ignore")
    case = CASES[name]
    seed = int(seed)
    frame = case.data()
    # A priming run only fills the compile caches.
    sizes = {"draws": 4, "tune": 20} if purpose == "prime" else {"tune": 300}
    start = time.perf_counter()
    import multilevelcoda_pymc as mc

    if species := list(frame.filter(regex=r"^sp\d")):
        kept = {} if frame[species].all(axis=None) else {"zeros": "keep"}
        comp = mc.complr(frame, species, **kept)
    else:
        comp = mc.complr(frame, PARTS, "ID" if "ID" in frame else None, 1440, center=case.center)
    model = (
        case.formula,
        comp,
        case.family,
        case.link,
        {"ilr": mc.Prior("Horseshoe")} if case.horseshoe else None,
    )
    if tool in ("ours", "release", "own"):
        sizes |= {"backend": "pymc"} if tool == "own" else {}
        sizes |= {"target_accept": 0.6} if purpose == "prime" else {}
        m = mc.fit(*model, random_seed=seed, progressbar=False, **sizes)
        seconds, draws = time.perf_counter() - start, m.draws.to_dataset(name="all")
    else:
        from benchmarks import peers, species_peers

        (encoded,) = mc.build(*model).model.encoded
        start = time.perf_counter()
        draws = (
            peers.fit_bambi(case, comp, seed, **sizes)
            if tool == "bambi"
            else (species_peers if species else peers).fit_pymc(encoded, seed, **sizes)
        )
        seconds = time.perf_counter() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    ess = min(float(values.min()) for values in arviz.ess(draws, method="bulk").values())
    print(json.dumps({"seconds": seconds, "ess": ess, "gigabytes": memory}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Time and memory by size, on Linux: `python -m benchmarks.scale [million] [study]`."""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import multilevelcoda_pymc as mc
from benchmarks.cases import MAIN, PARTS

FORMULA = f"y ~ {MAIN}"
TRUTH = {"bilr": [0.4, -0.1, 0.1, 0], "wilr": [-0.15, -0.3, -0.1, 0.25], "sd": 1, "sigma": 2.4}
PEOPLE = {
    "mean": dict(zip(PARTS, [450, 60, 140, 550, 240], strict=True)),
    "between": 0.13,
    "within": 0.25,
}


def measured(work):
    """The result, and the time and the process's peak memory as text."""
    Path("/proc/self/clear_refs").write_text("5")
    start, result = time.perf_counter(), work()
    seconds = time.perf_counter() - start
    kilobytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return result, f"{seconds:.2f} s, {kilobytes / 1e6:.1f} GB"


def fit(comp):
    return mc.fit(FORMULA, comp, random_seed=1, progressbar=False)


def million_rows():
    return mc.simulate(FORMULA, TRUTH, **PEOPLE, clusters=100_000, days=10, random_seed=0).data


def million():
    with ProcessPoolExecutor(1) as elsewhere:  # Simulating would count towards the memory.
        data = elsewhere.submit(million_rows).result()
    fit(mc.complr(data[:1000], PARTS, "ID"))
    print("| 1,000,000 rows in 100,000 clusters | Time, peak memory |\n|---|---|")

    def whole():
        m = fit(mc.complr(data, PARTS, "ID"))
        mc.substitution(m, range(1, 11)).table(10)
        return m

    m, cell = measured(whole)
    print(f"| Frame to substitution table | {cell} |", flush=True)
    for name, work in {
        "Cluster-mean substitution": lambda: mc.substitution(
            m, range(1, 11), "clustermean"
        ).summary(),
        "predict": lambda: m.predict().summary(),
    }.items():
        print(f"| {name} | {measured(work)[1]} |", flush=True)


def study():
    start = time.perf_counter()
    result = mc.simulation_study(
        FORMULA,
        TRUTH,
        **PEOPLE,
        clusters=266,
        days=[13, 13, 14],
        replications=1000,
        delta=10,
        progressbar=False,
    )
    seconds, summary = time.perf_counter() - start, result.summary()
    coverage, error = summary["coverage"], np.sqrt(0.95 * 0.05 / 1000)
    print(
        f"1,000 replications: {seconds:.0f} s. Coverage of {len(summary)} quantities: "
        f"{coverage.min():.1%} to "
        f"{coverage.max():.1%}, mean {coverage.mean():.1%} (Monte Carlo SE {error:.1%}). "
        f"Failed: {summary['failed'].max()}; with a convergence warning: "
        f"{summary['unconverged'].max()}."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["million", "study"]:
        {"million": million, "study": study}[part]()

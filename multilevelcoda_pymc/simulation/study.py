"""`simulation_study`: bias, coverage and power over a grid of designs."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from os import PathLike
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Seed, new_seed
from multilevelcoda_pymc.effects.mediation import mediation
from multilevelcoda_pymc.effects.substitution import substitution
from multilevelcoda_pymc.errors import (
    ConvergenceWarning,
    Error,
    FeasibilityWarning,
    FileError,
    check_count,
    check_probability,
    listing,
    nearest,
    silenced,
    warn,
)
from multilevelcoda_pymc.files import write_file
from multilevelcoda_pymc.fitting.fit import fit
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.binding import Formula, formula_text
from multilevelcoda_pymc.model.specification import Families, Links, chosen_kinds
from multilevelcoda_pymc.progress import progress
from multilevelcoda_pymc.simulation.outcomes import Truth, members_of
from multilevelcoda_pymc.simulation.replication import (
    Options,
    Record,
    Replication,
    move_names,
    path_names,
    replicate,
)
from multilevelcoda_pymc.simulation.results import Study
from multilevelcoda_pymc.simulation.simulate import simulate
from multilevelcoda_pymc.workers import Executor, distributed

MAX_REPLICATIONS = 1_000_000
_SETTINGS = {
    name
    for name, parameter in inspect.signature(simulate).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name != "random_seed"
}
_FIT_OPTIONS = set(inspect.signature(fit).parameters) - {
    "data",
    "progressbar",
    "cores",
    "random_seed",
}


def simulation_study(
    formula: Formula,
    truth: Truth,
    family: Families = "gaussian",
    link: Links = None,
    *,
    grid: Mapping[str, Sequence[object]] | None = None,
    replications: int = 200,
    delta: ArrayLike | None = None,
    exposure: str | Mapping[str, float] | None = None,
    time: ArrayLike | None = None,
    imputations: int | None = None,
    ci_prob: float = 0.95,
    fit_options: Options | None = None,
    path: str | PathLike[str] | None = None,
    executor: Executor = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
    **design: object,
) -> Study:
    """Simulate and fit many data sets for every design in a grid.

    Parameters
    ----------
    formula, truth, family, link
        As in `simulate`.
    grid
        Values to cross, for arguments of `simulate` or names in `truth`: {"clusters": [50, 100]}.
    delta
        Also assess the grand-mean substitution effects of these amounts.
    exposure
        Also assess its total, direct and indirect effect, as `mediation` gives them.
    time
        With `delta`: assess the differences in risk within this long instead, over the people.
    imputations
        Impute whatever is missing this many times, and pool the fits. Otherwise such rows are lost.
    fit_options
        Arguments for `fit`, such as priors or draws.
    path
        A folder that keeps each finished replication. Running the same call again resumes.
    executor
        A number of local processes, a Dask client or a `concurrent.futures.Executor`. By default a
        process per core. Results do not depend on it.
    design
        The other arguments of `simulate`.
    replications
        Data sets for each design.
    ci_prob
        The probability within the intervals that coverage and power are judged by.
    random_seed
        Makes the result reproducible.
    progressbar
        Whether to show progress.

    Returns
    -------
    Study

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> truth = {"wilr": [0.5], "sd": 1, "sigma": 1}
    >>> design = {"mean": {"sleep": 8, "wake": 16}, "between": 0.02, "within": 0.04}
    >>> design |= {"grid": {"clusters": [20, 80]}, "replications": 2}
    >>> study = mc.simulation_study("y ~ wilr + (1|ID)", truth, **design)
    >>> len(study.fits)
    4
    """
    check_probability("ci_prob", ci_prob)
    if not isinstance(grid, Mapping | None) or not all(
        np.iterable(v) and len(v) for v in (grid or {}).values()
    ):
        raise Error("grid must list values for each setting, such as {'clusters': [50, 100]}.")
    for argument, given, known in (
        ("simulate", design, _SETTINGS),
        ("fit_options", fit_options or {}, _FIT_OPTIONS),
    ):
        if not isinstance(given, Mapping):
            raise Error(f"{argument} must be a dict of arguments, not {given!r}.")
        for name in given.keys() - known:
            raise Error(f"{argument} takes no {name!r} here. {nearest(name, sorted(known))}")
    if not hasattr(truth, "keys"):
        raise Error(f"truth must be a dict of names and their values, not {truth!r}.")
    sizes = [len(values) for values in (grid or {}).values()]
    check_count(
        "replications", replications, 2, MAX_REPLICATIONS // int(np.prod(sizes, dtype=float))
    )
    designs = [
        dict(zip(grid or {}, values, strict=True)) for values in product(*(grid or {}).values())
    ]
    seed = new_seed(random_seed)
    folder = _folder(path)
    total = len(designs) * replications
    options = {
        "formula": formula,
        "family": family,
        "link": link,
        "rank": "full",
        **(fit_options or {}),
    }
    options |= {
        "formula": formula_text(options["formula"]),
        "family": [own for own, _ in chosen_kinds(options["family"], None, ())],
    }
    truths: dict[str, tuple[int, int, pd.Series]] = {}
    records: dict[str, Record] = {}

    def pending() -> Iterator[tuple[Replication]]:
        # Replications come first, so that a mistake in any design shows at once.
        for number, (index, own) in product(range(replications), enumerate(designs)):
            rng = np.random.default_rng([seed, index, number])
            settings: Options = design | {name: x for name, x in own.items() if name in _SETTINGS}
            values: Options = {
                **truth,
                **{name: x for name, x in own.items() if name not in settings},
            }
            made = simulate(formula, values, family, link, random_seed=rng, **settings)
            if number == 0 and made.model:
                _check_grid(
                    made.model, list(values), [name for name in own if name not in settings]
                )
            seeded = options | {"random_seed": int(rng.integers(2**62))}
            task = Replication(
                made.data,
                made.parts,
                made.total,
                settings.get("detection_limit"),
                seeded,
                delta,
                ci_prob,
                settings.get("center", "arithmetic"),
                exposure,
                time,
                imputations,
            )
            key = task.key
            truths[key] = (
                index,
                number,
                pd.concat([made.truth, *_true_effects(made.model, delta, exposure, time)]),
            )
            if folder and (folder / f"{key}.json").exists():
                records[key] = _read(folder / f"{key}.json")
                shown.reached(len(records))
            else:
                yield (task,)

    with progress(progressbar) as shown:
        shown.stage("Replications", total)
        for record in distributed(replicate, pending(), total, executor):
            records[record.key] = record
            if folder:
                write_file(folder / f"{record.key}.json", msgspec.json.encode(record))
            shown.reached(len(records))
    return _study(pd.DataFrame(designs, index=range(len(designs))), truths, records)


def _check_grid(model: Fit, names: list[str], varied: list[str]) -> None:
    """Refuse a name in the grid that a narrower one in `truth` would override."""
    posterior = model.idata["posterior"].to_dataset()
    sets = {name: set(members_of(name, posterior, model.model)) for name in names}
    for key in varied:
        if narrower := [name for name in names if name != key and sets[name] <= sets[key]]:
            raise Error(
                f"The grid varies {key!r}, but {listing(narrower)} would override it. Remove that "
                "from truth, or vary single parameters."
            )


def _true_effects(
    model: Fit | None,
    delta: ArrayLike | None,
    exposure: str | Mapping[str, float] | None,
    time: ArrayLike | None,
) -> list[pd.Series]:
    found = []
    with silenced(FeasibilityWarning):  # Impossible moves are left out.
        if model and delta is not None:
            moves = substitution(model, delta, time=time)
            found.append(pd.Series(moves.values[:, 0], move_names(moves.keys)).dropna())
        if model and exposure is not None:
            paths = mediation(model, exposure)
            found.append(pd.Series(paths.values[:, 0], path_names(paths.keys)))
    return found


def _study(
    designs: pd.DataFrame, truths: dict[str, tuple[int, int, pd.Series]], records: dict[str, Record]
) -> Study:
    fits = []
    estimates = []
    for key, (design, number, truth) in sorted(truths.items(), key=lambda item: item[1][:2]):
        found = records[key].estimates
        fits.append((design, number, not found, records[key].problem))
        estimates += [
            (design, number, name, x, *found[name]) for name, x in truth.items() if name in found
        ]
    if failed := [problem for *_, has_failed, problem in fits if has_failed]:
        message = f"{len(failed):,} of {len(fits):,} fits failed. The first: {failed[0]}"
        if not estimates:
            raise Error(message)
        warn(f"{message} See .fits for the others.", ConvergenceWarning)
    place = ["design", "replication"]
    return Study(
        designs,
        pd.DataFrame(fits, columns=[*place, "failed", "problem"]),
        pd.DataFrame(estimates, columns=[*place, "quantity", "truth", "mean", "lower", "upper"]),
    )


def _folder(path: str | PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    try:
        Path(path).expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another."
        ) from None
    return Path(path).expanduser()


def _read(file: Path) -> Record:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Record)
    except msgspec.DecodeError:
        raise FileError(f"{file} is damaged. Delete it, and that replication runs again.") from None

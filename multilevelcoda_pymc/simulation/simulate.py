"""`simulate`: a multilevel data set with a known truth."""

import numbers
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from msgspec.structs import replace
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array, Seed, generator
from multilevelcoda_pymc.data.complr import complr
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.frames import column
from multilevelcoda_pymc.errors import Error, check_count, check_probability, nearest
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.binding import Formula, formula_text, written_equations
from multilevelcoda_pymc.model.specification import Families, Links, chosen_kinds
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.simplex.operations import checked_finite
from multilevelcoda_pymc.simulation.compositions import Population, population
from multilevelcoda_pymc.simulation.generation import SEEN, coordinates, generated, with_levels
from multilevelcoda_pymc.simulation.outcomes import Truth, true_model

MAX_ROWS = 20_000_000
_DAYS_BEFORE = 4  # that are simulated and left out, so that lags have a past


class Distribution(Protocol):
    """As in SciPy."""

    def rvs(self, *, size: int, random_state: np.random.Generator) -> ArrayLike: ...


type Covariate = Distribution | Callable[[np.random.Generator, int], ArrayLike] | ArrayLike


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Unpacks as `data, truth`. `truth` is indexed like a fit's summary."""

    data: pd.DataFrame
    truth: pd.Series
    parts: tuple[str, ...]
    total: float
    model: Fit | None  # Its one draw is the truth.

    def __iter__(self) -> Iterator[pd.DataFrame | pd.Series]:
        return iter((self.data, self.truth))

    def __repr__(self) -> str:
        return f"{self.data}\n\nTruth\n{self.truth.to_string()}"


@shown_if_slow("Simulating")
def simulate(
    formula: Formula | None = None,
    truth: Truth | None = None,
    family: Families = "gaussian",
    link: Links = None,
    *,
    mean: Mapping[str, float] | None = None,
    between: ArrayLike | None = None,
    within: ArrayLike | None = None,
    pilot: Composition | None = None,
    clusters: int = 100,
    days: int | Sequence[int] = 7,
    cluster_covariates: Mapping[str, Covariate] | None = None,
    covariates: Mapping[str, Covariate] | None = None,
    autocorrelation: float = 0.0,
    center: str = "arithmetic",
    missing_days: float = 0.0,
    detection_limit: float | Mapping[str, float] = 0.0,
    categories: Sequence[object] | None = None,
    follow_up: float | None = None,
    missing: Mapping[str, float | Callable[[pd.DataFrame], ArrayLike]] | None = None,
    random_seed: Seed = None,
) -> Simulation:
    """Simulate `ID`, `Time`, parts, covariates and, given a formula, its outcome.

    Parameters
    ----------
    formula, family, link
        As in `fit`. The left side must name plain columns.
    truth
        Values by the names in a fit's summary, or lists for a block such as "wilr". Coefficients
        and correlations default to zero.
    mean, between, within, pilot
        The mean composition, whose sum is the total, and the covariances of its pivot coordinates
        (a variance, a list of them, or a matrix); or a `Composition` to estimate them from.
    clusters, days
        Rows per cluster: one number, one for each cluster, or values to draw from.
    cluster_covariates, covariates
        Columns with a value per cluster, and per row. Each is a SciPy distribution, a function of
        a random generator and a size, or a list of values to draw from.
    autocorrelation
        The correlation of one day's deviation from the cluster's composition with the next day's.
    center
        What `bilr` is, as in `complr`. With "latent" it is each cluster's true mean.
    missing_days
        The chance that a row is lost.
    detection_limit
        Amounts below it are recorded as zero. The outcome depends on the true amounts.
    categories, follow_up
        The levels of an ordinal or categorical outcome, or the competing causes; and how long
        after its entry a censored one ends. An `entry=` that is no covariate makes start-stop rows.
    missing
        For each column, the chance that a value is lost: a number, or a function of the complete
        data. One of `cluster_covariates` is lost for a whole cluster, with its first row's chance.
    random_seed
        Makes the result reproducible.

    Returns
    -------
    Simulation
        Which unpacks as `data, truth`.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> truth = {"wilr": [0.5], "sd": 1, "sigma": 1}
    >>> design = {"mean": {"sleep": 8, "wake": 16}, "between": 0.02, "within": 0.04}
    >>> data, _ = mc.simulate("y ~ wilr + (1|ID)", truth, **design, clusters=20, days=5)
    >>> len(data)
    100
    """
    rng = generator(random_seed)
    people = population(mean, between, within, pilot)
    named = {"truth": truth, "cluster_covariates": cluster_covariates, "covariates": covariates}
    _check_types(named | {"missing": missing}, categories, follow_up, detection_limit)
    if not isinstance(autocorrelation, numbers.Real) or not -1 < float(autocorrelation) < 1:
        raise Error(f"autocorrelation must lie between -1 and 1, not {autocorrelation!r}.")
    if not isinstance(missing_days, numbers.Real) or missing_days:
        check_probability("missing_days", missing_days)
    lead = _DAYS_BEFORE if formula is not None and _has_lags(formula) else 0
    frame, centres = people.draw(_sizes(clusters, days, rng) + lead, autocorrelation, rng)
    frame["Time"] -= lead
    for source, rows in (
        (cluster_covariates, frame["ID"].to_numpy() - 1),
        (covariates, np.arange(len(frame))),
    ):
        for name, distribution in (source or {}).items():
            if name in frame:
                raise Error(f"There is already a simulated column {name!r}. Rename the covariate.")
            frame[name] = _covariate(name, distribution, int(rows[-1]) + 1, rng)[rows]
    frame[SEEN] = (rng.random(len(frame)) >= missing_days) & (frame["Time"] > 0)
    frame = frame if lead else frame[frame[SEEN]].reset_index(drop=True)
    model = None
    values = pd.Series(dtype=float)
    known = {} if truth is None else dict(truth)
    levels = None if categories is None else list(categories)
    if formula is not None:
        comp = _composition(formula, family, frame, people, center, centres)
        model = true_model(formula, comp, family, link, known, levels, follow_up, rng)
        model, frame = generated(model, frame, follow_up, rng)
        values = model.draws[0, 0].to_series()
        for equation in model.design.equations:
            own = values.index.str.replace(f"{equation.name}~", "", regex=False)
            names = own.str.replace(r"\(\d+\)$", "", regex=True)
            values = values[~names.isin(equation.family.sample_specific)]
        # Where an effect changes over time, its average depends on when the sample's events are.
        trends = values[values != 0].index.str.extract(r"^(?:tv|baseline_trend)\((.*)\)$")[0]
        values = values.drop(trends.dropna())
    elif known:
        raise Error(
            "truth needs a formula to belong to. Pass one, such as 'y ~ bilr + wilr + (1|ID)'."
        )
    frame = frame[frame.pop(SEEN)].reset_index(drop=True)
    limits = (
        detection_limit
        if isinstance(detection_limit, Mapping)
        else dict.fromkeys(people.parts, detection_limit)
    )
    for part, limit in limits.items():
        if part not in people.parts:
            raise Error(
                f"detection_limit names {part!r}, which is not a part. "
                f"{nearest(part, people.parts)}"
            )
        frame[part] = frame[part].mask(frame[part] < limit, 0.0)
    frame = _with_gaps(frame, missing or {}, cluster_covariates or {}, rng)
    return Simulation(frame, values.rename("truth"), people.parts, people.total, model)


def _with_gaps(
    frame: pd.DataFrame,
    missing: Mapping[str, float | Callable[[pd.DataFrame], ArrayLike]],
    per_cluster: Collection[str],
    rng: np.random.Generator,
) -> pd.DataFrame:
    gaps = {}
    for name, chance in missing.items():
        chances = checked_finite(
            chance(frame.copy()) if callable(chance) else chance, f"chances for {name}"
        )
        if chances.shape not in ((), (len(frame),)) or chances.min() < 0 or chances.max() > 1:
            raise Error(
                f"missing[{name!r}] must be a chance from 0 to 1, or give one for each row."
            )
        is_lost = pd.Series(rng.random(len(frame)) < chances)
        if name in per_cluster:
            is_lost = is_lost.groupby(frame["ID"]).transform("first")
        gaps[name] = column(frame, name).mask(is_lost)
    return frame.assign(**gaps)


def _has_lags(formula: Formula) -> bool:
    return re.search(r"\blag\s*\(", formula_text(formula)) is not None


def _composition(
    formula: Formula,
    family: Families,
    frame: pd.DataFrame,
    people: Population,
    center: str,
    centres: Array,
) -> Composition:
    """Latent means are the true ones, unless the composition's own equation will give them."""
    comp = complr(frame, people.parts, "ID", people.total, center=center, time="Time", rescale=True)
    (recipe,) = comp.coordinates
    written = written_equations(formula_text(formula), chosen_kinds(family, None, ()), [recipe])
    columns = coordinates(recipe, frame, frame[SEEN].to_numpy())
    if center == "latent" and not any(own.response.composition for own in written):
        columns = recipe.split(recipe.read(comp.data, "aggregate"), [centres[frame["ID"] - 1]])
        recipe = replace(recipe, center="geometric")
    numeric = [name for name in frame if name not in ("ID", "Time", *people.parts)]
    return Composition(with_levels(comp.data.assign(**columns), numeric), (recipe,))


def _check_types(
    named: Mapping[str, object],
    categories: object,
    follow_up: object,
    detection_limit: object,
) -> None:
    for argument, value in named.items():
        keys = value.keys() if hasattr(value, "keys") else [None]
        if value is not None and not all(isinstance(key, str) for key in keys):
            raise Error(f"{argument} must be a dict of names and their values, not {value!r}.")
    if categories is not None:
        levels = (
            list(categories) if np.iterable(categories) and not isinstance(categories, str) else []
        )
        if not 2 <= len(set(map(str, levels))) == len(levels):
            raise Error(
                "categories must list two or more different levels, such as ['low', 'high']."
            )
    limits = (
        list(detection_limit.values())
        if isinstance(detection_limit, Mapping)
        else [detection_limit]
    )
    for argument, values in {"follow_up": [follow_up or 0], "detection_limit": limits}.items():
        if not all(isinstance(value, numbers.Real) and float(value) >= 0 for value in values):
            raise Error(f"{argument} must be a number, zero or more, not {values[0]!r}.")


def _sizes(clusters: int, days: ArrayLike, rng: np.random.Generator) -> Array:
    check_count("clusters", clusters, 1, MAX_ROWS)
    options = checked_finite(days, "days").ravel()
    if (
        not options.size
        or options.min() < 1
        or (options % 1).any()
        or clusters * options.mean() > MAX_ROWS
    ):
        raise Error(
            f"days must be whole numbers from 1, and give at most {MAX_ROWS:,} rows in all."
        )
    return (options if len(options) == clusters else rng.choice(options, clusters)).astype(int)


def _covariate(name: str, source: Covariate, size: int, rng: np.random.Generator) -> Array:
    try:
        if hasattr(source, "rvs"):
            values = source.rvs(size=size, random_state=rng)
        else:
            values = (
                source(rng, size) if callable(source) else rng.choice(np.atleast_1d(source), size)
            )
    except (TypeError, ValueError) as error:
        raise Error(
            f"The covariate {name!r} cannot be drawn ({error}). Give a list of values, a SciPy "
            "distribution, or a function of a random generator and a size."
        ) from None
    if np.shape(values) != (size,):
        raise Error(f"The covariate {name!r} must give {size:,} values, not {np.shape(values)}.")
    return np.asarray(values)

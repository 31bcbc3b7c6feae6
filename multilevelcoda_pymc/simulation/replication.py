"""One replication of a study: fit simulated data, and compare the result with the truth."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.data.complr import complr
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.repeated import center
from multilevelcoda_pymc.effects.mediation import mediation
from multilevelcoda_pymc.effects.substitution import substitution
from multilevelcoda_pymc.errors import Error, silenced
from multilevelcoda_pymc.families.family import Family, Scale
from multilevelcoda_pymc.families.fingerprint import fingerprint
from multilevelcoda_pymc.fitting.fit import fit
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.fitting.imputations import fit_imputations
from multilevelcoda_pymc.imputation.gaps import Limits
from multilevelcoda_pymc.imputation.impute import impute
from multilevelcoda_pymc.imputation.outcomes import model_columns
from multilevelcoda_pymc.model.binding import with_independent_rows
from multilevelcoda_pymc.model.specification import chosen_kinds

type Options = Mapping[str, Any]  # a function's keyword arguments, which it checks itself


class Record(msgspec.Struct, frozen=True):
    """What is kept of a replication. A failed one has no estimates."""

    key: str
    estimates: dict[str, tuple[float, float, float]] = {}  # mean, lower, upper
    problem: str = ""


@dataclass(frozen=True)
class Replication:
    data: pd.DataFrame
    parts: tuple[str, ...]
    total: float
    detection_limit: Limits
    fit_options: Options
    delta: ArrayLike | None
    ci_prob: float
    center: str = "arithmetic"
    exposure: str | Mapping[str, float] | None = None
    time: ArrayLike | None = None
    imputations: int | None = None

    @property
    def key(self) -> str:
        """A digest of all that the result depends on, so that a stored one is never stale."""
        settings = (
            self.total,
            self.detection_limit,
            self.fit_options,
            self.delta,
            self.ci_prob,
            self.center,
            self.exposure,
            self.time,
            self.imputations,
        )
        text = repr((_software(), list(self.data), _exact(settings)))
        values = pd.util.hash_pandas_object(self.data).to_numpy()
        return hashlib.sha256(text.encode() + values.tobytes()).hexdigest()


def replicate(task: Replication, cores: int | None) -> Record:
    """Fit the model as a user would, imputing any zeros first."""
    # A study may leave the groups out of its model to see what that does.
    options = {
        **task.fit_options,
        "formula": with_independent_rows(task.fit_options["formula"], "ID"),
    }
    with silenced(Warning), np.errstate(all="ignore"):  # Problems are recorded instead.
        try:
            m = _fitted(task, options, cores)
            tables = [m.summary(task.ci_prob)]
            if task.delta is not None:
                moves = substitution(m, task.delta, time=task.time)
                tables.append(moves.summary(task.ci_prob).set_axis(move_names(moves.keys)))
            if task.exposure is not None:
                paths = mediation(m, task.exposure)
                tables.append(paths.summary(task.ci_prob).set_axis(path_names(paths.keys)))
        except Error as error:
            return Record(task.key, problem=str(error))
    table = pd.concat(tables)[["mean", "lower", "upper"]].dropna()
    estimates = {
        str(name): tuple(row)
        for name, row in zip(table.index, table.to_numpy().tolist(), strict=True)
    }
    return Record(task.key, estimates, " ".join(m.problems()))


def _fitted(task: Replication, options: Options, cores: int | None) -> Fit:
    centred = re.findall(r"(\w+)_(?:between|within)\b", options["formula"])

    kinds = chosen_kinds(options["family"], options["link"], ())
    has_true_zeros = any(family.takes_zero_parts for family, _ in kinds)

    def composition(data: pd.DataFrame) -> Composition:
        comp = complr(
            data,
            task.parts,
            "ID",
            task.total,
            center=task.center,
            time="Time",
            rescale=True,
            missing="keep",
            zeros="keep" if has_true_zeros else "error",
        )
        return center(comp, [name for name in dict.fromkeys(centred) if name in data])

    data = task.data
    if task.imputations:
        outcomes, covariates = model_columns(options["formula"], data, [*task.parts, "ID"])
        frames = impute(
            data,
            task.parts,
            task.detection_limit,
            rounded=True,
            covariates=covariates,
            outcomes=outcomes,
            idvar="ID",
            imputations=task.imputations,
            random_seed=options["random_seed"],
            progressbar=False,
        )
        assert isinstance(frames, list)
        return fit_imputations(
            data=list(map(composition, frames)), progressbar=False, executor=1, **options
        )
    if not has_true_zeros and (data[list(task.parts)] == 0).any(axis=None):
        data = impute(data, task.parts, task.detection_limit, rounded=True)
    return fit(data=composition(data), progressbar=False, cores=cores, **options)


def move_names(keys: pd.DataFrame) -> list[str]:
    """Such as 'within: 30 from SB to MVPA'."""
    return [
        f"{level}: {delta:g} from {source} to {to}" + "".join(f" ({name})" for name in outcome)
        for level, source, to, delta, *outcome in keys.itertuples(index=False)
    ]


def path_names(keys: pd.DataFrame) -> list[str]:
    """Such as 'within: indirect'."""
    return [": ".join(row) for row in keys.itertuples(index=False)]


@cache
def _software() -> list[str]:
    """Our own source, and the libraries that a seeded result depends on."""
    package = Path(__file__).parents[1]
    source = b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))
    libraries = ("numpy", "scipy", "pymc", "pytensor", "numba", "nutpie")
    return [hashlib.sha256(source).hexdigest(), *map(version, libraries)]


def _exact(value: object) -> object:
    """A value as plain lists and numbers. Priors and long arrays round or cut their own text."""
    if isinstance(value, Family):
        priors = [parameter.prior(Scale()) for parameter in value.parameters]
        return _exact([value.name, priors, [fingerprint(value, link) for link in value.links]])
    if hasattr(value, "name") and hasattr(value, "args"):
        return _exact([value.name, value.args])
    if isinstance(value, Mapping | pd.Series | pd.DataFrame):
        return sorted([str(key), _exact(value[key])] for key in value.keys())  # noqa: SIM118
    if np.iterable(value) and not isinstance(value, str):
        return [_exact(item) for item in value]
    return np.asarray(value).tolist()

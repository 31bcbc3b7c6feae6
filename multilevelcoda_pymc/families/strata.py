"""Rows grouped by the kind of likelihood they contribute: exact, censored or with gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.data.frames import combinations
from multilevelcoda_pymc.families.family import Family, Values
from multilevelcoda_pymc.formula.design import Response
from multilevelcoda_pymc.formula.response import CENSORING, Outcome


@dataclass(frozen=True)
class Stratum:
    """Rows of one kind, with the data that their likelihood takes, each (…, 1, rows)."""

    kind: str  # one of CENSORING, or partial
    rows: Array
    data: dict[str, Array]


def strata(family: Family, response: Response, outcome: Outcome) -> list[Stratum]:
    """Split the rows."""

    def prepared(y: Array) -> Array:
        if family.prepare:
            return family.prepare(y, response)[:, None]
        return y[:, None] if family.is_vector else y

    kinds = np.where(np.isnan(outcome.y).any(0), len(CENSORING), outcome.censoring)
    found = []
    for code in np.unique(kinds):
        kind, rows = (*CENSORING, "partial")[code], np.flatnonzero(kinds == code)
        data = {"y": prepared(outcome.y[:, rows])}
        if kind == "partial":
            data["y"] = np.concatenate([np.nan_to_num(data["y"]), ~np.isnan(data["y"])])
        if kind == "interval" and outcome.upper is not None:
            data["upper"] = prepared(outcome.upper[None, rows])
        if outcome.trials is not None:
            data["trials"] = outcome.trials[None, rows]
        found.append(Stratum(kind, rows, data))
    return found


def distinct(stratum: Stratum, weights: Array) -> tuple[dict[str, Array], Array]:
    """A stratum of counts reduced to its distinct values, with their total weights."""
    codes = combinations((values[0] for values in stratum.data.values()), len(stratum.rows))
    first = first_rows(codes)
    return {name: x[:, first] for name, x in stratum.data.items()}, np.bincount(
        codes, weights[stratum.rows]
    )


def log_constant(family: Family, data: dict[str, Any], p: Values) -> Any:
    """The graph of the part of the log-density that is free of η."""
    p.trials = data.get("trials")
    return family.log_constant(data["y"], p) if family.log_constant else 0


def log_likelihood(
    family: Family, kind: str, data: dict[str, Any], p: Values, with_constant: bool = True
) -> Any:
    """The graph of a stratum's log-likelihood, (draws, rows)."""
    p.trials = data.get("trials")
    if kind == "none":
        terms = family.logp(data["y"], p)
        return (
            terms + log_constant(family, data, p)
            if with_constant and family.log_constant
            else terms
        )
    if kind == "partial" and family.log_partial:
        return family.log_partial(data["y"], p)
    assert family.log_survival
    beyond = family.log_survival(data["y"], p)
    if kind == "interval":
        return beyond + pt.log1mexp(family.log_survival(data["upper"], p) - beyond)
    return beyond if kind == "right" else pt.log1mexp(beyond)

"""Rows grouped by the kind of likelihood they contribute: exact, censored or with gaps."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import CENSORING, Outcome, Response
from multilevelcoda_pymc.families.family import Family, Given
from multilevelcoda_pymc.graphs import Numbers, namespace


@dataclass(frozen=True)
class RowKind:
    """Rows whose likelihood has one form."""

    name: str  # one of CENSORING, or partial
    rows: Array

    def data(
        self, family: Family, response: Response, outcome: Outcome, y: Numbers
    ) -> dict[str, Numbers]:
        """What that likelihood takes, each (…, 1, rows). `y` stands for the outcome's values."""

        def prepared(values: Numbers) -> Numbers:
            if outcome.entry is not None:
                values = namespace(values).concatenate([values, outcome.entry[None, self.rows]])
            if family.prepare:
                return family.prepare(values, response)[:, None]
            return values[:, None] if family.is_vector else values

        xp = namespace(y)
        own = y[:, self.rows]
        if rounding := outcome.rounding:
            times = outcome.y[0, self.rows]
            if self.name == "interval":
                entry = None if outcome.entry is None else outcome.entry[self.rows]
                lower, upper = rounding.interval(times, entry)
                return {
                    "y": prepared(own + (lower - times)),
                    "upper": prepared(own + (upper - times)),
                }
            if self.name == "right":
                own = own + rounding.delay(outcome.y[0])[self.rows]
        data = {"y": prepared(own)}
        if self.name == "partial":
            gaps = xp.isnan(data["y"])
            data["y"] = xp.concatenate([xp.where(gaps, 0, data["y"]), 1.0 - gaps])
        if self.name == "interval" and outcome.upper is not None:
            data["upper"] = prepared(outcome.upper[None, self.rows])
        if outcome.trials is not None:
            data["trials"] = outcome.trials[None, self.rows]
        return data


def row_kinds(outcome: Outcome) -> list[RowKind]:
    names = (*CENSORING, "partial")
    codes = np.where(np.isnan(outcome.y).any(0), len(CENSORING), outcome.censoring)
    if outcome.rounding:  # An event then lies somewhere within its step.
        codes = np.where(
            (codes == 0) & outcome.rounding.is_on_step(outcome.y[0]),
            CENSORING.index("interval"),
            codes,
        )
    return [RowKind(names[code], np.flatnonzero(codes == code)) for code in np.unique(codes)]


def log_constant(family: Family, data: dict[str, Numbers], p: Given) -> Numbers:
    """The graph of the part of the log-density that is free of η."""
    p.trials = data.get("trials")
    return family.log_constant(data["y"], p) if family.log_constant else 0


def log_likelihood(
    family: Family, kind: str, data: dict[str, Numbers], p: Given, with_constant: bool = True
) -> Numbers:
    """The graph of one kind of rows' log-likelihood, (draws, rows)."""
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

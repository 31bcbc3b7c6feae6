"""What an imputation must know of the outcomes: their columns, and the hazard lived through."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.follow_up import by_cause
from multilevelcoda_pymc.columns.response import Outcome, Response, parse_response, read_outcome
from multilevelcoda_pymc.columns.risk_sets import RiskSets
from multilevelcoda_pymc.columns.typed import typed_frame
from multilevelcoda_pymc.data.frames import labelled, numbers
from multilevelcoda_pymc.formula.algebra import expand
from multilevelcoda_pymc.formula.syntax import MisplacedError, parse, parse_expression

_MOST_CAUSES = 6  # in a plain column that is taken for an event's


def model_columns(
    formula: str, frame: pd.DataFrame, skipped: Collection[str]
) -> tuple[list[str], list[str]]:
    """The outcomes and covariates for imputing what this formula reads."""
    outcomes = []
    covariates = []
    for left, right in parse(formula):
        if left.calls("censored"):
            outcomes.append(str(left))
        else:
            outcomes += [name.text for name in left.names() if name.text in frame]
        covariates += [
            raw_column(name.text, frame.columns)
            for factor in expand(right).factors()
            for name in factor.names()
        ]
    left_alone = {*skipped, *outcome_columns(frame, outcomes)}
    kept = [name for name in dict.fromkeys(covariates) if name in frame and name not in left_alone]
    return [name for name in dict.fromkeys(outcomes) if name not in skipped], kept


def raw_column(name: str, columns: Collection[str]) -> str:
    """The column that `center` or `lag` made this one from."""
    return (
        name
        if name in columns
        else re.sub(r"^lag\((.*)\)$|_(between|within|lag\d).*$", r"\1", name)
    )


def outcome_columns(frame: pd.DataFrame, outcomes: Sequence[str]) -> list[str]:
    """Each outcome is a column, or the left side of a formula."""
    found = []
    for text in outcomes:
        found += [text] if _is_column(frame, text) else sorted(_response(text).variables)
    return list(dict.fromkeys(found))


def survival_features(frame: pd.DataFrame, outcomes: Sequence[str]) -> Iterator[Array]:
    """For each cause, its events and the Nelson–Aalen hazard over each row's interval; or NaN."""
    for text in (text for text in outcomes if not _is_column(frame, text)):
        for response in by_cause(_response(text), frame):
            if not response.is_censored:
                continue
            typed = typed_frame(frame, sorted(response.variables), (), response.marks)
            whole = (
                typed[[x.text for node in response.required for x in node.names()]]
                .notna()
                .all(axis=1)
                .to_numpy()
            )
            outcome = read_outcome(response, typed[whole])
            entry = np.zeros(whole.sum()) if outcome.entry is None else outcome.entry
            yield from _features(whole, entry, outcome.last_seen, outcome.censoring != 1)
    yield from _of_plain_columns(frame, [text for text in outcomes if _is_column(frame, text)])


def _of_plain_columns(frame: pd.DataFrame, names: list[str]) -> Iterator[Array]:
    """Any time and event among them. If they are none, the features do no harm."""
    marks = {name: labelled(frame[name], sort=True) for name in names}
    marks = {name: own for name, own in marks.items() if len(own.categories) <= _MOST_CAUSES}
    amounts = (name for name in names if name not in marks and frame[name].dtype.kind in "iuf")
    times = [x for name in amounts if not ((x := numbers(frame, name)) < 0).any()]
    spans = [(a, b) for a, b in product(times, times) if (a < b).any() and not (a >= b).any()]
    for (entry, exit), own in product(spans or [(0 * x, x) for x in times], marks.values()):
        whole = ~np.isnan(entry + exit) & (own.codes >= 0)
        is_binary = set(own.categories) <= {"0", "1", "False", "True"}
        for code in range(is_binary, len(own.categories)):
            yield from _features(whole, entry[whole], exit[whole], own.codes[whole] == code)


def _features(whole: Array, entry: Array, exit: Array, is_event: Array) -> Array:
    ones = np.ones(len(exit))
    # Those who enter at zero are at risk of an event at zero.
    sets = RiskSets(
        Outcome(exit[None], ones, None, 1 - is_event, None, np.where(entry > 0, entry, -1))
    )
    found = np.full((2, len(whole)), np.nan)
    found[:, whole] = is_event, sets.while_at_risk(sets.failing() / sets.at_risk(ones))
    return found


def _is_column(frame: pd.DataFrame, text: str) -> bool:
    return text in frame or "(" not in text


def _response(text: str) -> Response:
    try:
        return parse_response(parse_expression(text), ())
    except MisplacedError as error:
        raise error.pointing_into(text) from None

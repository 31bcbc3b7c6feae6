"""From a formula's `ar(…)` and `lag(…)` to its timeline, and the columns of its lags."""

import re
from collections.abc import Callable, Sequence

import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.columns.expressions import frozen
from multilevelcoda_pymc.columns.timeline import LaggedOutcome, Timeline
from multilevelcoda_pymc.data.coordinates import Coordinates, keywords
from multilevelcoda_pymc.data.frames import cluster_ids, column, numbers
from multilevelcoda_pymc.data.occasions import (
    occasions,
    refuse_no_pairs,
    refuse_repeats,
    series_codes,
    shifted_rows,
)
from multilevelcoda_pymc.errors import DataError, listing
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, lag_name, lagged_name
from multilevelcoda_pymc.model.statements import Statement

type Recipes = tuple[Coordinates, ...]


def with_timeline(
    statements: Sequence[Statement], frame: pd.DataFrame, recipes: Recipes
) -> tuple[Timeline | None, pd.DataFrame, Recipes]:
    """The frame and compositions gain the lags, and in the statements each becomes a name."""
    calls = _named_lags(statements)
    lags = {
        source: name
        for statement in statements
        for name in statement.names()
        if (source := lagged_name(name.text)) and name.text not in frame
    }
    series = [call for own in statements for side in own.sides().values() for call in side.series]
    calls += [call.arguments("time", "by", required=0) for call in series]
    _refuse_observed_centring(statements)
    time = _agreed(calls, "time") or ((recipes[0].time,) if recipes and recipes[0].time else ())
    if not time:
        for node in (*series, *lags.values()):
            message = "This needs the column of times: ar(date), lag(x, date), or complr(time=)."
            raise MisplacedError(node.start, message)
        return None, frame, recipes
    ids = _agreed(calls, "by") or _series_ids(statements, frame, recipes)
    timeline = Timeline(time[0], ids, counts_days=bool(lags))
    times = occasions(frame, timeline.time, timeline.counts_days)
    refuse_repeats(frame, ids, timeline.time, times)
    frame = frame.assign(**{timeline.column: times})
    if not lags:
        return timeline, frame, recipes
    refuse_no_pairs(shifted_rows(series_codes(frame, ids), times, 1), timeline.time, 1)
    timeline, recipes = _with_compositions(timeline, statements, lags, recipes)
    timeline = _with_columns(timeline, statements, lags, frame)
    return timeline, timeline.with_lags(frame, recipes), recipes


def _rewrite(statements: Sequence[Statement], change: Callable[[Node], Node]) -> None:
    for own in statements:
        own.rights = {name: right.rewritten(change) for name, right in own.rights.items()}


def _named_lags(statements: Sequence[Statement]) -> list[dict[str, Node]]:
    """Turn each lag(x, time) into the name lag(x), and return their arguments."""
    calls = []
    outcomes = {node for own in statements for node in own.response.values}

    def named(node: Node) -> Node:
        if not node.calls("lag"):
            return node
        calls.append(node.arguments("x", "time", "by"))
        x = calls[-1]["x"]
        if x.kind != "name" and x not in outcomes:
            raise MisplacedError(x.start, "lag takes a column's name, as in log(lag(x, time)).")
        return Node("name", lag_name(next(x.names()).text), (), node.start)

    _rewrite(statements, named)
    return calls


def _agreed(calls: Sequence[dict[str, Node]], argument: str) -> tuple[str, ...]:
    nodes = list(dict.fromkeys(call[argument] for call in calls if argument in call))
    for node in nodes[1:]:
        raise MisplacedError(node.start, f"A model's ar and lag terms share one {argument}=.")
    for node in nodes:
        if node.kind != "name" and not (argument == "by" and node.text in (":", "/")):
            raise MisplacedError(node.start, f"{argument}= takes a column's name.")
    return tuple(name.text for node in nodes for name in node.names())


def _series_ids(
    statements: Sequence[Statement], frame: pd.DataFrame, recipes: Recipes
) -> tuple[str, ...]:
    bars = (bar for own in statements for side in own.sides().values() for bar in side.bars)
    groupings = list(dict.fromkeys(bar.ids for bar in bars))
    return cluster_ids(frame, recipes[0].idvars if recipes else (), groupings)


def _refuse_observed_centring(statements: Sequence[Statement]) -> None:
    for own in statements:
        for name in own.names():
            found = re.fullmatch(r"(.+)_(lag\d+_within|within_lag\d+)", name.text)
            if found and found[1] in own.outcomes:
                raise MisplacedError(
                    name.start,
                    "A lagged outcome that is centred on its observed mean is biased: with 7 days, "
                    f"0.3 comes out near 0.1. Write lag({found[1]}, time) instead, or ar(time).",
                )


def _refuse_unless_normal(statement: Statement, lag: Node) -> None:
    if not statement.has_normal_residuals:
        raise MisplacedError(
            lag.start,
            f"{lag} is centred on the outcome's latent mean, which needs normal residuals: an "
            "identity link and no censoring. For other outcomes, write ar(time).",
        )


def _with_compositions(
    timeline: Timeline, statements: Sequence[Statement], lags: dict[str, Node], recipes: Recipes
) -> tuple[Timeline, Recipes]:
    """It takes the compositions' coordinates out of `lags`."""
    for recipe in recipes:
        words = keywords([recipe])
        own = lags.keys() & {*words, *(name for names in words.values() for name in names)}
        if not own:
            continue
        first = lags[min(own)]
        if timeline.ids != recipe.idvars:
            message = f"A composition's lags follow its idvar. Pass complr {list(timeline.ids)}."
            raise MisplacedError(first.start, message)
        earlier = replace(recipe.shifted("lag"), lag_means="aggregate")
        for statement in (s for s in statements if s.response.composition == recipe):
            _refuse_unless_normal(statement, first)
            if not recipe.idvars:
                raise MisplacedError(
                    first.start, f"{first} needs the series. Pass complr an idvar."
                )
            timeline = replace(timeline, modelled=(*timeline.modelled, earlier.name))
            if own & {recipe.keyword("aggregate"), *recipe.columns("aggregate")}:
                earlier = _as_deviations(statements, earlier)
        recipes = (*recipes, earlier)
        for name in own:
            del lags[name]
    return timeline, recipes


def _as_deviations(statements: Sequence[Statement], recipe: Coordinates) -> Coordinates:
    """The lag of a modelled composition is centred, so lag(ilr) and lag(wilr) are the same."""
    centred = replace(recipe, lag_means="within")
    old, new = ((own.keyword("within"), *own.columns("within")) for own in (recipe, centred))
    names = dict(zip(old, new, strict=True))
    _rewrite(
        statements, lambda n: n.with_text(names.get(n.text, n.text)) if n.kind == "name" else n
    )
    return centred


def _with_columns(
    timeline: Timeline, statements: Sequence[Statement], lags: dict[str, Node], frame: pd.DataFrame
) -> Timeline:
    covariates = []
    outcomes = []
    for name, lag in lags.items():
        column(frame, name)
        statement = next((s for s in statements if name in s.outcomes), None)
        if statement is None or statement.response.composition:
            covariates.append(name)
            continue
        _refuse_unless_normal(statement, lag)
        values = list(statement.response.values)
        position = next(k for k, x in enumerate(values) if name in {n.text for n in x.names()})
        if len(names := {n.text for n in values[position].names()}) > 1:
            raise DataError(f"To lag an outcome made of {listing(names)}, compute it as a column.")
        # The outcome and its lag must be standardised alike.
        values[position] = frozen(values[position], {name: numbers(frame, name)})
        statement.response = replace(statement.response, values=tuple(values))
        logged = Node("call", "log", (values[position],))
        outcomes.append(
            LaggedOutcome(name, logged if statement.family.models_logs else values[position])
        )
    return replace(timeline, covariates=tuple(covariates), outcomes=tuple(outcomes))

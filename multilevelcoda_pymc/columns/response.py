"""The left-hand side: what it says, and its values in the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import (
    Columns,
    evaluate,
    frozen,
    level_codes,
    level_text,
    numeric,
    observed_levels,
)
from multilevelcoda_pymc.columns.rounding import WAYS, Rounding
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import labelled, refuse_rows
from multilevelcoda_pymc.errors import DataError, listing, nearest
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node

CENSORING = ("none", "right", "left", "interval")
MAX_CATEGORIES = 100


class Response(msgspec.Struct, frozen=True, omit_defaults=True):
    """The left-hand side."""

    name: str
    values: tuple[Node, ...]
    labels: tuple[str, ...] = ()  # of several outcomes
    categories: tuple[str, ...] = ()
    composition: Coordinates | None = None
    trials: Node | None = None
    status: Node | None = None  # text: none, left, right or interval
    event: Node | None = None  # 1 if the event was seen, 0 if right-censored
    upper: Node | None = None
    weights: Node | None = None
    frequency_weights: bool = False
    entry: Node | None = None  # the time from which a row was at risk
    person: tuple[str, ...] = ()  # the ids that tie start-stop rows together
    censor: str = ""  # the value of `event` in a censored row, if that column holds causes
    cause: str = ""  # and the value that counts as this equation's event
    knots: tuple[float, ...] = ()  # of a baseline hazard
    # For each of its splines: the weight in the hazard's level, and the share of the events.
    anchors: tuple[float, ...] = ()
    event_shares: tuple[float, ...] = ()
    rank: int = 0  # of a composition's covariances; zero if they are in full
    rounded: str = ""  # how the formula says that its times were rounded
    rounding: Rounding | None = None  # and how they are read

    @property
    def has_survey_weights(self) -> bool:
        return self.weights is not None and not self.frequency_weights

    @property
    def variables(self) -> set[str]:
        nodes = filter(None, [*self.required, self.upper])
        return {name.text for node in nodes for name in node.names()}

    @property
    def required(self) -> list[Node]:
        """What every row must have."""
        others = (self.trials, self.status, self.event, self.entry, self.weights)
        return [*self.values, *filter(None, others)]

    @property
    def marks(self) -> list[str]:
        """The columns that say which event was seen."""
        return [name.text for name in self.event.names()] if self.event else []

    @property
    def is_censored(self) -> bool:
        return bool(self.status or self.event)


@dataclass(frozen=True)
class Outcome:
    """The response's values, with rows last."""

    y: Array  # (outcomes, rows): numbers, category codes, or a composition's parts
    weights: Array
    trials: Array | None
    censoring: Array  # positions in CENSORING
    upper: Array | None
    entry: Array | None = None
    rounding: Rounding | None = None

    @property
    def last_seen(self) -> Array:
        """The time of each event, or by which it had happened; or at which follow-up ended."""
        return (
            self.y[0]
            if self.upper is None
            else np.where(self.censoring == 3, self.upper, self.y[0])
        )

    def take(self, rows: Array) -> "Outcome":
        optional = (self.trials, self.upper, self.entry)
        trials, upper, entry = (None if x is None else x[rows] for x in optional)
        censoring = self.censoring[rows]
        return Outcome(
            self.y[:, rows], self.weights[rows], trials, censoring, upper, entry, self.rounding
        )


def parse_response(node: Node, compositions: Sequence[Coordinates]) -> Response:
    """Unwrap `weighted`, `censored`, `p` and `c`."""
    if node.calls("weighted"):
        bound = node.arguments("y", "weights", required=2)
        return replace(parse_response(bound["y"], compositions), weights=bound["weights"])
    if node.calls("censored"):
        return _censored(node)
    if node.calls("p", "prop", "proportion"):
        bound = node.arguments("successes", "trials", required=2)
        return Response(str(bound["successes"]), (bound["successes"],), trials=bound["trials"])
    if node.calls("c"):
        labels = tuple(map(str, node.args))
        if not 2 <= len(set(labels)) == len(labels):
            raise MisplacedError(node.start, "List two or more different outcomes: c(y1, y2).")
        return Response(str(node), node.args, labels)
    for recipe in compositions:
        if node.kind == "name" and node.text == recipe.keyword("aggregate"):
            if recipe.transform == "clr":
                message = 'clr coordinates add up to zero, so an outcome needs transform="ilr".'
                raise MisplacedError(node.start, message)
            parts = tuple(Node("name", part, (), node.start) for part in recipe.parts)
            return Response(node.text, parts, recipe.columns("aggregate"), composition=recipe)
    if node.kind not in ("name", "call", "index"):
        message = "The left side must be one outcome. Use I(a + b) for a sum, c(a, b) for several."
        raise MisplacedError(node.start, message)
    return Response(node.text if node.kind == "name" else str(node), (node,))


def learn_response(response: Response, frame: pd.DataFrame, kind: str) -> Response:
    """Freeze what the response takes from the data. `kind` is the family's kind of outcome."""
    columns = columns_of(frame)
    node = response.values[0]
    if node.kind == "index":
        variable, level = node.args
        if level.text not in (levels := observed_levels(variable, columns)):
            hint = nearest(level.text, levels)
            raise MisplacedError(level.start, f"{variable} has no level {level}. {hint}")
        return replace(response, values=(Node("operator", "==", node.args, node.start),))
    response = replace(response, values=tuple(frozen(v, columns) for v in response.values))
    is_text = isinstance(evaluate(response.values[0], columns), pd.Categorical)
    if kind not in ("ordinal", "nominal") and not (kind == "binary" and is_text):
        return response
    categories = observed_levels(response.values[0], columns)
    most = 2 if kind == "binary" else MAX_CATEGORIES
    if not 2 <= len(categories) <= most:
        raise DataError(
            f"The outcome {response.name} has {len(categories)} categories "
            f"({listing(categories)}), but this family takes at least 2 and at most {most}. "
            "Recode it, or choose another family."
        )
    return replace(response, categories=categories)


def read_outcome(response: Response, frame: pd.DataFrame) -> Outcome:
    """The response's values in these rows."""
    columns = columns_of(frame)

    def read(node: Node) -> Array:
        values = np.broadcast_to(numeric(node, columns), len(frame))
        # Only a composition may have gaps: its other parts still say something.
        undefined = np.isinf(values) if response.composition else ~np.isfinite(values)
        refuse_rows(frame, undefined, f"{node} is undefined", "Correct or remove those rows.")
        return values

    if response.categories:
        y = level_codes(response.values[0], columns, response.categories)[None].astype(float)
    else:
        y = np.array([read(node) for node in response.values])
    censoring = _censoring(response, frame, columns)
    upper = None
    if response.upper:
        upper = np.where(censoring == 3, numeric(response.upper, columns), y[0] + 1)
        problem = f"{response.upper} is not above {response.name}"
        refuse_rows(frame, ~(upper > y[0]), problem, "An interval needs a larger upper end.")
    trials = read(response.trials) if response.trials else None
    entry = read(response.entry) if response.entry else None
    if entry is not None:
        remedy = "Count entry and exit from an earlier origin, such as birth."
        refuse_rows(frame, entry < 0, f"The entry {response.entry} is negative", remedy)
        problem = f"The exit {response.values[0]} is at or before the entry {response.entry}"
        remedy = "Put both on one scale. If rounding made them equal, add half a unit to the exit."
        refuse_rows(frame, y[0] <= entry, problem, remedy)
    return Outcome(
        y, read_weights(response, frame), trials, censoring, upper, entry, response.rounding
    )


def count_events(response: Response, outcome: Outcome) -> float:
    """How many were seen. Only frequency weights stand for repeats."""
    return float(
        np.sum((outcome.censoring == 0) * (outcome.weights if response.frequency_weights else 1))
    )


def read_weights(response: Response, frame: pd.DataFrame) -> Array:
    """Frequency weights as they are; survey weights scaled to a mean of one."""
    if response.weights is None:
        return np.ones(len(frame))
    weights = np.broadcast_to(numeric(response.weights, columns_of(frame)), len(frame))
    problem = f"The weight {response.weights}"
    bad = ~(np.isfinite(weights) & (weights > 0))
    remedy = f'Leave those rows out with subset="{response.weights} > 0".'
    refuse_rows(frame, bad, f"{problem} is not above zero", remedy)
    if not response.frequency_weights:
        return weights / weights.mean()
    remedy = "Frequency weights count repeats; pass survey weights as weights=."
    refuse_rows(frame, weights % 1 != 0, f"{problem} is not a whole number", remedy)
    return weights


def _censored(call: Node) -> Response:
    keywords = {arg.text for arg in call.args if arg.kind == "keyword"}
    if keywords & {"event", "censor"}:
        names: tuple[str, ...] = ("y", "event")
    elif len(call.args) - len(keywords & {"entry", "id"}) == 3:
        names = ("y", "upper", "status")
    else:
        names = ("y", "status")
    optional = ("entry", "id", "censor", "rounded")[: 4 if "event" in names else 2]
    bound = call.arguments(*names, *optional, required=len(names))
    person: tuple[str, ...] = ()
    if ids := bound.get("id"):
        person = tuple(name.text for name in ids.names())
        if "entry" not in bound or not (ids.kind == "name" or ids.text in (":", "/")):
            message = "id= names the person of start-stop rows, beside entry=: id=pid, or site:pid."
            raise MisplacedError(ids.start, message)
    if (rounded := bound.get("rounded")) and level_text(rounded) not in WAYS:
        raise MisplacedError(rounded.start, f"rounded= takes one of {listing(WAYS)}.")
    censor = bound.get("censor")
    y = bound["y"]
    return Response(
        str(y),
        (y,),
        status=bound.get("status"),
        event=bound.get("event"),
        upper=bound.get("upper"),
        entry=bound.get("entry"),
        person=person,
        rounded=level_text(rounded) if rounded else "",
        censor=level_text(censor) if censor else "",
    )


def _censoring(response: Response, frame: pd.DataFrame, columns: Columns) -> Array:
    if response.event:
        values = evaluate(response.event, columns)
        if response.censor:
            return 1 - np.asarray(labelled(values) == response.cause, dtype=int)
        is_text = isinstance(values, pd.Categorical) and set(values.categories) - {"False", "True"}
        event = np.broadcast_to(np.nan if is_text else numeric(response.event, columns), len(frame))
        remedy = (
            "Use 1 where the event was seen and 0 where follow-up ended first. If the values are "
            "causes, add censor= the one that marks a censored row."
        )
        refuse_rows(frame, ~np.isin(event, (0, 1)), f"{response.event} is not 0 or 1", remedy)
        return (event == 0).astype(int)
    if response.status is None:
        return np.zeros(len(frame), dtype=int)
    allowed = CENSORING if response.upper else CENSORING[:3]
    if not set(observed_levels(response.status, columns)) <= set(allowed):
        raise DataError(
            f"The status {response.status} must hold only {listing(allowed)}. {_advice(response)}"
        )
    return level_codes(response.status, columns, CENSORING)


def _advice(response: Response) -> str:
    if response.upper:
        return (
            "With three arguments, censored gives the ends of an interval in which the event lay. "
            f"For R's Surv(start, stop, event), write censored({response.upper}, "
            f"event={response.status}, entry={response.name})."
        )
    # R's Surv and brms's cens read 0 and 1 in opposite ways, so neither is guessed.
    return (
        "For a column that is 1 when the event was seen, write "
        f"censored({response.name}, event={response.status})."
    )

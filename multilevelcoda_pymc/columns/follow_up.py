"""What a cohort's rows say beyond each one's times: who is one person, and which causes compete."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.columns.expressions import evaluate, numeric
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.columns.typed import columns_of, typed_frame
from multilevelcoda_pymc.data.frames import (
    clusters,
    combinations,
    label,
    labelled,
    level_label,
    refuse_rows,
)
from multilevelcoda_pymc.errors import DataError, listing, nearest
from multilevelcoda_pymc.formula.syntax import quoted

MAX_CAUSES = 20
_ROUNDING = 1e-9  # of the longest time
_MOSTLY = 0.8
# A gap between intervals, over their length: one that only a person has, and one that they may.
_BRIEF = 0.05
_NEAR = 0.75
_STRAY = 0.05  # the share of one person's intervals that may overlap by mistake
_FEWEST_LINKS = 10
_SAMPLE = 3000  # rows
_CHAINED = 0.3  # of the rows, beyond what times that repeat could explain


@dataclass(frozen=True)
class _Links:
    """How each row follows the one before it under the same id."""

    earlier: Array
    later: Array
    gaps: Array  # zero where a row starts as the last one ends

    @classmethod
    def of(cls, codes: Array, entry: Array, exit: Array) -> "_Links":
        order = np.lexsort([entry, codes])
        is_same = np.diff(codes[order]) == 0
        earlier = order[:-1][is_same]
        later = order[1:][is_same]
        gaps = entry[later] - exit[earlier]
        return cls(earlier, later, gaps * (np.abs(gaps) > _ROUNDING * exit.max(initial=0)))


def with_person(
    response: Response,
    frame: pd.DataFrame,
    known: Iterable[tuple[str, ...]],
    with_effects: Collection[tuple[str, ...]],
) -> Response:
    """With the ids of start-stop rows: the model's own if they are people's, or another column."""
    if response.entry is None or response.person or not response.variables <= set(frame):
        return response
    typed = typed_frame(frame, response.variables, (), response.marks)
    is_whole = typed.notna().all(axis=1).to_numpy()
    frame = frame[is_whole]
    columns = columns_of(typed[is_whole])
    entry, exit = (
        np.broadcast_to(numeric(node, columns), len(frame))
        for node in (response.entry, response.values[0])
    )
    ends = np.ones(len(frame), bool)
    if response.event:
        marks = labelled(evaluate(response.event, columns).ravel())
        ends = ~marks.isin([response.censor] if response.censor else ["0", "False"])

    def links(ids: Sequence[str]) -> _Links:
        return _Links.of(combinations((frame[name] for name in ids), len(frame)), entry, exit)

    lengths = exit - entry
    known = [ids for ids in dict.fromkeys(known) if set(ids) <= set(frame)]
    for ids in known:
        found = links(ids)
        if _follow_on(found, lengths, ends) or (
            ids not in with_effects and _are_repeats(found, ends)
        ):
            return replace(response, person=ids)
    # Another column may be the person's, perhaps only within each of the model's groups.
    for outer in ((), *known):
        runs = {}
        for name in frame.columns[~frame.columns.duplicated(keep=False)]:
            ids = (*outer, name)
            if isinstance(name, str) and _may_be_id(frame[list(dict.fromkeys(ids))], entry, exit):
                found = links(ids)
                is_run = _follow_on(found, lengths, ends) and (found.gaps >= 0).mean() >= _MOSTLY
                is_telling = (found.gaps == 0).sum() >= 3 or len(found.gaps) >= max(
                    20, len(frame) / 10
                )
                runs[name] = (found.gaps >= 0).sum() * (is_run and is_telling)
        best = max(runs, key=lambda name: (runs[name], frame[name].dtype.kind != "f"), default="")
        if runs.get(best):
            return replace(response, person=(*outer, best))
    for ids in known:
        gaps = links(ids).gaps
        if len(gaps) >= _FEWEST_LINKS and (gaps < 0).mean() <= _STRAY:
            name = ":".join(map(quoted, ids))
            raise DataError(
                f"The rows of one {name} lie apart in time, so they could be one person's or "
                f"several people's. Say which inside censored(…): id={name}, or id= a column that "
                "tells the people apart."
            )
    return response


def _follow_on(links: _Links, lengths: Array, ends: Array) -> bool:
    """A person's rows touch, or nearly; or else they never overlap, and only the last can fail."""
    if not len(links.gaps):
        return False
    touching = (links.gaps == 0).sum()
    overlapping = (links.gaps < 0).sum()
    if touching > overlapping and touching >= len(links.gaps) / 10:
        return True
    is_close = np.median(links.gaps) <= _BRIEF * np.median(lengths)
    is_ended = ends[links.later].sum() >= 10 and not ends[links.earlier].any()
    is_near = np.median(links.gaps) <= _NEAR * np.median(lengths)
    return bool((is_close or (is_near and is_ended)) and overlapping <= _STRAY * len(links.gaps))


def _are_repeats(links: _Links, ends: Array) -> bool:
    """Whether an id's further rows look like one person's mistakes, and not like other people."""
    are_rare = len(links.gaps) <= len(ends) / 20
    only_last_fail = ends.sum() >= 10 and not ends[links.earlier].any()
    return bool(len(links.gaps)) and (are_rare or only_last_fail)


def _may_be_id(ids: pd.DataFrame, entry: Array, exit: Array) -> bool:
    """The first rows rule out most columns."""
    values = ids.iloc[:, -1]
    if (
        not len(values)
        or not pd.api.types.is_hashable(values.iloc[0])
        or values.isna().mean() > _STRAY
    ):
        return False
    first = slice(_SAMPLE)
    codes = combinations((own.iloc[first] for _, own in ids.items()), len(entry[first]))
    gaps = _Links.of(codes, entry[first], exit[first]).gaps
    return bool((gaps < 0).sum() <= (1 - _MOSTLY) * len(gaps) + 1)


def check_intervals(response: Response, outcome: Outcome, rows: pd.DataFrame) -> None:
    """Refuse a person who is at risk twice at once."""
    if not response.person or outcome.entry is None:
        return
    links = _Links.of(clusters(rows, response.person).codes, outcome.entry, outcome.y[0])
    clashing = np.concatenate([links.earlier[links.gaps < 0], links.later[links.gaps < 0]])
    refuse_rows(
        rows,
        np.isin(np.arange(len(rows)), clashing),
        f"The intervals of one {':'.join(response.person)} overlap",
        "Let each start where the last one stopped, or later. If they are different people, add "
        "id= their column inside censored(…).",
    )


def people(response: Response, outcome: Outcome, rows: pd.DataFrame) -> tuple[Array, Array]:
    """Each person's first row, and the time from its entry to their last exit."""
    exit = outcome.last_seen
    if outcome.entry is None:
        return np.arange(len(rows)), exit
    if not response.person:
        if _are_chained(outcome.entry, exit):
            raise DataError(
                "These look like start-stop rows, but no column says whose they are. Add id= the "
                "people's column inside censored(…)."
            )
        return np.arange(len(rows)), exit - outcome.entry
    codes = clusters(rows, response.person).codes
    order = np.argsort(outcome.entry, kind="stable")
    first = order[first_rows(codes[order])]
    last = np.full(len(first), -np.inf)
    np.maximum.at(last, codes, exit)
    return first, last - outcome.entry[first]


def _are_chained(entry: Array, exit: Array) -> bool:
    """Whether many rows start where another stopped, more than times that repeat could explain."""
    starts, counts = np.unique(entry.round(9), return_counts=True)
    stops = np.sort(exit.round(9))
    matched = np.minimum(
        counts, np.searchsorted(stops, starts, "right") - np.searchsorted(stops, starts)
    )
    is_in_waves = matched.sum() >= 0.98 * counts[1:].sum()
    telling = matched.sum() if is_in_waves else matched[counts <= 2].sum()
    adjacent = np.isclose(entry[1:], exit[:-1], _ROUNDING, 0).sum()
    return bool(max(telling, adjacent) > _CHAINED * len(entry))


def by_cause(response: Response, frame: pd.DataFrame) -> list[Response]:
    """One for each cause, for which the others censor; or the response itself."""
    node = response.event
    if not response.censor or node is None or not response.variables <= set(frame):
        return [response]
    names = response.marks
    values = evaluate(node, columns_of(typed_frame(frame, names, (), names)))
    levels = list(labelled(values, sort=True).categories)
    if node.kind == "name" and frame[node.text].dtype == "category":
        levels = [label(level) for level in frame[node.text].cat.categories]
    censor = level_label(response.censor, levels)
    if censor not in levels:
        raise DataError(
            f"{node} is never {response.censor!r}. {nearest(response.censor, levels)} If nobody "
            "was censored, make it one of the column's categories."
        )
    causes = [level for level in levels if level != censor]
    if not 1 <= len(causes) <= MAX_CAUSES:
        raise DataError(f"{node} has {len(causes):,} causes. It must have 1 to {MAX_CAUSES}.")
    if len({re.sub(r"\W+", "_", cause).strip("_").casefold() for cause in causes}) < len(causes):
        raise DataError(
            f"Some causes are spelt almost alike: {listing(causes)}. Merge or rename them."
        )
    return [
        replace(response, censor=censor, cause=cause, name=cause if causes[1:] else response.name)
        for cause in causes
    ]

"""The flow of rows through preparation. A frame carries it in its attributes."""

from collections.abc import Sequence
from typing import Self

import msgspec
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.data.frames import combinations

_KEY = "flow"


class Step(msgspec.Struct, frozen=True):
    reason: str
    left_out: int | None  # none where rows are made anew
    rows: int  # that remain
    clusters: int | None


class Flow(msgspec.Struct, frozen=True):
    ids: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame, ids: Sequence[str] = (), start: str = "In the data") -> Self:
        """Up to this frame, with whatever the user did to it since the last step."""
        flow = msgspec.convert(frame.attrs.get(_KEY, {}), cls)
        flow = replace(flow, ids=flow.ids or tuple(ids))
        if not flow.steps or len(frame) > flow.steps[-1].rows:
            return flow.made("After further steps" if flow.steps else start, frame)
        return flow.without("Other reasons", frame)

    def without(self, reason: str, rest: pd.DataFrame) -> Self:
        """After a step that leaves only the `rest`, if it leaves anything out."""
        lost = self.steps[-1].rows - len(rest)
        return self._then(reason, lost, rest) if lost else self

    def made(self, how: str, rows: pd.DataFrame) -> Self:
        """After a step that gives rows of another kind."""
        return self._then(how, None, rows)

    def onto(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A frame of our own, which now carries it."""
        frame.attrs = frame.attrs | {_KEY: msgspec.json.decode(msgspec.json.encode(self))}
        return frame

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(
            [(own.left_out, own.rows, own.clusters) for own in self.steps],
            pd.Index([own.reason for own in self.steps], name="step"),
            ["left_out", "rows", "clusters"],
        ).astype("Int64")
        return table if self.ids else table.drop(columns="clusters")

    def _then(self, reason: str, lost: int | None, rows: pd.DataFrame) -> Self:
        count = None
        if self.ids and set(self.ids) <= set(rows):
            codes = combinations((rows[name] for name in self.ids), len(rows))
            count = int(codes.max(initial=-1)) + 1
        return replace(self, steps=(*self.steps, Step(reason, lost, len(rows), count)))

"""Estimates that can be compared along the columns that they were computed by."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import Error, check_choice, nearest
from multilevelcoda_pymc.prediction.estimates import Estimates, check_size, crossed


@dataclass(eq=False, repr=False)
class Comparable(Estimates):
    """Its keys hold every combination of the values of `by`."""

    by: tuple[str, ...] = ()
    notes: dict[str, str] = field(default_factory=dict)  # columns with one value throughout

    def __post_init__(self) -> None:
        self.extra = {name: np.full(len(self.keys), text) for name, text in self.notes.items()}

    def contrasts(
        self, variable: str | None = None, reference: object = None, contrast: str = "difference"
    ) -> "Comparable":
        """Each value of `variable` less each earlier one, or less `reference`.

        `variable` defaults to the first of `by`; the others are held at each of their values.
        `contrast="ratio"` divides instead. Called twice, it gives a difference in differences.
        """
        check_choice("contrast", contrast, ("difference", "ratio"))
        name = variable or next(iter(self.by), "")
        if name not in self.by:
            raise Error(f"Contrasts need one of the by variables. {nearest(name, self.by)}")
        codes, settings = pd.factorize(self.keys[name])
        pairs = _pairs(name, list(map(label, settings)), reference)
        check_size(len(pairs) * self.values.size // len(settings), "Pass a reference value.")
        is_ratio = contrast == "ratio"
        subject, values = self._compared(is_ratio)
        operate = np.divide if is_ratio else np.subtract
        levels = [f"{value:g}" if isinstance(value, float) else str(value) for value in settings]
        names = [f"{levels[b]} {'/' if is_ratio else '-'} {levels[a]}" for a, b in pairs]
        others = self.keys[codes == 0].drop(columns=name)
        keys = crossed({"contrast": names}, others.rename(columns={"contrast": "(earlier)"}))
        if "(earlier)" in keys:
            keys["contrast"] = keys.pop("(earlier)") + ": " + keys["contrast"]
        return Comparable(
            keys,
            np.vstack([operate(values[codes == b], values[codes == a]) for a, b in pairs]),
            self.chains,
            f"{'Ratio of' if is_ratio else 'Difference in'} {subject} by {name}",
            float(is_ratio),
            by=tuple(other for other in self.by if other != name),
            notes=self.notes,
            time_name="" if name == "time" else self.time_name,
        )

    def _compared(self, is_ratio: bool) -> tuple[str, Array]:
        """What a contrast is of, in words and as draws."""
        return self.quantity[0].lower() + self.quantity[1:], self.values


def _pairs(name: str, known: list[str], reference: object) -> list[tuple[int, int]]:
    pairs = list(combinations(range(len(known)), 2))
    if reference is not None:
        if label(reference) not in known:
            raise Error(f"{name} was not evaluated at {reference!r}. {nearest(reference, known)}")
        base = known.index(label(reference))
        pairs = [(base, k) for k in range(len(known)) if k != base]
    if not pairs:
        raise Error(f"{name} was evaluated at one value only. Give it two or more.")
    return pairs

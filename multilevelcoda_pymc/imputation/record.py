"""What an imputed frame remembers of the model that filled it."""

from dataclasses import dataclass

import pandas as pd

KEY = "imputation"


@dataclass(frozen=True)
class Record:
    columns: set[str]  # that the frame had
    used: set[str]  # by the imputation
    filled: dict[str, float]  # each column's share of filled cells
    by: list[str]
    numbers: set[str]  # the covariates that were taken as numbers

    def as_attribute(self) -> dict[str, object]:
        """Plain values, which pandas can write to a Parquet file."""
        return {name: sorted(x) if isinstance(x, set) else x for name, x in vars(self).items()}


def record_of(frame: object) -> Record | None:
    if not isinstance(frame, pd.DataFrame) or KEY not in frame.attrs:
        return None
    saved = frame.attrs[KEY]
    return Record(
        set(saved["columns"]),
        set(saved["used"]),
        saved["filled"],
        saved["by"],
        set(saved["numbers"]),
    )

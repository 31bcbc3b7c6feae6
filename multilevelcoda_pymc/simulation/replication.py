"""One replication of a study: fit simulated data, and compare the result with the truth."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import pandas as pd

from multilevelcoda_pymc.analysis.substitution import substitution
from multilevelcoda_pymc.data.complr import complr
from multilevelcoda_pymc.data.impute import impute
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.inference.run import fit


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
    detection_limit: Any
    fit_options: Mapping[str, Any]
    delta: Any
    ci_prob: float

    @property
    def key(self) -> str:
        """A digest of all that the result depends on, so that a stored one is never stale."""
        options = {
            name: getattr(x, "name", x) if name == "family" else x
            for name, x in self.fit_options.items()
        }
        settings = (
            list(self.data),
            self.total,
            self.detection_limit,
            options,
            self.delta,
            self.ci_prob,
        )
        values = pd.util.hash_pandas_object(self.data).to_numpy()
        return hashlib.sha256(repr(settings).encode() + values.tobytes()).hexdigest()


def replicate(task: Replication, cores: int | None) -> Record:
    """Fit the model as a user would, imputing any zeros first."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Convergence is recorded instead.
        try:
            has_zeros = (task.data[list(task.parts)] == 0).any(axis=None)
            data = impute(task.data, task.parts, task.detection_limit) if has_zeros else task.data
            m = fit(
                data=complr(data, task.parts, "ID", task.total),
                progressbar=False,
                cores=cores,
                **task.fit_options,
            )
            tables = [m.summary(task.ci_prob)]
            if task.delta is not None:
                moves = substitution(m, task.delta)
                tables.append(moves.summary(task.ci_prob).set_axis(move_names(moves.keys)))
        except Error as error:
            return Record(task.key, problem=str(error))
    table = pd.concat(tables)[["mean", "lower", "upper"]].dropna()
    estimates = {
        str(name): tuple(row)
        for name, row in zip(table.index, table.to_numpy().tolist(), strict=True)
    }
    return Record(task.key, estimates, " ".join(m.problems()))


def move_names(keys: pd.DataFrame) -> list[str]:
    """Such as 'within: 30 from SB to MVPA'."""
    return [
        f"{level}: {delta:g} from {source} to {to}" + "".join(f" ({name})" for name in outcome)
        for level, source, to, delta, *outcome in keys.itertuples(index=False)
    ]

"""What a backend is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import msgspec
import xarray as xr

from multilevelcoda_pymc.errors import (
    Error,
    SamplingError,
    check_choice,
    check_count,
    check_probability,
)
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.progress import Progress

ATTACHED = "attached"  # in place of a backend, for draws that the user made
_MAX_DRAWS = 10**7
# Tried in turn while there are divergences, unless the user chose a value.
FIRST_TARGET = 0.8
_TARGET_ACCEPTS = (FIRST_TARGET, 0.95, 0.99)


class UnavailableError(SamplingError):
    """A backend cannot run this model here."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"The native backend cannot run: {self.reason}. Fit with backend='pymc'."


class Settings(msgspec.Struct, frozen=True):
    """How a posterior is sampled. Without `tune`, the backend chooses it."""

    draws: int
    tune: int | None
    chains: int
    seed: int
    target_accept: float | None = None
    backend: str = "auto"

    def check(self) -> None:
        check_count("draws", self.draws, 4)
        if self.tune is not None:
            check_count("tune", self.tune, 20)
        check_count("chains", self.chains, 1, 1000)
        if self.target_accept is not None:
            check_probability("target_accept", self.target_accept)
        if (self.draws + (self.tune or 0)) * self.chains > _MAX_DRAWS:
            raise Error(f"That is over {_MAX_DRAWS:,} draws in all. Lower draws, tune or chains.")
        check_choice("backend", self.backend, ("auto", "native", "pymc"))


@dataclass(frozen=True)
class Options:
    """What does not belong to the fit."""

    progress: Progress
    cores: int | None = None
    sampler_kwargs: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """The posterior may lack effects that were integrated out."""

    posterior: xr.Dataset
    statistics: xr.Dataset
    settings: Settings  # as they were used


class Backend(Protocol):
    def __call__(self, model: Model, settings: Settings, options: Options) -> Run: ...


def with_smaller_steps[T](settings: Settings, attempt: Callable[[float, bool], T | None]) -> T:
    """`attempt(target_accept, may_retry)`, until one returns a result."""
    targets = [settings.target_accept] if settings.target_accept else _TARGET_ACCEPTS
    results = (attempt(target, target != targets[-1]) for target in targets)
    return next(result for result in results if result is not None)

"""Running nutpie's NUTS on a native density."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import numba
import numpy as np
import nutpie
import pyarrow
import pytensor
from nutpie.compile_pymc import CompiledPyMCModel

from multilevelcoda_pymc.arrays import Array, available_cores
from multilevelcoda_pymc.errors import Error, SamplingError, check_count, check_probability
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.inference.density import Density
from multilevelcoda_pymc.inference.progress import Progress
from multilevelcoda_pymc.model.batched import cached

# Tried in turn while there are divergences, unless the user chose a value.
_TARGET_ACCEPTS = (0.8, 0.95, 0.99)
DEFAULT_TUNE = 300  # Enough, because the sampler starts in whitened coordinates.
_MAX_DRAWS = 10**7
_STATISTICS = ("diverging", "energy", "logp", "n_steps", "depth", "step_size", "maxdepth_reached")


class Settings(msgspec.Struct, frozen=True):
    """How a posterior is sampled."""

    draws: int
    tune: int
    chains: int
    seed: int
    target_accept: float | None = None

    def __post_init__(self) -> None:
        check_count("draws", self.draws, 4)
        check_count("tune", self.tune, 20)
        check_count("chains", self.chains, 1, 1000)
        if self.target_accept is not None:
            check_probability("target_accept", self.target_accept)
        if (self.draws + self.tune) * self.chains > _MAX_DRAWS:
            raise Error(f"That is over {_MAX_DRAWS:,} draws in all. Lower draws, tune or chains.")


@dataclass(frozen=True)
class Chains:
    """A finished run."""

    positions: Array  # (chains · draws, size)
    statistics: dict[str, Array]  # each (chains, draws)
    target_accept: float


def sample(density: Density, settings: Settings, cores: int | None, progress: Progress) -> Chains:
    """Sample, with smaller steps if the first try diverges."""
    for attempt, target in enumerate(
        [settings.target_accept] if settings.target_accept else _TARGET_ACCEPTS
    ):
        name = "Sampling again with smaller steps" if attempt else "Sampling"
        progress.stage(name, settings.chains * (settings.tune + settings.draws))
        may_retry = settings.target_accept is None and target != _TARGET_ACCEPTS[-1]
        chains = _run(density, settings, target, cores, progress, may_retry)
        if chains is not None and not (may_retry and chains.statistics["diverging"].any()):
            return chains
    raise AssertionError("the last attempt always returns")


def _run(
    density: Density,
    settings: Settings,
    target: float,
    cores: int | None,
    progress: Progress,
    may_stop: bool,
) -> Chains | None:
    latest: list[Any] = []

    def watch(chains: list[Any]) -> None:
        latest[:] = chains

    sampler = nutpie.sample(
        _compiled_model(density),
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=min(cores or available_cores(), settings.chains),
        seed=settings.seed,
        target_accept=target,
        blocking=False,
        progress_bar=False,
        progress_callback=watch,
        return_raw_trace=True,
    )
    # nutpie's own wait returns a partial trace on Ctrl-C. Here the interrupt reaches the caller,
    # and the sampler is cancelled on the way.
    trace = None
    try:
        while trace is None and not (may_stop and any(chain.divergences for chain in latest)):
            with suppress(TimeoutError):
                trace = sampler.wait(timeout=0.1)
            progress.reached(sum(chain.finished_draws for chain in latest))
    except RuntimeError as error:
        raise SamplingError(
            f"The sampler failed: {error}. Check the priors and the link."
        ) from None
    finally:
        if trace is None:
            with suppress(RuntimeError, ValueError):  # A sampler that failed is already gone.
                sampler.cancel()
    return None if trace is None else _finished(trace, settings, target)


def _finished(trace: Any, settings: Settings, target: float) -> Chains:
    draws, statistics = trace.get_arrow_trace()
    if [batch.num_rows for batch in draws] != [settings.tune + settings.draws] * settings.chains:
        raise SamplingError("Sampling stopped before it was complete. Run the fit again.")

    def kept(batches: list[Any], name: str) -> list[Any]:
        return [pyarrow.array(batch.column(name)).slice(settings.tune) for batch in batches]

    positions = np.concatenate([column.flatten().to_numpy() for column in kept(draws, "position")])
    found = {
        name: np.array([c.to_numpy(zero_copy_only=False) for c in kept(statistics, name)])
        for name in _STATISTICS
    }
    return Chains(positions.reshape(settings.chains * settings.draws, -1), found, target)


def _copy_position(size: int, _: int, position: Any, out: Any, table: Any) -> int:
    for k in range(size):
        out[k] = position[k]
    return 0


@cache
def _copy_callback() -> Any:
    doubles = numba.types.CPointer(numba.float64)
    signature = numba.int64(numba.int64, numba.int64, doubles, doubles, numba.int64)
    with building_graphs():
        return numba.cfunc(signature, cache=pytensor.config.numba__cache)(cached(_copy_position))


def _compiled_model(density: Density) -> CompiledPyMCModel:
    size, arrays = density.size, density.arrays()
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=density.callback,
        compiled_expand_func=_copy_callback(),
        # Chains start up to two posterior SDs from the mode, so R-hat can tell them apart.
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
        shared_data={str(k): array for k, array in enumerate(arrays)},
        shared_var_keys={},
        user_data=density.table(arrays),
        n_expanded=size,
        shape_info=(["position"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"position": (size,)},
        _coords={},
    )

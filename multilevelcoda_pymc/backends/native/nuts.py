"""Running nutpie's NUTS on a program."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import nutpie
import pyarrow

from multilevelcoda_pymc.arrays import Array, available_cores
from multilevelcoda_pymc.backends.native import spool
from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.loops import Loop, kernel_loop, relying_on
from multilevelcoda_pymc.backends.native.engine.program import Program
from multilevelcoda_pymc.backends.protocol import (
    FIRST_TARGET,
    Options,
    Settings,
    with_smaller_steps,
)
from multilevelcoda_pymc.errors import SamplingError

# Of a full turn of 2π. Steps near π would only flip each draw, and never change its size.
_LONGEST_STEP = 1.05
_Expansion = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 5)
_STATISTICS = ("diverging", "energy", "logp", "n_steps", "depth", "step_size", "maxdepth_reached")


@dataclass(frozen=True)
class Trajectory:
    """If the posterior is nearly standard normal, that part of the motion is solved exactly."""

    least_depth: int = 0
    is_nearly_normal: bool = False


@dataclass(frozen=True)
class Chains:
    """A finished run."""

    positions: Callable[[slice], Array]  # of the chains' draws end to end: (draws, size)
    statistics: dict[str, Array]  # each (chains, draws)
    target_accept: float


def run_chains(
    program: Program, settings: Settings, options: Options, trajectory: Trajectory
) -> Chains:
    """Sample with smaller steps if the first try diverges."""

    def attempt(target: float, may_retry: bool) -> Chains | None:
        is_first = target == FIRST_TARGET or settings.target_accept
        name = "Sampling" if is_first else "Sampling again with smaller steps"
        options.progress.stage(name, settings.chains * ((settings.tune or 0) + settings.draws))
        chains = _run(program, settings, target, options, may_retry, trajectory)
        return None if may_retry and chains and chains.statistics["diverging"].any() else chains

    with relying_on("nutpie"):
        return with_smaller_steps(settings, attempt)


def _run(
    program: Program,
    settings: Settings,
    target: float,
    options: Options,
    may_stop: bool,
    trajectory: Trajectory,
) -> Chains | None:
    latest: list[nutpie.ChainProgress] = []

    def watch(chains: list["nutpie.ChainProgress"]) -> None:
        latest[:] = chains

    count = settings.chains * ((settings.tune or 0) + settings.draws)
    spooled = spool.Spool((program.size,)) if count * program.size > spool.MOST_IN_MEMORY else None
    is_exact = trajectory.is_nearly_normal and target <= FIRST_TARGET
    sampler = nutpie.sample(
        _compiled_model(program, spooled),
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=min(options.cores or available_cores(), settings.chains),
        seed=settings.seed,
        target_accept=target,
        mindepth=trajectory.least_depth,
        exact_normal_trajectory=is_exact,
        max_step_size=_LONGEST_STEP if is_exact else np.pi,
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
            options.progress.reached(sum(chain.finished_draws for chain in latest))
    except RuntimeError as error:
        raise SamplingError(
            f"The sampler failed: {error}. Check the priors and the link."
        ) from None
    finally:
        if trace is None:
            with suppress(RuntimeError, ValueError):  # A sampler that failed is already gone.
                sampler.cancel()
    if trace is None:
        return None
    draws, statistics = trace.get_arrow_trace()
    return _finished(draws, statistics, settings, target, spooled)


def _finished(
    draws: list[pyarrow.RecordBatch],
    statistics: list[pyarrow.RecordBatch],
    settings: Settings,
    target: float,
    spooled: spool.Spool | None,
) -> Chains:
    if [batch.num_rows for batch in draws] != [
        (settings.tune or 0) + settings.draws
    ] * settings.chains:
        raise SamplingError("Sampling stopped before it was complete. Run the fit again.")

    def kept(batches: list[pyarrow.RecordBatch], name: str) -> list[pyarrow.Array]:
        return [pyarrow.array(batch.column(name)).slice(settings.tune) for batch in batches]

    positions = np.concatenate([column.flatten().to_numpy() for column in kept(draws, "position")])
    found = {
        name: np.array([c.to_numpy(zero_copy_only=False) for c in kept(statistics, name)])
        for name in _STATISTICS
    }
    if spooled:
        return Chains(lambda span: spooled.rows()[positions[span].astype(int)], found, target)
    return Chains(
        positions.reshape(settings.chains * settings.draws, -1).__getitem__, found, target
    )


def _spooling(spooled: spool.Spool, size: int) -> Loop:
    """nutpie's callback for what to keep of a draw, which is then only its place in the file."""

    def keep(_: int, __: int, source: int, result: int, ___: int) -> int:
        position = np.frombuffer((ctypes.c_double * size).from_address(source))
        ctypes.c_double.from_address(result).value = spooled.append(position[None])
        return 0

    callback = _Expansion(keep)
    return Loop(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, 0, callback)


def _compiled_model(program: Program, spooled: spool.Spool | None) -> "nutpie.sample.CompiledModel":
    from nutpie.compile_pymc import CompiledPyMCModel

    size = program.size
    kept = 1 if spooled else size
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=kernel_loop(kernels.replay),
        compiled_expand_func=_spooling(spooled, size)
        if spooled
        else kernel_loop(kernels.copy_position),
        # Chains start up to two posterior SDs from the mode, so R-hat can tell them apart.
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
        shared_data={"program": program},  # keeps its memory while chains run
        shared_var_keys={},
        user_data=program.table,
        n_expanded=kept,
        shape_info=(["position"], [slice(0, kept)], [(kept,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"position": (kept,)},
        _coords={},
    )

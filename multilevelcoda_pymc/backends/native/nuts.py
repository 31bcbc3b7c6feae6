"""Running nutpie's NUTS on a program."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import nutpie
import pyarrow

from multilevelcoda_pymc.arrays import Array, available_cores
from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.loops import kernel_loop, relying_on
from multilevelcoda_pymc.backends.native.engine.program import Program
from multilevelcoda_pymc.backends.protocol import Options, Settings, with_smaller_steps
from multilevelcoda_pymc.errors import SamplingError

_STATISTICS = ("diverging", "energy", "logp", "n_steps", "depth", "step_size", "maxdepth_reached")


@dataclass(frozen=True)
class Chains:
    """A finished run."""

    positions: Array  # (chains · draws, size)
    statistics: dict[str, Array]  # each (chains, draws)
    target_accept: float


def run_chains(program: Program, settings: Settings, options: Options, depth: int = 0) -> Chains:
    """Sample with trees of this `depth` at least, and smaller steps if the first try diverges."""

    def attempt(target: float, may_retry: bool) -> Chains | None:
        is_first = target == 0.8 or settings.target_accept
        name = "Sampling" if is_first else "Sampling again with smaller steps"
        options.progress.stage(name, settings.chains * ((settings.tune or 0) + settings.draws))
        chains = _run(program, settings, target, options, may_retry, depth)
        return None if may_retry and chains and chains.statistics["diverging"].any() else chains

    with relying_on("nutpie"):
        return with_smaller_steps(settings, attempt)


def _run(
    program: Program,
    settings: Settings,
    target: float,
    options: Options,
    may_stop: bool,
    depth: int,
) -> Chains | None:
    latest: list[nutpie.ChainProgress] = []

    def watch(chains: list["nutpie.ChainProgress"]) -> None:
        latest[:] = chains

    sampler = nutpie.sample(
        _compiled_model(program),
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=min(options.cores or available_cores(), settings.chains),
        seed=settings.seed,
        target_accept=target,
        mindepth=depth,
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
    return _finished(draws, statistics, settings, target)


def _finished(
    draws: list[pyarrow.RecordBatch],
    statistics: list[pyarrow.RecordBatch],
    settings: Settings,
    target: float,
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
    return Chains(positions.reshape(settings.chains * settings.draws, -1), found, target)


def _compiled_model(program: Program) -> "nutpie.sample.CompiledModel":
    from nutpie.compile_pymc import CompiledPyMCModel

    size = program.size
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=kernel_loop(kernels.replay),
        compiled_expand_func=kernel_loop(kernels.copy_position),
        # Chains start up to two posterior SDs from the mode, so R-hat can tell them apart.
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
        shared_data={"program": program},  # keeps its memory while chains run
        shared_var_keys={},
        user_data=program.table,
        n_expanded=size,
        shape_info=(["position"], [slice(0, size)], [(size,)]),
        logp_func=None,
        expand_func=None,
        _n_dim=size,
        _shapes={"position": (size,)},
        _coords={},
    )

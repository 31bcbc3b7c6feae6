"""The marginal likelihood, by bridge sampling (Meng and Wong 1996)."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.sampling import sampled_density
from multilevelcoda_pymc.backends.protocol import Options, Settings
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.progress import progress


def log_evidence(
    model: Model, settings: Settings, rng: np.random.Generator, progressbar: bool
) -> tuple[float, float]:
    """The log marginal likelihood and its Monte Carlo standard error.

    The model is sampled again, because a fit does not keep the sampler's own coordinates.
    """
    chains = settings.chains
    with progress(progressbar) as shown:
        density, run = sampled_density(model, settings, Options(shown))
    positions = run.positions(slice(None)).reshape(chains, -1, density.size)
    # Half of the draws shape the proposal. Using them in the bridge too would bias it.
    shaping, kept = (
        half.reshape(-1, density.size) for half in np.array_split(positions, 2, axis=1)
    )
    dense = len(density.matrix)
    mean = shaping.mean(0)
    spread = shaping.std(0)
    root = np.linalg.cholesky(
        np.atleast_2d(np.corrcoef(shaping[:, :dense].T)) + 1e-3 * np.eye(dense)
    )

    def log_ratio(white: Array) -> Array:
        points = mean + spread * np.hstack([white[:, :dense] @ root.T, white[:, dense:]])
        return density.log_densities(points) + (white**2 + np.log(2 * np.pi)).sum(1) / 2

    white = (kept - mean) / spread
    white[:, :dense] = np.linalg.solve(root, white[:, :dense].T).T
    estimate, error = _bridge(log_ratio(white), log_ratio(rng.standard_normal(white.shape)), chains)
    volume = sum(np.log(x).sum() for x in (spread, np.diag(root), density.units))
    return estimate + volume, error


def _bridge(posterior: Array, proposal: Array, chains: int) -> tuple[float, float]:
    """From log(posterior density / proposal density) at equally many draws of each."""
    estimate = float(np.median(posterior))
    for _ in range(1000):
        above = -np.logaddexp(0, estimate - proposal)
        below = -np.logaddexp(0, posterior - estimate)
        step = float(logsumexp(above) - logsumexp(below))
        estimate += step
        if abs(step) < 1e-10:
            break
    above = np.exp(above - above.max())
    below = np.exp(below - below.max())
    effective = array_stats.ess(below.reshape(chains, -1), method="mean")
    variance = (
        above.var() / above.mean() ** 2 / len(above) + below.var() / below.mean() ** 2 / effective
    )
    return estimate, float(np.sqrt(variance))

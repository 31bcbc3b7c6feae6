"""Normal residuals of many log parts, with a covariance of low rank."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.family import LOW_RANK, Family, Given, Parameter
from multilevelcoda_pymc.families.multivariate import (
    LOGISTIC_NORMAL,
    amounts,
    centred_logs,
    part_names,
)
from multilevelcoda_pymc.graphs import Tensor
from multilevelcoda_pymc.priors.low_rank import PartNoise
from multilevelcoda_pymc.priors.specs import half_t

SPREAD = Parameter("spread", lambda scale: half_t(scale.sd), domain=LOW_RANK, labels=part_names)


def part_noise(p: Given) -> PartNoise:
    """The residuals of a logistic normal, whether their covariance is in full or not."""
    recipe = p.response.composition
    if hasattr(p, "spread"):
        return PartNoise.unpacked(p.spread, len(recipe.parts))
    shape = np.moveaxis(p.rescor[..., 0], -1, 0) if hasattr(p, "rescor") else 1
    loadings = recipe.to_logs @ (p.sigma.swapaxes(0, 1) * shape)
    return PartNoise(np.zeros(loadings.shape[:2]), loadings)


def noisy_logs(rng: np.random.Generator, p: Given) -> Array:
    noise = part_noise(p)
    normals = rng.standard_normal((len(noise.own), noise.normals, p.mu.shape[2]))
    return centred_logs(p.mu, p) + noise.scaled(normals).swapaxes(0, 1)


def _log_density(y: Tensor, p: Given) -> Tensor:
    """Whitened by their own SDs, the residuals lose their level and then each factor in turn."""
    size = len(part_names(p.response))
    rank = p.response.rank
    inverse = 1 / p.spread[:size]
    white = centred_logs(y - p.mu, p) * inverse
    total = pt.log(inverse).sum(0) - (white**2).sum(0) / 2
    # Each direction has a tail, for the factors' own prior. The level has none.
    tails = np.eye(rank + 1)[:, 1:, None, None]
    done: list[tuple[Tensor, Tensor]] = []
    for k in range(rank + 1):
        axis = inverse * p.spread[k * size : (k + 1) * size] if k else inverse
        tail = pt.as_tensor(tails[k])
        for earlier, its_tail in done:
            overlap = (axis * earlier).sum(0) + (tail * its_tail).sum(0)
            axis = axis - overlap * earlier
            tail = tail - overlap * its_tail
        length = pt.sqrt((axis**2).sum(0) + (tail**2).sum(0))
        done.append((axis / length, tail / length))
        total += (done[-1][0] * white).sum(0) ** 2 / 2 - pt.log(length)
    return total + (np.log(size) - (size - 1) * np.log(2 * np.pi)) / 2


def of_low_rank(family: Family) -> Family:
    return replace(family, name=f"{family.name}_of_low_rank", parameters=(SPREAD,), is_normal=False)


LOW_RANK_NORMAL = replace(
    of_low_rank(LOGISTIC_NORMAL),
    log_density=_log_density,
    random=lambda rng, p: amounts(noisy_logs(rng, p), p),
    simulator=None,
    description="logistic normal, with a covariance of a few factors and each part's own noise",
)

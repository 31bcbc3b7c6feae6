"""The normal log-likelihood with one grouping's effects integrated out.

Write a group's z matrix as QR. Then Qᵀ(residuals) is normal with covariance noise + RΣRᵀ, and what
Q leaves over is plain noise. Nothing cancels, however large the group effects are.
"""

import numpy as np

from multilevelcoda_pymc.backends.native.normals import normal_log_density
from multilevelcoda_pymc.backends.native.serial import SerialStatistics, gap_slots
from multilevelcoda_pymc.backends.native.statistics import Statistics, sufficient_statistics
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.encoded import EncodedEquation

_MOST_PADDING = 8  # slots of gaps, per row


def is_integrated(design: Design, encoded: EncodedEquation) -> bool:
    """Whether the likelihood is normal, with at most one grouping factor, and stands alone."""
    groups = encoded.main.groups
    if not encoded.is_quadratic or len(groups) > 1 or design.is_tied(encoded.equation):
        return False
    if not (groups and encoded.equation.residual_series):
        return True
    codes = groups[0].codes
    slots = (gap_slots(codes, encoded.near).max() + 1) * groups[0].levels
    return (codes[encoded.near.before] == codes).all() and slots <= _MOST_PADDING * len(codes)


def statistics_of(encoded: EncodedEquation) -> Statistics | SerialStatistics:
    xy = np.vstack([encoded.main.fitted_columns(), encoded.normal_response()])
    grouping = [(g.shared_columns, g.codes.astype(int), g.weights) for g in encoded.main.groups]
    if encoded.equation.residual_series:
        return SerialStatistics(xy, encoded.weights, encoded.near, *grouping)
    return sufficient_statistics(xy, encoded.weights, *grouping)


def noise_factor(parameters: dict[str, Numbers]) -> Numbers:
    """The root of the residuals' covariance."""
    return parameters["sigma"].reshape((-1, 1)) * parameters.get("rescor", 1.0)


def marginal_log_likelihood(
    data: Statistics, coefficients: Numbers, noise: Numbers, factor: Numbers | None = None
) -> Numbers:
    """`noise` and `factor` are roots of the covariances of residuals and of group effects."""
    outcomes = len(noise)
    to_residuals = np.concatenate([-coefficients, np.eye(outcomes)], axis=1)
    residual = noise @ noise.T
    total = normal_log_density(residual[..., None], to_residuals @ data.within, data.within_count)
    if factor is None:
        return total

    data, firm = data.split
    effects, _, groups = data.roots.shape
    size = outcomes * effects
    if firm:
        noises = residual[:, None, :, None, None] * firm.variances[:, None]
        spread = (factor @ factor.T)[..., None] + noises.reshape((size, size, -1))
        errors = (to_residuals @ firm.values).reshape((size, -1))
        total = total + normal_log_density(spread, errors, firm.counts) + outcomes * firm.log_volume
    if not groups:
        return total
    half = (factor @ factor.T).reshape((-1, effects)) @ data.roots.reshape(effects, -1)
    half = half.reshape((outcomes, effects, outcomes, effects, groups))
    covariance = np.einsum("ikg,dielg->dkelg", data.roots, half)
    covariance = covariance + residual[:, None, :, None, None] * np.eye(effects)[:, None, :, None]
    residuals = (to_residuals @ data.between).reshape((size, groups))
    return total + normal_log_density(
        covariance.reshape((size, size, groups)), residuals, data.counts
    )

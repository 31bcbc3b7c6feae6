"""Reasons to doubt what a model assumes about rows in sequence, and about its outcomes' links."""

import re
from collections.abc import Iterator

import numpy as np
import xarray as xr

from multilevelcoda_pymc.arrays import Array, group_sums
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.formula.syntax import quoted
from multilevelcoda_pymc.model.causes import confounded_pairs
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.matrices import linear_predictor
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.variables import mean_reader
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.series import Autoregression

_SURE = 3.3  # standard errors, which chance exceeds in one fit of 2,000
_NOTABLE = 0.05


def structural_problems(model: Model, posterior: xr.Dataset) -> Iterator[str]:
    design = model.design
    for cause, effect in confounded_pairs(design):
        yield confounding(cause, effect)
    for encoded in (own for own in model.encoded if not own.equation.is_implied):
        equation = encoded.equation
        name = equation.response.name
        lags = [x for x in equation.variables if re.fullmatch(rf"{re.escape(name)}_lag\d+", x)]
        if lags and equation.main.groups:
            yield (
                f"{min(lags)} also carries each cluster's own level, so its slope and the group SD "
                f"are biased in short series. Write lag({quoted(name)}, time), or ar(time)."
            )
        is_modelled = equation.has(Autoregression) or equation.has(FirstRows) or lags
        if design.timeline and not is_modelled and not encoded.outcome.censoring.any():
            correlation, z = _residual_autocorrelation(model, encoded, posterior)
            if z > _SURE and correlation > _NOTABLE:
                yield (
                    f"The residuals of {name} are autocorrelated ({correlation:.2f} from one row "
                    "to the next), so effects within a cluster may be wrong, with intervals that "
                    f"are too narrow. Add ar({quoted(design.timeline.time)}) to the formula."
                )


def confounding(cause: str, effect: str) -> str:
    return (
        f"The cluster means of {cause} predict {effect}, and their group intercepts are also "
        "correlated. The data cannot tell that slope from that correlation. Use (1|ID) instead of "
        "(1|p|ID) for the intercepts, or drop the between-level predictor."
    )


def _residual_autocorrelation(
    model: Model, encoded: EncodedEquation, posterior: xr.Dataset
) -> tuple[float, float]:
    """Within series, beyond what a shuffled order would give; and that in standard errors."""
    timeline = model.design.timeline
    assert timeline is not None
    rows = encoded.equation.own_rows(model.rows)
    near = timeline.neighbours(rows)
    codes = series_codes(rows, timeline.ids)
    sizes = np.bincount(codes)
    residuals = _residuals(encoded, posterior, codes)
    later = np.flatnonzero(np.isfinite(near.since))
    variances = (group_sums(residuals**2, codes, len(sizes)) / np.maximum(sizes - 1, 1))[
        :, codes[later]
    ]
    if not variances.any():
        return 0.0, 0.0
    products = residuals[:, later] * residuals[:, near.before[later]]
    excess = (products + variances / sizes[codes[later]]).sum(1)
    z = excess / (np.sqrt((variances**2).sum(1)) + 1e-300)
    return float(excess.sum() / variances.sum()), float(z.mean() if len(z) > 1 else z[0])


def _residuals(encoded: EncodedEquation, posterior: xr.Dataset, codes: Array) -> Array:
    """What the posterior mean's fit leaves, less each series' mean."""
    equation = encoded.equation
    main = encoded.main
    read = mean_reader(posterior)
    sizes = np.bincount(codes)

    def centred(values: Array) -> Array:
        return values - (group_sums(values, codes, len(sizes)) / sizes)[:, codes]

    groups = [
        (read(block.term.variable).reshape(len(main.scales), len(z), -1)[..., block.codes], z)
        for block, z in zip(main.groups, main.matrices.z, strict=True)
        if len(z) > 1
        or z.std()
        or not equation.family.is_normal
        or centred(block.codes[None]).any()
    ]
    eta = linear_predictor(
        equation.main.coefficients(read), main.matrices.x, groups, main.matrices.offset
    )
    is_direct = equation.family.outcome not in ("ordinal", "nominal")
    fitted = centred(equation.link.inverse(eta) if is_direct else eta)
    values = centred(np.nan_to_num(equation.family.pilot(encoded.outcome, equation.response)))
    return values - np.linalg.lstsq(fitted.T, values.T)[0].T @ fitted

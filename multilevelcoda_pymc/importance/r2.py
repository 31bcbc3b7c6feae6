"""`r2`: the variance that a model explains, without and with its group effects."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import special

from multilevelcoda_pymc.arrays import Array, threaded, triangular_factor
from multilevelcoda_pymc.backends.native import Refits
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.draws import Draws
from multilevelcoda_pymc.prediction.checks import thinned
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.measures import Measure, measure_of
from multilevelcoda_pymc.prediction.rows import RowEvaluator
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.simplex.operations import close
from multilevelcoda_pymc.terms.series import LatentSeries

_STEP = 1e-4
_PROBED_ROWS = 200
_LATENT_VARIANCE = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}
_LOG_LINK_VARIANCE: dict[str, Callable[[Array], Array]] = {
    "lognormal": np.log1p,
    "delta": lambda c: c,
    "trigamma": lambda c: special.polygamma(1, 1 / c),
}


@shown_if_slow("Computing R²")
def r2(m: Fit, method: str | None = None) -> Estimates:
    """Marginal R² (fixed terms) and conditional R² (with group effects), as in Nakagawa.

    Several outcomes are pooled by adding their variances.

    Parameters
    ----------
    m
        A fit.
    method
        The distribution's own variance: "theoretical" (default) or "delta" for binary and binomial
        outcomes; "lognormal" (default), "delta" or "trigamma" under a log link. "response", the
        only one for other families, compares expected with observed outcomes instead.

    Returns
    -------
    Estimates
        The marginal R², then the conditional one.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> marginal, conditional = mc.r2(mc.datasets.example_fit()).summary()["mean"]
    >>> marginal < conditional
    True
    """
    method = chosen_method(checked_fit(m), method)
    versions = m.each_imputation or [m]
    fixed, groups, rest = np.hstack([Variances(own, method).of(own.arrays()) for own in versions])
    values = np.array([fixed, fixed + groups]) / (fixed + groups + rest)
    keys = pd.DataFrame({"type": ["marginal", "conditional"]})
    return Estimates(keys, values, m.idata["posterior"].sizes["chain"], f"R² ({method})", None)


def chosen_method(m: Fit, method: str | None) -> str:
    """The method asked for, or the family's default."""
    family = m.equation.family
    link = m.equation.link.name
    if not m.design.latent_columns.isdisjoint(m.equation.variables):
        raise Error(
            "R² is not yet available with latent means or a lagged outcome, whose columns differ "
            "from draw to draw. Compare models with mc.loo."
        )
    methods = []
    if len(m.equation.predictors) == 1:
        if link == "identity" and (family.is_normal or family.models_logs) and not family.atoms:
            methods = ["residual"]
        elif family.outcome == "trials" and family.parameters:
            methods = []  # Overdispersion has no variance on the link scale.
        elif link in _LATENT_VARIANCE and family.outcome in ("binary", "trials", "ordinal"):
            methods = ["theoretical"] if family.outcome == "ordinal" else ["theoretical", "delta"]
        elif link == "log" and family.overdispersion:
            methods = list(_LOG_LINK_VARIANCE)
    if not m.encoded.outcome.censoring.any() and not family.has_baseline:
        methods.append("response")
    if not methods:
        raise Error("Censored times have no variance to explain. Compare models with mc.loo.")
    check_choice("method", method or methods[0], methods)
    return method or methods[0]


@dataclass
class Variances:
    """The variances of the fixed terms, the group effects and the distribution."""

    m: Fit
    method: str

    def __post_init__(self) -> None:
        matrices = self.m.encoded.main.matrices
        weights = self.m.encoded.outcome.weights
        share = weights / weights.sum()
        self._slopes = _sensitivities(self.m, self.method)
        # With several, as in a hurdle, the fixed terms are their sum as it moves the mean.
        self.predictors = [
            p for p in self.m.encoded.predictors if p.predictor.parameter in self._slopes
        ]
        self.x = np.vstack([own.matrices.x for own in self.predictors])
        centred = (self.x - (self.x @ share)[:, None]) * np.ptp(
            self.x, axis=1, keepdims=True
        ).astype(bool)
        self.root = triangular_factor(centred, weights / (weights.sum() - 1))  # var(xβ) = |root β|²
        self._z_moments = [(z * share) @ z.T for z in matrices.z]
        self._null: tuple[float, float] | None = None

    def of(self, draws: Draws) -> tuple[Array, Array, Array]:
        if self.method == "response":
            return _response_variances(self.m, draws)
        rest = self._distribution(draws) + np.zeros(draws.count)
        if series := self.m.equation.term(LatentSeries):
            rest = rest + draws.flat("sd", series.labels)[:, 0] ** 2
        return self.explained(self.coefficients(draws)), self._groups(draws), rest

    def coefficients(self, draws: Draws) -> Array:
        """Of the columns `x`: (outcomes, draws, columns)."""
        pairs = zip(self.m.equation.predictors, draws.coefficients, strict=True)
        return np.concatenate(
            [
                np.tensordot(self._slopes[p.parameter], x, 1)
                for p, x in pairs
                if p.parameter in self._slopes
            ],
            axis=2,
        )

    def explained(self, coefficients: Array) -> Array:
        """The variance of the fixed terms on the link scale, from (outcomes, draws, columns)."""
        return ((coefficients @ self.root.T) ** 2).sum((0, 2))

    def refit(self, kept: Collection[str]) -> Draws:
        """The posterior mode with only these fixed terms besides the intercept."""
        return self._refits(kept, with_effects=self.method == "response")

    @cached_property
    def _refits(self) -> Refits:
        model = self.m.refittable("This R²")
        if model.design.equations[1:] or model.design.linked:
            raise Error(
                "This refits one formula's terms. Fit that outcome alone, without (1|p|ID)."
            )
        return Refits(model, self._slopes)

    def _groups(self, draws: Draws) -> Array:
        total = np.zeros(draws.count)
        for group, moments in zip(self.m.equation.main.groups, self._z_moments, strict=True):
            factor = draws.factor(group).reshape(draws.count, -1, len(moments), len(group.effects))
            total += np.einsum("sdik,ij,sdjk->s", factor, moments, factor, optimize=True)
        return total

    def _null_model(self) -> tuple[float, float]:
        """The level and group variance of the model without fixed terms."""
        if self._null is None:
            draws = self.refit(())
            matrices = self.m.encoded.main.matrices
            level = np.average(
                draws.coefficients[0][0, 0] @ matrices.x + matrices.offset,
                weights=self.m.encoded.outcome.weights,
            )
            self._null = float(level), float(self._groups(draws)[0])
        return self._null

    def _distribution(self, draws: Draws) -> Array | float:
        family = self.m.equation.family
        link = self.m.equation.link
        outcome = self.m.encoded.outcome
        if self.method == "residual":
            return (draws.parameters["sigma"].reshape(-1, draws.count) ** 2).sum(0)
        if link.name == "log" and family.overdispersion:
            given = {name: values[..., 0] for name, values in draws.parameters.items()}
            excess = family.overdispersion(SimpleNamespace(**given)) + np.zeros(draws.count)
            if family.is_discrete:
                level, variance = self._null_model()
                excess += np.exp(-level - variance / 2)
            return _LOG_LINK_VARIANCE[self.method](excess)
        trials = (
            1.0 if outcome.trials is None else np.average(outcome.trials, weights=outcome.weights)
        )
        if self.method == "theoretical":
            return _LATENT_VARIANCE[link.name] / trials
        level, variance = self._null_model()
        eta = level - variance / 2 * np.tanh(level * (1 + 2 * np.exp(-variance / 2)) / 6)
        q = link.inverse(eta)
        slope = (link.inverse(eta + 1e-5) - link.inverse(eta - 1e-5)) / 2e-5
        return q * (1 - q) / (trials * slope**2)


def _compared(surface: Surface) -> Measure:
    """Compositions vary by their log-ratios, or with true zeros by their shares."""
    has_log_ratios = surface.response.composition and not surface.family.takes_zero_parts
    return measure_of(surface, "link" if has_log_ratios else "response")


def _sensitivities(m: Fit, method: str) -> dict[str, Array]:
    """For each predictor that moves what R² is of: the average slopes of that in its outcomes."""
    main, *others = m.encoded.predictors
    if method != "response" or not others:
        return {main.predictor.parameter: np.eye(len(main.scales))}
    surface = surface_of(m, thinned(m, 2))
    rows = np.linspace(0, len(m.data) - 1, min(len(m.data), _PROBED_ROWS)).astype(int)
    etas = RowEvaluator(m.equation, surface, m.data, 0, False).etas(rows)
    compute = _compared(surface).compute

    def slopes(k: int, direction: Array) -> Array:
        moved = [
            eta + _STEP * direction[:, None, None] if j == k else eta for j, eta in enumerate(etas)
        ]
        return (compute(moved) - compute(etas)).mean((1, 2)) / _STEP

    found = {
        own.parameter: np.array([slopes(k, axis) for axis in np.eye(len(etas[k]))]).T
        for k, own in enumerate(surface.predictors)
    }
    return {name: matrix for name, matrix in found.items() if matrix.any()}


def _response_variances(m: Fit, draws: Draws) -> tuple[Array, Array, Array]:
    surface = surface_of(m, draws)
    outcome = m.encoded.outcome
    measure = _compared(surface)
    response = surface.response
    family = surface.family
    observed = outcome.y if outcome.trials is None else outcome.y / np.maximum(outcome.trials, 1)
    if family.outcome in ("ordinal", "nominal") and family.prepare:
        observed = family.prepare(outcome.y, response)
    if response.composition and family.takes_zero_parts:
        observed = close(outcome.y, response.composition.total, axis=0)
    elif response.composition:
        observed = response.composition.forward(outcome.y.T).T
    weights = outcome.weights * ~np.isnan(observed).any(0)
    weights = weights / weights.sum()
    observed = np.nan_to_num(observed)
    with_groups, without = (
        RowEvaluator(m.equation, surface, m.data, 0, flag) for flag in (True, False)
    )
    centre = (observed @ weights)[:, None, None]

    def moments(rows: Array) -> Array:
        fixed, fitted = (
            measure.compute(evaluator.etas(rows)) - centre for evaluator in (without, with_groups)
        )
        pieces = np.array([fixed, fitted - fixed, observed[:, None, rows] - centre - fitted])
        return np.array([pieces @ weights[rows], pieces**2 @ weights[rows]])

    means, squares = np.sum(list(threaded(moments, with_groups.blocks())), axis=0)
    fixed, groups, rest = (squares - means**2).sum(1)
    return fixed, groups, rest

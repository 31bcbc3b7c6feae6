"""Checks and imputation for SGB fits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special
from scipy.stats import kstwobign

from multilevelcoda_pymc.arrays import Array, Seed, generator
from multilevelcoda_pymc.attached import Place, attached
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.families.sgb import completed
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.checks import thinned
from multilevelcoda_pymc.prediction.estimates import Estimates, check_size, crossed
from multilevelcoda_pymc.prediction.rows import RowEvaluator
from multilevelcoda_pymc.prediction.surface import Surface, checked_fit, surface_of
from multilevelcoda_pymc.progress import shown_if_slow
from multilevelcoda_pymc.simplex.operations import close_logs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS_PER_CHAIN = 50
_GRID = np.linspace(0, 1, 101)


@dataclass(eq=False, repr=False)
class GoodnessOfFit(Estimates):
    """Each part's distance from its Beta distribution, with a posterior predictive `p_value`."""

    curves: Array = field(default_factory=lambda: np.zeros(0))  # (parts, draws, grid)
    counts: tuple[float, ...] = ()  # of rows; with survey weights, their effective number
    shapes: Array = field(default_factory=lambda: np.zeros(0))  # the posterior median of p
    finite_variances: float = 1.0  # the probability that every a·p is above 2

    def plot(
        self,
        ci_prob: float = 0.95,
        labels: Mapping[str, str] | None = None,
        *,
        kind: str = "pp",
        ax: Place = None,
    ) -> "Figure":
        """Each part's z against its Beta distribution.

        Parameters
        ----------
        ci_prob
            The probability within the intervals.
        labels
            New names for parts, levels and columns.
        kind
            "pp" draws a P–P plot as its departure from the diagonal. Or "qq", or "histogram".
        ax
            Axes to draw in: one for each panel, or one to divide among them.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> children = mc.datasets.load("trial").query("Wave == 'baseline'")[:100]
        >>> comp = mc.complr(children, ["Sleep", "SB", "LPA"], total=100)
        >>> m = mc.fit("ilr ~ 1", comp, "sgb", random_seed=1)
        >>> mc.goodness_of_fit(m).plot(kind="qq").savefig("qq.pdf")
        """
        return attached("GoodnessOfFit.plot")(self, ci_prob, labels, kind, ax)

    def _caption(self) -> str:
        return (
            f"{super()._caption()}. Every ratio of parts has a variance (a·p > 2) with "
            f"probability {self.finite_variances:.2f}."
        )


@shown_if_slow("Checking each part")
def goodness_of_fit(m: Fit) -> GoodnessOfFit:
    """Kolmogorov–Smirnov and Cramér–von Mises checks of an SGB fit, part by part.

    Under the model, each row's z = closure((u / b)^a) is Dirichlet(p), so each z_k is Beta. Rows
    with gaps use their observed parts. Rows count by their weights.

    Parameters
    ----------
    m
        A fit with `family="sgb"`.

    Returns
    -------
    GoodnessOfFit
        A small `p_value` marks a part that the model describes badly.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> children = mc.datasets.load("trial").query("Wave == 'baseline'")[:100]
    >>> comp = mc.complr(children, ["Sleep", "SB", "LPA"], total=100)
    >>> m = mc.fit("ilr ~ 1", comp, "sgb", random_seed=1)
    >>> list(mc.goodness_of_fit(m).summary())
    ['part', 'statistic', 'p_value', 'mean', 'sd', 'lower', 'upper']
    """
    surface = surface_of(_sgb_fit(m), thinned(m, _DRAWS_PER_CHAIN))
    y = m.encoded.outcome.y
    check_size(y.size * surface.count, "Check a fit to a sample of the rows.")
    evaluator = RowEvaluator(m.equation, surface, m.data, 0)
    levels = np.empty((len(y), surface.count, y.shape[1]))
    for rows in evaluator.blocks():
        a, log_b, p = _gamma_form(surface, evaluator.etas(rows))
        observed = ~np.isnan(y[:, None, rows])
        z = _standardized(np.log(y[:, None, rows]), a, log_b)
        levels[..., rows] = special.betainc(p, (p * observed).sum(0) - p * observed, z)
    statistics = []
    p_values = []
    curves = []
    counts = []
    for own, amounts in zip(levels, y, strict=True):
        weights = surface.weights[~np.isnan(amounts)]
        count = weights.sum()
        if surface.response.has_survey_weights:
            count = count**2 / (weights @ weights)
        order = np.argsort(own[:, ~np.isnan(amounts)])
        ordered = np.take_along_axis(own[:, ~np.isnan(amounts)], order, 1)
        steps = weights[order] / weights.sum()
        below = np.pad(steps.cumsum(1), ((0, 0), (1, 0)))
        gaps = ordered - below[:, 1:] + steps / 2
        largest = (np.abs(gaps) + steps / 2).max(1)
        squares = count * (steps * gaps**2 + steps**3 / 12).sum(1)
        statistics += [largest, squares]
        p_values += [
            kstwobign.sf(largest * (count**0.5 + 0.12 + 0.11 / count**0.5)).mean(),
            _cramer_tail(squares).mean(),
        ]
        curves.append(
            [x[np.searchsorted(row, _GRID, "right")] for row, x in zip(ordered, below, strict=True)]
        )
        counts.append(count)
    keys = crossed(
        {"part": surface.family.components(surface.response)}, {"statistic": ["KS", "CvM"]}
    )
    quantity = "Distance from the Beta distribution"
    extra = {"p_value": np.array(p_values)}
    return GoodnessOfFit(
        keys,
        np.array(statistics),
        surface.chains,
        quantity,
        None,
        extra,
        np.array(curves),
        tuple(counts),
        np.median(p, axis=(1, 2)),
        float(((a * p).min(0) > 2).mean()),
    )


@shown_if_slow("Filling in parts")
def impute_parts(m: Fit, kind: str = "expected", random_seed: Seed = None) -> Estimates:
    """The whole composition of each fitted row that has gaps, closed to the total.

    Ratios of the observed parts are kept.

    Parameters
    ----------
    m
        An SGB fit of a composition made with `missing="keep"`.
    kind
        "expected" gives the conditional Aitchison mean for each posterior draw, and "predictive"
        draws the missing parts.
    random_seed
        Makes the result reproducible.

    Returns
    -------
    Estimates
        A row for each part of each such row.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> people = mc.datasets.load("trial").query("Wave == 'baseline'")[:100]
    >>> people["LPA"] = people["LPA"].mask(people["Child"] == 1)
    >>> comp = mc.complr(people, ["Sleep", "SB", "LPA"], total=100, missing="keep")
    >>> len(mc.impute_parts(mc.fit("ilr ~ 1", comp, "sgb", random_seed=1)).summary())
    3
    """
    check_choice("kind", kind, ("expected", "predictive"))
    surface = surface_of(_sgb_fit(m))
    y = m.encoded.outcome.y
    rows = np.flatnonzero(np.isnan(y).any(0))
    recipe = surface.response.composition
    if not len(rows) or recipe is None:
        raise Error("No fitted row has a missing part. Keep such rows with complr(missing='keep').")
    check_size(len(y) * len(rows) * surface.count, "Fit fewer draws.")
    etas = RowEvaluator(m.equation, surface, m.data, 0).etas(rows)
    rng = generator(random_seed) if kind == "predictive" else None
    values = recipe.total * completed(y[:, None, rows], *_gamma_form(surface, etas), rng)
    return _by_row(m, rows, values, "Amount")


@shown_if_slow("Evaluating the rows")
def sgb_rows(m: Fit, kind: str = "scale") -> Estimates:
    """An SGB fit's quantities for each fitted row and part.

    Parameters
    ----------
    m
        A fit with `family="sgb"`.
    kind
        The "scale" b or the Aitchison "mode", closed to the total; "z" = closure((u / b)^a), which
        is Dirichlet(p) under the model; or the "residual", the centred logs of the observed over
        the expected parts.

    Returns
    -------
    Estimates

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> children = mc.datasets.load("trial").query("Wave == 'baseline'")[:100]
    >>> comp = mc.complr(children, ["Sleep", "SB", "LPA"], total=100)
    >>> m = mc.fit("ilr ~ 1", comp, "sgb", random_seed=1)
    >>> len(mc.sgb_rows(m, "mode").summary())
    300
    """
    check_choice("kind", kind, ("scale", "mode", "z", "residual"))
    surface = surface_of(_sgb_fit(m))
    recipe = surface.response.composition
    assert recipe is not None
    logs = np.log(m.encoded.outcome.y)[:, None]
    check_size(logs.size * surface.count, "Fit fewer draws.")
    rows = np.arange(len(m.data))
    a, log_b, p = _gamma_form(surface, RowEvaluator(m.equation, surface, m.data, 0).etas(rows))
    if kind == "residual":
        values = logs - log_b - special.psi(p) / a
        values -= np.nanmean(values, axis=0)
    elif kind == "z":
        values = np.where(np.isnan(logs), np.nan, _standardized(logs, a, log_b))
    else:
        values = close_logs(log_b + (kind == "mode") * np.log(p) / a, recipe.total, axis=0)
    return _by_row(m, rows, values, "z" if kind == "z" else kind.capitalize())


def _standardized(logs: Array, a: Array, log_b: Array) -> Array:
    """Among the parts that are observed."""
    return special.softmax(np.where(np.isnan(logs), -np.inf, a * (logs - log_b)), axis=0)


def _by_row(m: Fit, rows: Array, values: Array, quantity: str) -> Estimates:
    """From (parts, draws, rows)."""
    parts = m.equation.family.components(m.equation.response)
    keys = crossed(pd.DataFrame({"row": m.data.index[rows].to_flat_index()}), {"part": parts})
    chains = m.idata["posterior"].sizes["chain"]
    return Estimates(keys, values.transpose(2, 0, 1).reshape(len(keys), -1), chains, quantity, None)


def _gamma_form(surface: Surface, etas: list[Array]) -> tuple[Array, Array, Array]:
    assert surface.family.gamma_form
    return surface.family.gamma_form(surface.values(etas))


def _sgb_fit(m: Fit) -> Fit:
    if checked_fit(m).equation.family.gamma_form is None:
        raise Error(f"This needs family='sgb', not {m.equation.family.name!r}. Try mc.plot_ppc.")
    return m


def _cramer_tail(statistic: Array) -> Array:
    """The limiting distribution's tail (Anderson and Darling 1952)."""
    x = np.minimum(statistic, 5.0)[:, None]
    j = np.arange(12)
    q = (4 * j + 1) ** 2 / (16 * x)
    weights = np.exp(special.gammaln(j + 0.5) - special.gammaln(j + 1)) * np.sqrt(4 * j + 1)
    terms = weights * np.exp(-2 * q) * special.kve(0.25, q) / (np.pi**1.5 * np.sqrt(x))
    return np.clip(1 - terms.sum(1), 0, 1)

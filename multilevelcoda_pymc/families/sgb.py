"""The simplicial generalized Beta distribution (Graf 2020).

With independent G_k ~ Gamma(p_k), the composition softmax(log b + log G / a) is SGB(a, b, p).
The kernels have the parts on the first axis; `SGB` has them on the last, as PyMC does.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.multivariate import SimplexContinuous
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.gradient import zero_grad
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.simplex.operations import checked_finite, close_logs

_HALF_LOG_2PI = np.log(2 * np.pi) / 2


def _stirling_error(x: Numbers) -> Numbers:
    small = pt.minimum(x, 30.0)
    large = pt.maximum(x, 30.0)
    exact = pt.gammaln(small) - (small - 0.5) * pt.log(small) + small - _HALF_LOG_2PI
    series = 1 / (12 * large) - 1 / (360 * large**3) + 1 / (1260 * large**5)
    return pt.switch(x < 30, exact, series)


def log_ratio_density(
    log_u: Numbers, a: Numbers, log_b: Numbers, p: Numbers, observed: Numbers | None = None
) -> Numbers:
    """The log-density of the alr coordinates, of the `observed` (0/1) parts alone if given.

    It is written around the mode, so it keeps its digits when p is huge.
    """
    observed = pt.ones_like(p) if observed is None else observed
    total = (p * observed).sum(0)
    weights = p * observed / total
    log_weights = pt.log(p) - pt.log(total)
    r = a * (log_u - log_b) - pt.log(p)
    d = (r - (weights * r).sum(0)) * observed
    # A shift leaves log Σ weights·exp(d) unchanged, and keeps exp from overflowing.
    shift = zero_grad(pt.maximum((d + log_weights).max(0) - 30, 0))
    excess = shift + pt.log1p((weights * (pt.expm1(d - shift) - d + shift)).sum(0) - shift)

    def normaliser(shape: Numbers) -> Numbers:
        return pt.log(a) + pt.log(shape) / 2 - _HALF_LOG_2PI - _stirling_error(shape)

    return (normaliser(p) * observed).sum(0) - normaliser(total) - total * excess


def log_gamma_draws(rng: np.random.Generator, p: Array, shape: tuple[int, ...]) -> Array:
    """log Gamma(p) draws, which do not underflow for small p."""
    return np.log(rng.gamma(p + 1, size=shape)) - rng.exponential(size=shape) / p


def completed(
    u: Array, a: Array, log_b: Array, p: Array, rng: np.random.Generator | None = None
) -> Array:
    """Shares with their gaps filled by the conditional Aitchison mean, or by a draw."""
    observed = ~np.isnan(u)
    logs = np.log(np.where(observed, u, 1))
    norm = special.logsumexp(np.where(observed, a * (logs - log_b), -np.inf), axis=0)
    shapes = np.where(observed, (p * observed).sum(0), p) + np.zeros(log_b.shape)
    noise = special.psi(shapes) if rng is None else log_gamma_draws(rng, shapes, shapes.shape)
    # The observed parts move together, so they all take the first one's noise.
    first = np.broadcast_to(observed.argmax(0), noise.shape[1:])[None]
    common = np.take_along_axis(noise, first, axis=0) - np.where(observed.any(0), norm, 0)
    return close_logs(np.where(observed, logs + common / a, log_b + noise / a), axis=0)


class _SGBRV(RandomVariable):
    name = "sgb"
    signature = "(),(d),(d)->(d)"
    dtype = "floatX"
    _print_name = ("SGB", "\\operatorname{SGB}")

    @classmethod
    def rng_fn(
        cls, rng: np.random.Generator, a: Array, b: Array, p: Array, size: tuple[int, ...] | None
    ) -> Array:
        a = np.asarray(a)[..., None]
        shape = np.broadcast_shapes(a.shape, b.shape, p.shape)
        shape = shape if size is None else (*size, shape[-1])
        return close_logs(np.log(b) + log_gamma_draws(rng, p, shape) / a)


class SGB(SimplexContinuous):
    """The SGB distribution for PyMC: `SGB("u", a=, b=, p=)` or `SGB.dist(a=, b=, p=)`.

    With a = 1 and equal scales it is the Dirichlet, whose measure its density shares.

    Parameters
    ----------
    a, b, p
        The overall shape, the parts' scales (only their ratios matter) and their shapes.

    Examples
    --------
    >>> import pymc as pm
    >>> import multilevelcoda_pymc as mc
    >>> with pm.Model():
    ...     shares = mc.SGB("shares", a=2, b=[1, 2, 1], p=[3, 4, 5])
    >>> pm.draw(shares).sum().round(6).item()
    1.0
    """

    rv_op = _SGBRV()

    @classmethod
    def dist(cls, a: Numbers, b: Numbers, p: Numbers, **kwargs: object) -> Numbers:
        """The distribution outside a model, for `pm.logp` and `pm.draw`.

        Parameters
        ----------
        a
            The overall shape.
        b
            The parts' scales, on the last axis.
        p
            The parts' shapes, on the last axis.
        **kwargs
            As for any PyMC distribution, such as `shape`.

        Returns
        -------
        TensorVariable

        Examples
        --------
        >>> import pymc as pm
        >>> import multilevelcoda_pymc as mc
        >>> pm.draw(mc.SGB.dist(a=2, b=[1, 2, 1], p=[3, 4, 5]), draws=10).shape
        (10, 3)
        """
        values = [pt.as_tensor_variable(value).astype("float64") for value in _floats(a, b, p)]
        return super().dist(values, **kwargs)

    def support_point(rv: Numbers, size: Numbers, a: Numbers, b: Numbers, p: Numbers) -> Numbers:
        mode = pt.special.softmax(pt.log(b) + pt.log(p) / a[..., None], axis=-1)
        return (
            mode
            if rv_size_is_none(size)
            else pt.full(pt.concatenate([size, mode.shape[-1:]]), mode)
        )

    def logp(value: Numbers, a: Numbers, b: Numbers, p: Numbers) -> Numbers:
        inside = (value > 0).all(-1) & pt.isclose(value.sum(-1), 1)
        arrays = pt.broadcast_arrays(pt.log(value), a[..., None], pt.log(b), p)
        log_u, overall, log_b, shapes = (pt.moveaxis(x, -1, 0) for x in arrays)
        density = log_ratio_density(log_u, overall[0], log_b, shapes) - log_u.sum(0)
        return check_parameters(
            pt.switch(inside, density, -np.inf), a > 0, b > 0, p > 0, msg="a > 0, b > 0, p > 0"
        )

    @staticmethod
    def aitchison_mean(a: ArrayLike, b: ArrayLike, p: ArrayLike) -> Array:
        """The closed exponential of the expected log parts: softmax(log b + ψ(p) / a).

        Parameters
        ----------
        a
            The overall shape.
        b
            The parts' scales, on the last axis.
        p
            The parts' shapes, on the last axis.

        Returns
        -------
        numpy.ndarray
            Shares that add up to 1.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.SGB.aitchison_mean(a=1, b=[1, 3], p=[2, 2]).round(2).tolist()
        [0.25, 0.75]
        """
        a, b, p = _checked(a, b, p)
        return close_logs(np.log(b) + special.psi(p) / a)

    @staticmethod
    def aitchison_mode(a: ArrayLike, b: ArrayLike, p: ArrayLike) -> Array:
        """The mode of the log-ratios' density: softmax(log b + log p / a).

        Parameters
        ----------
        a
            The overall shape.
        b
            The parts' scales, on the last axis.
        p
            The parts' shapes, on the last axis.

        Returns
        -------
        numpy.ndarray
            Shares that add up to 1.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.SGB.aitchison_mode(a=1, b=[1, 1], p=[1, 3]).round(2).tolist()
        [0.25, 0.75]
        """
        a, b, p = _checked(a, b, p)
        return close_logs(np.log(b) + np.log(p) / a)

    @staticmethod
    def impute(u: ArrayLike, a: ArrayLike, b: ArrayLike, p: ArrayLike) -> Array:
        """Shares whose NaN parts are set to their Aitchison mean given the observed ratios.

        Parameters
        ----------
        u
            Shares, with NaN for the missing parts.
        a
            The overall shape.
        b
            The parts' scales, on the last axis.
        p
            The parts' shapes, on the last axis.

        Returns
        -------
        numpy.ndarray
            Shares that add up to 1.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.SGB.impute([0.5, float("nan"), 0.5], a=1, b=[1, 2, 1], p=[3, 3, 3]).round(2).tolist()
        [0.26, 0.48, 0.26]
        """
        a, b, p = _checked(a, b, p)
        shares = np.asarray(u, dtype=float)
        if shares.shape[-1:] != p.shape[-1:] or (shares <= 0).any():
            raise Error("Give a positive share, or NaN, for each part.")
        u, a, b, p = (np.moveaxis(x, -1, 0) for x in np.broadcast_arrays(shares, a, b, p))
        return np.moveaxis(completed(u, a, np.log(b), p), 0, -1)

    @staticmethod
    def standardized(u: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
        """The shares z = closure((u / b)^a), which are Dirichlet(p).

        Parameters
        ----------
        u
            Shares, with the parts on the last axis.
        a
            The overall shape.
        b
            The parts' scales, on the last axis.

        Returns
        -------
        numpy.ndarray
            Shares that add up to 1.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.SGB.standardized([0.25, 0.75], a=2, b=[1, 1]).round(2).tolist()
        [0.1, 0.9]
        """
        a, b, u = _checked(a, b, u)
        return close_logs(a * np.log(u / b))

    @staticmethod
    def standardized_moment(p: ArrayLike, power: float = 1) -> Array:
        """E z_k^power for each part. The paper's are the powers 1 and 1 / a.

        Parameters
        ----------
        p
            The parts' shapes, on the last axis.
        power
            The moment's order.

        Returns
        -------
        numpy.ndarray
            With the shape of `p`.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.SGB.standardized_moment([1, 3]).round(2).tolist()
        [0.25, 0.75]
        """
        t, _, p = _checked(power, p, p)
        return special.poch(p, t) / special.poch(p.sum(-1, keepdims=True), t)

    @staticmethod
    def amalgamate(
        u: ArrayLike, a: ArrayLike, b: ArrayLike, p: ArrayLike, groups: Sequence[Sequence[int]]
    ) -> tuple[Array, Array]:
        """The b and p of the sums of these groups of parts, given the ratios that u has in each.

        The sums keep the same a. Each group's own shares are SGB with its parts' b and p, and
        independent of the others'.

        Parameters
        ----------
        u
            Shares, with the parts on the last axis.
        a
            The overall shape.
        b
            The parts' scales, on the last axis.
        p
            The parts' shapes, on the last axis.
        groups
            The positions of each group's parts.

        Returns
        -------
        tuple of numpy.ndarray
            The sums' b, then their p.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> b, p = mc.SGB.amalgamate([0.2, 0.3, 0.5], 2, [1, 2, 1], [3, 4, 5], groups=[[0, 1], [2]])
        >>> p.tolist()
        [7.0, 5.0]
        """
        u = _checked(a, b, u)[2]
        a, b, p = _checked(a, b, p)
        members = [list(group) for group in groups]
        if not all(members) or sorted(k for own in members for k in own) != list(
            range(p.shape[-1])
        ):
            raise Error("Put each part's position in exactly one group: groups=[[0, 1], [2]].")
        powers = a * np.log(u / b)
        logs = [
            np.log(u[..., own].sum(-1)) - special.logsumexp(powers[..., own], axis=-1) / a[..., 0]
            for own in members
        ]
        return close_logs(np.stack(logs, -1)), np.stack(
            [p[..., own].sum(-1) for own in members], -1
        )

    @staticmethod
    def ratio_moment(a: ArrayLike, b: ArrayLike, p: ArrayLike, powers: ArrayLike) -> Array:
        """E Π U_k^powers_k for powers that sum to zero; infinite unless every power > −a·p.

        Parameters
        ----------
        a
            The overall shape.
        b
            The parts' scales, on the last axis.
        p
            The parts' shapes, on the last axis.
        powers
            One for each part.

        Returns
        -------
        numpy.ndarray
            A moment for each set of parameters.

        Examples
        --------
        >>> import multilevelcoda_pymc as mc
        >>> mc.SGB.ratio_moment(a=1, b=[1, 1], p=[4, 3], powers=[1, -1]).round(2).item()
        2.0
        """
        a, b, p = _checked(a, b, p)
        t = checked_finite(powers, "powers")
        if t.shape[-1:] != p.shape[-1:] or not np.allclose(t.sum(-1), 0):
            raise Error("Give one power per part, summing to zero: [1, -1, 0] for U1 / U2.")
        logs = t * np.log(b) + special.gammaln(p + t / a) - special.gammaln(p)
        return np.where((p + t / a > 0).all(-1), np.exp(logs.sum(-1)), np.inf)


def _floats(*values: Numbers) -> list[Numbers]:
    # PyTensor would store plain Python numbers in single precision where they fit.
    return [v if isinstance(v, pt.TensorVariable) else np.asarray(v, dtype=float) for v in values]


def _checked(a: ArrayLike, b: ArrayLike, p: ArrayLike) -> tuple[Array, Array, Array]:
    a, b, p = (checked_finite(value, "parameters") for value in (a, b, p))
    if min(a.min(), b.min(), p.min()) <= 0 or b.shape[-1:] != p.shape[-1:] or p.ndim == 0:
        raise Error("SGB needs a > 0, and a positive b, p and share for each part.")
    return a[..., None], b, p

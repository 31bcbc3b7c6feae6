"""`joint_test`: whether a whole term matters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from multilevelcoda_pymc.arrays import Array, triangular_factor
from multilevelcoda_pymc.data.coordinates import coordinate_words, keywords
from multilevelcoda_pymc.data.frames import Names, column_names
from multilevelcoda_pymc.errors import Error, nearest
from multilevelcoda_pymc.families.family import TILT
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.terms.term import qualified


@dataclass(frozen=True)
class _Term:
    name: str
    coefficients: Array  # (outcomes, draws, columns)
    columns: Array
    weights: Array
    is_sparse: bool


def joint_test(m: Fit, term: Names = None) -> Estimates:
    """Whether all the coefficients of a term could be zero at once.

    It is a Wald test on the draws' mean and covariance, so it depends on neither the partition nor
    a factor's reference level. Beside an interaction, a term is tested where the other is zero.
    Smooths are shrunk, which makes their test conservative.

    Parameters
    ----------
    m
        A fit.
    term
        Such as "wilr", "arm:wave", "psi~x" or "bilr + wilr"; or a list. By default each term.

    Returns
    -------
    Estimates
        With `chi_square`, `df` and `p`. For a survey, `p` is from an F distribution. The draws are
        the SD of the term's contribution to the linear predictor, which noise alone keeps above 0.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.joint_test(mc.datasets.example_fit(), "wilr").summary()[["term", "df"]]
       term  df
    0  wilr   4
    """
    terms = [own for fit in checked_fit(m).outcomes for own in _terms(fit)]
    words = keywords(m.design.compositions)
    names = column_names(term, "term") or [own.name for own in terms if not own.is_sparse]
    if not names:
        raise Error("The model has no term to test. Add a predictor.")
    rows = []
    sizes = []
    for name in names:
        chosen = [own for piece in _pieces(name) for own in _matching(piece, terms, words)]
        rows.append(
            _tested(chosen, m.design.survey.degrees_of_freedom if m.design.survey else None)
        )
        sizes.append(_size(chosen))
    extra = dict(
        zip(("chi_square", "df", "p"), map(np.array, zip(*rows, strict=True)), strict=True)
    )
    quantity = "SD of the term's contribution to the linear predictor"
    return Estimates(
        pd.DataFrame({"term": names}),
        np.array(sizes),
        m.draws.sizes["chain"],
        quantity,
        None,
        extra,
    )


def _terms(m: Fit) -> Iterator[_Term]:
    """With a level's coordinates as one."""
    words = coordinate_words(m.design.compositions)
    for encoded, coefficients in zip(m.encoded.predictors, m.arrays().coefficients, strict=True):
        predictor = encoded.predictor
        products = [own for own in predictor.products for _ in own.labels]
        names = [re.sub(r"[\w.]+", lambda x: words.get(x[0], x[0]), own.name) for own in products]
        for name in dict.fromkeys(names) if predictor.parameter != TILT else ():
            own = np.flatnonzero(np.array(names) == name)
            if products[own[0]].factors:
                yield _Term(
                    qualified(predictor.linear.target.name, name),
                    coefficients[..., own],
                    encoded.matrices.x[own],
                    m.encoded.weights,
                    products[own[0]].is_sparse,
                )


def _pieces(name: str) -> list[str]:
    """The terms of a sum."""
    return re.split(r"\+(?![^(]*\))", name)


def _matching(name: str, terms: list[_Term], words: dict[str, tuple[str, ...]]) -> list[_Term]:
    def identity(text: str) -> tuple[str, set[str]]:
        whose, _, factors = re.sub(r"[\s`]", "", text).rpartition("~")
        return whose, set(factors.split(":"))

    whose, factors = identity(name)
    found = [own for own in terms if identity(own.name) == (whose, factors)]
    covered = set(words.get(name.strip(), ()))
    # A name stands for its term in each equation, and bilr for each of the nested levels.
    found = found or [own for own in terms if not whose and identity(own.name)[1] == factors]
    found = found or [own for own in terms if set(words.get(own.name, [""])) <= covered]
    if not found:
        hint = nearest(name, (own.name for own in terms))
        raise Error(f"The model has no term {name!r}. {hint} For one coefficient, use hypothesis.")
    if any(own.is_sparse for own in found):
        raise Error(f"A horseshoe shrinks {name} towards zero, so it has no test. Use mc.compare.")
    return found


def _tested(terms: list[_Term], degrees: int | None) -> tuple[float, int, float]:
    draws = np.vstack([own for term in terms for own in term.coefficients.mT])
    draws = draws[np.ptp(draws, axis=1) > 0]
    if not 0 < 10 * len(draws) <= draws.shape[1]:
        raise Error("A joint test needs coefficients that are not fixed, and ten draws for each.")
    draws = draws / draws.std(1, keepdims=True)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(draws)))
    is_free = variances > 1e-11 * variances[-1]
    df = int(is_free.sum())
    chi_square = float(((draws.mean(1) @ axes[:, is_free]) ** 2 / variances[is_free]).sum())
    if degrees is None:
        return chi_square, df, stats.chi2.sf(chi_square, df)
    # The draws were widened as a t distribution, which the F distribution allows for itself.
    chi_square *= degrees / (degrees - 2) if degrees > 2 else 1
    left = max(degrees - df + 1, 1)
    return chi_square, df, stats.f.sf(chi_square / df * left / degrees, df, left)


def _size(terms: list[_Term]) -> Array:
    variance = np.zeros(())
    for whose in dict.fromkeys(own.name.rpartition("~")[0] for own in terms):
        own = [term for term in terms if term.name.rpartition("~")[0] == whose]
        shares = own[0].weights / own[0].weights.sum()
        x = np.vstack([term.columns for term in own])
        root = triangular_factor(x - (x @ shares)[:, None], shares)
        slopes = np.concatenate([term.coefficients for term in own], axis=2)
        variance = variance + ((slopes @ root.T) ** 2).sum((0, 2))
    return np.sqrt(variance)

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skbio.stats import composition as oracle

import multilevelcoda_pymc as mc
from multilevelcoda_pymc import simplex

X, Y = np.random.default_rng(0).lognormal(size=(2, 6, 4))
NAMES = ["a", "b", "c", "d"]
PAIRS = [[1, 1, -1, -1], [1, -1, 0, 0], [0, 0, 1, -1]]


def test_operations_match_scikit_bio():
    assert_allclose(simplex.closure(X), oracle.closure(X))
    assert_allclose(simplex.perturb(X, Y), oracle.perturb(X, Y))
    assert_allclose(simplex.power(X, 2.5), oracle.power(X, 2.5))
    assert_allclose(simplex.clr(X), oracle.clr(X))
    assert_allclose(simplex.alr(X), oracle.alr(X, 3))
    assert_allclose(simplex.basis(PAIRS).T, oracle.sbp_basis(np.array(PAIRS)))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(2, 12), st.integers(0, 10**6))
def test_any_partition_is_an_invertible_isometry(size, seed):
    rng = np.random.default_rng(seed)

    def tree(names):
        cut = rng.integers(1, max(len(names), 2))
        return names[0] if len(names) == 1 else [tree(names[:cut]), tree(names[cut:])]

    names = [f"p{k}" for k in range(size)]
    sbp = simplex.partition(tree(rng.permutation(names).tolist()), names)
    x, y = rng.lognormal(0, 3, (2, 2, 3, size))
    assert_allclose(simplex.ilr_inverse(simplex.ilr(x, sbp), sbp, 24), simplex.closure(x, 24))
    assert_allclose(simplex.alr_inverse(simplex.alr(x)), simplex.closure(x))
    assert_allclose(simplex.clr_inverse(simplex.clr(x)), simplex.closure(x))
    gap = simplex.ilr(x, sbp) - simplex.ilr(y, sbp)
    assert_allclose(np.linalg.norm(gap, axis=-1), simplex.aitchison_distance(x, y))


def test_partitions_can_be_given_in_three_ways():
    shuffled = pd.DataFrame(PAIRS, columns=NAMES)[["d", "b", "a", "c"]]
    for sbp in (PAIRS, shuffled, [["a", "b"], ["c", "d"]]):
        assert simplex.partition(sbp, NAMES).tolist() == PAIRS


@pytest.mark.parametrize(
    ("sbp", "message"),
    [
        ([[1, 1, -1, -1], [1, 0, -1, 0], [0, 0, 1, -1]], "row 2"),
        ([[1, 1, -1, -1], [1, -1, 0, 0], [1, -1, 0, 0]], "row 3"),
        ([[1, 1, 1, 1], [1, -1, 0, 0], [0, 0, 1, -1]], "row 1"),
        (PAIRS[:2], "need 3 rows"),
        (np.array(PAIRS) * 2, "only"),
        ([["a", "b"], ["c", "a"]], "exactly once"),
        ([["a", "b"], ["c", "D"]], "Did you mean 'd'"),
    ],
)
def test_bad_partitions_are_refused(sbp, message):
    with pytest.raises(mc.Error, match=message):
        simplex.partition(sbp, NAMES)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_bad_parts_are_located(bad):
    with pytest.raises(mc.DataError, match=r"\[1, 0\]"):
        simplex.ilr([[1, 2], [bad, 1]])

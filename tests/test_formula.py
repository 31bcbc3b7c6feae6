import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.model.matrices import matrices
from tests.internals import specified
from tests.support import PARTS

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"y": rng.normal(size=120), "x": rng.uniform(1, 9, 120), "z": rng.normal(size=120)}
    | {
        "f": rng.choice(list("abc"), 120),
        "h": rng.choice(["Group A", "Größe"], 120),
        "g": np.arange(120) % 8,
    }
)


def names(formula, data=DATA, **kwargs):
    return list(specified(formula, data, **kwargs).priors)


@pytest.mark.parametrize(
    "terms",
    [
        "x*z",
        "f*h*x",
        "0 + f + h",
        "f:h",
        "x:f",
        "f/x",
        "h + f:h",
        "(x + z + f)**2",
        "x*f - x:f",
        "x - 1",
        "C(g) + log(x) + I(z**2)",
        "poly(x, 3)",
        "bs(x, df=5)",
        "scale(x):f + center(z)",
    ],
)
def test_designs_span_the_same_space_as_formulaic(terms):
    ours = specified(f"y ~ {terms}", DATA).encoded[0].main.matrices.x.T
    theirs = formulaic.model_matrix(terms, DATA).to_numpy(float)
    assert ours.shape == theirs.shape
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-8)


def test_labels():
    assert names("y ~ h*x + C(f, ref='b')")[:-1] == [
        "Intercept",
        "h[Größe]",
        "x",
        "C(f)[a]",
        "C(f)[c]",
        "h[Größe]:x",
    ]
    assert names(
        "y ~ `light PA` + sigma", DATA.assign(**{"light PA": DATA["x"], "sigma": DATA["z"]})
    )[1:] == ["`light PA`", "`sigma`", "sigma"]


def test_coordinates_expand_everywhere(comp):
    found = names("Stress ~ bilr*Female + wilr2 + (1 + wilr|ID)", comp)
    assert {"bilr4", "bilr3:Female", "wilr2", "sd(wilr4|ID)", "cor(ID)"} <= set(found)
    assert "wilr1" not in found


@pytest.mark.parametrize(
    ("bars", "pairs"),
    [("(x + z|g)", 3), ("(x + z||g)", 0), ("(1|g) + (0 + x + z|g)", 1)],
)
def test_which_group_effects_are_correlated(bars, pairs):
    (block,) = specified(f"y ~ x + {bars}", DATA).design.equations[0].effects
    assert (len(block.effects), len(block.pair_labels)) == (3, pairs)


def test_children_with_reused_ids_are_distinct():
    schools, children = specified("y ~ 1 + (1|f/g)", DATA).encoded[0].main.clusters
    assert (len(schools.categories), len(children.categories)) == (3, len(DATA.groupby(["f", "g"])))


def test_transforms_are_frozen():
    model = specified("y ~ poly(x, 2) + scale(z) + f + s(I(x*z)) + bs(g, df=3)", DATA)
    few = matrices(model.design.predictors[0], model.rows[:2])
    assert_allclose(few.x, model.encoded[0].main.matrices.x[:, :2])


@pytest.mark.parametrize(
    ("formula", "position", "message"),
    [
        ("y ~ x + 1|g", 9, "own parentheses"),
        ("y ~ x z", 6, "operator is missing"),
        ("y ~ x + Z", 8, "Did you mean 'z'"),
        ("y ~ x + (1|G)", 10, "Did you mean 'g'"),
        ("y ~ (x", 6, "Expected '\\)'"),
        ("y ~ x^2", 5, "I\\("),
        ("y ~ log(f)", 8, "holds categories"),
        ("y ~ y", 4, "is the outcome"),
        ("y ~ bilr", 4, "mc.complr"),
        ("y ~ (1|g) + (x|g)", 14, "twice"),
        ("y ~ __import__('os')", 4, "cannot call"),
        ("y ~ x.__class__", 4, "no column"),
        ("y ~ I(x.sum())", 6, "cannot call"),
        ("y ~ eval(x)", 4, "cannot call"),
    ],
)
def test_errors_point_at_the_place(formula, position, message):
    with pytest.raises(mc.FormulaError, match=message) as error:
        specified(formula, DATA)
    assert str(error.value).splitlines()[-1] == " " * (2 + position) + "^"


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ " + "(" * 500 + "x" + ")" * 500,
        "y ~ " + "x + " * 9000 + "x",
        "y ~ I(" + "x*" * 900 + "x)",
        "y ~ " + "*".join(f"I(x + {k})" for k in range(30)),
    ],
    ids=["deep", "long", "chain", "wide"],
)
def test_oversized_formulas_are_refused(formula):
    with pytest.raises(mc.FormulaError, match="over"):
        specified(formula, DATA)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [*"xzfg01+-*:/|(),[]=>", "s(", "log(", "C(", "poly(", "'a'", "||", "**", "2"]
        ),
        max_size=9,
    )
)
def test_any_text_gives_a_design_or_our_own_error(tokens):
    try:
        model = specified("y ~ " + " ".join(tokens), DATA)
    except mc.Error:
        return
    assert "sigma" in model.priors


def test_rank_deficiency_names_the_columns(comp):
    with pytest.raises(mc.FormulaError, match="'w' is a combination of 'x', 'z'"):
        specified("y ~ f + x + z + w", DATA.assign(w=DATA["x"] - 2 * DATA["z"]))
    with pytest.raises(mc.FormulaError, match="'w' does not vary"):
        specified("y ~ x + w", DATA.assign(w=0.1))
    with pytest.raises(mc.FormulaError, match="rank-deficient"):
        specified("Stress ~ ilr + bilr + wilr", comp)


@pytest.mark.parametrize(("total", "digits"), [(1, 15), (1, 2), (100, 0)])
def test_covariates_that_sum_to_one_are_refused(total, digits):
    shares = pd.DataFrame(
        (total * np.random.default_rng(1).dirichlet([2] * 3, 120)).round(digits),
        columns=["x1", "x2", "x3"],
    )
    with pytest.raises(mc.FormulaError, match=r"shares\(x1, x2, x3\)"):
        specified("y ~ x1 + x + x2 + x3", DATA.join(shares))
    assert names("y ~ x1 + x2 + x", DATA.join(shares))[1:3] == ["x1", "x2"]


def test_incomplete_rows_are_dropped_once_and_counted(days):
    days = days.astype({"Stress": float, "Age": float})
    days.loc[days.index[:3], "Stress"], days.loc[days.index[2:7], "Age"] = np.nan, np.nan
    comp = mc.complr(days, PARTS, "ID")
    with pytest.warns(mc.DataWarning, match=r"Dropped 7 of .*Stress: 3, Age: 5"):
        model = specified("Stress ~ bilr + Age + (1|ID)", comp)
    assert model.spec.dropped_rows == 7
    assert_allclose(model.rows["bilr1"], comp.data["bilr1"][7:])


def test_numbers_with_stray_text_do_not_become_a_factor():
    broken = DATA.assign(x=DATA["x"].astype(str).mask(DATA.index == 4, "unknown"))
    with pytest.raises(mc.DataError, match="'unknown' in row 4"):
        specified("y ~ x", broken)


def test_undefined_values_name_their_rows():
    with pytest.raises(mc.DataError, match=r"log\(g\) is undefined in rows 0, 8"):
        specified("y ~ log(g)", DATA)

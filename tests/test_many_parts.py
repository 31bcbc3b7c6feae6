"""Horseshoes for many predictors, low ranks for many outcomes, and results that stay readable."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import multilevelcoda_pymc as mc
from tests.communities import names
from tests.internals import unsampled
from tests.support import assert_same, draws_of, short_fit

HORSESHOE = {"ilr": mc.Prior("Horseshoe")}
EFFECTS = {"sp3": 1.0, "sp11": -1.0, "sp17": 0.6, "sp24": -0.6}


def microbes(rows, parts, seed=0):
    rng = np.random.default_rng(seed)
    logs = rng.normal(rng.normal(0, 2, parts), rng.uniform(0.6, 1.4, parts), (rows, parts))
    logs += rng.normal(size=(rows, 5)) @ rng.normal(0, 0.3, (5, parts))
    table = pd.DataFrame(special.softmax(logs, axis=1), columns=names(parts))
    signal = np.log(table[list(EFFECTS)]) @ pd.Series(EFFECTS)
    others = {"age": 40 + rng.gamma(3, 4, rows), "id": np.arange(rows) % 10}
    return pd.concat([table, pd.DataFrame({"y": rng.normal(signal), **others})], axis=1)


def test_the_horseshoe_finds_four_of_500_parts_in_200_rows():
    m = short_fit("y ~ ilr + age", mc.complr(microbes(200, 500), names(500)), priors=HORSESHOE)
    assert not m.idata["sample_stats"]["diverging"].any()
    pivots = mc.pivot_coord(m)
    found = set(pivots.summary().query("lower > 0 or upper < 0")["part"])
    assert set(EFFECTS) <= found
    assert len(found) <= 6
    assert set(pivots.ranked(4).keys["part"]) == set(EFFECTS)
    assert len(repr(pivots).splitlines()) == 22
    assert len(pivots.plot().axes[0].get_yticklabels()) == 20
    own = draws_of(m, *(f"ilr[{part}]" for part in names(500)))
    assert_allclose(own.sum(1), 0, atol=1e-9)
    assert_allclose(pivots.values.T, own * np.sqrt(500 / 499), atol=1e-6)


def test_it_depends_on_neither_order_nor_partition():
    table = microbes(60, 30)
    turned = mc.complr(table[::-1], names(30)[::-1], transform="alr")
    first = short_fit("y ~ ilr", mc.complr(table, names(30)), priors=HORSESHOE, draws=1500)
    second = short_fit("y ~ alr", turned, priors={"alr": mc.Prior("Horseshoe")}, draws=1500)
    assert_same(*(mc.pivot_coord(m, parts=list(EFFECTS)).summary() for m in (first, second)))
    shares = mc.partition_r2(
        short_fit("y ~ ilr + age", mc.complr(table, names(30)), priors=HORSESHOE), progressbar=False
    )
    assert shares.summary().set_index("predictor").loc["ilr", "percent"] > 95


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_substitution_of_chosen_parts(tmp_path):
    table = microbes(50, 600)
    m = unsampled("y ~ ilr + age", mc.complr(table, names(600)), priors=HORSESHOE)
    usual = mc.complr(table, names(600)).mean()
    delta = usual[["sp3", "sp11"]].min() / 2
    moves = mc.substitution(m, delta, parts=["sp11", "sp3"])
    steps = np.log1p([delta / usual["sp3"], -delta / usual["sp11"]])
    expected = draws_of(m, "ilr[sp3]", "ilr[sp11]") @ steps
    assert_allclose(moves.draws.sel(from_part="sp11", to_part="sp3").squeeze(), expected)
    assert moves.table().shape == (2, 2)
    assert len(mc.substitution(m, delta, kind="proportional", parts=["sp3"]).summary()) == 2
    with pytest.raises(mc.Error, match=r"parts=\["):
        mc.substitution(m, np.linspace(0, delta, 100))
    with pytest.raises(mc.Error, match="not a part"):
        mc.substitution(m, delta, parts=["sp3", "sp600"])
    m.save(tmp_path / "fit.nc")
    assert_allclose(mc.load(tmp_path / "fit.nc").predict(table).draws, m.predict().draws)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_report_shows_the_strongest_parts(tmp_path):
    comp = mc.complr(microbes(50, 40), names(40), "id")
    priors = dict.fromkeys(["bilr", "wilr"], mc.Prior("Horseshoe", expected=3))
    mc.report(unsampled("y ~ bilr + wilr + (1|id)", comp, priors=priors), tmp_path / "page.html")
    assert "among the 8 parts with the strongest" in (tmp_path / "page.html").read_text()


def test_a_low_rank_normal_is_the_dense_one():
    comp = mc.complr(microbes(30, 25), names(25))
    m = unsampled("ilr ~ age + (1|id)", comp)
    form, recipe = m.equation.low_rank, comp.recipe()
    noise = form.noise(form.values(m.arrays().flat))
    covariance = np.diag(noise.own[0] ** 2) + noise.loadings[0] @ noise.loadings[0].T
    residuals = (
        recipe.read(comp.data, "aggregate") - m.predict(kind="linear").draws[0, 0].to_numpy()
    )
    expected = stats.multivariate_normal.logpdf(
        residuals, cov=recipe.axes.T @ covariance @ recipe.axes
    )
    assert_allclose(mc.log_likelihood(m)["log_likelihood"]["y"][0, 0], expected)
    centring = np.eye(25) - 1 / 25
    spreads = draws_of(m, *(f"part_sd({part}~residual)" for part in names(25)))[0]
    assert_allclose(spreads**2, np.diag(centring @ covariance @ centring))


@pytest.mark.parametrize(
    ("formula", "parts", "options", "message"),
    [
        ("y ~ ilr", 70, {}, "Horseshoe"),
        ("ilr ~ age", 201, {}, "200 parts"),
        ("y ~ ilr", 30, {"priors": {"ilr": mc.Prior("Horseshoe", expected=30)}}, "between 0 and"),
        ("y ~ ilr", 30, {"priors": {"ilr": mc.Prior("Horseshoe", sigma=1)}}, "one number"),
        ("y ~ ilr + age", 30, {"priors": {"age": mc.Prior("Horseshoe")}}, "(?i)horseshoe"),
        ("y ~ ilr", 30, {"rank": 2}, "as the outcome"),
        ("ilr ~ age", 30, {"rank": 0}, "rank"),
    ],
)
def test_limits(formula, parts, options, message):
    with pytest.raises(mc.Error, match=message):
        mc.build(formula, mc.complr(microbes(50, parts), names(parts)), **options)

"""Counts and amounts with true zeros as the outcome."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import multilevelcoda_pymc as mc
from tests.communities import community, kept, names
from tests.internals import unsampled
from tests.support import assert_same, draws_of, short_fit

FAMILIES = [
    "multinomial",
    "dirichlet_multinomial",
    "logistic_normal_multinomial",
    "hurdle_dirichlet",
]
TABLE = community(24, 4, 4, depth=15)[0].eval("water = water / 500")
COUNTS = TABLE[names(4)].to_numpy()
BASIS = kept(TABLE).recipe().contrasts


def logs_of(m):
    """(draws, rows, parts)."""
    return m.predict(kind="linear").draws[0].to_numpy() @ BASIS.T


def pointwise(m):
    return mc.log_likelihood(m)["log_likelihood"]["y"][0].to_numpy()


def test_counts_have_scipys_chances():
    m = unsampled("ilr ~ water + (1|plot)", kept(TABLE), family="multinomial")
    chances = special.softmax(logs_of(m), axis=2)
    assert_allclose(pointwise(m), stats.multinomial.logpmf(COUNTS, COUNTS.sum(1), chances))
    assert_allclose(m.predict().draws[0], chances)

    m = unsampled("ilr ~ water + (1|plot)", kept(TABLE), family="dirichlet_multinomial")
    shapes = special.softmax(logs_of(m), axis=2) * draws_of(m, "kappa")[..., None]
    assert_allclose(pointwise(m), stats.dirichlet_multinomial.logpmf(COUNTS, shapes, COUNTS.sum(1)))


def test_latent_counts_are_integrated_as_by_simulation():
    m = unsampled("ilr ~ water", kept(TABLE), family="logistic_normal_multinomial")
    normals = stats.qmc.MultivariateNormalQMC(np.zeros(3), rng=0).random(2**17)
    found, means = pointwise(m), m.predict().draws[0].to_numpy()
    for k, (logs, root) in enumerate(zip(logs_of(m)[:2], m.arrays().noise(), strict=False)):
        chances = special.softmax(logs[:, None] + normals @ root.T @ BASIS.T, axis=2)
        each = stats.multinomial.pmf(COUNTS[:, None], COUNTS.sum(1)[:, None], chances)
        is_settled = each.sum(1) ** 2 / (each**2).sum(1) > 300
        assert is_settled.sum() > 15
        assert_allclose(found[k, is_settled], np.log(each.mean(1))[is_settled], atol=0.02)
        assert_allclose(means[k], chances.mean(1), atol=0.002)


def test_the_hurdle_dirichlet_is_a_sum_over_patterns():
    m = unsampled("ilr ~ water", kept(TABLE), family="hurdle_dirichlet")
    mu, kappa = special.softmax(logs_of(m)[0], axis=1), draws_of(m, "kappa")[0, 0]
    slopes = [draws_of(m, f"psi[{x}]~Intercept", f"psi[{x}]~water")[0] for x in names(4)]
    psi = special.expit(np.column_stack([np.ones(24), TABLE["water"]]) @ np.transpose(slopes))

    def chance(present):
        return np.where(present, psi, 1 - psi).prod(1) / (1 - (1 - psi).prod(1))

    expected = np.log(chance(COUNTS > 0))
    for k, counts in enumerate(COUNTS):
        if (size := (here := counts > 0).sum()) > 1:
            shares = counts[here] / counts.sum()
            jacobian = np.log(shares).sum() + np.log(size) / 2
            expected[k] += stats.dirichlet.logpdf(shares, kappa * mu[k, here]) + jacobian
    assert_allclose(pointwise(m)[0], expected)

    patterns = np.array(list(product([0, 1], repeat=4))[1:])
    means = sum(chance(x)[:, None] * mu * x / (mu @ x)[:, None] for x in patterns)
    assert_allclose(m.predict().draws[0, 0], means, atol=1e-4)
    drawn = m.predict(TABLE.iloc[[0] * 5000], "predictive", random_seed=0).draws[0, 0].to_numpy()
    assert_allclose(drawn.mean(0), means[0], atol=0.02)
    assert_allclose((drawn > 0).mean(0), sum(chance(x)[0] * x for x in patterns), atol=0.025)


@pytest.mark.parametrize(("family", "rank"), [*product(FAMILIES, ["full", 2])])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_works_with_every_analysis(family, rank, tmp_path):
    m = unsampled(
        "ilr ~ water + shade + (1|plot)", kept(TABLE, idvar="plot"), family=family, rank=rank
    )
    m.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    assert again.spec == m.spec
    assert_allclose(again.predict(TABLE.drop(columns=names(4))).draws, m.predict().draws)
    means = mc.marginal_means(again, "shade")
    assert_allclose(means.draws.sum("part"), 1)
    new = TABLE.assign(shade="open", plot=-1).loc[TABLE.index.repeat(150)]
    new["plot"] = np.arange(len(new)) + 100
    drawn = again.predict(new, "predictive", random_seed=0).draws[0]
    shares = (drawn / drawn.sum("part")).mean("row")
    assert_allclose(means.draws.sel(shade="open")[0], shares, atol=0.03)
    assert len(mc.pivot_coord(again).summary()) == 3 * 4
    assert_allclose(pointwise(again), pointwise(m))
    assert np.isfinite(mc.r2(again).values).all()
    replicated = mc.posterior_predictive(again)["posterior_predictive"]["y"]
    totals = 1 if family == "hurdle_dirichlet" else COUNTS.sum(1)
    assert_allclose(replicated.sum("part") / totals, 1)
    assert pm.draw(m.pymc_model.observed_RVs[0], mode="FAST_COMPILE").shape == COUNTS.shape
    assert [ax.get_title() for ax in mc.plot_ppc(m).axes] == ["Mean", "SD", "Share of zeros"]
    if rank == 2:
        mc.report(again, tmp_path / "report.html")
        assert "each part is zero" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_like_is_compared_with_like():
    fits = {name: unsampled("ilr ~ water", kept(TABLE), 100, family=name) for name in FAMILIES}
    assert len(mc.compare({name: fits[name] for name in FAMILIES[:3]})) == 3
    with pytest.raises(mc.Error, match="cannot be compared"):
        mc.compare(fits)
    doubled = kept(TABLE.assign(**2 * TABLE[names(4)]))
    with pytest.raises(mc.Error, match="cannot be compared"):
        mc.compare(
            {
                "a": fits["multinomial"],
                "b": unsampled("ilr ~ 1", doubled, 100, family="multinomial"),
            }
        )


@pytest.mark.parametrize(
    ("change", "family", "message"),
    [
        ({"sp0": TABLE["sp0"] + 0.5}, "multinomial", "whole number.*hurdle_dirichlet"),
        (dict.fromkeys(names(4), np.arange(24) % 12), "multinomial", "are zero in rows 0, 12"),
        ({"sp3": 0}, "dirichlet_multinomial", "'sp3' never occurs"),
        ({"sp3": 0}, "hurdle_dirichlet", "'sp3' never occurs"),
        ({}, "dirichlet", "dirichlet_multinomial"),
        ({}, "gaussian", "dirichlet_multinomial"),
    ],
)
def test_bad_tables(change, family, message):
    with pytest.raises(mc.DataError, match=f"(?s){message}"):
        mc.build("ilr ~ water", kept(TABLE.assign(**change)), family)


def test_descriptions_count_the_rows_with_zeros():
    comp = kept(TABLE)
    shares = TABLE[names(4)].div(COUNTS.sum(1), axis=0)
    assert_allclose(comp.mean(), shares.mean())
    assert_allclose(comp.summary("shade").zeros, (shares == 0).groupby(TABLE["shade"]).mean())
    assert comp.summary().counts["rows"].item() == 24
    by_plot = kept(TABLE[3:], idvar="plot")
    assert_allclose(by_plot.mean(), shares[3:].groupby(TABLE["plot"]).mean().mean())
    assert comp.plot()
    for ask in (comp.variation, comp.outliers, lambda: mc.build("water ~ ilr", comp)):
        with pytest.raises(mc.DataError, match="amalgamate"):
            ask()


def test_a_species_table_gives_the_observed_shares_in_any_order():
    table, slopes = community(depth=60)
    counts = table[names(35)]
    assert 0.45 < (counts == 0).mean(axis=None) < 0.55
    turned = table.iloc[::-1, ::-1].eval("water = (water - 300) / 1000")
    first, second = (
        short_fit("ilr ~ water + (1|plot)", kept(own), "dirichlet_multinomial", draws=250)
        for own in (table, turned)
    )
    means = [
        mc.marginal_means(m).summary().set_index("part").loc[names(35)] for m in (first, second)
    ]
    assert_same(*means, 0.4, 0.3)
    observed = counts.div(counts.sum(axis=1), axis=0).mean()
    assert (means[0]["mean"] - observed).abs().max() < 0.015
    pivots = mc.pivot_coord(first).summary().query("term == 'water'")
    assert np.corrcoef(pivots["mean"], slopes)[0, 1] > 0.8
    assert "strongest 20 of 35" in repr(mc.pivot_coord(first))


@pytest.mark.parametrize(
    ("family", "truth"),
    [("dirichlet_multinomial", {"kappa": 5}), ("hurdle_dirichlet", {"kappa": 5, "psi[c]~x": 1.5})],
)
def test_a_simulation_study_keeps_the_zeros(family, truth):
    design = {"mean": {"a": 10, "b": 6, "c": 4}, "between": 0.1, "within": 0.1, "clusters": 60}
    design |= {"days": 5, "covariates": {"x": [0, 1]}}
    truth = truth | {"ilr1~x": 0.8, "sd": 0.3}
    data, true = mc.simulate("ilr ~ x + (1|ID)", truth, family, **design, random_seed=0)
    assert (data["c"] == 0).mean() > 0.05
    assert_allclose(data[list("abc")].sum(axis=1), 20)
    options = {"draws": 150, "chains": 2}
    study = mc.simulation_study(
        "ilr ~ x + (1|ID)",
        truth,
        family,
        **design,
        replications=2,
        fit_options=options,
        executor=1,
        progressbar=False,
        random_seed=0,
    )
    found = study.summary().set_index("quantity").loc[true.index]
    assert len(found) > 5
    assert found["coverage"].mean() > 0.7


@pytest.mark.parametrize(
    ("chances", "psi", "phrase"),
    [
        ([0.5, 0.5], "", None),
        ([0.1, 0.9], "", "Add a formula psi"),
        ([0.1, 0.9], "; psi ~ (1|id)", None),
        ([0, 1], "; psi ~ (1|id)", "mc.per_cluster"),
    ],
)
def test_absence_from_whole_clusters_is_noticed(chances, psi, phrase):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.gamma(3, size=(300, 3)), columns=names(3)).assign(
        id=np.arange(300) // 10
    )
    data["sp2"] *= rng.random(300) < np.take(chances, data["id"] % 2)
    m = unsampled(f"ilr ~ (1|id){psi}", kept(data), family="hurdle_dirichlet")
    found = [text for text in m.problems() if "occurs" in text]
    assert [phrase in text for text in found] == [True] * bool(phrase)

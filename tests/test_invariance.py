"""Changes that must not matter, for every family and every analysis."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special

import multilevelcoda_pymc as mc
from tests.support import assert_same, fit

PARTS = ["sleep", "sit", "walk", "run"]
LEVELS = ["low", "mid", "high"]
# The odd R-hat of 1.011, or Pareto k, does not bear on whether two fits agree.
pytestmark = pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning")


def study():
    """Covariates that are correlated, skewed and far from zero, in clusters of unequal size."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(50), rng.integers(3, 12, 50))
    n = len(person)
    logs = np.log([480, 600, 320, 40]) + rng.normal(0, [0.1, 0.2, 0.3, 0.5], (n, 4))
    logs += rng.normal(0, [0.1, 0.2, 0.3, 0.5], (50, 4))[person]
    data = pd.DataFrame(mc.simplex.closure(np.exp(logs), 1440), columns=PARTS)
    data["id"] = person
    data["x"] = 2000 + rng.gamma(2, size=n) + logs[:, 3]
    data["f"] = rng.choice(LEVELS, n, p=[0.5, 0.3, 0.2])
    data["w"] = rng.lognormal(0, 0.4, 50)[person]
    x = data["x"].to_numpy() - 2006
    eta = (0.3 + rng.normal(0, 0.15, 50)[person]) * x + 0.5 * (logs[:, 3] - 3.7)
    eta += 0.5 * (data["f"] == "high").to_numpy() + rng.normal(0, 0.6, 50)[person]
    mean, chance, kept = np.exp(1 + eta), special.expit(eta), rng.random(n) < 0.75
    counts = rng.poisson(rng.gamma(3, mean / 3))
    return data.assign(
        real=eta + rng.standard_t(6, n),
        positive=rng.gamma(4, mean / 4),
        some=rng.gamma(4, mean / 4) * kept,
        share=rng.beta(10 * chance, 10 * (1 - chance)).clip(1e-4, 1 - 1e-4),
        yes=rng.binomial(1, chance),
        hits=rng.binomial(6, chance),
        count=counts,
        inflated=counts * kept,
        rank=np.digitize(eta + rng.logistic(size=n), [-1, 0.7]),
        seen=kept * 1,
    )


DATA = study()
CHANGES = ["origin", "units", "rows", "parts", "partition", "levels", "polars", "file"]


def refit(formula, family, changes, folder, **options):
    """The fit after these changes, and what gives x in its new origin and units."""

    def recoded(x):
        return (x - 2004 * ("origin" in changes)) * (1e-4 if "units" in changes else 1)

    data = DATA.assign(x=recoded(DATA["x"]))
    if "levels" in changes:
        data["f"] = pd.Categorical(data["f"], LEVELS[::-1][1:] + LEVELS[2:], ordered=True)
    if "rows" in changes:
        data = data.sample(frac=1, random_state=0)
    order = data.index.argsort()
    parts = PARTS[::-1] if "parts" in changes else PARTS
    sbp = [["sit", "run"], ["walk", "sleep"]] if "partition" in changes else None
    comp = mc.complr(pl.from_pandas(data) if "polars" in changes else data, parts, "id", sbp=sbp)
    m = fit(formula, comp, family, **options)
    if "file" in changes:
        m.save(folder / "fit.nc")
        m = mc.load(folder / "fit.nc")
    return m, recoded, order


def answers(m, recoded, order):
    """Every analysis that the model has, each in an order that no change affects."""

    def tidy(result):
        summary = result.summary().drop(columns="x", errors="ignore")
        keys = [key for key in result.keys if key != "x"]
        return summary.sort_values(keys, kind="stable") if keys else summary

    predicted = m.predict().summary()
    predicted["row"] = np.repeat(order.argsort(), len(predicted) // len(order))
    found = {
        "predict": predicted.sort_values(list(predicted.columns[:-4])),
        "means by x": tidy(
            mc.marginal_means(m, {"x": [recoded(2005), recoded(2008)]}, ref="grandmean")
        ),
        "means by f": tidy(mc.marginal_means(m, "f")),
    }
    if not m.formula.startswith("ilr"):
        found["pivots"] = tidy(mc.pivot_coord(m))
        found["grand mean"] = tidy(mc.substitution(m, 10, by="f"))
        found["cluster means"] = tidy(mc.substitution(m, 3, "clustermean"))
    if not m.formula.startswith("censored"):
        found["r2"] = tidy(mc.r2(m))
    # Skewed predictions have unstable SDs, so the intervals' widths stand in.
    return {name: table.eval("sd = (upper - lower) / 4") for name, table in found.items()}


def assert_invariant(formula, family, changes, folder, within=0.2, **options):
    first, second = (refit(formula, family, own, folder, **options) for own in ([], changes))
    expected, found = answers(*first), answers(*second)
    for name, table in expected.items():
        assert_same(found[name], table, within, spread=0.2, message=name)
    assert mc.loo(second[0]).elpd == pytest.approx(mc.loo(first[0]).elpd, rel=0.01, abs=2)
    return first[0], second[0]


@pytest.mark.parametrize("change", CHANGES)
def test_each_change_on_its_own(change, tmp_path):
    fits = assert_invariant(
        "real ~ bilr + wilr * x + f + (1 + x|id)", "gaussian", [change], tmp_path
    )
    assert_same(*(mc.optimal_composition(m).gain.summary() for m in fits))


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("real", "t"),
        *(("positive", name) for name in ("lognormal", "gamma", "gamma_constant_rate", "weibull")),
        ("some", "hurdle_lognormal"),
        ("share", "beta"),
        ("yes", "bernoulli"),
        ("p(hits, 6)", "binomial"),
        ("count", "poisson"),
        ("count", "negativebinomial"),
        ("inflated", "zero_inflated_poisson"),
        ("inflated", "zero_inflated_negativebinomial"),
        ("rank", "cumulative"),
        ("rank", "categorical"),
        ("censored(positive, event=seen)", "cox"),
        ("c(real, share)", "gaussian"),
    ],
)
def test_all_changes_at_once_in_every_family(left, family, tmp_path):
    draws = 2000 if family == "weibull" else 1000  # The tails of its predictions are noisy.
    formula = f"{left} ~ bilr + wilr + x * f + (1|id)"
    assert_invariant(formula, family, CHANGES, tmp_path, draws=draws)


@pytest.mark.parametrize("family", ["gaussian", "dirichlet", "sgb"])
def test_compositional_outcomes(family, tmp_path):
    """The priors of per-coordinate SDs are not exactly the same after a rotation."""
    assert_invariant("ilr ~ x + f + (1|id)", family, CHANGES, tmp_path, within=0.3)


@pytest.mark.parametrize(
    ("left", "family", "options"),
    [("real", "gaussian", {}), ("count", "poisson", {}), ("real", "gaussian", {"weights": "w"})],
)
def test_importance_and_surveys(left, family, options, tmp_path):
    fits = assert_invariant(
        f"{left} ~ bilr + wilr + x + f + (1|id)", family, CHANGES, tmp_path, **options
    )
    assert_same(*(mc.partition_r2(m, progressbar=False).summary() for m in fits))


@pytest.mark.parametrize(
    "curve",
    [
        "s(ilr)",
        "s(bilr) + wilr",
        "bs(wilr, df=3)",
        "ilr + I(ilr**2)",
        "poly(ilr, 2)",
        "wilr + s(x)",
    ],
)
def test_curves_of_a_whole_level(curve, tmp_path):
    bend = "I(real + 2 * log(run / 40)**2 - 4 * log(sit / walk)**2)"
    linear = "" if "(x)" in curve else " + x"
    assert_invariant(f"{bend} ~ {curve}{linear} + f + (1|id)", "gaussian", CHANGES, tmp_path)

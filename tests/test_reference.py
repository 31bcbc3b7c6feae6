"""Agreement with the paper and with R, and default fits of real data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.support import MOVE, PARTS, WEARABLE_PARTS, assert_agrees, fit, shared_csv

MODELS = {
    "intercept": ("Stress ~ bilr + wilr + (1|ID)", "gaussian"),
    "slopes": ("Stress ~ bilr + wilr + Age + Female + (1 + wilr|ID)", "gaussian"),
    "bernoulli": ("High ~ bilr + wilr + (1|ID)", "bernoulli"),
}
ACTIVITY = ["sedentary", "light", "mvpa"]
pytestmark = pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.DataWarning")
# Plain PyMC takes minutes, and its effective sample sizes can be low.
SLOW = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning"),
]
BACKENDS = pytest.mark.parametrize("backend", ["native", pytest.param("pymc", marks=SLOW)])


def reference(name):
    return shared_csv(f"reference/multilevel/{name}.csv")


@BACKENDS
@pytest.mark.parametrize("name", MODELS)
def test_posteriors_and_substitutions_match_r(paper, name, backend):
    m = fit(MODELS[name][0], paper, MODELS[name][1], backend=backend)
    assert_agrees(m.summary(), reference(f"{name}_posterior"), "parameter")
    for ref in ("grandmean", "clustermean"):
        assert_agrees(
            mc.substitution(m, range(1, 11), ref).summary(), reference(f"{name}_{ref}"), MOVE
        )


def test_the_papers_tables_and_loo(paper):
    m = fit(MODELS["intercept"][0], paper)
    assert_agrees(
        mc.substitution(m, 10, kind="one-to-all").summary(), reference("intercept_one_to_all"), MOVE
    )
    pivots = mc.pivot_coord(m).summary()
    table_3 = np.array([0.39, -0.20, 0.04, -0.13, -0.11, -0.16, -0.25, 0.05, 0.37, -0.01])
    widths = np.array([1.69, 0.73, 0.75, 1.39, 0.82, 0.63, 0.34, 0.28, 0.51, 0.29])
    assert (np.abs(pivots["mean"] - table_3) < 0.25 * pivots["sd"]).all()
    assert_allclose(pivots["upper"] - pivots["lower"], widths, rtol=0.2)
    table_4 = [4, 1, 1, 1, -3, -3, -2, -2, -1, 3, 0, 1, -1, 3, 0, 0, -1, 3, -1, 0]
    table_4 += [4, -1, -1, 0, -3, -4, -4, -3, 1, 4, 0, 0, 1, 5, 0, 0, 0, 4, 0, -1]
    table_4[35] = 1  # SB to LPA is printed as 0.00, but R's own rerun gives 0.0061.
    moves = mc.substitution(m, 10).summary()
    assert (np.abs(moves["mean"] - np.array(table_4) / 100) < 0.005 + 0.25 * moves["sd"]).all()
    loo = mc.loo(m)
    assert_allclose([loo.elpd, loo.se, loo.p], [-8196.7, 38.9, 185.8], atol=1.5)


@BACKENDS
def test_compositional_outcome_matches_r(paper, backend):
    m = fit("ilr ~ Stress + Female + (1|ID)", paper, backend=backend)
    assert_agrees(m.summary(), reference("outcome_posterior"), "parameter")
    means = mc.marginal_means(m, "Female")
    summary = pd.concat([means.summary(), means.contrasts().summary()])
    summary["quantity"] = np.repeat(["Female=0", "Female=1", "difference"], len(PARTS))
    assert_agrees(summary, reference("outcome_minutes"), ["quantity", "part"])


@BACKENDS
def test_smooth_matches_r(backend):
    adults = shared_csv("data/nhanes_mortality.csv").query("mvpa > 0")
    m = fit(
        "yr5_mort ~ ilr + s(Age) + Gender",
        mc.complr(adults, ACTIVITY, total=1),
        "bernoulli",
        backend=backend,
    )
    assert_agrees(m.summary(), reference("smooth_posterior"), "parameter")
    curve = reference("smooth_curve")
    risks = mc.marginal_means(m, {"Age": curve["Age"]}, {"Gender": "Female"}, ref="grandmean")
    assert_agrees(risks.summary(), curve, "Age")


def real_models():
    children = ["sleep", "sed", "lpa", "mvpa"]
    trees = "ilr ~ log(height) + (1|study) + (1|species)"
    cars = "ilr ~ log(expend) + I(PAC * log(expend)) + log(sent) + log(FBCF) + log(price) + rates"
    return [
        ("data/fairclough", children, None, "z_bmi ~ ilr + sex + decimal_age + (1|school)", {}),
        ("data/fairclough", children, "school", "z_bmi ~ bilr + wilr + sex + (1|school)", {}),
        (
            "data/lifesnaps_daily",
            WEARABLE_PARTS,
            "id",
            "resting_hr ~ bilr + wilr + (1 + wilr|id)",
            {},
        ),
        (
            "data/nhanes_mortality",
            ACTIVITY,
            None,
            "yr5_mort ~ ilr + Age + Gender",
            {"family": "bernoulli", "weights": "WTMEC2YR"},
        ),
        (
            "data/nhanes_mortality",
            ACTIVITY,
            None,
            "censored(permth_exm, event=mortstat) ~ ilr + Age + Gender",
            {"family": "cox"},
        ),
        (
            "data/rice_yields",
            ["LOW", "MEDIUM", "HIGH"],
            "PROVINCE",
            "YIELD ~ bilr + wilr + PRECIPITATION + (1|PROVINCE) + (1|YEAR)",
            {},
        ),
        (
            "reference/sgb/arc",
            ["sand", "silt", "clay"],
            None,
            "ilr ~ log(depth)",
            {"family": "sgb"},
        ),
        ("reference/sgb/carseg", ["SA", "SB", "SC", "SD", "SE"], None, cars, {"family": "sgb"}),
        *(
            ("data/tree_biomass", ["leaf", "stem", "root"], None, trees, {"family": name})
            for name in ("gaussian", "dirichlet", "sgb")
        ),
    ]


@pytest.mark.parametrize(("file", "parts", "idvar", "formula", "options"), real_models())
def test_real_data_fit_with_default_settings(file, parts, idvar, formula, options):
    frame = shared_csv(f"{file}.csv")
    m = fit(formula, mc.complr(frame[(frame[parts] > 0).all(axis=1)], parts, idvar, 1), **options)
    assert not m.idata["sample_stats"]["diverging"].any()
    assert m.summary()["r_hat"].max() <= 1.01


@pytest.mark.parametrize(("file", "outcome"), [("lifesnaps", "resting_hr"), ("fitbit", "steps")])
def test_wearables_go_from_csv_to_a_plot_with_their_zeros(file, outcome):
    days = shared_csv(f"data/{file}_daily.csv").dropna(subset=WEARABLE_PARTS)
    filled = mc.impute(days, WEARABLE_PARTS, detection_limit=1)
    comp = mc.complr(filled, WEARABLE_PARTS, "id", 1440)
    m = fit(f"{outcome} ~ bilr + wilr + (1|id)", comp)
    assert len(m.data) == filled[outcome].count() > 0.99 * days[outcome].count()
    assert len(mc.substitution(m, range(1, 11)).plot(to="mvpa").axes) == 2 * 4

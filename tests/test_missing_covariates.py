"""Multiple imputation of covariates and parts, and the fits that pool it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.imputation.outcomes import survival_features
from tests.cohorts import AGE_SCALE, cohort, split
from tests.support import ABC

pytestmark = pytest.mark.filterwarnings(
    "ignore::multilevelcoda_pymc.DataWarning", "ignore:R-hat is", "ignore:The effective sample"
)
COVARIATES = ["income", "smokes", "grade", "region", "mood", "worked"]
QUICK = {"draws": 200, "chains": 1, "random_seed": 1, "progressbar": False, "executor": 1}


@pytest.fixture(scope="module")
def full():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(400), 6)
    trait, habit = rng.normal(size=(2, 400))
    grade = pd.cut(
        trait + rng.normal(0, 0.7, 400), [-9, -0.6, 0.6, 9], labels=["low", "mid", "high"]
    )
    region = np.array(["north", "south", "west"])[
        (np.outer(trait, [0, 1.2, -1.2]) + rng.gumbel(size=(400, 3))).argmax(1)
    ]
    logs = (
        np.log([700, 500, 60])
        + rng.normal(0, 0.5, (400, 3))[person]
        + rng.normal(0, 0.15, (2400, 3))
    )
    days = pd.DataFrame(1440 * special.softmax(logs, axis=1), columns=ABC).assign(
        id=person,
        income=np.exp(10 + 0.5 * trait + rng.normal(0, 0.3, 400)).round()[person],
        smokes=(trait + rng.normal(size=400) > 0.5)[person],
        grade=grade[person],
        region=region[person],
        mood=50 + 8 * habit[person] + rng.normal(0, 3, 2400),
        worked=1 * (rng.normal(0, 2, 400)[person] + rng.normal(size=2400) > 0),
    )
    return days.assign(y=2 * trait[person] + 0.1 * days["mood"] + rng.normal(size=2400))


@pytest.fixture(scope="module")
def gappy(full):
    rng = np.random.default_rng(1)
    chance = special.expit(full.groupby("id")["y"].mean().to_numpy() - 6.2) * 0.7
    lost = {name: (rng.random(400) < chance)[full["id"]] for name in COVARIATES[:4]}
    lost |= {name: rng.random(2400) < 0.25 for name in ("mood", "worked", "c", "y")}
    lost["income"] |= rng.random(2400) < 0.2
    typed = full.astype({"smokes": "boolean", "worked": "Int64"})
    return typed.assign(**{name: typed[name].mask(rows) for name, rows in lost.items()})


@pytest.fixture(scope="module")
def frames(gappy):
    with pytest.warns(mc.DataWarning, match="Filled in covariates.*income: "):
        return mc.impute(
            gappy,
            ABC,
            covariates=COVARIATES,
            outcomes=["y"],
            idvar="id",
            imputations=10,
            random_seed=0,
        )


def test_known_values_types_and_outcomes_are_kept(gappy, frames):
    for frame in frames:
        assert frame.dtypes.equals(gappy.dtypes)
        assert not frame[[*COVARIATES, *ABC]].isna().any(axis=None)
        assert frame["y"].equals(gappy["y"])
        assert frame[COVARIATES].mask(gappy.isna()).equals(gappy[COVARIATES])
        assert (frame.groupby("id")[COVARIATES[:4]].nunique() == 1).all(axis=None)
        assert frame["income"].min() > 0
    assert gappy["income"].hasnans


def test_values_that_are_missing_given_the_outcome_come_back(full, gappy, frames):
    def figures(frame):
        rows = frame.dropna(subset=COVARIATES[:4])
        return [
            np.log(rows["income"]).mean(),
            rows["smokes"].mean(),
            (rows["grade"] == "high").mean(),
            (rows["region"] == "south").mean(),
        ]

    true = np.array(figures(full))
    assert (np.abs(figures(gappy) - true) > 0.1).all()
    assert_allclose(np.mean([figures(frame) for frame in frames], axis=0), true, atol=0.04)


def test_a_day_is_predicted_from_that_persons_other_days(full, gappy, frames):
    for name, values, best in [
        ("mood", lambda x: x["mood"], 3),
        ("c", lambda x: np.log(x["c"] / x["a"]), 0.18),
        ("worked", lambda x: x["worked"], 0.33),
    ]:
        lost = gappy[name].isna().to_numpy()
        drawn = np.array([values(frame).to_numpy(float)[lost] for frame in frames])
        errors = drawn.mean(0) - values(full).to_numpy()[lost]
        assert errors.std() < 1.3 * best
        assert np.sqrt(1.1 * drawn.var(0, ddof=1).mean()) == pytest.approx(errors.std(), rel=0.13)


def test_a_composition_that_start_stop_rows_repeat_is_filled_once():
    people = cohort(300)
    rows = split(people.assign(c=people["c"].mask(people["c"] < 20, 0)))
    left = "censored(stop, event=died, entry=start)"
    first, second = mc.impute(
        rows, ABC, 20, outcomes=left, idvar="id", imputations=2, random_seed=0
    )
    assert (first.groupby("id")["c"].nunique() == 1).all()
    assert np.log(first["c"] / second["c"])[rows["c"] == 0].std() > 0.2


@pytest.mark.parametrize("step", [0.003, 1])
def test_an_age_that_barely_changes_within_a_person_keeps_its_slope(step):
    rng = np.random.default_rng(0)
    person, wave = np.divmod(np.arange(3000), 5)
    age = np.floor(rng.uniform(20, 80, 600)[person] + step * wave)
    y = 0.1 * age + rng.normal(size=600)[person] + rng.normal(size=3000)
    data = pd.DataFrame(
        {"id": person, "wave": wave, "y": y, "age": np.where(person % 3, age, np.nan)}
    )
    frames = mc.impute(
        data, [], covariates=["age", "wave"], outcomes="y", idvar="id", imputations=5, random_seed=0
    )
    slopes = [np.polyfit(own["age"], y, 1)[0] for own in frames]
    assert np.mean(slopes) == pytest.approx(np.polyfit(age, y, 1)[0], abs=0.004)


def test_a_value_recorded_once_is_the_persons(full):
    waves = full.groupby("id").head(2)[:-1]
    data = waves.assign(income=waves["income"].mask(waves["id"].duplicated()))
    options = {"covariates": ["income"], "idvar": "id", "imputations": 2}
    assert mc.impute(data, [], **options)[0]["income"].equals(waves["income"])
    with pytest.raises(mc.DataError, match="by= splits each id"):
        mc.impute(data, [], by="worked", **options)


def test_a_complete_confounder_may_act_through_a_curve():
    rng = np.random.default_rng(0)
    w = rng.lognormal(0, 1, 3000)
    x, y = np.log(w) + rng.normal(size=(2, 3000))
    data = pd.DataFrame({"x": np.where(rng.random(3000) < 0.5, np.nan, x), "w": w, "y": y})
    frames = mc.impute(data, [], covariates=["x", "w"], outcomes="y", imputations=5, random_seed=0)
    slopes = [np.linalg.lstsq(own.assign(w=np.log(w), y=1.0), y)[0][0] for own in frames]
    assert abs(np.mean(slopes)) < 0.06


def test_one_imputation_uses_the_clusters_and_leaves_covariates(full, gappy):
    lost = gappy["c"].isna()
    plain, clustered = (
        mc.impute(gappy, ABC, covariates=["mood"], idvar=ids) for ids in (None, "id")
    )
    errors = [
        np.log(x["c"] / x["a"] / (full["c"] / full["a"]))[lost].std() for x in (plain, clustered)
    ]
    assert errors[1] < 0.4 * errors[0]
    assert clustered["mood"].equals(gappy["mood"])
    assert clustered.equals(mc.impute(gappy, ABC, covariates=["mood"], idvar="id"))


def test_units_and_the_frames_library_do_not_matter(gappy):
    data = gappy[[*ABC, "id", "mood", "region", "y"]][:600]
    options = {
        "covariates": ["mood", "region"],
        "outcomes": "y",
        "idvar": "id",
        "imputations": 2,
        "random_seed": 0,
    }
    expected = mc.impute(data, ABC, **options)[1]
    found = mc.impute(
        pl.from_pandas(data.assign(mood=1e4 + 60 * data["mood"], **data[ABC] / 60)), ABC, **options
    )[1]
    assert_allclose(found["mood"], 1e4 + 60 * expected["mood"])
    assert_allclose(found["c"], expected["c"] / 60)
    assert found["region"].tolist() == expected["region"].tolist()


def test_the_hazard_of_each_row_is_nelson_and_aalens():
    people = cohort(150).round(0).query("exit > age")
    entry, exit, died = (people[name].to_numpy() for name in ("age", "exit", "died"))
    steps = [died[k] / ((entry < t) & (exit >= t)).sum() for k, t in enumerate(exit)]
    expected = [
        np.sum(steps, where=(exit > a) & (exit <= b)) for a, b in zip(entry, exit, strict=True)
    ]
    for outcomes in ([AGE_SCALE], ["age", "exit", "died"]):
        assert_allclose(list(survival_features(people, outcomes)), [died, expected], atol=1e-12)


def test_a_skewed_confounder_whose_largest_values_are_missing_is_still_adjusted_for():
    errors = []
    for rng in map(np.random.default_rng, range(12)):
        z = rng.lognormal(0, 0.7, 1000)
        x = 0.6 * z + rng.normal(0, 0.8, 1000)
        y = 0.5 * x + z + rng.normal(size=1000)
        is_lost = rng.random(1000) < special.expit((y - y.mean()) / y.std() - 1)
        data = pd.DataFrame({"x": x, "z": z, "y": y})
        options = {"covariates": ["x", "z"], "outcomes": "y", "imputations": 4, "random_seed": rng}
        frames = [data, *mc.impute(data.assign(z=data["z"].mask(is_lost)), [], **options)]
        slopes = [np.linalg.lstsq(own.assign(y=1.0), y)[0][0] for own in frames]
        errors.append(np.mean(slopes[1:]) - slopes[0])
        assert frames[1]["z"].min() > 0
    assert abs(np.mean(errors)) < 0.035


def test_groups_that_are_imputed_apart_keep_an_interaction():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    sign = np.resize([1, -1], 1000)
    data = pd.DataFrame(
        {
            "x": np.where(rng.random(1000) < 0.4, np.nan, x),
            "g": sign,
            "y": sign * x + rng.normal(0, 0.5, 1000),
        }
    )

    def pooled(**options):
        frames = mc.impute(
            data, [], covariates=["x", "g"], outcomes="y", imputations=5, random_seed=0, **options
        )
        return mc.fit_imputations("y ~ x * g", frames, **QUICK)

    with pytest.warns(mc.ConvergenceWarning, match="left out the interactions or curves 'x:g'"):
        pooled()
    assert pooled(by="g").summary().loc["x:g", "mean"] == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a ~ mood + (1|id)", "the outcome 'a'"),
        ("y ~ s(mood) + (1|id)", r"curves 's\(mood\)'"),
        ("y ~ mood + b + (1|id)", "'b' .pass them"),
        ("y ~ mood + (1|id)", "clusters 'id'"),
    ],
)
def test_what_the_imputation_left_out_is_a_problem(gappy, formula, message, tmp_path):
    frames = mc.impute(
        gappy[:300], [], covariates=["mood"], outcomes="y", imputations=2, random_seed=0
    )
    with pytest.warns(mc.ConvergenceWarning):
        mc.fit_imputations(formula, frames, **QUICK).save(tmp_path / "fit.nc")
    assert pd.Series(mc.load(tmp_path / "fit.nc").problems()).str.contains(message).any()


def test_each_imputations_draws_go_with_its_own_rows(frames, tmp_path):
    comps = [
        mc.complr(frame.assign(high=frame["y"] > 5)[:900], ABC, "id", 1440, rescale=True)
        for frame in frames[:4]
    ]
    mc.fit_imputations("high ~ wilr + mood + region + (1|id)", comps, "bernoulli", **QUICK).save(
        tmp_path / "fit.nc"
    )
    m = mc.load(tmp_path / "fit.nc")
    for own, comp in zip(m.each_imputation, comps, strict=True):
        assert_allclose(own.data[["mood", "wilr2"]], comp.data[["mood", "wilr2"]])
        assert own.data["region"].tolist() == comp.data["region"].tolist()
    for analysis in (
        lambda fit: mc.marginal_means(fit, "region").values.T,
        lambda fit: mc.substitution(fit, 1, "clustermean").values.T,
        lambda fit: mc.r2(fit).values.T,
        lambda fit: fit.predict().draws.to_numpy(),
        lambda fit: mc.log_likelihood(fit)["log_likelihood"]["y"].to_numpy(),
    ):
        assert_allclose(
            analysis(m), np.concatenate([analysis(own) for own in m.each_imputation]), rtol=1e-4
        )
    assert mc.partition_r2(m).draws.sum("predictor").mean() == pytest.approx(
        mc.r2(m).values[0].mean()
    )
    assert mc.posterior_predictive(m, 5)["posterior_predictive"].sizes["chain"] == 4


def test_the_missing_information_of_a_mean_is_the_share_that_is_missing():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.where(np.arange(400) < 160, np.nan, rng.normal(size=400))})
    frames = mc.impute(data, [], covariates=["x"], imputations=120, random_seed=0)
    m = mc.fit_imputations("x ~ 1", frames, **QUICK)
    intercept = m.summary().loc["Intercept"]
    assert intercept["fmi"] == pytest.approx(0.4, abs=0.08)
    assert intercept["sd"] == pytest.approx(data["x"].sem(), rel=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": ["moood"]}, "Did you mean 'mood'"),
        ({"covariates": ["empty"]}, "too few to impute from"),
        ({"covariates": ["name"]}, "over 100 levels"),
        ({"by": "region"}, "'region' is missing in rows"),
        ({"idvar": "region"}, "id column 'region' is missing"),
        ({"outcomes": "censored(y, event=grade)"}, "add censor="),
    ],
)
def test_bad_input_is_named(gappy, options, message):
    data = gappy.assign(empty=np.nan, name="n" + gappy["id"].astype(str))
    with pytest.raises(mc.Error, match=message):
        mc.impute(data, ABC, imputations=2, **options)


def test_a_study_can_impute_what_it_loses():
    study = mc.simulation_study(
        "y ~ ilr + x + (1|ID)",
        {"x": 1, "sd": 1, "sigma": 1},
        mean={"a": 1, "b": 1},
        between=0.1,
        within=0.1,
        covariates={"x": lambda rng, n: rng.normal(size=n)},
        missing={"x": lambda rows: 0.8 * special.expit(3 * rows["y"])},
        imputations=4,
        replications=4,
        fit_options={"draws": 100, "chains": 1},
        executor=1,
        progressbar=False,
    )
    assert study.summary().set_index("quantity")["bias"][["Intercept", "x"]].abs().max() < 0.15


def test_a_baseline_value_stays_the_persons_if_one_is_measured_again():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(100), 4)
    z = rng.normal(size=100)[person]
    data = pd.DataFrame({"id": person, "y": z + rng.normal(size=400), "z": z})
    gaps = data.assign(z=data["z"].where(data.index % 4 == 0))
    gaps.loc[1, "z"] = z[0] + 0.1
    options = {"covariates": ["z"], "outcomes": "y", "idvar": "id", "imputations": 2}
    filled = mc.impute(gaps, [], **options, random_seed=0)[0]
    assert_allclose(filled["z"], z, atol=0.11)
    assert filled["z"][0] == z[0]


def test_codes_of_categories_are_not_imputed_along_a_line():
    rng = np.random.default_rng(0)
    code = rng.integers(9, size=1500)
    effects = np.array([0, 3, -3, 2, -2, 3, 0, -3, 1])
    data = pd.DataFrame({"y": effects[code] + rng.normal(0, 0.7, 1500), "z": code})
    gaps = data.assign(z=data["z"].mask(data.index % 3 == 0))
    filled = mc.impute(gaps, [], covariates=["z"], outcomes="y", imputations=2, random_seed=0)[0]
    assert (data["y"] - effects[filled["z"].astype(int)])[::3].std() < 1.5
    few = mc.impute(gaps[:150], [], covariates=["z"], outcomes="y", imputations=2, random_seed=0)
    with pytest.warns(mc.ConvergenceWarning, match="the categories of 'z'"):
        mc.fit_imputations("y ~ C(z)", few, **QUICK)

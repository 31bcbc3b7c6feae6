import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import multilevelcoda_pymc as mc
from tests.support import PARTS, WEARABLE_PARTS, fit, shared_csv

pytestmark = pytest.mark.filterwarnings("ignore:Filled in")
LIMITS = {"vpa": 12, "mpa": 28}
INPUTS = ["zeros_open", "zeros_closed", "missing_open", "missing_closed"]


def zcomp(name):
    return shared_csv(f"reference/zcomp/{name}.csv")


def damaged(days, seed=0):
    rng, parts = np.random.default_rng(seed), days[PARTS].astype(float)
    gaps = rng.random(parts.shape) < 0.15
    gaps[gaps[:, [0, 3, 4]].all(1)] = False
    return days.assign(**parts.mask(parts < 25, 0).mask(gaps))


@pytest.mark.parametrize("name", INPUTS)
def test_multiplicative_replacement_matches_r_where_r_is_possible(name):
    data, expected = zcomp(name), zcomp(f"{name}_multRepl")
    ours, possible = (
        mc.impute(data, list(data), LIMITS, "multiplicative"),
        expected.max(axis=1) < 1440,
    )
    assert_allclose(ours[possible], expected[possible], rtol=1e-8)
    assert ours.gt(0).all(axis=None)
    assert ours.lt(1000).all(axis=None)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *((name, "") for name in INPUTS),
        ("zeros_closed", "_converged"),
        ("missing_open", "_converged"),
    ],
)
def test_log_ratio_em_matches_the_corrected_reference(name, suffix):
    data = zcomp(name)
    ours = mc.impute(data, list(data), LIMITS, tolerance=1e-12 if suffix else 1e-4)
    assert_allclose(ours, zcomp(f"{name}_lrEM_corrected{suffix}"), rtol=1e-8)


def test_the_start_matters_only_to_the_stopping_rule():
    data, expected = zcomp("zeros_closed"), zcomp("zeros_closed_lrEM_corrected_init_multRepl")
    assert_allclose(mc.impute(data, list(data), LIMITS), expected, rtol=1e-3)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.integers(0, 1000), st.sampled_from(["lrem", "multiplicative"]))
def test_zeros_and_gaps_in_every_part(seed, method):
    data = damaged(mc.datasets.load("sleep_wake")[:300], seed)
    before = data.copy()
    filled, seen = mc.impute(data, PARTS, 25, method), data[PARTS] > 0
    assert_frame_equal(data, before)
    assert len(filled) == (seen.sum(axis=1) > 1).sum()
    data, seen = data.loc[filled.index], seen.loc[filled.index]
    assert_frame_equal(filled.drop(columns=PARTS), data.drop(columns=PARTS))
    factors = (filled[PARTS] / data[PARTS])[seen]
    assert_allclose(factors.min(axis=1), factors.max(axis=1))
    assert (factors.max(axis=1) == 1).mean() > 0.9
    assert (filled[PARTS].gt(0) & filled[PARTS].le(1440)).all(axis=None)
    assert filled[PARTS][data[PARTS] == 0].max(axis=None) < 25
    proportions = mc.impute(data.assign(**data[PARTS] / 1440), PARTS, 25 / 1440, method)
    assert_allclose(proportions[PARTS] * 1440, filled[PARTS], rtol=1e-7)


def test_what_was_filled_is_reported(days):
    data = damaged(days)
    data.loc[data.index[0], PARTS] = np.nan
    counts = {"zeros": (data["MVPA"] == 0).sum(), "missing": data["MVPA"].isna().sum() - 1}
    with pytest.warns(
        mc.DataWarning, match=f"MVPA: {counts['zeros']} zeros.*1 rows have no positive part"
    ):
        assert mc.impute(data, PARTS).attrs["imputed"]["MVPA"] == counts
    patterns = mc.zero_patterns(data, PARTS).summary()
    assert patterns.query("MVPA == 'zero'")["rows"].sum() == counts["zeros"]


def test_hopeless_input_names_the_part(days):
    with pytest.raises(mc.DataError, match="'MVPA' is above zero in only 4"):
        mc.impute(days.assign(MVPA=days["MVPA"] * (np.arange(len(days)) < 4)), PARTS)
    with pytest.raises(mc.Error, match="'WAKE' has zeros.*units"):
        mc.impute(damaged(days)[PARTS] / 1440, PARTS, 25)


def test_lifesnaps_has_no_complete_part():
    days = shared_csv("data/lifesnaps_daily.csv").dropna(subset=WEARABLE_PARTS, how="all")
    assert not (days[WEARABLE_PARTS] > 0).all().any()
    filled = mc.impute(days, WEARABLE_PARTS, 1)[WEARABLE_PARTS]
    assert filled.stack().between(1e-6, 1440).all()
    assert filled.sum(axis=1).max() < 2000
    assert 350 < filled["sleep"].median() < 550
    # Where sleep is missing and the day is full, the device has counted it as sitting.
    is_full = days["sleep"].isna() & (days[WEARABLE_PARTS].sum(axis=1) == 1440)
    assert is_full.sum() > 3000
    assert not is_full[filled.index].any()


@pytest.mark.parametrize("method", ["lrem", "multiplicative"])
def test_a_known_total_determines_a_single_gap(days, method):
    gappy = days.assign(SB=days["SB"].mask(days["Time"] == 3))
    assert_allclose(mc.impute(gappy, PARTS, method=method, total=1440), days)


def test_multiple_imputation_is_calibrated_and_pools(tmp_path):
    rng, parts = np.random.default_rng(1), ["a", "b", "c"]
    whole = pd.DataFrame(rng.lognormal(3, 0.6, (1500, 3)), columns=parts)
    whole["y"] = mc.simplex.ilr(whole[parts]) @ [1, 0] + rng.normal(0, 0.4, 1500)
    data = whole.assign(
        a=whole["a"].mask(rng.random(1500) < 0.4), b=whole["b"].mask(whole["b"] < 10, 0)
    )
    frames = mc.impute(data, parts, 10, covariates=["y"], imputations=6, random_seed=0)
    assert all(frame["b"][data["b"] == 0].max() < 10 for frame in frames)
    assert np.log(frames[0]["a"] / frames[0]["c"]).std() == pytest.approx(0.6 * 2**0.5, rel=0.06)
    comps = [mc.complr(frame, parts, total=1) for frame in frames]
    mc.fit_imputations("y ~ ilr", comps, random_seed=1, progressbar=False).save(tmp_path / "fit.nc")
    pooled = mc.load(tmp_path / "fit.nc")
    slope = pooled.summary().loc["ilr1"]
    assert abs(slope["mean"] - 1) < 3 * slope["sd"]
    assert slope["sd"] > fit("y ~ ilr", comps[0]).summary().loc["ilr1", "sd"]
    assert mc.substitution(pooled, 0.01).draws.sizes["chain"] == 24
    with pytest.raises(mc.Error, match="same rows"):
        mc.fit_imputations("y ~ ilr", [comps[0], mc.complr(frames[1][5:], parts, total=1)])


@pytest.mark.parametrize("share", [0.3, 0.6])
def test_common_zeros_are_filled_at_their_true_level(share):
    rng = np.random.default_rng(0)
    logs = rng.normal(np.log([450, 600, 300, 25]), [0.15, 0.2, 0.3, 0.9], (3000, 4))
    true = pd.DataFrame(np.exp(logs), columns=list("abcd"))
    limit = true["d"].quantile(share)
    zero = true["d"] < limit
    filled = mc.impute(true.assign(d=true["d"].mask(zero, 0)), list("abcd"), {"d": limit})
    assert np.log(filled["d"] / true["d"])[zero].mean() == pytest.approx(0, abs=0.06)

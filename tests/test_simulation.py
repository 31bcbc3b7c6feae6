import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.simulation import replication, study
from tests.support import assert_recovers, fit, short_fit

PEOPLE = {"mean": {"a": 12, "b": 8, "c": 4}, "between": [[0.2, 0.1], [0.1, 0.3]], "within": 0.1}
ABC, FORMULA = list("abc"), "y ~ bilr + wilr + (1|ID)"
TRUTH = {"wilr": [0.5, 0], "sd": 0.5, "sigma": 1}
QUICK = PEOPLE | {"clusters": 20, "fit_options": {"draws": 300, "chains": 2}, "progressbar": False}


def test_compositions_have_the_stated_structure_and_serve_as_a_pilot():
    data = mc.simulate(**PEOPLE, clusters=4000, days=[2, 3, 6], random_seed=0).data
    again = mc.simulate(
        pilot=mc.complr(data, ABC, "ID"), clusters=4000, days=2, autocorrelation=0.6, random_seed=1
    ).data
    first, second = (mc.simplex.ilr(again[ABC][k::2]) for k in (0, 1))
    assert set(data.groupby("ID").size()) == {2, 3, 6}
    assert_allclose(mc.simplex.ilr_inverse(first.mean(0), total=24), [12, 8, 4], rtol=0.03)
    moments = np.cov(first.T, second.T)
    assert_allclose(moments[2:, 2:], np.add(PEOPLE["between"], 0.1 * np.eye(2)), atol=0.025)
    assert_allclose(np.diag(moments[:2, :2] - moments[:2, 2:]), 0.1 * (1 - 0.6), atol=0.01)


def test_missing_days_zeros_and_covariates():
    options = {"cluster_covariates": {"arm": ["x", "y"]}, "covariates": {"z": stats.norm(5)}}
    data, _ = mc.simulate(
        **PEOPLE, **options, clusters=500, missing_days=0.2, detection_limit={"c": 2}, random_seed=0
    )
    assert len(data) == pytest.approx(2800, rel=0.03)
    assert data["c"][data["c"] > 0].min() >= 2 > data["c"].min()
    assert data.groupby("ID")["arm"].nunique().max() == 1
    assert data["z"].mean() == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("formula", "family", "truth", "options"),
    [
        (
            "y ~ bilr + wilr + (1 + wilr|ID)",
            "gaussian",
            TRUTH | {"cor(Intercept,wilr1|ID)": 0.5, "sigma": 0.5},
            {},
        ),
        (
            "p(y, n) ~ wilr + (1|ID)",
            "binomial",
            {"wilr1": 1, "sd": 0.5},
            {"covariates": {"n": [5, 9]}},
        ),
        (
            "y ~ wilr + (1|ID)",
            "cumulative",
            {"wilr1": 1, "sd": 0.5, "threshold": [-1, 1]},
            {"categories": ["low", "mid", "high"]},
        ),
        (
            "censored(t, event=seen) ~ wilr + (1|ID)",
            "cox",
            {"wilr1": 1, "sd": 0.5},
            {"follow_up": 5},
        ),
        ("ilr ~ Time + (1|ID)", "dirichlet", {"ilr1~Time": 0.1, "sd": 0.3, "kappa": 20}, {}),
    ],
)
def test_fits_recover_the_truth(formula, family, truth, options):
    data, true = mc.simulate(formula, truth, family, **PEOPLE, **options, random_seed=0)
    m = short_fit(formula, mc.complr(data, ABC, "ID"), family, draws=800)
    assert_recovers(m, true.to_dict())
    # A Cox fit places its own knots, so its baseline has no true value.
    unknown = ("Intercept", "baseline") if family == "cox" else ()
    assert list(true.index) == [name for name in m.summary().index if not name.startswith(unknown)]


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ({"sigma": 1}, "lacks 'sd"),
        (TRUTH | {"wilr": [1, 2, 3]}, "one value, or 2"),
        (TRUTH | {"wlir1": 1}, "Did you mean 'wilr1'"),
        (TRUTH | {"sigma": -1}, "out of range"),
    ],
)
def test_a_bad_truth_is_refused(truth, message):
    with pytest.raises(mc.Error, match=message):
        mc.simulate(FORMULA, truth, **PEOPLE)


def test_power_matches_theory_and_intervals_cover():
    result = mc.simulation_study(
        FORMULA, TRUTH, grid={"wilr1": [0, 0.6]}, replications=150, delta=1, executor=1, **QUICK
    )
    summary = result.summary()
    slope = summary.query("quantity == 'wilr1'")
    power = stats.norm.cdf(0.6 * np.sqrt(20 * 6 * 0.1) - 1.96)
    rejections = (150 * slope["power"]).round().astype(int)
    for count, chance in zip(rejections, [0.05, power], strict=True):
        assert stats.binomtest(count, 150, chance).pvalue > 0.01
    assert (slope["bias"].abs() < 3 * slope["bias_se"]).all()
    assert summary["coverage"].mean() == pytest.approx(0.95, abs=0.03)
    assert summary.query("quantity == 'within: 1 from c to a'")["truth"].tolist()[1] > 0.05
    assert_allclose(result.plot("wilr1").axes[0].lines[0].get_ydata().astype(float), slope["power"])


@pytest.fixture(scope="module")
def serial():
    return mc.simulation_study(FORMULA, TRUTH, replications=30, executor=1, **QUICK)


def test_a_killed_study_resumes(serial, tmp_path, monkeypatch):
    call = (
        f"mc.simulation_study({FORMULA!r}, {TRUTH}, replications=30, executor=1, path='.', "
        f"**{QUICK})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", f"import multilevelcoda_pymc as mc; {call}"], cwd=tmp_path
    ) as process:
        while len(list(tmp_path.glob("[!.]*.json"))) < 5 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    kept, runs, replicate = len(list(tmp_path.glob("[!.]*.json"))), [], study.replicate
    monkeypatch.setattr(study, "replicate", lambda *task: runs.append(1) or replicate(*task))
    resumed = mc.simulation_study(
        FORMULA, TRUTH, replications=30, executor=1, path=tmp_path, **QUICK
    )
    assert len(runs) == 30 - kept <= 25
    assert_frame_equal(resumed.estimates, serial.estimates, check_exact=True)


def test_local_processes_give_the_same_results(serial):
    parallel = mc.simulation_study(FORMULA, TRUTH, replications=30, executor=2, **QUICK)
    assert_frame_equal(parallel.estimates, serial.estimates, check_exact=True)


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_survives_losing_a_worker(serial, tmp_path):
    from distributed import Client, LocalCluster

    def kill_one():
        while len(list(tmp_path.glob("[!.]*.json"))) < 3:
            time.sleep(0.02)
        psutil.Process(workers[0].pid).kill()
        killed_after.append(len(list(tmp_path.glob("[!.]*.json"))))

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        workers, killed_after = list(cluster.workers.values()), []
        threading.Thread(target=kill_one, daemon=True).start()
        result = mc.simulation_study(
            FORMULA, TRUTH, replications=30, executor=client, path=tmp_path, **QUICK
        )
        comps = [
            mc.complr(mc.simulate(FORMULA, TRUTH, **PEOPLE, random_seed=k).data, ABC, "ID")
            for k in (0, 1)
        ]
        m = fit(FORMULA, comps[0])
        folds = [mc.kfold(m, 3, executor=own, progressbar=False).elpd for own in (client, 1)]
        pooled = [
            mc.fit_imputations(FORMULA, comps, random_seed=0, executor=own, progressbar=False)
            for own in (client, 1)
        ]
    assert killed_after[0] < 30
    assert_frame_equal(result.estimates, serial.estimates, check_exact=True)
    assert folds[0] == folds[1]
    assert pooled[0].draws.equals(pooled[1].draws)


def test_failed_fits_are_reported():
    with pytest.warns(mc.ConvergenceWarning, match="2 of 4 fits failed.*'c' is above zero in only"):
        result = mc.simulation_study(
            FORMULA, TRUTH, grid={"detection_limit": [0, {"c": 15}]}, replications=2, **QUICK
        )
    assert result.fits["failed"].tolist() == [False, False, True, True]
    assert result.summary()["failed"].iloc[-1] == 2


def test_a_grid_is_never_overridden_silently():
    with pytest.raises(mc.Error, match="varies 'wilr', but 'wilr1' would override"):
        mc.simulation_study(
            FORMULA, TRUTH | {"wilr1": 1}, grid={"wilr": [0, 1]}, replications=2, **QUICK
        )


def test_a_small_change_of_prior_or_of_release_is_run_afresh(tmp_path, monkeypatch):
    def stored(sigma):
        options = {
            "draws": 100,
            "chains": 1,
            "priors": {"wilr": mc.Prior("Normal", mu=0, sigma=sigma)},
        }
        settings = QUICK | {"fit_options": options}
        mc.simulation_study(FORMULA, TRUTH, replications=2, path=tmp_path, executor=1, **settings)
        return len(list(tmp_path.glob("[!.]*.json")))

    assert [stored(0.00001), stored(0.00001), stored(0.00002)] == [2, 2, 4]
    monkeypatch.setattr(replication, "_software", lambda: ["a later release"])
    assert stored(0.00002) == 6


def test_true_slopes_of_shares_are_centred_as_a_fits_are():
    formula = "y ~ shares(a, b, c) + (1|ID)"
    truth = {"Intercept": 1, "shares[a]": 6, "sd": 0.1, "sigma": 0.2}
    data, true = mc.simulate(formula, truth, **PEOPLE, random_seed=0)
    assert_allclose(true[:4], [3, 4, -2, -2])
    assert_recovers(short_fit(formula, data), true.to_dict())

"""Full disks, damaged caches, users' settings, threads and large inputs lose nothing."""

import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import multilevelcoda_pymc as mc
from multilevelcoda_pymc import progress
from multilevelcoda_pymc.comparison import cross_validation
from tests.support import PARTS, assert_recovers, assert_same, draws_of, fit, short_fit

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and /proc")
SMALL_FIT = """
import multilevelcoda_pymc as mc
days = mc.datasets.load("sleep_wake")[:300]
m = mc.fit("Stress ~ Age + (1|ID)", days, random_seed=1, progressbar=False)
"""
MEANS = "print(*m.summary()['mean'].round(12))"


def run(script, folder=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@linux_only
def test_a_full_disk_loses_neither_the_old_file_nor_the_fit(example_fit, tmp_path):
    example_fit.save(tmp_path / "fit.nc")
    (tmp_path / "t.xlsx").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    script = """
import resource, signal, multilevelcoda_pymc as mc
m = mc.load("fit.nc")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for limit, write in [(50_000, lambda: m.save("fit.nc")), (2000, lambda: mc.export(m, "t.xlsx"))]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        write()
    except mc.FileError:
        print(len(m.summary()))
"""
    assert run(script, tmp_path).split() == ["11", "11"]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_outputs_are_written_beside_their_target(tmp_path, monkeypatch):
    """On Windows, a file moved out of a private temporary folder would stay private."""
    folders, replace = [], Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda old, new: folders.append(old.parent) or replace(old, new)
    )
    mc.export(pd.DataFrame({"a": [1]}), tmp_path / "t.csv")
    (tmp_path / "plain").touch()
    assert folders == [tmp_path]
    assert (tmp_path / "t.csv").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_the_compile_cache_is_never_stale_and_never_needed(tmp_path):
    package = shutil.copytree(
        Path(mc.__file__).parent,
        tmp_path / "multilevelcoda_pymc",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    cache = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'cache'}", "PYTHONPATH": str(tmp_path)}
    expected = np.array(run(SMALL_FIT + MEANS, tmp_path, **cache).split(), float)

    def means(**environment):
        return np.array(run(SMALL_FIT + MEANS, tmp_path, **cache | environment).split(), float)

    cached = means(PYTENSOR_FLAGS=cache["PYTENSOR_FLAGS"] + ",floatX=float32")
    assert cached.tolist() == expected.tolist()
    for path in tmp_path.rglob("*.nb[ic]"):
        path.write_bytes(path.read_bytes()[:100])
    assert_allclose(means(), expected)
    # Folders in the files' places stop even a superuser from writing them.
    for path in list(tmp_path.rglob("*.nbi")):
        path.unlink()
        path.mkdir()
    assert_allclose(means(), expected)
    for path in list(tmp_path.rglob("*.nbi")):
        path.rmdir()
    means()
    # A kernel that is edited is compiled again. This one then gets every sum wrong.
    (kernels,) = package.rglob("kernels.py")
    kernels.write_text(kernels.read_text().replace("out[0] += total", "out[0] += 0.5 * total"))
    assert not np.allclose(means(), expected, rtol=0.05)


def test_the_core_count_respects_a_containers_quota():
    script = """
import threading, multilevelcoda_pymc as mc, numpy as np
m = mc.fit("Stress ~ Age + (1|ID)", mc.datasets.load("sleep_wake"), progressbar=False)
names, start = set(), threading.Thread.start
threading.Thread.start = lambda thread: names.add(thread.name) or start(thread)
m.predict().summary()
print(sum(name.startswith("ThreadPool") for name in names))
"""
    # The library call that reads the quota also reads this variable.
    assert run(script, LOKY_MAX_CPU_COUNT="1").strip() == "1"


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning")
def test_a_link_that_can_leave_the_range_still_has_likelihoods():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(0, 2, 300), "g": np.arange(300) % 20})
    mean = 0.3 + data["x"] + rng.exponential(1, 20)[data["g"]]
    m = short_fit("y ~ x + (1|g)", data.assign(y=rng.gamma(4, mean / 4)), "gamma", "identity")
    by_row = mc.loo(m).elpd
    assert mc.kfold(m, 5, progressbar=False).elpd == pytest.approx(by_row, abs=15)
    assert by_row - 100 < mc.loo(m, "g").elpd < by_row
    assert by_row - 200 < mc.kfold(m, 5, "g", progressbar=False).elpd < by_row
    assert m.predict(kind="predictive", group_effects="integrate").draws.min() == 0


def test_the_inverse_link():
    rng = np.random.default_rng(0)
    x = rng.uniform(2000, 2004, 600)
    mean = 1 / (0.5 + 0.25 * (x - 2000))
    m = short_fit("y ~ x", pd.DataFrame({"x": x, "y": rng.gamma(5, mean / 5)}), "gamma", "inverse")
    assert_recovers(m, {"x": 0.25, "alpha": 5})
    expected = 1 / (draws_of(m, "Intercept", "x") @ [np.ones(600), x])
    assert_allclose(m.predict().draws.to_numpy().reshape(-1, 600), expected)
    alpha = draws_of(m, "alpha")
    found = mc.log_likelihood(m)["log_likelihood"]["y"].to_numpy().reshape(-1, 600)
    assert_allclose(found, stats.gamma.logpdf(m.data["y"], alpha, scale=expected / alpha))


def test_divergences_bring_a_retry_with_smaller_steps():
    data = pd.DataFrame({"y": [0.1, 3.0]})  # Two rows leave a funnel.
    first = short_fit("y ~ 1", data, draws=10_000, target_accept=0.8)
    retried = short_fit("y ~ 1", data, draws=10_000)
    counts = [int(m.idata["sample_stats"]["diverging"].sum()) for m in (first, retried)]
    assert counts[1] < counts[0]
    assert retried.idata["sample_stats"].attrs["target_accept"] > 0.8


@linux_only
@pytest.mark.parametrize(
    ("parts", "work", "gigabytes"),
    [(200, "mc.substitution(m, 1e-4).table()", 2.4), (50, "mc.report(m, 'r.html', 1e-4)", 1.2)],
)
def test_memory_grows_only_as_the_result_does(tmp_path, parts, work, gigabytes):
    """With 200 parts, the result's draws are 1.3 GB."""
    script = f"""
import resource, numpy as np, pandas as pd, matplotlib, multilevelcoda_pymc as mc
matplotlib.use("Agg")
rng = np.random.default_rng(0)
data = pd.DataFrame(rng.dirichlet([9] * {parts}, 1500)).add_prefix("p")
comp = mc.complr(data.assign(y=rng.normal(size=1500)), list(data))
m = mc.fit("y ~ ilr", comp, random_seed=1, progressbar=False)
{work}
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(run(script, tmp_path)) < gigabytes * 1e6


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning")
def test_an_imputed_factor_is_pooled(days):
    rng = np.random.default_rng(0)
    smoker = np.where(days["Stress"] > 4, "yes", "no")
    frames = [
        days.assign(smoker=np.where(days.index % 4, smoker, rng.choice(["yes", "no"], len(days))))
        for _ in range(3)
    ]
    pooled = mc.fit_imputations(
        "Stress ~ smoker + (1|ID)", frames, random_seed=0, progressbar=False
    )
    each = [draws_of(fit("Stress ~ smoker + (1|ID)", frame), "smoker[yes]") for frame in frames]
    expected = pd.DataFrame({"mean": [np.mean(each)], "sd": np.std(each)})
    assert_same(mc.marginal_means(pooled, "smoker").contrasts().summary(), expected)


PEOPLE = {"mean": {"a": 12, "b": 8, "c": 4}, "between": 0.2, "within": 0.1, "clusters": 20}
TRUTH = {"wilr": [0.5, 0], "sd": 0.5, "sigma": 1}


def test_a_study_on_threads_changes_no_global_state():
    def state():
        return list(warnings.filters), gc.isenabled(), np.geterr()

    before = state()
    options = PEOPLE | {
        "replications": 12,
        "delta": 1,
        "progressbar": False,
        "fit_options": {"draws": 200},
    }
    with ThreadPoolExecutor(4) as threads:
        result = mc.simulation_study("y ~ wilr + (1|ID)", TRUTH, executor=threads, **options)
    assert state() == before
    assert result.estimates.equals(
        mc.simulation_study("y ~ wilr + (1|ID)", TRUTH, executor=1, **options).estimates
    )


@pytest.mark.parametrize(
    "bad",
    [
        {"truth": [1, 2]},
        {"truth": {1: 2}},
        {"autocorrelation": "high"},
        {"missing_days": None},
        {"covariates": ["x"]},
        {"covariates": {"x": lambda: 1}},
        {"cluster_covariates": {"x": []}},
        {"detection_limit": "1"},
        {"detection_limit": {"a": None}},
        {"follow_up": "long"},
        {"categories": 3},
        {"mean": [12, 8, 4]},
        {"days": "week"},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_wrong_types_in_a_simulation_are_our_errors(bad):
    with pytest.raises(mc.Error):
        mc.simulate("y ~ wilr + (1|ID)", **{"truth": TRUTH} | PEOPLE | bad)


def test_awkward_tables_are_exported(comp, tmp_path):
    table = pd.DataFrame(
        [[1.5, pd.Timestamp("2024-03-01 08:00", tz="Europe/Oslo")]],
        pd.MultiIndex.from_tuples([("Größe ≥ 2", "α")]),
        pd.MultiIndex.from_tuples([("a", "mean"), ("a", "when")]),
    )
    for suffix in ("csv", "tex", "xlsx"):
        mc.export(table, tmp_path / f"t.{suffix}")
        mc.export(comp.summary(by="Female"), tmp_path / f"summary.{suffix}")
    for written in (
        pd.read_csv(tmp_path / "t.csv"),
        pd.read_excel(tmp_path / "t.xlsx", engine="openpyxl"),
    ):
        assert list(written.columns[2:]) == ["a mean", "a when"]
        assert written.iloc[0].tolist() == ["Größe ≥ 2", "α", 1.5, "2024-03-01 08:00:00+01:00"]
    assert r"Größe $\geq$ 2 & $\alpha$" in (tmp_path / "t.tex").read_text(encoding="utf-8")
    means = pd.read_excel(tmp_path / "summary.xlsx", "Compositional means", engine="openpyxl")
    assert_allclose(means[PARTS], comp.summary(by="Female").mean)


def test_a_legacy_console_gets_the_results(days, tmp_path):
    days.rename(columns={"Stress": "压力"}).to_csv(tmp_path / "d.csv")
    arguments = ["analyze", "d.csv", "--parts", ",".join(PARTS), "--formula", "压力 ~ ilr"]
    script = f"from multilevelcoda_pymc.cli import app; app({arguments!a})"
    assert "Wrote report.html" in run(script, tmp_path, PYTHONIOENCODING="cp437")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("likelihood_first", [True, False])
def test_loo_pit_after_a_few_predictive_draws(days, likelihood_first):
    m = short_fit("Stress ~ Age + (1|ID)", days[:100])
    steps = [mc.log_likelihood, lambda m: mc.posterior_predictive(m, draws=50)]
    for step in steps if likelihood_first else steps[::-1]:
        step(m)
    assert az.plot_loo_pit(m.idata).viz["figure"].item().axes


def own_family(distribution):
    scale = mc.Parameter("b", lambda scale: mc.Prior("HalfNormal", sigma=3 * scale.sd))
    return mc.Family("mine", lambda p: distribution.dist(p.mu, p.b), parameters=(scale,))


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning")
def test_a_fit_keeps_its_own_family(days, tmp_path):
    logistic, other = own_family(pm.Logistic), own_family(pm.Normal)
    m = short_fit("Stress ~ Age", days, logistic)
    m.save(tmp_path / "fit.nc")
    before = mc.kfold(m, 2, progressbar=False).elpd
    mc.register_family(other)
    assert mc.kfold(m, 2, progressbar=False).elpd == before
    with pytest.raises(mc.FileError, match="another family named 'mine'"):
        mc.load(tmp_path / "fit.nc")
    mc.register_family(own_family(pm.Logistic))
    assert mc.loo(mc.load(tmp_path / "fit.nc")).elpd == mc.loo(m).elpd
    options = PEOPLE | {"replications": 2, "path": tmp_path, "progressbar": False}
    for family in (logistic, other):
        mc.simulation_study(
            "y ~ wilr", {"b": 1}, fit_options={"family": family}, family=logistic, **options
        )
    assert len(list(tmp_path.glob("*.json"))) == 4


def test_an_own_count_family_is_discrete(days):
    counts = mc.Family("my_counts", lambda p: pm.Poisson.dist(p.mu), links=("log",))
    m = short_fit("Stress ~ Age", days, counts)
    assert m.idata["observed_data"]["y"].dtype.kind == "i"
    assert len(mc.compare({"mine": m, "built in": short_fit("Stress ~ Age", days, "poisson")})) == 2
    with pytest.raises(mc.Error, match="probabilities and the other densities"):
        mc.compare({"mine": m, "normal": short_fit("Stress ~ Age", days)})
    with pytest.raises(mc.DataError, match="whole number"):
        short_fit("I(Stress / 2) ~ Age", days, counts)


@pytest.mark.parametrize("terms", ["(1 + x|g)", "(1|g)"])
def test_small_groups_do_not_collapse_a_residual_scale(terms):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(300), 3 if "x" in terms else 2)
    x = rng.normal(size=len(g))
    y = 5 + 0.3 * x + rng.normal(0, 0.7, 300)[g] + rng.standard_t(6, len(g))
    m = short_fit(f"y ~ x + {terms}", pd.DataFrame({"g": g, "x": x, "y": y}), "t", draws=600)
    assert_recovers(m, {"x": 0.3, "sigma": 1})


@pytest.mark.parametrize("family", ["bernoulli", "cumulative"])
def test_rows_that_cloglog_predicts_surely_change_nothing(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    sign = 1 if family == "bernoulli" else -1
    y = (rng.random(500) < -np.expm1(-np.exp(x - 0.5))) ^ (sign < 0)
    data = pd.DataFrame({"x": sign * x, "y": y.astype(int)})
    far = pd.concat([data, pd.DataFrame({"x": [999.0, -999.0], "y": [1, 0]})], ignore_index=True)
    assert_same(*(fit("y ~ x", own, family, "cloglog").summary().loc[["x"]] for own in (far, data)))


@pytest.fixture
def _interruptible():
    """A shell tells its background jobs to ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_interruptible")
def test_a_slow_analysis_shows_progress_and_stops_when_interrupted(
    example_fit, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "_PATIENCE", 0.01)
    monkeypatch.setattr(progress, "_TICK", 0.01)
    capsys.readouterr()
    threads = set(threading.enumerate())
    calls = []

    def interrupted(values, efficiency):
        calls.append(time.sleep(0.05))
        if len(calls) == 8:
            signal.raise_signal(signal.SIGINT)
        return np.zeros((3, len(values)))

    monkeypatch.setattr(cross_validation, "leave_out", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mc.loo(example_fit, "ID")
    assert "Leaving each out… 00:0" in capsys.readouterr().err
    assert len(calls) < 100
    gc.collect()
    assert all(own.daemon for own in set(threading.enumerate()) - threads)
    with progress.progress(False):
        mc.marginal_means(example_fit)
    assert not capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning")
def test_refits_can_be_sent_to_the_standard_librarys_processes(days):
    m = mc.fit("SB ~ Age", days, "gamma", draws=200, chains=2, random_seed=1, progressbar=False)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sent = mc.kfold(m, 2, progressbar=False, executor=pool)
    assert sent.elpd == mc.kfold(m, 2, progressbar=False, executor=1).elpd

"""Every public function at the usual size, and 10 and 100 times it, on Linux.

Usage: python -m benchmarks.width [study ...]. Cells are times and the process's peak memory.
"""

import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import multilevelcoda_pymc as mc
from benchmarks.cases import species_data
from benchmarks.scale import measured

_SIZES = (1, 10, 100)
_PATIENCE = 12  # seconds, after which a task is not run at the next size
DAY = ["TST", "WAKE", "MVPA", "LPA", "SB"]
WAKING = ["Sleep", "SB", "LPA", "MVPA"]
WALK = {"walk": {"SB": -10, "MVPA": 10}}
QUIET = {"random_seed": 1, "progressbar": False}


def copies(name, times, ids, parts):
    """Of an example, with new ids and a little noise in the parts."""
    own = mc.datasets.load(name)
    frame = pd.concat(
        [own.assign(**{x: own[x] + 10_000 * k for x in ids}) for k in range(times)],
        ignore_index=True,
    )
    noisy = frame[parts] * np.random.default_rng(0).lognormal(0, 0.05, frame[parts].shape)
    return frame.assign(**(1440 * noisy.div(noisy.sum(axis=1), axis=0)).round(1))


def command(*options):
    program = [sys.executable, "-c", "from multilevelcoda_pymc.cli import app; app()"]
    subprocess.run([*program, "analyze", *options], check=True, capture_output=True)


def diary(times, run):
    """3,300 days of 250 people."""
    days = copies("sleep_wake", times, ["ID"], DAY)
    days.to_csv("days.csv", index=False)
    ends = days[DAY].cumsum(axis=1).round().clip(upper=1440).to_numpy()
    episodes = days.loc[days.index.repeat(5), ["ID", "Time"]].assign(
        what=DAY * len(days), start=np.pad(ends, ((0, 0), (1, 0)))[:, :5].ravel(), end=ends.ravel()
    )
    run("read", lambda: mc.read("days.csv"))
    run("valid_days, flow", lambda: mc.flow(mc.valid_days(days, DAY, 1200, 4, "ID")))
    run("per_cluster", lambda: mc.per_cluster(days, DAY, "ID"))
    run(
        "from_episodes",
        lambda: mc.from_episodes(episodes, "what", "start", "end", "ID", date="Time"),
    )
    messy = days.assign(WAKE=days["WAKE"].mask(days["WAKE"] < 25, 0))
    run("zero_patterns, impute", lambda: (mc.zero_patterns(messy, DAY), mc.impute(messy, DAY)))
    comp = run("complr", lambda: mc.complr(days, DAY, "ID", 1440, time="Time"))
    run("summary, outliers", lambda: (comp.summary(), comp.outliers()))
    run("Composition.plot", comp.plot)
    run("amalgamate, subset", lambda: comp.amalgamate({"bed": DAY[:2]}).subset(["bed", "SB"]))
    run("lag, center, change", lambda: (mc.center(mc.lag(comp, "wilr"), "Stress"), mc.change(comp)))
    run("table_one", lambda: mc.table_one(comp, ["Age", "Stress"], "Female"))
    formula = "Stress ~ bilr + wilr + Female + (1|ID)"
    run(
        "simulate",
        lambda: mc.simulate(
            formula,
            {"sd": 1, "sigma": 1},
            pilot=comp,
            clusters=250 * times,
            days=13,
            cluster_covariates={"Female": [0, 1]},
        ),
    )
    m = run("fit", lambda: mc.fit(formula, comp, **QUIET))
    run("fit, ar", lambda: mc.fit(f"{formula} + ar()", comp, **QUIET))
    run("fit, survey", lambda: mc.fit(formula, comp, weights="Age", **QUIET))
    run("substitution", lambda: mc.substitution(m, range(1, 11)).summary())
    run(
        "substitution, cluster means",
        lambda: mc.substitution(m, range(1, 11), "clustermean").summary(),
    )
    run("reallocate, pivot_coord", lambda: (mc.reallocate(m, WALK), mc.pivot_coord(m)))
    run("marginal_means", lambda: mc.marginal_means(m, "Female").contrasts())
    run("hypothesis, joint_test", lambda: (mc.hypothesis(m, "wilr1 > 0"), mc.joint_test(m)))
    run(
        "table, plot_forest, export",
        lambda: (mc.export(mc.table({"a": m}), "t.docx"), mc.plot_forest({"a": m})),
    )
    run("r2, partition_r2", lambda: (mc.r2(m), mc.partition_r2(m, progressbar=False)))
    run("optimal_composition", lambda: mc.optimal_composition(m))
    run("predict", lambda: m.predict().summary())
    run("plot_ppc", lambda: mc.plot_ppc(m))
    run("save, load", lambda: (m.save("fit.nc"), mc.load("fit.nc")))
    run("loo", lambda: mc.loo(m))
    run("loo by cluster", lambda: mc.loo(m, "ID"))
    run("kfold, 3 folds", lambda: mc.kfold(m, 3, progressbar=False))
    run("bayes_factor", lambda: mc.bayes_factor(m, m, **QUIET))
    run("report", lambda: mc.report(m, "r.html"))
    options = ["--parts", ",".join(DAY), "--id", "ID", "--total", "1440", "--formula", formula]
    run("The command line", lambda: command("days.csv", *options))
    run(
        "prior_predictive, posterior_predictive",
        lambda: (mc.prior_predictive(m, 100), mc.posterior_predictive(m, 25)),
    )
    formulas = ["ilr ~ Female + (1|ID)", formula]
    joint = run("fit, joint", lambda: mc.fit(formulas, comp, **QUIET))
    run("mediation", lambda: mc.mediation(joint, "Female"), joint)
    binary = run(
        "fit, Bernoulli",
        lambda: mc.fit(formula.replace("Stress", "I(Stress > 4)"), comp, "bernoulli", **QUIET),
    )
    run("marginal_means, Bernoulli", lambda: mc.marginal_means(binary, "Female"), binary)
    run("loo by cluster, Bernoulli", lambda: mc.loo(binary, "ID"), binary)
    shares = mc.fit("Stress ~ shares(MVPA, LPA, SB) + (1|ID)", days, **QUIET)
    run(
        "share_effects, plot_shares",
        lambda: (mc.share_effects(shares, "SB"), mc.plot_shares(shares)),
    )


def cohort(times, run):
    """3,000 people."""
    people = copies("cohort", times, ["ID"], WAKING)
    people = people.assign(Exit=people["Age"] + people["Years"], Died=people["Cause"] != "alive")
    left = "censored(Exit, event=Died, entry=Age)"
    roles = {"covariates": ["Sex", "BMI", "Smoking"], "outcomes": left, "imputations": 5}
    frames = run("impute, 5 times", lambda: mc.impute(people, WAKING, 3, **roles, **QUIET))
    comps = [mc.complr(own, WAKING, total=1440) for own in frames or [mc.impute(people, WAKING, 3)]]
    formula = f"{left} ~ ilr + strata(Sex)"
    run(
        "fit_imputations",
        lambda: mc.fit_imputations(f"{formula} + BMI", comps, "cox", draws=250, **QUIET),
        frames,
    )
    m = run("fit, Cox", lambda: mc.fit(formula, comps[0], "cox", **QUIET))
    run(
        "hazard ratios, e_value",
        lambda: mc.e_value(mc.substitution(m, 10, contrast="hazard_ratio")),
        m,
    )
    run("A risk difference", lambda: mc.reallocate(m, WALK, time=10), m)
    run("Risk curves", lambda: mc.marginal_means(m, "Sex", time=range(1, 11)), m)
    run("proportional_hazards", lambda: mc.proportional_hazards(m).plot(), m)
    run("plot_survival", lambda: mc.plot_survival(m), m)
    run("report, Cox", lambda: mc.report(m, "r.html"), m)
    varying = run("fit, tv", lambda: mc.fit(f"{left} ~ tv(ilr1) + Sex", comps[0], "cox", **QUIET))
    run("time_varying", lambda: mc.time_varying(varying), varying)


def trial(times, run):
    """900 waves of 480 children in 16 schools."""
    comp = mc.complr(copies("trial", times, ["School", "Child"], WAKING), WAKING, "Child", 1440)
    m = run("fit, nested", lambda: mc.fit("ilr ~ Arm * Wave + (1|School/Child)", comp, **QUIET))
    run("marginal_means, composition", lambda: mc.marginal_means(m, ["Wave", "Arm"]), m)
    run("The same, arithmetic", lambda: mc.marginal_means(m, "Arm", mean="arithmetic"), m)
    run("report, trial", lambda: mc.report(m, "r.html"), m)
    sgb = run("fit, SGB", lambda: mc.fit("ilr ~ Arm + (0|Child)", comp, "sgb", **QUIET))
    run("goodness_of_fit", lambda: mc.goodness_of_fit(sgb), sgb)


def species(times, run):
    """70 sites by 35 species."""
    sites = species_data(70 * times)
    comp = mc.complr(sites, list(sites.filter(like="sp")), zeros="keep")
    formula = "ilr ~ water + (1|plot)"
    m = run("fit, counts", lambda: mc.fit(formula, comp, "dirichlet_multinomial", **QUIET))
    run("marginal_means, counts", lambda: mc.marginal_means(m, "water"), m)
    run("loo, counts", lambda: mc.loo(m), m)
    run("report, counts", lambda: mc.report(m, "r.html"), m)


def table_of(study, sizes):
    cells = {}
    given_up = set()

    def run(name, work, needed=True):
        result, cell = (None, "") if name in given_up or needed is None else measured(work)
        cells.setdefault(name, []).append(cell)
        if cell and float(cell.split()[0]) > _PATIENCE:
            given_up.add(name)
        plt.close("all")
        return result

    for times in sizes:
        study(times, run)
    return "\n".join(f"| {name} | {' | '.join(own)} |" for name, own in cells.items())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    studies = {own.__name__: own for own in (diary, cohort, trial, species)}
    print("| Task | 1× | 10× | 100× |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in sys.argv[1:] or studies:
            print(table_of(studies[name], _SIZES), flush=True)

"""Write the fits in format_1/, and what they predict. Run it with version 0.1.0 installed."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import multilevelcoda_pymc as mc

FOLDER = Path(__file__).with_name("format_1")
OWN = mc.Family(
    "saved_logistic",
    distribution=lambda p: pm.Logistic.dist(p.mu, p.s),
    parameters=(mc.Parameter("s", prior=lambda scale: mc.Prior("HalfNormal", sigma=scale.sd)),),
)
MODELS = {
    "terms": (
        "log(time) ~ bilr + poly(wilr, 2) + scale(age) * arm + bs(dose, df=4) + I(scale(sigma)**2)"
        " + sigma + offset(share) + (1 + age|id)",
        "gaussian",
        {"priors": {"bilr": mc.Prior("StudentT", nu=4, mu=0, sigma=2), "sigma": 0.8}},
    ),
    "smooths": (
        "real ~ s(ilr, k=4) + s(age, by=arm, k=4) + (1|site/id); sigma ~ (1|site)",
        "t",
        {},
    ),
    "shares": ("real ~ shares(u, v, w) + C(site, ref=2) + (shares(u, v, w)||id)", "gaussian", {}),
    "several": ("c(real, time) ~ age + (1|id)", "gaussian", {}),
    "weighted": ("real ~ wilr + (1 + wilr1|id)", "gaussian", {"weights": "weight"}),
    "on_demand": ("real ~ wilr + (1 + age|id)", "gaussian", {}),
    "on_demand_weighted": ("real ~ wilr + (1|id)", "gaussian", {"weights": "weight"}),
    "pooled": ("real ~ bilr + wilr + (1|id)", "gaussian", {}),
    "lognormal": ("censored(time, later, status) ~ age", "lognormal", {}),
    "hurdle_lognormal": ("spent ~ age; psi ~ arm", "hurdle_lognormal", {}),
    "gamma": ("time ~ age", "gamma", {"frequency_weights": "n"}),
    "gamma_constant_rate": ("time ~ 0 + shares(u, v, w)", "gamma_constant_rate", {}),
    "weibull": ("censored(time, event=died) ~ age", "weibull", {}),
    "cox": ("censored(time, event=died) ~ ilr", "cox", {}),
    "beta": ("share ~ age", "beta", {"link": "probit"}),
    "bernoulli": ("arm['q'] ~ wilr + (1|id)", "bernoulli", {}),
    "binomial": ("p(wins, games) ~ I(age > 50)", "binomial", {}),
    "poisson": ("count ~ age", "poisson", {}),
    "negativebinomial": ("count ~ age", "negativebinomial", {}),
    "zero_inflated_poisson": ("count ~ age", "zero_inflated_poisson", {}),
    "zero_inflated_negativebinomial": ("count ~ age", "zero_inflated_negativebinomial", {}),
    "cumulative": ("n ~ age", "cumulative", {}),
    "categorical": ("arm ~ age", "categorical", {}),
    "logistic_normal": ("ilr ~ arm + (1|id)", "gaussian", {}),
    "dirichlet": ("ilr ~ age", "dirichlet", {}),
    "sgb": ("ilr ~ age", "sgb", {}),
    "sgb_given_a": ("ilr ~ age", "sgb", {"priors": {"a": 1.0}}),
    "own": ("real ~ age", OWN, {}),
}


def rows(seed=0, n=48):
    rng = np.random.default_rng(seed)
    age = 40 + rng.gamma(3, 4, n)
    time = rng.gamma(3, age / 150)
    amounts = np.hstack([100 * rng.dirichlet([3, 5, 8], n), rng.dirichlet([2, 2, 2], n)])
    return pd.DataFrame(amounts, columns=list("abcuvw")).assign(
        id=np.arange(n) // 4,
        day=np.arange(n) % 4,
        site=np.arange(n) // 16,
        age=age,
        dose=rng.random(n),
        sigma=rng.normal(-3, 1, n),
        arm=np.resize(["p", "q", "r"], n),
        n=rng.integers(1, 4, n),
        weight=rng.uniform(1, 5, n),
        real=rng.normal(age / 10),
        time=time,
        later=time + 0.5,
        status=np.resize(["none", "left", "right", "interval", "none"], n),
        died=rng.integers(2, size=n),
        share=rng.beta(2, 3, n),
        spent=time * (rng.random(n) < 0.7),
        count=rng.poisson(age / 30),
        wins=rng.binomial(6, 0.4, n),
        games=6,
    )


def results(m):
    """What must come back the same. Half of the new rows are of new groups."""
    new = rows(1)[::6].assign(id=lambda frame: 2 * frame["id"])
    return {
        "draws": m.draws.to_numpy(),
        "names": m.draws["parameter"].to_numpy().astype(str),
        "priors": np.array([f"{name} {prior}" for name, prior in m.priors.items()]),
        "fitted": m.predict().draws.to_numpy()[0, :2, ::6],
        "new": m.predict(new, random_seed=0).draws.to_numpy()[0],
        "predictive": m.predict(new, "predictive", random_seed=0).draws.to_numpy()[0],
        "log_likelihood": next(iter(mc.log_likelihood(m)["log_likelihood"].values())).to_numpy()[
            0, :2
        ],
    }


def main():
    from multilevelcoda_pymc.inference import recovery

    warnings.simplefilter("ignore")
    comps = [mc.complr(rows().assign(a=rows()["a"] * k), list("abc"), "id", 100) for k in (1, 1.1)]
    sampling = {"draws": 4, "tune": 30, "chains": 1, "random_seed": 1, "target_accept": 0.8}
    expected = {}
    for name, (formula, family, options) in MODELS.items():
        recovery.MAX_STORED_EFFECTS = 0 if name.startswith("on_demand") else 10**6
        fit, data = (mc.fit_imputations, comps) if name == "pooled" else (mc.fit, comps[0])
        fit(formula, data, family, progressbar=False, **sampling | options).save(
            FOLDER / f"{name}.h5"
        )
        found = results(mc.load(FOLDER / f"{name}.h5"))
        expected |= {f"{name}/{key}": values for key, values in found.items()}
        print(name, flush=True)
    np.savez_compressed(FOLDER / "expected.npz", **expected)


if __name__ == "__main__":
    main()

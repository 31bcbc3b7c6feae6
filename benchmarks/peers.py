"""The peers, both on nutpie: Bambi, and non-centred PyMC as a careful user would write it."""

import re

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from multilevelcoda_pymc.families.links import digamma


def fit_bambi(case, comp, seed, **sizes):
    """The posterior's population-level, SD and residual parameters."""
    import bambi

    formula = re.sub(
        r"\b[bw]ilr\b", lambda m: " + ".join(f"{m[0]}{k}" for k in range(1, 5)), case.formula
    )
    model = bambi.Model(formula, comp.data, family=case.family, link=case.link)
    idata = model.fit(
        inference_method="nutpie", chains=4, cores=2, random_seed=seed, progressbar=False, **sizes
    )
    posterior = idata["posterior"].to_dataset()
    return posterior[[name for name in posterior if "|" not in name or name.endswith("_sigma")]]


def fit_pymc(encoded, seed, **sizes):
    """The same. It is handed our design matrices, so that step is free for it."""
    data = encoded.main
    size = len(data.predictor.outcomes)
    fixed = data.predictor.linear.width
    x = data.matrices.x[1:fixed].T
    with pm.Model() as model:
        slopes = pm.Normal("slopes", 0, 5 / x.std(0)[:, None], shape=(fixed - 1, size))
        intercept = pm.StudentT("centred", nu=3, mu=[s.center for s in data.scales], sigma=2.5)
        pm.Deterministic("intercept", intercept - x.mean(0) @ slopes)
        eta = intercept + (x - x.mean(0)) @ slopes
        for k, block in enumerate(data.blocks):
            count = len(block.term.effects)
            effects = (
                pm.Normal(f"z{k}", shape=(block.levels, count)) @ _factor(f"group{k}", count).T
            )
            if block.ids is None:
                eta += block.columns.T @ effects
            elif count == size:
                eta += effects[block.codes]
            else:
                z = data.columns(block.term).T
                eta += (effects[block.codes] * z).sum(1, keepdims=True)
        _likelihood(encoded, eta if size > 1 else eta[:, 0])
    compiled = nutpie.compile_pymc_model(model)
    posterior = nutpie.sample(compiled, chains=4, cores=2, seed=seed, progress_bar=False, **sizes)[
        "posterior"
    ].to_dataset()
    return posterior[
        [name for name in posterior if not re.fullmatch(r"z\d+|centred|.*_root|.*__", name)]
    ]


def _factor(name, size):
    sd = pm.HalfStudentT(f"{name}_sd", nu=3, sigma=2.5, shape=size)
    if size == 1:
        return sd[:, None]
    root = pm.LKJCorr(f"{name}_root", n=size, eta=1)
    pm.Deterministic(f"{name}_cor", (root @ root.T)[np.tril_indices(size, -1)])
    return sd[:, None] * root


def _likelihood(encoded, eta):
    family = encoded.equation.family
    response = encoded.equation.response
    y = encoded.outcome.y
    if response.composition:
        shares, basis = (y / y.sum(0)).T, response.composition.contrasts
    match family.name:
        case "gaussian":
            pm.Normal("y", eta, pm.HalfStudentT("sigma", nu=3, sigma=2.5), observed=y[0])
        case "bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=y[0])
        case "zero_inflated_negativebinomial":
            psi, alpha = pm.Beta("psi", 1, 1), pm.LogNormal("alpha", 1, 2.5)
            pm.ZeroInflatedNegativeBinomial(
                "y", psi=psi, mu=pt.exp(eta), alpha=alpha, observed=y[0]
            )
        case "cox":
            hazard, cumulative = np.split(family.prepare(y, response).T, 2, axis=1)
            weights, seen = (
                pm.Dirichlet("baseline", np.ones(hazard.shape[1])),
                encoded.outcome.censoring == 0,
            )
            pm.Potential(
                "y",
                (pt.log(hazard[seen] @ weights) + eta[seen]).sum()
                - (cumulative @ weights * pt.exp(eta)).sum(),
            )
        case "logistic_normal":
            pm.MvNormal(
                "y", eta, chol=_factor("residual", basis.shape[1]), observed=np.log(shares) @ basis
            )
        case "dirichlet":
            mean = pt.special.softmax(eta @ basis.T, axis=1)
            pm.Dirichlet("y", pm.LogNormal("kappa", 3.4, 2.5) * mean, observed=shares)
        case "sgb":
            s = pm.LogNormal("s", np.log(0.6), 1, shape=len(basis))
            a = pm.Deterministic(
                "a", pm.LogNormal("kappa", np.log(0.4), 0.75) / pt.exp(pt.log(s).mean())
            )
            p = pm.Deterministic("p", 1 / (a * s) ** 2)
            log_z = pt.special.log_softmax(
                a * (np.log(shares) - eta @ basis.T) + digamma(p), axis=1
            )
            constant = (len(basis) - 1) * pt.log(a) + pt.gammaln(p.sum()) - pt.gammaln(p).sum()
            pm.Potential("y", len(shares) * constant + (log_z @ p).sum())

"""Our models of many parts as a careful user would write them: non-centred PyMC, on nutpie."""

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt


def fit_pymc(encoded, seed, **sizes):
    """The posterior of what our summary shows."""
    with pm.Model() as model:
        shown = (
            _community(encoded) if encoded.equation.response.composition else _horseshoe(encoded)
        )
    # Without smaller steps a horseshoe diverges.
    sizes |= {} if encoded.equation.response.composition else {"target_accept": 0.99}
    compiled = nutpie.compile_pymc_model(model, var_names=[x.name for x in shown])
    trace = nutpie.sample(compiled, chains=4, cores=2, seed=seed, progress_bar=False, **sizes)
    return trace["posterior"].to_dataset()[[x.name for x in shown]]


def _horseshoe(encoded):
    x = encoded.main.matrices.x[1:].T
    y = encoded.outcome.y[0]
    rows, parts = x.shape
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=y.std())
    scale = pm.HalfCauchy("scale", 5 / (parts - 5) * y.std() * np.sqrt(2 / rows))
    wide = scale * pm.HalfCauchy("local", 1, shape=parts)
    slab = pm.InverseGamma("slab", 2, 8 * y.var())
    raw = pm.Normal("z", shape=parts) * wide / pt.sqrt(1 + wide**2 / slab)
    intercept = pm.Normal("intercept", y.mean(), 2.5 * y.std())
    pm.Normal("y", intercept + x @ raw, sigma, observed=y)
    return [sigma, scale, intercept, pm.Deterministic("slopes", raw - raw.mean())]


def _community(encoded):
    y = encoded.outcome.y.T
    rows, parts = y.shape
    x = encoded.main.matrices.x[1]
    x = np.column_stack([np.ones(rows), (x - x.mean()) / x.std()])
    slopes = pm.ZeroSumNormal("slopes", 2.5, shape=(2, parts))
    group = encoded.main.groups[0]
    effects, shown = _noise("plot", group.levels, parts, group.term.low_rank.rank)
    shown.append(slopes)
    logs = x @ slopes + effects[group.codes]
    family = encoded.equation.family.name
    if family.startswith("logistic_normal"):
        residuals, spreads = _noise("row", rows, parts, encoded.equation.response.rank)
        logs += residuals
        shown += spreads
    mean = pt.special.softmax(logs, axis=1)
    if "dirichlet" not in family:
        pm.Multinomial("y", y.sum(1), mean, observed=y)
        return shown
    kappa = pm.LogNormal("kappa", 3.4, 2.5)
    if family == "dirichlet_multinomial":
        pm.DirichletMultinomial("y", y.sum(1), kappa * mean, observed=y)
        return [*shown, kappa]
    occurrence = pm.Normal("occurrence", 0, 2.5, shape=(2, parts))
    pm.Bernoulli("present", logit_p=x @ occurrence, observed=y > 0)
    shapes = kappa * mean
    present = shapes[y > 0]
    shares = (y / y.sum(1, keepdims=True))[y > 0]
    each = (present * np.log(shares) - pt.gammaln(present)).sum()
    none = -pt.softplus(x @ occurrence).sum(1)
    pm.Potential("y", each + (pt.gammaln((shapes * (y > 0)).sum(1)) - pt.log1mexp(none)).sum())
    return [*shown, kappa, occurrence]


def _noise(name, levels, parts, rank):
    own = pm.HalfStudentT(f"{name}_own", nu=3, sigma=2.5)
    shared = pm.HalfStudentT(f"{name}_shared", nu=3, sigma=2.5 / np.sqrt(rank))
    spreads = own * pt.exp(pm.ZeroSumNormal(f"{name}_ratios", 0.6, shape=parts))
    loadings = shared * pm.Normal(f"{name}_loadings", shape=(rank, parts))
    effects = pm.Normal(f"{name}_factors", shape=(levels, rank)) @ loadings
    effects += spreads * pm.Normal(f"{name}_z", shape=(levels, parts))
    whole = pm.Deterministic(f"{name}_sd", pt.sqrt(spreads**2 + (loadings**2).sum(0)))
    return effects, [own, shared, whole]

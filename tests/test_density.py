"""The native log-densities, against dense formulas and against the generative PyMC model."""

import warnings

import numpy as np
import pandas as pd
import pytensor
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.backends.native import recovery, rows, spool, statistics
from multilevelcoda_pymc.backends.native.density import Density
from multilevelcoda_pymc.backends.native.integration import integration
from multilevelcoda_pymc.backends.native.laplace import standardise
from multilevelcoda_pymc.backends.native.marginal import marginal_log_likelihood
from multilevelcoda_pymc.backends.native.statistics import sufficient_statistics
from multilevelcoda_pymc.model.generative import generative_model
from multilevelcoda_pymc.model.variables import posterior_dataset
from tests.communities import community, kept
from tests.internals import specified
from tests.support import draws_of, short_fit, slope

rng = np.random.default_rng(0)
GROUP = np.repeat(np.arange(30), np.tile([1, 2, 5], 10))
DATA = pd.DataFrame(rng.normal(size=(80, 4)), columns=["y", "y2", "x", "w"]).assign(
    g=GROUP, h=np.arange(80) % 6, count=rng.poisson(3, 80)
)


@pytest.mark.parametrize(("outcomes", "effects"), [(1, 1), (1, 3), (3, 1), (2, 2)])
@pytest.mark.parametrize("worth_splitting", [1, 1000])
def test_the_marginal_likelihood_is_the_dense_normal(
    outcomes, effects, worth_splitting, monkeypatch
):
    monkeypatch.setattr(statistics, "_WORTH_SPLITTING", worth_splitting)
    rng = np.random.default_rng(1)
    n = len(GROUP)
    x = rng.normal(size=(2, n))
    y = rng.normal(size=(outcomes, n))
    z = np.vstack([np.ones(n), rng.normal(size=(effects - 1, n))])
    noise, factor = (
        np.tril(rng.normal(size=(k, k))) * 0.4 + np.eye(k) for k in (outcomes, outcomes * effects)
    )
    coefficients = rng.normal(size=(outcomes, 2))
    loadings = np.kron(np.eye(outcomes), z.T) @ factor
    same = np.tile(GROUP[:, None] == GROUP, (outcomes, outcomes))
    covariance = loadings @ loadings.T * same + np.kron(noise @ noise.T, np.eye(n))
    dense = stats.multivariate_normal.logpdf(y.ravel(), (coefficients @ x).ravel(), covariance)
    data = sufficient_statistics(np.vstack([x, y]), np.ones(n), (z, GROUP, np.ones(30)))
    assert marginal_log_likelihood(data, coefficients, noise, factor) == pytest.approx(dense)


def study(rng, n=48):
    """Correlated, skewed covariates far from zero, with an outcome of every kind."""
    age = 40 + rng.gamma(3, 4, n)
    eta = (age - 52) / 15 + rng.normal(0, 0.5, n)
    time = rng.gamma(3, np.exp(eta) / 3)
    frame = pd.DataFrame(100 * rng.dirichlet([3, 5, 8], n), columns=["a", "b", "c"]).assign(
        age=age,
        light=rng.lognormal(5, 0.5, n),
        bmi=15 + age / 5 + rng.lognormal(0, 0.7, n),
        arm=rng.permutation(np.resize(["p", "q", "r"], n)),
        dose=rng.permutation(np.arange(n) % 4),
        g=rng.permutation(np.arange(n) % 5),
        h=rng.permutation(np.arange(n) % 4),
        n=rng.integers(1, 4, n),
        real=rng.normal(eta + 3),
        other=rng.normal(-eta),
        time=time,
        later=time + 0.5,
        died=rng.integers(2, size=n),
        status=np.resize(["none", "left", "right", "interval"], n),
        share=rng.beta(2, 3, n),
        count=rng.poisson(np.exp(eta + 0.5)),
        spent=time * (rng.random(n) < 0.7),
        level=rng.permutation(np.arange(n) % 4),
        wins=rng.binomial(6, 0.4, n),
        games=6,
    )
    return mc.complr(frame.assign(u=frame["a"] ** 2, v=frame["b"], w=frame["c"]), list("abc"))


OUTCOMES = [
    ("real", "gaussian", None),
    ("real", "gaussian", "log"),
    ("c(real, other)", "gaussian", None),
    ("censored(time, later, status)", "gaussian", None),
    ("real", "t", None),
    ("censored(time, event=died)", "lognormal", None),
    ("spent", "hurdle_lognormal", None),
    ("time", "gamma", None),
    ("time", "gamma_constant_rate", None),
    ("time", "weibull", None),
    ("censored(time, later, status)", "weibull", None),
    ("censored(time, later, status)", "cox", None),
    ("share", "beta", "probit"),
    ("died", "bernoulli", None),
    ("died", "bernoulli", "probit"),
    ("p(wins, games)", "binomial", "cloglog"),
    ("count", "poisson", None),
    ("count", "negativebinomial", None),
    ("count", "zero_inflated_poisson", None),
    ("count", "zero_inflated_negativebinomial", None),
    ("level", "cumulative", None),
    ("level", "categorical", None),
    ("ilr", "gaussian", None),
    ("ilr", "dirichlet", None),
    ("ilr", "sgb", None),
    ("spent", "hurdle_gamma", None),
    ("I(share * (spent > 0))", "hurdle_beta", None),
    ("I(level / 3)", "ordered_beta", None),
    ("count", "hurdle_poisson", None),
    ("count", "hurdle_negativebinomial", None),
    ("p(wins, games)", "beta_binomial", None),
]
POPULATION = [
    "age",
    "age * arm",
    "poly(bmi, 2)",
    "s(light, k=5)",
    "shares(u, v, w)",
    "offset(I(n / 3))",
    "mo(dose)",
]
GROUPS = ["1", "(1|g)", "(1 + age|g)", "(1 + bmi||g)", "(1|g) + (1|h)", "(shares(u, v, w)|h)"]
SECOND = {"t": "sigma", "hurdle_lognormal": "psi", "gamma": "alpha", "zero_inflated_poisson": "psi"}
OWN_PRIORS = [
    {},
    {"sd": mc.Prior("Uniform", lower=0, upper=3), "cor": mc.Prior("LKJCorr", eta=3)},
    {"age": mc.Prior("Uniform", lower=-1, upper=2), "bmi": 0.01},
]


def random_model(outcome, seed):
    rng = np.random.default_rng(seed)
    left, family, link = outcome
    terms = [*rng.choice(POPULATION, 2, replace=False), rng.choice(GROUPS)]
    formula = f"{left} ~ {' + '.join(terms)}"
    if family in SECOND:
        formula += f"; {SECOND[family]} ~ bmi + {rng.choice(GROUPS[:2])}"
    options = {"family": family, "link": link, "frequency_weights": rng.choice([None, "n"])}
    data = study(rng)
    names = {key.split("(")[0] for key in specified(formula, data, **options).priors}
    priors = {key: x for key, x in OWN_PRIORS[rng.integers(3)].items() if key in names}
    return specified(formula, data, priors=priors, **options)


def assert_same_density(model, seed=0):
    """The two log-densities, in the PyMC model's coordinates and with the same effects left out."""
    density = Density(model)
    standardise(density)
    position = np.random.default_rng(seed).normal(0, 0.7, density.size)
    (value,), (gradient,) = density.program().over(position[None])
    assert_allclose(gradient, slope(lambda x: density.program()(x)[0], position, 1e-5), atol=1e-5)

    generative = generative_model(model)
    steps = 1e-4 * np.eye(density.size)
    points = np.vstack([position, position + steps, position - steps])
    draws = posterior_dataset(model, density.values(points), 1).isel(chain=0)
    plans = filter(None, (integration(model.design, own) for own in model.encoded))
    draws = draws.drop_vars([plan.outer.term.variable for plan in plans if plan.outer])
    sampled = [rv for rv in generative.free_RVs if rv.name in draws]
    transforms = [generative.rvs_to_transforms[rv] for rv in sampled]
    free = [
        t.forward(rv, *rv.owner.inputs) if t else rv
        for t, rv in zip(transforms, sampled, strict=True)
    ]
    forward = pytensor.function(sampled, free, mode="FAST_COMPILE", on_unused_input="ignore")
    images = [
        forward(*(draws[rv.name].to_numpy()[k] for rv in sampled)) for k in range(len(points))
    ]
    up, down = np.split(
        np.array([np.hstack([x.ravel() for x in image]) for image in images[1:]]), 2
    )
    axes, stretches, _ = np.linalg.svd((up - down) / 2e-4)
    volume = np.log(stretches).sum() - np.log(density.units).sum()
    # Low ranks are sampled with their factors, which are normal given all that is reported.
    if (hidden := axes[:, len(stretches) :]).size:
        bends = (gradient - density.program().over(position + hidden.T)[1]) @ hidden
        value += gradient @ hidden @ np.linalg.solve(bends, gradient @ hidden) / 2
        value -= np.linalg.slogdet(bends / (2 * np.pi))[1] / 2

    logp = generative.compile_logp(mode=pytensor.compile.Mode("py", None))
    point = {generative.rvs_to_values[rv].name: x for rv, x in zip(sampled, images[0], strict=True)}
    left_out = [block for block in model.blocks if block.term.variable not in draws]
    if not left_out:
        assert value == pytest.approx(logp(point) + volume, abs=1e-4), model.design.formula
        return
    names = [generative.rvs_to_values[generative[block.term.variable]].name for block in left_out]
    ends = np.cumsum([block.term.size * block.levels for block in left_out])

    def at(z):
        pieces = zip(names, np.split(z, ends[:-1]), left_out, strict=True)
        return logp(point | {name: own.reshape(-1, block.levels) for name, own, block in pieces})

    # It is a quadratic in those effects, so its integral follows from its differences.
    axes = np.eye(ends[-1])
    centre = at(0 * axes[0])
    singles = np.array([at(a) for a in axes]) - centre
    precision = (
        singles + singles[:, None] + centre - np.array([[at(a + b) for a in axes] for b in axes])
    )
    pull = singles + np.diag(precision) / 2
    integral = centre + pull @ np.linalg.solve(precision, pull) / 2
    integral -= np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    assert value == pytest.approx(integral + volume, abs=1e-4), model.design.formula


@pytest.mark.parametrize(("number", "outcome"), list(enumerate(OUTCOMES)), ids=str)
def test_both_backends_have_the_same_density(number, outcome):
    for seed in (number, 100 + number):
        assert_same_density(random_model(outcome, seed), seed)


@pytest.mark.parametrize("family", ["cox", "weibull"])
@pytest.mark.parametrize(
    "formula",
    [
        "censored(later, event=died, entry=time) ~ tv(age) + strata(arm) + (1|g)",
        "censored(time, later, status, entry=I(time / 2)) ~ tv(ilr) + mo(dose)",
        "censored(time, event=level, censor=0) ~ age + strata(died) + (1|p|g)",
    ],
)
def test_the_same_for_cohorts(formula, family, monkeypatch):
    monkeypatch.setattr(rows, "_WORTH_A_BATCH", 10)
    assert_same_density(specified(formula, study(np.random.default_rng(1)), family=family))


def test_the_same_with_learned_scales_survey_weights_and_gaps():
    rng = np.random.default_rng(0)
    parts = [f"p{k}" for k in range(13)]
    wide = pd.DataFrame(rng.lognormal(size=(40, 13)), columns=parts).assign(
        y=rng.integers(2, size=40)
    )
    assert_same_density(specified("y ~ ilr", mc.complr(wide, parts, total=1), family="bernoulli"))
    assert_same_density(specified(f"y ~ {' + '.join(parts)}", wide[:30], family="bernoulli"))
    data = study(rng).data.assign(weight=rng.uniform(1, 5, 48))
    assert_same_density(specified("count ~ age + (1|g)", data, family="poisson", weights="weight"))
    gaps = data[["a", "b", "c", "age"]].assign(a=data["a"].mask(data["h"] == 0))
    comp = mc.complr(gaps, list("abc"), total=100, missing="keep")
    assert_same_density(specified("ilr ~ age", comp, family="sgb"))


@pytest.mark.parametrize("rank", ["full", 1])
@pytest.mark.parametrize(
    "family",
    ["multinomial", "dirichlet_multinomial", "logistic_normal_multinomial", "hurdle_dirichlet"],
)
def test_the_same_for_true_zeros(family, rank):
    comp = kept(community(16, 4, 4, depth=12)[0])
    formula = "ilr ~ water + (1|plot)" + "; psi ~ shade + (1|year)" * family.startswith("hurdle")
    assert_same_density(specified(formula, comp, family=family, rank=rank))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("ilr ~ age + (1 + age|g)", {"rank": 2}),
        ("real ~ ilr + age + (1|g)", {"priors": {"ilr": mc.Prior("Horseshoe")}}),
        ("died ~ ilr * age", {"priors": {"ilr": mc.Prior("Horseshoe")}, "family": "bernoulli"}),
        ("real ~ two_part(spent, a, b, by=g) + (1|g)", {}),
    ],
)
def test_the_same_for_low_ranks_horseshoes_and_two_parts(formula, options):
    assert_same_density(specified(formula, study(np.random.default_rng(2)), **options))


def diary(center):
    """With gaps, shuffled rows, and outcomes that are missing on different days."""
    rng = np.random.default_rng(0)
    frame = study(rng, 36).data.drop(columns=["ilr1", "ilr2"])
    frame["g"] = np.arange(36) % 4
    frame["site"] = frame["g"] // 2
    frame["day"] = (rng.choice([1, 1, 1, 2], (9, 4)).cumsum(0)).ravel()
    frame["clock"] = 2.5 * frame["day"] + rng.random(36)
    frame["trait"] = np.array([50, 41, 63, 58])[frame["g"]]
    frame["other"] = frame["other"].mask(rng.random(36) < 0.2)
    ids = ["site", "g"] if center == "nested" else "g"
    center = "latent" if center == "nested" else center
    return mc.complr(
        frame.sample(frac=1, random_state=0), list("abc"), ids, center=center, time="day"
    )


@pytest.mark.parametrize(
    ("formula", "family", "center"),
    [
        ("real ~ age + ar() + (1 + age|g)", "gaussian", "arithmetic"),
        ("time ~ s(age, k=4) + ar(clock) + (0|g)", "lognormal", "arithmetic"),
        ("ilr ~ age + ar() + (1|g)", "gaussian", "arithmetic"),
        ("real ~ age + ar() + (1|g) + (1|h); sigma ~ bmi", "gaussian", "arithmetic"),
        ("count ~ age + ar(clock) + (1|g)", "zero_inflated_poisson", "arithmetic"),
        ("ilr ~ ar() + (1|g)", "dirichlet", "arithmetic"),
        ("other ~ bilr + wilr + trait + age + (1|g)", "gaussian", "latent"),
        ("died ~ bilr + wilr * age + (1 + wilr1|g)", "bernoulli", "latent"),
        ("other ~ bilr_g + wilr + ar() + (1|site/g)", "gaussian", "nested"),
        ("other ~ lag(other) + wilr + lag(age) + trait + (1 + lag(other)|g)", "gaussian", "latent"),
        ("ilr ~ trait + (1|p|g); other ~ wilr + (1|p|g)", "gaussian", "arithmetic"),
        (
            "ilr ~ lag(ilr) + lag(real) + (1|p|g); real ~ lag(real) + wilr + (1|p|g)",
            "gaussian",
            "arithmetic",
        ),
        (
            "other ~ age + (1 + age|p|g); count ~ other + (1|p|g); level ~ ar() + (1|h)",
            ["gaussian", "negativebinomial", "cumulative"],
            "arithmetic",
        ),
        ("spent ~ age + (1|p|g); psi ~ (1|p|g)", "hurdle_lognormal", "arithmetic"),
    ],
)
def test_the_same_for_series_latent_means_and_joint_models(formula, family, center):
    with warnings.catch_warnings(action="ignore", category=mc.DataWarning):
        model = specified(formula, diary(center), family=family)
    assert_same_density(model)


def schools():
    """Unequal classes in schools, crossed with raters."""
    data = study(np.random.default_rng(4), 60).data
    room = np.sort(np.random.default_rng(0).permutation(np.arange(90) % 9)[:60])
    return data.assign(room=room, school=room // 2, town=room // 4, day=np.arange(60))


SEVERAL_GROUPINGS = [
    "real ~ age + (1|school/room)",
    "real ~ s(light, k=4) + (1 + age|town) + (1 + bmi|school)",
    "c(real, other) ~ age + (1|town) + (1|school) + (1|room)",
    "c(real, other) ~ (1 + age|arm) + (1|room)",
    "real ~ age + ar(day, by=room) + (1|school/room)",
]


@pytest.mark.parametrize(
    "formula",
    [
        *SEVERAL_GROUPINGS[:2],
        SEVERAL_GROUPINGS[4],
        "c(real, other) ~ (1|died) + (1|town) + (1|school)",
    ],
)
def test_the_same_with_nested_and_crossed_groups_integrated_out(formula):
    weights = None if "ar(" in formula else "n"
    model = specified(formula, schools(), frequency_weights=weights)
    assert Density(model).size < Density(model).space.start.size + 13
    assert_same_density(model)


@pytest.mark.parametrize("formula", SEVERAL_GROUPINGS[:1] + SEVERAL_GROUPINGS[2:4])
def test_effects_of_several_groupings_follow_their_joint_conditional_posterior(formula):
    m = short_fit(formula, schools(), draws=1000)
    arrays = m.arrays()
    (encoded,) = m.model.encoded
    outcomes = len(encoded.main.scales)
    blocks = encoded.main.groups
    # Each block's effects run over (outcomes, columns, levels), and the outcomes over rows.
    columns = [
        np.vstack(
            [z * (b.codes == np.arange(b.levels)[:, None]) for z in encoded.main.columns(b.term)]
        )
        for b in blocks
    ]
    design = np.hstack([np.kron(np.eye(outcomes), own.T) for own in columns])
    drawn = np.hstack([arrays.flat(b.term.variable).reshape(2000, -1) for b in blocks])
    residuals = (
        encoded.normal_response()[:, None] - arrays.coefficients[0] @ encoded.main.matrices.x
    )
    roots = [arrays.factor(b.term) for b in blocks]
    white = []
    for k, noise in enumerate(arrays.noise()):
        root = block_diag(
            *(np.kron(r[k], np.eye(b.levels)) for r, b in zip(roots, blocks, strict=True))
        )
        whiten = np.kron(np.linalg.inv(noise), np.eye(60))
        z = whiten @ design @ root
        precision = z.T @ z + np.eye(len(root))
        mean = np.linalg.solve(precision, z.T @ whiten @ residuals[:, k].ravel())
        white.append(np.linalg.cholesky(precision).T @ (np.linalg.solve(root, drawn[k]) - mean))
    assert_allclose(np.mean(white, axis=0), 0, atol=0.1)
    assert_allclose(np.cov(np.transpose(white)), np.eye(len(root)), atol=0.15)


def test_crossed_groups_with_hardly_any_noise_are_sampled_row_by_row():
    data = DATA.assign(y=np.sin(DATA["g"]) + DATA["h"] + 1e-6 * DATA["y"])
    m = short_fit("y ~ x + (1|g) + (1|h)", data)
    assert Density(m.model).size > 36
    assert_allclose(m.predict().summary()["mean"], data["y"], atol=1e-5)


def test_effects_kept_on_disk_are_those_kept_in_memory(monkeypatch, tmp_path):
    arguments = "count ~ x + (1 + x|g) + (1|h)", DATA, "poisson"
    plain = short_fit(*arguments)
    monkeypatch.setattr(spool, "MOST_IN_MEMORY", 0)
    spooled = short_fit(*arguments)
    assert not spooled.idata["posterior"]["group_effect"].to_numpy().flags.writeable
    spooled.save(tmp_path / "fit.nc")
    for m in (spooled, mc.load(tmp_path / "fit.nc")):
        assert m.idata["posterior"].to_dataset().equals(plain.idata["posterior"].to_dataset())
        assert_allclose(m.predict().draws, plain.predict().draws)


def test_recovered_effects_follow_their_conditional_posterior():
    m = short_fit("y ~ x + (1 + x + w|g)", DATA, draws=1000)
    arrays = m.arrays()
    (term,) = m.equation.effects
    rows = DATA[GROUP == 2]
    covariance = arrays.factor(term) @ arrays.factor(term).mT
    z = np.column_stack([np.ones(5), rows[["x", "w"]]])
    residual = rows["y"].to_numpy() - draws_of(m, "Intercept", "x") @ z[:, :2].T
    noise = draws_of(m, "sigma")[..., None] ** 2 * np.eye(5)
    gain = covariance @ z.T @ np.linalg.inv(z @ covariance @ z.T + noise)
    errors = arrays.effects(term, np.array([2])) - gain @ residual[..., None]
    white = np.linalg.solve(np.linalg.cholesky(covariance - gain @ z @ covariance), errors)[..., 0]
    assert_allclose(white.mean(0), 0, atol=0.08)
    assert_allclose(np.cov(white.T), np.eye(3), atol=0.1)


def test_effects_drawn_on_demand_are_the_stored_ones(monkeypatch, tmp_path):
    data = pd.DataFrame({"y": np.random.default_rng(4).normal(size=900), "g": np.arange(900) // 3})
    stored = short_fit("y ~ 1 + (1|g)", data)
    monkeypatch.setattr(recovery, "MAX_STORED_EFFECTS", 0)
    short_fit("y ~ 1 + (1|g)", data).save(tmp_path / "fit.nc")
    lazy = mc.load(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < stored.idata["posterior"][
        "group_effect"
    ].nbytes / 4
    for key in (
        {"group_effect_level": [299, 3, 130, 3]},
        {"chain": 1, "draw": slice(5, 50, 7)},
        {"draw": [4, 1]},
    ):
        assert_allclose(*(m.idata["posterior"]["group_effect"].isel(key) for m in (lazy, stored)))
    assert_allclose(lazy.predict().draws, stored.predict().draws)

"""`center="latent"`, and the reliability of observed means."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.support import (
    ABC,
    MOVE,
    PARTS,
    PEOPLE,
    assert_matches_study,
    assert_recovers,
    assert_same,
    draws_of,
    fit,
    shared_csv,
    short_fit,
)


@pytest.fixture(scope="module")
def people():
    """Three days each. Age confounds the between effect, and weekends the within one."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(600), 3)
    age = (40 + rng.gamma(4, 4, 600))[person]
    weekend = rng.random(1800) < 0.3
    means = 0.02 * (age[:, None] - 56) + rng.normal(0, 0.3, (600, 2))[person]
    within = 0.3 * (weekend[:, None] - 0.3) + rng.normal(0, 0.35, (1800, 2))
    eta = (
        means[:, 0]
        - 0.5 * within[:, 1]
        + 0.03 * (age - 56)
        + 0.4 * weekend
        + rng.normal(0, 0.3, 600)[person]
    )
    frame = pd.DataFrame(mc.simplex.ilr_inverse(means + within, total=1440), columns=ABC)
    return frame.assign(
        id=person,
        school=person // 15,
        age=age,
        weekend=weekend,
        true=means[:, 0],
        y=rng.normal(eta, 0.5),
        count=rng.poisson(np.exp(1 + eta)),
    )


FORMULA = "y ~ bilr + wilr + age + weekend + (1|id)"
TRUTH = {"bilr1": 1, "bilr2": 0, "wilr1": 0, "wilr2": -0.5, "age": 0.03}


@pytest.fixture(scope="module")
def latent(people):
    return fit(FORMULA, mc.complr(people, ABC, "id", center="latent"))


def test_the_papers_model_matches_lavaan():
    comp = mc.complr(shared_csv("data/mcompd.csv"), PARTS, "ID", 1440, center="latent")
    assert_matches_study(fit("Stress ~ bilr + wilr + (1|ID)", comp), "latent_mcompd", ("bilr",))


def test_the_between_effect_is_not_attenuated(people, latent):
    assert_recovers(latent, TRUTH)
    assert list(latent.summary().index) == [
        "Intercept",
        *list(TRUTH),
        "weekend[True]",
        "sd(Intercept|id)",
        "sigma",
    ]
    observed = fit(FORMULA, mc.complr(people, ABC, "id", center="geometric"))
    assert observed.summary().loc["bilr1", "upper"] < 0.85


def test_sampled_means_give_what_integrated_ones_do(people, latent):
    """A slope that is fixed at nothing takes the model off the integrated path."""
    comp = mc.complr(people, ABC, "id", center="latent")
    m = short_fit(
        f"{FORMULA} + (0 + wilr1|id)", comp, priors={"sd(wilr1|id)": 1e-6}, draws=1000, tune=300
    )
    assert_same(m.summary().loc[latent.summary().index], latent.summary())
    assert_same(m.predict().summary(), latent.predict().summary(), within=0.25)


def test_other_families_and_nested_levels(people):
    data = people[:900].copy()
    data[ABC] *= np.exp(np.random.default_rng(0).normal(0, 0.5, (20, 3)))[data["school"]]
    comp = mc.complr(data, ABC, ["school", "id"], 1440, center="latent", rescale=True)
    m = short_fit(
        "count ~ bilr + wilr + age + weekend + (1|school/id)", comp, "poisson", draws=500, tune=300
    )
    assert_recovers(m, {"bilr1_id": 1, "wilr2": -0.5, "age": 0.03})


def test_clusters_start_from_their_posterior_composition(people, latent):
    posterior = latent.reference_rows
    errors = [np.std(rows["bilr1"] - people["true"]) for rows in (posterior, latent.data)]
    assert errors[0] < 0.87 * errors[1]
    start = mc.simplex.ilr_inverse(posterior[["bilr1", "bilr2"]].to_numpy(), total=1440)
    step = (mc.simplex.ilr(start + np.array([10, -10, 0])) - mc.simplex.ilr(start)).mean(0)
    found = mc.reallocate(latent, {"move": {"a": 10, "b": -10}}, "clustermean", "between")
    assert_allclose(found.values[0], draws_of(latent, "bilr1", "bilr2") @ step)


def test_known_people_keep_their_latent_mean_and_new_ones_their_own(people, latent):
    rows = people[:6]
    assert_allclose(latent.predict(rows[::2]).draws, latent.predict().draws[..., :6:2])
    new = mc.complr(rows, ABC, "id", center="geometric").data
    x = np.column_stack([np.ones(6), new[[*TRUTH, "weekend"]]]).astype(float)
    found = latent.predict(rows.assign(id=rows["id"] + 1000), group_effects="zero").draws
    assert_allclose(
        found.to_numpy().reshape(-1, 6),
        draws_of(latent, "Intercept", *TRUTH, "weekend[True]") @ x.T,
    )


def test_days_without_an_outcome_still_inform_the_mean(people):
    gappy = people.assign(y=people["y"].mask(np.arange(1800) % 3 == 0))
    with pytest.warns(mc.DataWarning, match="Dropped 600"):
        m = fit(FORMULA, mc.complr(gappy, ABC, "id", center="latent"))
    assert len(m.data) == 1200
    assert m.idata["observed_data"]["latent_ilr_y"].shape == (1800, 2)
    assert_recovers(m, TRUTH)


def test_units_origins_and_orders_do_not_matter(people, latent):
    other = people.assign(age=12 * people["age"] + 1900).sample(frac=1, random_state=0)
    m = fit(FORMULA, mc.complr(other, ABC[::-1], "id", center="latent"))
    assert_same(*(mc.substitution(own, 10).summary().sort_values(MOVE) for own in (m, latent)))


def test_reliability_is_that_of_a_mean_of_three_days():
    data = mc.simulate(**PEOPLE | {"within": 0.3}, clusters=5000, days=3, random_seed=0).data
    assert_allclose(mc.complr(data, ABC, "ID").summary().reliability, 0.5, atol=0.03)


def test_what_latent_means_cannot_do_is_refused(people):
    comp = mc.complr(people, ABC, "id", center="latent")
    with pytest.raises(mc.FormulaError, match="linearly"):
        mc.build("y ~ poly(bilr, 2) + wilr + (1|id)", comp)
    with pytest.raises(mc.FormulaError, match="survey"):
        mc.build(FORMULA, comp, weights="age")
    with pytest.raises(mc.DataError, match="vary within id"):
        mc.build("y ~ bilr", mc.complr(people[::3], ABC, "id", center="latent"))
    with pytest.raises(mc.Error, match="Pass idvar"):
        mc.complr(people, ABC, center="latent")


def test_daily_causes_and_other_compositions_stay_out_of_the_mean():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(3000), 3)
    daily = rng.normal(size=9000)
    x = rng.normal(0, 0.5, 3000)[person] + daily
    means = rng.multivariate_normal([0, 0], [[0.09, 0.05], [0.05, 0.09]], 3000)[person]
    z = means + rng.multivariate_normal([0, 0], [[0.1, -0.05], [-0.05, 0.1]], 9000)
    z[:, 0] += 0.3 * daily
    frame = pd.DataFrame(
        np.hstack([mc.simplex.ilr_inverse(z[:, k, None]) for k in (0, 1)]), columns=list("pqrs")
    )
    frame = frame.assign(
        id=person, x=x, y=rng.normal(means @ [2, -1], 0.5) + rng.normal(0, 0.4, 3000)[person]
    )
    comp = mc.center(
        mc.complr(frame, {"a": ["p", "q"], "b": ["r", "s"]}, "id", center="latent"), "x"
    )
    for terms in ("x", "x_between + x_within"):
        m = short_fit(f"y ~ a_bilr + a_wilr + b_bilr + b_wilr + {terms} + (1|id)", comp)
        assert_recovers(m, {"a_bilr1": 2, "b_bilr1": -1})


def test_a_trend_is_not_taken_for_a_noisy_covariate():
    data = mc.simulate(**PEOPLE, clusters=40, days=[4, 9, 14], random_seed=0).data
    comp = mc.complr(data.eval("y = a / b + ID % 3"), ABC, "ID", center="latent", time="Time")
    priors = mc.build("y ~ bilr + Time + ar() + (1|ID)", comp).priors
    assert "(ilr1)~`Time within ID`" in priors

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.prediction import rows
from tests.internals import unsampled
from tests.support import PARTS, draws_of

FORMULA = "Stress ~ bilr + wilr + (1 + wilr1|ID)"


def linear(m, *args, **kwargs):
    return m.predict(*args, kind="linear", **kwargs).draws.to_numpy()[0]


def test_known_people_keep_their_fitted_means_and_effects(days, comp):
    m, chosen = unsampled(FORMULA, comp), [40, 3, 200]
    data, names = comp.data.iloc[chosen], m.summary().index[:9]
    u = (
        m.idata["posterior"]["group_effect"][0]
        .sel(group_effect_level=data["ID"].astype(str).tolist())
        .to_numpy()
    )
    fixed = draws_of(m, *names) @ data.assign(Intercept=1)[names].to_numpy().T
    new = days.iloc[chosen].assign(ID=lambda d: d["ID"].astype(str))
    assert_allclose(linear(m, new), fixed + u[:, 0] + u[:, 1] * data["wilr1"].to_numpy())
    assert_allclose(linear(m, new, group_effects="zero"), fixed)
    assert m.predict(new).summary()["row"].tolist() == new.index.tolist()


def test_without_ids_each_row_is_its_own_mean(days, comp):
    m = unsampled(FORMULA, comp)
    coefficients = draws_of(m, "Intercept", "bilr1", "bilr2", "bilr3", "bilr4")
    assert_allclose(
        linear(m, days[PARTS][:2]),
        coefficients[:, :1] + coefficients[:, 1:] @ mc.simplex.ilr(days[PARTS][:2]).T,
    )


def test_unseen_ids_get_distinct_reproducible_effects(days, monkeypatch):
    m, new = (
        unsampled("Stress ~ 1 + (1|ID)", days),
        pd.DataFrame({"ID": np.tile(np.arange(1000, 1500), 2)}),
    )
    first = linear(m, new, random_seed=1)
    assert_allclose(first[:, :500], first[:, 500:])
    standard = (first[:, :500] - draws_of(m, "Intercept")) / draws_of(m, "sd(Intercept|ID)")
    assert_allclose(standard.std(1), 1, atol=0.15)
    assert not np.allclose(first, linear(m, new, random_seed=2))
    monkeypatch.setattr(
        rows, "blocks", lambda count, *_: (slice(k, k + 7) for k in range(0, count, 7))
    )
    assert_allclose(first, linear(m, new, random_seed=1))


def test_bad_new_data(days):
    m = unsampled("Stress ~ sex + Age", days.assign(sex=np.where(days["Female"], "f", "m")))
    with pytest.raises(mc.DataError, match="sex has the level 'x'"):
        m.predict(pd.DataFrame({"sex": ["f", "x"], "Age": 30}))
    with pytest.raises(mc.DataError, match="'Age' is missing in row 1"):
        m.predict(pd.DataFrame({"sex": "f", "Age": [30, None]}))
    with pytest.raises(mc.DataError, match="no column 'Age'"):
        m.predict(pd.DataFrame({"sex": ["f"]}))


def test_integrating_groups_out_matches_the_closed_forms(days):
    m = unsampled("Stress ~ Female + (1 + Female|ID) + (1|Time)", days, family="poisson")
    a, b, r, c = draws_of(
        m, "sd(Intercept|ID)", "sd(Female|ID)", "cor(Intercept,Female|ID)", "sd(Intercept|Time)"
    ).T
    expected = np.exp(
        draws_of(m, "Intercept", "Female").sum(1) + (a**2 + b**2 + 2 * r * a * b + c**2) / 2
    )
    assert_allclose(mc.marginal_means(m, "Female", group_effects="integrate").values[1], expected)
    assert_allclose(
        m.predict(pd.DataFrame({"Female": [1]}), group_effects="integrate").draws.squeeze(),
        expected,
    )
    new = m.predict(pd.DataFrame({"Female": np.ones(20_000)}), "predictive", "integrate", 0).draws
    assert_allclose(new.mean("row").squeeze(), expected, rtol=0.2)
    probit = unsampled("Female ~ 1 + (1|Time)", days, family="bernoulli", link="probit")
    level, sd = draws_of(probit, "Intercept", "sd(Intercept|Time)").T
    assert_allclose(
        mc.marginal_means(probit, group_effects="integrate").values[0],
        special.ndtr(level / np.hypot(1, sd)),
    )


def test_marginal_means_and_contrasts(days):
    m = unsampled(
        "Stress ~ C(Female) * Time + f", days.assign(f=np.where(days["Age"] > 50, "old", "young"))
    )
    means, young = mc.marginal_means(m, "Female"), (days["Age"] <= 50).mean()
    time, coefficients = (
        days["Time"].mean(),
        draws_of(m, "Intercept", "Time", "f[young]", "C(Female)[1]", "C(Female)[1]:Time"),
    )
    assert_allclose(
        means.values, [[1, time, young, 0, 0], [1, time, young, 1, time]] @ coefficients.T
    )
    both = mc.marginal_means(m, {"Female": [0, 1], "Time": [2, 9]}).contrasts(reference=1)
    assert both.summary()[["contrast", "Time"]].to_numpy().tolist() == [["0 - 1", 2], ["0 - 1", 9]]
    assert_allclose(both.values, -(np.array([[1, 2], [1, 9]]) @ coefficients[:, 3:].T))


def test_compositional_outcomes_come_in_the_users_units(comp):
    m = unsampled("ilr ~ Female + (1|ID)", comp)
    means = mc.marginal_means(m, "Female")
    z = draws_of(m, *(f"ilr{k}~Intercept" for k in range(1, 5)))
    amounts = mc.simplex.ilr_inverse(z, total=1440)
    assert_allclose(means.draws.sel(Female=0)[0], amounts)
    assert_allclose(
        means.sum_parts({"bed": ["TST", "WAKE"]}).draws.sel(Female=0, part="bed")[0],
        amounts[:, :2].sum(1),
    )
    predicted = m.predict(pd.DataFrame({"Female": [0]}))
    assert_allclose(predicted.shares(PARTS[2:]).draws[0, :, 0], mc.simplex.closure(amounts[:, 2:]))
    assert_allclose(m.predict(kind="predictive").draws.sum("part"), 1440)
    assert_allclose(mc.pivot_coord(m).draws.sel(term="Intercept", part="TST").squeeze(), z[:, 0])
    noise = (
        np.random.default_rng(0).normal(size=(100_000, 4))
        @ m.arrays().factor(m.equation.effects[0])[0].T
    )
    integrated = m.predict(pd.DataFrame({"Female": [0]}), group_effects="integrate").draws[0, 0, 0]
    assert_allclose(integrated, mc.simplex.ilr_inverse(z[0] + noise, total=1440).mean(0), rtol=0.01)


@pytest.mark.filterwarnings("ignore")
def test_a_bambi_model_gives_bambis_own_predictions(days):
    import bambi

    days["sex"] = np.where(days["Female"], "f", "m")
    comp = mc.complr(days, PARTS[2:], "ID", 960, rescale=True)
    model = bambi.Model(
        "Stress ~ bilr1 + bilr2 + wilr1*sex + I(wilr2**2) + scale(Age) + (1 + wilr1|ID)",
        comp.data,
        family="poisson",
    )
    idata = model.fit(
        draws=50, tune=50, chains=1, inference_method="nutpie", random_seed=1, progressbar=False
    )
    people = comp.data.drop_duplicates("ID").assign(wilr1=0.0, wilr2=0.0)
    start = mc.simplex.ilr_inverse(people[["bilr1", "bilr2"]], total=960)
    shift = mc.simplex.ilr(start + np.array([5, 0, -5])) - mc.simplex.ilr(start)
    before, after = (
        model.predict(idata, data=rows, inplace=False)["posterior"]["mu"].to_numpy()
        for rows in (people, people.assign(wilr1=shift[:, 0], wilr2=shift[:, 1]))
    )
    surface = mc.from_bambi(model, idata, comp)
    ours = mc.substitution(surface, 5, "clustermean").draws.sel(
        level="within", from_part="SB", to_part="MVPA", delta=5
    )
    assert_allclose(ours, (after - before).mean(-1))
    assert_allclose(
        mc.pivot_coord(surface).draws.sel(level="between", part="MVPA"),
        idata["posterior"]["bilr1"],
        atol=1e-8,
    )

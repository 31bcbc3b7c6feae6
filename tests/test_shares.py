import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import assert_agrees, draws_of, fit, shared_csv, shared_json

rng = np.random.default_rng(0)
LAND = pd.DataFrame(
    rng.dirichlet([1, 1, 1], 200) * (rng.random((200, 3)) < [0.7, 0.7, 2]), columns=list("abc")
)
LAND = LAND.div(LAND.sum(axis=1), axis=0).assign(y=rng.poisson(3, 200), z=rng.normal(size=200))
SHARES = ["shares[a]", "shares[b]", "shares[c]"]


@pytest.mark.parametrize(
    ("file", "family", "key"),
    [
        ("gamma", "gamma_constant_rate", "constant_rate"),
        ("gamma", "gamma", "constant_shape"),
        ("valle_poisson", "poisson", None),
    ],
)
def test_posteriors_agree_with_maximum_likelihood(file, family, key):
    data, fits = (
        shared_csv(f"reference/sum_to_one/{file}.csv"),
        shared_json(f"reference/sum_to_one/{file}_fits.json"),
    )
    fits, (outcome, *parts) = fits[key] if key else fits, data.columns

    def table(name, key):
        return pd.DataFrame(
            {key: fits[name]["names"], "mean": fits[name]["estimate"], "sd": fits[name]["se"]}
        )

    def named(m):
        return m.summary().rename(
            lambda name: name.lower().removeprefix("shares[").removesuffix("]")
        )

    m = fit(f"{outcome} ~ shares({', '.join(parts[::-1])})", data, family)
    assert_agrees(named(m), table("sum_to_zero", "parameter"), "parameter")
    assert_agrees(
        named(fit(f"{outcome} ~ 0 + shares({', '.join(parts)})", data, family)),
        table("no_intercept", "parameter"),
        "parameter",
    )
    for part in parts:
        assert_agrees(
            mc.share_effects(m, part).summary(), table(f"drop_{part}", "part")[1:], "part"
        )


def test_coefficients_sum_to_zero_with_exchangeable_priors():
    m = unsampled("y ~ shares(a, b, c) * z", LAND, family="poisson")
    assert_allclose(draws_of(m, *SHARES).sum(1), 0, atol=1e-12)
    assert_allclose(draws_of(m, *(f"{name}:z" for name in SHARES)).sum(1), 0, atol=1e-12)
    other = unsampled("y ~ shares(c, a, b) * z", LAND, family="poisson")
    assert m.spec.priors["shares(a, b, c)"].args == pytest.approx(
        other.spec.priors["shares(c, a, b)"].args
    )


def test_substitution_allows_zeros():
    m = unsampled("y ~ shares(a, b, c)", LAND, family="poisson")
    with pytest.warns(mc.FeasibilityWarning):
        result = mc.substitution(m, 0.2, {"a": 0.2, "b": 0, "c": 0.8}, contrast="ratio")
    assert_allclose(
        result.draws.sel(from_part="a", to_part="b").squeeze(),
        np.exp(draws_of(m, *SHARES) @ [-0.2, 0.2, 0]),
    )
    assert result.summary().query("from_part == 'b'")["feasible"].eq(0).all()
    assert len(mc.plot_shares(m, "marginal").axes) == 3
    curve = mc.plot_shares(m, reference="a").axes[0].lines[0].get_ydata()
    assert curve[-1] == pytest.approx(np.exp(draws_of(m, "Intercept", "shares[b]").sum(1)).mean())

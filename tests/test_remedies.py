"""The remedy in each message, taken from its text where it is code, and run."""

import re

import numpy as np
import pandas as pd
import pytest

import multilevelcoda_pymc as mc
from tests.support import PARTS, analyze, assert_recovers, short_fit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def advice(pattern, call, *arguments, **options):
    """The part of the call's error that the pattern's group matches."""
    with pytest.raises(mc.Error) as caught:
        call(*arguments, **options)
    found = re.search(pattern, str(caught.value))
    assert found, caught.value
    return found[1]


@pytest.fixture
def rich(days):
    rng = np.random.default_rng(0)
    days = days.assign(
        died=rng.integers(2, size=len(days)),
        w=rng.integers(4, size=len(days)),
        code=rng.integers(20, size=len(days)).astype(str),
        **{"light PA": days["LPA"]},
    )
    return mc.complr(days, PARTS, "ID")


# A formula and family, the pattern that finds the remedy, and the formula that it goes into.
FORMULAS = [
    ("Stress ~ bilr", "gaussian", r"Add (\S+) to it", "Stress ~ bilr + {}"),
    ("Stress ~ bilr", "gaussian", r"or (\S+) if that", "Stress ~ bilr + {}"),
    ("Age ~ bilr", "gaussian", r"add (\S+)\.$", "Age ~ bilr + {}"),
    ("Stres ~ Age", "gaussian", r"Did you mean '(\w+)'", "{} ~ Age"),
    ("Stress ~ light PA", "gaussian", r"backticks: (`.*`)", "Stress ~ {}"),
    ("Stress ~ Age**2", "gaussian", r"write (.*)\.", "Stress ~ {}"),
    ("Stress ~ code", "gaussian", r"write (\S+) if", "Stress ~ {}"),
    ("Stress ~ TST + WAKE + MVPA + LPA + SB", "gaussian", r"Write (.*) instead", "Stress ~ {}"),
    ("Stress ~ abs(wilr)", "gaussian", r"Write (.*) or s", "Stress ~ {}"),
    ("Stress ~ abs(wilr)", "gaussian", r"or (s\(\w+\))", "Stress ~ {}"),
    ("Stress ~ abs(wilr)", "gaussian", r"coordinates: (.*)\.", "Stress ~ {}"),
    ("Stress ~ (1|ID) + (Time|ID)", "gaussian", r"with 0: (.*)\.", "Stress ~ {}"),
    ("Stress ~ Age + 1|ID", "gaussian", r"add it: y ~ (.*)\.", "Stress ~ {}"),
    ("censored(Time, died) ~ Age", "weibull", r"write (.*)\.", "{} ~ Age"),
    ("Stress ~ Age", "sgb", r"Write '(.*) ~", "{} ~ Age + (1|ID)"),
]


@pytest.mark.parametrize(("formula", "family", "pattern", "mended"), FORMULAS)
def test_formulas_in_messages_fit(rich, formula, family, pattern, mended):
    remedy = re.sub(r"\bx\b", "Time", advice(pattern, short_fit, formula, rich, family))
    assert short_fit(mended.format(remedy), rich, family).summary()["sd"].gt(0).all()


def test_start_and_stop_times_are_not_taken_for_an_interval():
    rng = np.random.default_rng(0)
    x, start = rng.normal(size=500), rng.uniform(40, 70, 500)
    time = rng.exponential(np.exp(1 + 0.5 * x))
    data = pd.DataFrame(
        {"x": x, "start": start, "stop": start + time.clip(max=5), "died": time < 5}
    )
    left = advice(
        r"Surv.*write (.*)\.",
        short_fit,
        "censored(start, stop, died) ~ x",
        data,
        "weibull",
    )
    assert_recovers(short_fit(f"{left} ~ x", data, "cox"), {"x": -0.5})


def test_subsets_in_messages_fit(rich):
    mask = advice(r"subset=(.*\))\. If", short_fit, "Age ~ bilr", rich)
    m = short_fit("Age ~ bilr", rich, subset=eval(mask, {"comp": rich}))
    assert len(m.data) == 40
    assert mc.substitution(m, 5).summary()["level"].eq("between").all()
    condition = advice(r'subset="(.*)"', short_fit, "Stress ~ Age", rich, weights="w")
    assert (
        len(short_fit("Stress ~ Age", rich, weights="w", subset=condition).data)
        == rich.data["w"].gt(0).sum()
    )


def test_totals_in_messages_are_accepted(days):
    awake = PARTS[2:]
    for total, pattern in [
        (None, r"Pass (.*) to keep"),
        (None, r"or (total=1) "),
        (1440, r"Pass (.*) to keep"),
        (1440, r"add (rescale=True)"),
    ]:
        options = eval(f"dict({advice(pattern, mc.complr, days, awake, total=total)})")
        assert len(mc.complr(days, awake, **{"total": total} | options).data) == len(days)
    hours = days.assign(TST=days["TST"] / 60)
    factor = advice(r"Multiply it by (\d+)", mc.complr, hours, PARTS, total=1440)
    assert mc.complr(hours.assign(TST=hours["TST"] * int(factor)), PARTS).total == 1440
    nested = days.eval("school = ID % 5")
    order = advice(r"first: (.*)\.", mc.complr, nested, PARTS, ["ID", "school"])
    assert "bilr1_school" in mc.complr(nested, PARTS, eval(order)).data


def test_imputation_advice_leads_to_a_composition(days):
    data = days.assign(
        WAKE=days["WAKE"].mask(days.index % 9 == 0), MVPA=days["MVPA"].mask(days["MVPA"] < 15, 0)
    )
    data.loc[2, PARTS] = np.nan
    code = advice(r"first: data = (.*)", mc.complr, data, PARTS)
    data = eval(re.sub("<.*>", "15", code), {"mc": mc, "data": data})
    code = advice(r"drop them with (.*\)), or", mc.complr, data, PARTS)
    assert (
        len(mc.complr(eval(code, {"data": data, "parts": PARTS}), PARTS, total=1440).data)
        == len(days) - 1
    )
    assert len(mc.complr(data, PARTS, total=1440, missing="keep").data) == len(days)


def test_advice_on_true_zeros_leads_to_a_fit():
    rng = np.random.default_rng(0)
    counts = rng.poisson(40, (200, 4)) * (rng.random((200, 4)) < [0.5, 0.5, 2, 2])
    sites = pd.DataFrame(counts, columns=list("abcd")).assign(
        total=counts.sum(1), x=rng.normal(size=200)
    )
    kept = eval(f"dict({advice(r'complr\((.*?)\)', mc.impute, sites, list('abcd'))})")
    family = advice(r'family="(\w+)"', mc.impute, sites, list("abcd"))
    m = short_fit("ilr ~ x", mc.complr(sites, list("abcd"), **kept), family)
    assert mc.marginal_means(m).summary()["mean"].sum() == pytest.approx(1)
    options = eval(f"dict({advice(r'pass (.*)\.$', mc.impute, sites, list('abcd'))})")
    assert mc.impute(sites, list("abcd"), **options)[list("abcd")].gt(0).all(axis=None)


@pytest.mark.parametrize(
    "values",
    [
        lambda t: pd.to_timedelta(t, "h"),
        lambda t: pd.Timestamp("2024-01-01") + pd.to_timedelta(t, "D"),
    ],
)
def test_conversions_of_times_give_numbers(days, values):
    data = days.assign(when=values(days["Time"]))
    code = advice(r"first: (.*) gives", short_fit, "Stress ~ when", data)
    converted = eval(code, {"data": data, "pandas": pd})
    assert np.corrcoef(converted, days["Time"])[0, 1] == pytest.approx(1)


def test_priors_in_messages_are_accepted(rich):
    formula, normal = "Stress ~ Time + (1 + Time|ID)", mc.Prior("Normal", mu=0, sigma=1)
    name = advice(r"Try (\w+)", short_fit, formula, rich, priors={"sigma": normal})
    code = advice(r"use (Prior.*)\.", short_fit, formula, rich, priors={"cor": normal})
    example = advice(r"distribution: (.*\))\. Got", short_fit, formula, rich, priors={"Time": "x"})
    priors = {
        "sigma": mc.Prior(name, sigma=1),
        "cor": eval(re.sub("<.*>", "2", code), {"Prior": mc.Prior}),
        "Time": eval(example),
    }
    assert short_fit(formula, rich, priors=priors).priors["cor(ID)"] == priors["cor"]


def test_analysis_advice_gives_a_result(rich, example_fit):
    move = advice(r"move: (.*)\.", mc.reallocate, example_fit, {})
    assert len(mc.reallocate(example_fit, eval(move)).summary()) == 2
    deltas = advice(r"delta=(.*)\.", mc.substitution, example_fit, [])
    assert len(mc.substitution(example_fit, eval(deltas)).summary()) == 1200
    bounds = advice(r"limit: (.*)\.", mc.optimal_composition, example_fit, bounds=[1])
    assert mc.optimal_composition(example_fit, bounds=eval(bounds)).composition["TST"] >= 420
    nested = short_fit("Stress ~ Age + (1|Female/ID)", rich)
    assert advice(r"Use (mc.kfold)", mc.loo, nested, "Female")
    assert np.isfinite(mc.kfold(nested, 2, "ID", progressbar=False).elpd)


def test_command_line_advice_is_in_its_own_words(days, tmp_path):
    days.to_csv(tmp_path / "d.csv")
    command = tmp_path / "d.csv", "--formula", "Stress ~ ilr", "--out", tmp_path / "r.html"
    for given, pattern in [([], r"Pass (--.*) to keep"), (["--total", 1440], r"add (--rescale)")]:
        remedy = re.search(pattern, analyze(*command, *given, parts=PARTS[2:]).output)[1]
        assert analyze(*command, *given, *remedy.split(), parts=PARTS[2:]).exit_code == 0

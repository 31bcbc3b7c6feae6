import json
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import multilevelcoda_pymc as mc
from tests.files import make_format_1, make_format_2
from tests.files.make_format_1 import OWN, results
from tests.internals import unsampled
from tests.support import PARTS, ROOT, draws_of


@pytest.fixture
def saved(comp, tmp_path):
    unsampled("Stress ~ bilr + wilr + (1|ID)", comp).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_new_process_gives_identical_results(example_fit, tmp_path):
    example_fit.save(tmp_path / "fit.nc")
    script = (
        "import multilevelcoda_pymc as mc; print(mc.substitution(mc.load('fit.nc'), 5, "
        "'clustermean').summary().to_csv())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert (
        done.stdout.strip()
        == mc.substitution(example_fit, 5, "clustermean").summary().to_csv().strip()
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (
            "Stress ~ bilr*`a/b` + poly(wilr, 2) + s(Age, by=`a/b`) + (1 + wilr1|ID); sigma ~ "
            "Female",
            "t",
        ),
        ("ilr ~ scale(Age) + (1|ID)", "sgb"),
        ("censored(Age, event=Female) ~ ilr + (0|ID)", "cox"),
        ("`a/b` ~ shares(TST, WAKE, SB) + (0|ID)", "cumulative"),
    ],
)
def test_everything_survives(days, tmp_path, formula, family):
    days["a/b"] = pd.Categorical.from_codes(days["ID"] % 3, ["Größe", "Group A", "1"], ordered=True)
    m = unsampled(
        formula, mc.complr(days.set_axis(days.index.astype(str)), PARTS, "ID"), family=family
    )
    mc.posterior_predictive(m)
    m.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    assert again.spec == m.spec
    assert again.idata.equals(m.idata)
    assert_frame_equal(again.data, m.data)
    assert_allclose(again.predict(days[:5]).draws, m.predict(days[:5]).draws)


def test_unused_columns_are_not_saved(saved):
    assert "Age" not in mc.load(saved).data


def test_format_1_still_opens():
    m, expected = (
        mc.load(ROOT / "tests/files/format_1.netcdf"),
        pd.read_csv(ROOT / "tests/files/format_1.csv"),
    )
    assert_allclose(
        mc.substitution(m, 5, "clustermean").summary()["mean"], expected["mean"], rtol=1e-8
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: f["posterior/sigma"].__setitem__((0, 0), 9.0), "checksum"),
        (lambda f: f.__delitem__("model_rows"), "damaged"),
        (lambda f: f.attrs.__setitem__("format_version", 3), "Upgrade"),
        (lambda f: f.attrs.__delitem__("format"), "not written by Fit.save"),
    ],
)
def test_files_are_checked(saved, damage, message):
    with h5py.File(saved, "r+") as file:
        damage(file)
    with pytest.raises(mc.FileError, match=message):
        mc.load(saved)


def test_truncated_and_absent_files(saved):
    saved.write_bytes(saved.read_bytes()[:5000])
    with pytest.raises(mc.FileError, match="damaged"):
        mc.load(saved)
    with pytest.raises(mc.FileError, match="no file"):
        mc.load(saved.with_name("other.nc"))


@pytest.mark.parametrize(
    ("folder", "name"),
    [(made.FOLDER, name) for made in (make_format_1, make_format_2) for name in made.MODELS],
    ids=lambda value: getattr(value, "name", value),
)
def test_every_kind_of_saved_fit_comes_back_the_same(folder, name, tmp_path):
    mc.register_family(OWN)
    old = mc.load(folder / f"{name}.h5")
    old.save(tmp_path / "fit.nc")
    again = mc.load(tmp_path / "fit.nc")
    assert again.spec == old.spec
    with np.load(folder / "expected.npz") as expected:
        for key, values in results(again).items():
            if values.dtype.kind == "U":
                assert values.tolist() == expected[f"{name}/{key}"].tolist()
            else:
                assert_allclose(
                    values, expected[f"{name}/{key}"], rtol=1e-7, atol=1e-9, err_msg=key
                )
    assert "beta" in mc.log_prior(again)["log_prior"]
    assert len(again.pymc_model.observed_RVs) == len(again.idata["observed_data"])


def test_a_format_1_intercept_keeps_its_prior_at_the_means():
    m = mc.load(make_format_1.FOLDER / "poisson.h5")
    draws = draws_of(m, "Intercept", "age")
    centred = np.column_stack([draws @ [1, m.data["age"].mean()], draws[:, 1]])
    means, spreads = ([m.priors[x].args[key] for x in m.priors] for key in ("mu", "sigma"))
    expected = stats.norm.logpdf(centred, means, spreads).sum(1)
    assert_allclose(mc.log_prior(m)["log_prior"]["beta"][0], expected)


def test_awkward_names_and_expressions_are_saved_as_text(days, tmp_path):
    days = days.assign(**{"a`b": days["Time"] + 1.0, "True": days["ID"] % 3, "it's": "x"})
    days.loc[days["Time"] > 5, "it's"] = "o'c\\lock"
    formula = (
        """Stress ~ I(-scale(-Age)**2) + `True` + I(`it's` == "o'c\\lock") + center(Time > 3)"""
    )
    m = unsampled(formula, days, frequency_weights="a`b")
    m.save(tmp_path / "fit.nc")
    assert_allclose(mc.load(tmp_path / "fit.nc").predict().draws, m.predict().draws)
    with h5py.File(tmp_path / "fit.nc") as file:
        (equation,) = json.loads(file.attrs["model"])["equations"]
    assert equation["response"]["weights"] == "`a``b`"

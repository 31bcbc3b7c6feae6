"""Write the fits that format_2/ lacks, and what they predict. Never rewrite a release's."""

import warnings
from pathlib import Path

import numpy as np

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.backends.native import recovery
from tests.files.make_format_1 import MODELS as FORMAT_1
from tests.files.make_format_1 import results, rows

FOLDER = Path(__file__).with_name("format_2")
KEPT = ["terms", "smooths", "on_demand", "cumulative", "own"]
MODELS = {name: FORMAT_1[name] for name in KEPT} | {
    "survey": ("real ~ wilr + (1|id)", "gaussian", {"weights": "weight", "strata": "site"}),
    "shares": ("real ~ shares(u, v, w) + (shares(u, v, w)|id)", "gaussian", {}),
    "cox": ("censored(time, event=died) ~ wilr", "cox", {}),
    "cohort": ("censored(later, event=died, entry=time) ~ tv(age) + strata(arm)", "cox", {}),
    "causes": ("censored(time, event=n, censor=1) ~ tv(age)", "weibull", {}),
    "sgb": ("ilr ~ age + (0|id)", "sgb", {}),
    "monotonic": ("real ~ mo(n) * age", "gaussian", {}),
    "series": ("real ~ ar(age) + (1|id)", "gaussian", {}),
    "latent_series": ("count ~ ar(day) + (1|id)", "poisson", {}),
    "latent_means": ("real ~ bilr + wilr + age + (1|id)", "gaussian", {}),
    "joint": ("ilr ~ lag(ilr, day) + (1|p|id); real ~ lag(real) + wilr + (1|p|id)", "gaussian", {}),
    "shrunken": ("died ~ bs(age, df=12)", "bernoulli", {}),
    "two_part": ("real ~ two_part(spent, u, v, by=id) + (1|id)", "gaussian", {}),
    "horseshoe": ("real ~ ilr + (0|id)", "gaussian", {"priors": {"ilr": mc.Prior("Horseshoe")}}),
    "low_rank": ("ilr ~ age + (1 + age|id)", "gaussian", {"rank": 1}),
    "hurdle_dirichlet": ("ilr ~ age + (1|id)", "hurdle_dirichlet", {}),
    "ordered_beta": ("share ~ age", "ordered_beta", {}),
}


def main():
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    expected = dict(np.load(FOLDER / "expected.npz"))
    for name, (formula, family, options) in MODELS.items():
        if (FOLDER / f"{name}.h5").exists():
            continue
        recovery.MAX_STORED_EFFECTS = 0 if name == "on_demand" else 10**6
        center = "latent" if name == "latent_means" else "arithmetic"
        comp = mc.complr(rows(), list("abc"), "id", 100, center=center)
        draws = 40 if name == "survey" else 4
        m = mc.fit(formula, comp, family, draws=draws, chains=1, random_seed=1, **options)
        m.save(FOLDER / f"{name}.h5")
        expected |= {f"{name}/{key}": values for key, values in results(m).items()}
    np.savez_compressed(FOLDER / "expected.npz", **expected)


if __name__ == "__main__":
    main()

"""The report's methods paragraph and references."""

from importlib.metadata import version

from multilevelcoda_pymc.inference.fitted import Fit
from multilevelcoda_pymc.prediction.surface import Surface

_REFERENCES = {
    "levels": (
        "Le, Dumuid, Stanford and Wiley. Bayesian multilevel compositional data analysis with "
        "the R package multilevelcoda."
    ),
    "sgb": (
        "Graf. Regression for compositions based on a generalization of the Dirichlet distribution."
    ),
    "shares": "Valle, Mintz and Brack (2024), on covariates that sum to one.",
    "nuts": "Hoffman and Gelman (2014). The No-U-Turn Sampler.",
}


def methods(m: Fit, surface: Surface, delta: float | None) -> tuple[str, list[str]]:
    """A paragraph to adapt for a paper, and what to cite."""
    spec, settings, sentences, cited = m.spec, m.spec.settings, [], ["nuts"]
    for recipe in surface.compositions:
        split = (
            ", split into between and within components around each "
            f"{' and '.join(recipe.idvars)}'s {recipe.center} mean"
            if recipe.idvars
            else ""
        )
        sentences.append(
            f"The parts {', '.join(recipe.parts)} were closed to {recipe.total:g} and expressed "
            f"as {recipe.transform} coordinates{split}."
        )
        cited.append("levels")
    if surface.shares:
        sentences.append("Covariates that sum to one were given coefficients that sum to zero.")
        cited.append("shares")
    cited += ["sgb"] if spec.family.startswith("sgb") else []
    sentences.append(
        f"We fitted the Bayesian model {m.formula} ({spec.family.replace('_', ' ')} family, "
        f"{spec.link} link) to {len(m.data):,} rows, with the priors listed above."
    )
    if surface.response.weights:
        sentences.append(
            "Rows had "
            f"{'frequency' if surface.response.frequency_weights else 'normalised survey'} weights."
        )
    pooled = f" for each of {spec.imputations} imputations" if spec.imputations > 1 else ""
    sentences.append(
        f"The posterior was sampled by the No-U-Turn Sampler, with {settings.chains} chains of "
        f"{settings.draws:,} draws after {settings.tune:,} of warm-up{pooled}."
    )
    if delta is not None:
        sentences.append(
            "Substitution effects were evaluated at the mean composition, with group effects at "
            "zero, numeric covariates at their means and factors averaged with their observed "
            "frequencies."
        )
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("multilevelcoda_pymc", "PyMC", "nutpie", "ArviZ")
    )
    sentences.append(
        "We report posterior means and equal-tailed 95% credible intervals. This report was made "
        f"with {packages}."
    )
    return " ".join(sentences), [text for key, text in _REFERENCES.items() if key in cited]

"""The report's methods paragraph and references. Every sentence is read from the fit."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

from multilevelcoda_pymc.backends.protocol import ATTACHED
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.grids import used_compositions
from multilevelcoda_pymc.prediction.surface import Surface

_COMPOSITIONS = (
    "Le, Dumuid, Stanford and Wiley (2025). Bayesian multilevel compositional data analysis with "
    "the R package multilevelcoda. Multivariate Behavioral Research. "
    "doi:10.1080/00273171.2025.2565598"
)
_LEVELS = "Le, Stanford, Dumuid and Wiley (2025). Psychological Methods. doi:10.1037/met0000750"
_SHARES = "Valle, Mintz and Brack (2024). Ecology, e4256. doi:10.1002/ecy.4256"
_NUTS = "Hoffman and Gelman (2014). The No-U-Turn Sampler. Journal of Machine Learning Research."


def fitted_compositions(surface: Surface) -> list[Coordinates]:
    """Those that the model has, on either side."""
    outcome = surface.response.composition
    return list(dict.fromkeys([*([outcome] if outcome else []), *used_compositions(surface)]))


def is_split(surface: Surface, recipe: Coordinates) -> bool:
    """Whether the model has this composition's between or within coordinates."""
    return any(surface.variables.intersection(recipe.columns(level)) for level in recipe.levels)


def methods(m: Fit, surface: Surface, analyses: Sequence[str]) -> list[str]:
    """A paragraph to adapt for a paper, then what to cite. `analyses` describe the results."""
    recipes = fitted_compositions(surface)
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("multilevelcoda_pymc", "PyMC", "nutpie", "ArviZ")
    )
    estimates = "posterior means and equal-tailed 95% credible intervals"
    if m.design.survey:
        estimates = "the means and equal-tailed 95% intervals of the adjusted draws"
    sentences = [
        *(_coordinates(surface, recipe) for recipe in recipes),
        *_model(m, surface),
        *analyses,
        f"We report {estimates}. This report was made with {packages}.",
    ]
    cited = {
        _COMPOSITIONS: bool(recipes),
        _LEVELS: any(is_split(surface, recipe) for recipe in recipes),
        surface.family.source: bool(surface.family.source),
        _SHARES: bool(surface.shares),
        _NUTS: True,
    }
    return [" ".join(sentences), *(text for text, is_used in cited.items() if is_used)]


def _coordinates(surface: Surface, recipe: Coordinates) -> str:
    sentence = (
        f"The parts {', '.join(recipe.parts)} were closed to {recipe.total:g} and expressed as "
        f"{recipe.transform} coordinates"
    )
    if not is_split(surface, recipe):
        return f"{sentence}."
    return (
        f"{sentence}, split into between and within components around each "
        f"{' and '.join(recipe.idvars)}'s {recipe.center} mean."
    )


def _model(m: Fit, surface: Surface) -> Iterator[str]:
    spec = m.spec
    settings = m.settings
    if surface.shares:
        yield "Covariates that sum to one were given coefficients that sum to zero."
    plain = f"{surface.family.name.replace('_', ' ')} family, {surface.link.name} link"
    family = surface.family.description or plain
    subset = f" with {spec.subset}" if spec.subset else ""
    yield (
        f"We fitted the Bayesian model {m.formula} ({family}) to {len(m.data):,} rows{subset}, "
        "with the priors listed above."
    )
    if surface.response.weights:
        kind = "frequency" if surface.response.frequency_weights else "survey"
        yield f"Rows had the {kind} weights {surface.response.weights}."
    each = ""
    if m.imputations > 1:
        each = f" for each of {m.imputations} imputations, which were pooled"

    chains = f"{settings.chains} chains of {settings.draws:,} draws"
    if settings.backend == ATTACHED:
        yield f"The analyst sampled this model, or an extension of it, with {chains}."
    else:
        yield (
            f"The posterior was sampled by the No-U-Turn Sampler, with {chains} after "
            f"{settings.tune:,} of warm-up{each}."
        )
    if survey := m.design.survey:
        yield (
            f"The draws were then mapped to the sandwich covariance of the design ({survey}), and "
            "widened as a t distribution."
        )

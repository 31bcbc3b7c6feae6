"""The report's methods paragraph and references. Every sentence is read from the fit."""

import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from multilevelcoda_pymc.backends.protocol import ATTACHED
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.parts import shortened
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.latent_learning import latent_compositions
from multilevelcoda_pymc.prediction.grids import used_compositions
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.terms.first_rows import FirstRows
from multilevelcoda_pymc.terms.series import Autoregression
from multilevelcoda_pymc.terms.tilts import Strata, TimeVarying

_COMPOSITIONS = (
    "Le F, Dumuid D, Stanford TE, Wiley JF (2025). Bayesian multilevel compositional data analysis "
    "with the R package multilevelcoda. Multivariate Behavioral Research. "
    "doi:10.1080/00273171.2025.2565598"
)
_LEVELS = (
    "Le F, Stanford TE, Dumuid D, Wiley JF (2025). Bayesian multilevel compositional data "
    "analysis: introduction, evaluation, and application. Psychological Methods. "
    "doi:10.1037/met0000750"
)
_SHARES = (
    "Valle D, Mintz J, Brack IV (2024). Estimation and interpretation problems and solutions when "
    "using proportion covariates in linear regression models. Ecology, e4256. doi:10.1002/ecy.4256"
)
_NUTS = (
    "Hoffman MD, Gelman A (2014). The No-U-Turn Sampler: adaptively setting path lengths in "
    "Hamiltonian Monte Carlo. Journal of Machine Learning Research 15, 1593–1623."
)
_PYMC = (
    "Abril-Pla O, Andreani V, Carroll C, et al. (2023). PyMC: a modern and comprehensive "
    "probabilistic programming framework in Python. PeerJ Computer Science 9, e1516. "
    "doi:10.7717/peerj-cs.1516"
)


def fitted_compositions(surface: Surface) -> list[Coordinates]:
    """Those that the model has, on either side."""
    outcome = surface.response.composition
    return list(dict.fromkeys([*([outcome] if outcome else []), *used_compositions(surface)]))


def is_split(surface: Surface, recipe: Coordinates) -> bool:
    """Whether the model has this composition's between or within coordinates."""
    return any(surface.variables.intersection(recipe.columns(level)) for level in recipe.levels)


def methods(m: Fit, surfaces: Sequence[Surface], analyses: Sequence[str]) -> tuple[str, list[str]]:
    """A paragraph to adapt for a paper, and what it cites. `analyses` describe the results."""
    recipes = list(
        dict.fromkeys(x for own in surfaces for x in fitted_compositions(own) if not x.lag_means)
    )
    split = [recipe for recipe in recipes if any(is_split(own, recipe) for own in surfaces)]
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("multilevelcoda_pymc", "PyMC", "nutpie", "ArviZ")
    )
    estimates = "posterior means and equal-tailed 95% credible intervals"
    if m.design.survey:
        estimates = "the means and equal-tailed 95% intervals of the adjusted draws"
    sentences = [
        *(_coordinates(m, recipe, recipe in split) for recipe in recipes),
        *_model(m, surfaces),
        *analyses,
        f"We report {estimates}. We used {packages} (Abril-Pla et al., 2023).",
    ]
    cited = {
        _COMPOSITIONS: bool(recipes),
        _LEVELS: bool(split),
        **{own.family.source: bool(own.family.source) for own in surfaces},
        _SHARES: any(terms.whole.sums_to_one for own in surfaces for terms in own.shares),
        _NUTS: True,
        _PYMC: True,
    }
    return " ".join(sentences), sorted(text for text, is_used in cited.items() if is_used)


def _coordinates(m: Fit, recipe: Coordinates, has_levels: bool) -> str:
    sentence = (
        f"The parts {shortened(recipe.parts)} were closed to {recipe.total:g} and expressed as "
        f"{recipe.transform} coordinates (Le, Dumuid et al., 2025)"
    )
    if not has_levels:
        return f"{sentence}."
    center = "latent" if recipe in latent_compositions(m.model.design) else recipe.center
    return (
        f"{sentence}, split into between and within components around each "
        f"{' and '.join(recipe.idvars)}'s {center} mean (Le, Stanford et al., 2025)."
    )


def _model(m: Fit, surfaces: Sequence[Surface]) -> Iterator[str]:
    spec = m.spec
    settings = m.settings
    surface = surfaces[0]
    for terms in dict.fromkeys(terms for own in surfaces for terms in own.shares):
        yield terms.whole.description
        for ids in {own.ids for own in terms.levels}:
            yield f"These were split into each {':'.join(ids)}'s means and departures from them."
    family = "; ".join(
        (
            own.family.description
            or f"{own.family.name.replace('_', ' ')} family, {own.link.name} link"
        )
        + re.sub(r"^(\w+).*? \((\d+)\).*", r"; \1, \2", own.family.source)
        for own in (surfaces[:1] if m.design.is_competing else surfaces)
    )
    subset = f" with {spec.subset}" if spec.subset else ""
    yield (
        f"We fitted the Bayesian model {m.formula} ({family}) to {len(m.data):,} rows{subset}, "
        "with the priors listed in the appendix."
    )
    yield from _sequences(m)
    yield from dict.fromkeys(text for own in m.design.equations for text in _follow_up(own))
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
            f"The posterior was sampled by the No-U-Turn Sampler (Hoffman and Gelman, 2014), with "
            f"{chains} after {settings.tune:,} of warm-up{each}."
        )
    if survey := m.design.survey:
        yield (
            f"The draws were then mapped to the sandwich covariance of the design ({survey}), and "
            "widened as a t distribution."
        )


def _follow_up(equation: Equation) -> Iterator[str]:
    response = equation.response
    if response.entry:
        yield f"Each row was at risk from {response.entry} to {response.values[0]}."
    if response.cause and equation.name == response.cause:
        yield f"Each cause in {response.event} had its own hazard, for which the others censored."
    for term in equation.tilt.terms[1:] if equation.tilt else ():
        if isinstance(term, Strata):
            yield f"Each level of {term.name} had its own baseline hazard."
        elif isinstance(term, TimeVarying):
            yield f"The coefficients of {term.name} changed smoothly with time."


def _sequences(m: Fit) -> Iterator[str]:
    design = m.model.design
    for equation in design.equations:
        name = equation.response.name
        if equation.is_implied:
            yield (
                "Latent means were estimated jointly, from a multilevel normal model of the "
                "coordinates on the other covariates."
            )
        elif equation.has(Autoregression) and design.timeline:
            kind = (
                "The residuals" if equation.residual_series else "A latent series in the predictor"
            )
            time = design.timeline.time
            yield f"{kind} of {name} followed a first-order autoregression in {time}."
        elif equation.has(FirstRows):
            yield (
                f"The lag of {name} was centred on its latent mean, and rows with no previous "
                "value had their own variance and within-cluster slopes."
            )

"""The JSON that describes a saved fit, in format 2.

Expressions are formula text. Terms and factors name their `kind`, and declare their own fields.
"""

from functools import reduce
from operator import or_

import msgspec
import numpy as np

from multilevelcoda_pymc.backends.protocol import Settings
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.columns.timeline import Timeline
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.errors import FileError
from multilevelcoda_pymc.families.fingerprint import fingerprint
from multilevelcoda_pymc.families.links import LINKS
from multilevelcoda_pymc.families.registry import find_family
from multilevelcoda_pymc.formula.syntax import MAX_DEPTH, Node, parse_expression
from multilevelcoda_pymc.model.design import Design, LatentMean, Survey
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.model.model import Specification
from multilevelcoda_pymc.priors.specs import PriorSpec
from multilevelcoda_pymc.terms.registry import FACTORS, TERMS

type Json = dict[str, Json] | list[Json] | str | float | bool | None


class SavedPredictor(msgspec.Struct):
    parameter: str
    terms: list  # of any of the registered kinds
    ungrouped: tuple[tuple[str, ...], ...] = ()


class SavedEquation(msgspec.Struct):
    response: Response
    family: str
    link: str
    predictors: list[SavedPredictor]
    name: str = ""
    fingerprint: tuple[float, ...] = ()  # tells users' families of one name apart
    is_implied: bool = False


class SavedFit(msgspec.Struct):
    formula: str
    equations: list[SavedEquation]
    compositions: tuple[Coordinates, ...]
    priors: dict[str, PriorSpec]
    own_priors: tuple[str, ...]
    sampling: Settings
    dropped_rows: int
    survey: Survey | None = None
    subset: str = ""
    separated: tuple[str, ...] = ()
    imputations: int = 1
    timeline: Timeline | None = None
    latent_means: tuple[LatentMean, ...] = ()
    left_out: tuple[str, ...] = ()
    flow: Flow = Flow()


def to_json(spec: Specification, settings: Settings, imputations: int) -> str:
    design = spec.design
    equations = [
        SavedEquation(
            own.response,
            own.family.name,
            own.link.name,
            [SavedPredictor(p.parameter, list(p.terms), p.ungrouped) for p in own.predictors],
            own.name,
            fingerprint(own.family, own.link.name),
            own.is_implied,
        )
        for own in design.equations
    ]
    saved = SavedFit(
        design.formula,
        equations,
        design.compositions,
        spec.priors,
        spec.own_priors,
        settings,
        spec.dropped_rows,
        design.survey,
        spec.subset,
        spec.separated,
        imputations,
        design.timeline,
        design.latent_means,
        spec.left_out,
        spec.flow,
    )
    return msgspec.json.encode(saved, enc_hook=_expression_text).decode()


def from_json(document: Json) -> tuple[Specification, Settings, int]:
    saved = msgspec.convert(document, SavedFit, dec_hook=_decoded)
    equations = tuple(map(_equation, saved.equations))
    design = Design(
        saved.formula,
        equations,
        saved.compositions,
        saved.survey,
        saved.timeline,
        saved.latent_means,
    )
    spec = Specification(
        design,
        saved.priors,
        saved.own_priors,
        saved.dropped_rows,
        saved.subset,
        saved.separated,
        saved.left_out,
        saved.flow,
    )
    return spec, saved.sampling, saved.imputations


def _equation(saved: SavedEquation) -> Equation:
    family = find_family(saved.family)
    found = fingerprint(family, saved.link) if saved.fingerprint else ()
    if len(found) != len(saved.fingerprint) or not np.allclose(found, saved.fingerprint, rtol=1e-6):
        raise FileError(
            f"The file was fitted with another family named {saved.family!r} than the one now "
            "registered. Pass its own to mc.register_family first."
        )
    kinds = reduce(or_, TERMS)
    predictors = tuple(
        Predictor(
            own.parameter,
            tuple(msgspec.convert(term, kinds, dec_hook=_decoded) for term in own.terms),
            own.ungrouped,
        )
        for own in saved.predictors
    )
    return Equation(
        saved.response, family, LINKS[saved.link], predictors, saved.name, saved.is_implied
    )


def _expression_text(node: object) -> str:
    if not isinstance(node, Node):
        raise NotImplementedError
    return str(node)


def _decoded(kind: type, value: object) -> object:
    if kind is Node:  # Freezing a transform nests it deeper than it was written.
        return parse_expression(str(value), extra_depth=4 * MAX_DEPTH)
    return msgspec.convert(value, reduce(or_, FACTORS), dec_hook=_decoded)

"""Everything about a fit except its data and its draws, in a form that can be saved as JSON."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.families.family import Family, PriorSpec
from multilevelcoda_pymc.families.fingerprint import fingerprint
from multilevelcoda_pymc.families.links import LINKS
from multilevelcoda_pymc.families.registry import find_family, variant
from multilevelcoda_pymc.formula.bind import Expectations, bind, formula_text
from multilevelcoda_pymc.formula.design import Design
from multilevelcoda_pymc.formula.response import read_outcome
from multilevelcoda_pymc.formula.selection import Selection
from multilevelcoda_pymc.inference.nuts import Settings
from multilevelcoda_pymc.model.centres import centred
from multilevelcoda_pymc.model.clustering import check_clusters
from multilevelcoda_pymc.model.layout import Layout
from multilevelcoda_pymc.model.priors import resolve
from multilevelcoda_pymc.model.problem import Problem, pose
from multilevelcoda_pymc.model.separation import separated_columns


class Specification(msgspec.Struct, frozen=True):
    design: Design
    family: str
    link: str
    priors: dict[str, PriorSpec]
    own_priors: tuple[str, ...]  # the names of those that the user set
    settings: Settings
    dropped_rows: int
    imputations: int = 1  # how many fits' chains were pooled

    subset: str = ""  # the condition that chose the rows
    separated: tuple[str, ...] = ()  # the columns that the likelihood does not bound
    family_fingerprint: tuple[float, ...] = ()  # tells users' families of one name apart

    def layout(self, family: str | Family | None = None) -> Layout:
        """With the given family, or else the one registered under its name."""
        record = family if isinstance(family, Family) else find_family(self.family)
        return Layout(self.design, record, LINKS[self.link])


def specify(
    formula: Any,
    data: Any,
    settings: Settings,
    family: str | Family = "gaussian",
    link: str | None = None,
    priors: Mapping[str, Any] | None = None,
    selection: Selection | None = None,
) -> tuple[Specification, Problem]:
    """Check a user's model against their data. Nothing is compiled or sampled."""
    if not isinstance(priors, Mapping | None):
        raise Error("priors must be a dict, such as {'bilr': mc.Prior('Normal', mu=0, sigma=1)}.")
    record, priors = find_family(family), priors or {}
    link = record.links[0] if link is None else link
    check_choice("link", link, record.links)
    scalars = [p.name for p in record.parameters if p.labels is None and not record.derived]
    expected = Expectations(record.outcome, (record.parent, *scalars), bool(record.log_partial))
    selection = selection or Selection()
    design, rows, dropped = bind(formula_text(formula), data, expected, selection)
    record = variant(record, design.response, priors)
    if record.is_normal and record.is_vector and (len(design.predictors) > 1 or link != "identity"):
        raise Error(
            "Several normal outcomes take the identity link and one formula. Fit them singly."
        )
    if record.freeze:
        design = replace(
            design, response=record.freeze(design.response, read_outcome(design.response, rows))
        )
    problem = pose(Layout(design, record, LINKS[link]), rows)
    check_clusters(problem)
    problem, specs, own = with_priors(problem, priors)
    spec = Specification(
        problem.layout.design,
        record.name,
        link,
        specs,
        tuple(own),
        settings,
        dropped,
        subset=selection.subset if isinstance(selection.subset, str) else "",
        separated=separated_columns(problem),
        family_fingerprint=fingerprint(record, link),
    )
    return spec, problem


def with_priors(
    problem: Problem, given: Mapping[str, Any]
) -> tuple[Problem, dict[str, PriorSpec], list[str]]:
    """The problem centred for its priors, those priors, and the names of the user's own."""
    problem = centred(problem)
    specs, own = resolve(problem, given)
    defaults = resolve(problem, {})[0] if own else specs
    if replaced := [name for name in own if specs[name] != defaults[name]]:
        problem = centred(problem, replaced)
        specs, own = resolve(problem, given)
    return problem, specs, own

"""From a user's arguments to a checked model. Nothing is compiled or sampled."""

from collections.abc import Mapping
from dataclasses import replace

from multilevelcoda_pymc.columns.selection import Selection
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.links import LINKS
from multilevelcoda_pymc.families.registry import find_family
from multilevelcoda_pymc.model.binding import Data, Formula, bind, formula_text
from multilevelcoda_pymc.model.clustering import check_clusters
from multilevelcoda_pymc.model.encoded import encode
from multilevelcoda_pymc.model.model import Model, Specification
from multilevelcoda_pymc.model.separation import separated_columns
from multilevelcoda_pymc.priors.specs import GivenPriors


def specify(
    formula: Formula,
    data: Data,
    family: str | Family = "gaussian",
    link: str | None = None,
    priors: GivenPriors | None = None,
    selection: Selection | None = None,
) -> Model:
    model = bound(formula, data, family, link, priors, selection)
    encoded = [encode(model.design, own, model.rows, is_new=True) for own in model.design.equations]
    model = Model(model.spec, model.rows, encoded)
    check_clusters(model)
    model = model.given(priors or {})
    return Model(replace(model.spec, separated=separated_columns(model)), model.rows, model.encoded)


def bound(
    formula: Formula,
    data: Data,
    family: str | Family,
    link: str | None,
    priors: GivenPriors | None,
    selection: Selection | None,
) -> Model:
    """The equations and their rows, with no priors yet. The rows are not yet encoded."""
    if not isinstance(priors, Mapping | None):
        raise Error("priors must be a dict, such as {'bilr': mc.Prior('Normal', mu=0, sigma=1)}.")
    record = find_family(family)
    link = record.links[0] if link is None else link
    check_choice("link", link, record.links)
    selection = selection or Selection()
    record = record.form_with(priors or ())
    design, rows, dropped = bind(formula_text(formula), data, record, LINKS[link], selection)
    subset = selection.subset if isinstance(selection.subset, str) else ""
    return Model(Specification(design, {}, dropped_rows=dropped, subset=subset), rows)

"""From a user's arguments to a checked model. Nothing is compiled or sampled."""

from collections.abc import Collection, Mapping, Sequence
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
from multilevelcoda_pymc.model.ranks import Rank
from multilevelcoda_pymc.model.separation import separated_columns
from multilevelcoda_pymc.model.statements import Kind
from multilevelcoda_pymc.priors.horseshoe import wanted_horseshoes
from multilevelcoda_pymc.priors.specs import GivenPriors

type Families = str | Family | Sequence[str | Family]
type Links = str | Sequence[str | None] | None


def chosen_kinds(family: Families, link: Links, parameters: Collection[str]) -> list[Kind]:
    """Each family with its link, in the form that has any of these parameters."""
    families: list = list(family) if isinstance(family, list | tuple) else [family]
    links: list = list(link) if isinstance(link, list | tuple) else [link]
    count = max(len(families), len(links))
    if not {len(families), len(links)} <= {1, count}:
        raise Error("Give one family and one link, or as many of each as there are outcomes.")
    kinds = []
    for k in range(count):
        record = find_family(families[k % len(families)])
        name = links[k % len(links)]
        name = record.links[0] if name is None else name
        check_choice("link", name, record.links)
        kinds.append((record.form_with(parameters), LINKS[name]))
    return kinds


def specify(
    formula: Formula,
    data: Data,
    family: Families = "gaussian",
    link: Links = None,
    priors: GivenPriors | None = None,
    selection: Selection | None = None,
    rank: Rank = None,
) -> Model:
    model = bound(formula, data, family, link, priors, selection, rank)
    encoded = [encode(model.design, own, model.rows, is_new=True) for own in model.design.equations]
    model = Model(model.spec, model.rows, encoded)
    check_clusters(model)
    model = model.given(priors or {})
    return Model(replace(model.spec, separated=separated_columns(model)), model.rows, model.encoded)


def bound(
    formula: Formula,
    data: Data,
    family: Families,
    link: Links,
    priors: GivenPriors | None,
    selection: Selection | None,
    rank: Rank,
) -> Model:
    """The equations and their rows, with no priors yet. The rows are not yet encoded."""
    if not isinstance(priors, Mapping | None):
        raise Error("priors must be a dict, such as {'bilr': mc.Prior('Normal', mu=0, sigma=1)}.")
    kinds = chosen_kinds(family, link, priors or ())
    selection = selection or Selection()
    horseshoes = wanted_horseshoes(priors or {})
    design, rows, dropped, flow = bind(
        formula_text(formula), data, kinds, selection, rank, horseshoes
    )
    subset = selection.subset if isinstance(selection.subset, str) else ""
    return Model(Specification(design, {}, dropped_rows=dropped, subset=subset, flow=flow), rows)

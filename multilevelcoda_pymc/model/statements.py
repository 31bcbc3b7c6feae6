"""Sorting a model's formulas into equations, each with its family."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from multilevelcoda_pymc.columns.response import Response, parse_response
from multilevelcoda_pymc.data.coordinates import Coordinates, keywords
from multilevelcoda_pymc.errors import Error, listing, nearest
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.families.links import Link
from multilevelcoda_pymc.formula.algebra import Side, expand
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.terms.term import equation_variable

type Kind = tuple[Family, Link]


@dataclass
class Statement:
    """An equation as it was written. `rights` has each parameter's formula, the main one first."""

    response: Response
    rights: dict[str, Node]
    family: Family
    link: Link
    name: str = ""
    is_implied: bool = False
    # For each parameter, the levels that have a horseshoe, with any expected count of effects.
    sparse: dict[str, dict[str, tuple[Coordinates, float | None]]] = field(default_factory=dict)

    def sides(self) -> dict[str, Side]:
        sides = {parameter: expand(right) for parameter, right in self.rights.items()}
        main = sides[self.family.parent]
        for parameter in (own.name for own in self.family.parameters if own.pilot):
            sides.setdefault(parameter, Side(main.intercept, list(main.terms)))
        return sides

    def names(self) -> Iterator[Node]:
        """The columns and keywords among its predictors."""
        factors = (factor for side in self.sides().values() for factor in side.factors())
        return (name for factor in factors for name in factor.names())

    @property
    def has_normal_residuals(self) -> bool:
        family = self.family
        is_normal = family.is_normal or (family.models_logs and not family.atoms)
        return is_normal and self.link.name == "identity" and not self.response.is_censored

    @property
    def outcomes(self) -> set[str]:
        """The columns that it models."""
        return {name.text for node in self.response.values for name in node.names()}


def statements(
    pairs: Sequence[tuple[Node, Node]],
    kinds: Sequence[Kind],
    recipes: Sequence[Coordinates],
    columns: Collection[str] | None,
) -> list[Statement]:
    """A left side starts an equation, unless it names a parameter of the one before.

    One kind serves all. Given the data's `columns`, a name that is neither is refused.
    """
    found: list[Statement] = []
    for left, right in pairs:
        response = parse_response(left, recipes)
        if found and left.kind == "name" and not response.composition:
            family = found[-1].family
            is_parameter = left.text in (family.parent, *(p.name for p in family.parameters))
            if is_parameter or (columns is not None and left.text not in columns):
                _add_parameter(found[-1], left, right)
                continue
        family, link = kinds[min(len(found), len(kinds) - 1)]
        statement = Statement(response, {family.parent: right}, family, link)
        if any(statement.outcomes & other.outcomes for other in found):
            raise MisplacedError(left.start, f"{left} has two formulas. Keep one.")
        found.append(statement)
    if len(kinds) not in (1, len(found)):
        names = listing(own.response.name for own in found)
        raise Error(
            f"Give one family and link, or one for each outcome ({names}), not {len(kinds)}."
        )
    for statement in found if found[1:] else ():
        statement.name = statement.response.name
    return found


def set_horseshoes(
    statement: Statement, recipes: Sequence[Coordinates], wanted: Mapping[str, float | None]
) -> None:
    """`wanted` has names as priors do: 'ilr' for main formulas, or 'psi~ilr'."""
    words = keywords(recipes)
    levels = {word: recipe for recipe in recipes for word in recipe.keywords()}
    for parameter in statement.sides() if wanted else ():
        is_main = parameter == statement.family.parent
        owner = statement.name if is_main else equation_variable(statement.name, parameter)
        chosen = statement.sparse[parameter] = {}
        for name, expected in sorted(wanted.items(), key=lambda item: "~" in item[0]):
            whose, _, word = name.rpartition("~")
            if word in words and (whose == owner or (is_main and not whose)):
                covered = (own for own in levels if set(words[own]) <= set(words[word]))
                chosen |= {own: (levels[own], expected) for own in covered}


def _add_parameter(statement: Statement, name: Node, right: Node) -> None:
    family = statement.family
    scalars = [p.name for p in family.parameters if p.pilot or not (p.labels or family.derived)]
    free = [parameter for parameter in scalars if parameter not in statement.rights]
    if name.text not in free:
        message = f"{name} cannot be given a formula here, as an outcome or a parameter."
        raise MisplacedError(name.start, f"{message} {nearest(name, free)}")
    statement.rights[name.text] = right

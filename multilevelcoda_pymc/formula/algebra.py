"""The algebra of a right-hand side: `a*b` to `a + b + a:b`, with bar terms set aside."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product

from multilevelcoda_pymc.formula.levels import by_level
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, whole_number

MAX_TERMS = 1000
MANY_PARTS = (
    " For many parts, pass priors={'ilr': mc.Prior('Horseshoe')}, or the same for its level."
)

type Factors = tuple[Node, ...]


@dataclass
class Side:
    """The terms of a right-hand side, or of the part of a bar term before its bar."""

    intercept: bool = True
    terms: list[Factors] = field(default_factory=list)
    offsets: list[Node] = field(default_factory=list)
    bars: list["Bar"] = field(default_factory=list)
    series: list[Node] = field(default_factory=list)  # calls of ar
    varying: list[Factors] = field(default_factory=list)  # the terms that were inside tv

    @property
    def strata(self) -> Node | None:
        """One call of `strata`, with the arguments of all."""
        calls = [factor for term in self.terms for factor in term if factor.calls("strata")]
        crossed = dict.fromkeys(arg for call in calls for arg in call.args)
        return calls[0].with_args(*crossed) if calls else None

    def factors(self) -> Iterator[Node]:
        """Of its terms, offsets and bar terms."""
        yield from (factor for term in self.terms for factor in term)
        yield from self.offsets
        yield from (factor for bar in self.bars for factor in bar.effects.factors())


@dataclass
class Bar:
    """`(effects | ids)`, where several ids mean their combinations."""

    effects: Side
    ids: tuple[str, ...]
    correlated: bool
    start: int
    key: str = ""  # the p of `(1 | p | id)`

    @property
    def is_empty(self) -> bool:
        """`(0 | ids)` says that there are no group effects, on purpose."""
        return not (self.effects.intercept or self.effects.terms)


def expand(node: Node) -> Side:
    """Sort a right-hand side into its intercept, terms, offsets and bar terms."""
    side = Side()
    for item in node.args if node.kind == "sum" else (node,):
        removed = item.kind == "negate"
        inner = item.args[0] if removed else item
        if inner.kind == "number" and inner.text in ("0", "1"):
            side.intercept = (inner.text == "1") != removed
        elif item.kind == "paren" and _is_bar(item.args[0]):
            side.bars += _bars(item.args[0])
        elif item.calls("ar"):
            side.series.append(item)
        elif item.calls("tv"):
            side.varying = _added(side.varying, item.arguments("x")["x"])
            side.terms = _distinct([*side.terms, *side.varying], item)
        elif item.calls("offset"):
            side.offsets.append(item.arguments("x")["x"])
        else:
            side.terms = _added(side.terms, item)
    if strata := side.strata:
        others = (term for term in side.terms if term[1:] or not term[0].calls("strata"))
        side.terms = [*others, (strata,)]
    varying = set(map(_identity, side.varying))
    side.varying = [term for term in side.terms if _identity(term) in varying]
    side.terms.sort(key=len)
    return side


def _is_bar(node: Node) -> bool:
    return node.kind == "operator" and node.text in ("|", "||")


def _bars(bar: Node) -> list[Bar]:
    left = bar.args[0]
    key = ""
    if _is_bar(left):
        if left.args[1].kind not in ("name", "number") or "||" in (left.text, bar.text):
            message = "To correlate effects across formulas, write one word between bars: (1|p|ID)."
            raise MisplacedError(left.start, message)
        key = left.args[1].text
        left = left.args[0]
    effects = expand(left)
    groupings = _products(bar.args[1].rewritten(_without_factor))
    if effects.bars or effects.offsets or effects.series or effects.varying or effects.strata:
        raise MisplacedError(bar.start, "Put 1 or some predictors before the bar: (1 + x | ID).")
    for factor in (factor for grouping in groupings for factor in grouping):
        if factor.kind != "name":
            raise MisplacedError(factor.start, "After the bar, name an id column: (1 | ID).")
    return [
        Bar(effects, tuple(factor.text for factor in grouping), bar.text == "|", bar.start, key)
        for grouping in groupings
    ]


def _without_factor(node: Node) -> Node:
    """An id is a factor anyway."""
    is_wrapped = node.calls("factor", "as.factor", "C") and len(node.args) == 1
    return node.args[0] if is_wrapped else node


def _products(node: Node) -> list[Factors]:
    if node.kind in ("name", "call"):
        return [(factor,) for factor in by_level(node)]
    if node.kind == "paren" and not _is_bar(node.args[0]):
        return _products(node.args[0])
    if node.kind == "sum":
        terms: list[Factors] = []
        for item in node.args:
            terms = _added(terms, item)
        return terms
    if node.kind == "operator" and node.text in ("**", "^"):
        terms = base = _products(node.args[0])
        if len(base) == 1:
            raise MisplacedError(node.start, f"For a power of a column, write I({node}).")
        for _ in range(whole_number(node.args[1], 1, 10) - 1):
            terms = _distinct([*terms, *_interactions(terms, base, node)], node)
        return terms
    if node.kind == "operator" and node.text in (":", "*", "/"):
        left, right = map(_products, node.args)
        if node.text == "/":
            outer = tuple(factor for term in left for factor in term)
            return _distinct([*left, *_interactions([outer], right, node)], node)
        margins = [*left, *right] if node.text == "*" else []
        return _distinct([*margins, *_interactions(left, right, node)], node)
    if _is_bar(node) or node.kind == "paren":
        message = "Put each group term in its own parentheses and add it: y ~ x + (1 | ID)."
        raise MisplacedError(node.start, message)
    raise MisplacedError(node.start, f"{node} is not a term. Arithmetic goes inside I(...).")


def _added(terms: list[Factors], item: Node) -> list[Factors]:
    if item.kind != "negate":
        return _distinct([*terms, *_products(item)], item)
    removed = {_identity(term) for term in _products(item.args[0])}
    return [term for term in terms if _identity(term) not in removed]


def _interactions(left: list[Factors], right: list[Factors], place: Node) -> list[Factors]:
    check_term_count(len(left) * len(right) // 10, place)
    return [tuple({str(f): f for f in a + b}.values()) for a, b in product(left, right)]


def _identity(term: Factors) -> frozenset[str]:
    return frozenset(map(str, term))


def _distinct(terms: Iterable[Factors], place: Node) -> list[Factors]:
    unique: dict[frozenset[str], Factors] = {}
    for term in terms:
        unique.setdefault(_identity(term), term)
    check_term_count(len(unique), place)
    return list(unique.values())


def check_term_count(count: int, place: Node) -> None:
    """Refuse a formula that expands beyond any real model."""
    if count > MAX_TERMS:
        message = f"The formula expands to over {MAX_TERMS:,} columns. Use fewer terms or levels."
        raise MisplacedError(place.start, message + MANY_PARTS * ("ilr" in str(place)))

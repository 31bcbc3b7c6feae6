"""From a right-hand side to products of frozen factors: coordinates, levels and contrasts."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from math import prod

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import FUNCTIONS, evaluate, frozen
from multilevelcoda_pymc.columns.timeline import Timeline
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.errors import nearest
from multilevelcoda_pymc.formula.algebra import Factors, Side, check_term_count
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.priors.shapes import Shapes
from multilevelcoda_pymc.terms.factors import Factor, Indicators, Number, Product, Source
from multilevelcoda_pymc.terms.log_parts import LogParts

_CURVE_OPTIONS = {"poly": ("degree",), "s": ("by", "k"), "bs": ("df", "degree")}
_LINEAR = ("I", "center", "scale", "standardize")

# Which categorical factors of a term appear, and for each whether all its levels are coded.
type _Coding = dict[str, bool]


# Products' factors, each with the name that the user knows it by.
type Named = list[tuple[str, Factors]]


@dataclass
class Learner:
    """What the terms of one model share while they are learnt from the same rows."""

    source: Source
    keywords: Mapping[str, Sequence[str]]
    factor_kinds: Sequence[type[Factor]]
    straight_parts: Sequence[Callable[[str, Factors, "Learner"], Named | None]]
    reserved: Collection[str] = ()  # the names of other parameters
    timeline: Timeline | None = None
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)  # typed, as `source` has them
    # The lags of modelled outcomes, if the equation has its own; and where any is absent.
    outcome_lags: Collection[str] = ()
    first_column: str = ""
    shapes: Shapes | None = None  # that the hazard can take, while its tilt is learnt
    events: Array = field(default_factory=lambda: np.zeros(0))  # and each row's weight as an event
    # The levels that have a horseshoe in this predictor, with any expected count of effects.
    sparse: Mapping[str, tuple[Coordinates, float | None]] = field(default_factory=dict)
    _learnt: dict[str, Factor] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)

    def on(self, rows: pd.DataFrame) -> "Learner":
        """For an equation with these rows."""
        source = Source(columns_of(rows), self.source.frame)
        return replace(self, source=source, rows=rows, _learnt={})

    def numbered(self, stem: str) -> str:
        """A new name for a posterior variable."""
        self._counts[stem] += 1
        return stem if self._counts[stem] == 1 else f"{stem}_{self._counts[stem]}"

    def expanded(self, side: Side) -> Named:
        """With a product for each coordinate of a level."""
        return [
            (_name(factors), single)
            for factors in self._per_level(side.terms)
            for single in self._per_coordinate(factors)
        ]

    def linear_products(self, side: Side) -> tuple[Product, ...]:
        return tuple(own for own in self.population_products(side) if not own.is_sparse)

    def population_products(self, side: Side) -> tuple[Product, ...]:
        named: Named = []
        for name, factors in self.expanded(side):
            claims = (straight_part(name, factors, self) for straight_part in self.straight_parts)
            named += next(filter(None, claims), [(name, factors)])
        return self.coded(named, side.intercept)

    def factor(self, node: Node) -> Factor:
        """Categories come with every level coded."""
        if str(node) not in self._learnt:
            self._learnt[str(node)] = self._learn(node)
        return self._learnt[str(node)]

    def coded(self, named: Named, intercept: bool) -> tuple[Product, ...]:
        """Products whose categories span only what earlier ones have not."""
        products = [Product("Intercept")] if intercept else []
        spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
        width = 0
        for name, nodes in sorted(named, key=lambda item: len(item[1])):
            factors = {str(node): self.factor(node) for node in nodes}
            width += prod(len(f.labels) for f in factors.values() if not f.is_sparse)
            check_term_count(width, nodes[0])
            for coding in _codings(factors, spanned):
                kept = [
                    factor.only(slice(0 if coding[key] else 1, None))
                    if isinstance(factor, Indicators)
                    else factor
                    for key, factor in factors.items()
                    if key in coding or not isinstance(factor, Indicators)
                ]
                products.append(Product(name, tuple(kept)))
        return tuple(products)

    def _learn(self, node: Node) -> Factor:
        if node.kind == "name" and node.text in self.sparse:
            return LogParts.of(node, self.sparse[node.text][0], self.source.columns)
        for kind in self.factor_kinds:
            if node.calls(*kind.calls):
                return kind.learn(node, self.source)
        if node.calls("ar"):
            raise MisplacedError(node.start, "ar must stand alone: y ~ x + ar(time) + (1|ID).")
        if node.calls("tv"):
            raise MisplacedError(node.start, "tv goes around a whole term: tv(x), or tv(x:z).")
        if node.kind == "call" and not node.calls(*FUNCTIONS):
            known = [*FUNCTIONS, *(call for kind in self.factor_kinds for call in kind.calls)]
            hint = nearest(node.text, known)
            raise MisplacedError(node.start, f"Formulas cannot call {node.text!r} here. {hint}")
        fixed = frozen(node, self.source.columns)
        value = evaluate(fixed, self.source.columns)
        if isinstance(value, pd.Categorical):
            return Indicators.of(node, self.source.columns, node)
        if value.ndim == 0:
            raise MisplacedError(node.start, f"{node} uses no column. Remove it.")
        return Number((fixed,), (str(node),))

    def _per_level(self, terms: list[Factors]) -> list[Factors]:
        """With nested ids, a term of `bilr` once for each of bilr_school, bilr_child, …"""
        for word, names in self.keywords.items():
            if levels := [other for other, own in self.keywords.items() if set(own) < set(names)]:
                split = (
                    tuple(_renamed(f, {word: level}) for f in t) for t in terms for level in levels
                )
                terms = list({_name(term): term for term in split}.values())
        return terms

    def _per_coordinate(self, term: Factors) -> list[Factors]:
        options = [self._alternatives(factor) for factor in term]
        check_term_count(prod(map(len, options)), term[0])
        return list(product(*options))

    def _alternatives(self, factor: Node) -> list[Node]:
        """A factor that mentions `bilr`, once for each of bilr1, bilr2, …"""
        if factor.kind == "name" and factor.text in self.sparse:
            return [factor]
        words = list(dict.fromkeys(n.text for n in factor.names() if n.text in self.keywords))
        if len({len(self.keywords[word]) for word in words}) > 1:
            raise MisplacedError(factor.start, "These coordinates differ in number. Name each.")
        options = [
            _renamed(factor, dict(zip(words, names, strict=True)))
            for names in zip(*(self.keywords[word] for word in words), strict=True)
        ]
        if len(options) < 2:
            return options or [factor]
        if factor.calls("poly", "s", "bs") and self._degree(_curve_input(factor)) == 1:
            # One curve in all coordinates, so that it does not depend on the partition.
            inputs = tuple(map(_curve_input, options))
            together = Node("list", str(_curve_input(factor)), inputs, factor.start)
            return [factor.rewritten(lambda n: together if n == _curve_input(factor) else n)]
        if str(factor) in (f"I({words[0]}**2)", f"I({words[0]}^2)"):
            names = [Node("name", name, (), factor.start) for name in self.keywords[words[0]]]
            products = (Node("operator", "*", pair) for pair in combinations(names, 2))
            return [*options, *(factor.with_args(node) for node in products)]
        if self._degree(factor) > 1:
            raise MisplacedError(
                factor.start,
                f"{factor} bends each coordinate on its own, so its results would depend on the "
                f"order of the parts. Write poly({words[0]}, 2) or s({words[0]}), or name single "
                f"coordinates: {options[0]}.",
            )
        return options

    def _degree(self, node: Node) -> int:
        """0 without whole levels, 1 if linear in them, and more otherwise."""
        if node.kind == "name":
            return int(node.text in self.keywords)
        degrees = [self._degree(arg) for arg in node.args]
        if node.kind == "operator" and node.text in ("*", "/"):
            return degrees[0] + degrees[1] * (1 if node.text == "*" else 2)
        is_linear = node.kind in ("sum", "negate", "paren", "keyword") or node.calls(*_LINEAR)
        return max(degrees, default=0) * (1 if is_linear else 2)


def _curve_input(call: Node) -> Node:
    """The x of `poly`, `s` or `bs`."""
    return call.arguments("x", *_CURVE_OPTIONS[call.text])["x"]


def _codings(factors: dict[str, Factor], spanned: set[frozenset[str]]) -> list[_Coding]:
    categorical = [key for key, value in factors.items() if isinstance(value, Indicators)]
    continuous = frozenset(factors) - set(categorical)
    codings: list[_Coding] = []
    for size in range(len(categorical) + 1):
        for subset in combinations(categorical, size):
            if continuous.union(subset) not in spanned:
                spanned.add(continuous.union(subset))
                _absorb(codings, dict.fromkeys(subset, False))
    return codings


def _absorb(codings: list[_Coding], new: _Coding) -> None:
    """A term plus that term times a factor's contrasts is the term times all of its levels."""
    for key in (key for key, full in new.items() if not full):
        rest = {other: full for other, full in new.items() if other != key}
        if rest in codings:
            codings.remove(rest)
            return _absorb(codings, new | {key: True})
    return codings.append(new)


def _renamed(factor: Node, names: dict[str, str]) -> Node:
    return factor.rewritten(
        lambda n: n.with_text(names.get(n.text, n.text)) if n.kind == "name" else n
    )


def _name(term: Factors) -> str:
    return ":".join(map(str, term))

"""From a right-hand side's terms to a `Predictor`: coordinates, contrasts, smooths and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from math import prod

from msgspec.structs import replace

from multilevelcoda_pymc.formula.design import UNCORRELATED, Grouping, Predictor, Term, labels_of
from multilevelcoda_pymc.formula.encodings import Encoding, Indicators, Shares
from multilevelcoda_pymc.formula.expressions import Columns, frozen
from multilevelcoda_pymc.formula.factors import learn, wiggles
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.formula.terms import Bar, Product, Side, check_term_count

MAX_GROUP_EFFECTS = 60
_CURVE_OPTIONS = {"poly": ("degree",), "s": ("by", "k"), "bs": ("df", "degree")}
_LINEAR = ("I", "center", "scale", "standardize")

# Which categorical factors of a term appear, and for each whether all its levels are coded.
type _Coding = dict[str, bool]


@dataclass
class PredictorBuilder:
    """Builds the predictors of one model from the same columns."""

    columns: Columns
    keywords: Mapping[str, Sequence[str]]
    _learnt: dict[str, Encoding] = field(default_factory=dict)

    def build(self, side: Side, parameter: str, outcomes: tuple[str, ...]) -> Predictor:
        named: list[tuple[str, Product]] = []
        smooths: list[Term] = []
        for term in self._per_level(side.terms):
            for single in self._per_coordinate(term):
                if len(single) == 1 and single[0].calls("s"):
                    linear, penalised = self._smooth(single[0], str(term[0]))
                    named += linear
                    smooths += penalised
                else:
                    named.append((_name(term), single))
        return Predictor(
            parameter,
            outcomes,
            self._coded(named, side.intercept),
            tuple(smooths),
            self._groupings([bar for bar in side.bars if not bar.is_empty], len(outcomes)),
            tuple(frozen(node, self.columns) for node in side.offsets),
            ungrouped=tuple(bar.ids for bar in side.bars if bar.is_empty),
        )

    def _per_level(self, terms: list[Product]) -> list[Product]:
        """With nested ids, a term of `bilr` once for each of bilr_school, bilr_child, …"""
        for word, names in self.keywords.items():
            if levels := [other for other, own in self.keywords.items() if set(own) < set(names)]:
                split = (
                    tuple(_renamed(f, {word: level}) for f in t) for t in terms for level in levels
                )
                terms = list({_name(term): term for term in split}.values())
        return terms

    def _per_coordinate(self, term: Product) -> list[Product]:
        options = [self._alternatives(factor) for factor in term]
        check_term_count(prod(map(len, options)), term[0])
        return list(product(*options))

    def _alternatives(self, factor: Node) -> list[Node]:
        """A factor that mentions `bilr`, once for each of bilr1, bilr2, …"""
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
            return [*options, *(replace(factor, args=(node,)) for node in products)]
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

    def _encoding(self, factor: Node) -> Encoding:
        if str(factor) not in self._learnt:
            self._learnt[str(factor)] = learn(factor, self.columns)
        return self._learnt[str(factor)]

    def _smooth(self, call: Node, name: str) -> tuple[list[tuple[str, Product]], list[Term]]:
        bound = call.arguments("x", "by", "k")
        x, by = bound["x"], bound.get("by")
        basis = wiggles(Node("call", "s", (x,)), x, bound.get("k"), self.columns)
        # With its straight part centred, the whole smooth averages zero.
        lines = [
            Node("call", "center", (node,), x.start)
            for node in (x.args if x.kind == "list" else (x,))
        ]
        if by is None:
            return [(name, (line,)) for line in lines], [Term(name, (basis,))]
        multiplier = self._encoding(by)
        multipliers = [multiplier]
        if isinstance(multiplier, Indicators):
            multipliers = [_with_levels(multiplier, slice(k, k + 1)) for k in multiplier.coded]
        elif len(multiplier.labels) > 1:
            raise MisplacedError(by.start, "by= takes one numeric or categorical column.")
        straight: list[tuple[str, Product]] = [(name, (line, by)) for line in lines]
        return [(str(by), (by,)), *straight], [Term(name, (basis, m)) for m in multipliers]

    def _coded(self, named: list[tuple[str, Product]], intercept: bool) -> tuple[Term, ...]:
        """Terms whose categories span only what earlier terms have not."""
        terms = [Term("Intercept")] if intercept else []
        spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
        width = 0
        for name, factors in sorted(named, key=lambda item: len(item[1])):
            encodings = {str(factor): self._encoding(factor) for factor in factors}
            width += prod(len(encoding.labels) for encoding in encodings.values())
            check_term_count(width, factors[0])
            for coding in _codings(encodings, spanned):
                kept = [
                    _with_levels(encoding, slice(0 if coding[key] else 1, None))
                    if isinstance(encoding, Indicators)
                    else encoding
                    for key, encoding in encodings.items()
                    if key in coding or not isinstance(encoding, Indicators)
                ]
                terms.append(Term(name, tuple(kept)))
        return tuple(terms)

    def _groupings(self, bars: list[Bar], outcomes: int) -> tuple[Grouping, ...]:
        merged: dict[frozenset[str], Grouping] = {}
        for number, bar in enumerate(bars):
            named = [
                (_name(t), one)
                for t in self._per_level(bar.effects.terms)
                for one in self._per_coordinate(t)
            ]
            terms = self._coded(named, bar.effects.intercept)
            if not bar.correlated and any(isinstance(f, Shares) for t in terms for f in t.factors):
                message = "The slopes of shares sum to zero, so they are correlated. Use one bar."
                raise MisplacedError(bar.start, message)
            sets = (number if bar.correlated else UNCORRELATED,) * len(labels_of(terms))
            earlier = merged.get(frozenset(bar.ids), Grouping(bar.ids, (), ()))
            grouping = Grouping(earlier.ids, earlier.terms + terms, earlier.sets + sets)
            labels = labels_of(grouping.terms)
            if len(set(labels)) < len(labels):
                raise MisplacedError(
                    bar.start,
                    f"An effect varies over {grouping.name} twice. Each bar term has an intercept "
                    f"unless it starts with 0: (1 | {grouping.name}) + (0 + x | {grouping.name}).",
                )
            if len(labels) * outcomes > MAX_GROUP_EFFECTS:
                message = f"Over {MAX_GROUP_EFFECTS} effects vary over {grouping.name}. Use fewer."
                raise MisplacedError(bar.start, message)
            merged[frozenset(bar.ids)] = grouping
        return tuple(merged.values())


def _curve_input(call: Node) -> Node:
    """The x of `poly`, `s` or `bs`."""
    return call.arguments("x", *_CURVE_OPTIONS[call.text])["x"]


def _codings(encodings: dict[str, Encoding], spanned: set[frozenset[str]]) -> list[_Coding]:
    categorical = [key for key, value in encodings.items() if isinstance(value, Indicators)]
    continuous = frozenset(encodings) - set(categorical)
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


def _with_levels(encoding: Indicators, kept: slice) -> Indicators:
    return replace(encoding, labels=encoding.labels[kept], coded=encoding.coded[kept])


def _renamed(factor: Node, names: dict[str, str]) -> Node:
    return factor.rewritten(
        lambda n: replace(n, text=names.get(n.text, n.text)) if n.kind == "name" else n
    )


def _name(term: Product) -> str:
    return ":".join(map(str, term))

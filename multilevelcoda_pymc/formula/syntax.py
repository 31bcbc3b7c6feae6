"""Formula text to a tree. Nothing is ever passed to `eval`."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from multilevelcoda_pymc.errors import FormulaError

MAX_LENGTH = 20_000
MAX_DEPTH = 40

_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<name>{_NAME})|(?P<quoted>`(?:[^`]|``)*`)
    |(?P<string>"[^"]*"|'[^']*')|(?P<symbol>\|\||\*\*|[<>=!]=|\S)""",
    re.VERBOSE,
)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BINDING = {"|": 1, "||": 1, "or": 1, "&": 2, "and": 2, **dict.fromkeys(_COMPARISONS, 3)}
_BINDING |= {"+": 4, "-": 4, "*": 5, "/": 5, ":": 6, "**": 8, "^": 8}
_NEGATION = 7


class Node:
    """A piece of a formula. Its text says all there is to it, and is what a saved fit holds.

    `kind` is name, number, string, call, keyword, list, index, paren, negate, sum or operator.
    """

    __slots__ = ("args", "kind", "start", "text")
    __match_args__ = ("kind", "text", "args")

    def __init__(
        self, kind: str, text: str = "", args: tuple["Node", ...] = (), start: int = 0
    ) -> None:
        self.kind = kind
        self.text = text
        self.args = args
        self.start = start

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return f"<{self}>"

    def with_text(self, text: str) -> "Node":
        return Node(self.kind, text, self.args, self.start)

    def with_args(self, *args: "Node") -> "Node":
        return Node(self.kind, self.text, args, self.start)

    def __str__(self) -> str:
        args = [str(arg) for arg in self.args]
        match self.kind:
            case "name":
                return quoted(self.text)
            case "string":
                return f'"{self.text}"' if "'" in self.text else f"'{self.text}'"
            case "call" | "paren":
                return f"{self.text}({', '.join(args)})"
            case "list":
                return f"[{', '.join(args)}]"
            case "index":
                return f"{args[0]}[{args[1]}]"
            case "keyword":
                return f"{self.text}={args[0]}"
            case "negate":
                return f"-{args[0]}"
            case "sum":
                return args[0] + "".join(
                    f" - {arg[1:]}" if arg.startswith("-") else f" + {arg}" for arg in args[1:]
                )
            case "operator":
                return (self.text if self.text in ("**", "^", ":") else f" {self.text} ").join(args)
        return self.text

    def names(self) -> Iterator["Node"]:
        """The column names in the tree."""
        if self.kind == "name":
            yield self
        for arg in self.args:
            yield from arg.names()

    def comparisons(self) -> Iterator["Node"]:
        if self.kind == "operator" and self.text in _COMPARISONS:
            yield self
        for arg in self.args:
            yield from arg.comparisons()

    def rewritten(self, change: Callable[["Node"], "Node"]) -> "Node":
        """The tree with `change` applied to every node, from the leaves up."""
        return change(self.with_args(*(arg.rewritten(change) for arg in self.args)))

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.text in functions

    def arguments(self, *names: str, required: int = 1) -> dict[str, "Node"]:
        """A call's arguments by name, whether they were given by position or by keyword."""
        positional = [arg for arg in self.args if arg.kind != "keyword"]
        bound = dict(zip(names, positional, strict=False))
        bound |= {arg.text: arg.args[0] for arg in self.args if arg.kind == "keyword"}
        complete = set(names[:required]) <= set(bound) <= set(names)
        if len(bound) != len(self.args) or not complete:
            usage = [name if k < required else f"{name}=…" for k, name in enumerate(names)]
            raise MisplacedError(self.start, f"Write this as {self.text}({', '.join(usage)}).")
        return bound


class MisplacedError(FormulaError):
    """A formula error that knows its place in the text."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position

    def pointing_into(self, formula: str) -> FormulaError:
        left = max(0, self.position - 60)
        line = re.sub(r"\s", " ", formula[left : self.position + 60])
        return FormulaError(f"{self}\n  {line}\n  {' ' * (self.position - left)}^")


def quoted(name: str) -> str:
    """A column name as a formula must spell it."""
    is_word = re.fullmatch(rf"{_NAME}|lag\({_NAME}\)", name) and name not in ("True", "False")
    return name if is_word else f"`{name.replace('`', '``')}`"


def lag_name(name: str) -> str:
    """`lag(x)` is itself the name of a column."""
    return f"lag({name})"


def lagged_name(name: str) -> str | None:
    """The x of `lag(x)`."""
    return name[4:-1] if name.startswith("lag(") and name.endswith(")") else None


def whole_number(node: Node, minimum: int, maximum: int) -> int:
    """A literal argument such as a degree."""
    if node.kind != "number" or not node.text.isdigit() or not minimum <= int(node.text) <= maximum:
        raise MisplacedError(node.start, f"Give a whole number from {minimum} to {maximum} here.")
    return int(node.text)


def parse(formula: str) -> list[tuple[Node, Node]]:
    """The left and right side of each formula in the text. Semicolons separate formulas."""
    return _Parser(formula).formulas()


def formula_ends(formula: str) -> list[int]:
    """Where each of the text's formulas ends."""
    ends = (found.start() for found in _TOKEN.finditer(formula) if found.group() == ";")
    return [*ends, len(formula)]


def parse_expression(text: str, extra_depth: int = 0) -> Node:
    """One expression on its own, such as 'Age >= 65'."""
    parser = _Parser(text)
    node = parser.expression(0, -extra_depth)
    parser.finish()
    return node


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


class _Parser:
    def __init__(self, formula: str) -> None:
        if len(formula) > MAX_LENGTH:
            raise FormulaError(f"The formula is over {MAX_LENGTH:,} characters long. Shorten it.")
        found = _TOKEN.finditer(formula)
        tokens = [_Token(str(m.lastgroup), m.group(), m.start()) for m in found]
        self.tokens = [_Token("end", "", len(formula)), *reversed(tokens)]

    def formulas(self) -> list[tuple[Node, Node]]:
        sides: list[tuple[Node, Node]] = []
        while not sides or (self.accept(";") and self.next.kind != "end"):
            left = self.expression(0, 0)
            self.expect("~", "Expected '~' here, as in 'y ~ x'.")
            sides.append((left, self.expression(0, 0)))
        self.finish()
        return sides

    def finish(self) -> None:
        if self.next.kind != "end":
            raise self.unexpected(f"Unexpected {self.next.text!r}.")

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def accept(self, symbol: str) -> bool:
        found = self.next.text == symbol
        if found:
            self.tokens.pop()
        return found

    def expect(self, symbol: str, message: str = "") -> None:
        if not self.accept(symbol):
            raise self.unexpected(message or f"Expected {symbol!r} here.")

    def unexpected(self, message: str) -> MisplacedError:
        if self.next.kind not in ("symbol", "end"):
            message = (
                f"An operator is missing before {self.next.text!r}. Join terms with '+', and put "
                "names that hold spaces in backticks: `light PA`."
            )
        return MisplacedError(self.next.start, message)

    def expression(self, weakest: int, depth: int) -> Node:
        node = self.operand(depth)
        while (binding := _BINDING.get(self.next.text, 0)) > weakest:
            symbol = self.tokens.pop()
            is_power = binding > _NEGATION
            right = self.expression(_NEGATION if is_power else binding, depth + 1)
            if symbol.text not in ("+", "-"):
                node = Node("operator", symbol.text, (node, right), symbol.start)
                depth += 1
                continue
            if symbol.text == "-":
                right = Node("negate", "", (right,), symbol.start)
            earlier = node.args if node.kind == "sum" else (node,)
            node = Node("sum", "", (*earlier, right), node.start)
        return node

    def operand(self, depth: int) -> Node:
        kind, text, start = self.next
        if depth > MAX_DEPTH:
            raise MisplacedError(start, f"The formula nests over {MAX_DEPTH} deep. Simplify it.")
        if kind == "end" or (kind == "symbol" and text not in "([{-"):
            raise MisplacedError(start, "Expected a column name, a number or '(' here.")
        self.tokens.pop()
        if text == "-":
            return Node("negate", "", (self.expression(_NEGATION, depth + 1),), start)
        if text == "[":
            return Node("list", "", self.items("]", depth), start)
        if kind == "symbol":
            inner = self.expression(0, depth + 1)
            self.expect(")" if text == "(" else "}")
            return Node(*(("paren", "") if text == "(" else ("call", "I")), (inner,), start)
        if kind == "name" and self.accept("("):
            call = Node("call", text.removeprefix("np."), self.items(")", depth), start)
            is_lag = call.calls("lag") and [arg.kind for arg in call.args] == ["name"]
            return Node("name", lag_name(call.args[0].text), (), start) if is_lag else call
        if kind == "string" or text in ("True", "False"):
            return Node("string", text[1:-1] if kind == "string" else text, (), start)
        if kind == "quoted":
            text = text[1:-1].replace("``", "`")
        node = Node("number" if kind == "number" else "name", text, (), start)
        if node.kind == "name" and self.accept("["):
            level = self.operand(depth + 1)
            self.expect("]")
            return Node("index", "", (node, Node("string", level.text, (), level.start)), start)
        return node

    def items(self, closing: str, depth: int) -> tuple[Node, ...]:
        items: list[Node] = []
        while not self.accept(closing):
            if items:
                self.expect(",", f"Expected ',' or {closing!r} here.")
            item = self.expression(0, depth + 1)
            if item.kind == "name" and self.accept("="):
                item = Node("keyword", item.text, (self.expression(0, depth + 1),), item.start)
            items.append(item)
        return tuple(items)

"""`shares(a, b, by=id)`, which is `between(shares(a, b), id) + within(shares(a, b), id)`."""

from multilevelcoda_pymc.formula.syntax import MisplacedError, Node

LEVELS = ("between", "within")
AMOUNTS = ("shares", "two_part")


def by_level(factor: Node) -> list[Node]:
    """The factors that it stands for. Their ids are quoted, since they are no predictors."""
    if factor.calls(*LEVELS):
        if len(factor.args) < 2 or not factor.args[0].calls(*AMOUNTS):
            raise MisplacedError(
                factor.start,
                f"Write {factor.text}(shares(a, b, c), id). To split a plain column by level, "
                "use mc.center.",
            )
        return [factor.with_args(factor.args[0], *_quoted(factor.args[1:]))]
    ids = tuple(arg for arg in factor.args if (arg.kind, arg.text) == ("keyword", "by"))
    if not (factor.calls(*AMOUNTS) and ids):
        return [factor]
    plain = factor.with_args(*(arg for arg in factor.args if arg not in ids))
    return [Node("call", level, (plain, *_quoted(ids)), factor.start) for level in LEVELS]


def level_ids(factor: Node) -> tuple[Node, ...]:
    return factor.args[1:] if factor.calls(*LEVELS) else ()


def _quoted(ids: tuple[Node, ...]) -> list[Node]:
    found = []
    for node in ids:
        if node.kind in ("name", "string"):
            found.append(Node("string", node.text, (), node.start))
        elif node.kind == "keyword" or (node.kind, node.text) == ("operator", ":"):
            found += _quoted(node.args)
        else:
            raise MisplacedError(node.start, "Name the id column: by=id, or by=school:child.")
    return found

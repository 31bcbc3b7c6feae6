"""`hypothesis`: any expression of a fit's parameters."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import numeric
from multilevelcoda_pymc.errors import Error, FormulaError, nearest
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, parse_expression, quoted
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.surface import checked_fit
from multilevelcoda_pymc.questions.coefficients import draws_of

_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


def hypothesis(m: Fit, expression: str | Sequence[str] | Mapping[str, str]) -> Estimates:
    """The posterior of arithmetic on parameters, which are named as in the summary.

    Parameters
    ----------
    m
        A fit.
    expression
        Such as "wilr1 - bilr1" or "sd(Intercept|ID)**2 / sigma**2"; a list of them; or a dict that
        names them. "a > b" and "a = b" stand for a - b. Conditions combine with `and` and `or`.

    Returns
    -------
    Estimates
        With the column `hypothesis`. Inequalities add their `probability`.

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> m = mc.datasets.example_fit()
    >>> bool(mc.hypothesis(m, "sigma > sd(Intercept|ID)").summary()["probability"][0] > 0.9)
    True
    """
    listed = [expression] if isinstance(expression, str) else expression
    named = {str(x): x for x in listed} if isinstance(listed, list | tuple) else listed
    if not (isinstance(named, Mapping) and {type(text) for text in named.values()} == {str}):
        raise Error('Give the hypothesis as text, such as "wilr1 - bilr1".')
    values, probabilities = zip(
        *(_evaluated(checked_fit(m), x) for x in named.values()), strict=True
    )
    extra = {} if np.isnan(probabilities).all() else {"probability": np.array(probabilities)}
    keys = pd.DataFrame({"hypothesis": list(named)})
    return Estimates(keys, np.array(values), m.draws.sizes["chain"], "Estimate", 0.0, extra)


def _evaluated(m: Fit, text: str) -> tuple[Array, float]:
    known = m.draws.indexes["parameter"].tolist()
    plain = _with_quotes(text, known)
    try:
        node = parse_expression(plain)
        for name in (name for name in node.names() if name.text not in known):
            message = f"The fit has no parameter {name.text!r}. {nearest(name.text, known)}"
            raise MisplacedError(name.start, message)
        used = list(dict.fromkeys(name.text for name in node.names()))
        if not used:
            raise FormulaError(f"{text!r} names no parameter. {nearest(text, known)}")
        values, probability = _difference(node, dict(zip(used, draws_of(m, used), strict=True)))
    except MisplacedError as error:
        raise error.pointing_into(plain) from None
    if not np.isfinite(values).all():
        share = 1 - np.isfinite(values).mean()
        raise Error(f"{text!r} is undefined in {share:.1%} of the draws. Rewrite it.")
    return values, probability


def _with_quotes(text: str, names: Sequence[str]) -> str:
    """Names such as sex[male] would otherwise be read as arithmetic."""
    present = sorted((name for name in names if name in text), key=len, reverse=True)
    choices = "|".join([*map(re.escape, present), "(?!)"])
    pattern = rf"(?<![\w.~:])(?P<name>{choices})(?![\w.\[~:])|`[^`]*`|(?P<equals>(?<![<>=!])=(?!=))"
    return re.sub(
        pattern, lambda x: quoted(x[0]) if x["name"] else "==" if x["equals"] else x[0], text
    )


def _difference(node: Node, draws: dict[str, Array]) -> tuple[Array, float]:
    """With the probability of an inequality."""
    if node.kind == "operator" and node.text in (*_ORDERS, "=="):
        if any(any(side.comparisons()) for side in node.args):
            raise MisplacedError(node.start, "Join comparisons with `and`: a < b and b < c.")
        left, right = (numeric(side, draws) for side in node.args)
        order = _ORDERS.get(node.text)
        return left - right, float(order(left, right).mean()) if order else np.nan
    values = numeric(node, draws)
    is_condition = node.kind == "operator" and node.text in ("and", "or", "&", "|")
    return values, float(values.mean()) if is_condition else np.nan

"""The migration of fits that were saved in format 1, whose JSON held syntax trees."""

import itertools
from collections import Counter
from dataclasses import replace

import msgspec
import pandas as pd

from multilevelcoda_pymc.columns.expressions import standardised
from multilevelcoda_pymc.columns.response import read_weights
from multilevelcoda_pymc.families.registry import find_family
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.io.schema import Json
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.model.matrices import matrices
from multilevelcoda_pymc.model.model import Specification

_KINDS = {"Numeric": "number"}  # The others are their old names in lower case.


def migrated(text: str) -> Json:
    """Format 2's document, except for the centres of the priors."""
    old = _converted(msgspec.json.decode(text))
    design = old.pop("design")
    family = find_family(old["family"])
    predicted = {predictor["parameter"] for predictor in design["predictors"]}
    reserved = {"Intercept", *(p.name for p in family.parameters if p.name not in predicted)}
    counts: Counter[str] = Counter()

    def numbered(stem: str) -> str:
        counts[stem] += 1
        return stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"

    predictors = []
    for index, own in enumerate(design["predictors"]):
        target = {
            "name": own["parameter"] if index else "",
            "outcomes": own["outcomes"],
            "is_main": index == 0,
            "has_thresholds": index == 0 and family.outcome == "ordinal",
        }
        labels = [
            f"`{label}`" if product["factors"] and label in reserved else label
            for product in own["terms"]
            for label in _labels(product)
        ]
        terms = [{"kind": "linear", "products": own["terms"], "labels": labels}]
        terms += [
            {"kind": "smooth", "products": [product], "variable": numbered("smooth_effect")}
            for product in own["smooths"]
        ]
        terms += [
            {
                "kind": "group",
                "products": group["terms"],
                "variable": numbered("group_effect"),
                "ids": group["ids"],
                "column_sets": group["sets"],
            }
            for group in own["groupings"]
        ]
        terms += [{"kind": "offset", "products": [], "value": value} for value in own["offsets"]]
        predictors.append(
            {"parameter": own["parameter"], "terms": [t | {"target": target} for t in terms]}
        )
    equation = {"response": design["response"], "family": old["family"], "link": old["link"]}
    return old | {
        "formula": design["formula"],
        "equations": [equation | {"predictors": predictors}],
        "compositions": design["compositions"],
        "sampling": old["settings"] | {"backend": "native"},
    }


def with_centres(spec: Specification, rows: pd.DataFrame) -> Specification:
    """In format 1, an intercept's prior applied at the columns' means."""
    (equation,) = spec.design.equations
    predictors = tuple(_centred(equation, predictor, rows) for predictor in equation.predictors)
    design = replace(spec.design, equations=(replace(equation, predictors=predictors),))
    return replace(spec, design=design)


def _centred(equation: Equation, predictor: Predictor, rows: pd.DataFrame) -> Predictor:
    linear = predictor.linear
    if not linear.has_intercept:
        return predictor
    weights = read_weights(equation.response, rows)
    means = matrices(predictor, rows).x[: linear.width] @ weights / weights.sum()
    origins = tuple((0, k, -float(x)) for k, x in enumerate(means @ linear.free.constraint) if k)
    return replace(
        predictor, terms=(msgspec.structs.replace(linear, origins=origins), *predictor.terms[1:])
    )


def _converted[T](value: T) -> T:
    """With text for each syntax tree, and each factor's kind."""
    if isinstance(value, list):
        return [_converted(item) for item in value]  # type: ignore[return-value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("kind"), str):
        return str(_node(value))  # type: ignore[return-value]
    own = {key: _converted(item) for key, item in value.items()}
    if isinstance(own.get("type"), str):
        kind = own.pop("type")
        own["kind"] = _KINDS.get(kind, kind.lower())
    return own  # type: ignore[return-value]


def _node(tree: dict) -> Node:
    node = Node(tree["kind"], tree.get("text", ""), tuple(map(_node, tree.get("args", ()))))
    if node.kind == "operator" and node.text == "/" and node.args[0].kind == "sum":
        # A frozen `scale` or `center`, which had no brackets.
        inner, shift = node.args[0].args
        return standardised(inner, float(shift.text), float(node.args[1].text))
    return node


def _labels(product: dict) -> list[str]:
    labels = itertools.product(*(factor["labels"] for factor in product["factors"]))
    return [":".join(own) or "Intercept" for own in labels]

"""Asking about a composition in each equation of a joint model that has it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps

import numpy as np
import pandas as pd

from multilevelcoda_pymc.effects.movable import all_movables, movable
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.estimates import Estimates
from multilevelcoda_pymc.prediction.predict import common_quantity, outcome_labels
from multilevelcoda_pymc.prediction.surface import surface_of


def for_each_outcome[**P, R: Estimates](analysis: Callable[P, R]) -> Callable[P, R]:
    """If `m` is a joint model, its outcomes' results are stacked, with a column `outcome`."""

    @wraps(analysis)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        call = inspect.signature(analysis).bind(*args, **kwargs)
        m = call.arguments["m"]
        if not isinstance(m, Fit) or not m.outcomes[1:]:
            return analysis(*args, **kwargs)
        surfaces = [surface_of(own) for own in m.outcomes]
        everything = replace(surfaces[0], variables=m.design.variables, data=m.data)
        everything = replace(
            everything, shares=tuple(dict.fromkeys(x for s in surfaces for x in s.shares))
        )
        name = movable(everything, call.arguments.get("composition")).name
        call.arguments["composition"] = name or "ilr"
        results = []
        for own, surface in zip(m.outcomes, surfaces, strict=True):
            if any(parts.name == name for parts in all_movables(surface)):
                call.arguments["m"] = surface
                results.append(labelled(own, analysis(*call.args, **call.kwargs)))
        return stacked(m, results)

    return run


def stacked[R: Estimates](m: Fit, results: Sequence[R]) -> R:
    """Results that are `labelled` by their outcomes, as one."""
    first = results[0]
    return replace(
        first,
        keys=pd.concat([own.keys for own in results], ignore_index=True),
        values=np.concatenate([own.values for own in results]),
        extra={key: np.concatenate([own.extra[key] for own in results]) for key in first.extra},
        quantity=common_quantity([own.quantity for own in results], m),
    )


def labelled[R: Estimates](m: Fit, result: R) -> R:
    """With the column `outcome`, from the fit of one equation."""
    components = list(result.keys["outcome"].unique()) if "outcome" in result.keys else []
    labels = outcome_labels(m, components)
    names = (
        result.keys["outcome"].map(dict(zip(components, labels, strict=True)))
        if components
        else labels[0]
    )
    return replace(result, keys=result.keys.assign(outcome=names))

"""What a model has that the imputation of its data lacked."""

import re
from collections.abc import Iterator

from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.errors import listing
from multilevelcoda_pymc.imputation.outcomes import raw_column
from multilevelcoda_pymc.imputation.record import Record, record_of
from multilevelcoda_pymc.model.binding import Data
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.terms.factors import Number, Product

_NOTABLE = 0.02  # the share of a column that is filled, from which more than the outcome matters


def left_out_of(data: Data, model: Model) -> Iterator[str]:
    """Phrases, each with its remedy. There are none for data that were imputed elsewhere."""
    record = record_of(data.data if isinstance(data, Composition) else data)
    if record is None:
        return
    design = model.design
    sources = {
        column: set(recipe.parts)
        for recipe in design.compositions
        for names in recipe.keywords().values()
        for column in names
    }

    def columns(names: set[str]) -> set[str]:
        found = (sources.get(name) or {raw_column(name, record.columns)} for name in names)
        return set().union(*found).intersection(record.columns)

    responses = [own.response for own in design.written]
    weights = columns({x.text for own in responses if own.weights for x in own.weights.names()})
    outcomes = columns(set().union(*(own.variables for own in responses))) - weights
    predictors = columns(design.variables)
    share = max((record.filled.get(name, 0) for name in outcomes | predictors), default=0)
    if not share:
        return
    if absent := sorted(outcomes - record.used):
        yield f"the outcome {listing(absent)} (pass it in outcomes=)"
    if share < _NOTABLE:
        return

    def is_followed(product: Product) -> bool:
        """The imputation lets a complete covariate act through a curve."""
        read = columns(product.variables)
        return len(read) == 1 and not read & record.filled.keys()

    products = (product for own in design.predictors for product in own.all_products())
    curved = list(
        dict.fromkeys(
            own.name for own in products if _is_curved(own, record) and not is_followed(own)
        )
    )
    curved += dict.fromkeys(f"tv({t.name})" for own in design.written for t in own.time_varying)
    if curved:
        remedy = "for an interaction with a complete factor, pass that as by="
        yield f"the interactions or curves {listing(curved)} ({remedy})"
    if numbers := sorted(design.factor_variables & record.numbers):
        yield f"the categories of {listing(numbers)} (give them the type 'category' first)"
    if absent := sorted(predictors - record.used):
        yield f"{listing(absent)} (pass them in covariates=)"
    grouped = {ids[-1] for ids in design.groupings}
    if grouped and not grouped & record.used:
        yield f"the clusters {listing(sorted(grouped))} (pass idvar=)"
    survey = design.survey
    wanted = {*weights, *survey.strata} if survey else set()
    if absent := sorted(wanted - record.used):
        yield f"the survey's {listing(absent)} (pass weights= and strata=)"


def _is_curved(product: Product, record: Record) -> bool:
    """Whether it is more than a straight line within each group that was imputed apart."""
    factors = [
        f
        for f in product.factors
        if not {x.text for node in f.inputs for x in node.names()} <= set(record.by)
    ]
    if len(factors) != 1:
        return bool(factors)
    (factor,) = factors
    if isinstance(factor, Number):
        (node,) = factor.inputs
        return len(set(node.names())) > 1 or re.search(r"\*\*|\^", str(node)) is not None
    return factor.is_measured

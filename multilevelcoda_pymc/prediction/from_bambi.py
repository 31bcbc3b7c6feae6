"""`from_bambi`: a user's own Bambi model as a surface for the counterfactual engine."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Column, Columns
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.columns.typed import typed_frame
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import DataError, Error, listing
from multilevelcoda_pymc.families.links import LINKS
from multilevelcoda_pymc.families.registry import find_family
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.prediction.surface import GroupDraws, PredictorDraws, Surface
from multilevelcoda_pymc.terms.term import Encoded

if TYPE_CHECKING:
    import bambi
    import formulae


def from_bambi(model: "bambi.Model", idata: xr.DataTree, comp: Composition) -> Surface:
    """A fitted `bambi.Model` of `comp.data`, for `substitution`, `reallocate` and `pivot_coord`.

    Bambi evaluates its own terms, so any transform works. Its family must be one of ours with a
    single outcome; aliases, HSGP terms and weighted or censored responses are not supported.

    Parameters
    ----------
    model, idata
        The Bambi model, and the result of its `fit`.
    comp
        The `Composition` whose `data` it was given.

    Returns
    -------
    Surface
        To pass in place of a fit.

    Examples
    --------
    >>> import bambi as bmb
    >>> import multilevelcoda_pymc as mc
    >>> comp = mc.datasets.example_composition()
    >>> model = bmb.Model("Stress ~ wilr1 + wilr2 + wilr3 + wilr4", comp.data)
    >>> idata = model.fit(300, tune=300, chains=2, random_seed=1, progressbar=False)
    >>> len(mc.substitution(mc.from_bambi(model, idata, comp), 10).summary())
    20
    """
    if not hasattr(model, "conditional_parameters") or not isinstance(comp, Composition):
        raise Error("Call from_bambi(model, idata, comp) with a bambi.Model and complr's result.")
    family = find_family(model.family.name)
    posterior = idata["posterior"].to_dataset()
    components = model.conditional_parameters
    term = model.response_term
    links = {name: model.family.link[name].name for name in components}
    expected = {p.name: p.link.name for p in family.parameters} | {
        family.parent: links[family.parent]
    }
    special = (
        any(c.hsgp_terms for c in components.values())
        or term.is_weighted
        or term.is_censored
        or term.is_truncated
    )
    if (
        special
        or family.outcome in ("ordinal", "nominal")
        or any(links[n] != expected[n] or links[n] not in LINKS for n in links)
    ):
        raise Error(
            "from_bambi does not support this model's response, links or HSGP terms. Fit it with "
            "mc.fit."
        )
    terms = [t for c in components.values() for t in c.terms.values()]
    grouped = [t.term for c in components.values() for t in c.group_specific_terms.values()]
    plain = [t.term for t in terms if t.term not in grouped]
    variables = {name for t in (*plain, *(g.expr for g in grouped)) for name in t.var_names} & set(
        model.data.columns
    )
    categorical = [
        c
        for t in (*plain, *(g.expr for g in grouped))
        for c in getattr(t, "components", ())
        if c.kind == "categoric"
    ]
    factors = {name for component in categorical for name in component.var_names} & variables
    ids = [*comp.coordinates[0].idvars, *(name for g in grouped for name in g.factor.var_names)]
    coordinates = [
        c for recipe in comp.coordinates for names in recipe.keywords().values() for c in names
    ]
    outcome = sorted(set(term.term.var_names) & set(model.data.columns))
    if absent := [name for name in (*coordinates, *ids) if name not in model.data]:
        raise DataError(f"The Bambi model's data lack {listing(absent)}. Fit it to comp.data.")
    rows = model.data.dropna(subset=sorted({*variables, *outcome, *ids}))
    data = typed_frame(rows, [*sorted(variables), *coordinates, *outcome], ids, factors)
    predictors = [
        _predictor(name, components[name], posterior, rows)
        for name in sorted(components, key=lambda n: n != family.parent)
    ]
    parameters = {
        p.name: _flat(posterior, p.name)
        for p in family.parameters
        if p.name not in components and p.name in posterior
    }
    response = Response(term.name, (Node("name", term.name),))
    if term.name not in data and family.outcome != "trials":
        data[term.name] = np.ravel(term.data).astype(float)
    return Surface(
        data,
        comp.coordinates,
        (),
        variables,
        factors,
        response,
        family,
        LINKS[links[family.parent]],
        predictors,
        parameters,
        posterior.sizes["chain"],
    )


def _flat(posterior: xr.Dataset, name: str) -> Array:
    if name not in posterior:
        raise Error(f"idata has no {name!r}. Pass the result of model.fit(), without aliases.")
    values = posterior[name].transpose("chain", "draw", ...).to_numpy()
    return values.reshape(values.shape[0] * values.shape[1], -1)


def _predictor(
    parameter: str,
    component: "bambi.parameters.ConditionalParameter",
    posterior: xr.Dataset,
    rows: pd.DataFrame,
) -> PredictorDraws:
    fixed = [
        *([component.intercept_term] if component.intercept_term else []),
        *component.common_terms.values(),
    ]
    grouped = list(component.group_specific_terms.values())

    def encode(columns: Columns) -> Encoded:
        used = {name: values for name, values in columns.items() if name in rows}
        shape = np.broadcast_shapes(*(np.shape(values) for values in used.values()))
        frame = pd.DataFrame(
            {
                name: np.broadcast_to(_original(rows[name], x), shape).ravel()
                for name, x in used.items()
            }
        )

        def evaluated(term: "formulae.terms.Term") -> list[Array]:
            values = np.asarray(term.eval_new_data(frame), dtype=float).reshape(len(frame), -1)
            own = np.broadcast_shapes(
                shape[-1:], *(np.shape(used[n]) for n in term.var_names if n in used)
            )
            return [
                column.reshape(shape) if own == shape else column[: own[0]] for column in values.T
            ]

        offset = sum((evaluated(t.term)[0] for t in component.offset_terms.values()), np.zeros(()))
        return Encoded(
            [x for t in fixed for x in evaluated(t.term)],
            [evaluated(t.term.expr) for t in grouped],
            offset,
        )

    coefficients = np.hstack([_flat(posterior, term.name) for term in fixed])[None]
    return PredictorDraws(
        parameter, ("",), encode, coefficients, [_group(term, posterior, rows) for term in grouped]
    )


def _original(fitted: pd.Series, values: Column) -> Array:
    """Our text labels as the values that Bambi saw."""
    if not isinstance(values, pd.Categorical):
        return values
    known = {label(value): value for value in fitted.unique()}
    return np.array([known[text] for text in values], dtype=object)


def _group(
    term: "bambi.terms.GroupSpecificTerm", posterior: xr.Dataset, rows: pd.DataFrame
) -> GroupDraws:
    ids = tuple(component.name for component in term.term.factor.components)
    if not set(ids) <= set(rows.columns):
        raise Error(f"The groups of {term.name} must be plain columns. Compute them first.")
    texts = rows[list(ids)].drop_duplicates()
    bambi_position = {text: k for k, text in enumerate(term.groups)}
    position = {
        ":".join(map(label, row)): bambi_position[":".join(map(str, row))]
        for row in texts.itertuples(index=False)
    }
    effects = _flat(posterior, term.name)
    if posterior[term.name].ndim == 4 and "factor_dim" not in str(posterior[term.name].dims[2]):
        effects = effects.reshape(len(effects), -1, len(term.groups))
    else:
        effects = effects.reshape(len(effects), len(term.groups), -1).swapaxes(1, 2)
    factor = _flat(posterior, f"{term.name}_sigma")[..., None] * np.eye(effects.shape[1])
    return GroupDraws(
        ids,
        lambda labels: np.array([position[x] for x in labels]),
        partial(effects.take, axis=2),
        factor,
    )

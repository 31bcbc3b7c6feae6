"""Compositions of fewer parts: sums of some, or a choice of them."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.data.complr import with_coordinates
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import column_names, numbers, with_columns
from multilevelcoda_pymc.data.parts import read_parts, refuse_empty_rows
from multilevelcoda_pymc.errors import DataError, Error, check_choice
from multilevelcoda_pymc.simplex.operations import checked_total


def amalgamate(
    comp: Composition, groups: Mapping[str, Sequence[str]], composition: str | None
) -> Composition:
    recipe = comp.recipe(composition)
    if not isinstance(groups, Mapping) or not groups:
        raise Error("Name each sum of parts: {'active': ['LPA', 'MVPA']}.")
    sums = {}
    owners: dict[str, str] = {}
    for name, given in groups.items():
        members = _known(given, recipe)
        if name in comp.data.columns:
            raise DataError(f"The data already have a column {name!r}. Give the sum another name.")
        for part in members:
            if owners.setdefault(part, name) != name:
                raise Error(f"{part!r} is in both {owners[part]!r} and {name!r}. Keep it in one.")
        sums[name] = np.sum([numbers(comp.data, part) for part in members], axis=0)
    frame = with_columns(comp.data, sums)
    parts = tuple(dict.fromkeys(owners.get(part, part) for part in recipe.parts))
    return _remade(Composition(frame, comp.coordinates), recipe, parts, recipe.total)


def subset(
    comp: Composition, parts: Sequence[str], total: float | None, composition: str | None
) -> Composition:
    recipe = comp.recipe(composition)
    chosen = _known(parts, recipe)
    if total is None and recipe.total in (1, 100):
        total = recipe.total
    if total is None:
        shares = read_parts(comp.data, chosen).sum(1) / recipe.raw_totals(comp.data)
        total = float(f"{recipe.total * np.nanmean(shares):.4g}")
    return _remade(comp, recipe, chosen, checked_total(total))


def _known(parts: Sequence[str], recipe: Coordinates) -> tuple[str, ...]:
    names = column_names(parts, "parts")
    for name in names or ("",):
        check_choice("parts", name, recipe.parts)
    return names


def _remade(
    comp: Composition, old: Coordinates, parts: tuple[str, ...], total: float
) -> Composition:
    is_tied = (own.base or own.is_shift_of(old) or old.is_shift_of(own) for own in comp.coordinates)
    if any(is_tied):
        raise Error("Choose the parts first, and then call mc.lag or mc.change.")
    transform = "ilr" if old.weights else old.transform
    frame = comp.data.drop(columns=[name for names in old.keywords().values() for name in names])
    values = read_parts(frame, parts)
    refuse_empty_rows(frame, values, parts)
    new = replace(old, parts=parts, total=total, transform=transform, sbp=(), weights=())
    new = replace(new, has_zeros=bool((values == 0).any()))
    added = new.split(new.forward(values), new.cluster_means(frame, values))
    recipes = tuple(new if own == old else own for own in comp.coordinates)
    return Composition(with_coordinates(frame, new, added), recipes)

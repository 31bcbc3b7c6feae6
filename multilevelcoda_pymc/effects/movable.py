"""The things that amounts can be moved within: log-ratio compositions, and shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.change import BASE, CHANGE
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import Names, column_names
from multilevelcoda_pymc.errors import Error, listing, nearest
from multilevelcoda_pymc.prediction.grids import Grid, at_coordinates, used_compositions
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.simplex.operations import checked_finite
from multilevelcoda_pymc.terms.levels import AmountTerms

_EMPTY = 1e-12  # of the total: what rounding leaves of a part that a move empties
_TOTAL_TOLERANCE = 0.01

type Amounts = Mapping[str, float] | pd.Series  # by part
type Reference = str | Amounts


@dataclass(frozen=True)
class Movable:
    """A set of parts among the predictors. Without a recipe, they may be zero."""

    name: str
    parts: tuple[str, ...]
    total: float
    levels: tuple[str, ...]  # those that the model has
    recipe: Coordinates | None = None
    # For parts that are plain covariates too, their column's units per unit of the total.
    units: Mapping[str, float] = field(default_factory=dict)
    # The same parts on other days. Their cluster means are this composition's.
    shifted: tuple[Coordinates, ...] = ()
    base: Coordinates | None = None  # for a change, whose amounts are those that it leads to
    terms: AmountTerms | None = None  # in place of a recipe

    def chosen_levels(self, level: Names) -> tuple[str, ...]:
        """The levels asked for. "between" means all the nested between levels."""
        chosen: list[str] = []
        for name in column_names(level, "level") or self.levels:
            found = [
                own
                for own in self.levels
                if name in (own, own.partition("_")[0]) or own == f"between_{name}"
            ]
            if not found:
                raise Error(
                    f"The model has no {name!r} level. Choose from {listing(self.levels)}, or "
                    "refit: between needs bilr in the formula, within wilr, and aggregate ilr. "
                    "For shares, by= gives the first two."
                )
            chosen += found
        return tuple(dict.fromkeys(chosen))

    def depth(self, level: str) -> int | None:
        """How many id columns define the clusters that are the reference at this level."""
        return (
            self.recipe.levels.index(level) + 1
            if self.recipe and level.startswith("between")
            else None
        )

    def amounts(self, rows: Grid) -> Array:
        """The reference compositions, (rows, parts)."""
        names = self.recipe.columns("aggregate") if self.recipe else self.parts
        values = np.stack([rows.columns[name] for name in names], axis=-1)
        if self.base:
            values = values + self._base_coordinates(rows)
        return self.recipe.inverse(values) if self.recipe else values

    def _base_coordinates(self, rows: Grid) -> Array:
        assert self.base is not None
        return np.stack([rows.columns[name] for name in self.base.columns("aggregate")], axis=-1)

    def placed(self, grid: Grid, amounts: Array) -> Grid:
        """The grid with everyone at one composition."""
        if self.base:
            raise Error(
                "A change starts from the sample's own baselines. Leave out ref=, or use by=."
            )
        columns: dict[str, Array] = {
            part: amounts[self.parts.index(part)] * unit for part, unit in self.units.items()
        }
        for recipe in (self.recipe, *self.shifted) if self.recipe else ():
            columns |= at_coordinates(recipe, [recipe.forward(amounts)])
        if self.terms:
            columns |= zip(self.terms.mean_columns, self.terms.whole.encode(columns), strict=False)
        return grid.fixing({name: float(value) for name, value in columns.items()})

    def moved(
        self, rows: Grid, level: str, start: Array, steps: Array
    ) -> tuple[dict[str, Array], Array]:
        """The columns after adding `steps`, (moves, rows, parts), and which moves are possible."""
        floor = _EMPTY * self.total
        possible = (start + steps > (floor if self.recipe else -floor)).all(-1)
        plain = {
            part: unit * steps[..., self.parts.index(part)] for part, unit in self.units.items()
        }
        for part, step in plain.items():
            possible &= rows.columns[part] + step > -floor
        steps = steps * possible[..., None]
        changed = {part: rows.columns[part] + step * possible for part, step in plain.items()}
        if self.recipe:
            shift = np.tensordot(self.recipe.contrasts.T, np.log1p(steps / start), (1, 2))
            # A different usual day is different yesterday too.
            recipes = (self.recipe, *(self.shifted if level.startswith("between") else ()))
            for recipe, own in product(recipes, {level, "aggregate"}):
                changed |= {
                    name: rows.columns[name] + x
                    for name, x in zip(recipe.columns(own), shift, strict=True)
                }
        if self.terms:
            return self._of_terms(rows, level, changed, possible)
        return changed, possible

    def _of_terms(
        self, rows: Grid, level: str, changed: dict[str, Array], possible: Array
    ) -> tuple[dict[str, Array], Array]:
        assert self.terms is not None
        encode = self.terms.whole.encode
        changed = {part: x * (x > _EMPTY * self.total) for part, x in changed.items()}
        # A part that always occurs has no coefficient for its absence.
        possible = possible & np.isfinite(encode(changed)).all(0)
        changed = {part: np.where(possible, x, rows.columns[part]) for part, x in changed.items()}
        if level == "between":
            steps = map(np.subtract, encode(changed), encode(rows.columns))
            means = zip(self.terms.mean_columns, steps, strict=True)
            changed |= {name: rows.columns[name] + step for name, step in means}
        return changed, possible

    def vector(self, amounts: Amounts, what: str, default: float | None = None) -> Array:
        """A mapping of part to number, in the parts' order."""
        if not hasattr(amounts, "keys"):
            raise Error(f"{what} must map parts to amounts, such as {{{self.parts[0]!r}: 10, …}}.")
        given: Mapping[str, float] = dict(amounts)
        for part in given:
            if part not in self.parts:
                raise Error(
                    f"{what} names {part!r}, which is not a part. {nearest(part, self.parts)}"
                )
        if default is None and (absent := [part for part in self.parts if part not in given]):
            raise Error(f"{what} lacks {listing(absent)}. Give an amount for every part.")
        values = checked_finite(
            [given.get(part, default) for part in self.parts], f"amounts in {what}"
        )
        if values.ndim != 1:
            raise Error(f"{what} must give one number for each part.")
        return values

    def reference(self, ref: Amounts) -> Array:
        """A user's reference composition, closed to the total."""
        amounts = self.vector(ref, "ref")
        optional = self.terms.whole.optional_parts if self.terms else ()
        pairs = zip(self.parts, amounts, strict=True)
        if empty := [part for part, x in pairs if x < 0 or (x == 0 and part not in optional)]:
            raise Error(f"ref must give {listing(empty)} an amount above zero.")
        if abs(amounts.sum() - self.total) > _TOTAL_TOLERANCE * self.total:
            raise Error(
                f"ref adds up to {amounts.sum():g}, but the total is {self.total:g}. Give it in "
                "the units of the total, which are those of the deltas too."
            )
        return amounts * self.total / amounts.sum()


def part_positions(parts: Sequence[str], names: Names) -> list[int]:
    """Of the named parts, or of all."""
    places = {part: k for k, part in enumerate(parts)}
    for name in (chosen := column_names(names, "parts")):
        if name not in places:
            raise Error(f"parts names {name!r}, which is not a part. {nearest(name, parts)}")
    return [places[name] for name in chosen or parts]


def all_movables(surface: Surface) -> list[Movable]:
    """The compositions and shares among the predictors."""
    found = [
        Movable(
            recipe.name,
            _part_names(recipe),
            recipe.total,
            _levels(recipe, surface.variables),
            recipe,
            _units(recipe, surface),
            _other_days(recipe, surface),
            next(
                (own for own in surface.compositions if recipe.base and own.name == recipe.base),
                None,
            ),
        )
        for recipe in used_compositions(surface)
        if _levels(recipe, surface.variables)
    ]
    for terms in surface.shares:
        parts = terms.whole.parts
        name = terms.whole.calls[0] + f"({', '.join(parts)})" * (len(surface.shares) > 1)
        units = dict.fromkeys(parts, 1.0)
        found.append(
            Movable(name, parts, terms.whole.total, terms.level_names, None, units, terms=terms)
        )
    return found


def movable(surface: Surface, composition: str | None) -> Movable:
    """The named composition among the predictors, or the only one."""
    found = all_movables(surface)
    if not found:
        raise Error(
            "The model has no composition among its predictors. Add bilr, wilr, ilr or "
            "shares(...) to the formula, and fit mc.complr's result rather than its .data. For a "
            "compositional outcome, use marginal_means."
        )
    names = [option.name or "ilr" for option in found]
    # An unnamed one is the main one, and so is a change.
    if composition is None and len(found) > 1 and found[0].name and not found[0].base:
        raise Error(
            f"The model has several compositions. Pass composition= one of {listing(names)}."
        )
    if composition is not None and composition not in names:
        raise Error(f"The model has no composition {composition!r}. {nearest(composition, names)}")
    return found[names.index(composition) if composition else 0]


def _part_names(recipe: Coordinates) -> tuple[str, ...]:
    """Moves in a change, its base or a formula's lag are between the parts as they were named."""
    suffix = recipe.name.rpartition("_")[2]
    is_derived = recipe.lag_means or suffix in (BASE, CHANGE)
    return tuple(part.removesuffix(f"_{suffix}") if is_derived else part for part in recipe.parts)


def _other_days(recipe: Coordinates, surface: Surface) -> tuple[Coordinates, ...]:
    source = next((r for r in surface.compositions if recipe.is_shift_of(r)), recipe)
    used = used_compositions(surface)
    return tuple(r for r in used if r != recipe and (r == source or r.is_shift_of(source)))


def _units(recipe: Coordinates, surface: Surface) -> dict[str, float]:
    is_renamed = _part_names(recipe) != recipe.parts
    plain = [part for part in recipe.parts if part in surface.variables and not is_renamed]
    closed = recipe.inverse(recipe.read(surface.data, "aggregate")) if plain else np.zeros(0)
    return {
        part: float(np.nanmean(surface.data[part] / closed[:, recipe.parts.index(part)]))
        for part in plain
    }


def _levels(recipe: Coordinates, variables: set[str]) -> tuple[str, ...]:
    used = tuple(level for level in recipe.levels if variables.intersection(recipe.columns(level)))
    if variables.intersection(recipe.columns("aggregate")):
        # Beside a level of its own, ilr carries the effects at all the other levels.
        return recipe.levels if used else ("aggregate",)
    return used

"""Evaluating a model on many rows, a block at a time."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.matrices import Matrices, matrices, predictor_draws
from multilevelcoda_pymc.model.residuals import Arguments
from multilevelcoda_pymc.prediction.surface import GroupDraws, Surface


@dataclass(frozen=True)
class _Membership:
    ids: pd.Categorical
    positions: Array  # of each of its levels among the fitted ones


class GroupEffects:
    """Each row's effects in a frame. A group that was not fitted gets effects of its own."""

    def __init__(self, frame: pd.DataFrame, seed: int) -> None:
        self._frame = frame
        self._seed = seed
        self._members: dict[Callable, _Membership | None] = {}

    def membership(self, group: GroupDraws) -> _Membership | None:
        if group.positions not in self._members:
            ids = clusters(self._frame, group.ids) if set(group.ids) <= set(self._frame) else None
            found = None if ids is None else _Membership(ids, group.positions(ids.categories))
            self._members[group.positions] = found
        return self._members[group.positions]

    def __call__(self, group: GroupDraws, rows: Array) -> Array | None:
        """(draws, effects, rows); None if the frame lacks the ids."""
        if (member := self.membership(group)) is None:
            return None
        levels, inverse = np.unique(member.ids.codes[rows], return_inverse=True)
        positions = member.positions[levels]
        effects = np.array(
            group.effects(np.maximum(positions, 0)), copy=positions.min() < 0 or None
        )
        for k in np.flatnonzero(positions < 0):
            # Seeded by the id, so a new group is the same group in every block.
            name = hashlib.sha256(member.ids.categories[levels[k]].encode()).digest()
            rng = np.random.default_rng([self._seed, *group.stream, int.from_bytes(name[:16])])
            normals = rng.standard_normal((len(effects), group.normals, 1))
            effects[..., k] = group.scaled(normals)[..., 0]
        return effects.take(inverse, axis=2)


class RowEvaluator:
    """Linear predictors for a typed frame, whose rows are taken one by one."""

    def __init__(
        self,
        equation: Equation,
        surface: Surface,
        frame: pd.DataFrame,
        seed: int,
        with_groups: bool = True,
    ) -> None:
        self.surface = surface
        self.size = len(frame)
        self.seed = seed
        self.matrices = [matrices(predictor, frame) for predictor in equation.predictors]
        self._effects = GroupEffects(frame if with_groups else frame[[]], seed)

    def blocks(self) -> list[Array]:
        """Row positions, with each group's rows together so that its effects are read once."""
        groups = (group for predictor in self.surface.predictors for group in predictor.groups)
        member = next(filter(None, [self._effects.membership(group) for group in groups]), None)
        order = (
            np.argsort(member.positions[member.ids.codes], kind="stable")
            if member
            else np.arange(self.size)
        )
        width = max(
            len(p.outcomes) * max((len(z) for z in m.z), default=1)
            for p, m in zip(self.surface.predictors, self.matrices, strict=True)
        )
        return [order[span] for span in blocks(self.size, self.surface.count * width, 2**19)]

    def effects(self, index: int, rows: Array) -> list[Array | None]:
        """Each row's effects in each grouping of one predictor."""
        return [self._effects(group, rows) for group in self.surface.predictors[index].groups]

    def etas(self, rows: Array) -> list[Array]:
        return [
            predictor_draws(predictor.coefficients, own.take(rows), self.effects(index, rows))
            for index, (predictor, own) in enumerate(
                zip(self.surface.predictors, self.matrices, strict=True)
            )
        ]

    def arguments(self, rows: Array, is_drawn: bool = False) -> Arguments:
        """Each η and the family's other parameters. If `is_drawn`, they are for new outcomes."""
        return self.etas(rows), self.surface.parameters

    def with_fresh_groups(
        self, etas: list[Array], rows: Array, rng: np.random.Generator
    ) -> list[Array]:
        """`etas` plus the effects of a new group, and a new latent series, for every row."""
        shifted = []
        normals: dict[tuple[int, ...], Array] = {}
        for eta, predictor, own in zip(
            etas, self.surface.predictors, self.taken(rows), strict=True
        ):
            for group in predictor.groups:
                if group.stream not in normals:
                    normals[group.stream] = rng.standard_normal(
                        (self.surface.count, group.normals, len(rows))
                    )
            effects = [group.scaled(normals[group.stream]) for group in predictor.groups]
            added = predictor_draws(predictor.coefficients[..., :0], own.only_groups(), effects)
            if predictor.series is not None:
                added = added + predictor.series[:, None] * rng.standard_normal(eta.shape)
            shifted.append(eta + added)
        return shifted

    def taken(self, rows: Array) -> list[Matrices]:
        return [own.take(rows) for own in self.matrices]

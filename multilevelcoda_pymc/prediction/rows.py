"""Evaluating a model on many rows, a block at a time."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.model.equation import Equation
from multilevelcoda_pymc.model.matrices import Matrices, matrices
from multilevelcoda_pymc.prediction.measures import predictor_draws
from multilevelcoda_pymc.prediction.surface import GroupDraws, Surface


@dataclass(frozen=True)
class _Membership:
    ids: pd.Categorical
    positions: Array  # of each of its levels among the fitted ones


class RowEvaluator:
    """Linear predictors for a typed frame. A group that was not fitted gets effects of its own."""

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
        self._members: list[list[_Membership | None]] = []
        for predictor in surface.predictors:
            present = [with_groups and set(group.ids) <= set(frame) for group in predictor.groups]
            ids = [
                clusters(frame, g.ids) if has else None
                for g, has in zip(predictor.groups, present, strict=True)
            ]
            self._members.append(
                [
                    None if x is None else _Membership(x, g.positions(x.categories))
                    for g, x in zip(predictor.groups, ids, strict=True)
                ]
            )

    def blocks(self) -> Iterator[Array]:
        """Row positions, with each group's rows together so that its effects are read once."""
        member = next((m for members in self._members for m in members if m), None)
        order = (
            np.argsort(member.positions[member.ids.codes], kind="stable")
            if member
            else np.arange(self.size)
        )
        width = max(
            len(p.outcomes) * max((len(z) for z in m.z), default=1)
            for p, m in zip(self.surface.predictors, self.matrices, strict=True)
        )
        return (order[span] for span in blocks(self.size, self.surface.count * width, 2**20))

    def effects(self, index: int, rows: Array) -> list[Array | None]:
        """Each row's effects in each grouping of one predictor."""
        groups = self.surface.predictors[index].groups
        return [
            None if member is None else self._effects(group, member, rows, (index, k))
            for k, (group, member) in enumerate(zip(groups, self._members[index], strict=True))
        ]

    def etas(self, rows: Array) -> list[Array]:
        return [
            predictor_draws(predictor.coefficients, own.take(rows), self.effects(index, rows))
            for index, (predictor, own) in enumerate(
                zip(self.surface.predictors, self.matrices, strict=True)
            )
        ]

    def with_fresh_groups(
        self, etas: list[Array], rows: Array, rng: np.random.Generator
    ) -> list[Array]:
        """`etas` plus the effects of a new group for every row."""
        shifted = []
        for eta, predictor, own in zip(
            etas, self.surface.predictors, self.taken(rows), strict=True
        ):
            effects = [
                g.factor @ rng.standard_normal((*g.factor.shape[:2], len(rows)))
                for g in predictor.groups
            ]
            shifted.append(
                eta + predictor_draws(predictor.coefficients[..., :0], own.only_groups(), effects)
            )
        return shifted

    def taken(self, rows: Array) -> list[Matrices]:
        return [own.take(rows) for own in self.matrices]

    def _effects(
        self, group: GroupDraws, member: _Membership, rows: Array, stream: tuple[int, int]
    ) -> Array:
        levels, inverse = np.unique(member.ids.codes[rows], return_inverse=True)
        positions = member.positions[levels]
        effects = np.array(group.effects(np.maximum(positions, 0)))
        for k in np.flatnonzero(positions < 0):
            # Seeded by the id, so a new group is the same group in every block.
            name = hashlib.sha256(member.ids.categories[levels[k]].encode()).digest()
            rng = np.random.default_rng([self.seed, *stream, int.from_bytes(name[:16])])
            effects[..., k] = np.einsum(
                "sij,sj->si", group.factor, rng.standard_normal(group.factor.shape[:2])
            )
        return effects.take(inverse, axis=2)

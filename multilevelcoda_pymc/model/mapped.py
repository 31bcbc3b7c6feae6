"""PyMC random variables for the posterior's variables, whose priors may be on something else.

`beta` is reported for the columns as written, though its priors are on centred ones. So it is a
distribution of its own: the image of those priors, with a transform that samples them directly.
That way the model's free variables are exactly those of a fit's `idata`.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform

from multilevelcoda_pymc.graphs import Numbers, Tensor
from multilevelcoda_pymc.model.variables import joined, split
from multilevelcoda_pymc.priors.batches import Batch, in_order
from multilevelcoda_pymc.priors.intervals import bounded, increasing, log_gaps, unbounded
from multilevelcoda_pymc.priors.unknowns import Ordered, Priors, Unknown, Values

# A sampler starts within one unit of zero, which should be well within the priors.
_UNIT = 0.1


class _Transform(Transform):
    """Its functions take the value, then the distribution's parameters."""

    name = "free"

    def __init__(
        self, forward: Callable[..., Tensor], backward: Callable[..., tuple[Tensor, Tensor]]
    ) -> None:
        self._forward = forward
        self._backward = backward

    def forward(self, value: Tensor, *inputs: object) -> Tensor:
        return self._forward(value, *_parameters(inputs))

    def backward(self, value: Tensor, *inputs: object) -> Tensor:
        return self._backward(value, *_parameters(inputs))[0]

    def log_jac_det(self, value: Tensor, *inputs: object) -> Tensor:
        return self._backward(value, *_parameters(inputs))[1]


def _parameters(inputs: Sequence[object]) -> list[Tensor]:
    """Among a random variable's inputs, which also have its size and generators."""
    return [x for x in inputs if str(getattr(x, "dtype", "")).startswith("float")]


class Image:
    """The distribution of one variable, given the vectors of the unknowns that it `needs`."""

    def __init__(self, unknowns: Sequence[Unknown], priors: Priors) -> None:
        self._unknowns = unknowns
        self._priors = priors
        self.needs = list(dict.fromkeys(name for u in unknowns for name in u.needs(priors)))

    def variable(self, values: Values) -> tuple[Tensor, Transform]:
        """An unregistered random variable, and its transform."""
        parents = [pt.as_tensor(values[name]) for name in self.needs]
        axes = "(n)" if self._unknowns[0].labels else "()"
        variable = pm.CustomDist.dist(
            *parents,
            dist=self._drawn,
            logp=self._log_density,
            support_point=lambda _, __, *given: self.typical(*given),
            signature=f"{','.join(f'(m{k})' for k in range(len(parents)))}->{axes}",
            class_name=self._name(),
        )
        return variable, _Transform(self._forward, self._backward)

    def typical(self, *parents: Tensor) -> Tensor:
        size = sum(len(b.positions) for _, b in self._free())
        return self._backward(pt.zeros(size), *parents)[0]

    def _name(self) -> str:
        names = (self._priors[slot.name].name for u in self._unknowns for slot in u.slots)
        return "_".join(dict.fromkeys(names))

    def _free(self) -> list[tuple[Unknown, Batch]]:
        return [
            (u, b) for u in self._unknowns for b in u.batches(self._priors) if not b.is_constant
        ]

    def _assembled(
        self, parents: Sequence[Tensor], piece: Callable[[Unknown, Batch], Tensor]
    ) -> dict[str, Numbers]:
        values: dict[str, Numbers] = dict(zip(self.needs, parents, strict=True))
        for unknown in self._unknowns:
            kinds = unknown.batches(self._priors)
            pieces = [
                pt.as_tensor(b.arguments["value"])
                if b.is_constant
                else piece(unknown, b) * unknown.multiplier(b, values)
                for b in kinds
            ]
            values[unknown.name] = in_order(pieces, kinds)
        return values

    def _restored(self, value: Tensor, parents: Sequence[Tensor]) -> dict[str, Numbers]:
        values = dict(zip(self.needs, parents, strict=True))
        return values | split(self._unknowns, value, values)

    def _drawn(self, *parents_and_size: Tensor) -> Tensor:
        def piece(unknown: Unknown, batch: Batch) -> Tensor:
            drawn = batch.distribution()
            return pt.sort(drawn) if isinstance(unknown, Ordered) else drawn

        return joined(self._unknowns, self._assembled(parents_and_size[:-1], piece)).values

    def _log_density(self, value: Tensor, *parents: Tensor) -> Tensor:
        values = self._restored(value, parents)
        return pt.add(
            *(u.log_prior(self._priors, values) - u.log_jacobian(values) for u in self._unknowns)
        )

    def _backward(self, free: Tensor, *parents: Tensor) -> tuple[Tensor, Tensor]:
        slopes: list[Numbers] = []
        start = 0

        def piece(unknown: Unknown, batch: Batch) -> Tensor:
            nonlocal start
            origin, unit = _origin_and_unit(unknown, batch)
            x = origin + unit * free[start : start + len(origin)]
            start += len(origin)
            own, slope = (
                increasing(x) if isinstance(unknown, Ordered) else bounded(x, *batch.spec.bounds)
            )
            slopes.append(slope.sum() + np.log(unit).sum())
            return own

        values = self._assembled(parents, piece)
        slopes += [unknown.log_jacobian(values) for unknown in self._unknowns]
        slopes += [
            (pt.log(unknown.multiplier(batch, values)) * np.ones(len(batch.positions))).sum()
            for unknown, batch in self._free()
            if batch.spec.scaled_by
        ]
        return joined(self._unknowns, values).values, pt.add(*slopes)

    def _forward(self, value: Tensor, *parents: Tensor) -> Tensor:
        values = self._restored(value, parents)
        pieces = []
        for unknown, batch in self._free():
            own = batch.of(values[unknown.name]) / unknown.multiplier(batch, values)
            x = (
                log_gaps(own)
                if isinstance(unknown, Ordered)
                else unbounded(own, *batch.spec.bounds)
            )
            origin, unit = _origin_and_unit(unknown, batch)
            pieces.append((x - origin) / unit)
        return pt.concatenate(pieces)


def _origin_and_unit(unknown: Unknown, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    origin, scale = unknown.start(batch)
    return origin, scale * (
        1 if batch.spec.scaled_by or np.isfinite(batch.spec.bounds).any() else _UNIT
    )


def normal_effects(
    factor: Tensor,
    to_reported: np.ndarray,
    to_fitted: np.ndarray,
    levels: int,
    mean: Tensor | None = None,
) -> tuple[Tensor, Transform]:
    """(effects, levels), sampled non-centred. `factor` and any `mean` are of the fitted effects."""
    size = to_reported.shape[1]

    def standardised(value: Tensor, root: Tensor, centre: Tensor | float = 0.0) -> Tensor:
        return pt.linalg.solve_triangular(root, to_fitted @ value - centre, lower=True)

    def backward(
        normals: Tensor, root: Tensor, centre: Tensor | float = 0.0
    ) -> tuple[Tensor, Tensor]:
        return to_reported @ (root @ normals + centre), levels * pt.log(pt.diagonal(root)).sum()

    def log_density(value: Tensor, *given: Tensor) -> Tensor:
        normals = standardised(value, *given)
        return pm.logp(pm.Normal.dist(), normals).sum() - backward(normals, *given)[1]

    variable = pm.CustomDist.dist(
        *([factor] if mean is None else [factor, mean]),
        dist=lambda *given: backward(pm.Normal.dist(shape=(size, levels)), *given[:-1])[0],
        logp=log_density,
        support_point=lambda *_: pt.zeros((len(to_reported), levels)),
        signature="(k,k)->(e,n)" if mean is None else "(k,k),(k,n)->(e,n)",
        class_name="Normal" if size == 1 else "MvNormal",
    )
    return variable, _Transform(standardised, backward)

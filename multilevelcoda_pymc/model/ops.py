"""The Numba kernels as PyTensor operations."""

import hashlib
import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from multilevelcoda_pymc.model import batched, conditional_kernel, marginal_kernel


@cache
def kernel_fingerprint() -> str:
    """Changes whenever a kernel does, so that compiled code never outlives its source."""
    modules = (batched, conditional_kernel, marginal_kernel, inspect.getmodule(KernelOp))
    return hashlib.sha256("".join(inspect.getsource(m) for m in modules if m).encode()).hexdigest()


class KernelOp(Op):
    """Calls `kernel`. Only its first `differentiable` inputs get gradients, from `values` outputs."""

    __props__ = ()
    kernel: ClassVar[Any]
    ranks: ClassVar[tuple[int, ...]]
    differentiable = 3
    values = 1

    def make_node(self, *inputs: Any) -> Any:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * rank) for rank in self.ranks]
        return Apply(self, [pt.as_tensor_variable(x) for x in inputs], outputs)

    def perform(self, node: Any, inputs: Sequence[Any], storage: list[list[Any]]) -> None:
        results = type(self).kernel(*map(np.ascontiguousarray, inputs))
        for cell, result in zip(storage, results, strict=True):
            cell[0] = result

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [
            [i < self.differentiable and o < self.values for o in range(len(node.outputs))]
            for i in range(len(node.inputs))
        ]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        seeds = [
            pt.zeros_like(output) if isinstance(seed.type, DisconnectedType) else seed
            for output, seed in zip(outputs[: self.values], cotangents, strict=False)
        ]
        gradients = self.gradients(inputs, outputs, seeds)
        shaped = [pt.specify_shape(g, x.type.shape) for g, x in zip(gradients, inputs, strict=False)]
        return shaped + [disconnected_type() for _ in inputs[self.differentiable :]]

    def gradients(self, inputs: Any, outputs: Any, seeds: list[Any]) -> Sequence[Any]:
        raise NotImplementedError(f"{self} has no gradient")


class MarginalLikelihood(KernelOp):
    kernel = marginal_kernel.marginal_likelihood
    ranks = (1, 2, 2, 2)

    def gradients(self, inputs: Any, outputs: Any, seeds: list[Any]) -> Sequence[Any]:
        return [seeds[0][0] * gradient for gradient in outputs[1:]]


class ConditionalGradient(KernelOp):
    kernel = conditional_kernel.conditional_gradient
    ranks = (2, 1, 1)


class ConditionalEffects(KernelOp):
    kernel = conditional_kernel.conditional_effects
    ranks = (1, 1, 3, 3, 3, 3)
    values = 2

    def gradients(self, inputs: Any, outputs: Any, seeds: list[Any]) -> Sequence[Any]:
        return ConditionalGradient()(*inputs, *outputs[2:], *seeds)


@register_funcify_and_cache_key(KernelOp)
def _funcify(op: KernelOp, node: Any, **kwargs: Any) -> tuple[Any, str]:
    # Contiguous inputs let every model share one compiled copy of the kernel.
    names = [f"x{k}" for k in range(len(node.inputs))]
    arguments = ", ".join(f"contiguous({name})" for name in names)
    source = f"def call({', '.join(names)}): return kernel({arguments})"
    scope = {"kernel": type(op).kernel, "contiguous": np.ascontiguousarray}
    call = compile_numba_function_src(source, "call", scope)
    return numba_njit(call), f"{type(op).__name__}{kernel_fingerprint()}"

"""The Numba kernels as PyTensor operations."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from llvmlite.binding import add_symbol
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    get_numba_type,
    numba_njit,
    register_funcify_and_cache_key,
)

from multilevelcoda_pymc.model import batched, conditional_kernel, marginal_kernel


class KernelOp(Op):
    """Calls `kernel`. Its first `values` outputs depend on its first `differentiable` inputs."""

    __props__ = ()
    kernel: ClassVar[Any]
    differentiable = 3
    values = 1

    def output_types(self, inputs: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Any:
        tensors = [pt.as_tensor_variable(x) for x in inputs]
        return Apply(self, tensors, [kind() for kind in self.output_types(tensors)])

    def link(self, node: Any) -> None:
        """Make the kernels of this node and of its gradient available to cached code."""
        link_kernel(node)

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
        constants = [disconnected_type() for _ in inputs[self.differentiable :]]
        return [*self.gradients(inputs, outputs, seeds), *constants]

    def gradients(self, inputs: Any, outputs: Any, seeds: list[Any]) -> Sequence[Any]:
        raise NotImplementedError(f"{self} has no gradient")


class MarginalLikelihood(KernelOp):
    kernel = marginal_kernel.marginal_likelihood

    def output_types(self, inputs: Sequence[Any]) -> list[Any]:
        return [pt.dvector, *(x.type for x in inputs[:3])]

    def gradients(self, inputs: Any, outputs: Any, seeds: list[Any]) -> Sequence[Any]:
        return [seeds[0][0] * gradient for gradient in outputs[1:]]


class ConditionalGradient(KernelOp):
    kernel = conditional_kernel.conditional_gradient

    def output_types(self, inputs: Sequence[Any]) -> list[Any]:
        return [x.type for x in inputs[:3]]


class ConditionalEffects(KernelOp):
    kernel = conditional_kernel.conditional_effects
    values = 2

    def output_types(self, inputs: Sequence[Any]) -> list[Any]:
        return [pt.dvector, pt.dvector, *[pt.dtensor3] * 4]

    def link(self, node: Any) -> None:
        link_kernel(node)
        link_kernel(self.gradients(node.inputs, node.outputs, node.outputs[:2])[0].owner)

    def gradients(self, inputs: Any, outputs: Any, seeds: list[Any]) -> Sequence[Any]:
        return ConditionalGradient()(*inputs, *outputs[2:], *seeds)


def link_kernel(node: Any) -> tuple[str, Any]:
    """Compile a node's kernel and publish it as a symbol, which cached code needs before it loads.

    Calling the symbol keeps Numba from copying the kernel into each caller and optimising it again.
    """
    kernel = type(node.op).kernel
    arguments = tuple(get_numba_type(x.type, layout="C") for x in node.inputs)
    kernel.compile(arguments)
    compiled = kernel.overloads[arguments]
    symbol = f"{kernel.__name__}_{batched.SOURCE_DIGEST}"
    add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
    return symbol, compiled.signature


@register_funcify_and_cache_key(KernelOp)
def _funcify(op: KernelOp, node: Any, **kwargs: Any) -> tuple[Any, str]:
    symbol, signature = link_kernel(node)

    @intrinsic
    def kernel(typingctx: Any, arguments: Any) -> Any:
        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            types = signature.return_type, signature.args
            kind = context.call_conv.get_function_type(*types)
            function = cgutils.get_or_insert_function(builder.module, kind, symbol)
            values = cgutils.unpack_tuple(builder, args[0])
            status, result = context.call_conv.call_function(builder, function, *types, values)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return signature.return_type(arguments), codegen

    names = [f"x{k}" for k in range(len(node.inputs))]
    arguments = ", ".join(f"contiguous({name})" for name in names)
    source = f"def call({', '.join(names)}): return kernel(({arguments}))"
    scope = {"kernel": kernel, "contiguous": np.ascontiguousarray, "__name__": __name__}
    return numba_njit(compile_numba_function_src(source, "call", scope)), symbol

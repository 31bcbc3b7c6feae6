"""Compiling a function so that it runs the same code when it is new as when it is cached.

Numba links a copy of each callee into its caller, and optimises it again there. The process that
compiled the callees runs the originals, and any other the copies. With fast maths the two round
differently, so a seed would not fix the draws.
"""

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import PassManager


class _PrivateCopies(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                # An internal one would keep its symbol, and later code would call that.
                function.linkage = Linkage.private
        super()._optimize_final_module()


class SelfContained(Compiler):
    """A `pipeline_class` whose functions call their own copies."""

    def define_pipelines(self) -> list[PassManager]:
        self.state.library = _PrivateCopies(self.state.targetctx.codegen(), "callback")
        self.state.library.enable_object_caching()
        return [DefaultPassBuilder.define_nopython_pipeline(self.state)]

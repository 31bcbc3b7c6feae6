"""An array that records what NumPy is asked to do with it, and how to pull gradients back."""

from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.tape import ONE, Cells, Shape, Tape, cells, scratch
from multilevelcoda_pymc.backends.protocol import UnavailableError

type Operand = Traced | Array | float


class Product(NamedTuple):
    """A share of a gradient: a · b, summed over the axes that it was broadcast along."""

    a: "Traced"
    b: Operand = 1.0


# A share may also be a function that adds it to the cells of a running sum.
type Share = Product | Callable[[Cells], None]
type Pullback = Callable[[Traced], Share]


class Traced(NDArrayOperatorsMixin):
    """`parents` pairs each operand that has a gradient with the way to its share of this one's."""

    # NumPy's functions, and what records them. `operations` fills it.
    functions: ClassVar[dict[Callable, Callable[..., "Traced"]]] = {}

    def __init__(
        self, tape: Tape, place: Cells, parents: Iterable[tuple[Operand, Pullback]] = ()
    ) -> None:
        self.tape = tape
        self.cells = place
        self.shape: Shape = place.view.shape
        self.number = next(tape.numbers)
        self.parents = [(x, back) for x, back in parents if isinstance(x, Traced) and x.is_active]
        self.is_active: bool = bool(self.parents)
        self.uniform: float | None = None  # its value, if that is one known number throughout
        self.exponent: Traced | None = None  # what it is the exponential of
        self.factors: tuple[Traced, ...] = ()  # what it is the product of

    def lifted(self, value: Operand) -> "Traced":
        """Any operand, on this one's tape."""
        if isinstance(value, Traced):
            return value
        array = np.asarray(value, dtype=float)
        traced = Traced(self.tape, self.tape.constant(array))
        if array.size == 1 or (array.size and array.min() == array.max()):
            return self.filled(array.item(0), traced.shape)
        return traced

    def filled(self, value: float, shape: Shape) -> "Traced":
        view = np.ndarray(shape, float, np.array([value], float), strides=(0,) * len(shape))
        traced = Traced(self.tape, cells(view))
        traced.uniform = value
        return traced

    def changeable(self, array: Array) -> "Traced":
        """An array on this one's tape, whose values may be overwritten between replays."""
        return Traced(self.tape, cells(array))

    def detached(self) -> "Traced":
        """The same values, with no gradient."""
        return Traced(self.tape, self.cells)

    def contiguous(self) -> "Traced":
        if self.cells.view.flags.c_contiguous:
            return self
        target = scratch(self.shape)
        self.tape.copy(self.cells, target)
        return Traced(self.tape, target, [(self, Product)])

    def viewed(self, change: Callable[[Array], Array], back: Pullback | None = None) -> "Traced":
        """A view. Without `back`, its gradient is added to the same view of this one's."""

        def add_in_place(g: Traced) -> Share:
            return lambda total: self.tape.add_product(g.cells, ONE, total.seen(change))

        place = self.cells.seen(change)
        if self.uniform is not None:
            return self.filled(self.uniform, place.view.shape)
        return Traced(self.tape, place, [(self, back or add_in_place)])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> "Traced":
        return self.transpose(*reversed(range(self.ndim)))

    @property
    def mT(self) -> "Traced":
        return self.swapaxes(-2, -1)

    def transpose(self, *axes: int) -> "Traced":
        if list(axes) == sorted(axes):
            return self
        back = np.argsort(axes).tolist()
        return self.viewed(lambda x: x.transpose(axes), lambda g: Product(g.transpose(*back)))

    def reshape(self, shape: Shape) -> "Traced":
        if shape == self.shape:
            return self
        try:
            return self.viewed(
                lambda x: x.reshape(shape, copy=False), lambda g: Product(g.reshape(self.shape))
            )
        except ValueError:
            if self.cells.view.flags.c_contiguous:
                raise
            return self.contiguous().reshape(shape)

    def swapaxes(self, first: int, second: int) -> "Traced":
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def ravel(self) -> "Traced":
        return self.reshape((self.size,))

    def sum(self, axis: int | Shape | None = None) -> "Traced":
        return np.sum(self, axis)  # type: ignore[call-overload]

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise UnavailableError("it cannot branch on a parameter's value")

    def __getitem__(self, key: object) -> "Traced":
        keys = key if isinstance(key, tuple) else (key,)
        if any(isinstance(own, np.ndarray | list) for own in keys):
            return np.take(self.ravel(), np.arange(self.size).reshape(self.shape)[keys])  # type: ignore[call-overload]
        keys = keys if Ellipsis in keys else (*keys, ...)  # so that one element is a view too
        if self.cells.view[keys].size == self.size and all(map(_keeps_order, keys)):
            return self.reshape(self.cells.view[keys].shape)
        return self.viewed(lambda x: x[keys])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand) -> "Traced":
        if record := self.functions.get(ufunc):
            return record(*map(self.lifted, operands))
        return self.functions[np.ufunc](ufunc, *map(self.lifted, operands))

    def __array_function__(
        self, function: Callable, _: object, args: tuple, kwargs: Mapping[str, object]
    ) -> "Traced":
        if function not in self.functions:
            raise UnavailableError(f"it cannot compute {function.__name__}")
        return self.functions[function](*args, **kwargs)


def _keeps_order(key: object) -> bool:
    return not isinstance(key, slice) or key.step is None


def lifted(*operands: Operand) -> list[Traced]:
    """The operands, of which one at least is traced, on that one's tape."""
    first = next(x for x in operands if isinstance(x, Traced))
    return [first.lifted(x) for x in operands]


def source(tape: Tape, size: int) -> Traced:
    """The argument of a program."""
    traced = Traced(tape, cells(np.empty(size), kernels.SOURCE))
    traced.is_active = True
    return traced


def with_gradient[T](value: T, *rules: tuple[Operand, Callable[..., Operand]]) -> T:
    """A value with these derivatives instead of those of its steps. Plain arrays pass through."""
    if not isinstance(value, Traced):
        return value
    parents = [(x, lambda g, rule=rule: Product(rule(g))) for x, rule in rules]
    return Traced(value.tape, value.cells, parents)  # type: ignore[return-value]

"""Recording ufuncs, with their derivatives."""

from collections.abc import Callable

import numpy as np
from scipy import special

from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.loops import kernel_loop, ufunc_loop
from multilevelcoda_pymc.backends.native.engine.tape import cells, scratch
from multilevelcoda_pymc.backends.native.engine.traced import (
    Operand,
    Product,
    Traced,
    lifted,
    with_gradient,
)
from multilevelcoda_pymc.backends.protocol import UnavailableError

_WORTH_VECTORISING = 100  # values

# Each operand's share of the gradient g, given the result and the operands.
RULES: dict[np.ufunc, tuple[Callable[..., Product], ...]] = {
    np.add: (lambda g, *_: Product(g), lambda g, *_: Product(g)),
    np.subtract: (lambda g, *_: Product(g), lambda g, *_: Product(g, -1)),
    np.negative: (lambda g, *_: Product(g, -1),),
    np.multiply: (lambda g, _, a, b: Product(g, b), lambda g, _, a, b: Product(g, a)),
    np.divide: (lambda g, _, a, b: Product(g / b), lambda g, out, a, b: Product(g / b, -out)),
    np.power: (
        lambda g, _, a, b: Product(g * b, a ** (b - 1)),
        lambda g, out, a, b: Product(g * out, np.log(a)),
    ),
    np.maximum: (lambda g, _, a, b: Product(g, a >= b), lambda g, _, a, b: Product(g, a < b)),
    np.minimum: (lambda g, _, a, b: Product(g, a <= b), lambda g, _, a, b: Product(g, a > b)),
    np.square: (lambda g, _, x: Product(2 * g, x),),
    np.sqrt: (lambda g, out, _: Product(g / out, 0.5),),
    np.exp: (lambda g, out, _: Product(g, out),),
    np.expm1: (lambda g, out, _: Product(g, out + 1),),
    np.log: (lambda g, _, x: Product(g / x),),
    np.log1p: (lambda g, _, x: Product(g / (1 + x)),),
    np.sinh: (lambda g, _, x: Product(g, np.cosh(x)),),
    np.cosh: (lambda g, _, x: Product(g, np.sinh(x)),),
    np.sign: (),
    np.floor: (),
    np.ceil: (),
    special.gammaln: (lambda g, _, x: Product(g, special.psi(x)),),
}


def elementwise(ufunc: np.ufunc, *operands: Traced) -> Traced:

    first = operands[0]
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    known = [x.uniform for x in operands]
    if None not in known:
        return first.filled(float(ufunc(*known)), shape)
    if (simpler := _simplified(ufunc, operands)) is not None:
        return np.broadcast_to(simpler, shape)  # type: ignore[call-overload]
    if ufunc is special.gammaln and first.size >= _WORTH_VECTORISING:
        return _log_gamma(first)
    tape = first.tape
    target = scratch(shape)
    if ufunc in (np.exp, np.log, np.log1p) and first.size >= _WORTH_VECTORISING:
        shift = [] if ufunc is np.exp else [cells(np.array(float(ufunc is np.log1p)))]
        loop = kernel_loop(kernels.exp if ufunc is np.exp else kernels.log_of_sum)
        tape.call_once(loop, [first.size], [], *shift, first.contiguous().cells, target)
    else:
        tape.call(ufunc_loop(ufunc), *(x.cells for x in operands), target)
    rules = zip(operands, RULES.get(ufunc, [_unknown_rule] * len(operands)), strict=False)
    out: Traced = Traced(
        tape, target, [(x, lambda g, rule=rule: rule(g, out, *operands)) for x, rule in rules]
    )
    out.exponent = first if ufunc is np.exp else None
    out.factors = operands if ufunc is np.multiply else ()
    return out


def _log_gamma(x: Traced) -> Traced:
    """With its derivative, several times quicker than SciPy's."""
    target = scratch((3, *x.shape))
    loop = kernel_loop(kernels.gamma_series)
    x.tape.call_once(loop, [x.size], [], x.contiguous().cells, target)
    ratios, sums, slopes = (Traced(x.tape, target, [])[k] for k in range(3))
    fixed = x.detached()
    logs = np.log(fixed + kernels.GAMMA_SHIFT)
    value = (fixed - 0.5) * logs - np.log(ratios) + sums
    return Traced(x.tape, value.cells, [(x, lambda g: Product(g, logs + slopes))])


def _unknown_rule(*_: Traced) -> Product:
    raise UnavailableError("it lacks a derivative that this model needs")


def _simplified(ufunc: np.ufunc, operands: tuple[Traced, ...]) -> Traced | None:
    a = operands[0]
    b = operands[-1]
    if ufunc is np.log:
        return a.exponent
    if ufunc in (np.add, np.multiply) and a.uniform == ufunc.identity:
        return b
    if (ufunc, b.uniform) in ((np.add, 0), (np.subtract, 0), (np.multiply, 1), (np.power, 1)):
        return a
    if ufunc is np.divide and a.uniform is None and (b.size < a.size or b.uniform is not None):
        return a * (1 / b)
    if ufunc is np.power and b.uniform in _POWERS:
        return _POWERS[b.uniform](a)
    return None


_POWERS: dict[float | None, Callable] = {
    2: np.square,
    3: lambda x: x * x**2,
    5: lambda x: x**2 * x**3,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / x**2,
}


def where(*operands: Operand) -> Traced:
    """The second operand where the first is above zero, and otherwise the third."""
    test, a, b = lifted(*operands)
    shape = np.broadcast_shapes(test.shape, a.shape, b.shape)
    if test.uniform is not None:
        return np.broadcast_to(a if test.uniform > 0 else b, shape)  # type: ignore[call-overload]
    target = scratch(shape)
    test.tape.call(kernel_loop(kernels.select), test.cells, a.cells, b.cells, target)
    parents = [(a, lambda g: Product(where(test, g, 0))), (b, lambda g: Product(where(test, 0, g)))]
    return Traced(test.tape, target, parents)


def _both(a: Traced, b: Traced) -> Traced:
    return where(b, a, 0) if a.uniform is None else where(a, b, 0)


def _absolute(x: Traced) -> Traced:
    return with_gradient(elementwise(np.absolute, x), (x, lambda g: g * np.sign(x)))


def _log_add_exp(a: Traced, b: Traced) -> Traced:
    out = elementwise(np.maximum, a, b) + np.log1p(np.exp(-abs(b - a)))
    parents = [(x, lambda g, x=x: Product(g, np.exp(x - out))) for x in (a, b)]
    return Traced(a.tape, out.cells, parents)


def _expit(x: Traced) -> Traced:
    out = 1 / (1 + np.exp(-x))
    return with_gradient(out, (x, lambda g: g * out * (1 - out)))


# Truth values are 0 and 1.
COMPOSED: dict[Callable, Callable[..., Traced]] = {
    np.where: where,
    np.absolute: _absolute,
    np.logaddexp: _log_add_exp,
    special.expit: _expit,
    np.reciprocal: lambda x: 1 / x,
    np.greater: lambda a, b: where(a - b, 1, 0),
    np.less: lambda a, b: where(b - a, 1, 0),
    np.greater_equal: lambda a, b: where(b - a, 0, 1),
    np.less_equal: lambda a, b: where(a - b, 0, 1),
    np.equal: lambda a, b: where(abs(a - b), 0, 1),
    np.not_equal: lambda a, b: where(abs(a - b), 1, 0),
    np.isnan: lambda x: where(abs(x) + 1, 0, 1),
    np.isinf: lambda x: abs(x) > np.finfo(float).max,
    np.bitwise_and: _both,
    np.bitwise_or: lambda a, b: 1 - _both(1 - a, 1 - b),
    np.invert: lambda x: 1 - x,
}

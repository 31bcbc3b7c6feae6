"""All the code that Numba compiles: the loop that replays a program, and what NumPy's loops lack.

Kernels take the arguments of NumPy's loops: the addresses of their operands, of the lengths, and of
the strides in bytes. They use bare pointers, which compile several times faster than arrays.
"""

import math
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

# A call is its loop, that loop's four other arguments, and a base and an offset for each operand.
OPERANDS = 4
CALL_WORDS = 5 + 2 * OPERANDS
FIXED, SCRATCH, SLIDING, SOURCE, RESULT, VALUE = range(6)
RESERVED_WORDS = 16  # at the start of the scratch memory

_LOG2_HIGH = 0.6931471803691238  # Its product with an exponent is exact.
_LOG2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_ROUNDER_BITS = 0x4338 << 48
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_LOG_SERIES = tuple(2 / k for k in range(21, 1, -2))
TILE = 32  # draws, whose lines stay in the first-level cache
GAMMA_SHIFT = 8
_HALF_LOG_2PI = math.log(2 * math.pi) / 2
_BERNOULLI = {14: 7 / 6, 12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_GAMMA_SERIES = tuple(b / (n * (n - 1)) for n, b in _BERNOULLI.items())
_DIGAMMA_SERIES = tuple(b / n for n, b in _BERNOULLI.items())

type _Lowering = tuple[Signature, Callable[..., ir.Value]]


def _conversion(source: types.Type, target: types.Type, instruction: str) -> Callable:
    @intrinsic
    def convert(typing: object, value: types.Type) -> _Lowering:
        def lower(context: BaseContext, builder: ir.IRBuilder, _: object, args: list) -> ir.Value:
            return getattr(builder, instruction)(args[0], context.get_value_type(target))

        return target(source), lower

    return convert


_words = _conversion(types.int64, types.CPointer(types.int64), "inttoptr")
_doubles = _conversion(types.int64, types.CPointer(types.float64), "inttoptr")
_bits = _conversion(types.float64, types.int64, "bitcast")
_from_bits = _conversion(types.int64, types.float64, "bitcast")


@intrinsic
def _call(typing: object, loop: types.Type, arguments: types.Type) -> _Lowering:
    def lower(context: BaseContext, builder: ir.IRBuilder, _: object, args: list) -> ir.Value:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 5)
        values = [builder.extract_value(args[1], k) for k in range(5)]
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int32(types.int64, types.UniTuple(types.int64, 5)), lower


def replay(size: int, source: int, result: int, value: int, program: int) -> int:
    """Run a program. As nutpie's log-density callback, it returns 1 where there is no density."""
    table = _words(program)
    scratch = np.empty(table[0])
    start = np.int64(scratch.ctypes.data)
    bases = _words(start)
    addresses = _words(start + 64)
    bases[FIXED] = 0
    bases[SCRATCH] = start
    bases[SOURCE] = source
    bases[RESULT] = result
    bases[VALUE] = value
    for run in range(table[2]):
        head = _words(program + 24 + 32 * run)  # its first call, calls, repeats and slide
        for repeat in range(head[2]):
            bases[SLIDING] = repeat * head[3]
            for number in range(head[1]):
                call = _words(head[0] + 8 * CALL_WORDS * number)
                for k in range(OPERANDS):
                    addresses[k] = bases[call[5 + k]] + call[5 + OPERANDS + k]
                _call(call[0], (call[1], start + 64, call[2], call[3], call[4]))
    total = _doubles(value)[0]
    for k in range(table[1]):
        total += _doubles(result)[k]
    scratch[0] = total  # Numba would free the scratch memory after its last use.
    return 0 if abs(scratch[0]) < np.inf else 1


def copy_position(size: int, _: int, source: int, result: int, program: int) -> int:
    """nutpie's callback for the values to keep of a draw."""
    for k in range(size):
        _doubles(result)[k] = _doubles(source)[k]
    return 0


def add_product(_: int, operands: int, lengths: int, strides: int, __: int) -> int:
    """out += a · b, over two axes."""
    at = _words(operands)
    size = _words(lengths)[0]
    step = _words(strides)
    first = 1 if step[0] == 0 else 0  # so that a, and not b, runs along the inner axis
    a_step = step[first] >> 3
    b_step = step[1 - first] >> 3
    out_step = step[2] >> 3
    lines = _words(lengths)[1]
    done = 0
    # Four lines that add to one are taken together, which saves storing it three times.
    while a_step == 1 and b_step == 1 and out_step == 1 and step[5] == 0 and done + 4 <= lines:
        a = _doubles(at[0] + done * step[3])
        b = _doubles(at[1] + done * step[4])
        out = _doubles(at[2])
        i = step[3] >> 3
        j = step[4] >> 3
        for k in range(size):
            pair = a[k] * b[k] + a[k + i] * b[k + j]
            out[k] += pair + a[k + 2 * i] * b[k + 2 * j] + a[k + 3 * i] * b[k + 3 * j]
        done += 4
    for line in range(done, lines):
        a = _doubles(at[first] + line * step[3 + first])
        b = _doubles(at[1 - first] + line * step[4 - first])
        out = _doubles(at[2] + line * step[5])
        total = 0.0
        # The common strides are spelled out so that their loops vectorise.
        if a_step == 1 and b_step == 1 and out_step == 1:
            for k in range(size):
                out[k] += a[k] * b[k]
        elif a_step == 1 and b_step == 0 and out_step == 1:
            factor = b[0]
            for k in range(size):
                out[k] += a[k] * factor
        elif a_step == 1 and b_step == 1 and out_step == 0:
            for k in range(size):
                total += a[k] * b[k]
        elif a_step == 1 and b_step == 0 and out_step == 0:
            for k in range(size):
                total += a[k]
            total *= b[0]
        else:
            for k in range(size):
                out[k * out_step] += a[k * a_step] * b[k * b_step]
        out[0] += total
    return 0


def select(_: int, operands: int, lengths: int, strides: int, __: int) -> int:
    """out = a where the test is above zero, and b elsewhere."""
    at = _words(operands)
    step = _words(strides)
    test = at[0]
    a = at[1]
    b = at[2]
    out = at[3]
    test_step = step[0]
    a_step = step[1]
    b_step = step[2]
    out_step = step[3]
    for k in range(_words(lengths)[0]):
        chosen = a + k * a_step if _doubles(test + k * test_step)[0] > 0 else b + k * b_step
        _doubles(out + k * out_step)[0] = _doubles(chosen)[0]
    return 0


def gather(_: int, operands: int, lengths: int, strides: int, __: int) -> int:
    """out = values[index], all contiguous."""
    at = _words(operands)
    values = _doubles(at[0])
    index = _words(at[1])
    out = _doubles(at[2])
    for k in range(_words(lengths)[0]):
        out[k] = values[index[k]]
    return 0


def scatter(_: int, operands: int, lengths: int, strides: int, __: int) -> int:
    """out[index] += values, all contiguous."""
    at = _words(operands)
    values = _doubles(at[0])
    index = _words(at[1])
    out = _doubles(at[2])
    for k in range(_words(lengths)[0]):
        out[index[k]] += values[k]
    return 0


def exp(_: int, operands: int, lengths: int, strides: int, __: int) -> int:
    """Of contiguous values. Unlike the C library's, it vectorises."""
    values = _doubles(_words(operands)[0])
    out = _doubles(_words(operands)[1])
    for k in range(_words(lengths)[0]):
        x = values[k]
        x = 710.0 if x > 710.0 else x
        x = -746.0 if x < -746.0 else x
        rounded = x * (1 / (_LOG2_HIGH + _LOG2_LOW)) + _ROUNDER
        twos = rounded - _ROUNDER
        rest = x - twos * _LOG2_HIGH - twos * _LOG2_LOW
        series = 0.0
        for coefficient in _EXP_SERIES:
            series = series * rest + coefficient
        # Two factors reach the powers of two that overflow or underflow.
        exponents = _bits(rounded) - _ROUNDER_BITS + 2046
        half = exponents >> 1
        out[k] = series * _from_bits(half << 52) * _from_bits((exponents - half) << 52)
    return 0


def log_of_sum(_: int, operands: int, lengths: int, strides: int, __: int) -> int:
    """log(shift + values), for a shift of 0 or 1 and contiguous values. It vectorises too."""
    shift = _doubles(_words(operands)[0])[0]
    values = _doubles(_words(operands)[1])
    out = _doubles(_words(operands)[2])
    for k in range(_words(lengths)[0]):
        x = shift + values[k]
        lost = values[k] - (x - shift)
        is_tiny = x < 2.0**-1022
        word = _bits(x * 2.0**54 if is_tiny else x)
        exponent = (word - _ROOT_HALF_BITS) >> 52
        fraction = _from_bits(word - (exponent << 52))
        twos = _from_bits(exponent + _ROUNDER_BITS) - (_ROUNDER + 54 if is_tiny else _ROUNDER)
        ratio = (fraction - 1 + (lost if exponent == 0 else 0.0)) / (fraction + 1)
        series = 0.0
        for coefficient in _LOG_SERIES:
            series = (series + coefficient) * (ratio * ratio)
        value = twos * _LOG2_HIGH + (ratio * (2 + series) + twos * _LOG2_LOW)
        edge = -np.inf if x == 0 else (x if x > 0 else np.nan)
        out[k] = value if (x > 0) & (x < np.inf) else edge
    return 0


def gamma_series(_: int, operands: int, lengths: int, strides: int, __: int) -> int:
    """Stirling's series at y = x + 8, for contiguous x above zero. It gives rows r, s and t:

    log Γ(x) = (x − ½) log y − log r + s, and ψ(x) = log y + t.
    """
    values = _doubles(_words(operands)[0])
    ratios = _doubles(_words(operands)[1])
    size = _words(lengths)[0]
    sums = _doubles(_words(operands)[1] + 8 * size)
    slopes = _doubles(_words(operands)[1] + 16 * size)
    for k in range(size):
        x = values[k]
        inverse = 1 / (x + GAMMA_SHIFT)
        ratio = 1.0
        slope = 0.0
        for step in range(GAMMA_SHIFT):
            slope = (slope * (x + step) + ratio) * inverse
            ratio *= (x + step) * inverse
        series = 0.0
        for coefficient in _GAMMA_SERIES:
            series = series * (inverse * inverse) + coefficient
        bend = 0.0
        for coefficient in _DIGAMMA_SERIES:
            bend = bend * (inverse * inverse) + coefficient
        ratios[k] = ratio
        sums[k] = series * inverse + (_HALF_LOG_2PI - GAMMA_SHIFT - x)
        slopes[k] = -(0.5 + bend * inverse) * inverse - slope / ratio
    return 0


def gather_tails(values: int, figures: int, tails: int, sizes: int, _: int) -> int:
    """For each column of `values`, keep those beyond its two `figures`, as far as there is room.

    Three more figures receive their count, and the sum and sum of squares of all values less the
    first figure.
    """
    draws = _words(sizes)[0]
    columns = _words(sizes)[1]
    room = _words(sizes)[2]
    lows = _doubles(figures)
    highs = _doubles(figures + 8 * columns)
    counts = _doubles(figures + 16 * columns)
    sums = _doubles(figures + 24 * columns)
    squares = _doubles(figures + 32 * columns)
    for start in range(0, draws, TILE):
        stop = min(start + TILE, draws)
        for draw in range(start, stop):
            line = _doubles(values + 8 * columns * draw)
            for k in range(columns):
                distance = line[k] - lows[k]
                sums[k] += distance
                squares[k] += distance * distance
        for k in range(columns):
            column = _doubles(values + 8 * k)
            kept = _doubles(tails + 8 * room * k)
            count = min(np.int64(counts[k]), room - TILE)
            low = lows[k]
            high = highs[k]
            for draw in range(start, stop):  # With no branch, which would be mispredicted.
                value = column[columns * draw]
                kept[count] = value
                count += (value < low) | (value > high)
            kept[count if count < room else 0] = low
            counts[k] = count
    return 0

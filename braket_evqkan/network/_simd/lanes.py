"""A SIMD value for Numba kernels: eight doubles that behave like one number.

The engine's loops are too short for a compiler to vectorise, so its kernels work on `Lanes`
directly, usually one lane a row. LLVM lowers them to whatever vectors the processor has.
A `Strip` is a run of `Lanes` in an array's memory: `strip[k]` reads or writes one, and
`strip + k` starts `k` further on. It owns nothing, so the array must be a kernel's argument.
"""

import operator
from collections.abc import Callable
from math import factorial, pi
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

from braket_evqkan.network._simd.compiling import inlined

WIDTH = 8
Lanes = Any
Strip = Any

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_SUFFIX = f"v{WIDTH}f64"
_BYTES = 8 * WIDTH


class _VectorType(types.Type):
    pass


_lanes, _strip = _VectorType("Lanes"), _VectorType("Strip")
_number = types.float64


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR if kind == _lanes else _VECTOR.as_pointer())


def _define(function: Any, result: Any, *kinds: Any) -> Callable[[Any], Any]:
    """Make `function(*kinds) -> result` callable in kernels. A number may stand for `Lanes`."""

    def accepts(kind: Any, given: Any) -> bool:
        if kind == _lanes:
            return given in (_lanes, _number)
        return isinstance(given, kind) if isinstance(kind, type) else given == kind

    def check(*given: Any) -> Any:
        # Operators on plain numbers keep Numba's own meaning.
        ours = function.__module__ == __name__ or _lanes in given or _strip in given
        return result if ours and all(map(accepts, kinds, given)) else None

    typers: list[Any] = [
        lambda a: check(a),
        lambda a, b: check(a, b),
        lambda a, b, c: check(a, b, c),
        lambda a, b, c, d: check(a, b, c, d),
    ]
    type_callable(function)(lambda context: typers[len(kinds) - 1])

    def register(emit: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = []
            for given, value in zip(signature.args, values, strict=True):
                if given == _number:
                    value = _broadcast(builder, value)
                elif isinstance(given, types.Integer):
                    value = context.cast(builder, value, given, types.intp)
                elif isinstance(given, types.Array):
                    value = context.make_array(given)(context, builder, value).data
                operands.append(value)
            emitted = emit(builder, *operands)
            return context.get_dummy_value() if result == types.none else emitted

        lower_builtin(function, *kinds)(lower)
        for place in (place for place, kind in enumerate(kinds) if kind == _lanes):
            mixed = (*kinds[:place], _number, *kinds[place + 1 :])
            if function.__module__ == __name__ or _lanes in mixed or _strip in mixed:
                lower_builtin(function, *mixed)(lower)
        return emit

    return register


def _primitive(name: str, result: Any, *kinds: Any) -> Callable[[Any], Any]:
    """Define a new function that exists only inside kernels."""

    def function(*values: Any) -> Any:
        raise TypeError(f"{name} runs only inside a compiled kernel.")

    function.__name__ = function.__qualname__ = name

    def register(emit: Any) -> Any:
        _define(function, result, *kinds)(emit)
        return function

    return register


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _llvm(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{_SUFFIX}")
    return builder.call(function, values, **options)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


for _operator, _instruction in [
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    _define(_operator, _lanes, _lanes, _lanes)(_arithmetic(_instruction))

_define(abs, _lanes, _lanes)(lambda builder, a: _llvm(builder, "fabs", _VECTOR, a))
_define(operator.add, _strip, _strip, types.Integer)(lambda builder, a, k: builder.gep(a, [k]))
_define(operator.getitem, _number, _lanes, types.Integer)(
    lambda builder, a, lane: builder.extract_element(a, lane)
)
_define(operator.getitem, _lanes, _strip, types.Integer)(
    lambda builder, a, k: builder.load(builder.gep(a, [k]), align=8)
)
_define(operator.setitem, types.none, _strip, types.Integer, _lanes)(
    lambda builder, a, k, value: builder.store(value, builder.gep(a, [k]), align=8)
)


@_primitive("spread", _lanes, _lanes)
def spread(builder: Any, number: Any) -> Any:
    """A number in every lane."""
    return number


def _elementwise(name: str) -> Any:
    return _primitive(name, _lanes, _lanes)(lambda builder, a: _llvm(builder, name, _VECTOR, a))


sqrt, log, floor, nearest_integer = map(_elementwise, ("sqrt", "log", "floor", "rint"))


@_primitive("fused", _lanes, _lanes, _lanes, _lanes)
def fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once if the processor can. Use it for a sum of two products.

    Otherwise the compiler picks which product to fuse, and may pick one in the process that
    compiles a kernel and the other in the cached copy, whose last digits then differ.
    """
    return _llvm(builder, "fmuladd", _VECTOR, a, b, c)


@_primitive("clip", _lanes, _lanes, _lanes, _lanes)
def clip(builder: Any, a: Any, low: Any, high: Any) -> Any:
    """`a` within `low` and `high`. NaN becomes `low`, so the result is always a safe index."""
    raised = builder.select(builder.fcmp_ordered(">", a, low), a, low)
    return builder.select(builder.fcmp_ordered("<", raised, high), raised, high)


@_primitive("where_below", _lanes, _lanes, _lanes, _lanes)
def where_below(builder: Any, a: Any, limit: Any, value: Any) -> Any:
    """`value` in the lanes where `a < limit`, and zero in the others."""
    return builder.select(builder.fcmp_ordered("<", a, limit), value, _VECTOR(None))


@_primitive("total", _number, _lanes)
def total(builder: Any, a: Any) -> Any:
    zero = ir.DoubleType()(0)
    return _llvm(builder, "vector.reduce.fadd", zero.type, zero, a, fastmath=["reassoc"])


@_primitive("transpose", types.none, _strip, types.Integer, _strip, types.Integer)
def transpose(builder: Any, source: Any, source_stride: Any, to: Any, stride: Any) -> None:
    """Lane `b` of `source[a * source_stride]` goes to lane `a` of `to[b * stride]`."""

    def place(strip: Any, step: Any, k: int) -> Any:
        return builder.gep(strip, [builder.mul(step, step.type(k))])

    rows = [builder.load(place(source, source_stride, k), align=8) for k in range(WIDTH)]
    picks = ir.VectorType(ir.IntType(32), WIDTH)
    masks = [picks(list(range(odd, 2 * WIDTH, 2))) for odd in (0, 1)]
    for _ in range(WIDTH.bit_length() - 1):  # Each unshuffle moves one bit from lane to row.
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        rows = [builder.shuffle_vector(a, b, mask) for mask in masks for a, b in pairs]
    for k, row in enumerate(rows):
        builder.store(row, place(to, stride, k), align=8)


@_primitive("strip_of", _strip, types.Array)
def strip_of(builder: Any, data: Any) -> Any:
    """A contiguous array of doubles as a strip."""
    return builder.bitcast(data, _VECTOR.as_pointer())


@_primitive("aligned_strip_of", _strip, types.Array)
def aligned_strip_of(builder: Any, data: Any) -> Any:
    """The same from its first cache line on, so the array needs `WIDTH` spare numbers."""
    address = builder.ptrtoint(data, cgutils.intp_t)
    skipped = builder.and_(builder.neg(address), cgutils.intp_t(_BYTES - 1))
    return cgutils.pointer_add(builder, data, skipped, _VECTOR.as_pointer())


@_primitive("numbers", types.CPointer(_number), _strip)
def numbers(builder: Any, strip: Any) -> Any:
    """A strip's single numbers: lane `r` of `strip[k]` is number `k * WIDTH + r`."""
    return builder.bitcast(strip, ir.DoubleType().as_pointer())


# The C library's elementary functions are scalar. These work on `Lanes`, to double precision.
# Coefficients come highest power first, and in even numbers.
_SINE = tuple((-1) ** k / factorial(2 * k + 1) for k in reversed(range(10)))
_COSINE = tuple((-1) ** k / factorial(2 * k) for k in reversed(range(12)))
_GROWTH = tuple(1 / factorial(k) for k in reversed(range(20)))
_silu = Chebyshev.interpolate(lambda x: x / (1 + np.exp(-x)), 15, [0, 1]).convert(kind=Polynomial)
_SILU, _SILU_SLOPE = tuple(_silu.coef[::-1].tolist()), (0.0, *_silu.deriv().coef[::-1].tolist())


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    """Odd and even powers are summed apart, which halves the wait for the result."""
    odd, even, square = spread(coefficients[0]), spread(coefficients[1]), x * x
    for k in range(2, len(coefficients), 2):
        odd, even = odd * square + coefficients[k], even * square + coefficients[k + 1]
    return odd * x + even


@inlined
def cos_sin(angle: Lanes) -> tuple[Lanes, Lanes]:
    half_turns = nearest_integer(angle * (1 / pi))
    rest = angle - half_turns * pi
    sign = 1.0 - 2.0 * abs(half_turns - 2.0 * nearest_integer(half_turns * 0.5))
    square = rest * rest
    return sign * _polynomial(_COSINE, square), sign * rest * _polynomial(_SINE, square)


@inlined
def exp(x: Lanes) -> Lanes:
    """For `|x|` up to 32."""
    value = _polynomial(_GROWTH, x * (1 / 32))
    for _ in range(5):
        value = value * value
    return value


@inlined
def silu(x: Lanes) -> Lanes:
    """`x·sigmoid(x)`, for `x` in [0, 1]."""
    return _polynomial(_SILU, x)


@inlined
def silu_slope(x: Lanes) -> Lanes:
    return _polynomial(_SILU_SLOPE, x)

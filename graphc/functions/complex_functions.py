"""Quotients, powers and the elementary functions of complex numbers.

Values follow Kahan's "Branch cuts for complex elementary functions" (1987), so the sign of a zero
chooses the side of a cut, as in NumPy. Those formulas have kinks on the axes, where the functions
have none. So a derivative never sees them: it is a product with the function's complex slope.
"""

import math
from collections.abc import Callable
from typing import Any

from graphc import ir
from graphc.functions import elementwise as xp
from graphc.functions.elementwise import copysign, where
from graphc.ir import Node
from graphc.tracing.array import Array

Formula = Callable[[Any, Any], tuple[Any, Any]]  # from the two parts to the result's
Function = Callable[[Any], Any]

LONGEST_PRODUCT = 100  # the greatest integer exponent for which a power is multiplied out
SATURATED = 20.0  # beyond this, tanh is 1 to rounding


def _pair(real: Any, imag: Any) -> Array:
    return Array(ir.COMPLEX(real._node, imag._node))


def _parts(z: Any) -> list[Any]:
    return list(map(Array, z._node.operands))


class _Part(ir.Derivatives):
    """The real or the imaginary part of a holomorphic function of `x + iy`."""

    is_piecewise = True

    def __init__(self, name: str, value: Formula, slope: Function, part: int) -> None:
        super().__init__(name, lambda _, x, y: value(Array(x), Array(y))[part]._node)
        self.slope, self.part = slope, part

    def share(self, t: Node, operands: Any, orders: ir.Orders, place: int) -> Node:
        """By the Cauchy-Riemann equations."""
        slope = self.slope(Array(ir.COMPLEX(*operands)))._node.operands[self.part != place]
        return ir.times(-1 if place > self.part else 1, ir.scale(t, slope))


def _holomorphic(name: str, value: Formula, slope: Function) -> Function:
    parts = [_Part(name, value, slope, part) for part in (0, 1)]
    return lambda z: Array(ir.COMPLEX(*(part(*z._node.operands) for part in parts)))


def _times(size: Any, factor: Any) -> Any:
    """A factor that is zero beats an infinite size."""
    return where(factor == 0, copysign(1, size), size) * factor


def _polar(size: Any, angle: Any) -> tuple[Any, Any]:
    angle = where((size == 0) & ~xp.isfinite(angle), 0, angle)
    return size * xp.cos(angle), _times(size, xp.sin(angle))


def _exp_less_one(x: Any, y: Any) -> tuple[Any, Any]:
    return xp.expm1(x) * xp.cos(y) - 2 * xp.sin(y / 2) ** 2, _times(xp.exp(x), xp.sin(y))


def _log_of_length(x: Any, y: Any) -> Any:
    large, small = xp.maximum(abs(x), abs(y)), xp.minimum(abs(x), abs(y))
    near_one = xp.log1p((large - 1) * (large + 1) + small * small) / 2
    return where((large > 0.5) & (large < 2), near_one, xp.log(xp.hypot(x, y)))


def _log_of_one_plus(x: Any, y: Any) -> tuple[Any, Any]:
    near_zero = xp.log1p(x * (2 + x) + y * y) / 2
    return where(abs(x) + abs(y) < 0.5, near_zero, _log_of_length(1 + x, y)), xp.arctan2(y, 1 + x)


def _root(x: Any, y: Any) -> tuple[Any, Any]:
    # An even power of two keeps the sum from overflowing, and a subnormal one from losing digits.
    shift = where(abs(x) + abs(y) > 1, 0.5, 2.0**30).astype(x.dtype)
    large = xp.sqrt((abs(x * shift**2) + xp.hypot(x * shift**2, y * shift**2)) / 2) / shift
    large = where(xp.isinf(y), math.inf, large)
    small = where(xp.isinf(y) | (y == 0), abs(y), abs(y) / large / 2)
    return where(x < 0, small, large), copysign(where(x < 0, large, small), y)


def _hyperbolic_tangent(x: Any, y: Any) -> tuple[Any, Any]:
    t, s = xp.tan(y), xp.sinh(x)
    stretch = 1 + t * t
    below, is_far = 1 + stretch * s * s, abs(x) > SATURATED
    tail = 4 * t / stretch * xp.exp(-2 * abs(x))
    return where(is_far, xp.sign(x), stretch * xp.cosh(x) * s / below), where(
        is_far, tail, t / below
    )


def _sech_squared(z: Any) -> Any:
    decay = exp(-2 * where(_parts(z)[0] < 0, -z, z))
    return _scaled(decay * inverse(_moved(decay, 1) ** 2), 4)


def _inverse_sine(x: Any, y: Any) -> tuple[Any, Any]:
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return xp.arctan2(x, a * c - b * d), xp.arcsinh(a * d - b * c)


def _inverse_cosine(x: Any, y: Any) -> tuple[Any, Any]:
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return 2 * xp.arctan2(a, c), xp.arcsinh(b * c - a * d)


def _inverse_hyperbolic_cosine(x: Any, y: Any) -> tuple[Any, Any]:
    (a, b), (c, d) = _root(x - 1, y), _root(x + 1, y)
    return xp.arcsinh(a * c + b * d), 2 * xp.arctan2(b, c)


def _inverse_hyperbolic_tangent(x: Any, y: Any) -> tuple[Any, Any]:
    size = abs(x)
    gap = xp.hypot(1 - size, y)
    near_pole = (xp.log(xp.hypot(1 + size, y)) - xp.log(gap)) / 2
    real = where(gap < 0.5, near_pole, xp.log1p(size / gap / gap * 4) / 4)
    return copysign(real, x), xp.arctan2(2 * y, (1 - size) * (1 + size) - y * y) / 2


def _smith(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """Smith's quotient of `a + ib` and `c + id`, which squares nothing and so does not overflow."""
    is_flat, is_pole = abs(d) <= abs(c), (c == 0) & (d == 0)
    large, small = where(is_flat, c, d), where(is_flat, d, c)
    ratio = where(is_pole, 0, small / large)
    factor = 1 / where(is_pole, 0, large + small * ratio)
    p, q = where(is_flat, 1, ratio), where(is_flat, ratio, 1)
    return (a * p + b * q) * factor, (b * p - a * q) * factor


def _moved(z: Any, step: float) -> Array:
    """`z + step`, with the imaginary part untouched: a complex sum would turn -0 into +0."""
    x, y = _parts(z)
    return _pair(x + step, y)


def _scaled(z: Any, factor: float) -> Array:
    return _pair(*(part * factor for part in _parts(z)))


def _turned(z: Any, sign: int) -> Array:
    """`z` times i or -i."""
    x, y = _parts(z)
    return _pair(-y, x) if sign > 0 else _pair(y, -x)


def _circular(f: Function) -> Function:
    """`-i f(iz)`, which takes sinh to sin, and arcsin to arcsinh."""
    return lambda z: _turned(f(_turned(z, 1)), -1)


def _arcsin_slope(z: Any) -> Any:
    return inverse(sqrt(_moved(-z, 1)) * sqrt(_moved(z, 1)))


# fmt: off
inverse: Function = _holomorphic(
    "reciprocal", lambda x, y: _smith(1, 0, x, y), lambda z: -(inverse(z) * inverse(z)))
exp: Function = _holomorphic("exp", lambda x, y: _polar(xp.exp(x), y), lambda z: exp(z))
exp2: Function = _holomorphic(
    "exp2", lambda x, y: _polar(xp.exp2(x), y * math.log(2)),
    lambda z: _scaled(exp2(z), math.log(2)))
expm1 = _holomorphic("expm1", _exp_less_one, exp)
log = _holomorphic("log", lambda x, y: (_log_of_length(x, y), xp.arctan2(y, x)), inverse)
log1p = _holomorphic("log1p", _log_of_one_plus, lambda z: inverse(_moved(z, 1)))
sqrt: Function = _holomorphic("sqrt", _root, lambda z: _scaled(inverse(sqrt(z)), 0.5))
sinh: Function = _holomorphic(
    "sinh", lambda x, y: (xp.sinh(x) * xp.cos(y), _times(xp.cosh(x), xp.sin(y))),
    lambda z: cosh(z))
cosh: Function = _holomorphic(
    "cosh", lambda x, y: (xp.cosh(x) * xp.cos(y), _times(xp.sinh(x), xp.sin(y))), sinh)
tanh = _holomorphic("tanh", _hyperbolic_tangent, _sech_squared)
arcsin = _holomorphic("arcsin", _inverse_sine, _arcsin_slope)
arccos = _holomorphic("arccos", _inverse_cosine, lambda z: -_arcsin_slope(z))
arccosh = _holomorphic(
    "arccosh", _inverse_hyperbolic_cosine,
    lambda z: inverse(sqrt(_moved(z, -1)) * sqrt(_moved(z, 1))))
arctanh = _holomorphic(
    "arctanh", _inverse_hyperbolic_tangent, lambda z: inverse(_moved(-z, 1) * _moved(z, 1)))
# fmt: on


def _divide(z: Any, w: Any) -> Any:
    (a, b), (c, d) = _parts(z), _parts(w)
    smooth = _pair(a / c, b / c) if ir.is_zero(d._node) else z * inverse(w)
    return Array(ir.SURROGATE(_pair(*_smith(a, b, c, d))._node, smooth._node))


def _integer_power(z: Any, k: int) -> Any:
    if k < 0:
        return inverse(_integer_power(z, -k))
    if k <= 1:
        return z if k else Array(ir.full_like(z._node, 1))
    half = _integer_power(z, k // 2)
    return half * half * z if k % 2 else half * half


def _power(z: Any, w: Any) -> Any:
    k, turn = map(ir.uniform_value, w._node.operands)
    if turn == 0 and k is not None and float(k).is_integer() and abs(k) <= LONGEST_PRODUCT:
        return _integer_power(z, int(k))
    if turn == 0 and k == 0.5:
        return sqrt(z)
    general = exp(w * log(z))
    at_zero = where(w == 0, 1, where(_parts(w)[0] > 0, 0, complex(math.nan, math.nan)))
    value = where(z == 0, at_zero.astype(z.dtype), general)
    return Array(ir.SURROGATE(value._node, general._node))  # whose slope at zero is NaN


def _direction(z: Any) -> Any:
    x, y = _parts(z)
    length = xp.hypot(x, y)
    return where(length == 0, 0, _pair(x / length, y / length))


def _on_nodes(f: Callable[..., Any]) -> Callable[..., Node]:
    return lambda *operands: f(*map(Array, operands))._node


_RULES: dict[ir.Primitive, Callable[..., Any]] = {
    **{ir.EXP: exp, ir.EXP2: exp2, ir.EXPM1: expm1, ir.LOG: log, ir.LOG1P: log1p, ir.SQRT: sqrt},
    ir.LOG2: lambda z: _scaled(log(z), 1 / math.log(2)),
    ir.LOG10: lambda z: _scaled(log(z), 1 / math.log(10)),
    **{ir.SINH: sinh, ir.COSH: cosh, ir.TANH: tanh},
    **{ir.SIN: _circular(sinh), ir.COS: lambda z: cosh(_turned(z, 1)), ir.TAN: _circular(tanh)},
    **{ir.ARCSIN: arcsin, ir.ARCCOS: arccos, ir.ARCTAN: _circular(arctanh)},
    **{ir.ARCSINH: _circular(arcsin), ir.ARCCOSH: arccosh, ir.ARCTANH: arctanh},
    ir.DIVIDE: _divide,
    ir.POWER: _power,
    ir.SIGN: _direction,
}
ir.COMPLEX_RULES.update({op: _on_nodes(rule) for op, rule in _RULES.items()})

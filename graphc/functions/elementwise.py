"""The functions that work element by element. NumPy's own ufuncs say what dtypes they work in."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions import sides
from graphc.functions.decorators import operation
from graphc.ir import Node
from graphc.tracing.array import Array
from graphc.tracing.operands import (
    broadcast_together,
    common_shape,
    lift,
    promote,
    promotion_types,
    to_node,
)
from graphc.tracing.tracer import is_weak
from graphc_runtime.dtypes import (
    BOOL,
    CARRIERS,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    is_integer,
    to_dtype,
)
from graphc_runtime.errors import ArgumentError, DTypeError, TracingError

# fmt: off
__all__ = [
    "abs", "absolute", "acos", "acosh", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
    "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "cbrt",
    "ceil", "clip", "copysign", "cos", "cosh", "divide", "equal", "exp", "exp2", "expm1", "fabs",
    "floor", "floor_divide", "fmod", "greater", "greater_equal", "hypot", "invert", "isfinite",
    "isinf", "isnan", "left_shift", "less", "less_equal", "log", "log1p", "log2", "log10",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod",
    "multiply", "negative", "not_equal", "positive", "pow", "power", "reciprocal", "remainder",
    "right_shift", "rint", "sign", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh",
    "true_divide", "trunc", "where",
]
# fmt: on

Rule = Callable[..., Node]
Function = Callable[..., Any]


def ufunc(
    like: np.ufunc, rule: Rule, *names: str, prepare: Callable[[list[Any]], list[Any]] = list
) -> Function:
    """The function that promotes and broadcasts as `like` does, and then applies `rule`."""
    name = names[0] if names else like.__name__

    # As in NumPy, a float16 is rounded once, however many steps the rule has.
    working = {FLOAT16: FLOAT32} | ({} if "b" in getattr(rule, "kinds", "") else {BOOL: INT32})

    def build(*values: Any, dtype: Any = None) -> Node:
        if len(values) != like.nin:
            raise ArgumentError(f"{name}: expected {like.nin} operands, got {len(values)}.")
        operands = prepare([lift(value, name) for value in values])
        wanted = None if dtype is None else to_dtype(dtype, name)
        *dtypes, result = _loop(like, name, wanted, *promotion_types(operands))
        nodes = [to_node(x, name, kind) for x, kind in zip(operands, dtypes, strict=True)]
        if wider := working.get(dtypes[0]):
            nodes = [ir.cast(node, wider) for node in nodes]
        if len({node.shape for node in nodes} - {()}) > 1:
            common_shape(operands, name)  # its error names the types as they were given
        return to_node(rule(*broadcast_together(nodes, name)), name, result)

    build.__doc__ = f"`{name}` of each element."
    return operation(build, name, *names[1:], is_elementwise=True)


def scipy_ufunc(like: np.ufunc, rule: Rule, *names: str) -> Function:
    """As `ufunc`, for SciPy's, which take whatever is not a float32 as a float64."""

    def prepared(x: Any) -> Any:
        is_narrow = getattr(x, "dtype", None) in (BOOL, *CARRIERS)
        return to_node(x, names[0], FLOAT64) if is_narrow else x

    return ufunc(like, rule, *names, prepare=lambda operands: list(map(prepared, operands)))


@functools.lru_cache(maxsize=None, typed=True)
def _loop(like: np.ufunc, name: str, wanted: DType | None, *types: Any) -> Sequence[DType]:
    """The dtypes of the operands and of the result."""
    try:
        dtypes = like.resolve_dtypes((*types, None), signature=(*[None] * like.nin, wanted))
        return [to_dtype(dtype, name) for dtype in dtypes]
    except TypeError:
        given = " and ".join(getattr(kind, "__name__", str(kind)) for kind in types)
        given += "" if wanted is None else f" with the result {wanted}"
        raise DTypeError(f"{name}: is not defined for {given}; convert with `astype`.") from None


def _comparable(operands: list[Any]) -> list[Any]:
    """Integers compare by value, so a weak one must not be narrowed to its partner's dtype."""

    def kept_whole(x: Any, other: Any) -> Any:
        dtype = getattr(other, "dtype", None)
        if not is_weak(x) or dtype is None or dtype.kind in "fc":
            return x
        if isinstance(x, Array):
            return x._node
        limits = np.iinfo(INT64 if dtype == BOOL else dtype)
        is_outside = type(x) is int and not limits.min <= x <= limits.max
        return (math.inf if x > 0 else -math.inf) if is_outside else x

    return [kept_whole(*operands), kept_whole(*operands[::-1])]


def _comparison(like: np.ufunc, rule: Rule) -> Function:
    def by_value(a: Node, b: Node) -> Node:
        """An int64 may meet a uint64. If it is negative, their signs alone decide."""
        if a.dtype == b.dtype:
            return rule(a, b)
        signs = [ir.cast(ir.SIGN(x), INT64) for x in (a, b)]
        same_bits = rule(*(ir.cast(x, UINT64) for x in (a, b)))
        return ir.SELECT(ir.EQUAL(*signs), same_bits, rule(*signs))

    return ufunc(like, by_value, prepare=_comparable)


def _logical(like: np.ufunc, rule: Rule) -> Function:
    return ufunc(like, rule, prepare=lambda xs: [to_node(x, like.__name__, BOOL) for x in xs])


def _rounding(like: np.ufunc, rule: Rule) -> Function:
    return ufunc(like, lambda x: rule(x) if x.dtype.kind == "f" else x)


def _power(x: Node, exponent: Node) -> Node:
    if x.dtype.kind == "i":
        problem = "power: integers have no negative powers; make the base a float"
        exponent = ir.fail_if(ir.LESS(exponent, ir.zeros_like(exponent)), exponent, problem)
    return ir.power(x, exponent)


def _reciprocal(x: Node) -> Node:
    if x.dtype.kind in "fc":
        return ir.integer_power(x, -1)
    return ir.keep(ir.EQUAL(ir.ABSOLUTE(x), ir.full_like(x, 1)), x)


def _magnitude_is(compare: Rule, join: Rule, for_integers: bool) -> Rule:
    def rule(x: Node) -> Node:
        if x.dtype.kind == "c":
            return join(*map(rule, ir.parts(x)))
        if x.dtype.kind == "f":
            return compare(ir.ABSOLUTE(x), ir.full_like(x, math.inf))
        return ir.full(for_integers, BOOL, x.shape)

    return rule


add = ufunc(np.add, ir.ADD)
subtract = ufunc(np.subtract, ir.SUBTRACT)
multiply = ufunc(np.multiply, sides.multiply)
divide = true_divide = ufunc(np.divide, ir.DIVIDE)
floor_divide = ufunc(np.floor_divide, ir.FLOOR_DIVIDE)
remainder = mod = ufunc(np.remainder, ir.REMAINDER)
fmod = ufunc(np.fmod, ir.FMOD)
negative = ufunc(np.negative, ir.NEGATIVE)
positive = ufunc(np.positive, lambda x: x)
square = ufunc(np.square, lambda x: ir.multiply(x, x))
reciprocal = ufunc(np.reciprocal, _reciprocal)
power = pow = ufunc(np.power, _power)
absolute = abs = ufunc(np.absolute, ir.ABSOLUTE)
fabs = ufunc(np.fabs, ir.ABSOLUTE)
sign = ufunc(np.sign, ir.SIGN)
copysign = ufunc(np.copysign, sides.copysign)
maximum = ufunc(np.maximum, ir.MAXIMUM)
minimum = ufunc(np.minimum, ir.MINIMUM)
floor = _rounding(np.floor, ir.FLOOR)
ceil = _rounding(np.ceil, ir.CEIL)
trunc = _rounding(np.trunc, ir.TRUNC)
rint = ufunc(np.rint, ir.RINT)

less = _comparison(np.less, ir.LESS)
less_equal = _comparison(np.less_equal, ir.LESS_EQUAL)
greater = _comparison(np.greater, lambda a, b: ir.LESS(b, a))
greater_equal = _comparison(np.greater_equal, lambda a, b: ir.LESS_EQUAL(b, a))
equal = _comparison(np.equal, ir.EQUAL)
not_equal = _comparison(np.not_equal, ir.NOT_EQUAL)
isnan = ufunc(np.isnan, lambda x: ir.NOT_EQUAL(x, x))
isinf = ufunc(np.isinf, _magnitude_is(ir.EQUAL, ir.OR, False))
isfinite = ufunc(np.isfinite, _magnitude_is(ir.LESS, ir.AND, True))
bitwise_and = ufunc(np.bitwise_and, ir.AND)
bitwise_or = ufunc(np.bitwise_or, ir.OR)
bitwise_xor = ufunc(np.bitwise_xor, ir.XOR)
left_shift = bitwise_left_shift = ufunc(np.left_shift, ir.LEFT_SHIFT)
right_shift = bitwise_right_shift = ufunc(np.right_shift, ir.RIGHT_SHIFT)
invert = bitwise_not = ufunc(np.invert, ir.NOT)
logical_and = _logical(np.logical_and, ir.AND)
logical_or = _logical(np.logical_or, ir.OR)
logical_xor = _logical(np.logical_xor, ir.XOR)
logical_not = _logical(np.logical_not, ir.NOT)

sqrt = ufunc(np.sqrt, ir.SQRT)
cbrt = ufunc(np.cbrt, ir.CBRT)
hypot = ufunc(np.hypot, ir.HYPOT)
exp = ufunc(np.exp, ir.EXP)
exp2 = ufunc(np.exp2, ir.EXP2)
expm1 = ufunc(np.expm1, ir.EXPM1)
log = ufunc(np.log, ir.LOG)
log2 = ufunc(np.log2, ir.LOG2)
log10 = ufunc(np.log10, ir.LOG10)
log1p = ufunc(np.log1p, ir.LOG1P)
sin = ufunc(np.sin, ir.SIN)
cos = ufunc(np.cos, ir.COS)
tan = ufunc(np.tan, ir.TAN)
arcsin = asin = ufunc(np.arcsin, ir.ARCSIN)
arccos = acos = ufunc(np.arccos, ir.ARCCOS)
arctan = atan = ufunc(np.arctan, ir.ARCTAN)
arctan2 = atan2 = ufunc(np.arctan2, ir.ARCTAN2)
sinh = ufunc(np.sinh, ir.SINH)
cosh = ufunc(np.cosh, ir.COSH)
tanh = ufunc(np.tanh, ir.TANH)
arcsinh = asinh = ufunc(np.arcsinh, ir.ARCSINH)
arccosh = acosh = ufunc(np.arccosh, ir.ARCCOSH)
arctanh = atanh = ufunc(np.arctanh, ir.ARCTANH)

# NumPy lacks these; SciPy's ufuncs dispatch by the second name.
relu = ufunc(np.absolute, ir.RELU, "relu")
sigmoid = scipy_ufunc(np.exp, ir.SIGMOID, "sigmoid", "expit")
log_sigmoid = scipy_ufunc(np.exp, ir.LOG_SIGMOID, "log_sigmoid", "log_expit")
softplus = scipy_ufunc(np.exp, ir.SOFTPLUS, "softplus")


@operation
def where(condition: Any, x: Any = None, y: Any = None, /) -> Node:
    """`x` where the condition holds, else `y`. What is not chosen adds nothing to a derivative."""
    if x is None or y is None:
        raise TracingError(
            "where: with one argument its shape depends on values; use `where(condition, x, y)`."
        )
    operands = [to_node(condition, "where", BOOL), *promote([x, y], "where")]
    return sides.select(*broadcast_together(operands, "where"))


@operation
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    """`a` held within the bounds, either of which may be None."""
    bounds = {
        ir.MAXIMUM: min if a_min is None else a_min,
        ir.MINIMUM: max if a_max is None else a_max,
    }
    x = to_node(a, "clip")
    bounds = {rule: _within(rule, end, x.dtype) for rule, end in bounds.items() if end is not None}
    x, *limits = broadcast_together(promote([x, *bounds.values()], "clip"), "clip")
    dtype, working = x.dtype, INT32 if x.dtype == BOOL else x.dtype
    for rule, limit in zip(bounds, limits, strict=True):
        x = rule(ir.cast(x, working), ir.cast(limit, working))
    return ir.cast(x, dtype)


def _within(rule: ir.Elementwise, bound: Any, dtype: DType) -> Any:
    """A Python integer that is beyond all of the dtype's values clips none of them."""
    is_number = type(bound) is int or (is_weak(bound) and getattr(bound, "dtype", None) == INT64)
    if not (is_number and is_integer(dtype)):
        return bound
    limits = np.iinfo(dtype)
    end = limits.min if rule is ir.MAXIMUM else limits.max
    if not isinstance(bound, Array):
        return (max if rule is ir.MAXIMUM else min)(bound, end)
    return Array(rule(bound._node, ir.full_like(bound._node, min(end, 2**63 - 1))), True)

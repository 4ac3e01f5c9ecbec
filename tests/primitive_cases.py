"""For each primitive, what it should mean, stated apart from the table that implements it.

Elementwise rows get a NumPy or SciPy function and an mpmath one. The others get a small graph and
a NumPy function that also runs on arrays of mpmath numbers.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

import graphc as gc
from graphc import ir
from graphc.ir.ops.radial import OF_ARCTAN2
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.sizes import named
from linalg_cases import BLOCKWISE


class Case(NamedTuple):
    build: Callable
    reference: Callable
    shapes: list
    kinds: str = "bif"


def on_arrays(build):
    """A function of nodes as one of Arrays."""
    return lambda *arrays: gc.Array(build(*(array._node for array in arrays)))


def _trunc(x):
    return mp.sign(x) * mp.floor(abs(x))


def _sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def _sech_squared(x):
    return (1 / np.cosh(x.astype(np.longdouble))) ** 2


def _expit(x):
    return 1 / (1 + np.exp(-x.astype(np.longdouble)))


def _hazard(x):
    return mp.npdf(x) / mp.ncdf(x)


def _tail_fraction(x):
    return x + _hazard(x)


def _rounded_hazard(x):
    """Far to the left it is -x - 1 / x, and far to the right 0."""
    with mp.workdps(40):
        return float(-x - 1 / x if x < -1e6 else 0 if x > 1e6 else _hazard(x))


def _rounded_tail_fraction(x):
    with mp.workdps(40):
        return float(-1 / x if x < -1e9 else _tail_fraction(mp.mpf(min(x, -3))))


def _each(f):
    return lambda x: np.array([v if v != v else f(v) for v in x.tolist()])


# SciPy rounds a square before its exponential, and gammaln has zeros. tests/special is stricter.
LOOSE_ROWS = ("erfc", "ndtr", "log_ndtr", "normal_hazard", "gammaln", "polygamma")

# The rows that NumPy lacks.
VALUES = {
    "stop_gradient": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "unless": np.invert,
    "finite_part": lambda x: np.nan_to_num(x, nan=np.nan, posinf=0, neginf=0),
    "norm_root": np.sqrt,
    "sech_squared": _sech_squared,
    "sigmoid": _expit,
    "cosigmoid": lambda x: _expit(-x),
    "softplus": lambda x: np.logaddexp(0, x),
    "log_sigmoid": special.log_expit,
    "surrogate": lambda a, b: a,
    "at_rest": np.zeros_like,
    "erf": special.erf,
    "erfc": special.erfc,
    "ndtr": special.ndtr,
    "log_ndtr": special.log_ndtr,
    "normal_hazard": _each(_rounded_hazard),
    "tail_fraction": _each(_rounded_tail_fraction),
    "gammaln": lambda x: np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(x)),
    "polygamma": lambda x: special.polygamma(1, x),
}

# The rows that mpmath lacks, or spells in another way.
EXACT = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "negative": lambda x: -x,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "stop_gradient": lambda x: 0,
    "trunc": _trunc,
    "rint": mp.nint,
    "floor_divide": lambda a, b: mp.floor(a / b),
    "remainder": lambda a, b: a - b * mp.floor(a / b),
    "fmod": lambda a, b: a - b * _trunc(a / b),
    "absolute": abs,
    "copysign": lambda a, b: abs(a) * mp.sign(b),
    "maximum": max,
    "minimum": min,
    "relu": lambda x: max(x, 0),
    "finite_part": lambda x: x,
    "norm_root": mp.sqrt,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "sech_squared": lambda x: mp.sech(x) ** 2,
    "sigmoid": _sigmoid,
    "cosigmoid": lambda x: _sigmoid(-x),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "log_sigmoid": lambda x: mp.log(_sigmoid(x)),
    "surrogate": lambda a, b: b,
    "at_rest": lambda x: x,
    "ndtr": mp.ncdf,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)),
    "normal_hazard": _hazard,
    "tail_fraction": _tail_fraction,
    "gammaln": mp.loggamma,
    "polygamma": lambda x: mp.psi(1, x),
}


# An interval on which each row is smooth, if that is not the whole line.
DOMAINS = {
    **dict.fromkeys(["divide", "floor_divide", "remainder", "fmod", "power"], (0.2, 3.0)),
    **dict.fromkeys(["sqrt", "norm_root", "cbrt", "log", "log2", "log10"], (0.2, 3.0)),
    **dict.fromkeys(["gammaln", "polygamma"], (0.2, 3.0)),
    **dict.fromkeys(["log1p", "tan", "arcsin", "arccos", "arctanh"], (-0.8, 0.8)),
    **{"arccosh": (1.2, 3.0), "normal_hazard": (-6.0, 2.0), "tail_fraction": (-6.0, -3.0)},
}


def domain_of(row):
    return DOMAINS.get(row.name, (-2.0, 2.0))


def value_of(name):
    return VALUES.get(name) or getattr(np, name, None)


def exact_of(name):
    return EXACT.get(name) or getattr(mp, name.replace("arc", "a"))


def _padded(x):
    result = np.zeros((2, 8), x.dtype)
    result[:, 6:1:-2] = x
    return result


def _windows(x):
    return np.stack([x[:, 2 * i : 2 * i + 7 : 3] for i in range(2)], 1)


def _overlapped(stride, dilation, x):
    result = np.zeros((9, 2), x.dtype)
    for i, j in np.ndindex(x.shape[:2]):
        result[i * stride + j * dilation] += x[i, j]
    return result


def _overlap_add(stride, dilation):
    how = ir.Sliding(0, 9, 2, 3, stride, dilation)
    build = functools.partial(ir.OVERLAP_ADD, **how._asdict())
    return Case(build, functools.partial(_overlapped, stride, dilation), [(2, 3, 2)], "if")


def _scattered(x):
    result = np.zeros((5, 2), x.dtype)
    np.add.at(result, INDICES, x)
    return result


def _patch(values, active, adds):
    return ir.Patch(values, active, (ir.constant(INDICES),), ir.Place((0,), adds=adds))


def _overwritten(x, values):
    result = x.copy()
    result[INDICES] = values
    return result


def _into_unset(x):
    room = ir.broadcast(ir.UNSET(dtype=x.dtype), (5, 3), ())
    patch = ir.Patch.whole(x).within(ir.Window(0, 1, 2))
    return patch.read(patch.on(room))


def _switched(a, b):
    x, y = ir.variable_like(a), ir.variable_like(b)
    branches = [[ir.ADD(x, y)], [ir.MULTIPLY(x, y)]]
    return ir.switch(_signs(ir.pick(a, 0, 0)), branches, {x: a, y: b})[0]


def _recurrence(a, b, first=1):
    rows = [0 * a[0] + first]
    for factor, term in zip(a[:-1], b[:-1], strict=True):
        rows.append(factor * rows[-1] + term)
    return np.stack(rows)


def _running(start, factors):
    def step(carries, rows):
        return [ir.MULTIPLY(carries[0], rows[0])], carries

    return ir.loop(ir.LoopSpec(factors.shape[0]), step, [start], [factors])


def _called(a, b):
    x, y = ir.variable_like(a), ir.variable_like(b)
    outputs = ir.outlined("f", [ir.ADD(ir.MULTIPLY(x, y), x)], [x, y])
    return ir.MULTIPLY(*ir.substitute(outputs, {x: a, y: b}), a)


def _with_trace(x):
    trace = ir.SUM(ir.slice_axis(ir.reshape(x, (9,)), 0, 0, 3, 4), [0])
    return ir.WITH_TRACE(x, trace, axes=(0, 1))


@gc.custom_jvp
def _opaque_square(x):
    return gc.stop_gradient(x * x)


_opaque_square.defjvps(lambda t, y, x: 2 * x * t)


def _plus_transpose(x):
    return ir.ADD(x, ir.transpose(x, (1, 0)))


def _signs(x):
    return ir.cast(ir.LESS(ir.zeros_like(x), x), np.dtype(np.int64))


def _reduction(rule, reference, kinds="if"):
    return [
        Case(lambda x, a=axes: rule(x, a), lambda x, a=axes: reference(x, a), [(2, 3, 2)], kinds)
        for axes in [(1,), (0, 2)]
    ]


def _times(x, factor):
    return ir.MULTIPLY(x, ir.cast(factor, x.dtype))


INDICES = np.array([3, 0, 3, 1])
LAST = np.array([False, True, True, True])  # of those that are equal
ROWS = np.array([[1, 1], [2, 0]])

# fmt: off
CASES = {
    "variable": [Case(lambda x: x, lambda x: x, [(3,)])],
    "constant": [Case(lambda x: _times(x, ir.constant(INDICES)),
                      lambda x: x * INDICES.astype(x.dtype), [(4,)], "if")],
    "iota": [Case(lambda x: ir.ADD(x, ir.cast(ir.iota(600), x.dtype)),
                  lambda x: x + np.arange(600).astype(x.dtype), [(600,)], "i")],
    "cast": [Case(lambda x: ir.cast(x, FLOAT64), lambda x: x.astype(float), [(3,)], "bi"),
             Case(lambda x: _times(x, _signs(x)), lambda x: x * (x > 0), [(4,)], "if")],
    "select": [Case(lambda a, b: ir.SELECT(ir.LESS(a, b), ir.MULTIPLY(a, b), b),
                    lambda a, b: np.where(a < b, a * b, b), [(5,), (5,)], "if")],
    "combination": [Case(lambda a, b: ir.combine([(2.0, a), (-0.5, b), (1.0, a)]),
                         lambda a, b: 3 * a - 0.5 * b, [(3,), (3,)], "f")],
    "integer_power": [Case(lambda x, k=k: ir.integer_power(x, k), lambda x, k=k: x**k, [(3,)], "f")
                      for k in (5, -3)],
    "closed_form": [Case(lambda a, b: OF_ARCTAN2.rule(0)(ir.full_like(a, 1), None, a, b),
                         lambda a, b: b / (a * a + b * b), [(3,), (3,)], "f")],
    "unknown": [Case(lambda a, b: ir.ADD(a, ir.UNKNOWN(b, ir.SUBTRACT(a, a))),
                     lambda a, b: a, [(3,), (3,)], "f")],
    "broadcast": [Case(lambda x: ir.broadcast(x, (2, 4, 3), (0, 2)),
                       lambda x: np.broadcast_to(x[:, None], (2, 4, 3)), [(2, 3)])],
    "transpose": [Case(lambda x: ir.transpose(x, (1, 2, 0)),
                       lambda x: x.transpose(1, 2, 0), [(2, 3, 2)])],
    "reshape": [Case(lambda x: ir.reshape(x, (3, 4)), lambda x: x.reshape(3, 4), [(2, 6)])],
    "slice": [Case(lambda x: ir.slice_axis(x, 1, 4, 2, -3), lambda x: x[:, 4::-3], [(2, 5)]),
              Case(lambda x: ir.slice_axis(x, 0, 1, 2), lambda x: x[1:3], [(4, 2)])],
    "pad": [Case(lambda x: ir.pad(x, 1, 6, 8, -2), _padded, [(2, 3)])],
    "windows": [Case(lambda x: ir.windows(x, 1, 3, 2, 3), _windows, [(2, 10)])],
    "overlap_add": [_overlap_add(1, 1), _overlap_add(2, 1), _overlap_add(1, 3), _overlap_add(2, 3)],
    "concatenate": [Case(lambda a, b: ir.concatenate([a, b, a], 1),
                         lambda a, b: np.concatenate([a, b, a], 1), [(2, 1), (2, 3)])],
    "symmetric": [Case(lambda x: ir.SYMMETRIC(_plus_transpose(x), axes=(1, 0)),
                       lambda x: x + x.T, [(3, 3)], "f")],
    "with_trace": [Case(_with_trace, lambda x: x, [(3, 3)], "f")],
    "with_mask": [Case(lambda x: ir.WITH_MASK(x, ir.EQUAL(x, x)), np.array, [(3,)], "f")],
    "loop": [Case(lambda a, b: _running(a, b)[0][0], lambda a, b: a * b[0] * b[1] * b[2],
                  [(2,), (3, 2)], "f")],
    "result": [Case(lambda a, b: _running(a, b)[1][0], lambda a, b: np.stack([a, a * b[0]]),
                    [(2,), (2, 2)], "f")],
    "call": [Case(_called, lambda a, b: (a * b + a) * a, [(3,), (3,)], "if")],
    "custom_rule": [Case(lambda x: _opaque_square(gc.Array(x))._node, np.square, [(3,)], "f")],
    "sum": _reduction(ir.SUM, lambda x, axes: x.sum(axes, x.dtype)),
    "prod": _reduction(ir.PRODUCT, lambda x, axes: x.prod(axes, x.dtype)),
    "max": _reduction(ir.MAX, np.max),
    "min": _reduction(ir.MIN, np.min),
    "any": _reduction(ir.ANY, np.any, "b"),
    "recurrence": [
        Case(lambda a, b: ir.recurrence(a, b, 0, 1, False), _recurrence, [(4, 2)] * 2, "f"),
        Case(lambda a, b: ir.recurrence(a, b, 1, 0, True),
             lambda a, b: _recurrence(a.T[::-1], b.T[::-1], 0)[::-1].T, [(2, 4)] * 2, "f")],
    "check_index": [Case(lambda i: ir.check_index(i, 7), lambda i: i % 7, [(9,)], "i")],
    "gather": [
        Case(lambda x: ir.gather(x, [ir.constant(INDICES)]), lambda x: x[INDICES], [(4, 2)]),
        Case(lambda x: ir.gather(x, [ir.constant(ROWS)], 1),
             lambda x: np.take_along_axis(x, ROWS, 1), [(2, 3)]),
        Case(lambda x: ir.gather(x, [_signs(x)] * 2),
             lambda x: x[(x > 0) * 1, (x > 0) * 1], [(2, 3)], "if")],
    "scatter_add": [Case(lambda x: ir.scatter_add(x, [ir.constant(INDICES)], 0, (5, 2)),
                         _scattered, [(4, 2)], "if")],
    "update": [
        Case(lambda x, v: _patch(v, ir.constant(LAST), adds=False).on(x),
             _overwritten, [(5, 2), (4, 2)]),
        Case(lambda x, v: _patch(v, ir.constant(LAST), adds=True).on(x),
             lambda x, v: x + _scattered(v * LAST[:, None]), [(5, 2), (4, 2)], "if"),
        Case(lambda x, v: ir.Patch.whole(v).within(ir.Window(1, 6, 3, -2)).on(x),
             lambda x, v: np.where(_padded(np.ones((2, 3), bool)), _padded(v), x),
             [(2, 8), (2, 3)])],
    "unset": [Case(_into_unset, lambda x: x, [(2, 3)])],
    "switch": [Case(_switched, lambda a, b: a * b if a[0] > 0 else a + b, [(3,), (3,)], "if")],
    "contract": [
        Case(lambda a, b: ir.contract(a, "ik", b, "kj", "ij"), np.dot, [(2, 3), (3, 2)], "if"),
        Case(lambda a, b: ir.contract(a, "kbi", b, "bk", "ib"),
             lambda a, b: (a * b.T[..., None]).sum(0, a.dtype).T, [(3, 2, 2), (2, 3)], "if")],
    "size": [Case(lambda x: ir.ADD(x, ir.broadcast(ir.cast(ir.size_value(x.shape[0]), x.dtype),
                                                   x.shape, ())),
                  lambda x: x + len(x), [(named("n"),)], "i")],
}
# fmt: on
CASES |= {name: [Case(*case)] for name, case in BLOCKWISE.items()}
# Those take long to build one by one, so `tests/linalg` builds them together.
COMPILED_CASES = [name for name in CASES if name not in BLOCKWISE]

# Elementwise primitives that no case above covers are rows, tested from their own facts.
ROWS_BY_NAME = {
    name: primitive
    for name, primitive in ir.PRIMITIVES.items()
    if isinstance(primitive, ir.Elementwise)
    and name not in (*CASES, "check_convergence", "philox", "box_muller")
}


def fixed(shape):
    """The shape of test data: named sizes are 5."""
    return tuple(size if isinstance(size, int) else 5 for size in shape)


def input_of(shape, dtype):
    return gc.Array(ir.variable("x", np.dtype(dtype), shape))

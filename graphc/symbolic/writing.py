"""A graph as SymPy expressions: it is evaluated on arrays of objects, each node once."""

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import sympy

from graphc import ir, simplify
from graphc.api.staging import to_tree
from graphc.ir import Node
from graphc.simplify.predication import as_selects
from graphc_runtime.dtypes import BOOL, CARRIERS, INT64, is_integer
from graphc_runtime.errors import ShapeError, UnsupportedError

Function = Callable[..., Any]

# SymPy simplifies by recursion, and visits a shared subexpression once for each use. So what is
# deeper than this, or has more nodes when written out, is left unevaluated.
DEEPEST, LARGEST = 80, 5000


def _choose(condition: Any, yes: Any, no: Any) -> Any:
    return sympy.Piecewise((yes, condition), (no, True))


def _truncated(x: Any) -> Any:
    return sympy.sign(x) * sympy.floor(abs(x))


def _normal(x: Any) -> Any:
    return sympy.erfc(-x / sympy.sqrt(2)) / 2


def _hazard(x: Any) -> Any:
    return sympy.exp(-(x**2) / 2) / sympy.sqrt(2 * sympy.pi) / _normal(x)


def _tail_fraction(x: Any, k: int) -> Any:
    return functools.reduce(lambda fraction, j: x + j / fraction, range(1, k), x + _hazard(x))


# By the names of the primitives. Each takes the operands and then the params.
# fmt: off
ELEMENTWISE: dict[str, Function] = {
    **{name: getattr(sympy, name.replace("arc", "a")) for name in (
        "sqrt", "exp", "log", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh",
        "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "sign", "floor", "erf", "erfc")},
    "add": sympy.Add, "subtract": operator.sub, "negative": operator.neg, "multiply": sympy.Mul,
    "divide": operator.truediv, "power": sympy.Pow, "integer_power": sympy.Pow,
    "less": sympy.Lt, "less_equal": sympy.Le, "equal": sympy.Eq, "not_equal": sympy.Ne,
    "select": _choose, "ceil": sympy.ceiling, "trunc": _truncated, "remainder": sympy.Mod,
    "floor_divide": lambda a, b: sympy.floor(a / b), "fmod": lambda a, b: a - b * _truncated(a / b),
    "absolute": sympy.Abs, "copysign": lambda a, b: _choose(b < 0, -abs(a), abs(a)),
    "maximum": sympy.Max, "minimum": sympy.Min, "relu": lambda x: sympy.Max(x, 0),
    "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(abs(x)),
    "hypot": lambda a, b: sympy.sqrt(a**2 + b**2), "norm_root": sympy.sqrt,
    "exp2": lambda x: 2**x, "expm1": lambda x: sympy.exp(x) - 1,
    "log2": lambda x: sympy.log(x) / sympy.log(2), "log10": lambda x: sympy.log(x) / sympy.log(10),
    "log1p": lambda x: sympy.log(1 + x), "sech_squared": lambda x: sympy.cosh(x) ** -2,
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)), "cosigmoid": lambda x: 1 / (1 + sympy.exp(x)),
    "softplus": lambda x: sympy.log(1 + sympy.exp(x)),
    "log_sigmoid": lambda x: -sympy.log(1 + sympy.exp(-x)),
    "ndtr": _normal, "log_ndtr": lambda x: sympy.log(_normal(x)), "normal_hazard": _hazard,
    "tail_fraction": _tail_fraction, "gammaln": sympy.loggamma,
    "finite_part": lambda x: x,
    "left_shift": lambda x, k: x * 2**k, "right_shift": lambda x, k: sympy.floor(x / 2**k),
    "polygamma": lambda x, k: sympy.polygamma(k, x),
}
LOGICAL: dict[str, Function] = {
    "bitwise_and": sympy.And, "bitwise_or": sympy.Or, "bitwise_xor": sympy.Xor, "invert": sympy.Not,
    "unless": sympy.Not, "select": sympy.ITE,
}
# fmt: on

# These only move, add and multiply, so their NumPy meaning serves for objects too.
_PIVOTED = ir.DETERMINANT, ir.COFACTORS, ir.SOLVE
_GENERIC = (
    *(ir.BROADCAST, ir.TRANSPOSE, ir.RESHAPE, ir.SLICE, ir.PAD, ir.CONCATENATE, ir.GATHER),
    *(ir.SCATTER_ADD, ir.CONTRACTION, ir.RECURRENCE, ir.SYMMETRIC),
)


def expressions(y: Any) -> Any:
    nodes, structure = to_tree(y, "to_sympy: y", keeps_complex=True)
    outputs = simplify.finish(ir.rewrite(ir.split_pairs(nodes), _plainer))
    order = ir.topological(outputs)
    for node in order:
        if not all(isinstance(size, int) for size in node.shape) or node.op is ir.SIZE:
            raise ShapeError(
                f"to_sympy: expected fixed sizes, got {node.type}.", ir.origin_of(node)
            )
    sizes: dict[Node, int] = {}
    for node in order:
        written = sum(sizes[x] for x in node.operands) + 1
        sizes[node] = LARGEST if node.depth > DEEPEST else min(written, LARGEST)
    values: dict[Node, Any] = {}
    for is_small in (True, False):
        with sympy.evaluate(is_small):
            for node in (node for node in order if (sizes[node] < LARGEST) == is_small):
                values[node] = _wrapped(node, _value(node, [values[x] for x in node.operands]))
    parts = (values[node].copy()[()] for node in outputs)
    return structure.build(
        next(parts) + sympy.I * next(parts) if x.op is ir.COMPLEX else next(parts) for x in nodes
    )


def _plainer(node: Node) -> Node | None:
    """Without what formulas do not need: branches, pivots, and a product's guard against NaN."""
    if node.op in _PIVOTED and isinstance(n := node.operands[0].shape[-1], int) and n:
        return _without_pivots(node, n)
    if node.op is ir.CALL:
        return ir.PACK(*ir.rewrite(node.params.body.at(node.operands), _plainer))
    if node.op is ir.CLOSED_FORM and node.params.of.is_piecewise:
        raise UnsupportedError(
            f"to_sympy: cannot write this {node.params.of}; convert its operands instead.",
            ir.origin_of(node),
        )
    if node.op is ir.CLOSED_FORM:
        return _without_guards(node)
    if node.op is ir.SWITCH:
        return ir.PACK(*ir.rewrite(as_selects(node), _plainer))
    if node.op is ir.UPDATE:
        return _plain_update(node)
    is_masked = node.op is ir.CONTRACTION and node.params.factors
    return node.op.apply(node.operands, node.params._replace(factors=())) if is_masked else None


def _without_guards(node: Node) -> Node:
    """A closed form's general case, which is the last operand of each of its selects."""

    def general(x: Node) -> Node | None:
        is_clamp = x.op in (ir.MINIMUM, ir.MAXIMUM) and ir.uniform_value(x.operands[1]) is not None
        return x.operands[0] if is_clamp else x.operands[2] if x.op is ir.SELECT else None

    variables = {x: ir.variable_like(x, "operand") for x in node.operands}
    formula = simplify.finish([ir.rebuild(node, [variables[x] for x in node.operands])])
    return ir.substitute(ir.rewrite(formula, general), {v: x for x, v in variables.items()})[0]


def _without_pivots(node: Node, n: int) -> Node | None:
    """A determinant as a polynomial, and a solve by Cramer's rule."""
    a, *others = node.operands
    axis, every = a.ndim - 2, range(n)
    determinant = ir.minor(a, every, every)
    if node.op is ir.DETERMINANT:
        return ir.LOG(ir.ABSOLUTE(determinant)) if node.params.is_logarithm else determinant

    def cofactor(i: int, j: int) -> Node:
        minor = ir.minor(a, *([k for k in every if k != own] for own in (i, j)))
        return ir.NEGATIVE(minor) if (i + j) % 2 else minor

    cofactors = ir.stack([ir.stack([cofactor(i, j) for j in every], axis) for i in every], axis)
    if node.op is ir.COFACTORS:
        return None if others else cofactors
    batch, labels = range(axis), "ij" if node.params.transposed else "ji"
    x = ir.contract(cofactors, [*batch, *labels], others[0], [*batch, *"kj"], [*batch, *"ki"])
    return ir.DIVIDE(x, ir.broadcast(determinant, x.shape, batch))


def _value(node: Node, operands: list[Any]) -> Any:
    if node.op is ir.VARIABLE and node.params.value is None:
        indices = np.indices(tuple(map(int, node.shape)))  # type: ignore[arg-type]
        return _mapped(lambda name, *index: _symbol(name, index), node.params.name, *indices)
    if not node.operands:
        return _mapped(lambda x: _number(x, node), node.op.evaluate(node, [], {}))
    if node.op in _GENERIC:
        return _generic(node, operands)
    if node.op is ir.INDEX_CHECK:
        checked = node.op.evaluate(node, [_indices(operands[0], node)], {})
        return _mapped(sympy.Integer, checked)
    if isinstance(node.op, ir.Reduction):
        return _reduced(node, node.op, operands[0])
    return _mapped(_function(node, node.op), *operands)


def _wrapped(node: Node, value: Any) -> Any:
    """Narrow and unsigned integers wrap in everyday use, so their formulas say so."""
    is_moved = node.op.moves_elements
    if is_moved or not (node.operands and node.dtype in CARRIERS and is_integer(node.dtype)):
        return value
    least, count = int(np.iinfo(node.dtype).min), 256**node.dtype.itemsize
    return _mapped(lambda x: sympy.Mod(x - least, count) + least, value)


def _mapped(f: Function, *operands: Any) -> Any:
    result = np.empty(np.broadcast_shapes(*map(np.shape, operands)), object)
    result[...] = np.frompyfunc(f, len(operands), 1)(*operands)
    return result


def _symbol(name: str, index: tuple[int, ...]) -> Any:
    return sympy.Symbol("_".join(map(str, (name, *index))))


def _number(x: Any, node: Node) -> Any:
    """Whole numbers and short binary fractions are exact, so that `x ** 2` and `x / 2` stay so."""
    if node.dtype == BOOL:
        return sympy.true if x else sympy.false
    is_exact = node.dtype.kind in "iu" or (abs(x) < 2**53 and float(x * 1024).is_integer())
    return sympy.Rational(x) if is_exact else sympy.Float(x)


def _function(node: Node, op: ir.Primitive) -> Function:
    if op is ir.COMBINATION:
        weights = [_number(weight, node) for weight in node.params.weights]
        return lambda *terms: sympy.Add(*map(sympy.Mul, weights, terms))
    if op is ir.CAST:
        return _conversion(node.operands[0].dtype.kind, node.dtype.kind)
    table = ELEMENTWISE | LOGICAL if node.dtype == BOOL else ELEMENTWISE
    if op.name not in table:
        raise UnsupportedError(
            f"to_sympy: SymPy has no counterpart of {op.name}; convert its operands instead, "
            "or write it with elementwise functions, sums and products.",
            ir.origin_of(node),
        )
    params = node.params if op is node.op else ()
    return lambda *operands: table[op.name](*operands, *params)


def _conversion(source: str, target: str) -> Function:
    if source == "b":
        return lambda x: _choose(x, 1, 0)
    if target == "b":
        return lambda x: sympy.Ne(x, 0)
    return _truncated if source == "f" and target in "iu" else lambda x: x


def _reduced(node: Node, op: ir.Reduction, x: Any) -> Any:
    join = _function(node, op.join)
    rows = np.moveaxis(x, node.params.axes, range(node.ndim, x.ndim))
    result = np.empty(rows.shape[: node.ndim], object)
    for index in np.ndindex(result.shape):
        result[index] = join(*np.ravel(rows[index]))
    return result


def _plain_update(node: Node) -> Node:
    x, patch = node.operands[0], ir.Patch.of(node)
    new = patch.spread(x.shape)
    if node.params.adds:
        return ir.ADD(x, new)
    hits = patch.writing(ir.full(1, INT64, patch.values.shape)).spread(x.shape)
    return ir.SELECT(ir.equals(hits, 0), x, new)


def _generic(node: Node, operands: list[Any]) -> Any:
    if node.op in (ir.GATHER, ir.SCATTER_ADD):
        operands = [operands[0], *(_indices(x, node) for x in operands[1:])]
    facts = {name: getattr(node, name) for name in ("op", "operands", "params", "shape", "ndim")}
    of_objects: Any = SimpleNamespace(dtype=np.dtype(object), **facts)
    result = node.op.evaluate(of_objects, operands, {})
    return _mapped(lambda x: x if isinstance(x, sympy.Basic) else _number(x, node), result)


def _indices(x: Any, node: Node) -> Any:
    if not all(entry.is_Integer for entry in x.flat):
        raise UnsupportedError(
            "to_sympy: an index depends on an input; choose with `gc.where` instead.",
            ir.origin_of(node),
        )
    return x.astype(np.int64)

"""A SymPy expression as a function of arrays.

It is read once into a list of steps. Subexpressions are known by identity, so each is visited once
however often it is used, and none is hashed or compared, which SymPy does by recursion.
"""

import difflib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sympy

from graphc import ir, linalg, special
from graphc.api.staging import TransformContext
from graphc.functions import elementwise as xp
from graphc.functions.mathematical import angle, conjugate, imag, real, sinc
from graphc.tracing import Array, is_weak, tracing
from graphc.tracing.operands import broadcast_together, promotion_types, to_node
from graphc_runtime.dtypes import BOOL, FLOAT64
from graphc_runtime.errors import ArgumentError, ShapeError, UnsupportedError
from graphc_runtime.trees import flatten, tree_map

Function = Callable[..., Any]
Step = tuple[Function, list[int]]  # a function, and the places of its operands among the values


def _chain(join: Function) -> Function:
    return lambda *operands: functools.reduce(join, operands)


def _beta(a: Any, b: Any) -> Any:
    signs = (xp.sign(special.gamma(x)) for x in (a, b, a + b))
    return math.prod(signs) * xp.exp(special.betaln(a, b))


def _square(entries: Sequence[Any]) -> Array:
    """The matrices that have these entries, with their common axes first."""
    n = math.isqrt(len(entries))
    nodes = broadcast_together([to_node(x, "from_sympy") for x in entries], "from_sympy")
    return Array(ir.reshape(ir.stack(nodes, nodes[0].ndim), (*nodes[0].shape, n, n)))


class _Inverse(sympy.Expr):  # type: ignore[misc]
    """Of the matrix whose entries it holds. SymPy would invert that symbolically, for minutes."""

    is_commutative = True


class _Entry(sympy.Expr):  # type: ignore[misc]
    """It holds an `_Inverse`, a row and a column."""

    is_commutative = True


def _piecewise(*parts: Any) -> Any:
    result = np.nan
    for value, condition in zip(parts[-2::-2], parts[::-2], strict=True):
        result = xp.where(condition, value, result)
    return result


# By the names of SymPy's classes.
# fmt: off
FUNCTIONS: dict[str, Function] = {
    **{name: getattr(xp, name) for name in (
        "exp", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh",
        "asinh", "acosh", "atanh", "sign", "floor")},
    "Add": _chain(xp.add), "Pow": xp.power, "Abs": xp.absolute, "ceiling": xp.ceil,
    "log": lambda x, base=None: xp.log(x) if base is None else xp.log(x) / xp.log(base),
    "Mod": xp.remainder, "frac": lambda x: x % 1,
    "Max": _chain(xp.maximum), "Min": _chain(xp.minimum),
    "sec": lambda x: 1 / xp.cos(x), "csc": lambda x: 1 / xp.sin(x), "cot": lambda x: 1 / xp.tan(x),
    "sech": lambda x: 1 / xp.cosh(x), "csch": lambda x: 1 / xp.sinh(x),
    "coth": lambda x: 1 / xp.tanh(x),
    "asec": lambda x: xp.acos(1 / x), "acsc": lambda x: xp.asin(1 / x),
    "acot": lambda x: xp.atan(1 / x), "acoth": lambda x: xp.atanh(1 / x),
    "asech": lambda x: xp.acosh(1 / x), "acsch": lambda x: xp.asinh(1 / x),
    "expm1": xp.expm1, "log1p": xp.log1p, "exp2": xp.exp2, "log2": xp.log2, "log10": xp.log10,
    "hypot": xp.hypot, "erf": special.erf, "erfc": special.erfc, "gamma": special.gamma,
    "loggamma": special.gammaln, "factorial": lambda x: special.gamma(x + 1),
    "beta": _beta,
    "DiracDelta": lambda x, order=0: xp.where(x == 0, np.nan, xp.sign(x) * 0),
    "KroneckerDelta": lambda i, j: (i == j).astype(i.dtype),
    "Determinant": lambda *entries: linalg.det(_square(entries)), "Trace": _chain(xp.add),
    "polygamma": special.polygamma, "sinc": lambda x: sinc(x / np.pi),
    "re": real, "conjugate": conjugate, "im": imag, "arg": angle,
    "UnevaluatedExpr": xp.positive, "Piecewise": _piecewise, "ITE": xp.where,
    "Heaviside": lambda x, middle: xp.where(x == 0, middle, (xp.sign(x) + 1) / 2),
    "StrictLessThan": xp.less, "LessThan": xp.less_equal, "Equality": xp.equal,
    "StrictGreaterThan": xp.greater, "GreaterThan": xp.greater_equal, "Unequality": xp.not_equal,
    "And": _chain(xp.logical_and), "Or": _chain(xp.logical_or), "Xor": _chain(xp.logical_xor),
    "Not": xp.logical_not,
}
# fmt: on

_UNEVALUATED = (sympy.Derivative, sympy.Integral, sympy.Sum, sympy.Product, sympy.Subs)
_UNKNOWNS = (sympy.Symbol, sympy.core.function.AppliedUndef, sympy.Derivative, sympy.Indexed)
_ARRAYS = (sympy.MatrixBase, sympy.MatrixExpr, sympy.NDimArray, np.ndarray)


class Formula:
    """Its values are the unknowns, and then the result of each step."""

    def __init__(self, symbols: Any, expression: Any) -> None:
        self._parameters = list(symbols) if _is_group(symbols) else [symbols]
        unknowns = [x for parameter in self._parameters for x in _unknowns(parameter)]
        self._unknowns = {x: place for place, x in enumerate(unknowns)}
        if len(self._unknowns) < len(unknowns):
            raise ArgumentError(f"from_sympy: a symbol is listed twice in {symbols}.")
        self._steps: list[Step | complex | bool] = []
        self._places: dict[int, tuple[int, Any]] = {}  # holds each expression, so its id stays
        for text in flatten(expression)[1].statics():
            self._read(text)  # which refuses it
        self._results = tree_map(self._read_all, expression)
        self._places.clear()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        names = map(str, self._parameters[len(args) :])
        args += tuple(kwargs.pop(name) for name in itertools.takewhile(kwargs.__contains__, names))
        if kwargs or len(args) != len(self._parameters):
            got = " and ".join([str(len(args)), *kwargs])
            raise ArgumentError(
                f"from_sympy: expected arguments for {self._parameters}, got {got}."
            )
        context = TransformContext("from_sympy", args)
        given = [x for pair in zip(self._parameters, args, strict=True) for x in _unpack(*pair)]
        with tracing():
            arrays = [Array(context.hold(x, "from_sympy"), is_weak(x)) for x in given]
            dtype = _float_type(arrays)
            values = [x if x.dtype == BOOL else x.astype(dtype) for x in arrays]
            for step in self._steps:
                if isinstance(step, tuple):
                    values.append(step[0](*(values[place] for place in step[1])))
                else:
                    own = BOOL if type(step) is bool else np.result_type(dtype, step)
                    values.append(Array(ir.constant(step, own)))
            results = tree_map(lambda places: _stacked(places, values), self._results)
        return context.finish(results)

    def _read_all(self, expression: Any) -> Any:
        """The place of each entry's value, in an array of the expression's shape."""
        if isinstance(expression, sympy.Tuple):
            return tuple(map(self._read_all, expression))
        entries = _entries(expression)
        return np.array(list(map(self._read, entries.flat)), int).reshape(entries.shape)

    def _read(self, entry: Any) -> int:
        try:
            root = sympy.sympify(entry, strict=True)
        except sympy.SympifyError:
            raise ArgumentError(f"from_sympy: expected an expression, got {entry!r}.") from None
        pending: list[tuple[Any, Any]] = [(root, None)]
        while pending:
            expression, recipe = pending.pop()
            if id(expression) in self._places:
                continue
            if _is_unknown(expression) and expression in self._unknowns:
                self._places[id(expression)] = self._unknowns[expression], expression
            elif recipe is None and isinstance(recipe := _recipe(expression), tuple):
                pending += [(expression, recipe), *((operand, None) for operand in recipe[1])]
            else:
                if isinstance(recipe, tuple):
                    recipe = recipe[0], [self._places[id(operand)][0] for operand in recipe[1]]
                self._places[id(expression)] = len(self._unknowns) + len(self._steps), expression
                self._steps.append(recipe)
        return self._places[id(root)][0]


def _recipe(expression: Any) -> tuple[Function, list[Any]] | complex | bool:
    """A constant; or a function, and the expressions that it takes."""
    name, operands = type(expression).__name__, list(expression.args)
    if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
        return bool(expression)
    if expression.is_Number or expression.is_NumberSymbol:
        return float(expression)
    if isinstance(expression, _Inverse):
        return lambda *entries: linalg.inv(_square(entries)), operands
    if isinstance(expression, _Entry):
        return lambda x: x[..., int(operands[1]), int(operands[2])], operands[:1]
    if expression.is_Mul:
        return _product(operands)
    if expression.is_Pow and operands[1] == -sympy.S.Half:
        return lambda x: 1 / xp.sqrt(x), operands[:1]
    if expression.is_Pow and operands[0].is_Number and operands[0] < 0 and operands[1].is_Number:
        if not operands[1].is_Integer:
            return complex(expression)
    elif expression is sympy.I:
        return 1j
    if name == "Piecewise":
        operands = [part for pair in operands for part in pair.args]
    if name in ("Determinant", "Trace"):
        matrix = _entries(operands[0])
        operands = list(matrix.diagonal() if name == "Trace" else matrix.flat)
    if name not in FUNCTIONS or _is_unknown(expression):
        raise _unsupported(expression)
    return FUNCTIONS[name], operands


def _product(factors: list[Any]) -> tuple[Function, list[Any]]:
    """SymPy writes x / y as x * y ** -1, which would round twice."""
    above, below = [], []
    for factor in factors:
        if factor.is_Pow and factor.exp == -1:
            below.append(factor.base)
        else:
            above.append(factor)

    def quotient(*values: Any) -> Any:
        top = functools.reduce(xp.multiply, values[: len(above)] or [1])
        return functools.reduce(xp.divide, values[len(above) :], top)

    return quotient, [*above, *below]


def _unsupported(expression: Any) -> Exception:
    name = type(expression).__name__
    if isinstance(expression, _UNEVALUATED):
        return UnsupportedError(
            f"from_sympy: cannot compute a {name}; call `.doit()` on it first, "
            "with symbols that are declared `real=True`."
        )
    if _is_unknown(expression):
        return ArgumentError(
            f"from_sympy: {expression} is not among the symbols; list it, or use `subs`. "
            "Symbols of one name differ if their assumptions do."
        )
    nearest = difflib.get_close_matches(name, FUNCTIONS, 1)
    hint = f"; the nearest by name is {nearest[0]}" if nearest else ""
    return UnsupportedError(
        f"from_sympy: graphc does not have SymPy's {name}{hint}. Express it by others with "
        "`.rewrite(...)` or `sympy.expand_func`, or approximate it with `.series(...)`."
    )


def _is_unknown(expression: Any) -> bool:
    return isinstance(expression, (*_UNKNOWNS, sympy.matrices.expressions.matexpr.MatrixElement))


def _is_group(symbols: Any) -> bool:
    return isinstance(symbols, list | tuple | sympy.Tuple | sympy.MatrixBase | np.ndarray)


def _entries(expression: Any) -> Any:
    """An array of objects, of no axes for a scalar."""
    if isinstance(expression, sympy.MatrixExpr):
        expression = _written_out(expression)
    is_array = isinstance(expression, _ARRAYS)
    entries = np.empty(tuple(map(int, expression.shape)) if is_array else (), object)
    for index in np.ndindex(entries.shape):
        entries[index] = expression[index] if is_array else expression
    return entries


def _written_out(matrix: Any) -> Any:
    """As `as_explicit`, which is slow for products and inverses."""
    if isinstance(matrix, sympy.MatAdd | sympy.MatMul):
        return functools.reduce(np.add if matrix.is_MatAdd else np.dot, map(_entries, matrix.args))
    if isinstance(matrix, sympy.Transpose):
        return _entries(matrix.arg).T
    if not isinstance(matrix, sympy.MatPow) or not matrix.exp.is_Integer or matrix.exp == 0:
        return matrix.as_explicit()
    base = _entries(matrix.base)
    if matrix.exp < 0:
        inverse = _Inverse(*base.flat)
        base.flat = [_Entry(inverse, *map(sympy.Integer, at)) for at in np.ndindex(base.shape)]
    return np.linalg.matrix_power(base, abs(int(matrix.exp)))


def _unknowns(parameter: Any) -> Iterator[Any]:
    for leaf in flatten(parameter)[0]:
        for entry in _entries(leaf).flat:
            if not _is_unknown(entry):
                raise ArgumentError(f"from_sympy: expected a symbol, got {entry!r}.")
            yield entry


def _unpack(parameter: Any, argument: Any) -> list[Any]:
    """The argument's part for each of the parameter's unknowns."""
    if _is_unknown(parameter):
        return [argument]
    parts = parameter if isinstance(parameter, list | tuple) else _entries(parameter)
    is_sequence = isinstance(argument, list | tuple) or np.ndim(argument)
    if isinstance(parts, np.ndarray) and parts.shape[1:] == (1,) and is_sequence:
        first = argument[0]  # a column may come as a vector
        if not isinstance(first, list | tuple) and np.shape(first)[:1] != (1,):
            parts = parts[:, 0]
    if not is_sequence or len(argument) != len(parts):
        got = len(argument) if is_sequence else "a scalar"
        raise ShapeError(f"from_sympy: expected {len(parts)} entries for {parameter}, got {got}.")
    return [x for pair in zip(parts, argument, strict=True) for x in _unpack(*pair)]


def _float_type(arrays: list[Array]) -> Any:
    kinds = (kind() if isinstance(kind, type) else kind for kind in promotion_types(arrays))
    dtype = np.result_type(*kinds, 0.0)
    return dtype if dtype.kind in "fc" else FLOAT64


def _stacked(places: Any, values: list[Any]) -> Array:
    """The entries' common axes follow those of the matrix, as with `lambdify`."""
    if not places.size:
        return Array(ir.full(0, FLOAT64, places.shape))
    nodes = broadcast_together(
        [to_node(values[i], "from_sympy") for i in places.flat], "from_sympy"
    )
    if not places.ndim:
        return Array(nodes[0])
    dtype = np.result_type(*{node.dtype for node in nodes})
    whole = ir.stack([ir.cast(node, dtype) for node in nodes], 0)
    return Array(ir.reshape(whole, (*places.shape, *nodes[0].shape)))

"""Functions of a symmetric or Hermitian matrix. They are smooth though eigenvalues repeat."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import derive, ir
from graphc.api.staging import TransformContext, wraps
from graphc.derive.linear_calls import closed_over
from graphc.derive.spectral import ScalarFunction
from graphc.ir import Node
from graphc.ir.ops.matrix_functions import MATRIX_FUNCTION
from graphc.ir.ops.orientation import largest_in_rows
from graphc.ir.ops.polar import symmetric_part
from graphc.ir.ops.qr import is_negligible
from graphc.linalg.embedding import by_embedding
from graphc.linalg.operands import linalg_operation, square
from graphc.tracing import Array
from graphc.tracing.operands import to_node
from graphc_runtime.dtypes import FLOAT32, complex_dtype, real_dtype
from graphc_runtime.errors import ShapeError

# A matrix is symmetric if it has this share of its digits in common with its transpose. An inverse
# or a product of three is seldom so to the last bit.
SHARED_DIGITS = 2 / 3


def matrix_function(a: Any, f: Callable[[Any], Any]) -> Any:
    """The matrix that has the eigenvectors of `a`, and `f` of each eigenvalue. `f` takes one
    number, and may close over Arrays. If `a` is not symmetric, the result is NaN."""
    name = "matrix_function"
    wraps(f, name)
    context = TransformContext(name, a)

    def of_number(x: Node) -> Node:
        y = to_node(context.call(f, (Array(x),), {})[0], name)
        if y.shape:
            raise ShapeError(f"{name}: expected f to give one number for one number, got {y.type}.")
        return ir.cast(y, complex_dtype(x.dtype) if y.dtype.kind == "c" else x.dtype)

    matrix = square(Array(context.hold(a, f"{name}: a")), name)
    return context.finish(Array(_applied(of_number, matrix)))


@linalg_operation
def sqrtm(A: Any) -> Node:
    """The semidefinite square root. It is NaN unless the matrix is symmetric and semidefinite."""
    return _applied(ir.SQRT, square(A, "sqrtm"), _zero_if_barely_negative)


@linalg_operation
def logm(A: Any) -> Node:
    """The symmetric logarithm. It is not finite unless the matrix is symmetric and definite."""
    return _applied(ir.LOG, square(A, "logm"))


def _applied(
    f: Callable[[Node], Node], given: Node, adjust: Callable[[Node], Node] | None = None
) -> Node:
    number = ir.variable("eigenvalue", np.promote_types(real_dtype(given.dtype), FLOAT32), ())
    real, *imag = (
        by_embedding(functools.partial(_of_real, number, part, adjust), given)
        for part in ir.split_pairs([f(number)])
    )
    if not imag:
        return real
    (a, b), (c, d) = ir.parts(real), ir.parts(imag[0])
    return ir.COMPLEX(ir.SUBTRACT(a, d), ir.ADD(b, c))


def _of_real(number: Node, image: Node, adjust: Callable[[Node], Node] | None, given: Node) -> Node:
    """The function that takes the variable `number` to `image`."""
    a = _nan_unless_symmetric(ir.cast(given, np.promote_types(given.dtype, FLOAT32)), given.dtype)
    vectors, values = ir.results(ir.EIGH(symmetric_part(a)))
    (body,), captured = closed_over(([number], [image]))
    operands = a, vectors, adjust(values) if adjust else values, *_for_each(captured, a)
    return ir.cast(
        MATRIX_FUNCTION(*operands, function=ScalarFunction(body, _jacobian)), given.dtype
    )


def _for_each(captured: Sequence[Node], a: Node) -> list[Node]:
    batch = a.shape[:-2]
    return [
        ir.broadcast(x, batch + x.shape, range(len(batch), len(batch) + x.ndim)) for x in captured
    ]


def _jacobian(y: Node, x: Node) -> Node:
    return derive.jacobians([y], [x], "auto" if x.shape else "forward")[0][0]


def _nan_unless_symmetric(a: Node, dtype: Any) -> Node:
    def largest(x: Node) -> Node:
        return largest_in_rows(largest_in_rows(ir.ABSOLUTE(x)))

    tolerance = ir.times(float(np.finfo(dtype).eps) ** SHARED_DIGITS, largest(a))
    is_symmetric = ir.LESS_EQUAL(largest(ir.SUBTRACT(a, ir.swap_last(a))), tolerance)
    factor = ir.SELECT(is_symmetric, *(ir.full_like(tolerance, x) for x in (1, np.nan)))
    return ir.MULTIPLY(a, ir.broadcast(factor, a.shape, range(a.ndim - 2)))


def _zero_if_barely_negative(values: Node) -> Node:
    """Rounding gives half of a singular covariance's zeros that sign."""
    largest = ir.repeat_along(largest_in_rows(ir.ABSOLUTE(values)), values.shape, -1)
    is_rounding = ir.AND(ir.LESS(values, ir.zeros_like(values)), is_negligible(values, largest))
    return ir.keep(ir.NOT(is_rounding), values)

"""`jacobian` and `hessian` as transforms of functions, and what their results can do in a trace."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc import ir
from graphc.api.real_trees import flatten_reals, has_complex
from graphc.api.staging import Function, TransformContext, Tree, scalar, to_tree, wraps
from graphc.api.transforms import Argnums, with_variables
from graphc.functions.sparse_products import sparse_matmul, taken
from graphc.ir import Node
from graphc.tracing import Array, to_node
from graphc_runtime.errors import ArgumentError, DTypeError, UnsupportedError
from graphc_runtime.patterns import SparseMatrix
from graphc_runtime.trees import flatten


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the Jacobian of `f` as a `scipy.sparse.csr_array`. Its rows are the
    entries of the result, and its columns those of the argument, both flattened.

    The pattern is the same at every call. It is found as `f` is traced, so use it under `jit`.
    """

    def derive(result: Any, variables: list[Node]) -> Any:
        from graphc.sparse.derivatives import sparse_jacobian

        outputs = to_tree(result, "sparse.jacobian: result").nodes
        return sparse_jacobian(_fixed(outputs, variables), variables)

    return _transform("sparse.jacobian", f, argnums, derive)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """As `jacobian`, for the second derivatives of a scalar. It has both triangles."""

    def derive(result: Any, variables: list[Node]) -> Any:
        from graphc.sparse.derivatives import sparse_hessian

        (output,) = _fixed([scalar(result, "sparse.hessian")], variables)
        return sparse_hessian(output, variables)

    return _transform("sparse.hessian", f, argnums, derive)


def _transform(
    name: str, f: Function, argnums: Argnums, derive: Callable[[Any, list[Node]], Any]
) -> Function:
    @wraps(f, name)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        context = TransformContext(name, (args, kwargs))
        args, variables = with_variables(context, args, argnums)
        _require_distinct(variables, name)
        args, kwargs = _without_values(context, (args, kwargs))
        result = context.call(f, args, kwargs)[0]
        if has_complex(variables.structure) or has_complex(flatten_reals(result)[1]):
            raise DTypeError(f"{name}: expected real numbers; use `.real` and `.imag` as two.")
        pattern, data = derive(result, variables.nodes)
        return context.derivative(TracedMatrix(pattern, data), result)

    return derivative


def _require_distinct(variables: Tree, name: str) -> None:
    if not variables.nodes or len(set(variables.nodes)) < len(variables.nodes):
        raise ArgumentError(f"{name}: expected argnums to name some arrays, each of them once.")


def _without_values(context: TransformContext, tree: Any) -> Any:
    """Outside a trace the other arguments become variables too, as they would under `jit`, so that
    their zeros do not shape the pattern."""
    leaves, structure = flatten(tree)
    for place, leaf in enumerate(leaves):
        if context.is_eager and isinstance(leaf, np.ndarray | np.floating | float):
            leaves[place] = Array(context.hold(leaf, context.name), type(leaf) is float)
    return structure.build(leaves)


def _fixed(outputs: list[Node], variables: list[Node]) -> list[Node]:
    """The outputs without calls, which would hide their structure."""
    from graphc.simplify import inline_calls

    for x in ir.with_bodies([*variables, *ir.dependents(outputs, variables), *outputs]):
        if sizes := x.op.named_sizes(x):
            raise UnsupportedError(
                f"sparse: a pattern needs fixed sizes, but got {sizes[0]}. Use `gc.jit`, which "
                "compiles for each size.",
                ir.origin_of(x),
            )
    return inline_calls(outputs)


class TracedMatrix(SparseMatrix):
    __array_ufunc__ = None  # so that NumPy leaves `vector @ matrix` to it

    def __matmul__(self, other: Any) -> Array:
        return self._product(other, True)

    def __rmatmul__(self, other: Any) -> Array:
        return self._product(other, False)

    def _product(self, other: Any, is_left: bool) -> Array:
        from scipy.sparse import csr_array

        entries = to_node(self.data, "matmul")
        if entries.ndim != 1:
            raise UnsupportedError("matmul: expected one sparse matrix; take it inside the `vmap`.")
        places = csr_array((np.ones(self.nnz, bool), self.indices, self.indptr), self.shape)
        return Array(sparse_matmul(places, other, is_left, entries))

    def toarray(self) -> Array:
        """The dense matrix, after any axes of a batch."""
        data, places = to_node(self.data, "toarray"), np.full(self.shape, self.nnz)
        places.flat[self.pattern.rows * self.shape[1] + self.indices] = np.arange(self.nnz)
        padded = ir.pad(ir.move_axis(data, data.ndim - 1, 0), 0, 0, self.nnz + 1)
        return Array(ir.transpose(taken(padded, places), (*range(2, data.ndim + 1), 0, 1)))

"""matmul, einsum and their kin, as pairwise contractions of operands with labelled axes."""

import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.functions.decorators import operation, plain, possible_alias
from graphc.functions.shapes import diagonal_of
from graphc.functions.sparse_products import sparse_matmul
from graphc.ir import Node
from graphc.tracing.array import Array
from graphc.tracing.operands import common_size, flat, to_node
from graphc_runtime.dtypes import BOOL, INT64, is_sparse, to_dtype
from graphc_runtime.errors import ArgumentError, ShapeError
from graphc_runtime.sizes import Size, estimate

__all__ = ["dot", "einsum", "matmul", "outer"]

# Letters label the axes that a user names. Those of `...` are numbered back from its end.
Labels = list[Hashable]


class Term(NamedTuple):
    node: Node
    labels: Labels


@operation
def matmul(x1: Any, x2: Any, /) -> Node:
    """The matrix product, over any leading axes. One operand may be a `scipy.sparse` matrix."""
    if is_sparse(x1) or is_sparse(x2):
        return sparse_matmul(x1, x2, True) if is_sparse(x1) else sparse_matmul(x2, x1, False)
    a, b = to_node(x1, "matmul"), to_node(x2, "matmul")
    if not a.ndim or not b.ndim:
        raise ShapeError(f"matmul: cannot contract {a.type} with {b.type}: use `*` for a scalar.")
    rows, columns = ["i"][: a.ndim - 1], ["j"][: b.ndim - 1]
    left, right = [*_leading(a.ndim - 2), *rows, "k"], [*_leading(b.ndim - 2), "k", *columns]
    result = [*_leading(max(a.ndim, b.ndim) - 2), *rows, *columns]
    return sum_of_products([Term(a, left), Term(b, right)], result, "matmul", exact="k")


@operation
def dot(a: Any, b: Any) -> Node:
    """The sum of products over the last axis of `a` and the last but one of `b`."""
    x, y = to_node(a, "dot"), to_node(b, "dot")
    left: Labels = list(range(x.ndim))
    right: Labels = list(range(x.ndim, x.ndim + y.ndim))
    if left and right:
        left[-1] = right[max(y.ndim - 2, 0)] = "k"
    result = [label for label in left + right if label != "k"]
    return sum_of_products([Term(x, left), Term(y, right)], result, "dot", exact="k")


@operation
def outer(a: Any, b: Any) -> Node:
    """The product of each element of `a` with each of `b`."""
    x, y = flat(to_node(a, "outer")), flat(to_node(b, "outer"))
    return sum_of_products([Term(x, ["i"]), Term(y, ["j"])], ["i", "j"], "outer")


@plain
def einsum(
    subscripts: Any, /, *operands: Any, dtype: Any = None, optimize: Any = None, **options: Any
) -> Any:
    """A sum of products in Einstein's notation. The order of contraction is always optimised."""
    if not isinstance(subscripts, str) and operands and not isinstance(operands[0], str):
        subscripts, operands = _from_lists((subscripts, *operands))
    result = _einsum(subscripts, *operands, dtype=dtype, **options)
    if len(operands) > 1 or not isinstance(operands[0], Array) or not result.ndim:
        return result
    # With one operand and no sum, as in "ii->i", NumPy gives a view.
    letters = [x for x in subscripts.partition("->")[0] if x.isalpha()]
    is_view = result.ndim == operands[0].ndim - len(letters) + len(set(letters))
    return possible_alias(result, operands[0]) if is_view else result


def _from_lists(args: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """Each operand is followed by the numbers of its axes. Those of the result may come last."""
    letters = string.ascii_uppercase + string.ascii_lowercase  # which sort as their numbers do

    def spelled(axes: Any) -> str:
        is_list = isinstance(axes, list | tuple | range | np.ndarray)
        if not (is_list and all(x is ... or x in range(len(letters)) for x in axes)):
            raise ArgumentError(f"einsum: expected a list of integers below 52, got {axes!r}.")
        return "".join("..." if x is ... else letters[x] for x in axes)

    output = f"->{spelled(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(spelled, args[1::2])) + output, args[: len(args) - 1 : 2]


@operation
def _einsum(subscripts: str, /, *operands: Any, dtype: Any = None) -> Node:
    if not isinstance(subscripts, str):
        raise ArgumentError(
            "einsum: expected subscripts such as 'ij,jk->ik' as the first argument."
        )
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if len(texts) != len(operands):
        raise ShapeError(f"einsum: {subscripts!r} has {len(texts)} operands, got {len(operands)}.")
    dtype = None if dtype is None else to_dtype(dtype, "einsum")
    terms = [
        _term(text, to_node(x, "einsum", dtype)) for text, x in zip(texts, operands, strict=True)
    ]
    used = {label for term in terms for label in term.labels}
    leading = sum(isinstance(label, int) for label in used)
    if not arrow:
        output = "..." + "".join(
            sorted(x for x in used if isinstance(x, str) and inputs.count(x) == 1)
        )
    result = _labels(output, leading)
    if len(set(result)) < len(result) or not set(result) <= used:
        raise ShapeError(f"einsum: the result of {subscripts!r} repeats a subscript or adds one.")
    if leading and "..." not in output:
        raise ShapeError(f"einsum: the result of {subscripts!r} needs the operands' `...`.")
    return sum_of_products(terms, result, "einsum")


def _leading(count: int) -> Labels:
    return list(range(-count, 0))


def _labels(text: str, leading: int) -> Labels:
    before, dots, after = text.partition("...")
    if not set(before + after) <= set(string.ascii_letters):
        raise ShapeError(f"einsum: subscripts are letters and one `...`, got {text!r}.")
    return [*before, *_leading(leading if dots else 0), *after]


def _term(text: str, x: Node) -> Term:
    """An operand, reduced to its diagonal wherever a subscript repeats."""
    labels = _labels(text, x.ndim - len(text.replace("...", "")))
    if len(labels) != x.ndim:
        raise ShapeError(f"einsum: the subscripts {text!r} do not fit {x.type}.")
    for label in [label for label, count in Counter(labels).items() for _ in range(count - 1)]:
        first, second = [axis for axis, other in enumerate(labels) if other == label][:2]
        if x.shape[first] != x.shape[second]:
            raise ShapeError(f"einsum: the axes {label!r} of {x.type} differ in size.")
        labels = [*(labels[axis] for axis in ir.other_axes(x.ndim, (first, second))), label]
        x = diagonal_of(x, 0, first, second, "einsum")
    return Term(x, labels)


def sum_of_products(terms: list[Term], result: Labels, name: str, exact: str = "") -> Node:
    """Axes of size one broadcast, but for those labelled `exact`."""
    sizes = _label_sizes(terms, name, exact)
    dtype = np.result_type(*(term.node.dtype for term in terms))
    working = INT64 if dtype == BOOL else dtype
    terms = [_without_broadcast(Term(ir.cast(x, working), labels), sizes) for x, labels in terms]
    for group in _order(terms, result, sizes):
        chosen = [terms.pop(place) for place in sorted(group, reverse=True)]
        product = chosen.pop()
        while chosen:
            other = chosen.pop()
            later = [label for term in terms + chosen for label in term.labels]
            product = _contract(product, other, result + later)
        terms.append(product)
    node, labels = _sum_to(terms[0], result)
    return ir.cast(ir.transpose(node, map(labels.index, result)), dtype)


def _label_sizes(terms: list[Term], name: str, exact: str) -> dict[Hashable, Size]:
    sizes: dict[Hashable, Size] = {}
    for node, labels in terms:
        for label, size in zip(labels, node.shape, strict=True):
            known = sizes.setdefault(label, size)
            common = common_size(known, size)
            if common is None or (label == exact and known != size):
                types = " with ".join(term.node.type for term in terms)
                raise ShapeError(f"{name}: cannot contract {types}: {known} is not {size}.")
            sizes[label] = common
    return sizes


def _without_broadcast(term: Term, sizes: dict[Hashable, Size]) -> Term:
    pairs = zip(term.labels, term.node.shape, strict=True)
    labels = [label for label, size in pairs if size == sizes[label]]
    return Term(ir.reshape(term.node, tuple(sizes[label] for label in labels)), labels)


def _order(terms: list[Term], result: Labels, sizes: dict[Hashable, Size]) -> list[Sequence[int]]:
    """The places of the terms that each step takes; its product goes to the end of the list."""
    if len(terms) < 3:
        return [range(len(terms))]
    import opt_einsum

    letters = {label: opt_einsum.get_symbol(number) for number, label in enumerate(sizes)}
    *inputs, output = (
        "".join(map(letters.__getitem__, x)) for x in [*(t.labels for t in terms), result]
    )
    shapes = [tuple(max(estimate(size), 1) for size in term.node.shape) for term in terms]
    return list(opt_einsum.contract_path(f"{','.join(inputs)}->{output}", *shapes, shapes=True)[0])


def _sum_to(term: Term, needed: Labels) -> Term:
    summed = [axis for axis, label in enumerate(term.labels) if label not in needed]
    kept = [label for label in term.labels if label in needed]
    return Term(ir.SUM(term.node, summed), kept) if summed else term


def _contract(a: Term, b: Term, needed: Labels) -> Term:
    a, b = _sum_to(a, needed + b.labels), _sum_to(b, needed + a.labels)
    labels = [label for label in dict.fromkeys(needed) if label in a.labels or label in b.labels]
    return Term(ir.contract(a.node, a.labels, b.node, b.labels, labels), labels)

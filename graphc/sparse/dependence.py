"""Which entries of some outputs depend on which entries of some variables, for any input.

Each node gets a *pattern*: a boolean `csr_array` with a row for each of its elements, and a column
for each entry of the variables. None is a pattern with no entry. The graph that is followed is the
tangent's, so a derivative that is zero by convention, or comes from a user's rule, counts as it is.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from scipy import sparse

from graphc import derive, ir, simplify
from graphc.ir import Node
from graphc.sparse.known import Known, leaves, pruned
from graphc.sparse.links import Link, along, is_linked, link, shape_of, size_of
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import LimitError, UnsupportedError

Pattern = Any
FEW = 200  # entries of a row or a column
_MOST = ContextVar("entries of a pattern", default=300_000_000)
MOST_IF_DENSE, DENSE = 10_000_000, 0.25  # of one with at least this share of all that it could have


def dependence(outputs: Sequence[Node], variables: Sequence[Node], may_be_dense: bool) -> Pattern:
    """That of all the outputs, in turn. On the way to a few dense rows each element may depend on
    all, so the walk may have to go backward. If it is sparse neither way, that is a LimitError,
    unless it `may_be_dense`."""
    lines = sum(map(size_of, [*outputs, *variables]))
    with contextlib.suppress(LimitError), _only_if_sparse(lines):
        return _forward(outputs, variables)
    with contextlib.suppress(LimitError, UnsupportedError), _only_if_sparse(lines):
        if not any(x.op.body(x) for x in ir.dependents(outputs, variables)):
            seeds = [ir.variable_like(y, "seed") for y in outputs]
            return _forward(derive.adjoints(outputs, seeds, variables), seeds).T
    if not may_be_dense:
        raise LimitError("sparse: the pattern has too many entries for each row and column.")
    return _forward(outputs, variables)


def _forward(outputs: Sequence[Node], variables: Sequence[Node]) -> Pattern:
    directions = {x: ir.variable_like(x, "direction") for x in variables}
    slopes = simplify.finish(derive.tangents(outputs, directions, derive.UNMASKED))
    walk = _Walk(_units(list(directions.values())), Known({}), None)
    return _stacked(walk.through(slopes), map(size_of, outputs), sum(map(size_of, variables)))


@contextlib.contextmanager
def _only_if_sparse(lines: int) -> Iterator[None]:
    """For a way that has an alternative: give up early on a pattern with about so many rows and
    columns, unless each has few entries."""
    token = _MOST.set(min(_MOST.get(), 1_000_000 + FEW * lines))
    try:
        yield
    finally:
        _MOST.reset(token)


def require_room(entries: int, shape: tuple[int, int], node: Node | None = None) -> None:
    if entries > _MOST.get() or entries > max(MOST_IF_DENSE, DENSE * shape[0] * shape[1]):
        raise LimitError(
            f"sparse: the derivative would have about {entries:.2g} entries, too many for memory. "
            "Take the dense one, or its products with `gc.jvp` or `gc.hvp`. If a sum over all "
            "entries reaches many results, make it an unknown of its own, with an equation.",
            ir.origin_of(node) if node else None,
        )


class _Walk:
    """Through one graph, or one run of a body. `steered` has the leaves that come from integer
    arguments, or is None if those are the variables themselves."""

    def __init__(self, patterns: Mapping[Node, Pattern], known: Known, steered: set[Node] | None):
        self._patterns = {x: pattern for x, pattern in patterns.items() if pattern is not None}
        self._known, self._steered = known, steered
        self._width = next((x.shape[1] for x in self._patterns.values()), 0)

    def through(self, outputs: Sequence[Node]) -> list[Pattern]:
        order, patterns = ir.dependents(outputs, self._patterns), self._patterns
        last_use = {x: node for node in order for x in node.operands} | dict.fromkeys(outputs)
        for node in order:
            given = [patterns.get(x) for x in node.operands]
            if node.has_floats and any(x is not None for x in given):
                patterns[node] = self._pattern(node, given)
            for x in (x for x in node.operands if last_use[x] is node):
                patterns.pop(x, None)
        return [patterns.get(y) for y in outputs]

    def _pattern(self, node: Node, given: list[Pattern]) -> Any:
        """For a tuple, a list."""
        if node.op is ir.RESULT:
            return given[0][node.params.position]
        if node.op is ir.LOOP:
            return self._loop(node, given)
        if node.op is ir.SWITCH:
            return self._switch(node, given)
        own = [(i, x) for i, x in enumerate(given) if x is not None and size_of(node.operands[i])]
        found = [_union(self._share(node, y, i, x) for i, x in own) for y in ir.results(node)]
        return found if node.members else found[0]

    def _share(self, node: Node, result: Node, position: int, pattern: Pattern) -> Pattern:
        """What one result has from one operand."""
        op, operands, known = node.op, node.operands, self._known
        if result.dtype.kind != "f" or not size_of(result):
            return None
        if op is ir.MULTIPLY:
            return _only(pattern, known.support(operands[1 - position]))
        if op is ir.SELECT and (condition := known.value(operands[0])) is not None:
            return _only(pattern, (condition if position == 1 else ~condition).ravel())
        if isinstance(op, ir.Elementwise) or op.prints:
            return pattern
        if op is ir.CONTRACTION and (support := known.support(operands[1 - position])) is not None:
            return _linked(_contracted(node, position, support), pattern, node)
        if op is ir.RECURRENCE:
            return _running(node, pattern)
        if is_linked(node) and (indices := self._indices(node)) is not None:
            return _linked(link(node, position, indices), pattern, node)
        if isinstance(op, ir.Update) and not position:
            return pattern
        return _by_labels(node, result, position, pattern)

    def _indices(self, node: Node) -> list[Data | None] | None:
        """Those of a move, if they are known."""
        found = {x: self._known.value(x) for x in node.operands if x.dtype.kind != "f"}
        unknown = [x for x, value in found.items() if value is None]
        if isinstance(node.op, ir.Update) and unknown == [active := node.operands[2]]:
            return None if not node.params.adds else self._with(node, found | {active: np.True_})
        if any(x.dtype.kind != "b" and self._is_steered(x) for x in unknown):
            raise UnsupportedError(
                "sparse: the pattern would depend on the values of an integer argument, which is "
                "used as an index. Make it a constant: close over the NumPy array, in place of "
                "passing it.",
                ir.origin_of(node),
            )
        return None if unknown else self._with(node, found)

    def _with(self, node: Node, found: Mapping[Node, Any]) -> list[Data | None]:
        return [found.get(x) for x in node.operands]

    def _is_steered(self, x: Node) -> bool:
        own = leaves(pruned(x))
        if self._steered is None:
            return any(leaf.dtype.kind in "iu" and leaf.op is ir.VARIABLE for leaf in own)
        return not own.isdisjoint(self._steered)

    def _inside(self, node: Node) -> tuple[dict[Node, Data], set[Node]]:
        """For the parameters of a body: the operands that are known, and those that are steered."""
        pairs = list(zip(node.params.body.parameters, node.operands, strict=True))
        values = {own: y for own, x in pairs if (y := self._known.value(x)) is not None}
        return values, {own for own, x in pairs if x.dtype.kind in "iu" and self._is_steered(x)}

    def _switch(self, node: Node, given: list[Pattern]) -> list[Pattern]:
        body, (values, steered) = node.params.body, self._inside(node)
        branches, index = body.split(body.outputs), values.get(body.parameters[0])
        patterns, known = dict(zip(body.parameters, given, strict=True)), Known(values)
        taken = branches if index is None else [branches[int(index)]]
        found = (_Walk(patterns, known, steered).through(each) for each in taken)
        return list(map(_union, zip(*found, strict=True)))

    def _loop(self, node: Node, given: list[Pattern]) -> list[Pattern]:
        (body, spec), (values, steered) = node.params, self._inside(node)
        carries, xs, constants = body.split(given)
        step = _Step(body, values, steered, given, self._width, is_counted=not spec.predicated)
        sizes = list(map(size_of, body.outputs[body.carries :]))
        if spec.predicated:  # any number of steps: go on until they add nothing
            while True:
                found = step([*carries, *constants], 0)
                wider = [_union(pair) for pair in zip(carries, found, strict=False)]
                if all(map(_is_same, wider, carries)):
                    break
                carries = wider
            stacks = [found[body.carries :]] * (spec.length or 0)
        else:
            stacks, is_steady = [[]] * spec.length, False
            for k in range(spec.length)[:: -1 if spec.reverse else 1]:
                slices = [x if x is None else _slice(x, k, spec.length) for x in xs]
                found = found if is_steady else step([*carries, *slices, *constants], k)
                is_alike = step.is_uniform and all(x is None for x in xs)
                is_steady = is_alike and all(map(_is_same, found, carries))
                carries, stacks[k] = found[: body.carries], found[body.carries :]
        columns = zip(zip(*stacks, strict=True), sizes, strict=False)
        return [*carries, *(_stacked(each, [n] * len(each), self._width) for each, n in columns)]


class _Step:
    """The patterns of a body's outputs from those of its parameters.

    Unless values that change from step to step pick elements, every step has the same dependence.
    That is found once, and a step is then a product with it.
    """

    def __init__(
        self,
        body: ir.LoopBody,
        values: dict[Node, Data],
        steered: set[Node],
        given: list[Pattern],
        width: int,
        is_counted: bool,
    ) -> None:
        self._body, self._steered, self._width = body, steered, width
        carries, xs, constants = body.split(body.parameters)
        self._fixed = {x: values[x] for x in constants if x in values}
        changing = {x: values[x] for x in (*carries, *xs) if x in values and is_counted}
        self._counters = {x: y for x, y in changing.items() if x in carries and x.dtype.kind != "f"}
        self._tables = {x: y for x, y in changing.items() if x in xs}
        self._sources = [
            x
            for x, pattern in zip(body.parameters, given, strict=True)
            if x.dtype.kind == "f" and (pattern is not None or x in carries)
        ]
        dependent = ir.dependents(body.outputs, self._sources)
        picks = (x for node in dependent for x in node.operands if x.dtype.kind != "f")
        steering = frozenset().union(*map(leaves, picks))
        has_zeros = any(x.dtype.kind == "f" and not y.all() for x, y in self._tables.items())
        self.is_uniform = not has_zeros and steering.isdisjoint({*self._counters, *self._tables})

    def __call__(self, given: list[Pattern], step: int) -> list[Pattern]:
        body = self._body
        patterns = dict(zip(body.parameters, given, strict=True))
        if self.is_uniform and self._matrix is not None:
            own = [patterns[x] for x in self._sources]
            found = _linked(self._matrix, _stacked(own, map(size_of, self._sources), self._width))
            ends = np.cumsum([0, *map(size_of, body.outputs)])
            return [_or_none(found[start:stop]) for start, stop in itertools.pairwise(ends)]
        rows = {x: table[step] for x, table in self._tables.items()}
        known = Known(self._fixed | self._counters | rows)
        following = {x: known.value(body.outputs[x.params.position]) for x in self._counters}
        self._counters = {x: y for x, y in following.items() if y is not None}
        return _Walk(patterns, known, self._steered).through(body.outputs)

    @functools.cached_property
    def _matrix(self) -> Pattern:
        """None if it is too dense, which its product with a narrow pattern need not be."""
        outputs, count = self._body.outputs, sum(map(size_of, self._sources))
        walk = _Walk(_units(self._sources), Known(self._fixed), self._steered)
        with contextlib.suppress(LimitError), _only_if_sparse(count):
            return _stacked(walk.through(outputs), map(size_of, outputs), count)
        return None


def _units(variables: list[Node]) -> dict[Node, Pattern]:
    ends = np.cumsum([0, *map(size_of, variables)])
    spans = zip(variables, itertools.pairwise(ends), strict=True)
    return {x: Link(np.arange(*span), True, int(ends[-1])).matrix() for x, span in spans}


def _stacked(patterns: Iterable[Pattern], sizes: Iterable[int], width: int) -> Pattern:
    empty = functools.cache(lambda size: sparse.csr_array((size, width), dtype=bool))
    blocks = [empty(n) if x is None else x for x, n in zip(patterns, sizes, strict=True)]
    require_room(sum(x.nnz for x in blocks), (sum(x.shape[0] for x in blocks), width))
    return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks or [empty(0)], "csr")


def _slice(pattern: Pattern, step: int, steps: int) -> Pattern:
    size = pattern.shape[0] // steps
    return _or_none(pattern[step * size : (step + 1) * size])


def _or_none(pattern: Pattern) -> Pattern:
    return pattern if pattern.nnz else None


def _union(patterns: Iterable[Pattern]) -> Pattern:
    """If that is one of them, the very same object, so that later unions with it cost nothing."""
    total = None
    for pattern in patterns:
        if total is None or pattern is None or pattern is total:
            total = pattern if total is None else total
        else:
            both = total + pattern
            total = next((x for x in (total, pattern) if x.nnz == both.nnz), both)
    return total


def _is_same(a: Pattern, b: Pattern) -> bool:
    if a is None or b is None:
        return all(x is None or not x.nnz for x in (a, b))
    return a is b or bool(a.nnz == b.nnz == (a + b).nnz)


def _only(pattern: Pattern, is_kept: Data | None) -> Pattern:
    if is_kept is None:
        return pattern
    places = np.where(is_kept, np.arange(len(is_kept)), -1)
    return _linked(Link(places, True, len(places)), pattern) if is_kept.any() else None


def _linked(how: Any, pattern: Pattern, node: Node | None = None) -> Pattern:
    """Through a link, or a boolean matrix."""
    if isinstance(how, Link) and np.array_equal(how.places, np.arange(how.size)):
        return pattern
    matrix = how.matrix() if isinstance(how, Link) else how
    counts = np.minimum(matrix @ np.diff(pattern.indptr).astype(np.int64), pattern.shape[1])
    require_room(int(counts.sum()), (len(counts), pattern.shape[1]), node)
    if isinstance(how, Link) and how.spreads and matrix.nnz == len(how.places):
        return pattern[how.places]
    return matrix @ pattern


def _by_labels(node: Node, result: Node, position: int, pattern: Pattern) -> Pattern:
    """Each element depends on all that have its indices along the axes that pass through."""
    passing = {axis: ir.passing_axes(node, axis) for axis in range(node.ndim)}
    pairs = {axis: own for axis, x in passing.items() if x and (own := x[position]) is not None}
    shared = _linked(along(shape_of(node.operands[position]), [*pairs.values()], False), pattern)
    return _linked(along(shape_of(result), list(pairs), True), shared, node)


def _contracted(node: Node, position: int, support: Data) -> Pattern:
    """The matrix of a product with an operand that has zeros."""
    own, other = (node.params.operand_labels[side] for side in (position, 1 - position))
    sizes: Any = ir.label_sizes(node)
    at = dict(zip(other, np.nonzero(support.reshape([sizes[x] for x in other])), strict=True))
    free = [label for label in own if label not in at]
    grids = np.indices([1, *(sizes[x] for x in free)], sparse=True)[1:]
    at = {x: index.reshape(-1, *[1] * len(free)) for x, index in at.items()}
    at |= dict(zip(free, grids, strict=True))

    def numbers(labels: Sequence[int]) -> Any:
        return functools.reduce(lambda total, x: total * sizes[x] + at[x], labels, 0)

    rows, columns, *_ = np.broadcast_arrays(numbers(node.params.result), numbers(own), *at.values())
    shape = size_of(node), size_of(node.operands[position])
    return sparse.csr_array((np.ones(rows.size, bool), (rows.ravel(), columns.ravel())), shape)


def _running(node: Node, pattern: Pattern) -> Pattern:
    """Each element of a recurrence depends on those before it, which a few doublings reach."""
    (axis, _, backward), shape = node.params, shape_of(node)
    numbers = np.moveaxis(np.arange(size_of(node)).reshape(shape), axis, 0)

    def shifted(x: Pattern, distance: int) -> Pattern:
        places, order = np.full(size_of(node), -1), numbers[:: -1 if backward else 1]
        places[order[distance:]] = order[:-distance]
        return _linked(Link(places, True, len(places)), x, node)

    whole = _linked(along(shape, ir.other_axes(node.ndim, [axis]), False), pattern)
    require_room(whole.nnz * shape[axis] // 2, pattern.shape, node)
    pattern = shifted(pattern, 1)
    for bit in range((shape[axis] - 1).bit_length()):
        pattern = pattern + shifted(pattern, 2**bit)
    return pattern

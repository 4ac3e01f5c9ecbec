"""Sparse Jacobians and Hessians of graphs.

`structure` finds the pieces and the terms, `dependence` the pattern of the one in the other, and
`compression` its entries. Each entry then adds to the slots that its piece and its term lead to.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from graphc import derive, ir
from graphc.functions.sparse_products import taken
from graphc.ir import Node
from graphc.sparse.assembly import Contributions, Matrix, assembled, joined
from graphc.sparse.colouring import Entries
from graphc.sparse.compression import (
    Colouring,
    Pass,
    Pool,
    evaluated,
    local_colourings,
    offsets,
    shared_colouring,
)
from graphc.sparse.dependence import dependence, require_room
from graphc.sparse.known import Known
from graphc.sparse.links import size_of
from graphc.sparse.structure import Piece, assembled_inside, pieces_of, terms_of
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import LimitError

REVERSE = 1.5  # what a reverse pass costs, in forward ones
MOST_INSIDE = 16  # scatters, at which the chain rule is applied to whole sparse matrices


@ir.as_a_pass("deriving")
def sparse_jacobian(outputs: Sequence[Node], variables: Sequence[Node]) -> Matrix:
    return _derived(variables, lambda derivation: derivation.jacobian(outputs))


@ir.as_a_pass("deriving")
def sparse_hessian(output: Node, variables: Sequence[Node]) -> Matrix:
    def matrix(derivation: _Derivation) -> Matrix:
        if not derivation.has_sums_inside(output) and ir.derivatives_commute([output], variables):
            return derivation.hessian(output)
        return derivation.jacobian(derive.adjoints([output], [ir.full_like(output, 1)], variables))

    return _derived(variables, matrix)


def _derived(variables: Sequence[Node], matrix: Callable[["_Derivation"], Matrix]) -> Matrix:
    """The pattern of the terms in the pieces may be huge where the result's is not."""
    with contextlib.suppress(LimitError):
        return (derivation := _Derivation(variables, True)).described(matrix(derivation))
    return (derivation := _Derivation(variables, False)).described(matrix(derivation))


class _Middle:
    """Some outputs as a function of the pieces, each of which is a variable for now."""

    def __init__(self, outputs: Sequence[Node], pieces: list[Piece], is_split: bool) -> None:
        self._is_split = is_split
        self.values = {ir.variable_like(x.node, "piece"): x.node for x in pieces}
        self.pieces = list(self.values)
        self.outputs = ir.substitute(outputs, {x: own for own, x in self.values.items()})
        self.columns = np.concatenate([np.zeros(0, np.int64), *(x.columns for x in pieces)])

    def entries(self, outputs: Sequence[Node], is_used: Data) -> Entries:
        """Those are wanted whose row is used, and whose column is an entry of the variables. The
        others matter too, since a seed that is the same for all pieces reaches them."""
        pattern = dependence(outputs, self.pieces, may_be_dense=not self._is_split)
        rows, columns = (x.astype(np.int64) for x in pattern.tocoo().coords)
        return Entries(rows, columns, is_used[rows] & (self.columns[columns] >= 0))

    def finished(self, pool: Pool) -> Pool:
        """On the pieces' own nodes. Parts that are alike then keep their separate places."""
        pool.parts = ir.substitute(pool.parts, self.values)
        return pool


class _Derivation:
    def __init__(self, variables: Sequence[Node], is_split: bool) -> None:
        self._variables, self._known, self._is_split = variables, Known({}), is_split
        self._width = sum(map(size_of, variables))
        self._dtype = np.result_type(*(x.dtype for x in variables))
        self._inner: dict[Node, Matrix] = {}
        self._passes = Counter[tuple[str, bool]]()  # by mode, and whether the colours are local

    def described(self, matrix: Matrix) -> Matrix:
        ways = {True: "by element structure", False: "by colouring"}
        lines = [
            f"{n} {mode} {'pass' if n == 1 else 'passes'} {ways[is_local]}"
            for (mode, is_local), n in self._passes.items()
        ]
        lines += ["sparse products by the chain rule, after each scatter"] * bool(self._inner)
        matrix.pattern.method = tuple(lines)
        return matrix

    def _inside(self, terms: Sequence[Node]) -> list[Node]:
        """Sums over a mesh that are worked on further. Each has a sparse Jacobian of its own."""
        found = assembled_inside(terms, self._variables, self._known) if self._is_split else []
        return found if len(found) <= MOST_INSIDE else []

    def has_sums_inside(self, output: Node) -> bool:
        """The terms are costly to find, so they are looked at only if there is a scatter."""
        scatters = self._is_split and assembled_inside([output], self._variables, self._known)
        return bool(scatters and self._inside(list(self._terms([output]))))

    def _middle(self, outputs: Sequence[Node], variables: Sequence[Node]) -> _Middle:
        read = outputs if self._is_split else variables
        return _Middle(outputs, pieces_of(read, variables, self._known), self._is_split)

    def _terms(self, outputs: Sequence[Node]) -> dict[Node, Any]:
        return terms_of(outputs, self._variables, self._known, self._is_split)

    def jacobian(self, outputs: Sequence[Node]) -> Matrix:
        terms = self._terms(outputs)
        shape = int(offsets(outputs)[-1]), self._width
        inside = self._inside(list(terms))
        stand_ins = {x: ir.variable_like(x, "assembled") for x in inside}
        variables = [*self._variables, *stand_ins.values()]
        middle = self._middle(ir.substitute(list(terms), stand_ins), variables)
        values = ir.substitute([*middle.values.values()], {y: x for x, y in stand_ins.items()})
        middle.values = dict(zip(middle.pieces, values, strict=True))
        sums = sparse.csc_array(sparse.hstack([sparse.csr_array((shape[0], 0)), *terms.values()]))
        sums.eliminate_zeros()
        entries, pool = middle.entries(middle.outputs, np.diff(sums.indptr) > 0), Pool()
        rows, columns, places = self._either_way(middle, entries, pool)
        which, at = _expanded(sums.indptr, rows, shape)
        rows, columns = sums.indices[at].astype(np.int64), middle.columns[columns[which]]
        found = Contributions(rows, columns, places[which], sums.data[at])
        found = self._chained(found, middle.finished(pool), inside, shape)
        return assembled(found, pool, shape, self._dtype)

    def _either_way(self, middle: _Middle, entries: Entries, pool: Pool) -> tuple[Data, Data, Data]:
        """The rows with many entries come from reverse mode, and the others from forward mode."""
        (rows, columns, is_live), terms = entries, middle.outputs
        is_forward = np.bincount(rows, is_live)[rows] <= _longest_forward(entries.where(is_live))
        # Terms may be equal, or be pieces, so their seeds go by stand-ins.
        own = dict(zip(map(ir.variable_like, terms), terms, strict=True))

        def backward(seeds: Mapping[Node, Node]) -> list[Node]:
            return derive.adjoints([own[y] for y in seeds], [*seeds.values()], middle.pieces)

        wanted = entries.where(is_forward)
        parts = [
            (wanted.rows[k], wanted.columns[k], places)
            for k, places in self._compressed(
                "forward", wanted, middle.pieces, middle.columns, _forward(terms), pool
            )
        ]
        wanted = Entries(columns, rows, is_live & ~is_forward)
        names = np.arange(offsets(terms)[-1])
        parts += [
            (wanted.columns[k], wanted.rows[k], places)
            for k, places in self._compressed("reverse", wanted, list(own), names, backward, pool)
        ]
        rows, columns, places = map(np.concatenate, zip([rows[:0]] * 3, *parts, strict=True))
        return rows, columns, places

    def _compressed(
        self,
        mode: str,
        entries: Entries,
        arrays: list[Node],
        names: Data,
        derivative: Pass,
        pool: Pool,
        local: list[Colouring] | None = None,
    ) -> list[tuple[Data, Data]]:
        """For each colouring, the numbers of the entries that it gives, and their places."""
        colourings = local_colourings(entries, arrays) if local is None else local
        is_left = np.ones(len(entries.rows), bool)
        for colouring in colourings:
            is_left[colouring.entries] = False
        if entries.is_wanted[is_left].any():
            colourings = [
                *colourings,
                shared_colouring(entries, np.flatnonzero(is_left), arrays, names),
            ]
        found = []
        for colouring in colourings:
            if len(own := colouring.entries[entries.is_wanted[colouring.entries]]):
                found.append(
                    (own, evaluated(colouring, entries.where(own), arrays, derivative, pool))
                )
                self._passes[mode, colouring.is_local] += colouring.passes
        return found

    def _chained(
        self, given: Contributions, pool: Pool, inside: list[Node], shape: tuple[int, int]
    ) -> Contributions:
        """Those in the columns of inner sums are multiplied by the rows of their Jacobians."""
        parts = [given.where(given.columns < self._width)]
        for x, (start, stop) in zip(
            inside, itertools.pairwise(self._width + offsets(inside)), strict=True
        ):
            own = given.where((start <= given.columns) & (given.columns < stop))
            if len(own.rows):
                local = own._replace(columns=own.columns - start)
                outer = assembled(local, pool, (shape[0], int(stop - start)), self._dtype)
                inner = self._inner[x] = self._inner.get(x) or self.jacobian([x])
                left, right = _expanded(inner.pattern.indptr, outer.pattern.indices, shape)
                first = pool.add(ir.MULTIPLY(taken(outer.data, left), taken(inner.data, right)))
                at, count = (outer.pattern.rows[left], inner.pattern.indices[right]), len(left)
                parts.append(Contributions(*at, first + np.arange(count), np.ones(count)))
        return joined(parts)

    def hessian(self, output: Node) -> Matrix:
        """Of each pair of entries, one is computed: a dense column stands for its row too."""
        middle, pool = self._middle([output], self._variables), Pool()
        gradients = derive.adjoints(middle.outputs, [ir.full_like(output, 1)], middle.pieces)
        rows, columns, is_live = middle.entries(gradients, middle.columns >= 0)
        counts = np.bincount(columns[is_live], minlength=len(middle.columns))
        is_dense = counts > 4 * np.median(counts[counts > 0] if is_live.any() else 0) + 32
        entries = Entries(rows, columns, is_live & (~is_dense[rows] | is_dense[columns]))
        local = local_colourings(entries, middle.pieces)
        # A column's name says which variable it is, and ranks it: the dense ones first.
        names, ends = 2 * len(counts) + middle.columns, offsets(middle.pieces)
        for k in (middle.pieces.index(x) for each in local for x in each.colours):
            names[ends[k] : ends[k + 1]] = len(counts) + np.arange(ends[k], ends[k + 1])
        names[is_dense] = np.flatnonzero(is_dense)
        names[middle.columns < 0] = -1
        entries = entries._replace(is_wanted=is_live & (names[columns] <= names[rows]))
        parts = []
        for own, places in self._compressed(
            "forward-over-reverse", entries, middle.pieces, names, _forward(gradients), pool, local
        ):
            i, j = middle.columns[rows[own]], middle.columns[columns[own]]
            is_twice = (i == j) & (names[rows[own]] != names[columns[own]])
            parts.append(Contributions(np.maximum(i, j), np.minimum(i, j), places, 1.0 + is_twice))
        return assembled(
            joined(parts), middle.finished(pool), (self._width,) * 2, self._dtype, True
        )


def _forward(outputs: Sequence[Node]) -> Pass:
    return lambda seeds: derive.tangents(outputs, seeds)


def _longest_forward(entries: Entries) -> int:
    """The most entries that a row may have in forward mode. A mode needs about as many passes as
    its longest row, or column, has entries."""
    rows, columns, _ = entries
    lengths = np.bincount(rows)[rows]
    every = np.flatnonzero(np.bincount(lengths))
    tried = {0, *every[:: len(every) // 8 + 1].tolist(), *every[-4:].tolist()}

    def cost(longest: int) -> float:
        return longest + REVERSE * int(np.bincount(columns[lengths > longest]).max(initial=0))

    return min(sorted(tried, reverse=True), key=cost)


def _expanded(indptr: Data, rows: Data, shape: tuple[int, int]) -> tuple[Data, Data]:
    """For each entry of each of these rows of a compressed matrix: which it was asked by, and its
    own number."""
    counts = np.diff(indptr)[rows].astype(np.int64)
    require_room(int(counts.sum()), shape)
    which = np.repeat(np.arange(len(rows)), counts)
    return which, np.arange(len(which)) + (indptr[rows] - (np.cumsum(counts) - counts))[which]

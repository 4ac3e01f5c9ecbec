"""The derivatives of a function of a symmetric matrix, in the basis of its eigenvectors.

Entry (i, j) of the k-th derivative is a sum over the paths i, ..., j of k steps: the divided
difference of f at a path's eigenvalues, times an entry of a direction for each step (Daleckii and
Krein 1956). Here those n^(k+1) terms are never formed. Let G[m] be that sum with the i-th
eigenvalue taken m more times, for some set of directions. Let R[m] add up, for each direction in
the set, the G[m] of the others times that direction. If h is eigenvalue j less eigenvalue i,

    G[m - 1] = h G[m] + R[m].

For a *near* pair this runs downward: it is f's Taylor series about eigenvalue i. For a *far* pair
it runs upward, from the G[0] that makes f(A) commute with A. Both take only matrix products.

No fixed gap could tell near from far, since f may have any scale, or a kink. A pair is near if the
series gives f's value at eigenvalue j up to rounding.
"""

import functools
from collections.abc import Sequence

import numpy as np

from graphc.ir.node import Node
from graphc.ir.ops.arithmetic import ADD, DIVIDE, MULTIPLY, SUBTRACT, combine, times
from graphc.ir.ops.eigh import LOST_DIGITS
from graphc.ir.ops.elementwise import AND, LESS, LESS_EQUAL, OR, SELECT, equals, keep
from graphc.ir.ops.functions import ABSOLUTE, MINIMUM
from graphc.ir.ops.leaves import full_like
from graphc.ir.ops.matrices import matrix_product, repeat_along
from graphc.ir.ops.powers import POWER
from graphc.ir.ops.reductions import MIN
from graphc.ir.ops.slicing import concatenate


def terms_for(order: int) -> int:
    """How long a series it takes. Near and far then meet at an error of eps^(1 - order / terms)."""
    return 3 * order + 3


def derivative_in_basis(
    values: Node, series: Sequence[Node], rounding: Node, directions: Sequence[Node]
) -> Node:
    """`series` has f's Taylor coefficients at each eigenvalue, and `rounding` bounds the error in
    f's value there, in units of eps."""
    order = len(directions)
    # The terms beyond the order only extend the reach, so one that is infinite can be left out.
    series = [*series[: order + 1], *map(_finite, series[order + 1 :])]
    gaps = SUBTRACT(_columns(values), _rows(values))
    is_near, shortfall = _fit(gaps, series, _finite(rounding), order)
    unit = full_like(values, 1)
    if order > 1:
        reach = _reach(gaps, is_near, shortfall, len(series))
        is_near, unit = LESS_EQUAL(ABSOLUTE(gaps), _rows(reach)), MINIMUM(reach, unit)
    # Row i counts gaps in a unit of its own, so that their powers stay in range.
    steps, per_unit = DIVIDE(gaps, _rows(unit)), _rows(DIVIDE(full_like(unit, 1), unit))
    per_gap, per_step = (DIVIDE(full_like(x, 1), x) for x in (gaps, steps))

    def solved(commutator: Node, forcing: list[Node]) -> list[Node]:
        """G[0], G[1], ..., from R[1], R[2], ..."""
        forcing = [MULTIPLY(x, per_unit) for x in forcing]
        near, far = _horner(forcing, steps), [MULTIPLY(commutator, per_gap)]
        for x in forcing[:-1]:
            far.append(MULTIPLY(SUBTRACT(far[-1], x), per_step))
        return [SELECT(is_near, *pair) for pair in zip(near, far, strict=True)]

    scaled = [_rows(_times_power(x, unit, m)) for m, x in enumerate(series)]
    differences = solved(SUBTRACT(_columns(series[0]), scaled[0]), scaled[1:])

    @functools.cache
    def sums(some: tuple[Node, ...]) -> list[Node]:
        if len(some) == 1:
            return [MULTIPLY(x, some[0]) for x in differences]
        splits = [(sums(some[:i] + some[i + 1 :]), last) for i, last in enumerate(some)]
        lengths = range(len(series) - len(some) + 1)
        after = [combine([(1, _product(g[m], last)) for g, last in splits]) for m in lengths]
        before = combine([(1, _product(last, g[0])) for g, last in splits])
        return solved(SUBTRACT(before, after[0]), after[1:])

    return sums(tuple(directions))[0]


def _fit(gaps: Node, series: Sequence[Node], rounding: Node, order: int) -> tuple[Node, Node]:
    """Whether the series about each eigenvalue holds at each other one, and by what factor its
    error would have to shrink."""
    eps = float(np.finfo(gaps.dtype).eps)
    allowed = times(eps, ADD(_rows(rounding), _columns(rounding)))
    shifted = _horner(list(map(_rows, series)), gaps)
    misfit = ABSOLUTE(SUBTRACT(shifted[0], _columns(series[0])))
    for degree in range(1, order):  # the value may fit by chance, on another branch of f
        shifted = _horner(shifted[1:], gaps)
        miss = _times_power(SUBTRACT(shifted[0], _columns(series[degree])), gaps, degree)
        misfit = SELECT(LESS_EQUAL(misfit, allowed), ABSOLUTE(miss), misfit)
    # Where the series has converged, a small misfit is f's own error, which may exceed the bound.
    last_term = ABSOLUTE(_times_power(_rows(series[-1]), gaps, len(series) - 1))
    is_noise = LESS_EQUAL(misfit, times(eps ** (LOST_DIGITS - 1), allowed))
    fits = OR(LESS_EQUAL(misfit, allowed), AND(is_noise, LESS_EQUAL(last_term, allowed)))
    return OR(fits, equals(gaps, 0)), DIVIDE(allowed, misfit)


def _reach(gaps: Node, fits: Node, shortfall: Node, terms: int) -> Node:
    """How far each series holds. Beyond the first order a row needs one limit for all its pairs,
    since a near pair's series has powers of its gap over those of the far ones."""
    tiny, endless = (full_like(gaps, x) for x in (np.finfo(gaps.dtype).tiny, np.inf))
    share = POWER(SELECT(LESS(tiny, shortfall), shortfall, tiny), full_like(gaps, 1 / terms))
    limits, last = SELECT(fits, endless, MULTIPLY(ABSOLUTE(gaps), share)), gaps.ndim - 1
    if not isinstance(gaps.shape[last], int):  # it may be empty
        limits = concatenate([limits, endless], last)
    return MIN(limits, [last])


def _horner(coefficients: Sequence[Node], x: Node) -> list[Node]:
    """The polynomial's value at x, and then the coefficients of its quotient by (t - x)."""
    found = [coefficients[-1]]
    for coefficient in coefficients[-2::-1]:
        found.append(combine([(1, coefficient), (1, MULTIPLY(found[-1], x))]))
    return found[::-1]


def _times_power(x: Node, base: Node, exponent: int) -> Node:
    return functools.reduce(MULTIPLY, [base] * exponent, x)


def _finite(x: Node) -> Node:
    return keep(LESS(ABSOLUTE(x), full_like(x, np.inf)), x)


def _rows(x: Node) -> Node:
    """Entry i, all along row i."""
    return repeat_along(x, (*x.shape, x.shape[-1]), -1)


def _columns(x: Node) -> Node:
    return repeat_along(x, (*x.shape, x.shape[-1]), -2)


def _product(x: Node, y: Node) -> Node:
    return matrix_product(x, "ik", y, "kj", "ij")

"""An elementwise function f(r, *others) of a norm r, expanded where that is zero.

If f is smooth in the entries under the root, it is even in r, so it is a function g of s = r**2,
whose series has the even terms of f's. If f has an odd term, it has no derivative of that order,
and the even terms serve as the convention.

A profile is the graph of f on scalar parameters, of which the first is r.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphc import ir
from graphc.ir import Node
from graphc.simplify import finish
from graphc_runtime.dtypes import DType
from graphc_runtime.sizes import Size

Tangents = Callable[..., list[Node]]
# One form for each profile, so that equal derivatives are one node.
_forms = weakref.WeakValueDictionary[object, ir.Derivatives]()


def parameter(position: int, dtype: DType) -> Node:
    return ir.PARAMETER(position=position, dtype=dtype, shape=())


class Profiles(NamedTuple):
    tangents: Tangents  # forward mode, of which this is a part

    def step(self, node: Node, operands: list[Node], dtype: DType) -> Node:
        """The node's operation in a profile. A norm only grows from zero, which decides ties."""
        value = node.op.apply(operands, node.params)
        if not (isinstance(node.op, ir.Elementwise) and node.op.prefers):
            return value
        zero = ir.full(0, dtype, ())
        a, b = (*operands, zero)[:2]
        gain, is_tie = self._derivative(ir.SUBTRACT(a, b), [1]), ir.EQUAL(a, b)
        if_gaining, if_losing = (a, b)[:: node.op.prefers]
        value = ir.SELECT(ir.AND(is_tie, ir.LESS(zero, gain)), if_gaining, value)
        return ir.SELECT(ir.AND(is_tie, ir.LESS(gain, zero)), if_losing, value)

    def series(self, profile: Node) -> ir.Derivatives:
        """(g(s) - g(0)) / s, of s and the others, where s is 0. A derivative that is not finite is
        0, so that it leaves alone a norm that does not move; `is_in_doubt` speaks for any other."""

        def formula(orders: ir.Orders, *operands: Node) -> Node:
            k, *rest = orders
            even = self._derivative(profile, [2 * k + 2, *rest])
            slope = ir.times(1 / math.perm(2 * k + 2, k + 2), even)
            return _at_zero(ir.keep(_is_finite(slope), slope), operands)

        return _forms.setdefault((profile.serial,), ir.Derivatives("norm", formula))

    def is_in_doubt(self, profile: Node, is_bent: bool, operands: Sequence[Node]) -> Node:
        """Where g does not give the curvature: it has none that is finite, or f has a slope in r
        that a later step, if f `is_bent`, may multiply by another."""

        def formula(orders: ir.Orders, *operands: Node) -> Node:
            slope, curvature = (self._derivative(profile, [k]) for k in (1, 2))
            is_sure = _is_finite(curvature)
            if is_bent:  # slopes that cancel, as in (1 + r) * exp(-r), may leave a rounding error
                size = ir.ABSOLUTE(ir.MULTIPLY(profile, curvature))
                noise = ir.times(float(np.finfo(size.dtype).eps), size)
                is_slight = ir.LESS(ir.MULTIPLY(slope, slope), noise)
                is_sure = ir.AND(is_sure, ir.OR(ir.equals(slope, 0), is_slight))
            return _at_zero(ir.cast(is_sure, profile.dtype), operands)

        form = ir.Derivatives("norm", formula, lambda _: True)
        return ir.equals(_forms.setdefault((profile.serial, is_bent), form)(*operands), 0)

    def _derivative(self, y: Node, orders: Sequence[int]) -> Node:
        for position, order in enumerate(orders):
            x = parameter(position, y.dtype)
            for _ in range(order):
                (y,) = self.tangents([y], {x: ir.full_like(x, 1)})
        return y


def _at_zero(y: Node, operands: Sequence[Node]) -> Node:
    """The scalar graph on whole arrays: zeros in place of the first operand, and the others."""
    (y,), like = finish([y]), operands[0]
    inputs = [parameter(position, x.dtype) for position, x in enumerate(operands)]
    for axis in reversed(range(like.ndim)):  # by batching, since a closed form may hold a sum
        stacks = [ir.variable("operand", x.dtype, like.shape[axis:]) for x in operands]
        y, inputs = _batched(y, dict(zip(inputs, stacks, strict=True)), like.shape[axis]), stacks
    values = [ir.zeros_like(like), *operands[1:]]
    return ir.substitute([y], dict(zip(inputs, values, strict=True)))[0]


def _batched(y: Node, stacks: dict[Node, Node], size: Size) -> Node:
    """A graph without bodies, with a new first axis."""
    new = dict(stacks)
    for node in ir.topological([y]):
        if node.operands:
            new[node] = node.op.batch(node, [new[x] for x in node.operands], size)
        elif node not in new:
            new[node] = ir.broadcast(node, (size, *node.shape), range(1, node.ndim + 1))
    return new[y]


def _is_finite(x: Node) -> Node:
    return ir.LESS(ir.ABSOLUTE(x), ir.full_like(x, math.inf))

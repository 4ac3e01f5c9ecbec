"""Contractions of derivatives, in which a discarded factor stays zero whatever it meets.

A mask is a conjunction of conditions. One that varies only along axes of the other operand, or of
the result, becomes a select there, which leaves an ordinary product. For any other that varies
along a summed axis, the operand is marked `MASKED`: its zeros' terms are left out. A CPU runs the
ordinary product for that, and forms again whatever comes out as NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from enum import Enum

from graphc import ir
from graphc.ir.contraction import Labels, align, contract
from graphc.ir.node import Node
from graphc_runtime.sizes import Shape

# A mask is split into at most about this many conditions, so that long chains stay linear.
CONDITION_LIMIT = 8

Condition = tuple[Node, Labels]


class Factor(Enum):
    """What an operand of a derived contraction is."""

    VALUE, DERIVATIVE, MASKED = range(3)


def contract_derivative(
    t: Node, own: Labels, x: Node, other: Labels, result: Labels, kind: Factor = Factor.VALUE
) -> Node:
    """Contract the derivative `t` with `x`. A result that only discarded terms reach is zero."""
    weight, t = ir.split_weight(t)
    value = contract(t, own, x, other, result, (Factor.DERIVATIVE, kind))
    for factor, labels in [(t, own)] if kind is Factor.VALUE else [(t, own), (x, other)]:
        if reached := _free_projection(ir.live(factor), labels, result, value.shape):
            value = ir.keep(reached, value)
    return ir.times(weight, value)


def reached_by_live_terms(node: Node, masks: list[Node | None]) -> Node | None:
    """The rest of a derived contraction's mask. It costs a pass, but only if something reads it."""
    result = node.params[2]
    conditions = (
        (core, labels)
        for mask, own in zip(masks, node.params, strict=False)
        for core, labels in _conditions(mask, own)
        if core.op not in (ir.CONSTANT, ir.UNLESS) and not set(labels) <= set(result)
    )
    return _projection(list(conditions), result, node.shape)


def guard_contraction(node: Node) -> Node | None:
    """A derived contraction as targets run it.

    This waits until the graph is final: done before batching, it would mask a weight for each row.
    """
    if node.op is not ir.CONTRACTION or not node.params[3]:
        return None
    operands, (*labels, result, kinds) = list(node.operands), node.params
    for side, x in enumerate(node.operands):
        own, other, mask = labels[side], labels[1 - side], ir.live(x)
        if needed := _free_projection(mask, own, other, operands[1 - side].shape):
            operands[1 - side] = ir.keep(needed, operands[1 - side])
        if kinds[side] is Factor.DERIVATIVE and any(
            core.op is not ir.UNLESS and not (set(axes) <= set(other) or set(axes) <= set(result))
            for core, axes in _conditions(mask, own)
        ):
            kinds = (*kinds[:side], Factor.MASKED, *kinds[side + 1 :])
    return contract(operands[0], labels[0], operands[1], labels[1], result, kinds)


def keep_masks_inside(outputs: list[Node], body: set[Node]) -> tuple[list[Node], set[Node]]:
    """A loop's outputs and the nodes of its body, in which each contraction can still read its
    masks: a derivative that is the same at every step would otherwise be a bare parameter."""
    new: dict[Node, Node] = {}
    hints: list[Node] = []
    for node in sorted(body, key=lambda node: node.serial):
        operands = [new.get(x, x) for x in node.operands]
        for side, kind in enumerate(node.params[3] if node.op is ir.CONTRACTION else ()):
            x = node.operands[side]
            if kind is not Factor.VALUE and x not in body and x.operands and (mask := _followed(x)):
                operands[side] = ir.WITH_MASK.apply([x, mask])
                hints.append(operands[side])
        new[node] = ir.rebuild(node, operands)
    if not hints:
        return outputs, body
    outputs, staying = [new.get(y, y) for y in outputs], [*new.values(), *hints]
    return outputs, {*ir.dependents(outputs, staying), *staying}


def masked_sides(node: Node) -> list[int]:
    """The positions of the operands whose zeros must not meet NaN or infinity."""
    return [side for side, kind in enumerate(node.params[3]) if kind is Factor.MASKED]


def _followed(derivative: Node) -> Node | None:
    """The part of its mask that a contraction pays to follow."""
    axes = range(derivative.ndim)
    conditions = [x for x in _conditions(ir.live(derivative), axes) if x[0].op is not ir.UNLESS]
    return _projection(conditions, axes, derivative.shape)


def _free_projection(mask: Node | None, own: Labels, onto: Labels, shape: Shape) -> Node | None:
    """`_projection` of the conditions for which that costs no pass."""
    conditions = [
        (core, labels)
        for core, labels in _conditions(mask, own)
        if core.op is ir.CONSTANT or set(labels) <= set(onto)
    ]
    return _projection(conditions, onto, shape)


def _projection(conditions: list[Condition], onto: Labels, shape: Shape) -> Node | None:
    """Where, among the labels `onto`, each condition holds somewhere. None is everywhere."""
    parts = []
    for core, labels in conditions:
        somewhere = ir.ANY(core, [axis for axis, label in enumerate(labels) if label not in onto])
        parts.append(align(somewhere, [label for label in labels if label in onto], onto, shape))
    return functools.reduce(ir.AND, parts) if parts else None


def _conditions(mask: Node | None, labels: Labels) -> Iterator[Condition]:
    """Conditions that all hold wherever the mask does, each with the labels of its axes."""
    pending = [(mask, labels)] if mask else []
    for node, own in pending:
        core, axes = ir.unbroadcast(node)
        labels = [own[axis] for axis in axes]
        if core.op is ir.AND and len(pending) < CONDITION_LIMIT:
            pending += [(operand, labels) for operand in core.operands]
        else:
            yield core, labels

"""A structural-zero mask as a conjunction of conditions, each of which varies along few axes.

A contraction follows the mask of an operand by projecting those conditions onto its other operand
or its result.
"""

import functools
from collections.abc import Iterator

from graphc.ir.node import Labels, Node
from graphc.ir.ops.elementwise import AND, UNLESS
from graphc.ir.ops.layout import align, unbroadcast
from graphc.ir.ops.leaves import CONSTANT
from graphc.ir.ops.masks import mask_of
from graphc.ir.ops.reductions import ANY
from graphc_runtime.sizes import Shape

# A mask is split into at most about this many conditions, so that long chains stay linear.
CONDITION_LIMIT = 8

Condition = tuple[Node, Labels]


def conditions_of(mask: Node | None, labels: Labels) -> Iterator[Condition]:
    """Conditions that all hold wherever the mask does, each with the labels of its axes."""
    pending = [(mask, labels)] if mask else []
    for node, own in pending:
        core, axes = unbroadcast(node)
        labels = [own[axis] for axis in axes]
        if core.op is AND and len(pending) < CONDITION_LIMIT:
            pending += [(operand, labels) for operand in core.operands]
        else:
            yield core, labels


def projection(conditions: list[Condition], onto: Labels, shape: Shape) -> Node | None:
    """Where, among the labels `onto`, each condition holds somewhere. None is everywhere."""
    parts = []
    for core, labels in conditions:
        somewhere = ANY(core, [axis for axis, label in enumerate(labels) if label not in onto])
        parts.append(align(somewhere, [label for label in labels if label in onto], onto, shape))
    return functools.reduce(AND, parts) if parts else None


def free_projection(mask: Node | None, own: Labels, onto: Labels, shape: Shape) -> Node | None:
    """`projection` of the conditions for which that costs no pass."""
    conditions = [
        (core, labels)
        for core, labels in conditions_of(mask, own)
        if core.op is CONSTANT or set(labels) <= set(onto)
    ]
    return projection(conditions, onto, shape)


def followed_mask(derivative: Node) -> Node | None:
    """The part of its mask that a contraction pays to follow."""
    axes = range(derivative.ndim)
    conditions = [x for x in conditions_of(mask_of(derivative), axes) if x[0].op is not UNLESS]
    return projection(conditions, axes, derivative.shape)

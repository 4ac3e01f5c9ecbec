"""Going back through a loop without its masks, in the hope that they are not needed.

A mask only keeps a zero from meeting NaN or an infinity. So if the way back gives no NaN without
masks, it has given the right values, and sooner. Otherwise it runs again, with them.

What follows the loop may need the mask of a result too: `sqrt` before the loop must not make NaN of
a discarded entry. Only an entry that is exactly zero can be a structural one. So if a result has no
exact zero its mask is all true, and if it has any, a pass back computes the masks alone. That pass
is left out of the program unless something reads the mask.
"""

import functools
from collections.abc import Collection, Iterable, Sequence

from graphc import ir
from graphc.ir import Node
from graphc_runtime.dtypes import BOOL, INT64


def speculated(hoped: Sequence[Node], careful: Sequence[Node], own: Collection[Node]) -> list[Node]:
    """The `careful` derivatives. The nodes that are their `own` run only if they are needed."""
    has_nan = _anywhere(ir.NOT_EQUAL(y, y) for y in hoped)
    found = []
    for value, exact in zip(ir.switch(has_nan, [hoped, careful], made=own), careful, strict=True):
        y = ir.SURROGATE(value, exact)  # a further derivative is taken of the careful one
        if mask := ir.mask_of(exact):  # which is true wherever the value is not zero
            branches = [[ir.full(True, BOOL, y.shape)], [mask]]
            y = ir.WITH_MASK(y, *ir.switch(_anywhere([ir.equals(value, 0)]), branches, made=own))
        found.append(y)
    return found


def _anywhere(conditions: Iterable[Node]) -> Node:
    """An index of 1 or 0, which a whole batch will share."""
    holds = functools.reduce(ir.OR, (ir.ANY(x, range(x.ndim)) for x in conditions))
    return ir.cast(ir.IN_ANY_INSTANCE(holds), INT64)

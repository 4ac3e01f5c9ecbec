"""What elementwise primitives have in common, and those that choose: logic, casts and selects."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.grids import Grid, mapped
from graphc.ir.node import Kind, Labels, MaybeNodes, Node, Operands, Primitive, Sizes
from graphc.ir.ops.layout import BROADCAST, broadcast, restrict, unbroadcast, varying_axes
from graphc.ir.ops.leaves import IOTA, full_like, parts, uniform_value, zeros_like
from graphc.ir.ops.pairs import COMPLEX
from graphc.ir.types import Axes, Type
from graphc_runtime.dtypes import BOOL, Data, DType, real_dtype
from graphc_runtime.errors import DTypeError
from graphc_runtime.sizes import Size

FUNCTION_COST = 25  # of a typical inline function


class Elementwise(Primitive):
    """A function of `arity` numbers of one dtype, with no derivative unless a subclass gives one.

    Keywords set the facts below, or those of any primitive.
    """

    drops_axes = True
    kind: Kind | None = Kind.MAP
    # C, with `{0}`, `{1}` for operands, `{v}` for their vector type, and parameters by name. By
    # default, a call of the template with the primitive's name.
    spelling = ""
    kinds = "f"  # of the dtypes that it takes
    result: DType | None = None  # if it is not the operands' dtype
    cost = 1  # a rough count of instructions
    commutes = False
    identity: Callable[..., Node | None] | None = None  # gives a simpler node, from the operands
    singular = saturating = False  # what `is_singular` and `saturates` answer
    grows = bounded = False  # at least as fast as a power; or it is never infinite
    is_norm = False  # it has a kink at zero, where its slope is taken as 0
    prefers = 0  # 1 if it is the larger of its operands, or of its one and 0; -1 if the smaller

    def __init__(
        self, name: str, meaning: Callable[..., Any], arity: int = 1, **facts: Any
    ) -> None:
        assert all(hasattr(self, fact) for fact in facts), facts
        vars(self).update(facts)
        super().__init__(name)
        self.meaning, self.arity = meaning, arity
        arguments = ", ".join(f"{{{position}}}" for position in range(arity))
        self.spelling = self.spelling or f"{name}_{{v}}({arguments})"

    def takes(self, dtype: DType) -> bool:
        return dtype.kind in self.kinds or (dtype.kind == "u" and "i" in self.kinds)

    def apply(self, operands: Operands, params: Any) -> Node:
        if self.commutes and operands[1].sort_key < operands[0].sort_key:
            operands = operands[::-1]
        return super().apply(operands, params)

    def infer(self, operands: Operands, params: Any) -> Type:
        first = operands[0]
        assert self.takes(first.dtype), (self, operands)
        for other in operands[1:]:
            assert other.dtype == first.dtype and other.shape == first.shape, (self, operands)
        return self.result or first.dtype, first.shape

    def simplify(self, node: Node) -> Node | None:
        same = self.identity(*node.operands) if self.identity else None
        for x in node.operands:
            if same is not None or x.op is not BROADCAST:
                return same
        axes = varying_axes(node.operands)
        if len(axes) == node.ndim:
            return None
        core = self.apply([restrict(x, axes) for x in node.operands], node.params)
        return broadcast(core, node.shape, axes)

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        return self.meaning(*values, *node.params)

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        return super().tangent(node, tangents) if self.linear else None

    def differentiable_operands(self, node: Node) -> list[Node]:
        return super().differentiable_operands(node) if self.linear else []

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params)

    def is_singular(self, node: Node) -> bool:
        return self.singular and node.dtype.kind == "f"

    def saturates(self, node: Node) -> bool:
        return self.saturating

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        return [range(node.ndim)] * (len(node.operands) + 1)

    def unroll(self, node: Node, operands: list[Grid], axes: Axes) -> Grid | None:
        pieces = (x.pieces for x in operands)
        return Grid(mapped(lambda *each: self.apply(each, node.params), *pieces), axes)

    def cost_of(self, node: Node) -> int:
        return self.cost * max(1, len(node.operands) - 1)


class Cast(Elementwise):
    class Params(NamedTuple):
        dtype: DType

    linear = True

    def infer(self, operands: Operands, params: Any) -> Type:
        return params.dtype, operands[0].shape

    def simplify(self, node: Node) -> Node | None:
        return node.operands[0] if node.dtype == node.operands[0].dtype else super().simplify(node)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        return cast(cotangent, node.operands[0].dtype)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        return masks[0] if masks else None


class Select(Elementwise):
    linear = moves_elements = True

    def infer(self, operands: Operands, params: Any) -> Type:
        assert operands[0].dtype == BOOL and operands[0].shape == operands[1].shape
        return super().infer(operands[1:], params)

    def simplify(self, node: Node) -> Node | None:
        condition, yes, no = node.operands
        known = uniform_value(condition)
        if known is not None or yes is no:
            return yes if known else no
        if condition.op is NOT:
            return SELECT(condition.operands[0], no, yes)
        if yes.op is SELECT and yes.operands[0] is condition:
            return SELECT(condition, yes.operands[1], no)
        if no.op is SELECT and no.operands[0] is condition:
            return SELECT(condition, yes, no.operands[2])
        return super().simplify(node)

    def transpose(self, node: Node, cotangent: Node, position: int) -> Node:
        condition = node.operands[0]
        return keep(condition if position == 1 else NOT(condition), cotangent)

    def mask(self, node: Node, masks: MaybeNodes) -> Node | None:
        condition, (yes, no) = node.operands[0], masks
        if yes is no:
            return yes
        sides = (condition, yes), (NOT(condition), no)
        return OR(*(AND(side, mask) if mask else side for side, mask in sides))


def inverse_of(name: str) -> Callable[[Node], Node | None]:
    return lambda x: x.operands[0] if x.op.name == name else None


def _absorbing(absorbs: bool) -> Callable[[Node, Node], Node | None]:
    """The identities of `or`, which True absorbs, or of `and`, which False does."""

    def identity(a: Node, b: Node) -> Node | None:
        for x, other in ((a, b), (b, a)):
            if x.dtype == BOOL and uniform_value(x) is not None:
                return x if uniform_value(x) == absorbs else other
            if x.op is NOT and x.dtype == BOOL and x.operands[0] is other:
                return full_like(x, absorbs)
            if absorbs and other.op is AND and x in other.operands:
                return x
        if absorbs and a.op is AND and b.op is AND and a is not b:
            # Factored, a condition that all of a sum's terms share stays plain to see.
            for shared in (x for x in a.operands if x in b.operands):
                left, right = (x.operands[x.operands[0] is shared] for x in (a, b))
                if left.op is not AND:
                    return AND(shared, OR(left, right))
        return a if a is b else None

    return identity


def _boolean_again(a: Node, b: Node) -> Node | None:
    """Of a boolean that was made a number, whether it equals 1, or 0."""
    for x, number in ((a, uniform_value(b)), (b, uniform_value(a))):
        if x.op is CAST and x.operands[0].dtype == BOOL and number in (0, 1):
            return x.operands[0] if number else NOT(x.operands[0])
    return None


def _comparison(name: str, symbol: str, commutes: bool = False, **facts: Any) -> Elementwise:
    facts |= {"spelling": f"{{0}} {symbol} {{1}}", "commutes": commutes}
    facts["unsigned"] = "wraps" if commutes else "compares"
    return Elementwise(name, getattr(np, name), 2, kinds="if", result=BOOL, **facts)


def _bitwise(name: str, symbol: str, **facts: Any) -> Elementwise:
    facts |= {"spelling": f"{{0}} {symbol} {{1}}", "commutes": True, "unsigned": "wraps"}
    return Elementwise(name, getattr(np, name), 2, kinds="bi", **facts)


CAST = Cast("cast", lambda x, dtype: x.astype(dtype), kinds="bif")
SELECT = Select("select", np.where, 3, kinds="bif")
LESS = _comparison("less", "<")
LESS_EQUAL = _comparison("less_equal", "<=")
EQUAL = _comparison("equal", "==", commutes=True, identity=_boolean_again)
NOT_EQUAL = _comparison("not_equal", "!=", commutes=True)
AND = _bitwise("bitwise_and", "&", identity=_absorbing(False))
OR = _bitwise("bitwise_or", "|", identity=_absorbing(True))
XOR = _bitwise("bitwise_xor", "^")
NOT = Elementwise(
    "invert",
    np.invert,
    spelling="~{0}",
    kinds="bi",
    unsigned="wraps",
    identity=inverse_of("invert"),
)
# `not`, for the far side of a kink. Matrix products do not pay to follow such a mask.
UNLESS = Elementwise("unless", np.invert, spelling="~{0}", kinds="b")


def cast(x: Node, dtype: DType) -> Node:
    if dtype.kind == "c":
        return COMPLEX(*(CAST(part, dtype=real_dtype(dtype)) for part in parts(x)))
    if x.op is COMPLEX and dtype != BOOL:
        raise DTypeError(
            f"cast: {x.type} would lose its imaginary part as {dtype}; take `.real` or `abs` "
            "first, or make the other array complex."
        )
    return NOT_EQUAL(x, zeros_like(x)) if x.op is COMPLEX else CAST(x, dtype=dtype)


def keep(condition: Node, x: Node) -> Node:
    """`x` where the condition holds; elsewhere it is discarded."""
    return SELECT(condition, x, zeros_like(x))


def equals(x: Node, number: float) -> Node:
    return EQUAL(x, full_like(x, number))


def identity_axes(mask: Node) -> tuple[int, ...]:
    """If a mask is true exactly where two of its indices are equal, those two axes."""
    core, axes = unbroadcast(mask)
    if core.op is not EQUAL or core.ndim != 2 or core.shape[0] != core.shape[1]:
        return ()
    sides = [unbroadcast(x) for x in core.operands]
    return axes if all(x.op is IOTA for x, _ in sides) and sides[0][1] != sides[1][1] else ()

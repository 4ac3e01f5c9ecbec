"""The Fourier transforms that templates compute: short ones, whose prime factors are small.

Complex data are two real arrays, the *parts*. The name of a transform says which data it takes:

    fft     from two parts to two, each of n entries along the axis
    rfft    from n real entries to two parts of n // 2 + 1
    irfft   from those to n real entries

`fft` and `rfft` sum with exp(-2 pi i j k / n). `irfft` is the transpose of `rfft`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc.ir.node import MIXED, Labels, Node, Operands
from graphc.ir.ops.blockwise import Routine
from graphc.ir.types import Axes, TupleType, Type, other_axes, with_size
from graphc_runtime.sizes import Size, estimate, product


class Transform(Routine):
    """It works along one axis. All the others are a batch."""

    class Params(NamedTuple):
        axis: int
        n: Size
        norm: int = 0  # the result is divided by so many square roots of n
        # The ends of a half spectrum, at 0 and at n / 2, are their own mirror images. This says
        # whether the entries between them count twice, as they do in the whole spectrum.
        doubled: bool = False

    block_axes = 1

    @property
    def is_real(self) -> bool:
        return self.name in ("rfft", "irfft")

    def infer(self, operands: Operands, params: Any) -> Type:
        x, half = operands[0], params.n // 2 + 1
        assert x.dtype.kind == "f"
        assert x.shape[params.axis] == (half if self.name == "irfft" else params.n)
        shape = with_size(x.shape, params.axis, half if self.name == "rfft" else params.n)
        part = x.dtype, shape
        return part if self.name == "irfft" else TupleType((part, part), shape)

    def batch_axes(self, node: Node) -> int:
        return int(node.params.axis)

    def independent_axes(self, node: Node) -> Axes:
        return other_axes(node.ndim, [node.params.axis])

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        labels = [MIXED if axis == node.params.axis else axis for axis in range(node.ndim)]
        return [labels] * (len(node.operands) + 1)

    def simplify(self, node: Node) -> Node | None:
        return None

    def is_singular(self, node: Node) -> bool:
        return False

    def operations(self, node: Node) -> Size:
        entries = product(with_size(node.shape, node.params.axis, node.params.n))
        return entries * round(5 * math.log2(estimate(node.params.n)) / (1 + self.is_real))

    def cost_of(self, node: Node) -> int:
        return (4 * estimate(node.params.n).bit_length() + 4) // (1 + self.is_real)


class ShortTransform(Transform):
    """Its last operand is the table of the n-th roots of unity. The parts are read by strides."""

    is_listed = folds = False
    is_strided = True

    def axis_labels(self, node: Node) -> Sequence[Labels]:
        *parts, _, own = super().axis_labels(node)
        return [*parts, [MIXED, MIXED], own]

    def arguments(self, node: Node) -> dict[str, Size]:
        own = {"doubled": int(node.params.doubled)} if self.is_real else {}
        return {"norm": node.params.norm, **own}

    def complex_length(self, node: Node) -> Size:
        """Real data of even length are transformed as half as many complex numbers."""
        n: Size = node.params.n
        return n // 2 if self.is_real and n == n // 2 * 2 else n


SHORT = {name: ShortTransform(name) for name in ("fft", "rfft", "irfft")}
# Of as many leading entries as the largest power of two up to n. The other results are zero.
LEADING_FFT = ShortTransform("leading_fft")

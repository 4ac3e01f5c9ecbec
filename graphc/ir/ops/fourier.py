"""Fourier transforms of any length along one axis. `short_fourier.py` says what each one takes.

Each is linear, and its transpose is one of them again.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphc.ir.node import MaybeNodes, Node, Operands, Sizes
from graphc.ir.ops.blockwise import is_surely_true
from graphc.ir.ops.elementwise import AND, OR
from graphc.ir.ops.fourier_plans import between_ends, planned
from graphc.ir.ops.hints import WITH_MASK
from graphc.ir.ops.layout import broadcast, restrict, varying_axes
from graphc.ir.ops.leaves import full, is_zero, zeros_like
from graphc.ir.ops.masks import mask_of, whole_mask
from graphc.ir.ops.reductions import ANY
from graphc.ir.ops.short_fourier import Transform
from graphc.ir.ops.tuples import in_place_of, results
from graphc.ir.types import other_axes
from graphc_runtime.dtypes import Data
from graphc_runtime.signature import Assumption
from graphc_runtime.sizes import Size, resolve

_NORMS: Any = "backward", "ortho", "forward"  # NumPy's names for a forward transform's


class Fourier(Transform):
    # To be `linear` would also tell sparse derivatives that it only moves and adds elements.
    piecewise_linear = True

    def evaluate(self, node: Node, values: list[Data], sizes: Sizes) -> Any:
        axis, size, norm, doubled = node.params
        n = resolve(size, sizes)
        if self is FFT:
            y = np.fft.fft(_complex(*values), n, axis, _NORMS[norm])
            return y.real, y.imag
        if self is RFFT:
            y = np.fft.rfft(values[0], n, axis, _NORMS[norm])
            return _weighted(y.real, y.imag, axis, n, 1 + doubled)
        half = _complex(*_weighted(values[0], values[1], axis, n, (1 + doubled) / 2))
        return np.fft.irfft(half, n, axis, _NORMS[2 - norm])

    def simplify(self, node: Node) -> Node | None:
        """Do one copy of a repeated row."""
        if 0 in node.shape or all(map(is_zero, node.operands)):
            zeros = full(0, node.operands[0].dtype, node.shape)
            return in_place_of(node, [zeros, zeros])
        kept = sorted({node.params.axis, *varying_axes(node.operands)})
        if len(kept) == node.ndim:
            return None
        params = node.params._replace(axis=kept.index(node.params.axis))
        once = self.apply([restrict(x, kept) for x in node.operands], params)
        return in_place_of(node, [broadcast(y, node.shape, kept) for y in results(once)])

    def assumptions(self, node: Node) -> Iterable[Assumption]:
        n = node.params.n
        return [Assumption(n - 1, f"{self.name}: the length {n} must be at least 1")]

    def tangent(self, node: Node, tangents: MaybeNodes) -> Node | None:
        given = [t or zeros_like(x) for t, x in zip(tangents, node.operands, strict=True)]
        return in_place_of(node, self._of_derivatives(given, node.params))

    def cotangents(self, node: Node, cotangent: Node, positions: list[int]) -> dict[int, Node]:
        given, params = results(cotangent), node.params
        if self is FFT:
            found = self._of_derivatives(given[::-1], params)[::-1]
        elif self is RFFT:
            found = IRFFT._of_derivatives(given, params)
        else:  # it has discarded the imaginary parts of the ends
            re, im = RFFT._of_derivatives(given, params)
            found = [re, WITH_MASK(im, AND(whole_mask(im), between_ends(im, params)))]
        return {position: found[position] for position in positions}

    def _of_derivatives(self, parts: Operands, params: Any) -> list[Node]:
        """A row of which all is a structural zero stays one."""
        found, masks = results(self.apply(parts, params)), list(map(mask_of, parts))
        if not all(masks):
            return found
        reached = ANY(functools.reduce(OR, filter(None, masks)), [params.axis])
        if is_surely_true(reached):
            return found
        rows = broadcast(reached, found[0].shape, other_axes(found[0].ndim, [params.axis]))
        return [WITH_MASK(y, rows) for y in found]

    def batch(self, node: Node, operands: list[Node], size: Size) -> Node:
        return self.apply(operands, node.params._replace(axis=node.params.axis + 1))

    def arguments(self, node: Node) -> dict[str, Size]:
        return {}

    def legalise(self, node: Node) -> Node | None:
        return in_place_of(node, planned(self.name, list(node.operands), node.params))


FFT, RFFT, IRFFT = Fourier("fft"), Fourier("rfft"), Fourier("irfft")


def _complex(re: Data, im: Data) -> Data:
    z = re.astype(np.result_type(re, np.complex64))
    z.imag = im
    return z


def _weighted(re: Data, im: Data, axis: int, n: int, weight: float) -> tuple[Data, Data]:
    """A half spectrum with real ends, and the entries between them times a weight."""
    inside = (*[slice(None)] * axis, slice(1, (n + 1) // 2))
    parts = re.copy(), np.zeros_like(im)
    parts[0][inside], parts[1][inside] = weight * re[inside], weight * im[inside]
    return parts

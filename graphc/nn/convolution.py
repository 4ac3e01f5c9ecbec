"""Convolutions and pools, on arrays of the shape `(batch, *space, channels)`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.functions.decorators import from_operations
from graphc.ir import Node
from graphc.tracing import Array, to_node
from graphc.tracing.operands import promote_arrays
from graphc_runtime.errors import ArgumentError, OptionError, ShapeError
from graphc_runtime.sizes import Size


class Slide(NamedTuple):
    """How a window moves along one axis."""

    taps: Size
    stride: int
    padding: tuple[int, int] | None  # None for "same"
    dilation: int


@from_operations
def conv(x: Any, weight: Any, stride: Any = 1, padding: Any = "same", dilation: Any = 1) -> Any:
    """`x`, of `(batch, *space, c_in)`, with a `weight` of `(*window, c_in, c_out)`, not flipped."""
    image, kernel = promote_arrays([x, weight], "conv")
    rank = _rank("conv", image)
    if kernel.ndim != image.ndim or kernel.shape[-2] != image.shape[-1] or 0 in kernel.shape[:rank]:
        form = f"a window of {rank} sizes, {image.shape[-1]} channels in, and channels out"
        raise ShapeError(
            f"conv: expected a weight with {form} for x of {image.type}, got {kernel.type}."
        )
    slides = to_slides("conv", kernel.shape[:rank], stride, padding, dilation)
    labels = range(2 * rank + 2)
    result, taps = [0, *labels[1:-1:2], -1], labels[2:-1:2]
    patches = _patches("conv", image, slides, 0)
    return Array(ir.contract(patches, labels, kernel, [*taps, labels[-1], -1], result))


@from_operations
def avg_pool(x: Any, window: Any, stride: Any = None, padding: Any = "valid") -> Any:
    """The mean of each window, with any padding as zeros. `stride` defaults to `window`."""
    patches = _pooled("avg_pool", to_node(x, "avg_pool"), window, stride, padding, 0)
    return Array(patches).mean(tuple(range(2, patches.ndim - 1, 2)))


@from_operations
def max_pool(x: Any, window: Any, stride: Any = None, padding: Any = "valid") -> Any:
    """The maximum of each window, without any padding. `stride` defaults to `window`."""
    image = to_node(x, "max_pool")
    lowest = False if image.dtype == bool else ir.MAX.start(image.dtype)
    patches = _pooled("max_pool", image, window, stride, padding, lowest)
    return Array(patches).max(tuple(range(2, patches.ndim - 1, 2)))


def to_slides(
    name: str, window: Sequence[Size], stride: Any, padding: Any, dilation: Any
) -> list[Slide]:
    rank = len(window)
    strides, dilations = (
        _counts(name, "stride", stride, rank),
        _counts(name, "dilation", dilation, rank),
    )
    return list(map(Slide, window, strides, _paddings(name, padding, rank), dilations))


def _rank(name: str, x: Node) -> int:
    if x.ndim < 3:
        raise ShapeError(
            f"{name}: expected x with the axes (batch, *space, channels), got {x.type}."
        )
    return x.ndim - 2


def _pooled(name: str, x: Node, window: Any, stride: Any, padding: Any, filler: Any) -> Node:
    sizes = _counts(name, "window", window, _rank(name, x))
    slides = to_slides(name, sizes, sizes if stride is None else stride, padding, 1)
    if any(max(slide.padding or [0]) >= size for slide, size in zip(slides, sizes, strict=True)):
        raise OptionError(
            f"{name}: expected padding smaller than the window {window}, got {padding}."
        )
    return _patches(name, x, slides, filler)


def _patches(name: str, x: Node, slides: list[Slide], filler: Any) -> Node:
    """Each axis of space becomes two: the window's place, and its taps."""
    padded, given = x, ir.full(True, np.dtype(bool), x.shape)
    for axis, slide in enumerate(slides, 1):
        span = (slide.taps - 1) * slide.dilation + 1
        before, after = slide.padding or _same(name, x.shape[axis], span, slide.stride)
        length = before + x.shape[axis] + after
        if isinstance(length - span, int) and length - span < 0:  # type: ignore[operator]
            where = f"axis {axis} of x, {x.type}, with padding={(before, after)}"
            raise ShapeError(f"{name}: a window that spans {span} does not fit {where}.")
        padded, given = (ir.pad(y, axis, before, length) for y in (padded, given))
    if filler and padded is not x:
        padded = ir.SELECT(given, padded, ir.full_like(padded, filler))
    for axis, slide in reversed(list(enumerate(slides, 1))):
        padded = ir.windows(padded, axis, slide.taps, slide.stride, slide.dilation)
    return padded


def _same(name: str, length: Size, span: Size, stride: int) -> tuple[Size, Size]:
    """The padding that leaves a window for every `stride` elements. An odd one goes after."""
    total = ((length + stride - 1) // stride - 1) * stride + span - length
    if span == 1 or isinstance(total, int):
        total = max(total, 0) if isinstance(total, int) else 0
    elif isinstance(span, int) and span < stride:
        raise OptionError(
            f"{name}: on a named size, padding='same' needs a stride of at most {span}."
        )
    return total // 2, total - total // 2


def _is_count(value: Any, least: int) -> bool:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_integer and bool(value >= least)


def _each(value: Any, rank: int) -> list[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, tuple | list) else [value] * rank


def _counts(name: str, what: str, value: Any, rank: int) -> list[int]:
    counts = _each(value, rank)
    if len(counts) != rank or not all(_is_count(count, 1) for count in counts):
        expected = f"a positive integer as the {what}, or one for each of {rank} axes"
        raise ArgumentError(f"{name}: expected {expected}, got {value!r}.")
    return list(map(int, counts))


def _paddings(name: str, padding: Any, rank: int) -> list[tuple[int, int] | None]:
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        return [None if padding.lower() == "same" else (0, 0)] * rank
    each = _each(padding, rank)
    pairs = [each] if (rank, len(each)) == (1, 2) else [_each(own, 2) for own in each]
    if len(pairs) != rank or not all(
        len(x) == 2 and all(_is_count(n, 0) for n in x) for x in pairs
    ):
        expected = f"as padding 'same', 'valid', a count, or a list of {rank} counts or pairs"
        raise OptionError(f"{name}: expected {expected}, got {padding!r}.")
    return [(int(before), int(after)) for before, after in pairs]

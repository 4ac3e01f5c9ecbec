"""The memory plan: buffers whose lifetimes do not overlap share their bytes."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from graphc.loops.program import (
    Buffer,
    Choice,
    Invocation,
    Item,
    Kernel,
    LibraryCall,
    Space,
    buffers,
    functions,
    items,
)
from graphc_runtime.sizes import Size, product

LINE = 64  # buffers start on cache lines, which also aligns every vector


def plan_kernel(kernel: Kernel) -> None:
    """Place a kernel's scratch and partial buffers."""
    lasting = buffers(kernel.before)
    moments = [lasting, *(buffers([stage]) for stage in kernel.stages), lasting]
    scratch = _place([[b for b in used if b.space is Space.SCRATCH] for used in moments])
    # A product may read, and ignore, the rest of a vector past the end of its operand.
    kernel.scratch_bytes = scratch + (LINE if scratch != 0 else 0)
    partials = [b for join in kernel.joins for b in (join.partial, join.error) if b]
    kernel.partial_bytes = _place([partials])


def plan_temporaries(order: list[Item]) -> Size:
    """Place the buffers that pass between kernels, and give their bytes."""
    touched = functools.cache(_touched)  # a function's kernels come up at each of its calls
    moments = [[b for x in items([item]) for b in _used(x, touched)] for item in order]
    return _place([[b for b in used if b.space is Space.TEMPORARY] for used in moments])


def plan_pointers(order: list[Item], first: int) -> int:
    """Place the arrays of functions from `first` on, and count those places. Functions share them,
    unless one runs the other."""
    ends: dict[object, int] = {}
    for function in functions(order):
        start = max((ends[inner] for inner in functions(function.body)), default=0)
        for place, array in enumerate(function.arrays, first + start):
            array.place = place
        ends[function] = start + len(function.arrays)
    return max(ends.values(), default=0)


def _touched(kernel: Kernel) -> list[Buffer]:
    return [*buffers(kernel.all_stages), *(join.result for join in kernel.joins)]


def _used(item: Item, touched: Callable[[Kernel], list[Buffer]]) -> list[Buffer]:
    match item:
        case Kernel():
            return touched(item)
        case Invocation():
            return [access.buffer for access in item.arguments]
        case LibraryCall():
            return [access.buffer for access in item.arrays]
        case Choice():
            return [item.number]
    return []


def _place(moments: Sequence[Sequence[Buffer]]) -> Size:
    """Give an offset to each buffer. It lives from the first moment that lists it to the last."""
    last = {buffer: moment for moment, used in enumerate(moments) for buffer in used}
    free: dict[object, list[Size]] = defaultdict(list)
    placed: set[Buffer] = set()
    end: Size = 0
    for moment, used in enumerate(moments):
        for buffer in used:
            if buffer not in placed:
                placed.add(buffer)
                # The most recently freed is the likeliest to be in cache. Types never mix, so
                # that C's aliasing rules hold.
                if reusable := free[buffer.dtype, _bytes(buffer)]:
                    buffer.place = reusable.pop()
                else:
                    buffer.place, end = end, end + _bytes(buffer)
        for buffer in dict.fromkeys(used):
            if last[buffer] == moment:
                free[buffer.dtype, _bytes(buffer)].append(buffer.place)
    return end


def _bytes(buffer: Buffer) -> Size:
    lines = (product(buffer.shape) * buffer.dtype.itemsize + LINE - 1) // LINE
    # Arrays a multiple of 1 KiB apart would compete for the same few sets of the cache.
    return (lines + (isinstance(lines, int) and lines > 0 and lines % 16 == 0)) * LINE

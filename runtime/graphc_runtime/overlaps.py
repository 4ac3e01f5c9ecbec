"""Whether arguments share memory. A compiled function would not see a write to one in the other."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphc_runtime.cuda.arguments import on_device
from graphc_runtime.errors import ArgumentError

_HARDEST = 100_000  # steps of NumPy's search for an element that two arrays share
_FEW = 16  # pairs are compared one by one
_SCALARS = (float, int, np.generic)


def require_apart(written: Sequence[int], arrays: Sequence[Any], names: Sequence[str]) -> None:
    """Raise if an array at one of the `written` places overlaps any other."""
    is_few = len(written) * len(arrays) <= _FEW
    pairs = itertools.product(written, range(len(arrays))) if is_few else _near(written, arrays)
    for i, j in pairs:
        if i != j and overlap(arrays[i], arrays[j]):
            raise overlap_error("call", names[i], names[j])


def overlap_error(name: str, written: str, other: str) -> ArgumentError:
    return ArgumentError(
        f"{name}: expected {written}, which the function writes to, to share no memory, "
        f"but it overlaps {other}. Pass a `.copy()` of one."
    )


def overlap(a: Any, b: Any) -> bool:
    """Whether a write to one array may show in the other."""
    if type(a) is np.ndarray is type(b):
        if a.base is None and b.base is None:
            return a is b
        try:
            return bool(np.shares_memory(a, b, _HARDEST))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True
    if isinstance(a, _SCALARS) or isinstance(b, _SCALARS):
        return False
    first, second = _on_device(a), _on_device(b)
    if first is None and second is None:
        return overlap(np.asarray(a), np.asarray(b))
    if first is None or second is None:
        return False
    return max(first[0], second[0]) < min(first[1], second[1])


def _near(written: Sequence[int], arrays: Sequence[Any]) -> Iterable[tuple[int, int]]:
    """A written array and another whose addresses interleave, without trying every pair."""
    places = [i for i, x in enumerate(arrays) if not isinstance(x, _SCALARS)]
    owners = [x if (base := getattr(x, "base", None)) is None else base for x in arrays]
    if len({id(x) for x in owners if type(x) is np.ndarray and x.flags.owndata}) == len(places):
        return
    is_written, open_ones = set(written), list[tuple[int, int]]()
    for (start, stop), i in sorted((_bounds(arrays[i]), i) for i in places):
        open_ones = [(end, j) for end, j in open_ones if end > start]
        for _, j in open_ones:
            yield from (pair for pair in ((j, i), (i, j)) if pair[0] in is_written)
        open_ones.append((stop, i))


def _bounds(array: Any) -> tuple[int, int]:
    return _on_device(array) or np.lib.array_utils.byte_bounds(np.asarray(array))


def _on_device(array: Any) -> tuple[int, int] | None:
    """Where it starts and ends. Only contiguous arrays are taken from a device."""
    if (found := on_device(array, "call")) is None:
        return None
    return found.address, found.address + found.dtype.itemsize * math.prod(found.shape)

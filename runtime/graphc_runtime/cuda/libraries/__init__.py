"""NVIDIA's libraries: whether each is installed, and its calls, prepared for their sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from graphc_runtime.cuda.device import Device


class Prepared(NamedTuple):
    """`queue(stream, addresses, work)` queues the call, with its device current. `work` is the
    address of `work_bytes` bytes, aligned to 256, that are free again for the next command."""

    work_bytes: int
    can_be_captured: bool
    queue: Callable[[int, list[int], int], None]


_ROUTINES: dict[str, dict[str, Callable[..., Prepared]]] = {}  # of each library


def is_available(library: str) -> bool:
    return library in _ROUTINES


def prepare(device: Device, call: Any, numbers: list[int]) -> Prepared:
    """The device must be current, and no stream of this thread may be being captured. The result
    must outlive any graph that has captured it."""
    (routine,) = (x[call.routine] for x in _ROUTINES.values() if call.routine in x)
    return routine(device, call.dtype, *numbers)

"""What the simulated driver of this process is asked to do during a `with` block."""

import contextlib
import ctypes
from collections.abc import Iterator
from types import SimpleNamespace

from gpu_simulator.activation import is_simulated

FIELDS = (  # as in driver/counts.h
    *("kernels", "graph_launches", "graphs_made", "graphs_alive", "node_updates", "modules_alive"),
    *("waits", "pageable_bytes", "pinned_bytes", "overlaps"),
)


@contextlib.contextmanager
def counting() -> Iterator[SimpleNamespace | None]:
    """What it gives has each count's change, once the block has ended. On a card it gives None."""
    if not is_simulated():
        yield None
        return
    live = (ctypes.c_longlong * len(FIELDS)).in_dll(ctypes.CDLL("libcuda.so.1"), "simulator_counts")
    before, changes = list(live), SimpleNamespace()
    yield changes
    for name, old, new in zip(FIELDS, before, live, strict=True):
        setattr(changes, name, new - old)

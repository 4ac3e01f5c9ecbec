"""What a pass over a graph has while it runs: side tables, and a paused cycle collector.

Passes allocate many objects that last, and few cycles. Python's collector would take a third of the
time of a large compilation.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from graphc_runtime import progress

_tables: ContextVar[dict[str, dict[Any, Any]] | None] = ContextVar("tables", default=None)
_is_paused = False


@contextmanager
def as_a_pass(phase: str = "") -> Iterator[None]:
    """Passes that this one runs share its tables, and count toward its `phase` of compiling."""
    global _is_paused
    token = _tables.set({} if (tables := _tables.get()) is None else tables)
    pauses = gc.isenabled()  # else the user, an outer pass or another thread has paused it
    try:
        if pauses:
            _is_paused = True
            gc.disable()
        with progress.phase(phase) if phase and tables is None else nullcontext():
            yield
    finally:
        _tables.reset(token)
        if pauses:
            _resume()


def side_table(name: str) -> dict[Any, Any]:
    """What the running pass remembers under this name. Outside a pass it is always empty."""
    return {} if (tables := _tables.get()) is None else tables.setdefault(name, {})


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # the thread that paused it is not in the child

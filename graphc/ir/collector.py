"""Pausing Python's cycle collector, which would take a third of the time of a large compilation.

Passes allocate many objects that last, and few cycles.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    global _is_paused
    if not gc.isenabled():  # by the user, by an outer pass, or by another thread
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # the thread that paused it is not in the child

"""Whether a user's function is being traced, for each thread and each asynchronous task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# How many traces enclose the running code.
DEPTH: ContextVar[int] = ContextVar("depth", default=0)


def is_tracing() -> bool:
    return DEPTH.get() > 0


@contextmanager
def tracing() -> Iterator[None]:
    """Within this, graphc's functions give Arrays even for NumPy data."""
    token = DEPTH.set(DEPTH.get() + 1)
    try:
        yield
    finally:
        DEPTH.reset(token)

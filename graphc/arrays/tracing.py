"""Whether a user's function is being traced, for each thread and each asynchronous task."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphc_runtime.errors import TracingError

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
    except ValueError as error:
        # For `data[0] = x`, NumPy hides the error that names the fix behind one of its own.
        if type(error) is ValueError and isinstance(error.__cause__, TracingError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise
    finally:
        DEPTH.reset(token)

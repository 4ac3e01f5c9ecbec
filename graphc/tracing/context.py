"""Whether a user's function is being traced, for each thread and each asynchronous task."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from graphc import ir
from graphc_runtime.errors import TracingError

# How many traces enclose the running code.
DEPTH: ContextVar[int] = ContextVar("depth", default=0)
_MADE: ContextVar[list[weakref.ref[ir.Node]] | None] = ContextVar("made", default=None)
_COUNTED_EVERY = 2**14


def is_tracing() -> bool:
    return DEPTH.get() > 0


@contextmanager
def tracing() -> Iterator[None]:
    """Within this, graphc's functions give Arrays even for NumPy data."""
    outermost = None if DEPTH.get() else _MADE.set([])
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
        if outermost:
            _MADE.reset(outermost)


def count_node(node: ir.Node) -> None:
    """Refuse a trace as soon as the nodes that it still holds pass the limit."""
    if (made := _MADE.get()) is None:
        return
    made.append(weakref.ref(node))
    if len(made) % _COUNTED_EVERY == 0:
        alive = [each for reference in made if (each := reference())]
        ir.check_size(len({*alive, *(x for each in alive for x in each.operands)}))

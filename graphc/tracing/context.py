"""Whether a user's function is being traced, for each thread and each asynchronous task."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from graphc import ir
from graphc.simplify import TracedCall
from graphc_runtime.errors import TracingError

# How many traces enclose the running code.
DEPTH: ContextVar[int] = ContextVar("depth", default=0)
# A token for each of them, the outermost first.
SCOPES: ContextVar[tuple[object, ...]] = ContextVar("scopes", default=())
_COUNTED_EVERY = 2**14
# Whether the running code is the step of a loop.
IN_LOOP: ContextVar[bool] = ContextVar("in_loop", default=False)


@dataclass
class Trace:
    """The side tables of the outermost trace."""

    made: list[weakref.ref[ir.Node]] = field(default_factory=list)
    calls: list[TracedCall] = field(default_factory=list)  # of jitted functions, as they end
    originals: dict[int, int] = field(default_factory=dict)  # the earlier serials of rebuilt nodes

    def note_call(self, name: str, start: int) -> None:
        self.calls.append(TracedCall(DEPTH.get(), name, start, ir.next_serial()))


_TRACE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current_trace() -> Trace:
    """Outside a trace, one that nothing else sees."""
    return _TRACE.get() or Trace()


def is_tracing() -> bool:
    return DEPTH.get() > 0


@contextmanager
def tracing() -> Iterator[None]:
    """Within this, graphc's functions give Arrays even for NumPy data."""
    outermost = None if DEPTH.get() else _TRACE.set(Trace())
    token, scopes = DEPTH.set(DEPTH.get() + 1), SCOPES.set((*SCOPES.get(), object()))
    try:
        yield
    except ValueError as error:
        # For `data[0] = x`, NumPy hides the error that names the fix behind one of its own.
        if type(error) is ValueError and isinstance(error.__cause__, TracingError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise
    finally:
        DEPTH.reset(token)
        SCOPES.reset(scopes)
        if outermost:
            _TRACE.reset(outermost)


def count_node(node: ir.Node) -> None:
    """Refuse a trace as soon as the nodes that it still holds pass the limit."""
    if (trace := _TRACE.get()) is None:
        return
    (made := trace.made).append(weakref.ref(node))
    if len(made) % _COUNTED_EVERY == 0:
        alive = [each for reference in made if (each := reference())]
        ir.check_size(len({*alive, *(x for each in alive for x in each.operands)}))

"""Bringing a refusal to the user: it names the function that failed, and no handler hides it.

Deep inside NumPy or SciPy, an Array can only say that it has no value. The traceback shows what
was called, and also who caught the error.
"""

import importlib
import itertools
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType

from graphc.interception.reach import is_users
from graphc.tracing.array import NoLength
from graphc.tracing.operands import holds_array
from graphc.tracing.registry import FUNCTIONS, has
from graphc.tracing.unsupported import Untraceable, advice
from graphc_runtime.errors import RAISED, GraphcError, Origin, TracingError, UnsupportedError

_NAMESAKES = ("special", "linalg", "stats", "signal", "fft")


@contextmanager
def naming_the_callee(spelling: str | None = None) -> Iterator[None]:
    """With a `spelling`, around a call of that function with an Array."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Untraceable) or (named := _named(error, spelling)) is None:
            raise
        raise named.with_traceback(error.__traceback__) from None


@contextmanager
def keeping_refusals() -> Iterator[None]:
    """`except Exception: return inf` is meant for bad values. It must not become the program."""
    token = RAISED.set(raised := list[GraphcError]())
    try:
        yield
    finally:
        RAISED.reset(token)
    for error in filter(_was_hidden, raised):
        error.add_note("The traced function caught this error, which NumPy would not have raised.")
        raise error


def _was_hidden(error: GraphcError) -> bool:
    """Whether the user's code caught a refusal without naming its kind, as duck typing would."""
    is_refusal = isinstance(error, TracingError | UnsupportedError)
    if not is_refusal or isinstance(error, NoLength) or error.__traceback__ is None:
        return False
    catcher = error.__traceback__.tb_frame
    kinds = {kind.__name__ for kind in type(error).__mro__ if not issubclass(Exception, kind)}
    return is_users(catcher.f_globals.get("__name__")) and kinds.isdisjoint(catcher.f_code.co_names)


def _named(error: Exception, spelling: str | None) -> Untraceable | None:
    steps = list(traceback.walk_tb(error.__traceback__))
    users = [i for i, (frame, _) in enumerate(steps) if is_users(frame.f_globals.get("__name__"))]
    frames = _foreign([frame for frame, _ in steps[users[-1] + 1 if users else 0 :]])
    if users and spelling:  # it has called the user back
        return None
    is_refusal = any(isinstance(x, TracingError | UnsupportedError) for x in _causes(error))
    was_given = any(holds_array([*frame.f_locals.values()]) for frame in frames)
    if not (frames or spelling) or not (is_refusal or (was_given and _is_foreign(error))):
        return None
    spelling = spelling or _spelling(frames)
    if spelling.startswith("builtins.") or has(spelling.removeprefix("numpy.")):
        return None  # graphc's own error says more
    frame, line = steps[users[-1]] if users else (None, 0)
    origin = frame and Origin(frame.f_code.co_filename, line, frame.f_code.co_name)
    return Untraceable(f"{spelling}: {_advice(spelling)}.", origin)


def _is_foreign(error: Exception) -> bool:
    return not isinstance(error, GraphcError | MemoryError | Warning)


def _advice(spelling: str) -> str:
    package, module, *_, name = [*spelling.split("."), "", spelling.rpartition(".")[2]]
    if package != "scipy" or module not in _NAMESAKES:
        return advice(spelling, FUNCTIONS)
    names = getattr(importlib.import_module(f"graphc.{module}"), "__all__", ())
    if name in names:
        return f"graphc has not seen how it was reached; call it as `{spelling}`"
    return advice(spelling, names, f"gc.{module}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _foreign(frames: list[FrameType]) -> list[FrameType]:
    """The frames of NumPy and SciPy, if the user's call went to one of them, and not to graphc."""
    modules = ((frame, str(frame.f_globals.get("__name__"))) for frame in frames)
    passing = ("graphc.interception", "graphc.api", "graphc.tracing.buffers", "contextlib")
    rest = [(frame, name) for frame, name in modules if not name.startswith(passing)]
    rest = [] if rest and rest[0][1] == "numpy.lib.mixins" else rest  # the operators of a Masked
    found = itertools.takewhile(lambda x: x[1].startswith(("numpy", "scipy")), rest)
    return [frame for frame, _ in found]


def _spelling(frames: list[FrameType]) -> str:
    """The public name of the first function that is not a decorator's wrapper."""
    frame = next((x for x in frames if "<locals>" not in x.f_code.co_qualname), None)
    if frame is None:
        frame = frames[0]
        wrapped = (x for x in frame.f_locals.values() if isinstance(x, FunctionType))
        if function := next(wrapped, None):
            return _public(function.__module__, function.__name__)
    module, name = frame.f_globals["__name__"], frame.f_code.co_name
    if "." in frame.f_code.co_qualname and "self" in frame.f_locals:
        kind = type(frame.f_locals["self"])
        method = "" if name.startswith("_") else f".{name}"
        module, name = kind.__module__, kind.__name__ + method
    return _public(module, name)


def _public(module: str, name: str) -> str:
    parts = itertools.takewhile(lambda x: not x.startswith("_"), module.split("."))
    return ".".join([*parts, name]).replace("numpy.lib.", "numpy.")

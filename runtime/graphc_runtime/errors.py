"""The errors of graphc. Each is also the built-in kind that a NumPy user would catch.

A message reads: the operation, what it expected, what it got; then the user's line.
"""

import functools
import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

# fmt: off
__all__ = [
    "ArgumentError",
    "AxisError",
    "CompilerError",
    "ConvergenceError",
    "DTypeError",
    "DeviceError",
    "FormatError",
    "GraphcError",
    "IndexingError",
    "LimitError",
    "NaNError",
    "NotScalarError",
    "OptionError",
    "OutOfMemoryError",
    "PartError",
    "RangeError",
    "ShapeError",
    "TracingError",
    "TreeError",
    "UnsupportedError",
]
# fmt: on

_LIBRARIES = frozenset({"graphc", "graphc_runtime", "numpy", "scipy", "opt_einsum", "contextlib"})


class Origin(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    function: str
    rule: str = ""  # the operation, if what this locates is part of its derivative
    repeats: tuple["Origin", ...] = ()  # if several lines computed it, the latest of them
    saved_text: str | None = None  # in a saved function, whose file is not at hand

    @property
    def text(self) -> str:
        if self.saved_text is not None:
            return self.saved_text
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        place = f"at {os.path.basename(self.file)}:{self.line}, in {self.function}"
        return f"{place}:  {self.text}" if self.text else place


@functools.lru_cache(maxsize=1024)
def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


_pinned_line: ContextVar[Origin | None] = ContextVar("pinned_line", default=None)


@contextmanager
def on_behalf_of(line: Origin | None) -> Iterator[None]:
    """For work that a line of the user's has asked for, and that is done after it has run."""
    token = _pinned_line.set(line)
    try:
        yield
    finally:
        _pinned_line.reset(token)


def user_line() -> Origin | None:
    """The innermost line of the live stack that is not a library's."""
    if line := _pinned_line.get():
        return line
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not _is_library(str(frame.f_globals.get("__name__"))):
            return Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    return None


# While a function is traced: the errors so far, since its own handlers may hide them.
RAISED: ContextVar["list[GraphcError] | None"] = ContextVar("raised", default=None)


class GraphcError(Exception):
    """The base of every error that graphc raises."""

    def __init__(self, message: str, origin: Origin | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.origin = origin or user_line()
        if (raised := RAISED.get()) is not None:
            raised.append(self)

    def __str__(self) -> str:
        return f"{self.message}\n  {self.origin}" if self.origin else self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.origin)


class ShapeError(GraphcError, ValueError):
    """Shapes or sizes do not fit together."""


class AxisError(ShapeError, IndexError):
    """An array has no such axis."""


class NotScalarError(ShapeError, TypeError):
    """A gradient was asked of something other than one number."""


class RangeError(GraphcError, OverflowError, ValueError):
    """A number is outside what its dtype or the operation allows."""


class OptionError(GraphcError, ValueError):
    """An option, such as a target or a mode, has a value that does not exist."""


class DTypeError(GraphcError, TypeError):
    """A value has a dtype that cannot be used here."""


class TreeError(GraphcError, TypeError):
    """Nested containers do not have the expected structure."""


class PartError(GraphcError, AttributeError, KeyError):
    """A Components has no part of that name."""


class ArgumentError(GraphcError, TypeError):
    """A call has too many or too few arguments, or one of the wrong kind."""


class TracingError(GraphcError, TypeError):
    """Python asked for the value of an Array, which has none."""


class UnsupportedError(GraphcError, TypeError, NotImplementedError):
    """An operation that graphc does not have."""


class IndexingError(GraphcError, IndexError):
    """An index is out of range or of the wrong kind."""


class OutOfMemoryError(GraphcError, MemoryError):
    """A result or a workspace cannot be allocated."""


class LimitError(GraphcError, ValueError, MemoryError):
    """A graph would be too large to compile."""


class FormatError(GraphcError, ValueError):
    """A file is damaged, of another kind, or from a newer version."""


class NaNError(GraphcError, FloatingPointError):
    """A function that was compiled with `find_nan` gave a NaN."""


class ConvergenceError(GraphcError, ArithmeticError, ValueError):
    """A solver has not found a solution, or its derivative."""


class CompilerError(GraphcError, RuntimeError):
    """The system's compiler is missing, or failed."""


class DeviceError(GraphcError, RuntimeError):
    """A GPU, its driver or PyCUDA is missing, or failed."""

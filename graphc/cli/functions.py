"""From FILE.py:FUNCTION, shapes and an order to a `Compiled`."""

import argparse
import contextlib
import inspect
import math
import operator
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from graphc.api import graphs
from graphc.api.compilation import Compiled
from graphc.api.jit import Jitted, jit
from graphc.api.targets import Options
from graphc.api.transforms import hessian, jacobian
from graphc.report.formatting import counted, some
from graphc_runtime.dtypes import DTYPES
from graphc_runtime.errors import GraphcError, Origin

_MODULE = "__graphc_file__"  # not `__main__`, so that a script's own work is left undone
_DTYPES = sorted(dtype.name for dtype in DTYPES)
_MOST_ENTRIES = 2**40  # of a derivative of one number
_OURS = ("graphc", "graphc_runtime", "numpy", "scipy", "contextlib", "importlib")


class UserError(Exception):
    """A mistake of the user's, whose message needs no traceback."""


class Place(NamedTuple):
    file: str
    name: str


class Type(NamedTuple):
    shape: tuple[int | str, ...]
    dtype: str


def place(text: str) -> Place:
    file, _, name = text.rpartition(":")
    if not file or not all(part.isidentifier() for part in name.split(".")):
        raise argparse.ArgumentTypeError(f"expected something like model.py:loss, got {text!r}")
    return Place(file, name)


def shape(text: str) -> Type:
    """`n,3`, `float32[n,3]`, `(n, 3)` or a dtype alone, which is a scalar."""
    bare = f"{text}[]" if text in _DTYPES else text.strip()
    match = re.fullmatch(r"(\w*)\[(.*)\]", bare) or re.fullmatch(r"()\((.*)\)", bare)
    dtype, axes = (match[1] or "float64", match[2]) if match else ("float64", bare)
    if dtype not in _DTYPES:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(_DTYPES)}, got {dtype!r}")
    sizes = [size.strip() for size in axes.removesuffix(",").split(",")] if axes else []
    if not all(size.isidentifier() or re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"expected sizes or names, such as 3,4 or n,3 or 'float32[n,3]', got {text!r}"
        )
    return Type(tuple(size if size.isidentifier() else int(size) for size in sizes), dtype)


def compiled(options: argparse.Namespace) -> Compiled:
    (file, name), shapes = options.function, options.shapes
    if options.wrt is not None and not options.order:
        raise UserError("--wrt: there is no derivative to take; give an --order.")
    with contextlib.redirect_stdout(sys.stderr):  # what the file prints is not our output
        f = _attribute(_module(file), file, name)
        if isinstance(f, Compiled):
            if shapes or options.order or options.target:
                raise UserError(f"{name} is compiled already: give no shapes, order or target.")
            return f
        parameters = _parameters(f, name, len(shapes))
        position = 0 if options.wrt is None else _position(options.wrt, parameters)
        if options.order > 1 and shapes:
            _check_entries(shapes[position], options.order)
        with _reported(f"cannot compile {name}"):
            examples = [graphs.input("example", *each) for each in shapes]
            derivative = _derivative(f, options.order, position)
            asked = f._options if isinstance(f, Jitted) else Options("c")
            rounding = {"flush_subnormals": asked.flush_subnormals, "allow_tf32": asked.allow_tf32}
            jitted = jit(derivative, options.target or "c", (), (), **rounding)
            return jitted.compile(*examples)


def _module(file: str) -> types.ModuleType:
    text, module = Path(file).read_bytes(), types.ModuleType(_MODULE)
    module.__file__ = path = os.path.abspath(file)
    sys.modules[_MODULE], sys.argv = module, [file]
    sys.path.insert(0, os.path.dirname(path))
    with _reported(f"cannot run {file}"):
        exec(compile(text, path, "exec"), vars(module))
    return module


def _attribute(module: types.ModuleType, file: str, name: str) -> Any:
    try:
        f = operator.attrgetter(name)(module)
    except AttributeError:
        own = (x for x, f in vars(module).items() if getattr(f, "__module__", "") == _MODULE)
        known = some(list(own), 12)
        raise UserError(
            f"{file} has no function {name}.{f' It has {known}.' * bool(known)}"
        ) from None
    if not callable(f):
        raise UserError(f"{name}: expected a function, got a value of type {type(f).__name__}.")
    return f


def _parameters(f: Callable[..., Any], name: str, count: int) -> list[str]:
    """The names of the arguments that this many shapes are for; empty ones if they have none."""
    try:
        signature = inspect.signature(f)
    except (TypeError, ValueError):  # some built-in functions do not say
        return [""] * count
    try:
        signature.bind(*range(count))
    except TypeError:
        listed = ", ".join(signature.parameters)
        raise UserError(
            f"{name}({listed}): expected a shape for each argument, got {counted(count, 'shape')}."
        ) from None
    named = [x.name for x in signature.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return [*named, *[""] * count][:count]


def _position(wrt: str, parameters: list[str]) -> int:
    for position, name in enumerate(parameters):
        if wrt and wrt in (name, str(position)):
            return position
    choices = ", ".join(name or str(position) for position, name in enumerate(parameters))
    raise UserError(f"--wrt: expected one of the arguments ({choices}), got {wrt!r}.")


def _check_entries(argument: Type, order: int) -> None:
    """Before deriving, which would take minutes to reach a limit. A named size counts as 2."""
    size = math.prod(2 if isinstance(size, str) else size for size in argument.shape)
    if size**order > _MOST_ENTRIES:
        raise UserError(
            f"--order: the derivative would have {size}^{order} entries or more, which no memory "
            "holds. For high derivatives along one direction, use `gc.taylor` in the file."
        )


def _derivative(f: Callable[..., Any], order: int, position: int) -> Callable[..., Any]:
    if order >= 2:
        f, order = hessian(f, position), order - 2
    for _ in range(order):
        f = jacobian(f, position)
    return f


@contextlib.contextmanager
def _reported(what: str) -> Iterator[None]:
    """Around the user's code, which may raise anything."""
    try:
        yield
    except SystemExit as error:
        advice = "Put a script's own work under `if __name__ == '__main__':`."
        raise UserError(f"{what}: it exits. {advice}") from error
    except Exception as error:
        message = error.message if isinstance(error, GraphcError) else str(error)
        line = f"\n  {origin}" if (origin := _last_line(error)) else ""
        raise UserError(f"{what}: {type(error).__name__}: {message}{line}") from error


def _last_line(error: Exception) -> Origin | None:
    """The innermost line of the user's through which the error passed."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _OURS:
            return Origin(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None

"""When a solver stops, and what becomes of its failure."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from graphc import ir
from graphc.tracing import Array, to_node
from graphc.tracing.operands import to_int
from graphc_runtime.errors import OptionError, ShapeError


class Failure(NamedTuple):
    """One way to fail. `{}` in the message stands for the figure."""

    has_happened: Any
    figure: Any
    message: str


@dataclass(frozen=True)
class Policy:
    """The solver's name, and its `on_failure`."""

    name: str
    on_failure: str

    def __post_init__(self) -> None:
        require_choice(self.name, "on_failure", self.on_failure, "raise", "nan")

    def verdict(self, like: Any, *failures: Failure) -> Any:
        """A factor for the results: 1, or NaN, which then reaches their derivatives too. The first
        of the failures that has happened is the one that is raised."""
        earlier = has_failed = Array(ir.constant(False))
        for has_happened, figure, message in failures:
            is_first, earlier = has_happened & ~earlier, has_happened | earlier
            if self.on_failure == "raise":
                text = f"{self.name}: {message}"
                is_first = Array(ir.check_convergence(is_first._node, to_node(figure, text), text))
            has_failed = has_failed | is_first
        return np.where(has_failed, np.nan, 1.0).astype(like.dtype)


def require_choice(name: str, option: str, value: Any, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise OptionError(f"{name}: expected {listed} as {option}, got {value!r}.")


def tolerance(name: str, value: Any, default: float, like: Any) -> Any:
    """A number that is not negative, and may be traced."""
    value = default if value is None else value
    if not isinstance(value, Array) and not (
        isinstance(value, Real | np.ndarray) and np.all(np.asarray(value) >= 0)
    ):
        raise OptionError(f"{name}: expected a number of 0 or more, got {value!r}.")
    node = ir.cast(to_node(value, name), like.dtype)
    if node.shape:
        raise ShapeError(f"{name}: expected one number, got {node.type}.")
    return Array(ir.STOP_GRADIENT(node) if node.operands or node.op is ir.VARIABLE else node)


def count(name: str, value: Any, default: Any) -> Any:
    """A positive integer."""
    if value is None:
        return default
    if (number := to_int(value, name)) < 1:
        raise OptionError(f"{name}: expected 1 or more, got {value!r}.")
    return number

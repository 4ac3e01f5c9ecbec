"""Update rules. They are pure functions of trees, so that a whole step compiles into one call."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.api.real_trees import flatten_reals
from graphc_runtime.errors import DTypeError, OptionError, ShapeError
from graphc_runtime.layouts import as_array, is_traced
from graphc_runtime.trees import Structure, flatten

# A number, or a function of how many steps have been taken, written with NumPy's functions.
Rate = Any
State = dict[str, Any]


@dataclass(frozen=True)
class SGD:
    """Gradient descent, with Polyak's momentum if that is not 0."""

    lr: Rate
    momentum: Any = 0.0

    def __post_init__(self) -> None:
        _check_options("SGD", self.lr, momentum=self.momentum)

    def init(self, params: Any) -> State:
        return _state(params, "SGD", *self._moments)

    def update(self, params: Any, grads: Any, state: State) -> tuple[Any, State]:
        """The parameters and the state after one step."""

        def rule(rate: Any, count: Any, x: Any, slope: Any, *velocity: Any) -> tuple[Any, ...]:
            velocity = tuple(self.momentum * v + slope for v in velocity)
            return x - _like(x, rate) * (velocity[0] if velocity else slope), *velocity

        return _update("SGD", rule, self.lr, params, grads, state, *self._moments)

    @property
    def _moments(self) -> list[str]:
        return ["velocity"] if is_traced(self.momentum) or self.momentum else []


@dataclass(frozen=True)
class Adam:
    """Adam, with the defaults of Kingma and Ba (2015)."""

    lr: Rate = 1e-3
    b1: Any = 0.9
    b2: Any = 0.999
    eps: Any = 1e-8

    def __post_init__(self) -> None:
        _check_options("Adam", self.lr, b1=self.b1, b2=self.b2, eps=self.eps)

    def init(self, params: Any) -> State:
        return _state(params, "Adam", "mean", "square")

    def update(self, params: Any, grads: Any, state: State) -> tuple[Any, State]:
        """The parameters and the state after one step."""

        def rule(rate: Any, count: Any, x: Any, slope: Any, mean: Any, square: Any) -> Any:
            mean = self.b1 * mean + (1 - self.b1) * slope
            square = self.b2 * square + (1 - self.b2) * slope**2
            root = np.sqrt(square * _like(x, _unbiasing(self.b2, count)))
            spread = np.where(square == 0, 0, root) + self.eps  # or the step's slope is NaN there
            return x - _like(x, rate * _unbiasing(self.b1, count)) * mean / spread, mean, square

        return _update("Adam", rule, self.lr, params, grads, state, "mean", "square")


def _unbiasing(decay: Any, count: Any) -> Any:
    """1 / (1 - decay**count), which makes up for a running mean's start at zero."""
    if is_traced(decay):
        return 1 / (1 - decay**count)
    return -1 / np.expm1(count * math.log(decay)) if decay else 1.0


def _like(x: Any, number: Any) -> Any:
    return as_array(number, "lr").astype(x.dtype)


def _widened(x: Any) -> Any:
    """In float16, the square of a usual slope is 0, and so is Adam's `eps`."""
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


def _state(params: Any, name: str, *moments: str) -> State:
    structure = flatten_reals(params)[1]
    wide = list(map(_widened, _arrays(structure, params, f"{name}: params")))
    zeros = {moment: structure.build(map(np.zeros_like, wide)) for moment in moments}
    return {"step": np.zeros((), np.int64), **zeros}


def _update(
    name: str,
    rule: Callable[..., Any],
    lr: Rate,
    params: Any,
    grads: Any,
    state: Any,
    *moments: str,
) -> tuple[Any, State]:
    """`rule(rate, count, x, slope, *moments)` gives the next `x` and moments, for each leaf."""
    structure = flatten_reals(params)[1]
    step, *trees = flatten(dict.fromkeys(["step", *moments], 0))[1].match(state, f"{name}: state")
    given = _arrays(structure, params, f"{name}: params")
    values = list(map(_widened, given))
    names = ["grads", *(f"state[{moment!r}]" for moment in moments)]
    pairs = zip([grads, *trees], names, strict=True)
    others = [_arrays(structure, tree, f"{name}: {path}", values) for tree, path in pairs]
    rate, count = lr(step) if callable(lr) else lr, step + 1
    if np.ndim(rate):
        raise ShapeError(f"{name}: expected one number as lr, got the shape {np.shape(rate)}.")
    rows = [rule(rate, count, *group) for group in zip(values, *others, strict=True)]
    rows = [
        [new.astype(x.dtype, copy=False), *(y.astype(wide.dtype, copy=False) for y in kept)]
        for x, wide, (new, *kept) in zip(given, values, rows, strict=True)
    ]
    new, *kept = (structure.build(row[k] for row in rows) for k in range(1 + len(moments)))
    return new, {"step": count, **dict(zip(moments, kept, strict=True))}


def _arrays(structure: Structure, tree: Any, name: str, like: list[Any] | None = None) -> list[Any]:
    paths = structure.paths(name)
    arrays = list(map(as_array, structure.match(tree, name), paths))
    for array, other, path in zip(arrays, like or arrays, paths, strict=True):
        if array.shape != other.shape:
            raise ShapeError(f"{path}: expected the shape {other.shape}, got {array.shape}.")
        if other.dtype.kind != "f":
            raise DTypeError(f"{path}: expected floats, got {other.dtype}.")
    return [x.astype(other.dtype) for x, other in zip(arrays, like or arrays, strict=True)]


def _check_options(name: str, lr: Rate, **fractions: Any) -> None:
    is_number = isinstance(lr, int | float | np.number)
    if not (0 <= lr < math.inf if is_number else callable(lr) or hasattr(lr, "dtype")):
        raise OptionError(
            f"{name}: expected a number of 0 or more or a function as lr, got {lr!r}."
        )
    for option, value in fractions.items():
        is_number = isinstance(value, int | float | np.number)
        if not (0 <= value < 1 if is_number else is_traced(value) and not value.ndim):
            raise OptionError(f"{name}: expected {option} from 0 to below 1, got {value!r}.")

"""What the optimisers share: the progress bar, the best parameters so far, the result."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from graphc.api.staging import scalar
from graphc.tracing import Array
from graphc_runtime.dtypes import Data
from graphc_runtime.errors import ArgumentError

Status = Literal["finished", "converged", "stopped", "failed", "infeasible", "interrupted", "nan"]


@dataclass(frozen=True)
class Result:
    """How a run ended. `loss` belongs to `params`, and `history` has the loss at each step."""

    params: Any = field(repr=False)
    loss: float
    status: Status
    message: str
    steps: int
    history: Data = field(repr=False)
    state: Any = field(repr=False)  # the optimiser's, to go on from; or SciPy's result
    seconds: dict[str, float] = field(repr=False)  # "compiling", "evaluating" and "total"


class Run:
    """The record of a run that is under way."""

    def __init__(self, name: str, start: Any, steps: int | None, progress: bool | None) -> None:
        from tqdm.auto import tqdm

        self.name, self.history = name, list[float]()
        self.best: tuple[float, Any] = (math.nan, start)  # one object, which Ctrl-C cannot tear
        self.seconds = {"compiling": 0.0, "evaluating": 0.0}
        self._began = time.perf_counter()
        disable = None if progress is None else not progress  # None: unless it goes to a terminal
        self._bar = tqdm(total=steps, desc=name, unit="step", disable=disable)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def timed(self, f: Any, *args: Any, kind: str = "evaluating") -> Any:
        began = time.perf_counter()
        result = f(*args)
        self.seconds[kind] += time.perf_counter() - began
        return result

    def offer(self, loss: float, point: Any) -> None:
        if not loss >= self.best[0]:
            self.best = loss, point

    def step(self, loss: float) -> None:
        self.history.append(loss)
        if self._bar.update():  # it has just been drawn, which happens ten times a second
            self._bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)

    def result(self, params: Any, loss: float, state: Any, status: Status, message: str) -> Result:
        if status == "nan":
            warnings.warn(f"{self.name}: {message}", RuntimeWarning, stacklevel=3)
        seconds = {**self.seconds, "total": time.perf_counter() - self._began}
        history = np.array(self.history)
        return Result(params, loss, status, message, len(history), history, state, seconds)


def as_tuple(args: Any) -> tuple[Any, ...]:
    """As in SciPy, anything but a tuple is one argument."""
    return args if type(args) is tuple else (args,)


def checked_loss(loss: Any, callback: Any, name: str) -> Callable[..., Any]:
    """The loss, whose faults are reported in the name of the loop, not of a transform inside it."""
    if not callable(loss):
        raise ArgumentError(f"{name}: expected a function as loss, got {type(loss).__name__}.")
    if not (callback is None or callable(callback)):
        raise ArgumentError(f"{name}: expected a function as callback, got {callback!r}.")
    return lambda *args: Array(scalar(loss(*args), f"{name}: loss"))

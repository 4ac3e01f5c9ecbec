"""`train`: a loop around one compiled step of an optimiser."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from graphc.api.jit import jit
from graphc.api.transforms import value_and_grad
from graphc.optim.runs import Result, Run, Status, as_tuple, checked_loss
from graphc_runtime.errors import ArgumentError


def train(
    loss: Callable[..., Any],
    params: Any,
    optimizer: Any,
    steps: int | None = None,
    args: Any = (),
    *,
    batches: Iterable[Any] | None = None,
    state: Any = None,
    callback: Callable[[int, Any, float], Any] | None = None,
    progress: bool | None = None,
    target: str = "c",
) -> Result:
    """Take `steps` steps on `loss(params, *args)`, or on `loss(params, *batch, *args)` for each of
    the `batches`, and give the last parameters.

    Ctrl-C gives those of the least loss instead, and a loss that is not finite the last good ones.
    `callback(step, params, loss)` may return True to stop. `state` resumes an earlier run.
    """
    steps, loss = _step_count(steps, batches), checked_loss(loss, callback, "train")
    if isinstance(optimizer, type) or not hasattr(optimizer, "update"):
        raise ArgumentError(f"train: expected an optimiser such as `Adam()`, got {optimizer!r}.")

    def advance(params: Any, state: Any, *data: Any) -> Any:
        value, grads = value_and_grad(loss)(params, *data)
        return value, *optimizer.update(params, grads, state)

    step, args = jit(advance, target), as_tuple(args)
    point = (params, optimizer.init(params) if state is None else state)
    good = (math.nan, point)
    status: Status = "finished"
    with Run("train", point, steps, progress) as run:
        try:
            for number, (data, is_final) in enumerate(_with_final(batches, steps)):
                kind = "evaluating" if number else "compiling"
                value, *after = run.timed(step, *point, *data, *args, kind=kind)
                if not math.isfinite(value := float(value)):
                    status, message = "nan", f"the loss is {value} at step {number}."
                    break
                good = (value, point)
                run.offer(*good)
                if is_final:
                    break
                run.step(value)
                if callback and callback(number, point[0], value):
                    status, message = "stopped", f"the callback stopped it at step {number}."
                    break
                point = tuple(after)
        except KeyboardInterrupt:
            status, message, good = "interrupted", "interrupted by Ctrl-C.", run.best
        if status == "finished":
            message = f"took {len(run.history)} steps."
        value, (params, state) = good
        return run.result(params, value, state, status, message)


def _step_count(steps: Any, batches: Any) -> int | None:
    if not (batches is None or isinstance(batches, Iterable) or hasattr(batches, "__getitem__")):
        raise ArgumentError(f"train: expected an iterable as batches, got {batches!r}.")
    if steps is None and batches is not None:
        return len(batches) if isinstance(batches, Sized) else None
    if not hasattr(steps, "__index__") or steps < 0:
        raise ArgumentError(f"train: expected a number of steps, or batches, got {steps!r}.")
    return int(steps)


def _with_final(batches: Iterable[Any] | None, steps: int | None) -> Iterator[tuple[Any, bool]]:
    """Each batch, and then the last one again, to find the loss of the final parameters."""
    data = () if batches is None else None
    for batch in itertools.islice(itertools.repeat(()) if batches is None else batches, steps):
        data = as_tuple(batch)
        yield data, False
    if data is not None:
        yield data, True

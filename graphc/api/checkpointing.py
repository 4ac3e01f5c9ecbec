"""`checkpoint`, by which users ask reverse mode to compute values again rather than keep them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from graphc import ir
from graphc.api import writes
from graphc.api.real_trees import flatten_reals
from graphc.api.staging import Function, wraps
from graphc.tracing import Array, is_tracing, is_weak
from graphc.tracing.context import IN_LOOP
from graphc_runtime.errors import OptionError

__all__ = ["checkpoint"]


@dataclass
class Asked:
    for_checkpoints: bool


_in_checkpoint = ContextVar("in_checkpoint", default=False)
_innermost_loop: ContextVar[Asked | None] = ContextVar("innermost_loop", default=None)


@contextmanager
def _having(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def tracing_a_loop() -> Iterator[Asked]:
    """Tells whether the loop is in a checkpointed function, or its step has called one."""
    asked = Asked(_in_checkpoint.get())
    with _having(IN_LOOP, True), _having(_innermost_loop, asked):
        yield asked


def checkpoint(
    fun: Function, *, prevent_cse: bool = True, policy: None = None, static_argnums: Any = ()
) -> Function:
    """`fun`, of which reverse mode keeps only the arguments, and computes the rest again.

    A loop in `fun`, or one whose step calls it, keeps checkpoints in place of its whole history.
    Arguments that are not Arrays are always static, so JAX's options change nothing.
    """
    if policy is not None:
        raise OptionError(f"checkpoint: expected None as the policy, got {policy!r}.")

    @wraps(fun, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if loop := _innermost_loop.get():  # whose way back computes each step again anyway
            loop.for_checkpoints = True
        with _having(_in_checkpoint, True):
            if loop or not is_tracing():
                return fun(*args, **kwargs)
            return _as_a_call(fun, args, kwargs)

    return checkpointed


def _as_a_call(fun: Function, args: Any, kwargs: Any) -> Any:
    """The derivative of a call computes the call's inner values again."""
    leaves, structure = flatten_reals((args, kwargs))
    values, sources = {}, {}
    for place, leaf in enumerate(leaves):
        if type(leaf) is Array and leaf.dtype.kind == "f":
            variable = ir.variable_like(leaf._node)
            leaves[place] = Array(variable, is_weak(leaf), is_array=True)
            values[variable], sources[id(leaves[place])] = leaf._node, leaf
    args, kwargs = structure.build(leaves)
    leaves, tree = flatten_reals(writes.call("checkpoint", fun, args, kwargs, sources))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Array)]
    name = getattr(fun, "__name__", "checkpoint")
    call = ir.outlined(name, [leaves[place]._node for place in places], values, is_checkpoint=True)
    for place, node in zip(places, ir.substitute(call, values), strict=True):
        leaves[place] = Array(node, is_weak(leaves[place]))
    return tree.build(leaves)

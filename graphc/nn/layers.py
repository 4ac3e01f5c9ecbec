"""Layers. Each is a fixed description: `init` draws its parameters, and a call takes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.decorators import from_operations
from graphc.nn.functions import checked_labels
from graphc.tracing import to_node
from graphc_runtime.dtypes import Data, DType, to_dtype, type_text
from graphc_runtime.errors import ArgumentError, DTypeError, GraphcError, ShapeError, TreeError
from graphc_runtime.layouts import as_array
from graphc_runtime.trees import Labelled, flatten


@dataclass(frozen=True, repr=False)
class Dense:
    """`activation(x @ weight + bias)`, with the features on the last axis of `x`."""

    n_in: int
    n_out: int
    activation: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        _check_counts(self, self.n_in, self.n_out)
        if not (self.activation is None or callable(self.activation)):
            got = f"got {self.activation!r}"
            raise ArgumentError(f"{self}: expected an activation such as `gc.tanh`, {got}.")

    def __repr__(self) -> str:
        name = getattr(self.activation, "__name__", self.activation)
        return f"Dense({self.n_in}, {self.n_out}{f', {name}' if name else ''})"

    def init(self, rng: Any, dtype: Any = np.float64) -> dict[str, Data]:
        """Glorot's uniform weights, drawn from a NumPy Generator, and a zero bias."""
        weight = _glorot(self, rng, (self.n_in, self.n_out), dtype)
        return {"weight": weight, "bias": np.zeros(self.n_out, weight.dtype)}

    def __call__(self, params: Any, x: Any) -> Any:
        weight, bias = _parameters(self, params, weight=(self.n_in, self.n_out), bias=(self.n_out,))
        y = np.matmul(_features(self, x, self.n_in), weight) + bias
        return self.activation(y) if self.activation else y


@dataclass(frozen=True, repr=False)
class Embedding:
    """A row of `weight` for each label."""

    count: int
    width: int

    def __post_init__(self) -> None:
        _check_counts(self, self.count, self.width)

    def __repr__(self) -> str:
        return f"Embedding({self.count}, {self.width})"

    def init(self, rng: Any, dtype: Any = np.float64) -> dict[str, Data]:
        """Glorot's uniform weights, drawn from a NumPy Generator."""
        return {"weight": _glorot(self, rng, (self.count, self.width), dtype)}

    def __call__(self, params: Any, x: Any, one_hot: bool | None = None) -> Any:
        """Integers are labels unless `one_hot` is set; anything else is one-hot rows."""
        (weight,) = _parameters(self, params, weight=(self.count, self.width))
        x = as_array(x, repr(self))
        if x.dtype.kind not in "iu" if one_hot is None else one_hot:
            return np.matmul(_features(self, x, self.count).astype(weight.dtype), weight)
        return _rows(weight, x, self.count, repr(self))


class Chain:
    """Layers in a row. A plain function may stand among them; its parameters are None."""

    def __init__(self, *layers: Any) -> None:
        for place, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise ArgumentError(
                    f"Chain: expected a layer or a function as argument {place}, got {layer!r}."
                )
        self.layers = layers

    def __repr__(self) -> str:
        return f"Chain({', '.join(getattr(x, '__name__', repr(x)) for x in self.layers)})"

    def init(self, rng: Any, dtype: Any = np.float64) -> list[Any]:
        """A list with the parameters of each layer."""
        rng = _generator(self, rng)
        return [x.init(rng, dtype) if hasattr(x, "init") else None for x in self.layers]

    def __call__(self, params: Any, x: Any) -> Any:
        is_list = isinstance(params, list | tuple)
        if not is_list or len(params) != len(self.layers):
            got = len(params) if is_list else type(params).__name__
            raise TreeError(f"{self}: expected a list of {len(self.layers)} parameters, got {got}.")
        for place, (layer, own) in enumerate(zip(self.layers, params, strict=True)):
            try:
                x = layer(own, x) if hasattr(layer, "init") else layer(x)
            except GraphcError as error:
                error.message = f"layer {place}: {error.message}"
                raise
        return x


@from_operations
def _rows(weight: Any, labels: Any, count: int, name: str) -> Any:
    return ir.gather(to_node(weight, name), [checked_labels(labels, count, name)._node])


def _features(layer: Any, x: Any, count: int) -> Any:
    x = as_array(x, repr(layer))
    if x.shape[-1:] != (count,):
        got = type_text(x.dtype, x.shape)
        raise ShapeError(f"{layer}: expected {count} features on the last axis, got {got}.")
    return x


def _parameters(layer: Any, params: Any, **shapes: tuple[int, ...]) -> list[Any]:
    structure, name = flatten(dict.fromkeys(shapes, 0))[1], f"{layer}: params"
    leaves = structure.match(params._split() if isinstance(params, Labelled) else params, name)
    arrays = list(map(as_array, leaves, structure.paths(name)))
    for array, shape, path in zip(arrays, shapes.values(), structure.paths(name), strict=True):
        if array.shape != shape:
            raise ShapeError(f"{path}: expected the shape {shape}, got {array.shape}.")
    return arrays


def _check_counts(layer: Any, *counts: Any) -> None:
    if not all(isinstance(count, int | np.integer) for count in counts):
        raise ArgumentError(f"{layer}: expected integers as sizes.")
    if min(counts) < 1:
        raise ShapeError(f"{layer}: expected sizes of 1 or more.")


def _generator(layer: Any, rng: Any) -> "np.random.Generator":
    if not (
        isinstance(rng, np.random.Generator) or (isinstance(rng, int | np.integer) and rng >= 0)
    ):
        raise ArgumentError(f"{layer}: expected a NumPy Generator or a seed, got {rng!r}.")
    return np.random.default_rng(rng)


def _glorot(layer: Any, rng: Any, shape: tuple[int, int], dtype: Any) -> Data:
    kind: DType = to_dtype(dtype, repr(layer))
    if kind.kind != "f":
        raise DTypeError(f"{layer}: expected float32 or float64 parameters, got {kind}.")
    limit = math.sqrt(6 / sum(shape))
    return _generator(layer, rng).uniform(-limit, limit, shape).astype(kind)

"""Layers. Each is a fixed description: `init` draws its parameters, and a call takes them."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from graphc import ir
from graphc.functions.decorators import from_operations
from graphc.nn.convolution import conv, to_slides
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
        _check_activation(self)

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
class Conv:
    """`activation(conv(x, weight) + bias)`. `window` has a size for each axis of space."""

    n_in: int
    n_out: int
    window: tuple[int, ...]
    activation: Callable[[Any], Any] | None = None
    _: KW_ONLY
    stride: Any = 1
    padding: Any = "same"
    dilation: Any = 1

    def __post_init__(self) -> None:
        if not isinstance(self.window, tuple | list) or not self.window:
            raise ArgumentError(f"{self}: expected a window with a size for each axis, as (3, 3).")
        object.__setattr__(self, "window", tuple(self.window))
        _check_counts(self, self.n_in, self.n_out, *self.window)
        _check_activation(self)
        to_slides(repr(self), self.window, self.stride, self.padding, self.dilation)

    def __repr__(self) -> str:
        name = getattr(self.activation, "__name__", self.activation)
        return f"Conv({self.n_in}, {self.n_out}, {self.window}{f', {name}' if name else ''})"

    def init(self, rng: Any, dtype: Any = np.float64) -> dict[str, Data]:
        """Glorot's uniform weights, drawn from a NumPy Generator, and a zero bias."""
        weight = _glorot(self, rng, (*self.window, self.n_in, self.n_out), dtype)
        return {"weight": weight, "bias": np.zeros(self.n_out, weight.dtype)}

    def __call__(self, params: Any, x: Any) -> Any:
        shape = *self.window, self.n_in, self.n_out
        weight, bias = _parameters(self, params, weight=shape, bias=(self.n_out,))
        x = _features(self, x, self.n_in)
        y = conv(x, weight, self.stride, self.padding, self.dilation) + bias
        return self.activation(y) if self.activation else y


@dataclass(frozen=True, repr=False)
class LayerNorm:
    """The features, on the last axis, with mean 0 and variance 1; times `scale`, plus `bias`."""

    features: int
    eps: float = 1e-5

    def __post_init__(self) -> None:
        _check_counts(self, self.features)
        if not (isinstance(self.eps, Real) and self.eps >= 0):
            raise ArgumentError(f"{self}: expected a number of 0 or more as eps, got {self.eps!r}.")

    def __repr__(self) -> str:
        return f"LayerNorm({self.features})"

    def init(self, rng: Any, dtype: Any = np.float64) -> dict[str, Data]:
        """Ones and zeros. Nothing is drawn."""
        ones = np.ones(self.features, _float_dtype(self, dtype))
        return {"scale": ones, "bias": np.zeros_like(ones)}

    def __call__(self, params: Any, x: Any) -> Any:
        scale, bias = _parameters(self, params, scale=(self.features,), bias=(self.features,))
        x = _features(self, x, self.features)
        dtype = np.result_type(x.dtype, 1.0)
        x = x.astype(np.promote_types(dtype, np.float32))  # a square soon overflows float16
        x = x - np.mean(x, -1, keepdims=True)
        spread = np.sqrt(np.mean(x * x, -1, keepdims=True) + float(self.eps))
        return (x * (1 / spread)).astype(dtype) * scale + bias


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


def _check_activation(layer: Any) -> None:
    if not (layer.activation is None or callable(layer.activation)):
        got = f"got {layer.activation!r}"
        raise ArgumentError(f"{layer}: expected an activation such as `gc.tanh`, {got}.")


def _generator(layer: Any, rng: Any) -> "np.random.Generator":
    if not (
        isinstance(rng, np.random.Generator) or (isinstance(rng, int | np.integer) and rng >= 0)
    ):
        raise ArgumentError(f"{layer}: expected a NumPy Generator or a seed, got {rng!r}.")
    return np.random.default_rng(rng)


def _float_dtype(layer: Any, dtype: Any) -> DType:
    kind: DType = to_dtype(dtype, repr(layer))
    if kind.kind != "f":
        raise DTypeError(f"{layer}: expected float32 or float64 parameters, got {kind}.")
    return kind


def _glorot(layer: Any, rng: Any, shape: tuple[int, ...], dtype: Any) -> Data:
    kind, limit = _float_dtype(layer, dtype), math.sqrt(6 / sum(shape[-2:]) / math.prod(shape[:-2]))
    return _generator(layer, rng).uniform(-limit, limit, shape).astype(kind)

"""Linear filters along one axis. A recursive one is a `scan`, and any other a convolution."""

from typing import Any

from graphc import ir
from graphc.api.control import scan
from graphc.functions.creation import zeros
from graphc.functions.decorators import from_operations
from graphc.functions.manipulation import atleast_1d, pad
from graphc.functions.shapes import broadcast_to, concatenate, moveaxis
from graphc.signal.convolution import convolve
from graphc.tracing import Array
from graphc.tracing.operands import promote_arrays, to_axis, to_int
from graphc_runtime.dtypes import FLOAT64
from graphc_runtime.errors import OptionError, ShapeError, UnsupportedError

EXTENSIONS = ("odd", "even", "constant", None)


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The y for which `sum(a[k] * y[n - k])` is `sum(b[k] * x[n - k])`. Given the first state
    `zi`, it also gives the last."""
    y, last = _lfilter(b, a, x, axis, zi)
    return y if zi is None else (y, last)


def lfilter_zi(b: Any, a: Any) -> Any:
    """The state in which `lfilter` stays while its input is 1."""
    return _lfilter_zi(b, a)


# fmt: off
def filtfilt(b: Any, a: Any, x: Any, axis: int = -1, padtype: str | None = "odd",
             padlen: int | None = None, method: str = "pad", irlen: Any = None) -> Any:
    """`lfilter` forward and then backward, so that it shifts no phase."""
    if method != "pad":
        raise UnsupportedError(f"filtfilt: graphc has only the method 'pad', got {method!r}.")
    if padtype not in EXTENSIONS:
        raise OptionError(f"filtfilt: expected a padtype in {EXTENSIONS}, got {padtype!r}.")
    return _filtfilt(b, a, x, axis, padtype, 0 if padtype is None else padlen)
# fmt: on


@from_operations
def _lfilter(b: Any, a: Any, x: Any, axis: int, zi: Any) -> Any:
    b, a, x, *given = _floats([b, a, x] if zi is None else [b, a, x, zi], "lfilter")
    is_recursive, axis = a.size != 1, to_axis(axis, x.ndim, "lfilter")
    (b, a), x = _normalised(b, a, "lfilter"), moveaxis(x, axis, 0)
    state = zeros((len(b) - 1, *x.shape[1:]), x.dtype)
    if given:
        state = _first_state(given[0], axis, state)
    b, a = (row.reshape(-1, *[1] * (x.ndim - 1)) for row in (b, a))
    y, last = _recursive(b, a, x, state) if is_recursive else _moving_sum(b, x, state)
    return ir.PACK(*(moveaxis(result, 0, axis)._node for result in (y, last)))


def _first_state(zi: Array, axis: int, state: Array) -> Any:
    expected = moveaxis(state, 0, axis)
    sizes = enumerate(zip(zi._shape, expected._shape, strict=False))
    if zi.ndim != state.ndim or any(n != m and (n != 1 or k == axis) for k, (n, m) in sizes):
        raise ShapeError(f"lfilter: expected zi of the shape {expected.shape}, got {zi!r}.")
    return broadcast_to(moveaxis(zi, axis, 0), state.shape)


def _recursive(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """The transposed direct form II."""

    def step(state: Any, value: Any) -> tuple[Any, Any]:
        y = state[0] + b[0] * value
        shifted = concatenate([state[1:], zeros(state[:1].shape, state.dtype)])
        return shifted + b[1:] * value - a[1:] * y, y

    last, y = scan(step, state, x)
    return y, last


def _moving_sum(b: Any, x: Any, state: Any) -> tuple[Any, Any]:
    full = convolve(x, b, method="direct") + concatenate([state, zeros(x.shape, x.dtype)])
    return full[: x.shape[0]], full[x.shape[0] :]


@from_operations
def _lfilter_zi(b: Any, a: Any) -> Any:
    b, a = _floats([b, a], "lfilter_zi")
    b, a = _normalised(b, a, "lfilter_zi")
    gain = b.sum() / a.sum()
    return (b - gain * a)[:0:-1].cumsum()[::-1]


@from_operations
def _filtfilt(b: Any, a: Any, x: Any, axis: int, padtype: str | None, padlen: Any) -> Any:
    b, a, x = _floats([b, a, x], "filtfilt")
    axis = to_axis(axis, x.ndim, "filtfilt")
    steady, x = lfilter_zi(b, a), moveaxis(x, axis, -1)
    width = 3 * (len(steady) + 1) if padlen is None else to_int(padlen, "filtfilt")
    if width < 0 or (isinstance(x.shape[-1], int) and x.shape[-1] <= width):
        raise ShapeError(f"filtfilt: expected more than padlen={width} samples, got {x!r}.")
    first, last = x[..., :1], x[..., -1:]
    before, after = x[..., 1 : width + 1][..., ::-1], x[..., -width - 1 : -1][..., ::-1]
    if padtype == "odd":
        before, after = 2 * first - before, 2 * last - after
    elif padtype == "constant":
        before, after = broadcast_to(first, before.shape), broadcast_to(last, after.shape)
    y = concatenate([before, x, after], -1)
    for _ in range(2):
        y = lfilter(b, a, y, zi=steady * y[..., :1])[0][..., ::-1]
    return moveaxis(y[..., width : width + x.shape[-1]], -1, axis)


def _floats(values: list[Any], name: str) -> list[Any]:
    nodes = promote_arrays(values, name)
    return [Array(x if x.dtype.kind in "fc" else ir.cast(x, FLOAT64)) for x in nodes]


def _normalised(b: Any, a: Any, name: str) -> tuple[Any, Any]:
    """With one length, and with `a[0]` equal to 1."""
    b, a = atleast_1d(b, a)
    if any(x.ndim != 1 or not isinstance(x.size, int) or not x.size for x in (b, a)):
        raise ShapeError(
            f"{name}: expected vectors of fixed size, not empty, as b and a, got {b!r} and {a!r}."
        )
    length = max(len(b), len(a))
    return pad(b / a[0], (0, length - len(b))), pad(a / a[0], (0, length - len(a)))

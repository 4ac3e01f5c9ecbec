"""SciPy's functions, called with SciPy's signatures. An option is followed or refused."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.adapters.numpy_functions import of_ufunc
from graphc.tracing import Array
from graphc.tracing.registry import has
from graphc_runtime.errors import ArgumentError, UnsupportedError

Function = Callable[..., Any]

_NAMESAKES = ("special", "linalg", "signal", "fft", "stats")  # modules that graphc has too
_OWN = {"linalg": "scipy_linalg", "signal": "filters", "fft": "cosines", "stats": "summaries"}
_OWN |= {"special": "scipy_special"}
_OWN |= {"integrate": "quadrature", "ndimage": "images", "spatial.distance": "distances"}
# What the older `scipy.fftpack` has with the same meaning. Its `rfft` and `idct` have others.
_AS_IN_FFT = {"fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "fftshift", "ifftshift", "dct"}
# These choose how SciPy computes, and leave the value alone.
_HINTS = {"check_finite", "workers", "plan", "lwork", "driver", "lapack_driver", "blocksize"}


def adapter(spelling: str, original: Any) -> Function | None:
    module, _, name = spelling.removeprefix("scipy.").rpartition(".")
    module = "fft" if module == "fftpack" and name in _AS_IN_FFT else module
    if module == "sparse":
        return functools.partial(_sparse_matmul, original)
    owners = [importlib.import_module(f"graphc.adapters.{_OWN[module]}")] if module in _OWN else []
    owners += [importlib.import_module(f"graphc.{module}")] if module in _NAMESAKES else []
    own = next((getattr(x, name) for x in owners if name in getattr(x, "__all__", ())), None)
    if isinstance(original, np.ufunc):
        return own or (functools.partial(of_ufunc, original) if has(name) else None)
    return own and functools.partial(_call, spelling, original, own)


def _sparse_matmul(original: Function, matrix: Any, other: Any) -> Any:
    return NotImplemented if isinstance(other, Array) else original(matrix, other)


_signature = functools.cache(inspect.signature)


def _call(spelling: str, original: Function, own: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What SciPy requires goes by position, and the options that are not defaults by name."""
    signature, known = _signature(original), _signature(own).parameters
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise ArgumentError(f"{spelling}: {error}.") from None
    required, options = [], dict[str, Any]()
    for name, value in given.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            options |= value
        elif parameter.default is parameter.empty:
            required.append(value)
        elif not (name in _HINTS or name.startswith("overwrite_")):
            is_default = type(value) is type(parameter.default) and value == parameter.default
            options |= {} if is_default and name not in known else {name: value}
    takes_any = any(x.kind is x.VAR_KEYWORD for x in known.values())
    for name in () if takes_any else options.keys() - known.keys():
        raise UnsupportedError(f"{spelling}: graphc does not have the option `{name}`; omit it.")
    return own(*required, **options)

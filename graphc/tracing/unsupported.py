"""The error for a function that graphc does not have: why not, and what comes nearest."""

import difflib
from collections.abc import Iterable

from graphc_runtime.errors import UnsupportedError

_SHAPE = "the shape of its result depends on values; "
_COMPLEX = "graphc has no complex numbers; "

# By the last part of each name, or by the module before it.
ADVICE = {
    "nonzero flatnonzero argwhere compress extract trim_zeros": (
        _SHAPE + "keep the shape with `gc.where(mask, x, 0)`, or use `gc.argmax`"
    ),
    "unique unique_all unique_counts unique_inverse unique_values": (
        _SHAPE + "use `gc.sort`, or `gc.bincount` with `minlength`"
    ),
    "union1d intersect1d setdiff1d setxor1d": _SHAPE + "make a mask with `gc.isin`",
    "fft": _COMPLEX + "multiply by matrices of cosines and sines, or use `gc.convolve`",
    "angle": _COMPLEX + "use `gc.arctan2` on the two parts",
    "eig eigvals roots": _COMPLEX + "for a symmetric matrix, use `gc.linalg.eigh`",
    "polyfit": "graphc does not have it; use `gc.linalg.lstsq(gc.vander(x, deg + 1), y)`",
    "histogram2d histogramdd": "graphc does not have it; use `gc.digitize` and `x.at[i, j].add`",
    "put put_along_axis place putmask": "graphc does not have it; write `x[key] = value`",
    "copyto": "graphc does not have it; write `x[...] = value`, or use `gc.full` or `gc.full_like`",
    "apply_along_axis apply_over_axes vectorize": "graphc does not have it; use `gc.vmap`",
    "piecewise": "graphc does not have it; use `gc.select` or `gc.where`",
    "resize": "graphc does not have it; use `gc.tile` and a slice",
}
_BY_NAME = {name: advice for names, advice in ADVICE.items() for name in names.split()}


def unsupported(spelling: str, known: Iterable[str]) -> UnsupportedError:
    parts = spelling.split(".")
    advice = next((_BY_NAME[part] for part in reversed(parts) if part in _BY_NAME), None)
    if advice is None:
        public = [name for name in known if not name.startswith(("_", "ufunc."))]
        close = difflib.get_close_matches(parts[-1], public, cutoff=0.7)
        nearest = f"the nearest names are {', '.join(close)}; else " if close else ""
        advice = f"graphc does not have this function; {nearest}write it with those in `dir(gc)`"
    return UnsupportedError(f"{spelling}: {advice}.")

"""The error for a function that graphc does not have: why not, and what comes nearest."""

import difflib
from collections.abc import Iterable

from graphc_runtime.errors import TracingError, UnsupportedError

_SHAPE = "the shape of its result depends on values; "
_LACKS = "graphc does not have it; "

# By the last part of each name, or by a part before it.
ADVICE = {
    "nonzero flatnonzero argwhere compress extract trim_zeros": (
        _SHAPE + "keep the shape with `gc.where(mask, x, 0)`, or use `gc.argmax`"
    ),
    "unique unique_all unique_counts unique_inverse unique_values": (
        _SHAPE + "use `gc.sort`, or `gc.bincount` with `minlength`"
    ),
    "union1d intersect1d setdiff1d setxor1d": _SHAPE + "make a mask with `gc.isin`",
    "eig eigvals roots schur": _LACKS + "for a symmetric matrix, use `gc.linalg.eigh`",
    "histogram2d histogramdd": _LACKS + "use `gc.digitize` and `x.at[i, j].add`",
    "put place putmask copyto": _LACKS + "write `x[key] = value`",
    "poly1d": _LACKS + "use `np.polyval`",
    "polymul": _LACKS + "use `np.convolve`",
    "apply_over_axes": _LACKS + "use `gc.vmap`",
    "resize": _LACKS + "use `gc.tile` and a slice",
    "matrix asmatrix bmat": _LACKS + "use `np.array` or `np.block`, and `@`",
    "ma": _LACKS + "keep the mask beside the values, and use `gc.where`",
    "polynomial": _LACKS + "use `np.polyfit`, or functions such as `chebval` and `chebvander`",
    "random": _LACKS + "pass a key and draw with `gc.random`",
    "odeint solve_ivp ode": _LACKS + "use `gc.solvers.odeint`",
    "integrate": _LACKS + "sum over the points of `np.polynomial.legendre.leggauss`, or use "
    "`scipy.integrate.simpson` or `gc.solvers.odeint`",
    "brentq brenth bisect ridder toms748 newton fsolve root root_scalar newton_krylov solve_bvp": (
        _LACKS + "use `gc.solvers.root`"
    ),
    "fixed_point": _LACKS + "use `gc.solvers.fixed_point`",
    "least_squares leastsq curve_fit": (
        _LACKS + "use `gc.solvers.argmin`, or `gc.optim.least_squares` outside the trace"
    ),
    "optimize": _LACKS + "use `gc.solvers.argmin`, or `gc.optim.minimize` outside the trace",
    "interpolate": _LACKS + "use `np.interp`, or multiply by the matrix that SciPy's interpolant "
    "gives for the columns of `np.eye`",
    "spsolve splu factorized cg gmres bicgstab minres": (
        _LACKS + "use `gc.solvers.cg`, `gc.solvers.gmres` or `scipy.linalg.solve_banded`"
    ),
    "solve_continuous_lyapunov solve_sylvester": _LACKS
    + "solve with the matrix that `np.kron` gives",
    "fsum": _LACKS + "use `np.sum`",
    "sparse": _LACKS + "multiply a constant sparse matrix by the Array with `@`",
    "fftpack": _LACKS + "use `scipy.fft`",
    "ndimage": _LACKS + "use `np.pad` and `scipy.signal.convolve`",
    "signal": _LACKS + "use `scipy.signal.convolve`, `np.fft`, or `gc.scan` for a recursion",
    "spatial": _LACKS + "use `scipy.spatial.distance.cdist` and `np.argmin`",
}
_BY_NAME = {name: advice for names, advice in ADVICE.items() for name in names.split()}


class Untraceable(TracingError, UnsupportedError):
    """Another library's function has been given an Array, and needs its values."""


def unsupported(spelling: str, known: Iterable[str]) -> UnsupportedError:
    return UnsupportedError(f"{spelling}: {advice(spelling, known)}.")


def advice(spelling: str, known: Iterable[str], namespace: str = "gc") -> str:
    """`known` are the names of the `namespace` that is searched for the nearest."""
    parts = spelling.split(".")
    if found := next((_BY_NAME[part] for part in reversed(parts) if part in _BY_NAME), None):
        return found
    public = [name for name in known if not name.startswith(("_", "ufunc.")) and name != parts[-1]]
    close = difflib.get_close_matches(parts[-1], public, cutoff=0.7)
    nearest = f"the nearest names are {', '.join(close)}; else " if close else ""
    return f"graphc does not have this function; {nearest}write it with those in `dir({namespace})`"

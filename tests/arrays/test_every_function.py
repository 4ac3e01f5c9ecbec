"""Every public function of `graphc.functions` has a case here, and each case is held to NumPy:
in value, in every dtype, under `vmap`, and in its derivatives to order 3."""

import re
import warnings

import numpy as np
import pytest
from numpy.polynomial import Chebyshev

import graphc as gc
from checks import MODES, like_numpy, same, sample
from graphc_runtime.dtypes import DTYPES

# These move along a curve. They keep clear of each other and of every kink and jump.
FLOATS = {
    "s": np.array(0.62),
    "v": np.array([0.31, -1.37, 1.83]),
    "u": np.array([0.73, 0.19, 0.44]),
    "m": np.array([[1.21, -0.58, 2.34], [-1.69, 0.87, 0.13], [0.39, 1.57, -0.82]]),
}
FIXED = {"k": np.array([2, 0, 2]), "b": np.array([True, False, True])}
DATA = FLOATS | FIXED
COMPLEX = {key: x + 0.3j * sample(x.shape, seed=5) for key, x in FLOATS.items()}

# fmt: off
# What follows the name in a call, and the functions that are called so.
CALLS = {
    "(v)": """angle iscomplex isreal
        abs absolute arcsinh arctan asinh atan cbrt ceil conj conjugate cos cosh deg2rad
        degrees exp exp2 expm1 fabs fix floor imag isfinite isinf isnan isneginf isposinf
        logical_not nan_to_num negative positive rad2deg radians real reciprocal rint sign signbit
        sin sinc sinh square tanh trunc atleast_2d atleast_3d cumulative_prod cumulative_sum diag
        diagflat polyder polyint vander""",
    "(u)": "acos arccos arcsin arctanh asin atanh log log10 log1p log2 sqrt tan",
    "(u + 1)": "acosh arccosh",
    "(m, v)": """add allclose append arctan2 array_equal atan2 copysign cross divide dot equal
        floor_divide fmax fmin fmod greater greater_equal heaviside hypot inner isclose isin kron
        less less_equal logaddexp logaddexp2 logical_and logical_or logical_xor matmul maximum
        minimum mod multiply not_equal outer remainder subtract trapezoid true_divide vecdot""",
    "(u, v)": "convolve correlate float_power polyval pow power vdot",
    "(k, b)": """bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
        left_shift right_shift""",
    "(k)": "bitwise_invert bitwise_not invert",
    "(m)": """argsort array asarray copy corrcoef cov diagonal diff ediff1d flip fliplr flipud
        iscomplexobj isrealobj matrix_transpose ndim ones_like ravel rot90 shape size sort trace
        transpose tril triu zeros_like""",
    "(m, 1)": """all amax amin any argmax argmin around average count_nonzero cumprod cumsum delete
        expand_dims max mean median min nanargmax nanargmin nancumprod nancumsum nanmax nanmean
        nanmedian nanmin nanprod nanstd nansum nanvar pad prod ptp roll round std sum var""",
    "(m, 2)": "repeat tile",
    "(m, 0.3, 1)": "nanquantile quantile",
    "(m, [30, 80])": "nanpercentile percentile",
    "(m, 0, 1)": "moveaxis swapaxes",
    "(m, [1])[1]": "array_split hsplit split vsplit",
    "(m, v)[1]": "broadcast_arrays divmod meshgrid",
    "(m)[1]": "diag_indices_from gradient tril_indices_from triu_indices_from unstack",
    "([u, v])": "block column_stack concat concatenate dstack hstack stack vstack",
    "(s, u, 4)": "geomspace linspace logspace",
    "(3)": "arange eye identity ones tri zeros",
}
CASES = [f"xp.{name}{call}" for call, names in CALLS.items() for name in names.split()] + [
    "xp.argpartition(m, 1)[:, 1]", "xp.astype(v, float)", "xp.atleast_1d(s)",
    "xp.bincount(k, v, 3)", "xp.broadcast_shapes(m.shape, (2, 1, 1))", "xp.broadcast_to(v, (2, 3))",
    "xp.choose(k, m)", "xp.clip(m, v[1], u)", "xp.digitize(m, np.sort(v))",
    "xp.dsplit(m[None], 3)[1]", "xp.einsum('ij,j,i', m, v, u)", "xp.empty(2).shape",
    "xp.empty_like(v).shape", "xp.fill_diagonal(y := m.copy(), v) or y", "xp.full(2, s)",
    "xp.full_like(v, s)", "xp.histogram(v, [-2, 0, 1, 2], weights=u)[0]", "xp.insert(v, 1, s)",
    "xp.interp(m, np.sort(v), u)", "xp.ix_(k, k)[0]", "xp.partition(m, 1)[:, 1]",
    "xp.piecewise(m, [m > 0], [np.sqrt, np.sin])",
    "xp.put_along_axis(y := m.copy(), k[:, None], u[:, None], 1) or y",
    "xp.permute_dims(m, (1, 0))", "xp.reshape(m, (1, 9))", "xp.result_type(v, k).itemsize",
    "xp.searchsorted(np.sort(v), m)", "xp.select([b, k == 0], [v, m])", "xp.squeeze(v[None])",
    "xp.take(m, k, 1)", "xp.take_along_axis(m, k[:, None], 1)", "xp.tensordot(m, v, 1)",
    "xp.unravel_index(k, (2, 2))[0]", "xp.unwrap(m * 3)", "xp.where(b, m, v)",
]
# NumPy does not hand these to an Array.
UNDISPATCHED = {"array", "asarray", "full"}
# NumPy drops the imaginary parts of their arguments, with a warning.
ONLY_REAL = {"astype", "histogram"}
# fmt: on


def name_of(text):
    return re.match(r"xp\.(\w+)", text)[1]


def call(text, xp, data):
    return eval(text, {"xp": xp, "np": np, **data})


def test_every_public_function_has_a_case():
    homes = {name: getattr(value, "__module__", "") for name, value in vars(gc).items()}
    public = {name for name, home in homes.items() if home.startswith("graphc.functions.")}
    assert public == {*map(name_of, CASES), "debug_print"}  # which NumPy lacks


def test_values(target):
    """On Arrays, by graphc's name and by NumPy's."""
    texts = [f"xp.asarray({text})" for text in CASES]
    texts += [f"xp.asarray(np{text[2:]})" for text in CASES if name_of(text) not in UNDISPATCHED]
    like_numpy(target, texts, **DATA)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes(dtype):
    """Whatever NumPy accepts has NumPy's dtype and values."""
    given = COMPLEX if dtype.kind == "c" else FLOATS
    data = {
        key: np.array(x if dtype.kind in "fc" else abs(x) * 3, dtype) for key, x in given.items()
    }
    for text in CASES:
        if dtype.kind == "c" and name_of(text) in ONLY_REAL:
            with pytest.raises(gc.DTypeError):
                call(text, gc, data | FIXED)
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                want = np.asarray(call(text, np, data | FIXED))
        except (TypeError, ValueError):
            continue
        with np.errstate(all="ignore"):
            got = np.asarray(call(text, gc, data | FIXED))
        assert (got.dtype, got.shape) == (want.dtype, want.shape), text
        if "reciprocal" not in text or dtype.kind in "fc":  # NumPy leaves the integer 1 / 0 open
            same(got, want.astype(got.dtype), text, rtol=2e-3 if want.dtype == "f2" else None)


def test_batching():
    batch = {key: np.stack([x, 0.9 * x]) for key, x in FLOATS.items()}
    results = gc.vmap(lambda data: [gc.asarray(call(x, gc, data | FIXED)) for x in CASES])(batch)
    rows = [{key: x[row] for key, x in batch.items()} | FIXED for row in range(2)]
    for text, got in zip(CASES, results, strict=True):
        same(got, np.array([call(text, np, row) for row in rows]), text)


def along_a_curve(text, xp, t, start=FLOATS):
    """A weighted sum of the result. The curve bends, so a linear function has three derivatives."""
    bend = t * (1 + t * (2 + 3 * t))
    moved = {
        key: x + bend * sample(x.shape, x.dtype, k) / 2 for k, (key, x) in enumerate(start.items())
    }
    result = xp.asarray(call(text, xp, moved | FIXED))
    return xp.sum(result * sample(result.shape, start["s"].dtype, 9)).real


@pytest.mark.parametrize("text", CASES, ids=name_of)
def test_derivatives(text):
    """They are those of a polynomial through NumPy's values, in each mode and in a mix."""
    sampled = np.vectorize(lambda t: along_a_curve(text, np, t))
    curve = Chebyshev.interpolate(sampled, 9, [-0.01, 0.01])
    t = gc.input("t")
    derivatives = {(): along_a_curve(text, gc, t)}
    for modes in [(mode,) * 3 for mode in MODES] + [("reverse", "forward", "reverse")]:
        for order, mode in enumerate(modes):
            derivatives[modes[: order + 1]] = gc.adjoint(derivatives[modes[:order]], t, mode=mode)
    results = gc.compile([t], list(derivatives.values()), target="numpy")(0.0)
    for modes, got in zip(derivatives, results, strict=True):
        order = len(modes)
        same(got, curve.deriv(order)(0.0), str(modes), rtol=1e-8, atol=1e-13 * 400**order)


@pytest.mark.slow
def test_derivatives_of_complex_numbers():
    for text in (x for x in CASES if name_of(x) not in ONLY_REAL):
        sampled = np.vectorize(lambda t, text=text: along_a_curve(text, np, t, COMPLEX))
        try:
            curve = Chebyshev.interpolate(sampled, 9, [-0.005, 0.005])
        except (TypeError, ValueError):
            continue
        t = gc.input("t")
        series = [along_a_curve(text, gc, t, COMPLEX)]
        for mode in ("reverse", "forward", "reverse"):
            series.append(gc.adjoint(series[-1], t, mode=mode))
        for order, got in enumerate(gc.compile([t], series, target="numpy")(0.0)):
            same(got, curve.deriv(order)(0.0), text, rtol=1e-7, atol=1e-13 * 1000**order)

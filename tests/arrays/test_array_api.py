"""The Array API namespace, and SciPy's own functions traced through it."""

import os
import subprocess
import sys

import numpy as np
import pytest

import graphc as gc

STANDARD = """
abs acos acosh add all any arange argmax argmin asarray asin asinh astype atan atan2 atanh
bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool
broadcast_arrays broadcast_to can_cast ceil clip concat conj copysign cos cosh count_nonzero
cumulative_prod cumulative_sum diff divide e empty empty_like equal exp expand_dims expm1 eye finfo
flip float32 float64 floor floor_divide from_dlpack full full_like greater greater_equal hypot iinfo
imag inf int32 int64 isdtype isfinite isinf isnan less less_equal linspace log log10 log1p log2
logaddexp logical_and logical_not logical_or logical_xor matmul matrix_transpose max maximum mean
meshgrid min minimum moveaxis multiply nan negative newaxis not_equal ones ones_like permute_dims pi
positive pow prod real reciprocal remainder repeat reshape result_type roll round searchsorted sign
signbit sin sinh sqrt square squeeze stack std subtract sum take take_along_axis tan tanh tensordot
tile tril triu trunc unstack var vecdot where zeros zeros_like sort argsort linalg special
"""

# SciPy reads its switch when it is imported, so this runs in a process of its own.
SCIPY = """
import numpy as np
from scipy import integrate, special, stats
import graphc as gc

CALLS = [
    "special.logsumexp(x)", "special.logsumexp(x, 1, b=x * x)", "special.softmax(x, 1)",
    "special.log_softmax(x, 0)", "special.rel_entr(x, x[::-1])",
    "stats.skew(x, 1)", "stats.kurtosis(x, None)", "stats.gmean(x)", "stats.kstat(x)",
    "stats.sem(x)", "stats.zscore(x)", "stats.variation(x)", "stats.trim_mean(x, 0.25)",
    "stats.entropy(x)", "stats.circmean(x)", "integrate.trapezoid(x, x[0])",
    "integrate.cumulative_trapezoid(x, initial=0)", "integrate.romb(x)", "special.ndtr(x)",
]
rng = np.random.default_rng(0)
x, direction = rng.uniform(0.5, 2, (4, 5)), rng.normal(size=(4, 5))

def f(x):
    return [eval(text, globals(), {"x": x}) for text in CALLS]

values, slopes = gc.jit(lambda x: gc.jvp(f, (x,), (direction,)), target="numpy")(x)
ends = f(x), f(x + 1e-6 * direction), f(x - 1e-6 * direction)
for text, value, slope, want, above, below in zip(CALLS, values, slopes, *ends):
    np.testing.assert_allclose(value, want, 1e-10, 1e-13, err_msg=text)
    np.testing.assert_allclose(slope, (above - below) / 2e-6, 1e-5, 1e-7, err_msg=text)
"""


def test_the_namespace_has_the_standards_names():
    x = gc.input("x", (2, 3), np.float32)
    xp = x.__array_namespace__(api_version="2023.12")
    assert [name for name in STANDARD.split() if not hasattr(xp, name)] == []
    assert isinstance(xp.zeros(2, dtype=xp.int32, device=x.device), gc.Array)
    assert xp.isdtype(x.dtype, "real floating") and xp.finfo(x).bits == 32
    assert xp.asarray(x) is x and xp.asarray(x, copy=True) is not x
    signed = xp.__array_namespace_info__().dtypes(kind="signed integer")
    assert set(signed) == {"int8", "int16", "int32", "int64"}
    xp.reshape(x, (-1,), copy=None)[0] = 1


def test_what_the_namespace_lacks_is_explained():
    xp = gc.input("x").__array_namespace__()
    assert not hasattr(xp, "nextafter")
    with pytest.raises(gc.UnsupportedError, match=r"unique_values: .* depends on values"):
        xp.unique_values(xp.ones(3))


def test_scipy_traces():
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", SCIPY], env=environment, check=True)

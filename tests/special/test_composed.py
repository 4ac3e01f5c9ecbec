"""`ndtri_exp` and `wofz`: values against SciPy, and derivatives against mpmath."""

import mpmath
import numpy as np
import scipy.special

import graphc as gc
from checks import same


def test_ndtri_exp():
    y = np.array([-np.inf, -1e8, -800, -81, -79, -2, -0.5, -1e-20, 0, 1, np.nan])
    same(gc.special.ndtri_exp(y), scipy.special.ndtri_exp(y), rtol=1e-13)
    for point in (-300.0, -2.0, -0.1):
        start = float(scipy.special.ndtri_exp(point))

        def exact(y, start=start):
            return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x)) - y, start)

        with mpmath.workdps(40):
            want = np.array(list(mpmath.diffs(exact, point, 3)), float)
        same(np.array(gc.taylor(gc.special.ndtri_exp, point, 1.0, 3)), want, rtol=1e-8, atol=0)


def test_wofz():
    z = np.array([0, 0.3 + 0.1j, -2 + 1e-9j, 5 + 3j, 1 - 2j, 1e4 + 1j, 1e200j, np.inf])
    same(gc.special.wofz(z), scipy.special.wofz(z), rtol=1e-13, atol=0)
    got = np.array(gc.taylor(gc.special.wofz, z[:5], np.ones(5), 3)).T
    with mpmath.workdps(40):
        for point, row in zip(z, got, strict=False):
            want = mpmath.diffs(lambda z: mpmath.exp(-z * z) * mpmath.erfc(-1j * z), point, 3)
            same(row, np.array(list(want), complex), atol=0)

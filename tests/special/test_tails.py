"""Every elementwise function's derivatives, to order 4 and over its whole range, against mpmath.

An error is judged against the derivative's size plus what rounding the argument would change, so
a zero of a derivative costs no more than its conditioning. Results out of range are not judged.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest
import sympy

import graphc as gc
from checks import MODES, same
from graphc.functions import elementwise, logic, mathematical
from special_references import WITH_OWN_TESTS

ORDER, INF = 4, math.inf
S, N = gc.special, gc.nn
X, Y = sympy.symbols("x y")

SMALL = [1e-300, 1e-160, 1e-100, 1e-70, 1e-36, 1e-25, 1e-12, 1e-8, 1e-4]
MODERATE = [0.02, 0.3, 0.75, 1.25, 2.9, 3.1, 5.5, 9.25, 19.5, 25.5, 36.5, 75.5]
LARGE = [300.5, 690.5, 1e4, 1e8, 1e12, 1e20, 1e36, 1e70, 1e100, 1e160, 1e300]
POSITIVE = SMALL + MODERATE + LARGE
BELOW_ONE = [*SMALL, 0.3, 0.45, 0.5, 0.75, 1 - 1e-3, 1 - 1e-6, 1 - 1e-15]
SIZES = [1e-200, 1e-60, 1e-9, 0.7, 30.0, 1e4, 1e9, 1e17, 1e60, 1e200]


def mirrored(points):
    return [*points, *(-x for x in points)]


NONZERO, NEAR = mirrored(POSITIVE), [0, *mirrored(SMALL + MODERATE + LARGE[:2])]
LINE, UNIT = [0, *NONZERO], [0, *mirrored(BELOW_ONE)]


class Entry(NamedTuple):
    """`limits` has the slopes at minus and plus infinity, where higher derivatives are zero."""

    f: Callable
    exact: sympy.Expr
    points: list
    limits: tuple = (None, None)
    floor: float = 0.0  # within this of 0, odd derivatives are only as accurate as even ones are
    ulps: int = 256


def of_two(f, exact, firsts, seconds):
    return Entry(f, exact, [(a, b) for a in firsts for b in seconds])


def sigmoid(x):
    return 1 / (1 + sympy.exp(-x))


class ncdf(sympy.Function):
    """mpmath's normal distribution function. SymPy would write it as a difference that cancels."""

    def fdiff(self, argindex=1):
        return sympy.exp(-(self.args[0] ** 2) / 2) / sympy.sqrt(2 * sympy.pi)


def softplus(x):
    return sympy.log(1 + sympy.exp(x))


def paired(f):
    return lambda a, b: f(gc.stack([a, b]))


LN2, LOGITS = sympy.log(2), [-600, -40, 0, 0.5, 60]
CUBIC = sympy.sqrt(8 / sympy.pi) * (X + sympy.Rational("0.044715") * X**3)
BASES, EXPONENTS = [1e-200, 1e-9, 0.3, 1, 7, 1e9, 1e100], [-2, 0, 1e-9, 0.5, 1, 2, 3.5]
SIGNED = [-1e70, -1e30, -1e-9, 1e-70, 1e-20, 0.7, 1e9]
PLANE = [(a, b) for a in (0, *SIGNED) for b in SIGNED] + [(3e200, -1e190), (1e-200, 2e-200)]
# fmt: off
ENTRIES = {
    "square": Entry(gc.square, X**2, LINE),
    "reciprocal": Entry(gc.reciprocal, 1 / X, NONZERO, (0, 0)),
    "sqrt": Entry(gc.sqrt, sympy.sqrt(X), POSITIVE, (None, 0)),
    "cbrt": Entry(gc.cbrt, sympy.cbrt(X), POSITIVE, (0, 0)),
    "power 7": Entry(lambda x: x**7, X**7, LINE),
    "power -3": Entry(lambda x: x**-3, X**-3, NONZERO, (0, 0)),
    "power 2.5": Entry(lambda x: x**2.5, X ** sympy.Rational(5, 2), POSITIVE),
    "exp": Entry(gc.exp, sympy.exp(X), NEAR, (0, None)),
    "exp2": Entry(gc.exp2, 2**X, NEAR, (0, None)),
    "expm1": Entry(gc.expm1, sympy.exp(X) - 1, NEAR, (0, None)),
    "log": Entry(gc.log, sympy.log(X), POSITIVE, (None, 0)),
    "log2": Entry(gc.log2, sympy.log(X, 2), POSITIVE, (None, 0)),
    "log10": Entry(gc.log10, sympy.log(X, 10), POSITIVE, (None, 0)),
    "log1p": Entry(gc.log1p, sympy.log(1 + X), UNIT + LARGE, (None, 0)),
    "sin": Entry(gc.sin, sympy.sin(X), LINE),
    "cos": Entry(gc.cos, sympy.cos(X), LINE),
    "tan": Entry(gc.tan, sympy.tan(X), [*NEAR, 1.57, math.pi]),
    "sinc": Entry(gc.sinc, sympy.sin(sympy.pi * X) / (sympy.pi * X),
                  mirrored([*SMALL[4:], *MODERATE, 0.63, 0.64, 300.5, 1e4, 1e6 + 0.25])),
    "arcsin": Entry(gc.arcsin, sympy.asin(X), UNIT),
    "arccos": Entry(gc.arccos, sympy.acos(X), UNIT),
    "arctan": Entry(gc.arctan, sympy.atan(X), LINE, (0, 0)),
    "sinh": Entry(gc.sinh, sympy.sinh(X), NEAR),
    "cosh": Entry(gc.cosh, sympy.cosh(X), NEAR),
    "tanh": Entry(gc.tanh, sympy.tanh(X), NEAR, (0, 0)),
    "arcsinh": Entry(gc.arcsinh, sympy.asinh(X), LINE, (0, 0)),
    "arccosh": Entry(gc.arccosh, sympy.acosh(X), [1 + 1e-15, 1.000001, *POSITIVE[12:]], (None, 0)),
    "arctanh": Entry(gc.arctanh, sympy.atanh(X), UNIT),
    "sigmoid": Entry(N.sigmoid, sigmoid(X), NEAR, (0, 0), floor=0.1),
    "softplus": Entry(N.softplus, softplus(X), NEAR, (0, 1), floor=0.1),
    "log_sigmoid": Entry(N.log_sigmoid, -softplus(-X), NEAR, (1, 0), floor=0.1),
    "silu": Entry(N.silu, X * sigmoid(X), NEAR, (0, 1), floor=0.1),
    "gelu": Entry(N.gelu, X * ncdf(X), NEAR, (0, 1)),
    "gelu by tanh": Entry(lambda x: N.gelu(x, True), X * sigmoid(CUBIC), NEAR, (0, 1), floor=0.1),
    "elu": Entry(N.elu, sympy.exp(X) - 1, [x for x in NEAR if x <= 0], (0, 1)),
    "logit": Entry(S.logit, sympy.log(X) - sympy.log(1 - X), BELOW_ONE),
    "erf": Entry(S.erf, sympy.erf(X), NEAR, (0, 0)),
    "erfc": Entry(S.erfc, sympy.erfc(X), NEAR, (0, 0)),
    "ndtr": Entry(S.ndtr, ncdf(X), NEAR, (0, 0)),
    "log_ndtr": Entry(S.log_ndtr, sympy.log(ncdf(X)), NEAR + [-x for x in LARGE[2:8]], (None, 0),
                      ulps=4096),
    "gamma": Entry(S.gamma, sympy.gamma(X), mirrored(SMALL[2:] + MODERATE)),
    "gammaln": Entry(S.gammaln, sympy.loggamma(X), POSITIVE + [-x for x in SMALL[2:] + MODERATE]),
    "digamma": Entry(S.digamma, sympy.digamma(X), POSITIVE, (None, 0)),
    "polygamma": Entry(lambda x: S.polygamma(2, x), sympy.polygamma(2, X), POSITIVE, (None, 0)),
    "entr": Entry(S.entr, -X * sympy.log(X), POSITIVE),
    "multiply": of_two(gc.multiply, X * Y, SIGNED, SIGNED),
    "divide": Entry(gc.divide, X / Y, [(a, b) for a, b in PLANE if a]),
    "power": of_two(gc.power, X**Y, BASES, EXPONENTS),
    "hypot": Entry(gc.hypot, sympy.sqrt(X**2 + Y**2), PLANE),
    "arctan2": Entry(gc.arctan2, sympy.atan2(X, Y), PLANE),
    "logaddexp": of_two(gc.logaddexp, X + softplus(Y - X), LOGITS, LOGITS),
    "logaddexp2": of_two(gc.logaddexp2, X + softplus((Y - X) * LN2) / LN2, LOGITS, LOGITS),
    "logsumexp": of_two(paired(S.logsumexp), X + softplus(Y - X), LOGITS, LOGITS),
    "softmax": of_two(paired(lambda z: S.softmax(z)[0]), sigmoid(X - Y), LOGITS, LOGITS),
    "log_softmax": of_two(paired(lambda z: S.log_softmax(z)[0]), -softplus(Y - X), LOGITS, LOGITS),
    "xlogy": of_two(S.xlogy, X * sympy.log(Y), [0, *SIZES[::2]], SIZES),
    "xlog1py": of_two(S.xlog1py, X * sympy.log(1 + Y), [0, *SIZES[::2]], [-0.999, 0, *SIZES]),
    "rel_entr": of_two(S.rel_entr, X * (sympy.log(X) - sympy.log(Y)), SIZES[::2], SIZES),
    "betaln": of_two(S.betaln, sympy.loggamma(X) + sympy.loggamma(Y) - sympy.loggamma(X + Y),
                     SIZES[2:9], [1e-9, 0.25, 0.4, 95.0, 1e15])._replace(ulps=4096),
}
# Linear, or constant, between their kinks; or made of what has an entry.
WITHOUT_TAILS = """
    absolute add bitwise_and bitwise_or bitwise_xor ceil clip conjugate copysign deg2rad divmod
    fabs float_power floor floor_divide fmax fmin fmod greater greater_equal heaviside imag invert
    isclose allclose array_equal iscomplexobj isfinite isinf isnan isneginf isposinf isrealobj
    leaky_relu left_shift less less_equal logical_and logical_not logical_or logical_xor maximum
    minimum nan_to_num negative not_equal one_hot positive rad2deg real relu remainder right_shift
    angle iscomplex isreal ndtri_exp wofz
    isin rint round sign signbit subtract trunc where equal load save conv avg_pool max_pool
""".split()  # noqa: SIM905
# fmt: on


def test_every_function_has_an_entry():
    names = (*elementwise.__all__, *logic.__all__, *mathematical.__all__)
    public = [getattr(gc, name) for name in names]
    public += [getattr(module, name) for module in (S, N) for name in module.__all__]
    names = {f.__name__ for f in public if not inspect.isclass(f)}
    assert names - {*ENTRIES, *WITHOUT_TAILS, *WITH_OWN_TESTS} == set()


def paths(entry):
    """The operands that each derivative is taken in, innermost first."""
    if not isinstance(entry.points[0], tuple):
        return [(0,) * n for n in range(1, ORDER + 1)]
    return [(0,) * i + (1,) * (n - i) for n in range(1, ORDER + 1) for i in range(n + 1)]


def arguments(entry, dtype):
    """The points that the dtype can hold, rounded to it, with a row for each operand."""
    points = np.array(entry.points, float).reshape(len(entry.points), -1)
    with np.errstate(over="ignore"):
        rounded = points.astype(dtype)
    is_held = np.isfinite(rounded) & ((abs(rounded) >= np.finfo(dtype).tiny) | (points == 0))
    return rounded[(is_held & ((abs(rounded) != 1) | (abs(points) == 1))).all(1)].T


@functools.cache
def exact_function(name):
    """For each path: the derivative, and its slope in each operand."""
    entry = ENTRIES[name]
    symbols = (X, Y)[: 1 + isinstance(entry.points[0], tuple)]

    @functools.cache
    def along(path):
        return along(path[:-1]).diff(symbols[path[-1]]) if path else entry.exact

    further = [(), *((place,) for place in range(len(symbols)))]
    rows = [along(tuple(sorted(path + more))) for path in paths(entry) for more in further]
    return sympy.lambdify(symbols, rows, "mpmath", cse=True)


@functools.cache
def exact_values(name, point):
    """The derivatives, and how far rounding could move them, in units of the rounding error."""
    # The plain formulas cancel, by as many digits as their terms have before the point.
    sizes = [abs(math.log10(abs(x))) for x in point if x]
    digits = (
        40
        + 330 * (0 in point)
        + 8 * sum(sizes)
        + (0 if max(map(abs, point)) > 700 else sum(map(abs, point)))
    )
    is_special = ENTRIES[name].exact.has(sympy.loggamma, sympy.gamma, sympy.polygamma)
    with mp.workdps(int(30 + 2 * sum(sizes) * (len(point) - 1) if is_special else digits)):
        values = np.reshape(exact_function(name)(*map(mp.mpf, point)), (-1, 1 + len(point)))
        reach = [1, *(max(abs(x), ENTRIES[name].floor) for x in point)]
        return [(float(mp.re(row[0])), float(mp.fdot(map(abs, row), reach))) for row in values]


def derivatives(entry, modes):
    """The function of each operand's points that gives a row for each path."""

    def at_point(*point):
        found = {(): entry.f}
        for path in paths(entry):
            found[path] = gc.grad(found[path[:-1]], path[-1], mode=modes[len(path) % len(modes)])
        return [found[path](*point) for path in paths(entry)]

    return gc.vmap(at_point)


def check(name, points, results):
    limits = np.finfo(points.dtype)
    exact = np.array([exact_values(name, tuple(point)) for point in points.T.tolist()])
    want, room, got = *exact.T, np.array(results, float)
    tolerance = ENTRIES[name].ulps * float(limits.eps)
    with np.errstate(all="ignore"):
        is_right = abs(got - want) <= tolerance * room + 1e6 * float(limits.tiny)
    # A derivative is made from the lower ones, so they must be in range too.
    is_judged = np.logical_and.accumulate(room < float(limits.max) / 1e3)
    wrong = [
        (paths(ENTRIES[name])[row], points[:, i].tolist(), got[row, i].item(), want[row, i].item())
        for row, i in np.argwhere(is_judged & ~is_right)
    ]
    assert is_judged[-1].sum() > 3
    assert not wrong, (
        f"{name}, {points.dtype}: {len(wrong)} of (path, point, got, want) {wrong[:6]}"
    )


@pytest.mark.parametrize("name", ENTRIES)
def test_whole_range(name):
    for dtype in (np.float64, np.float32):
        points = arguments(ENTRIES[name], dtype)
        for mode in MODES:
            check(name, points, derivatives(ENTRIES[name], [mode])(*points))


def test_whole_range_in_c():
    # Those with formulas of their own. The C of each row of the table has its own sweep.
    names = "arctan arcsinh arccosh arcsin hypot arctan2 power tanh silu gelu erfc log_ndtr betaln"
    points = {name: arguments(ENTRIES[name], np.float64) for name in names.split()}
    # One length, too long to unroll, gives the least code.
    points = {name: x[:, np.arange(75) % x.shape[1]] for name, x in points.items()}

    def everything(points):
        return {name: derivatives(ENTRIES[name], ["forward"])(*x) for name, x in points.items()}

    for name, results in gc.jit(everything)(points).items():
        check(name, points[name], results)


@pytest.mark.parametrize("mode", MODES)
def test_limits_at_infinity(mode):
    for name, entry in ENTRIES.items():
        for sign, slope in zip((-1, 1), entry.limits, strict=True):
            if slope is not None:
                got = derivatives(entry, [mode])(sign * np.array([1e200, 1.7e308, INF]))
                same(got, np.outer([slope, 0, 0, 0], np.ones(3)), f"{name}, {sign}", atol=1e-90)


def test_the_sweep_catches_a_saturated_slope():
    points = arguments(ENTRIES["tanh"], np.float64)
    results = derivatives(ENTRIES["tanh"], ["forward"])(*points)
    with pytest.raises(AssertionError, match="tanh, float64"):
        check("tanh", points, [1 - np.tanh(points[0]) ** 2, *results[1:]])


def test_betaln_keeps_its_digits_at_huge_arguments(cpu_target):
    a, b = np.array([[1e15, 2.5], [0.5, 1e300], [1e6, 9e3], [1e6, 2e4], [1e9, 1e9], [1, 1e-9]]).T
    with mp.workdps(330):
        want = [float(mp.log(mp.beta(*pair))) for pair in zip(a.tolist(), b.tolist(), strict=True)]
    same(gc.jit(S.betaln, cpu_target)(a, b), want, rtol=1e-13)

"""Special functions and their derivatives in mpmath, where its own give up or cancel.

The incomplete gamma and beta functions are continued fractions, which share nothing with graphc's
quadrature. Each gives its nearer tail, signed as a part of the lower one, so differences lose
nothing.
"""

import functools
import itertools

import mpmath as mp
from scipy import special

# The functions that the tests of these names go through, in `tests/special`.
APPROXIMATIONS = "erfcx exprel ndtri erfcinv erfinv j0 j1 i0 i1 i0e i1e".split()  # noqa: SIM905
QUOTIENTS = "factorial multigammaln beta binom comb poch kl_div huber boxcox gammasgn".split()  # noqa: SIM905
INCOMPLETE = {"gamma": ("gammainc", "gammaincc"), "beta": ("betainc", "betaincc")}
WITH_OWN_TESTS = {*APPROXIMATIONS, *QUOTIENTS, *itertools.chain(*INCOMPLETE.values())}
WITH_OWN_TESTS |= {"ndtri_exp", "wofz"}  # in special/test_composed.py


def _fraction(first, pairs):
    """`1 / (first + a1 / (b1 + a2 / ...))`, by Lentz's method."""
    value = down = 1 / first
    up, last = mp.inf, 0
    for a, b in pairs:
        down, up = 1 / (b + a * down), b + a / up
        value *= down * up
        last, before = down * up, last
        if abs(last - 1) + abs(before - 1) < 100 * mp.eps:
            return value


def _lower_beta(a, b, x, y):
    def pairs():
        for m in itertools.count():
            yield -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)), 1
            yield (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)), 1

    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    return mp.exp(a * mp.log(x) + b * mp.log(y) - log_beta) / a * _fraction(mp.mpf(1), pairs())


def beta_tail(is_upper, a, b, x):
    return -_lower_beta(b, a, 1 - x, x) if is_upper else _lower_beta(a, b, x, 1 - x)


def gamma_tail(is_upper, a, x):
    front = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
    if is_upper:
        pairs = ((m * (a - m), x - a + 2 * m + 1) for m in itertools.count(1))
        return -front * _fraction(x - a + 1, pairs)
    pairs = ((m // 2 * x if m % 2 == 0 else -(a + m // 2) * x, a + m) for m in itertools.count(1))
    return front * _fraction(a, pairs)


@functools.cache
def incomplete(point, orders, of_complement=False):
    """A derivative of `gammainc` or `betainc`, by the length of the point, or of its complement."""
    *shapes, x = point
    lost = sum(abs(mp.log10(each)) for each in point)
    with mp.workdps(int(40 + lost * (1 + sum(orders)))):
        a, b, x = map(mp.mpf, (shapes[0], shapes[-1], x))
        is_upper = x > a + 9 if len(shapes) == 1 else x > (a + 1) / (a + b + 2)
        tail = functools.partial(gamma_tail if len(shapes) == 1 else beta_tail, is_upper)
        point = list(map(mp.mpf, point))
        rooms = [min(each, mp.sqrt(each)) for each in point]
        if len(shapes) == 2:
            rooms[2] = min(x, 1 - x) / mp.sqrt(1 + min(a, b))
        part = partial(tail, point, orders, rooms)
        whole = 0 if any(orders) else int(is_upper != of_complement)
        return float(whole - part if of_complement else whole + part)


def partial(f, point, orders, rooms):
    """By central differences, with steps in proportion to the room that each argument has."""
    steps, total = [room * mp.mpf(10) ** -12 for room in rooms], 0
    with mp.extradps(12 * sum(orders)):
        for taken in itertools.product(*(range(n + 1) for n in orders)):
            parts = list(zip(point, steps, orders, taken, strict=True))
            weight = mp.fprod((-1) ** k * mp.binomial(n, k) / h**n for _, h, n, k in parts)
            total += weight * f(*(x + h * (mp.mpf(n) / 2 - k) for x, h, n, k in parts))
    return total


def erfcx(x):
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 50 else mp.exp(x * x) * mp.erfc(x)


def erfcinv(y):
    if y > 1:
        return -erfcinv(2 - y)
    if y > 1e-3:
        return mp.erfinv(1 - y)
    z = mp.mpf(special.erfcinv(float(y)))  # only as a start
    while abs(step := mp.log(mp.erfc(z) / y) * erfcx(z) * mp.sqrt(mp.pi) / 2) > mp.sqrt(mp.eps):
        z += step
    return z + step


def scaled_bessel(nu, x):
    return mp.besseli(nu, x) * mp.exp(-abs(x))

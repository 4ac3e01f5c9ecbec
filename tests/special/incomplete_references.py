"""The incomplete gamma and beta functions in mpmath, whose own series give up at large parameters.

Both are Gauss's continued fraction, which shares nothing with graphc's quadrature. Each gives its
nearer tail, with its sign as a part of the lower one, so that differences of it lose nothing.
"""

import functools
import itertools

import mpmath as mp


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
def exact(point, orders, of_complement=False):
    """A derivative of `gammainc` or `betainc`, by the length of the point, or of its complement."""
    *shapes, x = point
    lost = sum(abs(mp.log10(each)) for each in point)
    with mp.workdps(int(40 + lost * (1 + sum(orders)))):
        a, b, x = map(mp.mpf, (shapes[0], shapes[-1], x))
        is_upper = x > a + 9 if len(shapes) == 1 else x > (a + 1) / (a + b + 2)
        tail = functools.partial(gamma_tail if len(shapes) == 1 else beta_tail, is_upper)
        lower = _partial(tail, list(map(mp.mpf, point)), orders) + is_upper * (not any(orders))
        if of_complement and not any(orders):
            return float(-tail(*map(mp.mpf, point)) if is_upper else 1 - lower)
        return float(-lower if of_complement else lower)


def _partial(f, point, orders):
    """By central differences, with steps in proportion to the room that each argument has."""
    rooms = [min(x, mp.sqrt(x)) for x in point]
    if len(point) == 3:
        rooms[2] = min(point[2], 1 - point[2]) / mp.sqrt(1 + min(point[:2]))
    steps, total = [room * mp.mpf(10) ** -12 for room in rooms], 0
    with mp.extradps(12 * sum(orders)):
        for taken in itertools.product(*(range(n + 1) for n in orders)):
            parts = list(zip(point, steps, orders, taken, strict=True))
            weight = mp.fprod((-1) ** k * mp.binomial(n, k) / h**n for _, h, n, k in parts)
            total += weight * f(*(x + h * (n / 2 - k) for x, h, n, k in parts))
    return total

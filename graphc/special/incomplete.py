"""The incomplete gamma and beta functions, with their derivatives in every argument.

In `log(t)` or `logit(t)`, each density is log-concave. The tail that leads away from the mode is
the density at `x` times the integral of `exp(-decay)`, and one Gauss rule, stretched to the length
of that tail, gives this for parameters of any size. So nothing iterates, and a derivative in a
parameter is another moment over the same points.

Below a shape of 1, the tail towards zero is too long for that. It is then a pure power times a
small correction, whose logarithm also gives the complement without cancelling.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphc import ir
from graphc.special import jets
from graphc.special.formulas import (
    Approximated,
    Real,
    apply,
    exp,
    exp_remainder,
    expm1,
    log,
    log1p,
    sqrt,
    summed,
    table,
    where,
)
from graphc.special.jets import Jet
from graphc.special.quadrature import Rule, tail_rule
from graphc.special.stirling import log_gamma, log_poisson, short_rise
from graphc_runtime.dtypes import FLOAT64

SERIES_TERMS = 24  # 2**24 / 24! is below a rounding error


def _reach(slope: Real, curvature: Real, flattening: Real, depth: float) -> Real:
    """The `v` at which `slope v + curvature v**2 / (2 + flattening v)` comes to `depth`."""
    half = slope - depth / 2 * flattening
    root = sqrt(slope * flattening + curvature) * math.sqrt(2 * depth)
    return 2 * depth / (half + apply(ir.HYPOT, half, root))


def _signed(is_tail: Real, tail: Jet, complement: Real, orders: ir.Orders) -> Real:
    """A derivative of the tail that was integrated, or of the other one."""
    return where(is_tail, tail(*orders), -tail(*orders) if any(orders) else complement)


def _ratios(count: int, first: Callable[[int], Jet], second: Callable[[int], Jet], one: Jet) -> Jet:
    """A derivative over the function, if each is `first(k)` times the k-th and `second(k)` times
    the one before."""
    before, now = one, first(0)
    for k in range(1, count):
        before, now = now, first(k) * now + second(k) * before
    return now


def _log_factorial(a: Real, order: int) -> Real:
    """A derivative of `gammaln(1 + a)` for `a < 1`, accurate though that sum is rounded."""
    return log_gamma(a + 1, order) if order else short_rise(a.full(1), a, 0)


def _gamma_tail(a: Real, x: Real, is_upper: Real, is_needed: Real, rule: Rule) -> Jet:
    """Its length is bounded from above by a simpler decay. The upper tail falls faster than that
    one, so a step towards the true root shortens it."""
    offset, depth = x - a, rule.depth
    length = _reach(where(is_upper, offset, -offset), x, where(is_upper, 0, 1), depth)
    length = where(is_upper, log1p((depth + a * length) / x), length)
    shift = where(is_upper, length, -length) * table(rule.points, x)  # of log(t)
    terms = table(rule.weights, x) * exp(-(offset * shift + x * exp_remainder(shift)))
    moments = Jet(lambda k: length * summed(terms * shift**k, is_needed))
    return jets.linear(a, 1) * moments * _poisson(a, x)


def _poisson(a: Real, x: Real, lowered: int = 0) -> Jet:
    return jets.exp(Jet(lambda k: log_poisson(a, x, (x - a) - 1, k, lowered)))


def _log_gamma_head(a: Real, x: Real, is_needed: Real) -> Jet:
    """The logarithm of the lower tail, for `a < 1` and `x < 2`, by the series of `exp(-t)`."""
    counts, log_x = range(1, SERIES_TERMS + 1), log(x)
    signs = table([(-1) ** n / math.factorial(n) for n in counts], x)
    terms, inverse = signs * exp(table(counts, x) * log_x), 1 / (a + table(counts, x))
    series = Jet(lambda k: summed(terms * inverse ** (k + 1), is_needed) * _reciprocal_factor(k))
    power = jets.linear(a * log_x, log_x) + Jet(lambda k: -_log_factorial(a, k))
    return power + jets.log1p(jets.linear(a, 1) * series)


def _reciprocal_factor(order: int) -> int:
    """A derivative of `1 / x` at 1."""
    return int((-1) ** order * math.factorial(order))


def _gamma_density(a: Real, x: Real, order: int, in_x: int) -> Real:
    """Near zero it is differentiated as a product, and elsewhere by its differential equation."""
    shape = jets.linear(a, 1)
    product = x.full(0)
    for k in range(in_x + 1):
        term = jets.term(jets.falling(shape, k + 1), _poisson(a, x, k + 1), (order,))
        product = product + term * ((-1) ** (in_x - k) * math.comb(in_x, k))
    if not in_x:
        return product
    ratio = _ratios(
        in_x,
        lambda k: jets.linear(((a - x) - (k + 1)) / x, 1 / x),
        lambda k: jets.linear(-k / x, 0),
        jets.linear(x.full(1), 0),
    )
    density = shape * _poisson(a, x, 1)
    return where(x < 1, product, where(density(0).equals(0), 0, (density * ratio)(order)))


def _gammainc(wants_upper: bool, orders: ir.Orders, a: Real, x: Real) -> Real:
    (order, in_x), rule = orders, tail_rule(x.is_single, orders[0])
    a, x = a.astype(FLOAT64), x.astype(FLOAT64)
    is_nothing, is_all = a.equals(math.inf), x.equals(math.inf)
    if in_x:
        inside = _gamma_density(a, x, order, in_x - 1) * (-1 if wants_upper else 1)
    else:
        is_upper = x - a > 1
        is_head = ~is_upper & (a < 1)
        log_head, tail = _log_gamma_head(a, x, is_head), _gamma_tail(a, x, is_upper, ~is_head, rule)
        head = jets.exp(log_head)
        inside = _signed(
            is_upper if wants_upper else ~is_upper,
            Jet(lambda k: where(is_head, head(k), tail(k))),
            where(is_head, -expm1(log_head(0)), 1 - tail(0)),
            (order,),
        )
        is_nothing = is_nothing | x.equals(0)
    edge = 0 if any(orders) else where(~is_all if wants_upper else is_all, 1, 0)
    is_valid = _is_positive(a, x) & ~(a.equals(math.inf) & is_all)
    return where(is_valid, where(is_nothing | is_all, edge, inside), math.nan)


def _is_positive(a: Real, b: Real) -> Real:
    """One of them may be zero."""
    return ~(a < 0) & ~(b < 0) & (a + b > 0)


class _Beta(NamedTuple):
    """`y` is `1 - x`. The smaller of the two is exact."""

    a: Real
    b: Real
    x: Real
    y: Real

    @property
    def gap(self) -> Real:
        """Positive if the upper tail is the one to integrate."""
        return (self.b + 1) * self.x - (self.a + 1) * self.y

    def mirrored(self, condition: Real) -> "_Beta":
        a, b, x, y = self
        return _Beta(*(where(condition, *pair) for pair in ((b, a), (a, b), (y, x), (x, y))))

    def share(self) -> Jet:
        """`b / (a + b)`."""
        inverse = 1 / (self.a + self.b)

        def derivative(i: int, j: int) -> Real:
            if not i + j:
                return self.b / (self.a + self.b)
            factor = (i * self.b - j * self.a) * inverse * -_reciprocal_factor(i + j - 1)
            return factor * inverse ** (i + j)

        return Jet(derivative)

    def binomial(self, i_lowered: int = 0, j_lowered: int = 0) -> Jet:
        """`x**a y**b` times the binomial coefficient, with lowered powers. That is a quotient of
        three Poisson probabilities."""
        (a, b, x, y), gap = self, self.gap
        n = a + b
        mean = n + 2

        def logarithm(i: int, j: int) -> Real:
            if i and j:
                return log_gamma(n + 1, i + j)
            if i + j > 1:
                return short_rise(a + 1, b, i) if i else short_rise(b + 1, a, j)
            first = log_poisson(a, mean * x, gap, i, i_lowered) if not j else 0
            second = log_poisson(b, mean * y, -gap, j, j_lowered) if not i else 0
            lowering = 0 if i + j else (i_lowered + j_lowered) * log(mean)
            return -log_poisson(n, mean, n.full(1), i + j) + lowering + first + second

        return jets.exp(Jet(logarithm))


def _beta_moments(beta: _Beta, is_upper: Real, is_needed: Real, rule: Rule) -> Jet:
    """The tail over the density at its start. Its length is found as in `_gamma_tail`."""
    a, b, x, y = beta.mirrored(is_upper)
    n, slope, depth = a + b, a * y - b * x, rule.depth
    length = _reach(slope, n * x * y, y, depth)
    length = log1p(expm1((depth + b * length) / n) / y)
    shift = where(is_upper, length, -length) * table(rule.points, x)  # of logit(t)
    a, b, x, y = beta
    rises, falls = y * shift, -x * shift
    bend = log1p(x * exp_remainder(rises) + y * exp_remainder(falls))
    terms = table(rule.weights, x) * exp((a * y - b * x) * shift - n * bend)
    log_t, log_rest = rises - bend, falls - bend  # how log(t) and log(1 - t) have changed
    return Jet(lambda i, j: length * summed(terms * log_t**i * log_rest**j, is_needed))


def _log_beta_head(beta: _Beta, is_needed: Real, rule: Rule) -> Jet:
    """The logarithm of the lower tail over `b / (a + b)`, for `a < 1`. In the odds `r`, the density
    is `r**(a - 1) (1 + r)**-(a + b)`."""
    a, b, x, y = beta
    odds, distances = x / y, rule.depth * rule.points
    distance, log_odds = table(distances, x), log(odds)
    bend = log1p(odds * table(np.exp(-distances), x))
    weights = table(rule.depth * rule.weights, x) * exp(-a * distance)
    excess = expm1(-(a + b) * bend)

    def correction(i: int, j: int) -> Real:
        terms = excess * (-distance) ** i if not j else x.full(0)
        for k in range(not j, i + 1):
            terms = terms + (excess + 1) * (-bend) ** (j + k) * (-distance) ** (i - k) * math.comb(
                i, k
            )
        return summed(weights * terms, is_needed)

    def normaliser(i: int, j: int) -> Real:
        if i:
            return log_gamma(a + b + 1, i + j) - (0 if j else _log_factorial(a, i))
        return short_rise(b + 1, a, j) - (0 if j else _log_factorial(a, 0))

    power = jets.linear(a * log_odds, log_odds, 0) + Jet(normaliser)
    return power + jets.log1p(jets.linear(a, 1, 0) * Jet(correction))


def _beta_density(beta: _Beta, orders: ir.Orders, in_x: int) -> Real:
    """As `_gamma_density`."""
    a, b, x, y = beta
    first, product = jets.linear(a, 1, 0), x.full(0)
    for k in range(in_x + 1):
        coefficient = jets.falling(first, k + 1) * beta.share()
        if rest := in_x - k:
            coefficient = coefficient * jets.falling(jets.linear(b - 1, 0, 1), rest)
        term = jets.term(coefficient, beta.binomial(k + 1, rest + 1), orders)
        product = product + term * ((-1) ** rest * math.comb(in_x, k))
    if not in_x:
        return product
    ratio = _ratios(
        in_x,
        lambda k: jets.linear((a - (k + 1)) / x - (b - (k + 1)) / y, 1 / x, -1 / y),
        lambda k: jets.linear(a + b - (k + 1), 1, 1).scaled(-k / (x * y)),
        jets.linear(x.full(1), 0, 0),
    )
    density = first * beta.share() * beta.binomial(1, 1)
    central = where(density(0, 0).equals(0), 0, (density * ratio)(*orders))
    return where((a + b + 2) * x * y < 1, product, central)


def _beta_integral(beta: _Beta, wants_upper: bool, orders: ir.Orders, rule: Rule) -> Real:
    is_upper = beta.gap > 0
    lower = beta.mirrored(is_upper)
    is_head = lower.a < 1
    moments = _beta_moments(beta, is_upper, ~is_head, rule)
    tail = jets.linear(beta.a, 1, 0) * beta.share() * moments * beta.binomial()
    log_head = _log_beta_head(lower, is_head, rule)
    head = lower.share() * jets.exp(log_head)
    return _signed(
        is_upper if wants_upper else ~is_upper,
        Jet(lambda i, j: where(is_head, where(is_upper, head(j, i), head(i, j)), tail(i, j))),
        where(is_head, -expm1(log_head(0, 0) - log1p(lower.a / lower.b)), 1 - tail(0, 0)),
        orders,
    )


def _betainc(wants_upper: bool, orders: ir.Orders, a: Real, b: Real, x: Real) -> Real:
    (i, j, in_x), rule = orders, tail_rule(x.is_single, sum(orders[:2]))
    a, b, x = (each.astype(FLOAT64) for each in (a, b, x))
    beta = _Beta(a, b, x, 1 - x)
    is_left, is_right = b.equals(math.inf), a.equals(math.inf)  # where all the mass is
    is_valid = _is_positive(a, b) & ~(is_left & is_right) & ~(x < 0) & (beta.y > -1e-300)
    is_edge = is_left | is_right
    if in_x:
        inside = _beta_density(beta, (i, j), in_x - 1) * (-1 if wants_upper else 1)
    else:
        inside = _beta_integral(beta, wants_upper, (i, j), rule)
        is_edge = is_edge | x.equals(0) | x.equals(1)
    if any(orders):
        return where(is_valid, where(is_edge, 0, inside), math.nan)
    is_all = x.equals(1) | ((is_left | a.equals(0)) & (x > 0))
    edge = where(~is_all if wants_upper else is_all, 1, 0)
    return where(is_valid, where(is_edge | a.equals(0) | b.equals(0), edge, inside), math.nan)


GAMMAINC = Approximated("gammainc", functools.partial(_gammainc, False), saturating=True)
GAMMAINCC = Approximated("gammaincc", functools.partial(_gammainc, True), saturating=True)
BETAINC = Approximated("betainc", functools.partial(_betainc, False))
BETAINCC = Approximated("betaincc", functools.partial(_betainc, True))

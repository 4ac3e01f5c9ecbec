"""Derive the polynomials of the vector maths by Remez exchange, and print them as C.

python tools/fit_polynomials.py > templates/graphc_templates/polynomials.h
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]

Real = Any
GRID_POINTS = 600
EXCHANGES = 8

HEADER = """\
/* Minimax polynomials, written by tools/fit_polynomials.py.
 *
 * Each stated error is relative to the whole function, before the coefficients are rounded. Terms
 * are taken in pairs, which halves the chain of dependent operations for one more product. */"""


class Fit(NamedTuple):
    """function(t) = leading(t) + t^power P(t^step) for t in `interval`."""

    name: str
    formula: str
    function: Callable[[Real], Real]
    leading: Callable[[Real], Real]
    power: int
    step: int
    interval: tuple[float, float]
    terms: tuple[int, int]  # for float32 and float64


def log_ratio(t: Real) -> Real:
    return 2 * mp.atanh(t / 2)


def mapped_erfc(t: Real) -> Real:
    x = 8 / (1 - t) - 4
    return (x + 0.75) * mp.exp(x * x) * mp.erfc(x)


# fmt: off
FITS = [
    Fit("exp", "exp(t) - 1 = t + t^2 P(t)", mp.expm1, lambda t: t, 2, 1, (-0.347, 0.347), (5, 10)),
    Fit("coth", "t coth(t / 2) = 2 + t^2 P(t^2)",
        lambda t: t * mp.coth(t / 2), lambda t: 2, 2, 2, (0, 0.347), (2, 5)),
    Fit("softplus", "2 atanh(t / 2) = t + t^3 P(t^2)",
        log_ratio, lambda t: t, 3, 2, (0, 0.667), (4, 9)),
    Fit("log", "2 atanh(t / 2) = t + t^3 P(t^2)", log_ratio, lambda t: t, 3, 2, (0, 0.344), (3, 7)),
    Fit("precise_log", "2 atanh(t / 2) = t + t^3 / 12 + t^5 P(t^2)",
        log_ratio, lambda t: t + t**3 / 12, 5, 2, (0, 0.344), (3, 7)),
    Fit("sin", "sin(t) = t + t^3 P(t^2)", mp.sin, lambda t: t, 3, 2, (0, 0.8), (3, 6)),
    Fit("cos", "cos(t) = 1 - t^2 / 2 + t^4 P(t^2)",
        mp.cos, lambda t: 1 - t**2 / 2, 4, 2, (0, 0.8), (3, 6)),
    Fit("arcsin", "arcsin(t) = t + t^3 P(t^2)", mp.asin, lambda t: t, 3, 2, (0, 0.5), (5, 12)),
    Fit("arctan", "arctan(t) = t + t^3 P(t^2)", mp.atan, lambda t: t, 3, 2, (0, 1), (8, 20)),
    Fit("erf", "erf(t) = t + t P(t^2)", mp.erf, lambda t: t, 1, 2, (0, 1), (7, 12)),
    Fit("erfc", "With x = 8 / (1 - t) - 4, (x + 3 / 4) exp(x^2) erfc(x) = P(t)",
        mapped_erfc, lambda t: 0, 0, 1, (-1, 1), (12, 24)),
    Fit("gammaln", "gammaln(2 + t) / t = P(t)",
        lambda t: mp.loggamma(2 + t) / t, lambda t: 0, 0, 1, (-0.5, 0.5), (8, 18)),
]
# fmt: on


def remez(fit: Fit, terms: int) -> tuple[list[Real], Real]:
    """Return the coefficients of P, lowest first, and the largest relative error."""
    low, high = map(mp.mpf, fit.interval)
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    grid = [(low + high) / 2 - (high - low) / 2 * mp.cos(angle) for angle in angles]
    values = [fit.function(t) for t in grid]
    # Dividing by the magnitude keeps the weight positive, so that the best error alternates.
    targets = [(value - fit.leading(t)) / abs(value) for t, value in zip(grid, values, strict=True)]
    rows = [
        [t ** (fit.power + fit.step * j) / abs(value) for j in range(terms)]
        for t, value in zip(grid, values, strict=True)
    ]
    nodes = [(GRID_POINTS - 1) * (i + 1) // (terms + 1) for i in range(terms + 1)]
    for _ in range(EXCHANGES):
        system = mp.matrix([[*rows[node], (-1) ** i] for i, node in enumerate(nodes)])
        coefficients = list(mp.lu_solve(system, [targets[node] for node in nodes]))[:terms]
        errors = [
            mp.fdot(row, coefficients) - target for row, target in zip(rows, targets, strict=True)
        ]
        nodes = alternating_peaks(errors, terms + 1)
    return coefficients, max(map(abs, errors))


def alternating_peaks(errors: list[Real], count: int) -> list[int]:
    """Return the positions of `count` consecutive peaks, one from each run of one sign."""
    runs = groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def statements(literals: list[str], vector: str) -> list[str]:
    """Horner's rule, over pairs of terms where there are enough of them."""

    def horner(lowest: str, *higher: str) -> str:
        return f"muladd_{vector}(x, {horner(*higher)}, {lowest})" if higher else lowest

    if len(literals) <= 3:
        return [f"return {horner(*literals)};"]
    *pairs, last = [horner(*literals[i : i + 2]) for i in range(0, len(literals), 2)]
    first = last if len(literals) % 2 == 0 else f"splat_{vector}({last})"
    steps = [f"sum = muladd_{vector}(sum, square, {pair});" for pair in reversed(pairs)]
    return [f"{vector} square = x * x, sum = {first};", *steps, "return sum;"]


def definition(fit: Fit, vector: str, terms: int) -> str:
    coefficients, error = remez(fit, terms)
    spelling = "{:.9g}f" if vector == "f32v" else "{!r}"
    literals = [spelling.format(float(coefficient)) for coefficient in coefficients]
    low, high = fit.interval
    return "\n".join(
        [
            f"/* {fit.formula} on [{low}, {high}], within {float(error):.1e}. */",
            f"INLINE {vector} {fit.name}_polynomial_{vector}({vector} x) {{",
            *(f"    {statement}" for statement in statements(literals, vector)),
            "}",
        ]
    )


def main() -> None:
    mp.mp.dps = 80
    print(HEADER)
    for fit in FITS:
        for vector, terms in zip(("f32v", "f64v"), fit.terms, strict=True):
            print("\n" + definition(fit, vector, terms))


if __name__ == "__main__":
    main()

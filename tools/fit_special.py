"""Fit the rational functions of `graphc.special`, and print them as Python.

python tools/fit_special.py > graphc/special/fits.py
"""

import functools
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]

Real = Any
POINTS_PER_TERM = 3
ROUNDS = 8

HEADER = '''\
"""Rational functions, written by tools/fit_special.py.

Each is a numerator and a denominator, lowest power first, for float32 and then for float64. The
stated errors are relative, before the coefficients are rounded.
"""

Ratio = tuple[tuple[float, ...], tuple[float, ...]]
Fit = tuple[Ratio, Ratio]

# fmt: off'''


class Fit(NamedTuple):
    """The intervals and the degrees, of numerator and denominator, are for float32 and float64."""

    name: str
    formula: str
    function: Callable[[Real], Real]
    intervals: tuple[tuple[float, float], tuple[float, float]]
    degrees: tuple[tuple[int, int], tuple[int, int]]


def erfcinv_ratio(t: Real) -> Real:
    depth = t * (t + 2)
    with mp.workdps(40):
        return mp.findroot(lambda z: mp.log(mp.erfc(z)) + depth, t) / depth


def scaled_bessel_i(order: int, t: Real) -> Real:
    x = 16 / (t + 1)
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


def hankel_part(order: int, part: int, t: Real) -> Real:
    x = 3 / mp.sqrt(t)
    wave = mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj((order + 0.5) * mp.pi / 2 - x)
    return x * wave.imag if part else wave.real


# fmt: off
FITS = [
    Fit("ERFCINV", "erfcinv(exp(-u)) / u, where t = sqrt(u + 1) - 1",
        erfcinv_ratio, ((0, 9.3), (0, 26.4)), ((4, 5), (13, 14))),
    *(Fit(f"I{order}", f"sqrt(x) exp(-x) I{order}(x), where t = 16 / x - 1",
          functools.partial(scaled_bessel_i, order), ((-1, 1), (-1, 1)), ((5, 0), (23, 0)))
      for order in (0, 1)),
    *(Fit(f"{name}{order}", f"{factor}{name}{order}(x) of Hankel's form, where t = 9 / x^2",
          functools.partial(hankel_part, order, part), ((0, 1), (0, 1)), ((3, 3), (8, 8)))
      for order in (0, 1) for part, (name, factor) in enumerate([("P", ""), ("Q", "x ")])),
]
# fmt: on


def samples(fit: Fit, interval: tuple[float, float], count: int) -> list[tuple[Real, Real]]:
    low, high = map(mp.mpf, interval)
    cosines = (mp.cos(mp.pi * (i + 0.5) / count) for i in range(count))
    return [(t, fit.function(t)) for t in ((low + high - (high - low) * c) / 2 for c in cosines)]


def value(coefficients: list[Real], t: Real) -> Real:
    return mp.fdot(coefficients, (t**k for k in range(len(coefficients))))


def rational(points: list[tuple[Real, Real]], top: int, bottom: int) -> list[list[Real]]:
    """Least squares in the relative error. Each round is linear, because it divides by the last
    round's denominator (Sanathanan and Koerner)."""
    denominator = [mp.mpf(1)]
    for _ in range(ROUNDS if bottom else 1):
        rows, targets = [], []
        for t, y in points:
            weight = 1 / (y * value(denominator, t))
            powers = [weight * t**k for k in range(max(top, bottom) + 1)]
            rows.append([*powers[: top + 1], *(-y * power for power in powers[1 : bottom + 1])])
            targets.append(y * weight)
        columns = list(zip(*rows, strict=True))
        normal = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
        found = list(mp.lu_solve(normal, [mp.fdot(column, targets) for column in columns]))
        numerator, denominator = found[: top + 1], [mp.mpf(1), *found[top + 1 :]]
    return [numerator, denominator]


def definition(fit: Fit) -> str:
    ratios, errors = [], []
    for interval, degrees, digits in zip(fit.intervals, fit.degrees, (9, 17), strict=True):
        top, bottom = rational(samples(fit, interval, POINTS_PER_TERM * sum(degrees)), *degrees)
        checks = samples(fit, interval, 199)
        errors.append(float(max(abs(value(top, t) / value(bottom, t) / y - 1) for t, y in checks)))
        ratio = tuple(tuple(float(mp.nstr(c, digits)) for c in side) for side in (top, bottom))
        ratios.append(textwrap.fill(f"{ratio},", 100, **INDENTS))
    comment = f"# {fit.formula}: within {errors[0]:.0e} and {errors[1]:.0e}."
    return "\n".join([comment, f"{fit.name}: Fit = (", *ratios, ")"])


INDENTS: dict[str, Any] = {
    "initial_indent": " " * 4,
    "subsequent_indent": " " * 6,
    "break_on_hyphens": False,
}


def main() -> None:
    mp.mp.dps = 150
    print(HEADER, "\n\n".join(map(definition, FITS)), "# fmt: on", sep="\n")


if __name__ == "__main__":
    main()

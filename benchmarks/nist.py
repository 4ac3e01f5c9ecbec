"""Fit NIST's reference problems with SciPy's least_squares and graphc's residual and Jacobian.

Prints, from each of NIST's two starts, how many digits of the worst parameter agree with the
certified value, which has 11. Fails if any fit has fewer than 6.
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import graphc as gc

CERTIFIED_DIGITS, REQUIRED_DIGITS = 11, 6
TOLERANCES = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)


def thurber(b, x):
    numerator = b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3
    return numerator / (1 + b[4] * x + b[5] * x**2 + b[6] * x**3)


def misra1a(b, x):
    return b[0] * (1 - np.exp(-b[1] * x))


def enso(b, x):
    def cycle(period, even, odd):
        angle = 2 * np.pi * x / period
        return even * np.cos(angle) + odd * np.sin(angle)

    return b[0] + cycle(12, *b[1:3]) + cycle(*b[3:6]) + cycle(*b[6:9])


MODELS = {"Thurber": thurber, "Misra1a": misra1a, "ENSO": enso}


def read(path):
    """The two starts, the certified parameters, and the observations (x, y)."""
    text = path.read_text()
    *starts, certified, _ = np.loadtxt(re.findall(r"(?m)^ *b\d+ *=(.*)$", text), unpack=True)
    y, x = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:], unpack=True)
    return starts, certified, (x, y)


def agreeing_digits(model, path):
    """One figure for each start."""

    def residual(b, x, y):
        return model(b, x) - y

    starts, certified, data = read(path)
    function, jacobian = gc.jit(residual), gc.jit(gc.jacobian(residual))
    fits = [least_squares(function, b, jacobian, args=data, **TOLERANCES) for b in starts]
    errors = [np.max(np.abs(fit.x / certified - 1)) for fit in fits]
    return -np.log10(np.maximum(errors, 10.0**-CERTIFIED_DIGITS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NIST's StRD files, such as Thurber.dat")
    folder = parser.parse_args().folder
    paths = {name: folder / f"{name}.dat" for name in MODELS}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        parser.error(f"{folder} lacks {', '.join(missing)}")
    digits = {name: agreeing_digits(MODELS[name], path) for name, path in paths.items()}
    print("digits    start 1  start 2")
    for name, (first, second) in digits.items():
        print(f"{name:8}{first:9.1f}{second:9.1f}")
    if not np.min(list(digits.values())) >= REQUIRED_DIGITS:
        sys.exit(f"A fit has fewer than {REQUIRED_DIGITS} digits.")


if __name__ == "__main__":
    main()

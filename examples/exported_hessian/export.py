"""Export Rosenbrock's function, its gradient and its Hessian as C, which newton.c then minimises.

In this folder:  python export.py && cmake -B build && cmake --build build && build/newton
"""

import sys
from pathlib import Path

import numpy as np

import graphc as gc


def rosenbrock(x, steepness):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def derivatives(x, steepness):
    value, gradient = gc.value_and_grad(rosenbrock)(x, steepness)
    return {"value": value, "gradient": gradient, "hessian": gc.hessian(rosenbrock)(x, steepness)}


def main():
    folder = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent / "exported"
    x = gc.input("x", ("n",))  # the C function takes n as an argument
    for path in gc.jit(derivatives).compile(x, 100.0).export(folder, "rosenbrock"):
        print("wrote", path)


if __name__ == "__main__":
    main()

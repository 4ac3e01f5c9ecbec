"""Test problems from the literature, with their published solutions.

The stiff ones are from the Test Set for IVP Solvers (Mazzia and Magherini, University of Bari), the
orbit from Hairer, Nørsett and Wanner, "Solving Ordinary Differential Equations I", and the systems
from Moré, Garbow and Hillstrom, "Testing Unconstrained Optimization Software" (1981).
"""

import numpy as np


def robertson(t, y, k=(0.04, 3e7, 1e4)):
    made, paired, returned = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return np.stack([returned - made, made - returned - paired, paired])


def van_der_pol(t, y):
    return np.stack([y[1], ((1 - y[0] ** 2) * y[1] - y[0]) / 1e-6])


def hires(t, y):
    bound = 280 * y[5] * y[7]
    return np.stack(
        [
            -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
            bound - 1.81 * y[6],
            -bound + 1.81 * y[6],
        ]
    )


def arenstorf(t, y, moon=0.012277471):
    x, z, u, v = y
    near, far = ((x + moon) ** 2 + z**2) ** 1.5, ((x - 1 + moon) ** 2 + z**2) ** 1.5
    pull = (1 - moon) * (x + moon) / near + moon * (x - 1 + moon) / far
    return np.stack([u, v, x + 2 * v - pull, z - 2 * u - (1 - moon) * z / near - moon * z / far])


ORBIT = [0.994, 0.0, 0.0, -2.00158510637908252240537862224]

# For each: f, the method, the start, the last time, and the state then.
# fmt: off
EQUATIONS = {
    "robertson": (robertson, "stiff", [1.0, 0.0, 0.0], 1e11,
                  [0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050]),
    "van_der_pol": (van_der_pol, "stiff", [2.0, 0.0], 2.0,
                    [1.706167732170483, -0.8928097010247975]),
    "hires": (hires, "stiff", [1.0, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122,
              [0.7371312573325668e-3, 0.1442485726316185e-3, 0.5888729740967575e-4,
               0.1175651343283149e-2, 0.2386356198831331e-2, 0.6238968252742796e-2,
               0.2849998395185769e-2, 0.2850001604814231e-2]),
    "arenstorf": (arenstorf, "explicit", ORBIT, 17.0652165601579625588917206249, ORBIT),
}
# fmt: on


def rosenbrock(x):
    return np.stack([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def powell_badly_scaled(x):
    return np.stack([1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001])


def powell_singular(x):
    a, b, c, d = x
    return np.stack([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + np.where(x[0] < 0, 0.5, 0)
    return np.stack([10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2]])


def brown_almost_linear(x):
    return np.concatenate([x[:-1] + np.sum(x) - (x.size + 1), np.prod(x)[None] - 1])


def boundary_value(x):
    h, padded = 1 / (x.size + 1), np.pad(x, 1)
    return 2 * x - padded[:-2] - padded[2:] + h**2 * (x + h * np.arange(1, x.size + 1) + 1) ** 3 / 2


def broyden_tridiagonal(x):
    padded = np.pad(x, 1)
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def variably_dimensioned(x):
    weights = np.arange(1, x.size + 1)
    total = np.sum(weights * (x - 1))
    return x - 1 + weights * total * (1 + 2 * total**2)


def wood(x):
    a, b, c, d = x
    valleys = 100 * (b - a**2) ** 2 + (1 - a) ** 2 + 90 * (d - c**2) ** 2 + (1 - c) ** 2
    return valleys + 10 * (b + d - 2) ** 2 + 0.1 * (b - d) ** 2


def brown_badly_scaled(x):
    return (x[0] - 1e6) ** 2 + (x[1] - 2e-6) ** 2 + (x[0] * x[1] - 2) ** 2


def beale(x):
    return sum((y - x[0] * (1 - x[1] ** i)) ** 2 for i, y in enumerate([1.5, 2.25, 2.625], 1))


GRID = np.arange(1, 11) / 11

# For each: the function, the standard start, and the solution if one is published.
SYSTEMS = {
    "rosenbrock": (rosenbrock, [-1.2, 1.0], [1, 1]),
    "powell_badly_scaled": (powell_badly_scaled, [0.0, 1.0], [1.098159e-5, 9.106146]),
    "powell_singular": (powell_singular, [3.0, -1.0, 0.0, 1.0], [0, 0, 0, 0]),
    "helical_valley": (helical_valley, [-1.0, 0.0, 0.0], [1, 0, 0]),
    "brown_almost_linear": (brown_almost_linear, np.full(10, 0.5), None),
    "boundary_value": (boundary_value, GRID * (GRID - 1), None),
    "broyden_tridiagonal": (broyden_tridiagonal, -np.ones(10), None),
    "variably_dimensioned": (variably_dimensioned, 1 - np.arange(1, 11) / 10, np.ones(10)),
}
MINIMA = {
    "rosenbrock": (lambda x: np.sum(rosenbrock(x) ** 2), [-1.2, 1.0], [1, 1]),
    "wood": (wood, [-3.0, -1.0, -3.0, -1.0], [1, 1, 1, 1]),
    "brown_badly_scaled": (brown_badly_scaled, [1.0, 1.0], [1e6, 2e-6]),
    "beale": (beale, [1.0, 1.0], [3, 0.5]),
    "helical_valley": (lambda x: np.sum(helical_valley(x) ** 2), [-1.0, 0.0, 0.0], [1, 0, 0]),
}

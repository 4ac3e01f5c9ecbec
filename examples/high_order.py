"""A fourth-order residual: the deflection of a simply supported plate under a sinusoidal load.

The plate equation is laplacian(laplacian(w)) = load on the unit square. A network, times a factor
that gives the edges their conditions, is fitted to it by L-BFGS.
"""

import numpy as np
from scipy.optimize import minimize

import graphc as gc

WIDTH = 8


def edges(point):
    """Zero, with zero curvature, along every edge."""
    return gc.sin(np.pi * point[0]) * gc.sin(np.pi * point[1])


def deflection(params, point):
    # Cosines are even about each edge, so the product stays odd about it.
    hidden, bias, out = (
        params[: 2 * WIDTH].reshape(2, WIDTH),
        params[-2 * WIDTH : -WIDTH],
        params[-WIDTH:],
    )
    return edges(point) * (gc.tanh(gc.cos(np.pi * point) @ hidden + bias) @ out)


def exact(point):
    """Navier's solution, for a load of two modes."""
    x, y = np.pi * point[..., 0], np.pi * point[..., 1]
    return np.sin(x) * np.sin(y) / 4 + np.sin(2 * x) * np.sin(y) / 25


def load(point):
    x, y = np.pi * point[0], np.pi * point[1]
    return np.pi**4 * (gc.sin(x) + gc.sin(2 * x)) * gc.sin(y)


def loss(params, points):
    biharmonic = gc.laplacian(gc.laplacian(deflection, 1), 1)
    residuals = gc.vmap(lambda point: biharmonic(params, point) - load(point))(points)
    return gc.mean(residuals**2) / np.pi**8


def main():
    rng = np.random.default_rng(0)
    start, points = rng.normal(size=4 * WIDTH) / 4, rng.random((500, 2))
    both = gc.jit(gc.value_and_grad(loss))
    fit = minimize(both, start, (points,), "L-BFGS-B", jac=True, options={"ftol": 1e-12})

    unseen = rng.random((1000, 2))
    fitted = gc.vmap(deflection, (None, 0))(fit.x, unseen)
    error = np.linalg.norm(fitted - exact(unseen)) / np.linalg.norm(exact(unseen))
    print(f"loss {fit.fun:.1e} after {fit.nit} steps; relative error {error:.1e}")
    assert error < 1e-2


if __name__ == "__main__":
    main()

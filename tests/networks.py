"""Small networks and losses that hold their derivatives, for tests of structure."""

from itertools import pairwise

import numpy as np

import graphc as gc


def parameters(sizes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [
        ((rng.normal(size=(m, n)) / m**0.5).astype(dtype), rng.normal(size=n).astype(dtype) / 4)
        for m, n in pairwise(sizes)
    ]


def network(params, x, activation=gc.tanh):
    for w, b in params[:-1]:
        x = activation(x @ w + b)
    return x @ params[-1][0] + params[-1][1]


def heat_loss(params, points):
    """The mean squared residual of u_t + u u_x = u_xx, at points (t, x)."""

    def u(t, x):
        return network(params, gc.stack([t, x]))[0]

    def residual(t, x):
        u_x = gc.grad(u, 1)
        return gc.grad(u, 0)(t, x) + u(t, x) * u_x(t, x) - gc.grad(u_x, 1)(t, x)

    return gc.mean(gc.vmap(residual)(points[:, 0], points[:, 1]) ** 2)

"""Pairs, graphs, meshes and images, where an array over all pairs, edges or windows is large."""

import functools

import numpy as np

from control import elastic_body, elastic_energy
from science import F32, force_data
from workloads import layers, mlp, normal, uniform, workload


@workload
def sinkhorn_pairs(ad, n=3000):
    """Kernel weights between two clouds, normalised by rows and then by columns: two passes over
    all pairs, and two more for the gradient."""

    def loss(x, y):
        weights = ad.exp(-ad.sum((x[:, None] - y) ** 2, -1))
        weights = weights / ad.sum(weights, 1, keepdims=True)
        return ad.sum((weights / ad.sum(weights, 0)) ** 2)

    return (uniform(0, (n, 3)), uniform(1, (n, 3))), {"plain": ad.value_and_grad(loss)}


@workload
def graph_hvp(ad, atoms=1000, neighbours=16, width=32):
    """A Hessian-vector product, in the positions, of two rounds of gated messages."""
    xp = ad.xp

    def energy(x, params, species, i, j):
        h, r = params[0][species], ad.sqrt(ad.sum((x[j] - x[i]) ** 2, -1))[:, None]
        for rates, update in params[1]:
            messages = ad.tanh(h[j] - h[i]) * ad.exp(-rates * r)
            h = h + mlp(update, xp.zeros_like(h).at[i].add(messages), ad.tanh)
        return ad.sum(h * h)

    def product(params, x, species, i, j, v):
        return ad.jvp(lambda x: ad.grad(energy)(x, params, species, i, j), (x,), (v,))[1]

    block = 1 + uniform(2, width, F32), layers((width, width, width), F32)
    params = normal(6, (4, width), F32), [block] * 2
    return (params, *force_data(atoms, neighbours)), {"plain": product}


@workload
def fem_hvp(ad, cells=20):
    """A neo-Hookean body's Hessian times a vector, with no matrix."""

    def product(x, unshape, dofs, v):
        def energy(x):
            return ad.sum(ad.vmap(functools.partial(elastic_energy, ad.xp))(x[dofs], unshape))

        return ad.jvp(ad.grad(energy), (x,), (v,))[1]

    x, unshape, dofs = elastic_body(cells)
    return (x, unshape, dofs, normal(1, x.shape)), {"plain": product}


@workload
def image_filter(ad, side=192, channels=32):
    """The gradient of two convolutions and a pool, on one large image."""

    def loss(weights, x):
        for w in weights:
            x = ad.xp.maximum(ad.conv(x, w, stride=1, padding=1), 0)
        return ad.mean(ad.xp.max(x.reshape(1, side // 2, 2, side // 2, 2, -1), (2, 4)) ** 2)

    weights = [normal(i, (3, 3, channels, channels), F32, 0.06) for i in range(2)]
    x = normal(2, (1, side, side, channels), np.float32)
    return (weights, x), {"plain": ad.value_and_grad(loss)}

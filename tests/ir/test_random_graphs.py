"""Random chains of the operations that simplification rewrites, against NumPy.

Each chain is linear, so its Jacobian is NumPy's result for each unit array.
"""

import numpy as np
import pytest

import graphc as gc
from checks import MODES, same, sample


def random_step(rng, shape):
    """A linear function, in NumPy, of an array of this shape."""
    ndim, size = len(shape), int(np.prod(shape))
    axis, place = rng.integers(max(ndim, 1)), rng.integers(ndim + 1)
    order, mask, weights = rng.permutation(ndim), rng.random(shape) < 0.6, rng.normal(size=shape)
    steps = [
        lambda x: np.expand_dims(x, place),
        lambda x: np.transpose(x, order),
        lambda x: np.squeeze(x),
        lambda x: np.reshape(x, np.array(shape, int)[order]),
        lambda x: np.where(mask, x, 0),
        lambda x: x * weights - x,
    ]
    if size <= 16:
        repeated = (*shape[:place], rng.integers(1, 4), *shape[place:])
        steps += [lambda x: np.broadcast_to(np.expand_dims(x, place), repeated)] * 2
        steps += [lambda x: np.stack([x, 2 * x], place)]
    if ndim:
        before, length = (slice(None),) * axis, shape[axis]
        window = slice(rng.choice([None, 1, -1, -2]), None, rng.choice([1, -1, 2]))
        matrix = rng.normal(size=(length, 2))
        steps += [
            lambda x: np.sum(x, axis),
            lambda x: x[(*before, window)],
            lambda x: np.concatenate([x[(*before, window)], x], axis),
            lambda x: np.moveaxis(x, axis, -1) @ matrix,
        ]
        if length:
            indices = rng.integers(-length, length, [(), (2,), (2, 1)][rng.integers(3)])
            steps += [lambda x: x[(*before, indices)]]
    return steps[rng.integers(len(steps))]


def random_chain(seed):
    rng = np.random.default_rng(seed)
    x = value = sample(rng.integers(1, 4, rng.integers(3)), seed=seed)
    steps = []
    for _ in range(6):
        steps.append(random_step(rng, value.shape))
        value = steps[-1](value)

    def chain(x):
        for step in steps:
            x = step(x)
        return x

    return chain, x


def check_chains(target, seeds):
    chains, points = zip(*map(random_chain, seeds), strict=True)

    def everything(points):
        return [
            [f(x), *(gc.jacobian(f, mode=mode)(x) for mode in MODES)]
            for f, x in zip(chains, points, strict=True)
        ]

    results = gc.jit(everything, target=target)(points)
    for seed, f, x, (value, *jacobians) in zip(seeds, chains, points, results, strict=True):
        same(value, f(x), f"seed {seed}")
        columns = np.stack([f(unit.reshape(x.shape)) for unit in np.eye(x.size)], -1)
        for jacobian in jacobians:
            same(jacobian, columns.reshape(value.shape + x.shape), f"seed {seed}")


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_chains(target, first):
    check_chains(target, range(first, first + 10))


def test_many_random_chains_on_the_reference_target():
    check_chains("numpy", range(40, 400))

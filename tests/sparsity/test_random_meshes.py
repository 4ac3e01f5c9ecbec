"""Random chains of long moves and sums, which are what element structure is found in."""

import numpy as np
import pytest
import scipy.sparse as sp

import graphc as gc
from checks import same

N = 40


def added(x, y, rng):
    total = np.zeros_like(x) if rng.random() < 0.5 else y.copy()
    np.add.at(total, rng.integers(0, N, (N, 2)), np.stack([x * y, np.sin(x)], 1))
    return total


def assigned(x, y, rng):
    x, places = x.copy(), rng.integers(0, N, 60)
    x[places] = y[places] * x[rng.integers(0, N, 60)]
    return x


def elements(x, y, rng):
    corners = np.concatenate([x, np.ones(9), y])[
        rng.integers(0, 2 * N + 9, (N, rng.integers(1, 6)))
    ]
    return np.sin(np.sum(corners * corners[:, :1], 1))


STEPS = [
    added,
    assigned,
    elements,
    elements,
    lambda x, y, rng: x * y,
    lambda x, y, rng: x - 2 * y,
    lambda x, y, rng: np.cos(x),
    lambda x, y, rng: np.roll(x, rng.integers(1, 4)),
    lambda x, y, rng: x[rng.integers(0, N, N)],
    lambda x, y, rng: np.pad(x[2:] * y[:-2], 1, constant_values=0.5),
    lambda x, y, rng: np.where(rng.random(N) < 0.5, x, y),
    lambda x, y, rng: np.where(x.real > 0.7, x, y),
    lambda x, y, rng: x * (rng.random(N) < 0.7),
    lambda x, y, rng: x * y[rng.integers(N)],
    lambda x, y, rng: np.concatenate([x[1:], np.mean(y * y)[None]]),
    lambda x, y, rng: np.repeat(np.sin(x.reshape(-1, 4).sum(1)), 4),
    lambda x, y, rng: np.outer(x, [1, 2]).T.ravel()[::2] * y,
    lambda x, y, rng: sp.csr_array(rng.normal(size=(N, N)) * (rng.random((N, N)) < 0.05)) @ x,
]


def chain(seed):
    def f(x):
        rng, values = np.random.default_rng(seed), [x]
        for _ in range(rng.integers(1, 6)):
            values.append(rng.choice(STEPS)(values[-1], values[rng.integers(len(values))], rng))
        return values[-1][rng.integers(0, N, N)] if seed % 3 == 0 else values[-1]

    return f


def check(seed):
    f, (x, prices) = chain(seed), np.random.default_rng(seed).uniform(0.2, 1.2, (2, N))
    want = np.stack([f(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(N)], 1)
    same(gc.sparse.jacobian(f)(x).toarray(), want, f"seed {seed}")

    def loss(x):
        return prices @ f(x) + np.sum(f(x) ** 2) * (seed % 2)

    same(gc.sparse.hessian(loss)(x).toarray(), gc.hessian(loss)(x), f"seed {seed}")


@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(25, 1500), marks=pytest.mark.slow)]
)
def test_chains(seeds):
    for seed in seeds:
        check(seed)

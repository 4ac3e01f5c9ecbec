"""Stencils in loops, and their adjoints."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from checks import sample
from loop_programs import Plain, slope


def around(w):
    return w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2]


def walled(u):
    new = u.copy()
    new[1:-1, 1:-1] = around(u)
    new[0], new[:, -1] = 1.0, new[:, -2]
    return new


NEIGHBOURS = {
    "rolled": lambda u: sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)),
    "walled": walled,
    **{mode: lambda u, m=mode: around(np.pad(u, 1, m)) for mode in ("constant", "edge", "wrap")},
}


def probed(name):
    def loss(xp, k):
        step = lambda u, _: (u + k * NEIGHBOURS[name](u), None)  # noqa: E731
        return np.sum(xp.scan(step, np.sin(k), length=3)[0][1:4, -3:] ** 2)

    return loss


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_gradients(name, cpu_target):
    loss, k, v = probed(name), sample((2, 27, 35)) / 9, sample((27, 35), seed=1)
    f = gc.value_and_grad(lambda k: loss(gc, k), mode="reverse")
    (value, one), (_, many) = gc.jit(lambda k: (f(k[0]), gc.vmap(f)(k)), cpu_target)(k)
    want = [slope(loss, each, v) for each in (k[0], *k)]
    assert_allclose([value, *np.sum([one, *many] * v, (1, 2))], [loss(Plain, k[0]), *want])


@pytest.mark.parametrize("name", ["rolled", "constant"])
def test_the_adjoint_is_one_pass_with_an_interior(name):
    def loss(u):
        return np.sum(gc.scan(lambda u, _: (NEIGHBOURS[name](u) / 4, None), u, length=9)[0] ** 2)

    compiled = gc.jit(gc.grad(loss)).compile(np.ones((128, 128)))
    steps = [kernel for kernel in compiled._target.program.kernels if kernel.depth]
    passes = [x for x in steps if x.region.comps[0].domain == (128, 128)]
    assert len(passes) == 2 and not any("bool" in x.description for x in steps)
    interiors = re.findall(r"FOR_INNER_VECTORS\(j, 0, 128, LANES64, (.*), \{", compiled.source)
    middle = {"first": 0, "row": 64, "j": 64, "LANES64": 8}
    assert len(interiors) == 2 and all(eval(x.replace("&&", "and"), middle) for x in interiors)


@pytest.mark.parametrize("has_length", [False, True])
def test_nan_that_is_discarded_stays_so(has_length, target):
    """The way back first runs without masks, and must notice when it needs them."""

    def loss(k):
        step = lambda i, u: u * np.sqrt(k)  # noqa: E731
        return np.sum(gc.fori_loop(0, 4 if has_length else gc.sum(k[:4] > 0), step, k)[:300])

    def both(k):
        gradient = gc.grad(loss, mode="reverse")
        return gradient(k[0]), gradient(k[1]), gc.vmap(gradient)(k)

    k = np.tile(1 + sample(600) / 9, (2, 1))
    k[1, 400:] = -1, *np.zeros(199)
    want = np.where(np.arange(600) < 300, 3 * k[0] ** 2, 0)
    assert_allclose(np.vstack(gc.jit(both, target)(k)), [want] * 4)

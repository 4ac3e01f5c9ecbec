"""A function that needs every kind of command, and the same in NumPy.

`cuda/every_array.gc` holds `released` as a release whose kernels each took every array saved it,
with no cubin. Never write that file again.
"""

import numpy as np

import graphc as gc
from shared_bodies import shared

WEIGHTS = np.linspace(-1, 1, 15).reshape(5, 3)


def released(x, rate, picks, wrap=lambda f: f):
    centre = wrap(lambda v, k: v - gc.mean(v) / k)
    return {
        "counts": gc.adjoint(gc.sum(x[picks]), x),
        "halved": gc.while_loop(lambda v: gc.sum(v * v) > 1, lambda v: v * rate, x),
        "centred": gc.scan(lambda v, k: (centre(centre(v, k), k), None), x, np.arange(2.0, 5))[0],
    }


def every_command(x, rate, picks):
    heavy = [lambda v: v / gc.sum(v * v), lambda v: v - gc.max(gc.sin(v @ WEIGHTS))]
    return released(x, rate, picks, shared) | {"chosen": gc.switch(picks[0], heavy, x)}


def compiled(f):
    inputs = [gc.input("x", ("n", 5)), gc.input("rate", ()), gc.input("picks", "k", np.int32)]
    return gc.compile(inputs, f(*inputs), "cuda")


def check(f, x, rate, picks, place=np.asarray):
    counts, halved = np.zeros_like(x), x
    np.add.at(counts, picks, 1)
    while np.sum(halved**2) > 1:
        halved = halved * rate
    expected = {
        "counts": counts,
        "halved": halved,
        "centred": x - x.mean() * 15 / 16,
        "chosen": x - np.sin(x @ WEIGHTS).max() if picks[0] > 0 else x / np.sum(x * x),
    }
    results = f(place(x), rate, picks)
    assert len(results) >= 3
    for name, value in results.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-12, atol=1e-14, err_msg=name)

"""For random programs, the sparse derivatives are the dense ones, at any input."""

import numpy as np
import pytest

import graphc as gc
from graphc.sparse import compression, structure
from graphc.tracing import tracing
from random_graphs.libraries import Graphc
from random_graphs.runs import draw

QUICK = [3, 8, 13, 22, 27]
SEEDS = [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in range(100)]
LARGEST = 300  # entries of the argument, and of the results


def check(program):
    """The first two real arguments are variables, of which one is differentiated."""
    rng = np.random.default_rng(program.seed)
    values = [x.sample(rng) for x in program.inputs]
    real = [place for place, x in enumerate(values) if x.dtype.kind == "f"][:2]

    def f(*given):
        every = [gc.asarray(x) for x in values]
        for place, x in zip(real, given, strict=True):
            every[place] = x
        return gc.ravel_tree([gc.zeros(0), *program.function(Graphc())(*every)])[0]

    def loss(*given):
        y = f(*given)
        return np.sum(y * np.cos(np.arange(y.size)))

    def both(*given):
        jacobian = gc.sparse.jacobian(f)(*given), gc.jacobian(f)(*given)
        if "def " in program.body and program.seed % 4:  # the Hessians of loops are slow to build
            return [jacobian]
        return [jacobian, (gc.sparse.hessian(loss)(*given), gc.hessian(loss)(*given))]

    if not real or values[real[0]].size > LARGEST:
        return False
    inputs = [gc.input(f"x{place}", values[place].shape, values[place].dtype) for place in real]
    if f(*inputs).size > LARGEST:
        return False
    with tracing():
        compiled = gc.compile(inputs, both(*inputs), "numpy")
    tolerance = 1e-3 if "float32" in repr(program) else 1e-8
    for _ in range(2):
        for sparse, dense in compiled(*(program.inputs[place].sample(rng) for place in real)):
            got, want = sparse.toarray(), dense.reshape(sparse.shape)
            is_known = np.isfinite(want)
            allowed = tolerance * (1 + abs(want[is_known]).max(initial=0))
            np.testing.assert_allclose(got[is_known], want[is_known], 0, allowed)
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_against_dense(seed, monkeypatch):
    """Most axes here are short, so some runs count fewer as short, and batch colours sooner."""
    for module in (structure, compression):
        monkeypatch.setattr(module, "SHORT", [1, 3, 32][seed % 3])
    monkeypatch.setattr(compression, "MOST_APART", [4, 32][seed % 2])
    checked = 0
    for program in draw(seed, 16):
        try:
            checked += check(program)
        except Exception as error:
            error.add_note(repr(program))
            raise
    assert checked

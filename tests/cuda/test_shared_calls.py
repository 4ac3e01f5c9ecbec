"""A function that is called many times is compiled once for a GPU, and launched for each call."""

import numpy as np
import pytest

import graphc as gc
import graphc_runtime
from checks import same, sample
from graphc.simplify import inlining
from shared_bodies import shared

pytestmark = pytest.mark.usefixtures("unrolled")
STEPS = 120


def mix(x, force):
    return np.tanh(np.roll(x, 1) * 0.5 + force) + 0.1 * x.mean()


def driven(step, x, forces):
    for force in forces:
        x = step(x, force)
    return x


def nested(wrap, scan, while_loop, x, forces, picks):
    """Calls in loops, calls in calls and loops in calls, on rows that are not aligned."""
    weights = sample(7, np.float32, seed=5)

    @wrap
    def inner(x, force):
        return np.roll(x, 1) * weights / 4 + force + np.cos(x[picks]).sum()

    @wrap
    def outer(x, force):
        x = inner(inner(x, force), force)
        return while_loop(lambda v: (v * v).sum() > 1, lambda v: v / 2, x)

    def step(x, pair):
        return outer(outer(x, pair[0]), pair[1]), None

    x = outer(outer(x, forces[0, 1]), forces[-1, 0])
    return scan(step, x, forces)[0]


def numpy_scan(step, x, xs):
    return driven(lambda *a: step(*a)[0], x, xs), None


def numpy_while(goes_on, step, x):
    while goes_on(x):
        x = step(x)
    return x


@pytest.mark.parametrize("shape", [(), (50,)])
def test_a_step_that_fuses_is_inlined(shape, monkeypatch):
    monkeypatch.setattr(inlining, "FEW_NODES", 0)
    x, step = gc.input("x", shape), shared(lambda x, force: np.sin(x) + force)
    compiled = gc.compile([x], driven(step, x, [x] * 3), "cuda")
    assert compiled.stats.kernels == 1 and not compiled._target.plan.functions


def test_a_step_with_too_many_arrays_for_a_kernel_is_inlined(monkeypatch):
    monkeypatch.setattr(inlining, "FEW_NODES", 0)
    for most, functions in (3, 1), (2, 0):
        monkeypatch.setattr(inlining, "MOST_POINTERS", most)
        x = gc.input("x", (50,))
        compiled = gc.compile([x], driven(shared(mix), x, [x] * 3), "cuda")
        assert len(compiled._target.plan.functions) == functions


@pytest.mark.cuda
def test_a_step_and_its_adjoint_are_compiled_once():
    x, forces, step = sample(21), sample((STEPS, 21)), gc.jit(mix)
    f = gc.value_and_grad(lambda x, forces: driven(step, x, forces * 0.1).sum())
    compiled = gc.jit(f, "cuda").compile(x, forces)
    assert compiled.stats.kernels < 12 and "calls of mix" in compiled.explain()
    value, gradient = compiled(x, forces)
    along = sample(21, seed=3)
    moved = driven(mix, x + 1e-30j * along, forces * 0.1).sum()
    same(value, moved.real), same(gradient @ along, moved.imag * 1e30, atol=0)


@pytest.mark.cuda
def test_calls_and_loops_inside_one_another(monkeypatch, tmp_path):
    monkeypatch.setattr(inlining, "FEW_NODES", 0)
    x, picks = gc.input("x", (7,), np.float32), gc.input("picks", "slot0", np.int32)
    forces = gc.input("forces", ("step0", 2, 7), np.float32)
    result = nested(shared, gc.scan, gc.while_loop, x, forces, picks)
    compiled = gc.compile([x, forces, picks], result, "cuda")
    assert len(compiled._target.plan.functions) == 4  # two, inside the scan and outside it

    compiled.save(tmp_path / "f.gc")
    assert (tmp_path / "f.gc").read_bytes().startswith(b"graphc function 6\n")
    x, forces, picks = sample(7, np.float32), sample((3, 2, 7), np.float32), np.int32([3, -1])
    wanted = nested(lambda f: f, numpy_scan, numpy_while, x, forces, picks)
    for f in compiled, graphc_runtime.load(tmp_path / "f.gc"):
        same(f(x, forces, picks), wanted)
        with pytest.raises(gc.IndexingError, match="in inner"):
            f(x, forces, picks + 4)
    runs = {kernel.runs for kernel in compiled.profile(x, forces, picks, calls=1).kernels}
    assert {2, 4, 6, 12} <= runs

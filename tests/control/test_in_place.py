"""Updates in loops: their values and derivatives, and that a step costs what it touches."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from checks import sample
from graphc import ir
from graphc.loops import program
from graphc.report.work import traffic
from graphc_runtime.programs import CProgram
from loop_programs import INTRICATE, OPEN_ENDED, PROGRAMS, SPARSE, Plain, curvature, slope

A, V, W = (sample(72, seed=seed) / 2 for seed in range(3))
SOME_SLOW = [pytest.param(x, marks=[pytest.mark.slow] * (x in INTRICATE)) for x in PROGRAMS]


def along(f, direction, mode):
    if mode == "forward":
        return lambda a: gc.jvp(f, (a,), (direction[: len(a)],))[1]
    return lambda a: gc.grad(f, mode="reverse")(a) @ direction[: len(a)]


def on_graphc(name):
    return lambda a: PROGRAMS[name](gc, a)


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_slopes(name, cpu_target):
    f, given = on_graphc(name), A.copy()
    got = gc.jit(
        lambda a: [f(a), along(f, V, "forward")(a), along(f, V, "reverse")(a)], target=cpu_target
    )(given)
    want = slope(PROGRAMS[name], A, V)
    assert_allclose(got, [PROGRAMS[name](Plain, A), want, want], rtol=1e-10)
    assert (given == A).all()


@pytest.mark.parametrize("name", SOME_SLOW)
def test_curvatures(name):
    stacks = [("reverse", "reverse"), ("reverse", "forward"), ("forward", "reverse")]
    f = on_graphc(name)
    got = gc.jit(lambda a: [along(along(f, V, m), W, n)(a) for m, n in stacks])(A)
    assert_allclose(got, curvature(PROGRAMS[name], A, V, W), rtol=1e-6)


def batched(names):
    def f(rows):
        found = []
        for each in map(on_graphc, names):
            total = gc.grad(lambda rows, each=each: gc.sum(gc.vmap(each)(rows)), mode="reverse")
            found.append([gc.vmap(gc.grad(each, mode="reverse"))(rows) @ V, total(rows) @ V])
        return found

    return f


@pytest.mark.parametrize("name", SOME_SLOW)
def test_batches(name):
    rows = sample((19, 72)) / 2
    want = [slope(PROGRAMS[name], a, V) for a in rows]
    assert_allclose(gc.jit(batched([name]))(rows)[0], [want, want], rtol=1e-9)


@pytest.mark.cuda
def test_on_cuda():
    names, rows = ["fills", "branches", "until", "writes_repeated_indices"], sample((17, 72)) / 2
    fs = [gc.grad(on_graphc(name), mode="reverse") for name in names]
    got = gc.jit(lambda x: [[f(x[0]), gc.vmap(f)(x)[-1]] for f in fs], target="cuda")(rows)
    want = [[slope(PROGRAMS[name], a, V) for a in rows[[0, -1]]] for name in names]
    assert_allclose(np.array(got) @ V, want, rtol=1e-9)


def bytes_in_steps(f, *args):
    """What the kernels in loops move in one step each, and the workspace."""
    with mock.patch.object(CProgram, "load"):  # it never runs, so no C need be built
        compiled = gc.jit(f).compile(*args)
    loops = compiled._target.program

    def repeated(order, is_inside):
        for item in order:
            if isinstance(item, program.Repeat):  # one over segments may copy a checkpoint
                yield from repeated(item.body, item.length is not None or is_whole(item))
            elif isinstance(item, program.Choice):
                yield from (x for case in item.cases for x in repeated(case, is_inside))
            elif is_inside or item.repeat:
                yield item

    def is_whole(repeat):
        first = next(x for x in program.items(repeat.body) if isinstance(x, program.Kernel))
        loops = [x for x in first.region.enclosing if x.op.kind is ir.Kind.LOOP]
        return not loops[repeat.depth].params.spec.over_segments

    moved = sum(sum(traffic(kernel.region)) for kernel in repeated(loops.order, False))
    return moved, compiled.stats.workspace_bytes


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x in OPEN_ENDED[1:])) for x in SPARSE]
)
def test_a_step_costs_what_it_touches(name):
    f, n = on_graphc(name), 60_000 if name in OPEN_ENDED else 30_000
    gradient = gc.grad(f, mode="reverse")

    def everything(a):
        second = gc.grad(lambda a: gc.sum(gradient(a) ** 2), mode="reverse")
        return (
            f(a),
            gradient(a),
            gc.jvp(gradient, (a,), (a,)),
            None if name in ("until", *OPEN_ENDED) else second(a),
        )

    for g, shape in ((everything, n), (gc.vmap(gradient), (2, n))):
        moved, workspace = bytes_in_steps(g, np.ones(shape))
        assert 0 < moved < n / 2 and workspace < 5000 * n


def test_a_write_keeps_only_what_it_overwrote():
    gradient = gc.grad(on_graphc("reads_all_and_writes_one"))
    assert gc.jit(gradient).compile(np.ones(3000)).stats.workspace_bytes < 300 * 3000


def test_carries_a_step_apart_are_stored_once():
    def f(a):
        step = lambda s, _: ((s[1], np.sin(s[0] * s[1]) * a), None)  # noqa: E731
        return gc.sum(gc.scan(step, (a, a), length=200)[0][1])

    a = np.ones(4096)
    assert gc.jit(gc.grad(f)).compile(a).stats.workspace_bytes < 1.2 * 200 * a.nbytes


def test_an_update_that_fails_leaves_the_argument_as_it_was(cpu_target):
    def fill(u, places):
        for_each = lambda u, i: (u.at[i].set(1.0), None)  # noqa: E731
        u[:] = gc.scan(for_each, u, places)[0]

    u = np.zeros(100)
    with pytest.raises(gc.IndexingError, match=r"(?s)100.*u\.at\[i\]\.set"):
        gc.jit(fill, target=cpu_target)(u, np.array([3, 100, 5]))
    assert not u.any()

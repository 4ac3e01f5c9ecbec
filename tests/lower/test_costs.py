"""What the cost model chooses, and that each choice gives the same values."""

import re

import numpy as np
import pytest

import graphc as gc
from checks import same, sample
from graphc import ir, simplify
from graphc.loops import program


def kernels(compiled):
    return compiled._target.program.kernels


def statements(kernel):
    return [each for stage in kernel.stages for each in program.statements(stage.body)]


def chain(x):
    return np.sum(np.sin(x[1:] * x[:-1])) * np.sum(x * x)


def test_an_unrelated_output_changes_nothing():
    def f(x, y, count):
        for _ in range(count):
            y = np.tanh(y[::-1] * y[0])
        return gc.vmap(gc.hessian(chain))(x), y

    def length(count):
        x, y = gc.input("x", (2000, 8)), gc.input("y", (8,))
        every = ir.topological(simplify.prepare(simplify.finish([v._node for v in f(x, y, count)])))
        return sum(2000 in node.shape for node in every)

    assert length(0) == length(60) > 200


def normalised(x, y):
    weights = np.exp(-np.sum((x[:, None] - y) ** 2, -1))
    return np.sum((weights / weights.sum(0)) ** 2, 1)


@pytest.mark.parametrize(("n", "is_stored"), [(300, True), (3000, False)])
def test_two_passes_over_many_pairs_store_nothing(n, is_stored):
    x, y = sample((2, n, 3))
    f = gc.jit(normalised).compile(x, y)
    same(f(x, y), normalised(x, y))
    assert (f._target.program.temporary_bytes >= 8 * n * n) == is_stored
    choice = "store it" if is_stored else "compute it again"
    assert re.search(rf"which later kernels read \(test_costs.py:\d+\):\s+{choice}", f.explain())


def bend(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def phases(u):
    return bend(np.pad(u[1:-1, 1:-1] ** 3 - bend(u), 1))


def test_the_stages_of_a_large_stencil_share_a_kernel_through_halos():
    x = gc.input("x", ("n", 1500))
    f = gc.compile([x], phases(x))
    assert f.stats.kernels == 1 and f._target.program.temporary_bytes == 0
    assert "with a halo of 2 rows" in f.explain()
    for rows in (3, 4, 45, 301):
        u = sample((rows, 1500))
        same(f(u), phases(u))


def test_messages_need_no_array_over_the_edges(target):
    nodes, edges = 50, 2000
    h, (i, j) = (
        sample((nodes, 24), np.float32),
        np.random.default_rng(0).integers(0, nodes, (2, edges)),
    )

    def energy(h, i, j):
        return np.sum(np.zeros_like(h).at[i].add(h[i] * h[j]) ** 2) / 2

    wide, total, want = h.astype(float), np.zeros(h.shape), np.zeros(h.shape)
    np.add.at(total, i, wide[i] * wide[j])
    np.add.at(want, i, total[i] * wide[j]), np.add.at(want, j, total[i] * wide[i])
    f = gc.jit(gc.grad(energy), target).compile(h, i, j)
    same(f(h, i, j), want.astype(np.float32), atol=0.01)
    assert target == "numpy" or f._target.program.temporary_bytes < 4 * edges * 24


def test_a_gather_of_rows_keeps_all_its_lanes():
    h, i = sample((50, 64), np.float32), np.arange(1000) % 50
    f = gc.jit(lambda h, i: np.tanh(h[i])).compile(h, i)
    same(f(h, i), np.tanh(h[i]))
    assert kernels(f)[0].stages[-1].lane_bits == 32


def test_a_batch_of_weights_is_transposed_once():
    w, x = sample((20, 64, 64)), sample((300, 20, 64))
    f = gc.jit(lambda w, x: np.einsum("kij,nkj->nki", w, x) ** 2).compile(w, x)
    same(f(w, x), np.einsum("kij,nkj->nki", w, x) ** 2, atol=1e-10)
    calls = [x for k in kernels(f) for x in statements(k) if isinstance(x, program.RoutineCall)]
    assert {call.routine for call in calls} == {"product"}


def test_a_derivative_is_summed_before_it_is_contracted():
    w, x, shift = sample((40, 30)), sample((500, 40)), sample(40, seed=1)
    f = gc.jit(gc.grad(lambda shift, w, x: np.sum(np.sin((x - shift) @ w)))).compile(shift, w, x)
    same(f(shift, w, x), -w @ np.cos((x - shift) @ w).sum(0), atol=1e-10)
    calls = [x for k in kernels(f) for x in statements(k) if isinstance(x, program.RoutineCall)]
    assert sum("product" in call.routine for call in calls) == 1


def test_the_zeros_of_a_constant_are_not_multiplied_but_still_spread_nan(cpu_target):
    table = np.zeros((8, 8, 8))
    table[range(8), range(8), np.arange(8) * 3 % 8] = np.arange(2, 10)
    y = sample((100, 8))
    y[3, 2], y[4, 5], y[5, :2] = np.inf, np.nan, np.inf
    f = gc.jit(lambda y: np.einsum("eb,abk->eak", y, table), cpu_target).compile(y)
    with np.errstate(invalid="ignore"):
        same(f(y), np.sum(y[:, None, :, None] * table, 2))
    if cpu_target == "c":
        lets = [x for x in statements(kernels(f)[0]) if isinstance(x, program.Let)]
        operations = [x.expression.op for x in lets if isinstance(x.expression, program.Operation)]
        assert 0 < sum(op in (ir.MULTIPLY, ir.MULADD) for op in operations) <= 16


@pytest.mark.parametrize("d", [13, 37])
def test_a_rolled_hessian_off_and_on_its_diagonals(d, target):
    def cubic(x):
        return np.sum(x[2:] * x[1:-1] * x[:-2]) + np.sum(x * x) ** 2

    x, k = sample((21, d)), np.arange(d - 2)
    want = 8 * x[:, :, None] * x[:, None] + 4 * np.sum(x * x, 1)[:, None, None] * np.eye(d)
    for a, b, c in [(0, 1, 2), (0, 2, 1), (1, 2, 0)]:
        want[:, k + a, k + b] += x[:, k + c]
        want[:, k + b, k + a] += x[:, k + c]
    got = gc.jit(lambda x: (gc.vmap(gc.hessian(cubic))(x), gc.hessian(cubic)(x[0])), target)(x)
    same(got[0], want), same(got[1], want[0])


def test_an_awkward_last_axis_is_stored_before_a_good_one(target):
    def f(h, mixing, i):
        messages = np.tanh(np.einsum("eca,eak->eck", h[i], mixing))
        spread = np.sum(messages[..., None] * mixing[:, None], 2) / messages.sum((0, 2))[:, None]
        return np.sum(np.einsum("eck,eak->eca", spread, mixing) * messages, (1, 2))

    args = sample((30, 32, 9)), sample((100, 9, 9), seed=1), np.arange(100) % 30
    compiled = gc.jit(f, target).compile(*args)
    same(compiled(*args), f(*args), rtol=1e-9)
    assert target == "numpy" or re.search(r"\[32,9\].*: exchanged", compiled.explain(full=True))


def test_axes_that_continue_one_another_run_as_one_loop():
    x = sample((64, 50, 7, 5), np.float32)
    f = gc.jit(lambda x: np.sum(np.tanh(x), (1, 2, 3))).compile(x)
    same(f(x), np.sum(np.tanh(x), (1, 2, 3)), atol=1e-4)
    loops = [x for x in statements(kernels(f)[0]) if isinstance(x, program.Loop)]
    assert not any(loop.stops == (5,) for loop in loops)


def test_a_basis_meets_a_matrix_without_a_product(cpu_target):
    a, x = sample((50, 40)), sample((40,))
    both = [gc.jacobian(lambda x: np.sin(a @ x), mode=mode) for mode in ("forward", "reverse")]
    linear = gc.jit(gc.jacobian(lambda x, a: a @ x, mode="forward"), cpu_target).compile(x, a)
    for f in both:
        same(gc.jit(f, cpu_target)(x), np.cos(a @ x)[:, None] * a)
    a[3, 4] = np.inf
    same(linear(x, a), a)
    assert "matrix product" not in linear.explain()

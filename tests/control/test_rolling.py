"""A long Python loop becomes a loop again, and means what it did."""

import os
import pickle

import numpy as np
import pytest

import graphc as gc
import python_loops
from checks import same, sample
from graphc import ir
from graphc.simplify import repetition
from python_loops import SIDE, SQUARE, forward_substitution, jacobi

A, B = sample((SIDE, SIDE)) / SIDE + np.eye(SIDE), sample(SIDE, seed=1) / 2
ALONG = sample(A.shape, seed=2), sample(B.shape, seed=3)


def operations(compiled):
    return [x.op for x in ir.with_bodies(ir.topological(compiled._graph.outputs))]


def loss_of(f):
    return lambda *args: np.sum(np.sin(f(*args)))


def check(f, target, args=(A, B), along=ALONG, most_nodes=np.inf):
    """The value against NumPy's, and both modes against a complex step."""
    loss = loss_of(f)

    def every(*args):
        return f(*args), gc.grad(loss, (0, 1))(*args), gc.jvp(loss, args, along)[1]

    compiled = gc.jit(every, target).compile(*args)
    value, gradients, forward = compiled(*args)
    slope = loss(*(x + 1e-30j * d for x, d in zip(args, along, strict=True))).imag * 1e30
    same(value, f(*args), rtol=1e-9, atol=1e-11)
    reverse = sum(np.sum(g * d) for g, d in zip(gradients, along, strict=True))
    assert [reverse, forward] == pytest.approx([slope, slope], rel=1e-7, abs=1e-9)
    assert compiled.stats.nodes < most_nodes
    return ir.LOOP in operations(compiled)


@pytest.mark.parametrize("f", SQUARE)
def test_values_and_slopes(f):
    assert check(f, "numpy", most_nodes=1500)


@pytest.mark.parametrize("f", [forward_substitution, python_loops.leapfrog])
def test_on_every_target(f, target):
    assert check(f, target)


def test_the_graph_does_not_grow_with_the_steps():
    u, f = sample((20, 30)), sample((20, 30), seed=1)
    few, many = (gc.jit(jacobi, static_argnums=2).compile(u, f, n) for n in (50, 200))
    assert few.stats.nodes == many.stats.nodes
    assert np.array_equal(many(u, f), jacobi(u, f, 200))


def test_a_graph_that_was_built_by_hand():
    x = y = gc.input("x", "n")
    for _ in range(2000):
        y = y * 1.001 + 0.01
    compiled = gc.compile([x], [y, gc.adjoint(y.sum(), x), gc.tangent(y, x, x)], "numpy")
    gain = 1.001**2000
    same(compiled(B), [gain * B + 10 * (gain - 1), np.full_like(B, gain), gain * B])
    assert compiled.stats.nodes < 100


def test_a_short_loop_stays_unrolled():
    u = sample((20, 30))
    assert ir.LOOP not in operations(gc.jit(jacobi, "numpy", 2).compile(u, u, 9))


def test_padding_is_never_seen(cpu_target):
    def solved(a, b):
        return forward_substitution(a, b).sum()

    upper = np.triu(np.ones_like(A, bool), 1)
    value, (by_a, by_b) = gc.jit(gc.value_and_grad(solved, (0, 1)), cpu_target)(
        np.where(upper, np.nan, A), B
    )
    x, weights = np.linalg.solve(np.tril(A), B), np.linalg.solve(np.tril(A).T, np.ones(SIDE))
    same(value, x.sum()), same(by_b, weights), same(by_a, -np.tril(np.outer(weights, x)))


def test_extremes_and_means_of_growing_slices():
    def f(x):
        return np.stack([x[:i].max() - x[i:].min() + x[:i].mean() for i in range(1, len(x))])

    compiled = gc.jit(f).compile(B)
    assert ir.LOOP in operations(compiled)
    same(compiled(B - 5), f(B - 5))


def test_second_derivatives_of_a_batch():
    def f(b):
        return np.sum(forward_substitution(A, b) ** 2)

    inverse = np.linalg.inv(np.tril(A))
    hessians = gc.jit(gc.vmap(gc.hessian(f)), "numpy")(np.stack([B, -B]))
    same(hessians, np.stack([2 * inverse.T @ inverse] * 2))


def test_an_argument_that_is_updated_in_place():
    def sweep(a, b):
        for i in range(1, len(a)):
            a[i] += np.sum(a[i - 1] * b) / 9

    ours, theirs = A.copy(), A.copy()
    compiled = gc.jit(sweep).compile(A, B)
    compiled(ours, B), sweep(theirs, B)
    same(ours, theirs)
    assert ir.LOOP in operations(compiled)


def test_moving_writes_that_do_not_repeat_are_not_updates():
    def f(x):
        out = gc.zeros((12, 12)) if isinstance(x, gc.Array) else np.zeros((12, 12))
        for i, j in np.ndindex(12, 12):
            out[i, j] = x[i] ** (j % 5) + out[i // 2, j // 3]
        return out

    compiled = gc.jit(f, "numpy").compile(B)
    same(compiled(B), f(B))
    assert not {ir.UPDATE, ir.WRITE} & set(operations(compiled))


def test_a_few_snapshots_do_not_keep_every_step():
    def f(u):
        snapshots = []
        for step in range(300):
            u = np.roll(u, 1) * 0.5 + u * 0.5
            snapshots += [u] * (step % 100 == 50)
        return snapshots

    u = sample(10_000)
    compiled = gc.jit(f).compile(u)
    same(compiled(u), f(u))
    assert ir.LOOP in operations(compiled) and compiled.stats.workspace_bytes < 12 * u.nbytes


def test_a_history_that_is_read_afterwards_is_not_kept():
    def f(u):
        states = []
        for _ in range(150):
            states.append(u := np.roll(u, 1) * 0.5 + u * 0.5)
        return np.stack([x[5] for x in states]), sum(np.sum(x * x) for x in states)

    u = sample(50_000)
    compiled = gc.jit(f).compile(u)
    for got, want in zip(compiled(u), f(u), strict=True):
        same(got, want)
    assert ir.LOOP in operations(compiled) and compiled.stats.workspace_bytes < 12 * u.nbytes


def test_what_runs_faster_unrolled_stays_so():
    def horner(x, y=0.0):
        for k in range(400):
            y = y * x + 1 / (k + 1)
        return y

    def layers(x, weights):
        for w in weights:
            x = np.tanh(x @ w)
        return x

    large = gc.input("x", 200_000)
    weights = [gc.input("w", (300, 300)) for _ in range(100)]
    for f, args in (horner, [large]), (gc.vmap(horner), [large]), (layers, [np.ones(300), weights]):
        assert ir.LOOP not in operations(gc.jit(f, "numpy").compile(*args))
    assert ir.LOOP in operations(gc.jit(horner, "numpy").compile(B))


def test_lengths_that_are_only_added_up_do_not_stop_it():
    def f(x):
        costs, best = np.abs(x[:, None] - B), x
        for row in costs:
            best = row + np.minimum(best, np.roll(best, 1)) + np.min(best)
        return best

    compiled = gc.jit(f, "numpy").compile(B / 2)
    same(compiled(B / 2), f(B / 2))
    assert ir.LOOP in operations(compiled)


def test_a_padded_invariant_that_is_also_one_steps_value():
    def f(x):
        y = 2 * x
        sums = [np.sum(np.sin(y[:i])) for i in range(2, len(x))]
        return np.stack(sums), np.sin(y[:-1])

    for got, want in zip(gc.jit(f, "numpy")(B), f(B), strict=True):
        same(got, want)


def test_a_factor_of_zero_still_ends_a_derivative():
    def f(k):
        return sum(np.sum(np.sqrt(0.01 * step * k)) for step in range(100))

    k = 1 + B**2
    compiled = gc.jit(gc.grad(f), "numpy").compile(k)
    same(compiled(k), sum(np.sqrt(0.01 * step / k) / 2 for step in range(100)))
    assert ir.LOOP in operations(compiled)


def test_a_norm_is_not_parted_from_its_functions():
    def f(x):
        r = np.abs(x)
        return sum(np.sum(np.cos(k * r)) for k in range(2, 80))

    same(gc.hessian(f)(np.zeros(2)), -np.eye(2) * sum(k * k for k in range(2, 80)))


def test_nor_is_it_when_the_steps_are_only_collected():
    def f(x):
        r = np.abs(x)
        return np.stack([np.sum(np.cos(k * r)) for k in range(2, 80)]).sum()

    same(gc.hessian(f)(np.zeros(2)), -np.eye(2) * sum(k * k for k in range(2, 80)))


def test_prints_keep_their_order(capfd):
    def f(x):
        for _ in range(70):
            x = gc.debug_print("b", np.sum(gc.debug_print("a", x) * np.array([0.5, 0.5])) + 1)
        return x

    gc.jit(f, "numpy")(0.0)
    assert [line[0] for line in capfd.readouterr().out.splitlines()] == ["a", "b"] * 70


def test_an_index_out_of_range_names_its_line():
    def f(x, index):
        total = 0
        for i in range(100):
            total = total + np.sum(x[index[i]])
        return total

    index = np.arange(100) % SIDE
    compiled = pickle.loads(pickle.dumps(gc.jit(f).compile(A, index)))
    same(compiled(A, index), f(A, index))
    with pytest.raises(IndexError, match=r"(?s)70 is out of range.*x\[index\[i\]\]"):
        compiled(A, index + 1)


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("LOOP_SEEDS", "0 10").split())))
def test_random_loops(seed, monkeypatch):
    """For more, set LOOP_SEEDS="10 500", and perhaps LOOP_TARGET=c."""
    monkeypatch.setattr(repetition, "WORTHWHILE", 20)
    text, names = python_loops.drawn(seed), {"np": np, "C": A.T, "put": python_loops.put}
    print(text)
    exec(compile(text, f"<loop {seed}>", "exec"), names)
    print("rolled:", check(names["f"], os.environ.get("LOOP_TARGET", "numpy")))

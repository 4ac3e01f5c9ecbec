"""Very long programs, and the limits beyond which a graph is refused."""

import random
import sys

import numpy as np
import pytest

import graphc as gc
from checks import same, sample
from graphc.codegen import c, source
from graphc.ir import limits
from graphc.ir.limits import NODE_LIMIT
from graphc.schedule import budget


def test_a_chain_of_20000_operations_and_its_slope():
    def chain(x):
        for step in range(10_000):
            x = np.sin(x) + 1e-6 * (step % 7)
        return x

    x = np.linspace(0.1, 1, 37)
    assert sys.getrecursionlimit() < 10_000
    compiled = gc.jit(chain).compile(gc.input("x", "n"))
    same(compiled(x), chain(x))
    same(gc.grad(chain, mode="reverse")(0.5), chain(0.5 + 1e-30j).imag * 1e30, rtol=1e-9)
    assert compiled.source.count("sin_f64v(") < 100  # what the C compiler's time depends on


def test_a_chain_that_does_not_repeat_is_cut_into_short_functions(monkeypatch):
    monkeypatch.setattr(budget, "MANY_NODES", 1000)
    functions = [np.sin, np.cos, np.tanh, np.arctan, np.negative, lambda x: x * 0.9, np.square]
    chosen = random.Random(0).choices(functions, k=2000)

    def chain(x):
        for f in chosen:
            x = f(x)
        return x

    compiled = gc.jit(chain).compile(sample(20))
    same(compiled(sample(20)), chain(sample(20)))
    assert max(part.count("_f64v(") for part in compiled.source.split("\n}\n")) < 200


def test_no_function_stores_a_thousand_results():
    hessian = gc.hessian(lambda p: sum(p) ** 3)
    source = gc.jit(hessian, "c").compile([0.5] * 32).source
    assert max(part.count("] = ") for part in source.split("\n}\n")) < 500


def test_parts_with_stages_of_every_kind(monkeypatch):
    monkeypatch.setattr(c, "PART_STATEMENTS", 1)
    monkeypatch.setattr(c, "MOST_UNTILED", 1)

    def f(x, w, index):
        for step in range(3):
            x = np.tanh(x @ w) + np.pad(x, ((step, 0), (0, 0)))[: x.shape[0]] * np.float32(step)
            x = x - x.mean(0) + np.where(x > step, x[index[step]], 0.5) + np.cumsum(x, 1) / 9
        last, stack = gc.scan(lambda c, row: (np.sin(c / 2 + row), c.max()), x[0], x)
        return x, last, stack, np.linalg.solve(w, x.T), np.argsort(x, 0) + 2**40

    w, index = sample((7, 7)) + 3 * np.eye(7), np.array([0, -1, 5])
    compiled = gc.jit(f).compile(gc.input("x", ("n", 7)), w, index)
    assert "stage_0(" in compiled.source
    for rows in (6, 3001):
        x = sample((rows, 7))
        for got, want in zip(compiled(x, w, index), f(x, w, index), strict=True):
            same(got, want, rtol=1e-8)
    with pytest.raises(IndexError, match="5 is out of range"):
        compiled(sample((5, 7)), w, index)


def test_the_limit_on_axes(cpu_target):
    x = sample((2, 3) + (1,) * 58)
    same(gc.jit(gc.grad(lambda x: np.sum(np.sin(x).sum(0) * 2)), cpu_target)(x), 2 * np.cos(x))
    for too_many in (lambda: gc.input("x", (1,) * 61), lambda: gc.hessian(np.sum)(x)):
        with pytest.raises(gc.LimitError, match="at most 60 axes"):
            too_many()


def test_an_endless_python_loop_is_refused_as_it_goes(monkeypatch):
    monkeypatch.setattr(limits, "NODE_LIMIT", 500)
    x = gc.input("x")
    with pytest.raises(gc.LimitError, match="nodes"):
        for _ in range(501):
            x = np.sin(x)


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_the_limit_on_source(monkeypatch, target):
    monkeypatch.setattr(source, "MOST_CHARACTERS", 100)
    with pytest.raises(gc.LimitError, match="characters of source"):
        gc.jit(np.sin, target).compile(sample(9))


def test_many_short_results_are_refused_as_they_are_traced(monkeypatch):
    monkeypatch.setattr(limits, "NODE_LIMIT", 500)
    monkeypatch.setattr(sys.modules["graphc.tracing.context"], "_COUNTED_EVERY", 64)
    steps = iter(range(1000))
    with pytest.raises(gc.LimitError, match="nodes"):
        gc.jit(lambda x: [np.sin(x + k) for k in steps], "numpy")(1.0)
    assert next(steps) < 250

    def dropping(x):
        for k in range(1000):
            y = np.sin(x + k)
        return y

    assert gc.jit(dropping, "numpy")(1.0) == np.sin(1000)


@pytest.mark.parametrize(("transform", "mode"), [(gc.grad, "reverse"), (gc.jacobian, "auto")])
def test_a_tower_of_derivatives_is_refused_long_before_it_is_built(transform, mode):
    def f(x):
        return np.tanh(np.sin(x) * np.flip(x))

    for _ in range(20):
        f = transform(f, mode=mode)
    first = gc.input("first")._node.serial
    with pytest.raises(gc.LimitError, match="nodes"):
        f(1.0 if transform is gc.grad else np.ones(2))
    assert gc.input("last")._node.serial - first < NODE_LIMIT / 4


def test_a_tall_tower_that_grows_slowly_is_built():
    def f(x):
        for _ in range(40):
            x = (x * x * 0.5) / (x * 0.5)
        return np.exp(x)

    for _ in range(7):
        f = gc.grad(f)
    assert f(1.0) == pytest.approx(np.e, rel=1e-6)


@pytest.mark.parametrize(
    "nest",
    [
        lambda f, x: gc.scan(lambda s, _: (f(s), None), x, length=2)[0],
        lambda f, x: gc.while_loop(lambda s: s < 3, lambda s: f(s) + 1, x),
    ],
    ids=["scan", "while_loop"],
)
def test_too_deep_a_nest_is_refused_before_it_is_derived(nest):
    def f(x, depth=9):
        return nest(lambda s: f(s, depth - 1), x) if depth else np.sin(x)

    first = gc.input("first")._node.serial
    with pytest.raises(gc.LimitError, match="more than 8 deep"):
        gc.jit(gc.grad(f, mode="reverse"))(1.0)
    assert gc.input("last")._node.serial - first < 5000

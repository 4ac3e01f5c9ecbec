"""Compiled and jitted functions pickle, copy, and run in the workers of other libraries."""

import collections
import copy
import dataclasses
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

import graphc as gc
from graphc_runtime.fast_path import MISS

X = np.linspace(0.1, 0.9, 3)


def again(value):
    return pickle.loads(pickle.dumps(value))


def test_a_compiled_function_needs_no_compiler_again(cpu_target, monkeypatch):
    Local = collections.namedtuple("Local", "total rest")
    table = np.arange(900.0).reshape(300, 3)

    def f(p, x, i):
        total, _ = gc.scan(lambda c, row: (c + row @ p.w, None), 0.0, table)
        return Local(total, {"picked": x[i], "solved": np.linalg.solve(np.diag(p.w), p.w**2)})

    p = gc.Components(w=X)
    original = gc.jit(f, cpu_target).compile(p, gc.input("x", "n"), 0)
    monkeypatch.setenv("CC", "no-such-cc")
    for g in (again(again(original)), copy.deepcopy(original), copy.copy(original)):
        got = g(p, X, -1)
        assert type(got) is Local and type(g) is gc.Compiled
        assert_allclose([got.total, got.rest["picked"]], [(table @ X).sum(), 0.9])
        assert_allclose(got.rest["solved"], X)
        assert cpu_target == "numpy" or g._fast_path((p, X, -1)) is not MISS
        assert g.source == original.source and g.explain() == original.explain()
        with pytest.raises(gc.IndexingError, match=r"x\[i\]"):
            g(p, X, 3)


def test_a_deep_graph():
    x = y = gc.input("x")
    for _ in range(3000):
        y = gc.cos(y)
    assert_allclose(again(gc.compile([x], y, "numpy"))(1.0), 0.7390851332151607)


def test_find_nan_survives(cpu_target):
    f = again(gc.jit(lambda x: np.log(x - 1), cpu_target, find_nan=True).compile(X))
    with pytest.raises(gc.NaNError, match="log"):
        f(X)


def energy(x):
    return np.sum(np.sin(x))


def test_every_transform_pickles_before_it_is_traced():
    scale, s = gc.cos(gc.constant(X)) * gc.variable(2.0), sympy.Symbol("s")
    rounded = gc.custom_jvp(lambda x: np.round(x))
    rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0]))
    cases = [
        (gc.grad(energy), np.cos(X)),
        (gc.grad(gc.jit(lambda x: np.sum(rounded(x) * x))), np.round(X) + X),
        (lambda x: gc.value_and_grad(energy)(x)[0], energy(X)),
        (gc.hessian(energy), -np.diag(np.sin(X))),
        (gc.jacobian(np.sin), np.diag(np.cos(X))),
        (gc.vmap(gc.grad(np.exp)), np.exp(X)),
        (gc.laplacian(energy), -energy(X)),
        (lambda x, product=gc.hvp(energy): product(x, x), -np.sin(X) * X),  # noqa: B008
        (gc.from_sympy(s, s**2), X**2),
        (lambda x: x * scale, 2 * X * np.cos(X)),
    ]
    for f, expected in cases:
        assert_allclose(again(gc.jit(f, "numpy"))(X), expected)


def test_a_jitted_function_brings_what_it_compiled(monkeypatch):
    f = gc.jit(lambda x, k, lock=None: x**k, static_argnames=("k", "lock"))
    f(X, 2), f(X, 3, threading.Lock())
    g = again(f)
    assert_allclose(g(X[:2], 4), X[:2] ** 4)
    monkeypatch.setenv("CC", "no-such-cc")
    assert_allclose(g(X, 2), X**2)
    assert_allclose(copy.deepcopy(f)(X, 2), X**2)


@dataclasses.dataclass(eq=False)
class Scaler:
    factor: float

    def times(self, x):
        return self.factor * x


def test_a_deep_copy_of_a_jitted_method_belongs_to_the_copy():
    first = Scaler(2.0)
    first.f = gc.jit(first.times, "numpy")
    assert first.f(1.0) == 2
    second = copy.deepcopy(first)
    second.factor = 3.0
    assert (first.f(1.0), second.f(1.0)) == (2, 3)


MODULE = """
import threading, graphc as gc
LOCK = threading.Lock()

@gc.jit
def locked(x):
    with LOCK:
        return 5 * x
"""
SCRIPT = """
import collections, dataclasses, multiprocessing, os, sys
import joblib, numpy as np, graphc as gc
from module import locked

Point = collections.namedtuple("Point", "x y")

@dataclasses.dataclass
class Moved:
    point: Point

@gc.custom_jvp
def rounded(x):
    return np.round(x)

rounded.defjvp(lambda primals, tangents: (np.round(*primals), tangents[0]))

@gc.jit
def decorated(p):
    return decorated(p.point) if isinstance(p, Moved) else Moved(Point(p.y, 2 * p.x))

if __name__ == "__main__":
    p = Point(1.25, 3.0)
    slope = gc.jit(gc.grad(lambda p: rounded(p.x) * decorated(p).point.x))
    compiled = decorated.compile(p)
    cases = [(decorated, p, Moved(Point(3, 2.5))), (compiled, p, Moved(Point(3, 2.5)))]
    cases += [(slope, p, Point(3, 1)), (locked, 2.0, 10)]
    with multiprocessing.get_context("fork").Pool(1) as pool:  # nothing is traced yet
        for f, x, expected in cases:
            assert pool.apply(f, [x]) == f(x) == expected
    os.environ["CC"] = "no-such-cc"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for f, x, expected in cases:
            assert pool.map(f, [x, x]) == [expected] * 2
    got = joblib.Parallel(2)(joblib.delayed(f)(x) for f, x, _ in cases)
    assert got == [expected for *_, expected in cases]
"""


def test_workers_run_them_with_the_scripts_own_classes_and_no_compiler(tmp_path):
    (tmp_path / "module.py").write_text(MODULE)
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, str(tmp_path / "script.py")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr

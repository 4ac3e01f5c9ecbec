"""`find_nan` names the operation and the line that made a NaN. `# blamed` marks those lines."""

import linecache
import re

import numpy as np
import pytest

import graphc as gc
from checks import MODES, same

X = np.array([4.0, 1.0, -2.0, -3.0])


def blames(f, arguments, pattern, target="numpy"):
    with pytest.raises(gc.NaNError, match=pattern) as caught:
        (f if isinstance(f, gc.Compiled) else gc.jit(f, target, find_nan=True))(*arguments)
    file, line = caught.value.origin[:2]
    assert linecache.getline(file, line).endswith("# blamed\n"), caught.value
    return caught.value


def test_a_value_on_every_target(target):
    def f(x):
        safe = gc.where(x > 0, gc.sqrt(x), 0)
        logs = gc.log(x + 2.5)  # blamed
        return {"fine": safe, "total": gc.sum(safe + logs)}

    pattern = r"log: in the value, log\(-0.5\) makes a NaN, which reaches result\['total'\]"
    error = blames(f, [X], pattern, target)
    assert isinstance(error, FloatingPointError) and isinstance(error, gc.GraphcError)


def test_only_calls_that_give_a_nan_fail(cpu_target):
    f = gc.jit(lambda x: gc.where(x > -5, 1.0, gc.sqrt(x)), cpu_target, find_nan=True)
    for _ in range(2):
        same(f(X), np.ones(4))
    with pytest.raises(gc.NaNError, match=r"sqrt\(-6.0\).* reaches result\[2\]"):
        f(3 * X)
    assert np.isnan(gc.jit(gc.sqrt, cpu_target)(X)[2])


def test_the_element_is_one_that_arrives():
    def f(x):
        roots = gc.sqrt(gc.outer(x, x))  # blamed
        return gc.cumsum(gc.concatenate([x, roots.T[np.array([3, 3]), 1:].ravel()])) @ np.ones(10)

    blames(f, [X], r"sqrt\(-3.0\)")


def test_the_earliest_of_several_is_blamed():
    def f(x):
        first = gc.log(gc.exp(x) - 1)  # blamed
        return gc.sqrt(x) + first

    blames(f, [X], "log: in the value")


@pytest.mark.parametrize("mode", MODES)
def test_a_derivative(mode):
    def f(x):
        root = gc.sqrt(x * x)  # blamed
        return gc.sum(root + 1)

    pattern = r"sqrt: in a derivative, multiply.*\n.* comes from divide\(1.0, 0.0\)"
    blames(gc.grad(f, mode=mode), [X - 1], pattern)
    blames(gc.grad(lambda x: gc.sqrt(x).sum(), mode=mode), [X], "sqrt: in the value")  # blamed


def test_every_transform_blames_the_infinite_slope():
    def f(x):
        squares = gc.sum(x**2)
        length = gc.sqrt(squares)  # blamed
        return 3 * length

    transforms = [gc.grad(f), gc.hessian(f), gc.laplacian(f), lambda x: gc.hvp(f)(x, x + 1)]
    for g in (
        *transforms,
        lambda x: gc.taylor(f, x, x + 1, 2),
        lambda x: gc.vmap(gc.grad(f))(x[None]),
    ):
        blames(g, [np.zeros(5)], "sqrt: in a derivative")


def test_an_overflow_is_traced_to_its_line():
    def f(x):
        weights = gc.exp(200 * x)
        return weights / gc.sum(weights)  # blamed

    blames(f, [X], r"divide\(inf, inf\).*\n.* comes from exp\(800.0\), at .* weights = gc.exp")


def test_arguments_and_constants():
    data = np.array([np.nan, 1, np.nan])
    f = gc.jit(lambda p: p["w"][1:].sum(), "numpy", find_nan=True)
    with pytest.raises(gc.NaNError, match=r"the argument p\['w'\]\[2\] is NaN"):
        f({"w": data})
    blames(lambda x: x * data, [1.0], "a constant, captured or computed")  # blamed


def test_sums_and_factorisations():
    blames(lambda x: gc.sum(x * np.inf), [X], r"sum\(\[ ?inf, inf, -inf, -inf\]\)")  # blamed

    def f(a):
        factors = gc.linalg.cholesky(a)  # blamed
        return gc.linalg.solve(factors[1], X[:2])

    blames(f, [np.stack([np.eye(2), -np.eye(2)])], "cholesky: in the value")


def test_inside_loops_and_branches():
    def step(total, x):
        total = total + gc.sqrt(x)  # blamed
        return total, total

    def descend(state):
        return state[0] + 1, gc.log(state[1])  # blamed

    def nested(x):
        def row(total, y):
            return total + gc.cond(y < 2, lambda: gc.arccosh(y), lambda: y), None  # blamed

        return gc.scan(row, 0.0, x)[0]

    blames(lambda x: gc.scan(step, 0.0, x)[0], [X], r"sqrt\(-2.0\).*\n  in step 2 of a loop")
    blames(lambda x: gc.scan(step, 0.0, x, reverse=True)[1], [X], r"\(-3.0\).*\n  in step 3")
    blames(gc.grad(lambda x: gc.scan(step, 0.0, x)[0]), [X], r"in the value.*\n  in step 2")
    blames(lambda x: gc.while_loop(lambda s: s[0] < 9, descend, (0, x)), [2.0], "in step 2")
    blames(nested, [X], r"arccosh\(-2.0\).*\n  in a branch of `cond`\n  in step 2 of a loop")
    with pytest.raises(gc.NaNError, match=r"the argument x\[1\] is NaN"):
        gc.jit(nested, "numpy", find_nan=True)(np.array([3, np.nan]))


@pytest.mark.parametrize("step", [3, 100, 299])
@pytest.mark.parametrize("mode", MODES)
def test_the_derivative_of_a_while_loop_counts_the_loops_own_steps(mode, step):
    def f(x, dip):
        def advance(state):
            count, y = state
            root = gc.sqrt(y * gc.where(count == step, dip, 1.0))  # blamed
            return count + 1, root + x

        return gc.while_loop(lambda state: state[0] < 300, advance, (0, x))[1]

    for dip, place in ((-1.0, "the value"), (0.0, "a derivative")):
        error = blames(gc.grad(f, mode=mode), [2.0, dip], f"sqrt: in {place}")
        assert re.findall(r"in step (\d+)", str(error)) == [str(step)]


def test_equal_loops_keep_their_own_lines():
    def earlier(x):
        return gc.scan(lambda c, _: (gc.log(c), None), x, length=3)[0]

    def f(x):
        return gc.scan(lambda c, _: (gc.log(c), None), x, length=3)[0]  # blamed

    x, y = gc.input("x"), gc.input("y")
    graphs = earlier(y), f(x), earlier(y + 1)
    blames(gc.compile([x], graphs[1], "numpy", find_nan=True), [2.0], "in step 2")
    blames(lambda x: earlier(x + 99) + f(x), [2.0], "in step 2")


def test_a_value_that_several_lines_compute():
    def before(x):
        safe = gc.where(x > 0, gc.log(x), 0)
        unsafe = gc.log(x)  # blamed
        return safe + unsafe

    def after(x):
        unsafe = gc.log(x)  # blamed
        safe = gc.where(x > 0, gc.log(x), 0)
        return safe + unsafe

    blames(before, [X], "log")
    blames(after, [X], "log")
    x = gc.input("x", ("n",))
    graphs = [gc.sqrt(x)]
    graphs.append(gc.sqrt(x) + 1)  # blamed
    graphs.append(gc.sqrt(x) + 2)
    blames(gc.compile([x], graphs[1], "numpy", find_nan=True), [X], "sqrt")


def test_a_nan_that_numpy_does_not_repeat(monkeypatch):
    f = gc.jit(gc.exp, "numpy", find_nan=True).compile(X)
    monkeypatch.setattr(f._target._target, "run", lambda *_: [X * np.nan])
    with pytest.raises(gc.NaNError, match=r"result\[0\] is NaN, but not on the 'numpy' target"):
        f(X)

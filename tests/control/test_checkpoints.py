"""Reverse mode through loops whose history is long, or of a length that is not known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from checks import sample
from graphc import ir
from graphc.derive import checkpoints
from loop_programs import Plain


def decay(a, count):
    """`a[0] ** count + a[1] * count`, by a loop that learns its length as it runs."""

    def step(s):
        return s[0] + 1, s[1] * a[0], s[2] + a[1]

    _, power, total = gc.while_loop(lambda s: s[0] < count, step, (0, 1.0, 0.0))
    return power + total


def workspace(f, *args):
    return gc.jit(f).compile(*args).stats.workspace_bytes


@pytest.fixture
def short_segments(monkeypatch):
    for name, value in {"BUDGET": 0, "ASKED_BUDGET": 0, "FEWEST": 3, "SMALL_TAPE_BYTES": 0}.items():
        monkeypatch.setattr(checkpoints, name, value)


def test_any_number_of_steps():
    f, rate = gc.jit(gc.grad(decay, mode="reverse")), 1 - 1e-6
    for n in (0, 1, 1023, 1024, 1025, 32_768, 32_769, 100_000, 3_000_000):
        assert_allclose(f(np.array([rate, 2.0]), n), [n * rate ** (n - 1), n], rtol=1e-9)


def test_more_segments_than_checkpoints(short_segments, target):
    def f(a, n):
        slope = gc.grad(decay, mode="reverse")
        return slope(a, n)[0], gc.grad(lambda a: slope(a, n)[0], mode="reverse")(a)[0]

    n, a = np.arange(0, 40, 1 if target == "c" else 13), np.array([0.9, 2.0])
    want, one = [n * 0.9 ** (n - 1), n * (n - 1) * 0.9 ** (n - 2)], gc.jit(f, target)
    assert_allclose(np.transpose([one(a, count) for count in n]), want)
    if target != "cuda":
        assert_allclose(gc.jit(gc.vmap(f, (None, 0)), target)(a, n), want)


def test_steps_are_computed_only_a_few_times(capfd):
    def f(a, count):
        step = lambda s: (s[0] + 1, np.sin(gc.debug_print("", s[1] * a)))  # noqa: E731
        return gc.while_loop(lambda s: s[0] < count, step, (0, 1.0))[1]

    slope = gc.jit(gc.grad(f, mode="reverse"))
    for count, passes in ((1000, 2), (200_000, 5)):  # the way back counts as one
        slope(1.0, count)
        assert count < capfd.readouterr().out.count("\n") <= passes * count


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [20, "n"])
def test_a_scan_with_xs_and_ys(short_segments, reverse, length, cpu_target):
    def f(x, weights):
        products = gc.scan(lambda c, v: (c * v, c * v), 1.0, x, reverse=reverse)[1]
        return gc.sum(gc.where(weights > 0, products * weights, 0))

    x, weights = gc.input("x", length), gc.input("weights", length)
    slope = gc.grad(gc.checkpoint(f), mode="reverse")(x, weights)
    compiled = gc.compile([x, weights], slope, cpu_target)
    assert "over_segments=True" in str(
        [node.params for node in ir.with_bodies(ir.topological([slope._node]))]
    )
    for n in (20,) if length == 20 else (0, 1, 20):
        values, given = 1 + sample(n) / 9, sample(n, seed=1)
        flip = np.flip if reverse else np.asarray
        terms = np.cumprod(flip(values)) * flip(given).clip(0)
        assert_allclose(compiled(values, given), flip(np.cumsum(terms[::-1])[::-1]) / values)


def wander(steps, wrap=lambda f: f):
    return lambda u: gc.sum(gc.scan(wrap(lambda u, _: (np.sin(u), None)), u, length=steps)[0])


def test_a_long_history_keeps_within_the_budget():
    u = np.ones((256, 256))
    assert workspace(gc.grad(wander(20_000), mode="reverse"), u) < checkpoints.BUDGET
    batch = gc.vmap(gc.grad(wander(20_000), mode="reverse"))
    assert workspace(batch, u) < checkpoints.BUDGET


@pytest.mark.parametrize("reverse", [pytest.param(False, marks=pytest.mark.slow), True])
def test_named_sizes_choose_at_each_call(monkeypatch, reverse, cpu_target):
    def f(u, rates):
        last, ys = gc.scan(lambda u, r: (np.sin(r * u), u[0]), u, rates, reverse=reverse)
        return gc.sum(last) + gc.sum(ys**2)

    def plain(u, rates):
        last, ys = Plain.scan(lambda u, r: (np.sin(r * u), u[0]), u, rates, reverse=reverse)
        return np.sum(last) + np.sum(ys**2)

    budget = 1 << 20
    monkeypatch.setattr(checkpoints, "BUDGET", budget)
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", budget // 16)
    slopes = gc.jit(gc.grad(f, (0, 1), mode="reverse"), cpu_target)
    compiled = slopes.compile(gc.input("u", "n"), gc.input("rates", "t"))
    for n, t in ((3, 0), (3, 5), (1000, 131), (1000, 132), (2000, 900)):
        given, v, w = (sample(n), 1.5 + sample(t) / 9), sample(n, seed=1), sample(t, seed=2)
        got, want = compiled(*given), plain(given[0] + 1e-30j * v, given[1] + 1e-30j * w)
        assert_allclose(got[0] @ v + got[1] @ w, want.imag / 1e-30)
    assert compiled.stats.workspace_bytes < budget


def test_a_while_loop_with_a_named_state_keeps_within_the_budget():
    def f(u):
        return gc.sum(gc.while_loop(lambda u: u[0] > 0.9, np.sin, u))

    compiled, u = gc.jit(gc.grad(f)).compile(gc.input("u", "n")), np.ones(200_000)
    assert_allclose(compiled(u), np.cos(u))
    assert compiled.stats.workspace_bytes < checkpoints.BUDGET


def test_checkpoint_asks_for_it():
    u = sample(1000)
    states = [u]
    for _ in range(399):
        states.append(np.sin(states[-1]))
    assert workspace(gc.grad(wander(400), mode="reverse"), u) > 400 * u.nbytes
    for f in (gc.checkpoint(wander(400)), wander(400, gc.checkpoint)):
        assert workspace(gc.grad(f, mode="reverse"), u) < 60 * u.nbytes
        assert_allclose(gc.jit(gc.grad(f, mode="reverse"))(u), np.cos(states).prod(0))


def test_checkpoint_of_straight_code_keeps_only_its_arguments():
    def block(u):
        for _ in range(8):
            u = np.sin(u - u.mean())
        return u

    def gradient(block):
        return gc.jit(gc.grad(lambda u: gc.sum(block(block(block(block(u)))) ** 2)))

    u = sample(20_000)
    plain, saving = (gradient(f).compile(u) for f in (block, gc.checkpoint(block)))
    assert saving.stats.workspace_bytes < 0.7 * plain.stats.workspace_bytes
    v, blocks = sample(20_000, seed=1), lambda u: block(block(block(block(u))))
    assert_allclose(saving(u) @ v, np.sum(blocks(u + 1e-30j * v) ** 2).imag / 1e-30)


def test_checkpoint_changes_no_value_or_derivative(cpu_target):
    f = gc.checkpoint(lambda x, k, name="": {"y": gc.sum(np.sin(k * x) ** 2), "name": len(name)})
    x = sample(3)
    assert f(x, 2, name="ab") == {"y": pytest.approx(np.sum(np.sin(2 * x) ** 2)), "name": 2}
    curvature = gc.jit(gc.hessian(lambda x: f(x, 2, name="ab")["y"]), cpu_target)(x)
    assert_allclose(curvature, np.diag(8 * np.cos(4 * x)))


def test_no_room_names_the_size_and_the_loop(target):
    if target == "numpy":
        return
    u, steps = gc.input("u", 25), gc.input("steps", ("n", 0))
    last = gc.scan(lambda u, _: (np.sin(u), None), u, steps)[0]
    f = gc.compile([u, steps], gc.adjoint(gc.sum(last), u, mode="reverse"), target)
    words = r"(?s)loop below takes 8,000,000,0\d\d,\d\d\d bytes.*checkpoint.*last = gc\.scan"
    with pytest.raises(gc.OutOfMemoryError, match=words):
        f(np.ones(25), np.empty((4 * 10**10, 0)))

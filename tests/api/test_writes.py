"""A write to an argument is stored, or reaches a result, or is refused."""

import dataclasses
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
import graphc_runtime
from graphc_runtime import overlaps

Pair = namedtuple("Pair", "x v")


@dataclasses.dataclass
class State:
    x: np.ndarray
    v: np.ndarray


def jit(f):
    return gc.jit(f, "numpy")


def axpy(x, y):
    x += 2 * y


def test_a_kernel_updates_its_arguments(target):
    def kernel(u, source, count):
        u[1:-1] += source[1:-1]
        u[0] = -0.0
        count += 1

    f = gc.jit(kernel, target)
    for view in (np.s_[:4], np.s_[:4], np.s_[::-2]):
        got, expected = ((np.arange(8.0), np.array(0)) for _ in range(2))
        assert f(got[0][view], np.ones(4), got[1]) is None
        kernel(expected[0][view], np.ones(4), expected[1])
        assert [x.tobytes() for x in got] == [x.tobytes() for x in expected]


@pytest.mark.parametrize("make", [Pair, State, lambda x, v: gc.Components(x=x, v=v)])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_kernel_on_a_tree(make, is_nested):
    @jit
    def move(state):
        state.x[:] += state.v

    state, f = make(np.zeros(2), np.ones(2)), jit(lambda s: move(s)) if is_nested else move
    f(state), f(state)
    assert_array_equal([state.x, state.v], [[2, 2], [1, 1]])


def test_a_kernel_inside_a_trace():
    def f(x):
        y, data = x * x, np.zeros(2)
        jit(axpy)(y[::2], x[1::2]), jit(axpy)(data, np.ones(2))
        return np.sum(y) * data[0]

    assert_allclose(gc.grad(f)(np.arange(4.0)), [0, 8, 8, 16])


def test_a_compiled_kernel(tmp_path):
    f = jit(axpy).compile(gc.input("x", "n"), gc.input("y", "n"))
    x = np.zeros(5)
    f(x, np.ones(5)), pickle.loads(pickle.dumps(f))(x[:2], x[3:])
    assert_array_equal(x, [6, 6, 2, 2, 2])
    with pytest.raises(gc.DTypeError, match="float64 to update in place, got int64"):
        f(np.arange(5), x)
    with pytest.raises(gc.ArgumentError, match="NumPy array to update in place, got list"):
        f([1.0], [1.0])
    for write in (lambda: f.save(tmp_path / "f.gc"), lambda: f.export(tmp_path, "f")):
        with pytest.raises(gc.UnsupportedError, match="updates x in place"):
            write()


def test_a_loaded_function_refuses_overlap_too(tmp_path):
    def scaled(x, y):
        x += 1
        return x * y

    x = np.ones(2)
    gc.jit(scaled).compile(x, x).save(tmp_path / "f.gc")
    loaded = graphc_runtime.load(tmp_path / "f.gc")
    for f in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_array_equal(f(x, x.copy()), [2, 2])
        with pytest.raises(gc.ArgumentError, match="overlaps y"):
            f(x, x)


def test_overlap_among_many_arrays_is_found_without_trying_each_pair(monkeypatch):
    def descend(params, gradients, rate):
        for p, g in zip(params, gradients, strict=True):
            p -= rate * g

    f, whole, tried = jit(descend), np.ones((20, 4)), []
    monkeypatch.setattr(overlaps, "overlap", lambda *x: tried.append(1) or np.shares_memory(*x))
    params, gradients = list(whole[:, ::2]), [np.ones(2) for _ in whole]
    f(params, list(whole[:, 1::2]), 0.5)
    assert_array_equal(whole, [[0.5, 1, 0.5, 1]] * 20)
    assert len(tried) == 20
    with pytest.raises(gc.ArgumentError, match=r"params\[7\].* overlaps gradients\[19\]"):
        f(params, [*gradients[1:], whole[7, 1:3]], 0.5)
    with pytest.raises(gc.ArgumentError, match="overlaps"):
        f(gradients, [x.copy() for x in gradients[1:]] + gradients[:1], 0.5)


def test_a_new_attribute_of_a_record_is_a_write():
    def measure(state):
        state.energy = state.v @ state.v

    with pytest.raises(gc.UnsupportedError, match=r"state\.energy is set"):
        jit(measure)(State(np.ones(2), np.ones(2)))


def test_a_read_only_argument_stops_every_write():
    def both(x, y):
        x += 1
        y += 1

    x, y = np.zeros(2), np.broadcast_to(0.0, 2)
    with pytest.raises(ValueError, match=r"argument y: .*read-only") as caught:
        jit(both)(x, y)
    assert isinstance(caught.value, gc.GraphcError) and not x.any()


@pytest.mark.parametrize("returns", [False, True])
def test_replacing_an_entry_is_refused(returns):
    def step(s):
        s["x"] = s["x"] + s["v"]
        return s["v"] if returns else None

    with pytest.raises(gc.UnsupportedError, match=r"s\['x'\]"):
        jit(step)(OrderedDict(x=np.zeros(2), v=np.ones(2)))


def lost_whole(x, y):
    x += 1
    return np.sum(y)


def lost_part(x, y):
    x[0], x[1] = 5, 6
    return x[0] * y[0]


def lost_last(x, y):
    x *= 2
    total = x @ y
    x *= 2
    return total


def lost_but_equal(x, y):
    x[:] = (twice := 2 * y)
    return np.sum(twice)


CALLERS = {
    "jit": jit,
    "grad": gc.grad,
    "jit of grad": lambda f: jit(gc.grad(f)),
    "nested jit": lambda f: jit(lambda x, y: jit(f)(x, y)),
    "vmap": lambda f: lambda x, y: gc.vmap(f)(x[None], y[None]),
    "jvp": lambda f: lambda x, y: gc.jvp(f, (x, y), (x, y)),
    "custom_jvp": lambda f: jit(gc.custom_jvp(f)),
}


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("f", [lost_whole, lost_part, lost_last, lost_but_equal])
def test_a_write_that_reaches_no_result(f, caller):
    x, expected, y = np.array([1.0, 2.0]), np.array([1.0, 2.0]), np.array([3.0, 4.0])
    if caller == "custom_jvp":
        with pytest.raises(gc.UnsupportedError, match=r"reach a result(.|\n)*in lost_"):
            CALLERS[caller](f)(x, y)
    else:
        result, value = CALLERS[caller](f)(x, y), f(expected, y)
        slopes = {lost_last: 2 * y}.get(f, [0, 0])
        assert_array_equal(
            result[0] if caller == "jvp" else result, slopes if "grad" in caller else value
        )
    assert_array_equal(x, expected)


def test_a_lost_write_to_what_a_batch_shares():
    with pytest.raises(gc.UnsupportedError, match="not mapped to reach a result"):
        gc.vmap(lost_whole, (None, 0))(np.ones(2), np.ones((3, 2)))


def test_a_result_beside_stored_writes(target):
    f, x = gc.jit(lost_last, target=target), np.ones(2)
    assert [f(x, np.ones(2)) for _ in range(3)] == [4, 16, 64]


def test_a_lost_write_to_data_that_is_not_traced():
    def centred(x, data):
        data -= data.mean()
        return x * data.max()

    data = np.array([1.0, 5.0])
    assert gc.grad(centred)(1.0, data) == 2
    assert_array_equal(data, [1, 5])
    assert_array_equal(gc.grad(lost_whole, 1)(data, np.ones(2)), [1, 1])
    assert_array_equal(data, [2, 6])


def test_writes_that_simplify_away_still_count_as_read():
    def f(x, y, s):
        x[0] = 9
        x[0], x[1] = 0, -y[0]
        s["w"] = s["w"].T
        return x[0] + 1, -x[1], y @ s["w"]

    got = jit(f)(np.ones(2), np.array([3.0, 4]), {"w": np.array([[1.0, 0]])})
    assert got == (1, 3, 3)


def scaled_sum(x, y):
    x *= 3
    return np.sum(x + y)


@pytest.mark.parametrize("caller", [x for x in CALLERS if x != "custom_jvp"])
def test_a_write_to_one_of_two_that_overlap(caller):
    f, whole = CALLERS[caller](scaled_sum), np.ones(6)
    f(whole[:3], whole[3:]), f(whole[::2], whole[1::2])
    for pair in [(whole[:3], whole[2:5]), (whole, whole)]:
        with pytest.raises(gc.ArgumentError, match="overlaps"):
            f(*pair)


def test_the_fast_path_finds_an_overlap(target):
    f, whole = gc.jit(axpy, target), np.ones(6)
    f(whole[:3], whole[3:])
    with pytest.raises(gc.ArgumentError, match="x, which the function writes to"):
        f(whole[:3], whole[2:5])
    assert_array_equal(whole, [3, 3, 3, 1, 1, 1])


def test_views_of_a_traced_array_that_overlap():
    def outer(a, b):
        return jit(lambda x: jit(scaled_sum)(x[a], x[b]))(np.ones(6))

    assert outer(np.s_[::2], np.s_[::-2]) == outer(np.s_[:3], np.s_[3:]) == 12
    with pytest.raises(gc.ArgumentError, match="overlaps"):
        outer(np.s_[::2], np.s_[2:5])


def test_a_written_argument_that_is_also_captured():
    w = np.ones(2)
    with pytest.raises(gc.ArgumentError, match="captures"):
        jit(lambda x: scaled_sum(x, w))(w)


def test_a_lost_write_in_a_branch_or_a_loop():
    x = np.ones(2)
    with pytest.raises(gc.UnsupportedError, match=r"cond: .*reach a result"):
        gc.cond(True, axpy, lambda x, y: None, x, x.copy())
    with pytest.raises(gc.UnsupportedError, match=r"scan: .*reach a result"):
        gc.scan(lambda c, row: (c, axpy(row, c)), x, np.ones((3, 2)))

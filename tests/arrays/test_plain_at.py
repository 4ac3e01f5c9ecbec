"""Outside a trace, the creation functions give NumPy arrays that have `at`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import graphc as gc

CALLS = """zeros(3) ones((2,2)) full(3,2.5) arange(3) eye(2) identity(2) array([1,2]) tri(2)
    asarray([1.0]) zeros_like(np.ones(2)) linspace(0,1,3) logspace(0,2,3) geomspace(1,4,3)"""


@pytest.mark.parametrize("call", CALLS.split())
def test_made_arrays_have_at_and_are_otherwise_ordinary(call):
    x, expected = eval(f"gc.{call}"), eval(f"np.{call}")
    updated = x.at[0].set(7)
    assert isinstance(x, np.ndarray) and repr(x) == repr(expected) and str(x) == str(expected)
    assert b"graphc" not in pickle.dumps(x)
    assert_array_equal(pickle.loads(pickle.dumps(x)), expected, strict=True)
    expected[0] = 7
    assert_array_equal(updated, expected, strict=True)


def test_results_keep_at():
    x = gc.zeros(3).at[np.array([1, 1])].add(value=1.0)
    doubled = gc.scan(lambda c, _: (2 * c, None), x, length=1)[0]
    for y in (2 * x, x + np.array([0, 2, 0]), gc.square(x), gc.stack([x, 2 * x])[1], doubled):
        assert_array_equal(y.at[0].set(1), [1, 4, 0])
    assert type(x.sum()) is type(gc.sum(x)) is type(x[0]) is np.float64
    assert gc.zeros(()).at[...].add(1).at[...].add(1) == 2


def test_errors_are_an_arrays():
    with pytest.raises(IndexError):
        gc.zeros(3).at[3].set(1.0)
    with pytest.raises(AttributeError, match="append"):
        gc.zeros(3).at[0].append(1.0)


def test_captured_data_takes_arrays_and_its_changes_show(target):
    data = gc.zeros(3)
    f = gc.jit(lambda i, v: data.at[i].add(v) + data[i], target)
    assert_array_equal(f(1, 2.0), [0, 2, 0])
    data[1] = 1
    assert_array_equal(f(1, 2.0), [1, 4, 1])
    rows = gc.scan(lambda i, v: (i + 1, data.at[i].set(v)), 0, np.array([5.0, 6.0]))[1]
    assert_array_equal(rows, [[5, 1, 0], [0, 6, 0]])


def test_a_transform_writes_to_a_copy():
    def f(x, scratch):
        scratch[0] = x
        return np.sum(scratch**2)

    for scratch in (np.zeros(2), gc.zeros(2)):
        assert gc.grad(f)(3.0, scratch) == 6
        assert_equal(scratch, [0, 0])


def test_they_take_the_fast_path(monkeypatch):
    f = gc.jit(lambda x: x + 1).compile(np.zeros(2))
    f(gc.zeros(2))
    monkeypatch.setattr(f, "_call", None)
    assert_array_equal(f(f(gc.ones(2))), [3, 3])

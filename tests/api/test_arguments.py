"""What a compiled function accepts and refuses, at its first call and once a fast path is armed."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphc as gc

GOOD = np.arange(12.0).reshape(3, 4)


@pytest.fixture(params=["first call", "after a good call"])
def doubler(request, target):
    """Makes the function that doubles an argument called `signal`."""

    def make(shape=(3, 4), dtype=np.float64, good=None):
        x = gc.input("signal", shape, dtype)
        f = gc.compile([x], x * 2, target)
        if request.param != "first call":
            f(np.ones(shape, dtype) if good is None else good)
        return f

    return make


def unaligned(x):
    shifted = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "column-major": np.asfortranarray(GOOD),
    "reversed": GOOD[::-1, ::-1],
    "strided": np.arange(48.0).reshape(6, 8)[::2, ::2],
    "broadcast": np.broadcast_to(GOOD[1], (3, 4)),
    "swapped bytes": GOOD.astype(GOOD.dtype.newbyteorder()),
    "unaligned": unaligned(GOOD),
    "read-only": np.frombuffer(GOOD.tobytes()).reshape(3, 4),
    "unpickled": pickle.loads(pickle.dumps(GOOD)),
    "subclass": GOOD.view(Subclass),
    "memoryview": memoryview(GOOD),
    "lists": GOOD.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(doubler, layout):
    f, x = doubler(), LAYOUTS[layout]
    for _ in range(2):
        assert_array_equal(f(x), 2 * np.array(x, np.float64), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.float64, np.float32(0.1)),
        (np.float64, np.int64(2**53)),
        (np.float64, np.True_),
        (np.float32, np.float16(0.1)),
        (np.float32, np.uint8(255)),
        (np.float32, 0.1),
        (np.float32, 2**40),
        (np.int32, np.int16(-7)),
        (np.int32, 7),
        (np.int64, np.uint32(2**32 - 1)),
        (np.int64, np.longlong(5)),
        (np.int64, 2**40),
    ],
)
def test_casts_that_lose_nothing(doubler, dtype, value):
    f = doubler((), dtype)
    for _ in range(2):
        assert_array_equal(f(value), dtype(value) * 2, strict=True)


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        (np.float32, 0.5, np.float64(0.1)),
        (np.float32, np.array(1, np.float32), np.array(1, np.int32)),
        (np.float32, [0.5], [np.float64(0.1)]),
        (np.float64, np.int64(1), np.int64(2**53 + 1)),
        (np.float64, 1.0, 1j),
        (np.int32, 1, 2**31),
        (np.int32, 1, 1.5),
        (np.int64, np.array(1), np.array(1.0)),
        (np.int64, 1, 2**70),
    ],
)
def test_casts_that_could_lose_are_refused(doubler, dtype, good, bad):
    with pytest.raises(gc.DTypeError, match="signal"):
        doubler(np.shape(good), dtype, good)(bad)


@pytest.mark.parametrize("shape", [(), (4,), (1, 4), (4, 3), (3, 5), (0, 4), (12,), (3, 4, 1)])
def test_nothing_is_broadcast(doubler, shape):
    with pytest.raises(gc.ShapeError, match=r"signal: expected float64\[3,4\], got float64\["):
        doubler()(np.ones(shape))


@pytest.mark.parametrize(
    "bad",
    [None, "text", {"a": GOOD}, object(), [[1], [1, 2]], GOOD.astype(object), np.ma.array(GOOD)],
    ids=["None", "str", "dict", "object", "ragged", "objects", "masked"],
)
def test_what_is_not_an_array(doubler, bad):
    with pytest.raises(TypeError, match="signal") as error:
        doubler()(bad)
    assert isinstance(error.value, gc.GraphcError)


@pytest.mark.parametrize("count", [0, 2])
def test_the_count_of_arguments(doubler, count):
    with pytest.raises(gc.ArgumentError, match=rf"\(signal\), got {count}"):
        doubler()(*[GOOD] * count)


def test_the_shape_of_trees(target):
    a, b, c = map(gc.input, "abc")
    f = gc.compile([{"first": a, "rest": [b, c]}], a - b * c, target)
    for bad in [
        1.0,
        [1.0, [2.0, 3.0]],
        {"first": 1.0},
        {"first": 1.0, "rest": [2.0]},
        {"first": 1.0, "rest": 2.0},
        {"first": 1.0, "rest": [2.0, 3.0], "more": 4.0},
    ]:
        with pytest.raises(gc.TreeError, match=r"inputs\[0\].*: expected a (dict|list)"):
            f(bad)
        assert f({"rest": (2.0, 3.0), "first": 1.0}) == f({"first": 1.0, "rest": [2.0, 3.0]}) == -5


@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**63)])
def test_an_index_out_of_range_names_the_line(target, bad):
    def look_up(table, inner, outer):
        chosen = table[inner]
        return chosen + table[outer]

    f, table, good = gc.jit(look_up, target), np.arange(5.0), np.array([0, -5, 4])
    wrong = np.array([0, 1, bad])
    for indices, line in [((wrong, good), "chosen = table"), ((good, wrong), "return chosen")]:
        with pytest.raises(gc.IndexingError, match=f"{bad} is out of range .* 5") as error:
            f(table, *indices)
        assert f"in look_up:  {line}" in str(error.value)
        assert_array_equal(f(table, good, good), [0, 0, 8])


def test_results_are_fresh_and_arguments_are_never_written(target):
    def function(x, y):
        y += 1
        return x, x, x.T, y, gc.ones(3)

    f, x, y = gc.jit(function, target), GOOD.copy(), np.zeros(3)
    arrays = [x, y]
    for _ in range(3):
        for result, value in zip(f(x, y), [GOOD, GOOD, GOOD.T, 1, 1], strict=True):
            assert_array_equal(result, value)
            assert not any(np.shares_memory(result, other) for other in arrays)
            result[...] = -1
            arrays.append(result)
    assert_array_equal(x, GOOD)
    assert_array_equal(y, 0)
    assert_array_equal(np.concatenate(arrays[2:], axis=None), -1)

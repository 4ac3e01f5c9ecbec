"""Calling a CUDA program: with arrays on the host, on the device, and of other libraries."""

import contextlib
import copy
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
from graphc_runtime.cuda import driver
from graphc_runtime.cuda.device import open_device

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error")]

X = np.arange(300.0).reshape(100, 3)
W = np.array([1.0, -2.0, 3.0])


def compile_scaled():
    """One program for most tests, with a named size and a sum over the batch."""
    x, w = gc.input("x", ("n", 3)), gc.input("w", (3,))
    return gc.compile([x, w], {"rows": x * w, "total": gc.sum(x * w)}, "cuda")


@pytest.fixture(scope="module")
def scaled():
    return compile_scaled()


def assert_scaled(results, x, kind):
    assert type(results["rows"]) is kind
    assert_array_equal(results["rows"], x * W, strict=True)
    assert float(results["total"]) == np.sum(x * W)


class Foreign:
    """Another library's view of device memory."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


@contextlib.contextmanager
def own_context():
    """As a user of PyCUDA has it: current, but not through graphc's device."""
    context = driver.primary_context(0)
    context.push()
    try:
        yield driver.pycuda()
    finally:
        context.pop()


def address(array):
    return array.__cuda_array_interface__["data"][0]


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_results_are_where_the_arguments_are(scaled, rows):
    x = X[:rows]
    for _ in range(2):  # the second call takes the fast path
        assert_scaled(scaled(x, W), x, np.ndarray)
        assert type(scaled(x, W)["total"]) is np.float64
        assert_scaled(scaled(gc.to_device(x), gc.to_device(W)), x, gc.DeviceArray)
        assert_scaled(scaled(x, gc.to_device(W)), x, gc.DeviceArray)
        assert_scaled(scaled(gc.to_device(x), list(W)), x, gc.DeviceArray)


def test_host_arguments_are_converted(scaled):
    for x in [X, np.asfortranarray(X), X.astype(">f8"), X.astype(np.float32), X[::-1]]:
        assert_scaled(scaled(x, W), x, np.ndarray)


def test_a_device_array():
    tree = gc.to_device({"x": X.T, "small": np.ones(2, np.int8), "number": 2.5})
    x = tree["x"]
    assert (x.shape, x.ndim, x.dtype, x.device) == ((3, 100), 2, np.float64, 0)
    assert repr(tree["small"]) == "DeviceArray(int8[2] on cuda:0)"
    assert (float(tree["number"]), int(tree["number"]), bool(gc.to_device(0))) == (2.5, 2, False)
    assert_array_equal(np.asarray(x, np.float32), X.T.astype(np.float32), strict=True)
    assert address(copy.copy(x)) != address(x)
    with pytest.raises(gc.OptionError):
        np.asarray(x, copy=False)


def test_results_are_fresh_and_arguments_are_never_written(scaled):
    x = gc.to_device(X)
    first = scaled(x, W)
    for _ in range(3):
        scaled(x, 2 * W)
    assert_scaled(first, X, gc.DeviceArray)
    assert_array_equal(x, X)


def test_a_training_loop_copies_nothing(monkeypatch):
    traces, offsets = [], np.arange(1000.0)

    def descend(w):
        traces.append(w.shape)
        return w - 0.25 * gc.grad(lambda w: gc.sum((w - offsets) ** 2))(w)

    step = gc.jit(descend, "cuda")
    w = step(gc.to_device(np.zeros(1000)))
    with monkeypatch.context() as patch:
        for name in ["memcpy_htod", "memcpy_dtoh", "memcpy_dtod"]:
            patch.delattr(driver.pycuda(), name)
        for _ in range(4):
            w = step(w)
        w = step(Foreign(w))
    assert_allclose(w, offsets * (1 - 0.5**6))
    assert_allclose(step(np.zeros(1000)), offsets / 2)
    assert len(traces) == 1


def test_jit_tells_device_types_apart():
    f = gc.jit(lambda x, s: x * s, "cuda")
    for x in [W, W.astype(np.float32), W]:
        for s in [2.0, 3.0]:
            assert_array_equal(f(gc.to_device(x), s).get(), x * s, strict=True)


def test_pycuda_arrays_go_in_and_come_out(scaled):
    from pycuda import gpuarray

    with own_context():
        x = gpuarray.to_gpu(X)
        results = scaled(x, W)
        assert_scaled(results, X, gc.DeviceArray)
        shared = gpuarray.GPUArray(X.shape, X.dtype, gpudata=address(results["rows"]))
        assert_array_equal(shared.get(), X * W)
        assert_scaled(scaled(x[1:], W), X[1:], gc.DeviceArray)  # not aligned to 16 bytes
        del x, shared


def test_a_stream_is_honoured_both_ways(scaled):
    x, late = gc.to_device(np.zeros_like(X)), gc.to_device(X)
    with own_context() as pycuda:
        stream = pycuda.Stream(flags=1)  # non-blocking: the default stream does not wait for it
        pycuda.memcpy_dtod_async(address(x), address(late), X.nbytes, stream)
        results = scaled(Foreign(x, stream=stream.handle), W)
        pycuda.memset_d8_async(address(x), 0, X.nbytes, stream)
        stream.synchronize()
        assert_scaled(results, X, gc.DeviceArray)
        del stream


@pytest.mark.parametrize("changes", [{"version": 2}, {"version": 3}, {"stream": None}])
@pytest.mark.parametrize("is_queued", [True, False])
def test_an_array_that_names_no_stream_is_waited_for(scaled, changes, is_queued):
    x, late = gc.to_device(np.zeros_like(X)), gc.to_device(X)
    foreign = Foreign(x)
    del foreign.__cuda_array_interface__["stream"]
    foreign.__cuda_array_interface__ |= changes
    scaled(late, W)  # loading its code might wait by itself
    with own_context() as pycuda:
        stream = pycuda.Stream(flags=1)
        fill = [address(x), address(late), X.nbytes, stream]
        if is_queued:
            pycuda.memcpy_dtod_async(*fill)
        else:  # as JAX's may be
            foreign.block_until_ready = lambda: pycuda.memcpy_dtod_async(*fill)
        results = scaled(foreign, W)
        pycuda.memset_d8_async(address(x), 0, X.nbytes, stream)
        stream.synchronize()
        assert_scaled(results, X, gc.DeviceArray)
        del stream, fill[:]


def test_an_array_of_another_context_is_refused(scaled):
    x = gc.to_device(X)
    open_device(0)
    context = driver.card(0).make_context()
    try:
        memory = driver.pycuda().mem_alloc(X.nbytes)
        with pytest.raises(gc.ArgumentError, match=r"argument x: .*pycuda\.autoprimaryctx"):
            scaled(Foreign(x, data=(int(memory), False)), W)
        memory.free()
    finally:
        context.detach()
    assert_scaled(scaled(Foreign(x), W), X, gc.DeviceArray)


def test_an_owner_is_kept_until_the_work_is_done(scaled, monkeypatch):
    x = Foreign(gc.to_device(X))
    with monkeypatch.context() as patch:
        patch.setattr(driver.pycuda().Event, "query", lambda event: False)
        owner, results = weakref.ref(x), scaled(x, W)
        del x
        assert owner() is not None
    assert_scaled(results, X, gc.DeviceArray)
    assert owner() is None


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"shape": (75, 4)}, gc.ShapeError, r"expected float64\[n,3\], got float64\[75,4\]"),
        ({"shape": (300,)}, gc.ShapeError, r"expected float64\[n,3\], got float64\[300\]"),
        ({"typestr": "<f4"}, gc.DTypeError, r".*got float32\[100,3\].*cast it first"),
        ({"typestr": ">f8"}, gc.DTypeError, ".*cast it first"),
        ({"strides": (8, 800)}, gc.ArgumentError, ".*must be C-contiguous"),
        ({"mask": object()}, gc.DTypeError, "a masked array"),
        ({"typestr": "what"}, gc.ArgumentError, "its __cuda_array_interface__ is wrong"),
    ],
)
def test_a_bad_device_argument(scaled, changes, error, message):
    x = gc.to_device(X)
    scaled(x, W)
    with pytest.raises(error, match=f"argument x: {message}"):
        scaled(Foreign(x, **changes), W)


def test_a_library_that_refuses_to_share(scaled):
    class Tensor:
        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("detach it")

    with pytest.raises(gc.ArgumentError, match=r"argument x: .*detach it"):
        scaled(Tensor(), W)


@pytest.mark.parametrize("host", ["c", "numpy"])
def test_the_host_targets_refuse_device_arrays(host):
    f = gc.jit(lambda x: 2 * x, host)
    f(X)
    with pytest.raises(gc.ArgumentError, match=r"argument x: .*on a GPU.*target='cuda'"):
        f(gc.to_device(X))


@pytest.mark.parametrize("place", [np.asarray, gc.to_device])
def test_an_index_out_of_range_names_the_line(place):
    def look_up(table, index):
        return table[index]

    f = gc.jit(look_up, "cuda")
    with pytest.raises(gc.IndexingError, match=r"-4 is out of .* size 3\.\n.*table\[index\]"):
        f(place(W), np.array([0, -4]))
    assert_array_equal(f(place(W), np.array([2, -2])), [3, -2])


def test_threads_share_a_function_and_drop_each_others_results():
    f = compile_scaled()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: f(gc.to_device(X[:n]), W), range(40)))
        for n, result in enumerate(results):
            assert_scaled(result, X[:n], gc.DeviceArray)
        pool.submit(results.clear).result()


def test_a_module_is_unloaded_with_its_function():
    f = compile_scaled()
    results = f(gc.to_device(X), W)
    del f
    assert "cuModuleUnload" in dict(open_device(0)._unused)
    assert_scaled(results, X, gc.DeviceArray)
    assert not open_device(0)._unused


def test_the_guide():
    """Its blocks that are marked `cuda` need a device, so test_examples.py leaves them out."""
    text, namespace = (Path(__file__).parents[2] / "docs/cuda.md").read_text("utf-8"), {}
    for block in re.findall(r"(?ms)^```python(?: cuda)?\n(.*?)^```", text):
        exec(block, namespace)

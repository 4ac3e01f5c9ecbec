"""DLPack both ways. The other library is modelled from `dlpack.h`, and the capsules are checked
against those of NumPy, PyTorch and JAX on the host."""

import ctypes
import gc as collector
import sys
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphc as gc
from graphc_runtime.cuda import dlpack
from graphc_runtime.cuda.device import Device, open_device

X = np.arange(300.0).reshape(100, 3)
DTYPES = ["bool", "int8", "uint16", "int32", "int64", "float16", "float32", "float64", "complex64"]
POINTER, INTEGERS = ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64)
CALLBACK = ctypes.CFUNCTYPE(None, POINTER)


class DLTensor(ctypes.Structure):
    _fields_ = (
        *(("data", POINTER), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32)),
        *(("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8)),
        *(("lanes", ctypes.c_uint16), ("shape", INTEGERS), ("strides", INTEGERS)),
        ("byte_offset", ctypes.c_uint64),
    )


class Old(ctypes.Structure):
    title = b"dltensor"
    _fields_ = (("tensor", DLTensor), ("manager", POINTER), ("deleter", CALLBACK))


class Versioned(ctypes.Structure):
    title = b"dltensor_versioned"
    _fields_ = (
        *(("major", ctypes.c_uint32), ("minor", ctypes.c_uint32), ("manager", POINTER)),
        *(("deleter", CALLBACK), ("flags", ctypes.c_uint64), ("tensor", DLTensor)),
    )


def opened(capsule):
    kind = Versioned if "versioned" in repr(capsule) else Old
    pointer = ctypes.PYFUNCTYPE(POINTER, ctypes.py_object, ctypes.c_char_p)
    return kind.from_address(
        pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, kind.title)
    )


def cu(name, *arguments):
    words = (ctypes.c_uint64(x) if isinstance(x, int) else x for x in arguments)
    with open_device(0):
        assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*words) == 0


class Stream:
    """A non-blocking one, on which the simulator runs work as late as it may."""

    def __init__(self):
        cu("cuStreamCreate", ctypes.byref(handle := POINTER()), 1)
        self.handle = handle.value

    def copy(self, to, source):
        cu("cuMemcpyDtoDAsync_v2", to, source, X.nbytes, self.handle)

    def hold_back(self, other):
        cu("cuEventCreate", ctypes.byref(event := POINTER()), 2)
        cu("cuEventRecord", event, self.handle)
        cu("cuStreamWaitEvent", other, event, 0)

    def finish(self):
        cu("cuStreamSynchronize", self.handle)


class Producer:
    """An array that has DLPack alone, and is still being filled with X on its own stream."""

    def __init__(self, **changes):
        self.memory, self.source = gc.to_device((np.zeros_like(X), X))
        self.stream, self.changes, self.lent = Stream(), changes, weakref.WeakValueDictionary()
        self.stream.copy(self.memory.address, self.source.address)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream != -1:
            self.stream.hold_back(stream or 1)
        self.lent[object()] = token = np.empty_like(X)  # which the capsule's deleter lets go of
        capsule = token.__dlpack__(max_version=max_version)
        managed, fields = opened(capsule), {"data": self.memory.address, "device_type": 2}
        for name, value in (fields | self.changes).items():
            setattr(managed if name == "major" else managed.tensor, name, value)
        return capsule

    def overwrite(self):
        cu("cuMemsetD8Async", self.memory.address, 0, X.nbytes, self.stream.handle)
        self.stream.finish()


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class LikeCupy(Producer):
    @property
    def __cuda_array_interface__(self):
        return self.memory.__cuda_array_interface__ | {"stream": self.stream.handle}


class LikeTorch(Producer):
    @property
    def __cuda_array_interface__(self):
        return self.memory.__cuda_array_interface__ | {"version": 2, "stream": None}


class LikeJax(LikeTorch):
    def block_until_ready(self):
        raise AssertionError("the host must not wait")

    def overwrite(self):
        """Its arrays never change."""


@pytest.fixture(scope="module")
def doubled():
    x = gc.input("x", ("n", 3))
    f = gc.compile([x], 2 * x, "cuda")
    f(gc.to_device(X))  # loading its code might wait by itself
    return f


def as_torch(monkeypatch, x):
    stream = types.SimpleNamespace(cuda_stream=x.stream.handle)
    cuda = types.SimpleNamespace(current_stream=lambda device: stream)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=LikeTorch, cuda=cuda))


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [Producer, OldProducer, LikeCupy, LikeTorch, LikeJax])
def test_an_argument_is_read_after_it_is_written_and_before_it_changes(doubled, monkeypatch, kind):
    for _ in range(2):  # the second call takes the fast path
        x = kind()
        with monkeypatch.context() as patch:
            as_torch(patch, x)
            patch.delattr(Device, "wait")
            y = doubled(x)
        x.overwrite()
        assert type(y) is gc.DeviceArray
        assert_array_equal(y, 2 * X)


@pytest.mark.cuda
def test_a_capsule_is_kept_until_the_work_is_done(doubled, monkeypatch):
    x, in_use = LikeJax(), []
    with monkeypatch.context() as patch:
        patch.setattr(Device, "keep_until_done", lambda device, owners: in_use.append(owners))
        doubled(x).get()
    assert len(x.lent) == 1
    in_use.clear()
    doubled(x).get()
    assert len(x.lent) == 0


@pytest.mark.cuda
def test_jit_takes_offsets_and_missing_strides():
    shape = (ctypes.c_int64 * 2)(99, 3)
    x = Producer(shape=shape, strides=None, byte_offset=24)
    assert_array_equal(gc.jit(lambda x: 2 * x, "cuda")(x), 2 * X[1:])


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"strides": (ctypes.c_int64 * 2)(1, 100)}, gc.ArgumentError, "must be C-contiguous"),
        ({"bits": 32}, gc.DTypeError, r"got float32\[100,3\]"),
        ({"code": 4, "bits": 16}, gc.DTypeError, "no dtype for bfloat16; cast it first"),
        ({"lanes": 4}, gc.DTypeError, "no dtype for float64x4"),
        ({"ndim": 1}, gc.ShapeError, r"got float64\[100\]"),
        ({"major": 2}, gc.ArgumentError, "expected DLPack 1, got 2"),
    ],
)
def test_a_bad_capsule(doubled, changes, error, message):
    with pytest.raises(error, match=f"argument x: .*{message}"):
        doubled(Producer(**changes))


@pytest.mark.cuda
def test_a_producer_that_gives_no_capsule(doubled):
    def refuse(**options):
        raise BufferError("detach it")

    x, y = Producer(), LikeTorch()
    x.__dlpack__ = y.__dlpack__ = refuse
    with pytest.raises(gc.ArgumentError, match=r"argument x: .*detach it"):
        doubled(x)
    assert_array_equal(doubled(y), 2 * X)  # through its interface
    x.__dlpack__ = lambda **options: "text"
    with pytest.raises(gc.ArgumentError, match="no unused capsule"):
        doubled(x)


@pytest.mark.cuda
def test_overlaps_and_the_host_targets_know_dlpack():
    def scaled_sum(x, y):
        x *= 3
        return x + y

    x = Producer()
    with pytest.raises(gc.ArgumentError, match="overlaps"):
        gc.jit(scaled_sum, "cuda")(x, x)
    with pytest.raises(gc.ArgumentError, match=r"on a GPU.*target='cuda'"):
        gc.jit(lambda x: x, "numpy")(x)


@pytest.mark.cuda
@pytest.mark.parametrize("version", [None, (0, 8), (1, 0), (1, 3)])
def test_a_result_is_lent_in_the_order_of_the_consumers_stream(doubled, version):
    stream, seen = Stream(), gc.to_device(np.zeros_like(X))
    y = doubled(LikeJax())
    capsule = y.__dlpack__(stream=stream.handle, max_version=version)
    managed = opened(capsule)
    assert type(managed) is (Versioned if version and version[0] else Old)
    tensor = managed.tensor
    assert (tensor.device_type, tensor.device_id) == y.__dlpack_device__() == (2, 0)
    assert (tensor.code, tensor.bits, tensor.shape[: tensor.ndim]) == (2, 64, [100, 3])
    stream.copy(seen.address, tensor.data + tensor.byte_offset)
    stream.finish()
    assert_array_equal(seen, 2 * X)


@pytest.mark.cuda
def test_lent_memory_is_not_used_again_under_the_consumer(doubled):
    stream, seen, y = Stream(), gc.to_device(np.zeros_like(X)), gc.to_device(X)
    capsule, lent = y.__dlpack__(stream=stream.handle), weakref.ref(y)
    del y
    assert lent() is not None
    stream.copy(seen.address, opened(capsule).tensor.data)
    del capsule  # as PyTorch does, with its work still queued
    assert lent() is None
    assert_array_equal(doubled(gc.to_device(-X)), -2 * X)
    stream.finish()
    assert_array_equal(seen, X)


@pytest.mark.cuda
def test_the_options_of_a_consumer():
    x = gc.to_device(X)
    assert_array_equal(np.from_dlpack(x, device="cpu"), X)
    capsule = x.__dlpack__(max_version=(1, 0), copy=True, dl_device=(2, 0), stream=-1)
    assert opened(capsule).flags == 2 and opened(capsule).tensor.data not in (x.address, None)
    capsule = gc.to_device(X[:0]).__dlpack__(max_version=(1, 0), stream=2)
    assert opened(capsule).flags == 0 and opened(capsule).tensor.shape[:2] == [0, 3]
    for options in [{"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}]:
        with pytest.raises(BufferError, match="cuda:0"):
            x.__dlpack__(**options)
    with pytest.raises(gc.OptionError, match="stream: expected"):
        x.__dlpack__(stream="default")


class OnTheHost:
    """Our capsule of host memory, relabelled so that a library without a GPU takes it."""

    def __init__(self, data):
        self.data = data

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, max_version=None, **options):
        tensor = dlpack.Tensor(self.data.ctypes.data, self.data.dtype, self.data.shape, None)
        capsule = dlpack.lend(self.data, tensor, 0, max_version is not None, False)
        opened(capsule).tensor.device_type = 1
        return capsule


@pytest.mark.parametrize(
    "name",
    ["numpy", *(pytest.param(x, marks=pytest.mark.slow) for x in ["torch", "jax.numpy"])],
)
def test_capsules_agree_with_those_of_real_libraries(name):
    library = pytest.importorskip(name)
    narrow = [x for x in DTYPES if name != "jax.numpy" or x not in ("int64", "float64")]
    for dtype, shape in [(x, y) for x in narrow for y in [(), (4, 3), (0, 2)]]:
        data = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape).copy()
        expected, owner = data.copy(), weakref.ref(data)
        theirs = library.from_dlpack(OnTheHost(data))
        del data
        assert_array_equal(np.asarray(theirs).copy(), expected, strict=True)
        capsule = dlpack.capsule_of(theirs, None)
        tensor = dlpack.read(capsule, "x")
        assert (tensor.dtype, tensor.shape) == (expected.dtype, shape)
        assert expected.size == 0 or tensor.strides in (None, expected.strides)
        assert ctypes.string_at(tensor.address, expected.nbytes) == expected.tobytes()
        del theirs, capsule
        if name == "jax.numpy":
            collector.collect()
        assert owner() is None

"""Work that goes to cuBLAS, cuSOLVER and cuFFT, or on the simulator to their doubles."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
import graphc_runtime
from gpu_simulator.activation import is_simulated
from graphc.loops import program
from graphc_runtime.cuda import driver, libraries, plan
from graphc_runtime.cuda.device import open_device
from graphc_runtime.cuda.libraries.binding import LETTERS

RANDOM, N = np.random.default_rng(0), 128
BOTH_WIDTHS = [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)]
cuda, slow = pytest.mark.cuda, pytest.mark.slow


@pytest.fixture
def called(monkeypatch):
    """The routines that have been queued."""
    monkeypatch.setenv("GRAPHC_CUDA_LIBRARIES", "1")
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    if not is_simulated() and not all(map(libraries.is_available, libraries.LIBRARIES)):
        pytest.skip("needs NVIDIA's libraries")
    names, prepare = [], libraries.prepare

    def noting(device, call, numbers):
        found = prepare(device, call, numbers)
        return found._replace(queue=lambda *x: (names.append(call.routine), found.queue(*x)))

    monkeypatch.setattr(libraries, "prepare", noting)
    return names


@pytest.fixture
def however_small(monkeypatch):
    """Or cuSOLVER would decline the batches that are small enough to simulate."""
    monkeypatch.setattr("graphc_runtime.cuda.libraries.cusolver.SIDE_FOR_EACH", 0)


def normal(*shape, dtype=np.float64):
    return RANDOM.normal(size=shape).astype(dtype)


def definite(*shape, dtype=np.float64):
    x = normal(*shape, 2 * shape[-1])
    return (x @ x.mT / shape[-1]).astype(dtype)


def assert_close(found, expected):
    """To within 100 roundings of the largest entry."""
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(found, expected, 0, 100 * np.finfo(found.dtype).eps * size)
    assert found.shape == expected.shape


def delegated(f, *shapes, dtype=np.float32):
    inputs = [gc.input(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)]
    order = gc.compile(inputs, f(*inputs), "cuda")._target.program.order
    return [x.routine for x in program.items(order) if isinstance(x, program.LibraryCall)]


def test_only_large_work_is_delegated():
    cholesky, rfft = gc.linalg.cholesky, lambda x: abs(gc.fft.rfft(x))
    assert delegated(np.matmul, (512, 256), (256, "n")) == ["gemm"]
    assert delegated(lambda x: np.einsum("mbk,nbk->bmn", x, x), ("m", "b", "k")) == ["gemm"]
    assert delegated(np.matmul, (512, 256), (256, 8)) == []
    assert delegated(np.matmul, (512, 256), (256, 512), dtype=np.int32) == []
    assert delegated(cholesky, (4, 500, 500)) == delegated(cholesky, ("n", "n")) == ["potrf"]
    assert delegated(cholesky, (1000, 500, 500)) == delegated(cholesky, (50, 50)) == []
    assert delegated(rfft, (1 << 20,)) == delegated(rfft, (9, 1009)) == ["rfft"]
    assert delegated(rfft, (1000, 1024)) == []


def test_explain_says_which_kernels_serve_a_library(monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    x, a = gc.input("x", (2, 6000)), gc.input("a", (300, 300))
    outputs = gc.fft.rfft(2 * x).real, gc.linalg.cholesky(a @ a.T)
    text = str(gc.compile([x, a], outputs, "cuda").explain(full=True))
    assert all(x in text for x in ["for cuFFT", "for cuSOLVER", "only without cublas"])


def test_tf32_is_a_boolean():
    with pytest.raises(gc.OptionError, match="allow_tf32: expected True or False"):
        gc.jit(np.matmul, "cuda", allow_tf32="yes")


@cuda
@pytest.mark.parametrize("dtype", BOTH_WIDTHS)
def test_products_in_every_layout(called, dtype):
    def f(a, b, stack):
        return a @ b, b.T @ a.T, stack @ stack.mT, a[:, 1:] @ b[:-1] + a @ (2 * b)

    arrays = [normal(*shape, dtype=dtype) for shape in [(130, 131), (131, 129), (2, N, 132)]]
    expected = f(*(x.astype(np.float64) for x in arrays))
    for pair in zip(gc.jit(f, "cuda")(*arrays), expected, strict=True):
        assert_close(*pair)
    assert called.count("gemm") >= 4


@cuda
@slow
def test_batches_that_have_no_one_stride_and_layouts_that_the_blas_lacks(called):
    def f(q, k):
        return np.einsum("bqhd,bkhd->bhqk", q, k), q[0, ::-1, 0] @ k[0, :, 0]

    q, k = normal(2, N, 3, N), normal(2, N, 3, N)
    for pair in zip(gc.jit(f, "cuda")(q, k), f(q, k), strict=True):
        assert_close(*pair)
    assert called


@cuda
def test_named_sizes_that_may_be_zero_and_zeros_that_cancel_nan(called):
    x, y, used = (
        gc.input("x", ("n", N)),
        gc.input("y", ("n", "m")),
        gc.input("used", ("n", 1), bool),
    )
    w = gc.input("w", (N, "m"))
    gradient = gc.grad(lambda w: np.where(used, x @ w * y, 0).sum())(w)
    f = gc.compile([x, y, w, used], gradient, "cuda")
    for n, m in [(5, 3), (0, 3), (4, 0), (1, 1)]:
        x, y, used = normal(n, N), normal(n, m), np.arange(n) != 1
        x[1:2], x[2:3, 7] = np.nan, np.inf
        assert_close(f(x, y, normal(N, m), used[:, None]), x[used].T @ y[used])
    assert "gemm" in called


@cuda
def test_float32_is_rounded_only_on_request(called, monkeypatch):
    a, b = np.full((N, N), 1 + 2**-14, np.float32), np.eye(N, dtype=np.float32)
    assert_array_equal(gc.jit(np.matmul, "cuda")(a, b), a)
    rounded = gc.jit(np.matmul, "cuda", allow_tf32=True)(a, b)
    assert called == ["gemm"] * 2
    assert_allclose(rounded, a, 2**-11)
    assert not is_simulated() or (rounded == 1).all()
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    assert_array_equal(gc.jit(np.matmul, "cuda")(a, b), a)
    assert len(called) == 2


@cuda
@slow
def test_in_loops_and_branches_saved_and_without_the_library(called, monkeypatch, tmp_path):
    def f(x, weights, index):
        y, _ = gc.scan(lambda x, w: (np.tanh(x @ w), None), x, weights, reverse=True)
        return gc.switch(index, [lambda y: y, lambda y: gc.linalg.cholesky(y @ y.T + np.eye(N))], y)

    x, weights = normal(N, N), normal(3, N, N) / 16
    y = np.tanh(np.tanh(np.tanh(x @ weights[2]) @ weights[1]) @ weights[0])
    gc.jit(f, "cuda").compile(x, weights, np.int64(1)).save(tmp_path / "f.gc")
    for switch, routines in [("1", ["gemm"] * 4 + ["potrf"]), ("0", [])]:
        monkeypatch.setenv("GRAPHC_CUDA_LIBRARIES", switch)
        found = graphc_runtime.load(tmp_path / "f.gc")(x, weights, np.int64(1))
        assert_close(found, np.linalg.cholesky(y @ y.T + np.eye(N)))
        assert called == routines
        called.clear()


@cuda
@pytest.mark.parametrize("dtype", BOTH_WIDTHS)
def test_cholesky_lu_and_solves(called, however_small, dtype):
    a, b = gc.input("a", (3, "n", "n"), dtype), gc.input("b", (3, "n", 2), dtype)
    outputs = gc.linalg.cholesky(a), gc.linalg.solve(a, b), gc.linalg.slogdet(a)
    f = gc.compile([a, b], outputs, "cuda")
    for n in (0, 1, 12):
        a, b = definite(3, max(n, 1), dtype=dtype)[:, :n, :n], normal(3, n, 2, dtype=dtype)
        a[1] = a[1, ::-1] if n > 1 else -a[1]  # which is not definite, and needs pivots
        factor, x, (sign, logarithm) = f(a, b)
        assert_close(factor[::2], np.linalg.cholesky(a[::2]))
        assert np.isnan(factor[1]).all()
        assert_close(x, np.linalg.solve(a, b))
        assert_array_equal(sign, np.linalg.slogdet(a)[0])
        assert_close(logarithm, np.linalg.slogdet(a)[1])
    a[0, 5], a[0, :, 5], a[1], a[2, 7, 2] = 0, 0, a[2], np.nan
    a[1, 2, 7] = np.nan  # in the triangle that Cholesky does not read
    called.clear()
    factor, x, (sign, logarithm) = f(a, b)
    assert np.isnan(factor[::2]).all() and np.isnan(x).all()
    assert_close(factor[1], np.linalg.cholesky(np.tril(a[1])))
    assert (sign[0], logarithm[0]) == (0, -np.inf)
    assert set(called) == {"potrf", "getrf", "triangular"}


@cuda
@slow
def test_derivatives_through_triangles(called):
    def f(a, t, b):
        solves = [
            gc.linalg.solve_triangular(a, b, lower=lower, trans=trans, unit_diagonal=unit)
            for lower, trans, unit in [(True, 0, False), (False, 1, True), (False, 0, False)]
        ]
        gradient = gc.grad(lambda a: np.log(np.diagonal(gc.linalg.cholesky(a))).sum())(a)
        return solves, gc.jvp(gc.linalg.cholesky, (a,), (t,))[1], gradient + gradient.T

    a, t, b = definite(N) / 2, definite(N), normal(N, 3)
    solves, change, gradient = gc.jit(f, "cuda")(a, t, b)
    for x, options in zip(
        solves, [(0, True, False), (1, False, True), (0, False, False)], strict=True
    ):
        assert_close(x, scipy.linalg.solve_triangular(a, b, *options))
    factor = np.linalg.cholesky(a)
    assert_close(change @ factor.T + factor @ change.T, t)
    assert_array_equal(np.triu(change, 1), 0)
    assert_close(gradient, np.linalg.inv(a))
    assert set(called) == {"potrf", "triangular"}


@cuda
@slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_eigh_qr_and_svd(called, however_small, dtype):
    a, x, linalg = (
        gc.input("a", (3, "n", "n"), dtype),
        gc.input("x", (3, "m", "n"), dtype),
        gc.linalg,
    )
    outputs = {"eigh": linalg.eigh(a), "eigvalsh": linalg.eigvalsh(2 * a)}
    outputs |= {mode: linalg.qr(x, mode) for mode in ("reduced", "complete", "r")}
    outputs |= {"svd": linalg.svd(x, full_matrices=False), "svdvals": linalg.svdvals(2 * x)}
    f = gc.compile([a, x], outputs, "cuda")
    huge = np.finfo(dtype).max ** 0.75
    a, x = definite(3, 9, dtype=dtype), normal(3, 14, 9, dtype=dtype)
    a[1], x[1], a[2, 4, 1], x[2, 4, 1] = huge * a[1], x[1] / huge, np.inf, np.nan
    found = f(np.where(np.tri(9), a, np.nan), x)
    assert all(np.isnan(y[2, :9]).all() for y in gc.tree_leaves(found))
    for i in range(2):
        values, vectors = (y[i] for y in found["eigh"])
        assert_close(values, np.linalg.eigvalsh(a[i]))
        assert_close(found["eigvalsh"][i], 2 * np.linalg.eigvalsh(a[i]))
        assert_close(vectors * values @ vectors.T, a[i])
        for mode in ("reduced", "complete"):
            for y, expected in zip(found[mode], np.linalg.qr(x[i], mode), strict=True):
                assert_close(y[i], expected)
        assert_close(found["r"][i], np.linalg.qr(x[i], "r"))
        u, s, vt = (y[i] for y in found["svd"])
        assert_close(u * s @ vt, x[i])
        assert_close(found["svdvals"][i], 2 * np.linalg.svdvals(x[i]))
        assert_close(s, np.linalg.svdvals(x[i]))
    assert {"syevd", "geqrf", "orgqr", "gesvd"} <= set(called)


@cuda
@slow
def test_the_qr_of_a_wide_matrix(called):
    x = normal(N, N + 3)
    for pair in zip(gc.jit(gc.linalg.qr, "cuda")(x), np.linalg.qr(x), strict=True):
        assert_close(*pair)
    assert called == ["geqrf", "orgqr"]


@cuda
def test_a_transform_of_a_prime_length(called):
    x = normal(3, 101, 2, dtype=np.float32)
    found = gc.jit(lambda x: gc.fft.rfft(x, axis=1, norm="ortho"), "cuda")(x)
    assert_close(found, np.fft.rfft(x, axis=1, norm="ortho"))
    assert called == ["rfft"]


@cuda
@slow
def test_transforms_of_named_lengths(called):
    x = gc.input("x", (2, "n"))
    f = gc.compile([x], gc.fft.irfft(gc.fft.rfft(x) * (1 + 2j), x.shape[1]), "cuda")
    for n in (1, 2, 7, 12):
        x = normal(2, n)
        assert_close(f(x), np.fft.irfft(np.fft.rfft(x) * (1 + 2j), n))
    assert set(called) == {"rfft", "irfft"}


@cuda
@slow
@pytest.mark.parametrize("switch", ["1", "0"])
def test_long_transforms_in_a_loop_and_their_derivatives(called, monkeypatch, switch):
    def f(x):
        twice = gc.fori_loop(0, 2, lambda _, z: gc.fft.ifft(z), x + 1j * x[::-1])
        return twice, gc.grad(lambda x: np.sum(gc.fft.irfft(gc.fft.rfft(x)) ** 2))(x)

    monkeypatch.setenv("GRAPHC_CUDA_LIBRARIES", switch)
    twice, gradient = gc.jit(f, "cuda")(x := normal(2, 6000))
    assert_close(twice, np.fft.ifft(np.fft.ifft(x + 1j * x[::-1])))
    assert_close(gradient, 2 * x)
    assert set(called) == ({"fft", "rfft", "irfft"} if switch == "1" else set())


@cuda
@slow
def test_each_device_has_its_own_handle(simulator_variables):
    script = """if True:
        import numpy as np, graphc as gc
        f, x = gc.jit(lambda x: x.T @ x, "cuda"), np.arange(128.0 * 128).reshape(128, 128)
        for device in (1, 0, 1):
            assert np.array_equal(f(gc.to_device(x, device)), x.T @ x)
        assert f.compile(x).stats["launches"] == 1
    """
    settings = {"GPU_SIMULATOR_DEVICES": "2", "GRAPHC_CUDA_LIBRARIES": "1"}
    environment = os.environ | simulator_variables | settings
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@cuda
def test_a_library_that_the_driver_is_too_old_for(called, monkeypatch):
    assert libraries.is_available("cufft")
    monkeypatch.setattr(driver, "integer", lambda name: 11080)
    assert not libraries.is_available("cufft")
    assert "cuda12" in libraries.LIBRARIES["cublas"].obstacle()


@cuda
def test_the_doubles_refuse_what_the_manuals_forbid(called):
    if not is_simulated():
        pytest.skip("a real GPU might fault")
    device, host = open_device(0), np.zeros(64)
    a, short = gc.to_device((host, np.zeros(8)))

    def queue(routine, numbers, addresses, work=a.address):
        with device:
            call = plan.LibraryCall(routine, "float64", (), ())
            libraries.prepare(device, call, numbers).queue(device.stream, addresses, work)
            device.wait()

    gemm = [1, 4, 4, 4, 0, 4, 0, 0, 4, 0, 4, 0, 0, 0, 0]
    queue("gemm", gemm, [a.address] * 3)
    for mistake in [
        ("gemm", [*gemm[:5], 3, *gemm[6:]], [a.address] * 3),  # a leading dimension
        ("gemm", gemm, [host.ctypes.data, a.address, a.address]),
        ("gemm", gemm, [a.address, a.address, short.address]),
        ("potrf", [1, 4], [a.address, short.address], short.address),  # the workspace
        ("potrf", [1, 4], [a.address, host.ctypes.data]),
        ("gesvd", [1, 2, 3, 0], [a.address] * 5),  # wide
        ("fft", [1, 4], [a.address + 8] * 2),
    ]:
        with pytest.raises(gc.DeviceError, match=r"failed with status.*GRAPHC_CUDA_LIBRARIES=0"):
            queue(*mistake)


@pytest.mark.parametrize(
    ("name", "headers"),
    [("cublas", "cublas_api.h"), ("cusolver", "cusolver*.h"), ("cufft", "cufft.h")],
)
def test_the_signatures_are_those_of_nvidias_wheels(name, headers):
    wheels = [Path(x, "cu13") for x in pytest.importorskip("nvidia").__path__]
    found = [x for wheel in wheels for x in wheel.glob(f"lib/lib{name}.so.*")]
    if not found:
        pytest.skip("needs the extra cuda13")
    text = "".join(x.read_text() for x in found[0].parents[1].glob(f"include/{headers}"))
    exported = subprocess.check_output(["nm", "-D", found[0]], text=True)
    letters = {r"\*|Handle_t|Stream_t": "p", "int64_t|long long": "q", "signed char": "b", "": "i"}
    for function, signature in libraries.LIBRARIES[name].signatures.items():
        for symbol in {function.replace("?", letter) for letter in LETTERS.values()}:
            parameters = re.search(rf"\b{symbol}\(([^)]*)\);", text)[1].split(",")
            kinds = (next(y for x, y in letters.items() if re.search(x, p)) for p in parameters)
            assert "".join(kinds) == signature, symbol
            assert re.search(rf" T {symbol}(@|\n)", exported)


@cuda
def test_work_that_a_library_declines_goes_to_our_kernels(called, monkeypatch):
    f = gc.jit(np.linalg.cholesky, "cuda").compile(gc.input("a", (3, "n", "n")))
    a = definite(3, 4)
    assert_close(f(a), np.linalg.cholesky(a))
    assert called == []

    def refuse(*_):
        raise gc.OutOfMemoryError("no room")

    monkeypatch.setattr(libraries, "prepare", refuse)
    a = definite(3, 96)
    assert_close(f(a), np.linalg.cholesky(a))


@cuda
def test_a_library_that_is_too_old_is_left_out(tmp_path, monkeypatch):
    old = "int cublasGetProperty(int kind, int *version) { *version = 11; return 0; }"
    command = ["cc", "-xc", "-shared", "-fPIC", "-", "-o", tmp_path / "libcublas.so"]
    subprocess.run(command, input=old, text=True, check=True)
    monkeypatch.setenv("GRAPHC_CUDA_LIBRARIES", "1")
    monkeypatch.setattr("graphc_runtime.nvidia.library_path", lambda _: str(command[-1]))
    library = libraries.Library("cuBLAS", libraries.LIBRARIES["cublas"].signatures, 0, 3, False)
    assert "of CUDA 11" in library.obstacle()


@cuda
@pytest.mark.parametrize("name", ["OLDEST_CUDA", "OLDEST_CARD"])
def test_an_old_driver_or_card_is_named(name, monkeypatch):
    driver.pycuda()
    monkeypatch.setattr(driver, name, 99 if name == "OLDEST_CUDA" else (99, 0))
    with pytest.raises(gc.DeviceError, match=r"expected .* 99"):
        driver._start.__wrapped__() if name == "OLDEST_CUDA" else driver.architecture(0)

"""`flush_subnormals`: where it applies, and that it never outlasts a call."""

import pickle
import re
import subprocess

import numpy as np
import pytest

import graphc as gc
import graphc_runtime
from graphc.report.profile import KernelTime, Profile, Subnormals
from standalone import STRICT, require, run_standalone

EVERY_TARGET = ["numpy", "c", pytest.param("cuda", marks=pytest.mark.cuda)]
TINY = np.finfo(np.float32).tiny
X = np.array([TINY, -TINY, TINY / 4, 3, np.inf], np.float32)
FLUSHED = np.array([0, -0.0, 0, 1.5, np.inf], np.float32)


def halve(x):
    return x / 2


def is_exact():
    return (X / 2)[:3].view(np.int32).tolist() == [0x400000, -0x7FC00000, 0x100000]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_and_operands_are_flushed_only_when_asked(cpu_target, dtype):
    def f(x):
        return x / 4, x * 1e9, gc.fori_loop(0, 3, lambda _, y: y / 2, x)

    tiny = np.finfo(dtype).tiny
    x = np.array([tiny, tiny / 2, 8], dtype)
    expected = [0, 0, 2], [tiny * 1e9, 0, 8e9], [0, 0, 1]
    flushing = gc.jit(f, cpu_target, flush_subnormals=True)
    for _ in range(2):  # the second takes the fast path
        np.testing.assert_array_equal(flushing(x), np.array(expected, dtype))
        assert is_exact()
    np.testing.assert_array_equal(gc.jit(f, cpu_target)(x), (x / 4, x * 1e9, x / 8))


def test_a_failed_check_restores_the_mode():
    f = gc.jit(lambda x, i: x[i] / 2, flush_subnormals=True)
    assert f(X, 0) == 0
    with pytest.raises(IndexError, match=r"7 .* 5"):
        f(X, 7)
    assert is_exact()


def test_workers_flush_for_that_call_alone_and_handlers_never(run_python):
    script = """
    import os, signal, threading, pytest

    x = np.full(2_000_000, np.finfo(np.float32).tiny)
    f = lambda x: np.sin(x) / 2
    flushing, exact = gc.jit(f, flush_subnormals=True), gc.jit(f)
    for _ in range(5):  # the pool's threads start during a call that flushes
        assert not flushing(x).any()
        assert exact(x).all()

    def handler(number, frame):
        seen.append(bool((x[:1] / 2).view(np.int32)) and exact(x).view(np.int32).all())
        raise KeyboardInterrupt

    signal.signal(signal.SIGUSR1, handler)
    grow = lambda x: gc.while_loop(lambda x: x < 1, lambda x: x * 2, x)
    seen = []
    for g, start in [(grow, x[0]), (gc.vmap(grow), x[:100_000])]:
        endless = gc.jit(g, flush_subnormals=True)
        endless(start + 1)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(KeyboardInterrupt):
            endless(start / 2)
    assert seen == [True, True] and exact(x).view(np.int32).all() and (x / 2).view(np.int32).all()
    """
    run_python(script, GRAPHC_NUM_THREADS="3")


def test_files_and_pickles_keep_the_option(cpu_target, tmp_path):
    x = gc.input("x", "n", np.float32)
    compiled = gc.compile([x], halve(x), cpu_target, flush_subnormals=True)
    compiled.save(tmp_path / "f.gc")
    loaded = graphc_runtime.load(tmp_path / "f.gc")
    jitted = gc.jit(halve, cpu_target, flush_subnormals=True)
    for f in loaded, *(pickle.loads(pickle.dumps(each)) for each in (loaded, compiled, jitted)):
        assert f(X).tobytes() == FLUSHED.tobytes()
    assert is_exact()


def test_chunks_keep_the_option():
    rows = pytest.importorskip("dask.array").from_array(X, 3)
    mapped = pytest.importorskip("graphc.chunks").map_rows(gc.jit(halve, flush_subnormals=True))
    np.testing.assert_array_equal(mapped(rows).compute(), FLUSHED)


@pytest.mark.parametrize("command", ["gcc -fopenmp", "clang", "aarch64-linux-gnu-gcc -static"])
def test_exported_c_flushes(command, tmp_path):
    launcher = ["qemu-aarch64"] * command.startswith("aarch64")
    require(command.split()[0], *launcher)
    x = np.tile(X, 100_000)
    compiled = gc.jit(halve, flush_subnormals=True).compile(x)
    build = [*command.split(), "-O1", *STRICT]
    (result,) = run_standalone(compiled, [x], tmp_path, build, launcher)
    np.testing.assert_array_equal(result, np.tile(FLUSHED, 100_000))


def test_the_outermost_function_decides(cpu_target):
    inner = gc.jit(halve, flush_subnormals=True)
    np.testing.assert_array_equal(gc.jit(lambda x: inner(x), cpu_target)(X), X / 2)
    outer = gc.jit(lambda x: gc.jit(halve)(x), cpu_target, flush_subnormals=True)
    np.testing.assert_array_equal(outer(X), FLUSHED)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_every_float16_is_kept(target):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide, negated = gc.jit(lambda x: (x.astype(np.float32), -x), target, flush_subnormals=True)(x)
    np.testing.assert_array_equal(wide, x.astype(np.float32))
    np.testing.assert_array_equal(negated, -x)
    np.testing.assert_array_equal(np.signbit(negated), ~np.signbit(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_normal_numbers_need_no_subnormals(dtype):
    def f(x):
        small = np.log, np.sqrt, np.cbrt, np.sin, np.tanh, np.expm1, np.log1p, np.arcsinh, np.arctan
        return *(g(x) for g in small), x**0.7, np.hypot(x, x), np.exp(np.log(x).astype(int) + x)

    x = np.geomspace(np.finfo(dtype).tiny * 4, 2, 500).astype(dtype)
    for got, want in zip(gc.jit(f, flush_subnormals=True)(x), f(x), strict=True):
        np.testing.assert_allclose(got, want, 8 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


@pytest.mark.cuda
@pytest.mark.parametrize("flushes", [False, True])
def test_cuda_is_built_with_the_flag(flushes, tmp_path, monkeypatch):
    """The simulator has the host's arithmetic, so this looks at what nvcc is told."""
    commands, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda x, **k: commands.append(x) or start(x, **k))
    compiled = gc.jit(lambda x: x * 0.375, "cuda", flush_subnormals=flushes).compile(X)
    assert pickle.loads(pickle.dumps(compiled))(X)[3] == 1.125
    assert ["--ftz=true" in x for x in commands if "--cubin" in x] == [flushes]
    compiled.export(tmp_path, "first")
    gc.jit(halve, "cuda").compile(X).export(tmp_path, "second")
    libraries = re.findall(
        r"(?m)^graphc_library\((.*)\)", (tmp_path / "CMakeLists.txt").read_text()
    )
    assert libraries == ["first first.cu" + " --ftz=true" * flushes, "second second.cu"]


def test_the_option_is_a_boolean():
    with pytest.raises(gc.OptionError, match="flush_subnormals: expected True or False, got 'no'"):
        gc.jit(halve, flush_subnormals="no")


def test_a_profile_finds_the_kernels_that_meet_subnormals():
    def f(x):
        return np.exp(x - x.max())

    x = np.ones(200_000, np.float32)
    compiled = gc.jit(f).compile(x)
    assert compiled.profile(x, calls=1).subnormals is None
    x[-5] = -94  # in the share of the pool's threads
    kernels, seconds = compiled.profile(x, calls=1).subnormals
    assert kernels == (1,) and seconds > 0 and is_exact()


def test_a_profile_does_not_flush_a_loop_that_might_then_never_end():
    grow = gc.jit(lambda x: gc.while_loop(lambda x: x < 1, lambda x: x * 2, x)).compile(X[2])
    profile = grow.profile(X[2], calls=1)
    assert profile.subnormals.flushed_seconds is None
    assert "flush_subnormals=True may be faster" in repr(profile)


def test_a_profile_advises_flushing_only_where_it_pays():
    kernels = [KernelTime(0, 7e-3, 1, None, None, "exp", "")]
    advice = "Subnormal numbers slow kernel 0: with flush_subnormals=True, it is 1 ms."
    assert repr(Profile(kernels, 5, Subnormals((0,), 1e-3))).splitlines()[-1] == advice
    assert "ubnormal" not in repr(Profile(kernels, 5, Subnormals((0,), 6.5e-3)))

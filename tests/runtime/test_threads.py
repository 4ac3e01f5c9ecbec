"""graphc's threads, Python's threads, and fork."""

import copy
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc
from graphc_runtime import native, openblas, quota

THREADED = """
    import os
    x = np.linspace(0, 3, 1_000_000)
    f = gc.jit(lambda x: np.sum(np.sin(x)))
    before = len(os.listdir("/proc/self/task"))
    value = f(x)
    np.testing.assert_allclose(value, np.sum(np.sin(x)), rtol=1e-13)
"""
needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads")


@needs_proc
@pytest.mark.parametrize("count", [1, 3])
def test_the_count_of_threads_is_obeyed(run_python, count):
    script = """
    assert all(f(x) == value for _ in range(20))
    print(len(os.listdir("/proc/self/task")) - before)
    """
    settings = {"GRAPHC_NUM_THREADS": str(count), "OPENBLAS_NUM_THREADS": "1"}
    assert run_python(THREADED + script, **settings) == str(count - 1)


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "100000"])
def test_a_count_that_makes_no_sense(monkeypatch, text):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", text)
    with pytest.raises(gc.OptionError, match=f"GRAPHC_NUM_THREADS: .*{text}"):
        native.thread_count.__wrapped__()


@pytest.mark.parametrize(
    ("own", "openmp", "quotas", "expected"),
    [
        *(("", text, [], 16) for text in ("", "0", "-2", "many", "99")),
        *(("", "3", [], 3), ("", " 4,2", [], 4), ("", "", [6, 5], 5), ("", "8", [2], 2)),
        ("7", "1", [2], 7),
    ],
)
def test_the_default_count(monkeypatch, own, openmp, quotas, expected):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(native, "quotas", lambda: quotas)
    assert native.thread_count.__wrapped__() == expected


@pytest.mark.parametrize(
    ("line", "root", "limits", "expected"),
    [
        ("0::/", "/", {".": 150_000}, [2]),
        ("0::/a/b", "/", {"a/b": None, "a": 300_000, "other": 1}, [3]),
        ("0::/a/b", "/", {"a/b": 400_000, "a": 10_000}, [4, 1]),
        ("3:cpu,cpuacct:/a/b", "/", {"a/b": None, "a": 200_000, ".": None}, [2]),
        ("3:cpu:/docker/1f/job", "/docker/1f", {"job": 500_000, ".": 250_000}, [5, 3]),
        ("3:cpu:/", "/docker/1f", {".": 200_000}, [2]),
        ("3:cpuset:/a", "/", {"a": 200_000}, []),
    ],
)
def test_the_quotas_of_control_groups(tmp_path, line, root, limits, expected):
    assert quota.quotas(tmp_path) == []
    kind = "cgroup2" if line.startswith("0") else "cgroup"
    (tmp_path / "cgroup").write_text(f"9:name=systemd:/\n{line}\n")
    mount = f"37 36 0:33 {root} {tmp_path}/a\\040mount rw shared:4 - {kind} cgroup rw\n"
    (tmp_path / "mountinfo").write_text(f"1 0 8:1 / / rw - ext4 /dev/sda rw\n{mount}")
    for group, limit in limits.items():
        files = {"cpu.cfs_quota_us": limit or -1, "cpu.cfs_period_us": 100_000}
        if kind == "cgroup2":
            files = {"cpu.max": f"{limit or 'max'} 100000"}
        (folder := tmp_path / "a mount" / group).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(f"{text}\n")
    assert quota.quotas(tmp_path) == expected


def test_openblas_tells_how_many_threads_it_was_built_for(run_python):
    config = run_python("import scipy_openblas64 as s; print(s.get_openblas_config())")
    assert f"MAX_THREADS={openblas.load().most_threads} " in config + " "


# Counts the threads in dpotrf, each of which stays long enough for the others to come.
COUNTED_BLAS = """
    import ctypes, os, time, graphc_runtime
    from concurrent.futures import ThreadPoolExecutor
    from graphc_runtime import openblas

    blas, inside, counts = openblas.load(), [], []
    Potrf = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6)
    potrf = Potrf(int(blas.routines[7]))

    @Potrf
    def counted(*arguments):
        inside.append(1), counts.append(len(inside)), time.sleep(0.01)
        potrf(*arguments), inside.pop()

    blas.routines[7] = blas.table[7] = ctypes.cast(counted, ctypes.c_void_p).value
    blas.most_threads = openblas.USUAL_MOST_THREADS = 3

    def early(_):
        got = saved(graphc_runtime.Components(scale=4.0, shift=3.0), np.ones(5), [0])
        np.testing.assert_allclose(got["factor"], 2 * np.diag(np.arange(1, 9) ** 0.5))

    def batch(_):
        np.testing.assert_array_equal(f(4 * eyes), 2 * eyes)

    saved, eyes = graphc_runtime.load(os.environ["EARLY"]), np.tile(np.eye(200), (8, 1, 1))
    f = gc.jit(np.linalg.cholesky)
    with ThreadPoolExecutor(8) as pool:
        for works in ([early] * 8, [batch], [batch, early] * 4):
            list(pool.map(lambda work: work(0), works))
            print(max(counts)), counts.clear()
"""


def test_no_more_threads_are_in_the_blas_than_it_was_built_for(run_python):
    early = str(Path(__file__).with_name("version_1.gc"))
    counts = run_python(COUNTED_BLAS, GRAPHC_NUM_THREADS="8", EARLY=early).split()
    assert len(counts) == 3 and max(map(int, counts)) == 3


@pytest.mark.parametrize("order", [("old", "new", "old"), ("new", "old")])
def test_the_gate_that_knows_the_most_routines_serves(order):
    """A bridge that was saved before the table grew has only `graphc_gate`."""
    f = gc.compile([x := gc.input("x", ())], x + 1)
    new = f._target.to_save().load().bridge
    old = SimpleNamespace(has=lambda name: name == "graphc_gate", function=new.function)
    blas = copy.copy(openblas.load())  # with the same routines, which the gate keeps
    blas.table, blas._gated = blas.routines.copy(), 0
    counts = []
    for name in order:
        blas.use_gate_of({"old": old, "new": new}[name])
        counts.append(np.sum(blas.table != blas.routines))
    assert counts == [12] * order.index("new") + [len(blas.table)] * 2


@needs_proc
def test_a_forked_child_starts_its_own_threads(run_python):
    script = """
    import signal
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(0 if f(x) == value and len(os.listdir("/proc/self/task")) == 3 else 1)
    print(os.wait()[1], f(x) == value)
    """
    assert run_python(THREADED + script, GRAPHC_NUM_THREADS="3") == "0 True"


def test_many_threads_trace_a_function_once(target):
    traces, barrier = [], threading.Barrier(8)
    f = gc.jit(lambda x: traces.append(x.shape) or x * 5, target)

    def call(x):
        barrier.wait()
        return f(x)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == list(range(0, 40, 5))
    assert len(traces) == 1


def test_many_threads_share_one_function():
    x, i = gc.input("x", ("n",)), gc.input("i", (), np.int64)
    f = gc.compile([x, i], gc.exp(x) / gc.sum(gc.exp(x)) + x[i])

    def call(seed):
        x = np.random.default_rng(seed).normal(size=[7, 3000, 200_000][seed % 3])
        first = f(x, seed % 7)
        assert_allclose(first, np.exp(x) / np.sum(np.exp(x)) + x[seed % 7])
        for _ in range(20):
            assert np.array_equal(f(x, seed % 7), first)
            with pytest.raises(IndexError, match=f" {x.size + seed} is out .* {x.size}"):
                f(x, x.size + seed)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(16)))


def test_the_gil_is_released():
    """With switching off, the other thread can run only while a call has let go of the GIL."""
    f, x = gc.jit(lambda x: np.sum(np.sin(x))), np.ones(1_000_000)
    f(x)
    gate, ran, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(gate.wait()))
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.set()
        assert any(f(x) and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_fork_while_another_thread_compiles(run_python):
    script = """
    import os, signal, threading
    parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()

    @gc.jit
    def f(x):
        if os.getpid() == parent:
            tracing.set(), forked.wait()
        return 3 * x

    thread = threading.Thread(target=f, args=(2.0,))
    thread.start(), tracing.wait()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(f(2.0)))
    forked.set()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), f(2.0))
    """
    assert run_python(script) == "6 6.0"


def test_forks_while_another_thread_has_the_pool(run_python):
    script = """
    import signal, threading
    def call_for_ever():
        while f(x) == value:
            pass
    thread = threading.Thread(target=call_for_ever, daemon=True)
    thread.start()
    for _ in range(10):
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(f(x) != value))
        assert os.wait()[1] == 0
    assert thread.is_alive()
    """
    run_python(THREADED + script, GRAPHC_NUM_THREADS="3")


def test_many_threads_trace_and_compile_different_functions(target):
    def work(k):
        f = gc.jit(gc.grad(lambda x: np.sum(np.sin(x) * (k % 3))), target)
        x = np.linspace(0, k, 50)
        assert_allclose(f(x), np.cos(x) * (k % 3), atol=1e-14)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(16)))
    finally:
        sys.setswitchinterval(interval)

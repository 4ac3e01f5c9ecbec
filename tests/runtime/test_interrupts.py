"""Ctrl-C and other signals, during a loop and during a compile. Each runs in a new process."""

import textwrap

import pytest

PREAMBLE = """
import os, signal, threading, time, pytest

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it

def soon(number=signal.SIGINT):
    threading.Timer(0.05, os.kill, (os.getpid(), number)).start()

def settle(x):
    '''Halves until it is at most 1, which infinity never is.'''
    return gc.while_loop(lambda x: x > 1, lambda x: x / 2, x)

def stops_and_recovers(f, endless, finite, expected):
    np.testing.assert_allclose(f(finite), expected)
    soon()
    with pytest.raises(KeyboardInterrupt):
        f(endless)
    np.testing.assert_allclose(f(finite), expected)
"""


@pytest.fixture
def run(run_python):
    def run_script(script, **environment):
        return run_python(PREAMBLE + textwrap.dedent(script), GRAPHC_NUM_THREADS="3", **environment)

    return run_script


def test_ctrl_c_stops_every_kind_of_loop(run, target):
    script = """
    def check(f, *arguments):
        stops_and_recovers(gc.jit(f, os.environ["TARGET"]), *arguments)

    check(settle, np.inf, 6.0, 0.75)
    check(gc.grad(settle, mode="reverse"), np.inf, 6.0, 0.125)
    check(lambda x: gc.cond(x > 0, settle, lambda x: x, x), np.inf, 6.0, 0.75)
    check(lambda x: gc.scan(lambda c, _: (settle(c), None), x, None, length=3)[0], np.inf, 6., .75)

    batch = np.full(200_000, 6.0)
    whole = lambda x: gc.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x)
    check(whole, batch * np.inf, batch, 0.75)
    for place in [0, -1]:  # in the caller's share, and in that of a thread of the pool
        endless = batch.copy()
        endless[place] = np.inf
        check(gc.vmap(settle), endless, batch, 0.75)

    steps = gc.input("steps", ("n", 0))
    count = gc.scan(lambda c, _: (gc.abs(c) + 1, None), 0.0, steps)[0]
    f = gc.compile([steps], count, os.environ["TARGET"])
    stops_and_recovers(f, np.empty((2**50, 0)), np.empty((5, 0)), 5)
    """
    run(script, TARGET=target)


def test_the_users_own_handlers_run_during_a_loop(run):
    script = """
    f, seen = gc.jit(settle), []
    f(6.0)

    def handler(number, frame):
        seen.append(f(6.0))  # the very function that it has interrupted
        if len(seen) == 3:
            raise TimeoutError("enough")
        soon(number)

    for number in [signal.SIGINT, signal.SIGALRM]:
        seen.clear()
        signal.signal(number, handler)
        soon(number)
        with pytest.raises(TimeoutError, match="enough"):
            f(np.inf)
        assert seen == [0.75] * 3 and signal.getsignal(number) is handler
    """
    run(script)


def test_a_handler_that_does_not_raise_changes_no_result(run):
    script = """
    import itertools
    count = lambda n: gc.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] + 2), (0, 0))[1]
    f, seen = gc.jit(count), []
    f(np.int64(1))
    signal.signal(signal.SIGALRM, lambda *_: seen.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    for n in (np.int64(2**k) for k in itertools.count(20)):
        seen.clear()
        assert f(n) == 2 * n
        if len(seen) > 3:  # more than can have run before the call and after it
            break
    signal.setitimer(signal.ITIMER_REAL, 0)
    """
    run(script)


def test_other_threads_go_on_and_do_not_hold_up_the_exit(run):
    script = """
    f = gc.jit(settle)
    f(6.0)
    other = threading.Thread(target=f, args=(np.inf,), daemon=True)
    other.start()
    stops_and_recovers(f, np.inf, 6.0, 0.75)
    assert other.is_alive()
    """
    run(script)


def test_ctrl_c_in_a_child_that_any_thread_forked(run):
    script = """
    f, statuses = gc.jit(settle), []

    def fork():
        if os.fork() == 0:
            signal.alarm(60)
            stops_and_recovers(f, np.inf, 6.0, 0.75)
            os._exit(7)
        statuses.append(os.waitstatus_to_exitcode(os.wait()[1]))

    f(6.0)
    fork()
    thread = threading.Thread(target=fork)
    thread.start(), thread.join()
    print(statuses)
    """
    assert run(script) == "[7, 7]"


@pytest.mark.parametrize(("target", "variable"), [("c", "CC"), ("cuda", "NVCC")])
def test_ctrl_c_kills_the_compiler_and_all_that_it_started(run, tmp_path, target, variable):
    compiler, cache, temporary, pipe = (tmp_path / x for x in ["cc", "cache", "tmp", "pipe"])
    compiler.write_text(
        f"""#!/bin/sh
        [ "$1" = --version ] && exit
        mktemp
        sleep 600 > "{pipe}" &
        wait
        """
    )
    compiler.chmod(0o700)
    temporary.mkdir()
    script = f"""
    gc.jit(lambda x: x)(1.0)
    os.environ.update({variable}="{compiler}", GRAPHC_CACHE_DIR="{cache}", TMPDIR="{temporary}")
    os.mkfifo("{pipe}")

    def interrupt_and_outlive():
        with open("{pipe}") as pipe:  # which opens once the helper runs, and ends when it dies
            time.sleep(0.3)  # Python overlooks a signal that comes just before it blocks in a read
            os.kill(os.getpid(), signal.SIGINT)
            pipe.read()

    watcher = threading.Thread(target=interrupt_and_outlive)
    watcher.start()
    with pytest.raises(KeyboardInterrupt):
        gc.jit(lambda x: 3 * x, "{target}").compile(2.0).explain()
    watcher.join()
    """
    run(script)
    assert [*cache.iterdir(), *temporary.iterdir()] == []

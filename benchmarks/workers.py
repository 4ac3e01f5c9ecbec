"""A process that runs one function after another, each within a time limit."""

import contextlib
import multiprocessing
import os
import signal


class Failed(Exception):
    """The function raised, or its process crashed or ran out of time."""


class Worker:
    """It starts at the first call, and again after one that failed, since a GPU that has faulted
    is lost to its process. Functions, arguments and results must be fit for `pickle`."""

    def __init__(self):
        self._process = self._pipe = None

    def call(self, seconds, function, *args):
        if self._process is None:
            self._start()
        try:
            self._pipe.send((function, args))
            is_done = self._pipe.poll(max(seconds, 0))
            result, problem = self._pipe.recv() if is_done else (None, "out of time")
        except (EOFError, OSError):
            result, problem = None, "its process has crashed"
        if problem:
            self.close()
            raise Failed(problem)
        return result

    def close(self):
        """Kills the process, and the compilers that it has started."""
        if self._process:
            self._process.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.join()
            self._pipe.close()
            self._process = None

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()


def _serve(pipe):
    os.setpgid(0, 0)
    with contextlib.suppress(EOFError):
        while True:
            function, args = pipe.recv()
            try:
                answer = function(*args), None
            except Exception as error:
                answer = None, " ".join(f"{type(error).__name__}: {error}".split())[:300]
            pipe.send(answer)

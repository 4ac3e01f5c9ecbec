"""Where the time of one compilation goes, and a line on a terminal that says so while it lasts."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TextIO

PATIENCE = 3.0  # seconds, after which the line appears
_CLEAR = "\r\x1b[K"


class Clock:
    """`seconds` has the time of each phase, without that of the phases inside it."""

    def __init__(self, name: str) -> None:
        self.seconds: dict[str, float] = {}
        self.current = name
        self.start = self._since = time.perf_counter()

    def switch(self, name: str) -> str:
        """Go on to another phase, and give the one that was running."""
        now, last = time.perf_counter(), self.current
        self.seconds[last] = self.seconds.get(last, 0) + now - self._since
        self.current, self._since = name, now
        return last

    def reading(self) -> dict[str, float]:
        self.switch(self.current)
        return dict(self.seconds)


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Part of a compilation, if one is under way."""
    clock = _clock.get()
    outer = clock.switch(name) if clock else ""
    try:
        yield
    finally:
        if clock:
            clock.switch(outer)


@contextlib.contextmanager
def compiling(name: str) -> Iterator[Clock]:
    """A phase, which starts a compilation unless one is under way."""
    if clock := _clock.get():
        with phase(name):
            yield clock
        return
    token = _clock.set(clock := Clock(name))
    try:
        with _shown(clock, sys.stderr) if _is_terminal(sys.stderr) else contextlib.nullcontext():
            yield clock
    finally:
        _clock.reset(token)


def _is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, ValueError):  # a stand-in for a file, or a closed one
        return False


@contextlib.contextmanager
def _shown(clock: Clock, terminal: TextIO) -> Iterator[None]:
    is_done = threading.Event()

    def show() -> None:
        if is_done.wait(PATIENCE):
            return
        with contextlib.suppress(OSError, ValueError):  # the terminal has gone
            while not is_done.is_set():
                elapsed = time.perf_counter() - clock.start
                line = f"graphc: compiling for {elapsed:.0f} s: {clock.current}"
                print(_CLEAR + line, end="", file=terminal, flush=True)
                is_done.wait(0.5)
            print(_CLEAR, end="", file=terminal, flush=True)

    thread = threading.Thread(target=show, name="graphc progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()

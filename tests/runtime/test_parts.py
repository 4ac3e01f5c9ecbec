"""A long source is built by several compilers, and a long compilation shows its progress."""

import io
import re
import sys
import time

import numpy as np
import pytest

import graphc as gc
from checks import same, sample
from graphc_runtime import progress
from graphc_runtime.toolchain import compiler, parts


def layers(x, index):
    for k in range(7):
        x = np.tanh(x - x.mean(1, keepdims=True)) * np.cumsum(x[:, index], 1) / 9
        x = x + np.sin(x[:, k : k + 1]) * np.max(x, 1, keepdims=True)
    return x


X, INDEX = sample((100, 40)), np.arange(40)[::-1].copy()


def test_any_number_of_compilers_gives_the_same_bits(monkeypatch, tmp_path):
    results = []
    for count in (1, 3):
        monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / str(count)))
        monkeypatch.setattr(compiler, "thread_count", lambda count=count: count)
        monkeypatch.setattr(parts, "_SMALLEST_SHARE", 50)
        compiled = gc.jit(layers).compile(X, INDEX)
        assert len(parts.shares(compiled.source, count)) == count
        results.append(compiled(X, INDEX))
    same(results[0], layers(X, INDEX))
    assert np.array_equal(*results)


def test_a_failure_in_one_part_is_reported(monkeypatch, tmp_path):
    script = tmp_path / "picky"
    script.write_text('#!/bin/sh\ncase "$*" in *program1.c*) echo no; exit 3;; esac\nexec cc "$@"')
    script.chmod(0o700)
    monkeypatch.setenv("CC", f"{script} -O0")
    monkeypatch.setattr(compiler, "thread_count", lambda: 2)
    monkeypatch.setattr(parts, "_SMALLEST_SHARE", 50)
    with pytest.raises(gc.CompilerError, match="failed with status 3"):
        gc.jit(layers)(X, INDEX)


def test_like_stages_are_one_function_and_keep_their_own_checks():
    def f(x, first, second):
        x = np.sort(x)
        x = np.sort(np.sin(x[first] * 2) + x)
        return np.sort(np.sin(x[second] * 2) + x)

    x, index = sample(64), np.arange(64)
    compiled = gc.jit(f).compile(x, index, index)
    same(compiled(x, index[::-1], index // 2), f(x, index[::-1], index // 2))
    assert compiled.source.count("call, check + 0)") == 1
    for args, name in ((index + 1, index), "first"), ((index, index + 1), "second"):
        with pytest.raises(IndexError, match=rf"x\[{name}\]"):
            compiled(x, *args)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("kind", "is_shown"), [(Terminal, True), (io.StringIO, False)])
def test_progress_is_shown_only_on_a_terminal(monkeypatch, kind, is_shown):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", stream := kind())

    def slow(x):
        for _ in range(1000 * is_shown):
            time.sleep(0.01 * (not stream.getvalue()))
        return x + 1

    gc.jit(slow, "numpy").compile(1.0)
    shown = r"(\r\x1b\[Kgraphc: compiling for \d+ s: [a-z ]+)+\r\x1b\[K"
    assert re.fullmatch(shown if is_shown else "", stream.getvalue())


def test_explain_says_what_compiling_cost():
    def f(x):
        y = x + 1
        return sum(np.sin(y * k) * np.cos(y + k) for k in range(2, 7))

    text = gc.jit(gc.grad(lambda x: f(x).sum())).compile(sample(50)).explain()
    _, cost = text.split(". Compiling\n")
    assert all(phase in cost for phase in ("tracing", "deriving", "lowering", "printing"))
    assert "np.sin(y * k)" in cost.split("made:\n")[1].splitlines()[0]

"""`debug_print` gives its argument, and prints it each time that it is computed."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import graphc as gc
from graphc_runtime.dtypes import DTYPES
from standalone import STRICT, require

LABEL = '100% %s %n "é\\" */\n\0'


@pytest.fixture
def lines(capfd):
    """What has been printed since the last call."""
    return lambda: capfd.readouterr().out.splitlines()


def test_numpy_data_is_printed_at_once(lines):
    tree = {"w": np.array([[1.5, -np.nan], [-0.0, np.inf]]), "n": 3}
    result = gc.debug_print("p", tree)
    assert result["w"] is tree["w"] and result["n"] == 3
    assert sorted(lines()) == ["p['n']: 3", "p['w']: [[1.5, nan], [-0, inf]]"]
    with pytest.raises(gc.ArgumentError, match="string"):
        gc.debug_print(np.ones(2), "x")


def test_every_dtype(target, lines):
    tree, expected = {}, []
    for dtype in DTYPES:
        if dtype.kind == "f":
            values, text = [0.1, -np.nan, -np.inf], "[0.09998, nan, -inf]"
            text = text if dtype == np.float16 else "[0.1, nan, -inf]"
        elif dtype.kind == "c":
            tree[dtype.name] = np.array([1 + 2j], dtype)
            expected += [f"x['{dtype.name}'].real: [1]", f"x['{dtype.name}'].imag: [2]"]
            continue
        else:
            values = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype != "?" else [True, False]
            text = str(values)
        tree[dtype.name] = np.array(values, dtype)
        expected.append(f"x['{dtype.name}']: {text}")
    np.testing.assert_equal(gc.jit(lambda x: gc.debug_print("x", x), target)(tree), tree)
    assert sorted(lines()) == sorted(expected)


def test_any_label_and_named_sizes(target, capfd):
    x = gc.input("printf", ("n", 2), np.int64)
    f = gc.compile([x], gc.debug_print(LABEL, x.T) + 1, target)
    cut = "[0, 2, 4, 6, ..., 93, 95, 97, 99] of shape [2, 50]"
    for n, text in [(2, "[[0, 2], [1, 3]]"), (50, cut), (0, "[]")]:
        data = np.arange(2 * n).reshape(n, 2)
        np.testing.assert_array_equal(f(data), data.T + 1)
        assert capfd.readouterr().out == f"{LABEL}: {text}\n"


def test_a_constant_is_printed_at_each_call_and_not_before(target, lines):
    x = np.ones(2, np.float32)
    f = gc.jit(lambda x: x * gc.debug_print("c", 2.0), target).compile(x)
    assert lines() == []
    assert f(x).dtype == f(x).dtype == np.float32
    assert lines() == ["c: 2"] * 2


def test_each_step_and_only_the_branch_taken(target, lines):
    def f(x):
        x = gc.scan(lambda c, _: (gc.debug_print("scan", 2 * c), None), x, length=2)[0]
        y = gc.while_loop(lambda c: c < 6, lambda c: gc.debug_print("while", c + 1), x)
        return gc.cond(x < 5, lambda: gc.debug_print("yes", y), lambda: gc.debug_print("no", y))

    f = gc.jit(f, target)
    assert f(1.0) == 6
    assert lines() == ["scan: 2", "scan: 4", "while: 5", "while: 6", "yes: 6"]
    assert f(2.0) == 8
    assert lines() == ["scan: 4", "scan: 8", "no: 8"]


def test_a_constant_is_printed_only_in_the_branch_taken(target, lines):
    def f(x):
        return x * gc.cond(
            x > 0, lambda: gc.debug_print("up", 1), lambda: gc.debug_print("down", 2)
        )

    assert gc.jit(f, target)(3.0) == 3
    assert gc.jit(gc.grad(f), target)(-3.0) == 2
    assert lines() == ["up: 1", "down: 2"]


def test_a_loop_prints_what_is_the_same_at_every_step(cpu_target, lines):
    def counted(x):
        return gc.fori_loop(0, 3, lambda _, c: c + gc.debug_print("x", x), 0.0)

    assert gc.jit(counted, cpu_target)(1.0) == 3
    assert lines() == ["x: 1"] * 3

    def f(x):
        return gc.while_loop(lambda c: c < 4, lambda c: c + gc.debug_print("x", x), 0.0)

    assert gc.jit(f, cpu_target)(2.0) == 4
    assert lines() == ["x: 2"] * 2


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_batches_are_printed_whole_and_derivatives_not_at_all(cpu_target, mode, lines):
    slope = gc.jacobian(lambda x: gc.debug_print("y", 2 * x) ** 3, mode=mode)
    np.testing.assert_allclose(gc.jit(gc.vmap(slope), cpu_target)(np.array([1.0, 2.0])), [24, 96])
    assert lines() == ["y: [2, 4]"]
    assert gc.grad(slope)(1.0) == 48
    assert lines() == ["y: 2"]


def test_a_rule_that_prints_its_tangent_can_be_transposed():
    double = gc.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda xs, ts: (2 * xs[0], 2 * gc.debug_print("t", ts[0])))
    assert gc.jacobian(double, mode="reverse")(1.0) == 2


def test_lines_are_in_order_with_pythons_own():
    f = gc.jit(lambda x: gc.debug_print("x", x)).compile(1.0)
    code = "import pickle, sys\nf = pickle.load(sys.stdin.buffer)\nfor x in 1., 2.: print(x); f(x)"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(f))
    assert output.decode().splitlines() == ["1.0", "x: 1", "2.0", "x: 2"]


def test_exported_c(tmp_path):
    f = gc.jit(lambda x, n: gc.debug_print("%d", x) * gc.debug_print("n", n) + 1)
    f.compile(1.0, np.int64(1)).export(tmp_path, "f")
    main = """#include "f.h"
        static char room[1 << 16];
        int main(void) { double y; return f(1.5, 2, &y, room, sizeof room) || y != 4; }"""
    (tmp_path / "main.c").write_text(main)
    subprocess.run([*require("cc"), *STRICT, "main.c", "f.c", "-lm"], cwd=tmp_path, check=True)
    output = subprocess.check_output(tmp_path / "a.out", text=True)
    assert sorted(output.splitlines()) == ["%d: 1.5", "n: 2"]

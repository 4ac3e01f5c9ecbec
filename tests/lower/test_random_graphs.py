"""Random programs on each compiled target, in each way of tiling, and at each vector width.

`random_graphs/__main__.py` runs many more.
"""

import platform
import subprocess
import zlib

import pytest

import graphc as gc
from graphc import codegen
from graphc.codegen import c_source
from graphc.export import c as c_export
from graphc.loops import checker, program
from random_graphs.comparison import Case
from random_graphs.programs import Input, Program
from random_graphs.runs import check, check_seed, compile_together, draw, named
from standalone import require

ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
OTHERS = [
    "one-value",
    "untiled",
    "smallest-tiles",
    "fine",
    "finest",
    "recomputed+convolutions",
    "clang",
    "neon",
    "sanitised+unoptimised",
    "sanitised-64-bytes+unoptimised+clang",
    pytest.param("x86-64", marks=ON_X86),
]
NATIVE_MACROS = subprocess.getoutput("cc -march=native -dM -E -x c /dev/null")
TANH = Program((Input("x", (17,), "float64"),), "return [xp.tanh(x)]", (), 0)


def test_in_c():
    assert check_seed(10, 8, named("c")).total() <= 2


@pytest.mark.cuda
def test_on_cuda():
    assert check_seed(20, 4, named("cuda+short+plain+first-order")).total() <= 1


@pytest.mark.parametrize("names", OTHERS)
def test_in_other_settings(names):
    setting = named(f"{names}+short+plain+first-order")
    require(setting.compiler, *setting.launcher)
    assert check_seed(zlib.crc32(names.encode()), 4, setting).total() <= 1


@ON_X86
def test_builds_for_avx512(monkeypatch):
    """Only built, since most machines cannot run it; the 64-byte build runs the same logic."""
    monkeypatch.setenv("CC", "cc -march=skylake-avx512")
    assert (
        "graphc_run" in compile_together(list(map(Case, draw(50, 4, named("short")))), "c").source
    )


@pytest.mark.parametrize(
    ("names", "right", "wrong", "message"),
    [
        ("c", "tanh_f64v(v0)", "tanh_f64v(v0 + 1e-9)", "value.*against NumPy"),
        ("sanitised", "rows = 17", "rows = 32", "AddressSanitizer: heap-buffer-overflow"),
        ("sanitised", "(void)first,", "volatile int far = 32; far = 1 << far;", "shift exponent"),
    ],
)
def test_wrong_c_is_caught(names, right, wrong, message, monkeypatch):
    for module in (codegen, c_export):
        monkeypatch.setattr(module, "c_source", lambda *x: c_source(*x).replace(right, wrong))
    with pytest.raises(AssertionError, match=message):
        check([TANH], named(f"{names}+unoptimised"))


@pytest.mark.skipif("__FP_FAST_FMA" not in NATIVE_MACROS, reason="needs a fused multiply-add")
@pytest.mark.parametrize(("names", "message"), [("one-value", "two values"), ("c", "bit for bit")])
def test_a_compiler_that_fuses_as_it_likes_is_caught(names, message):
    inputs = (Input("x", (40,), "float64"), Input("y", (40,), "float64"))
    program = Program(inputs, "return [x * y, x * x + y]", (), 0)
    with pytest.raises(AssertionError, match=message):
        check([program], named(names)._replace(level=("-O2", "-ffp-contract=fast")))


def test_a_minimum_is_found_again_among_sums_of_products():
    require("clang")
    shapes = {"x": (33, 16), "weight": (16, 32), "scale": (32,)}
    inputs = tuple(Input(name, shape, "float32") for name, shape in shapes.items())
    body = "h = xp.tanh(x @ weight / 4)\nreturn [xp.min(h * scale + h, axis=1)]"
    for seed in range(8):
        assert not check([Program(inputs, body, (), seed)], named("first-order+clang+unoptimised"))


def test_the_checker_catches_a_planted_overrun():
    x = gc.input("x", 100)
    loops = gc.compile([x], x[1:] * 2)._target.program
    (loop,) = loops.kernels[0].stages[0].body[-1:]
    store = loop.body[-1]
    assert isinstance(store, program.Store)
    checker.check(loops, {})
    loop.body[-1] = store._replace(access=store.access._replace(offset=store.access.offset + 1))
    with pytest.raises(checker.CheckError, match="Element 99 is outside"):
        checker.check(loops, {})

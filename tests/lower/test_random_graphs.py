"""Random graphs against the NumPy target: on each target, untiled, and at each vector width."""

import functools
import platform

import pytest

import graphc as gc
from graphc.api import c_target
from graphc.lower import checker, program
from graphc.lower.machines import Cpu
from random_graphs import assert_agree, random_case
from standalone import require, run_standalone

SANITISED = ["cc", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
BUILDS = {
    "sanitised": (SANITISED, []),
    "sanitised, 64 bytes": ([*SANITISED, "-DVECTOR_BYTES=64"], []),
    "baseline": (["cc", "-O2"], []),
    "clang": (["clang", "-O2", "-march=native"], []),
    "neon": (["aarch64-linux-gnu-gcc", "-O2", "-static"], ["qemu-aarch64"]),
}


def reference(case):
    return gc.compile(case.inputs, case.outputs, "numpy")(*case.arguments)


def check_case(case, target="c"):
    compiled = gc.compile(case.inputs, case.outputs, target)
    assert_agree(compiled(*case.arguments), reference(case), case.arguments)
    checker.check(compiled._target.program, compiled._sizes)


@pytest.mark.parametrize("seed", range(80))
def test_tiled(seed):
    check_case(random_case(seed))


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(16))
def test_on_cuda(seed):
    check_case(random_case(seed), "cuda")


@pytest.mark.parametrize("options", [Cpu(tiling=False), Cpu(cache_bytes=1024)])
@pytest.mark.parametrize("seed", range(100, 115))
def test_untiled_and_in_the_smallest_tiles(seed, options, monkeypatch):
    monkeypatch.setattr(c_target, "CTarget", functools.partial(c_target.CTarget, options=options))
    check_case(random_case(seed))


@pytest.mark.parametrize("name", BUILDS)
@pytest.mark.parametrize("seed", range(4))
def test_other_builds(name, seed, tmp_path):
    build, launcher = BUILDS[name]
    tools = require(build[0], *launcher)
    case = random_case(10 * list(BUILDS).index(name) + seed)
    compiled = gc.compile(case.inputs, case.outputs)
    results = run_standalone(compiled, case.arguments, tmp_path, build, tools[1:])
    assert_agree(results, reference(case), case.arguments)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a compiler for x86")
@pytest.mark.parametrize("seed", range(3))
def test_builds_for_avx512(seed, monkeypatch):
    """Only built, since most machines cannot run it; the 64-byte build runs the same logic."""
    monkeypatch.setenv("CC", "cc -march=skylake-avx512")
    case = random_case(seed)
    assert "graphc_run" in gc.compile(case.inputs, case.outputs).source


def test_the_checker_catches_a_planted_overrun():
    x = gc.input("x", 100)
    loops = gc.compile([x], x[1:] * 2)._target.program
    (loop,) = loops.kernels[0].stages[0].body[-1:]
    store = loop.body[-1]
    assert isinstance(store, program.Store)
    checker.check(loops, {})
    loop.body[-1] = store._replace(access=store.access._replace(offset=store.access.offset + 1))
    with pytest.raises(checker.ProgramError, match="Element 99 is outside"):
        checker.check(loops, {})

"""A compiler that is missing, fails, or is no longer needed."""

import os
import subprocess
import sys

import pytest

import graphc as gc
from graphc_runtime.toolchain import nvcc
from graphc_runtime.toolchain.compiler import Build

pytestmark = pytest.mark.filterwarnings("error")


def triple(target="c"):
    return gc.jit(lambda x: 3 * x, target)(2.0)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    triple()  # the bridge is now loaded, so the new cache gets one entry for each program
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


@pytest.fixture
def set_compiler(tmp_path, monkeypatch):
    def install(script):
        path = tmp_path / "compiler"
        path.write_text(script)
        path.chmod(0o700)
        monkeypatch.setenv("CC", str(path))

    return install


@pytest.mark.parametrize(
    ("setting", "message"), [("no-such-cc", "'no-such-cc'.*set CC"), ("cc '", "CC: cannot read")]
)
def test_a_missing_compiler(monkeypatch, setting, message):
    monkeypatch.setenv("CC", setting)
    with pytest.raises(gc.CompilerError, match=message):
        triple()
    assert triple("numpy") == 6


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("#!/bin/sh\necho out of cheese >&2; exit 3", "status 3.*\nout of cheese"),
        ("#!/bin/sh\n", "status 0"),
        ('#!/bin/sh\necho "int x = y;" >> program.c; cc "$@"', "rejected the generated source"),
        ("#!/bin/sh\necho 'program.cu(7): error: y'; exit 1", "rejected the generated source"),
        ("#!/bin/sh\necho program.c:1:10: fatal error: stdint.h; exit 1", "Install gcc"),
        ("#!/bin/sh\necho nonsense > program.so", "cannot load"),
        ("not a program", "cannot run"),
        ("#!/bin/sh\necho ld: Disk quota exceeded; exit 1", "is full, or your quota"),
        ("#!/bin/sh\n: > program.so", "only a part of its output.* is full"),
        pytest.param(
            '#!/bin/sh\ncc "$@" && truncate -s -1 program.so',
            "only a part of its output.* is full",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="cuts an ELF file short"),
        ),
    ],
)
def test_a_failing_compiler_leaves_nothing_behind(cache, set_compiler, script, message):
    set_compiler(script)
    with pytest.raises(gc.CompilerError, match=message):
        triple()
    assert not list(cache.iterdir())


@pytest.mark.parametrize(("given", "used"), [("", "-O2"), (" -O0", "-O0"), (" -g -Os", "-Os")])
def test_the_level_of_optimisation_can_be_chosen(set_compiler, monkeypatch, given, used):
    set_compiler('#!/bin/sh\necho "$@"; exit 1')
    monkeypatch.setenv("CC", os.environ["CC"] + given)
    with pytest.raises(gc.CompilerError) as error:
        triple()
    assert [word for word in str(error.value).split() if word.startswith("-O")] == [used]


def test_flags_that_would_change_values_are_refused(monkeypatch):
    for flag in ("-ffast-math", "-Ofast", "-ffinite-math-only"):
        monkeypatch.setenv("CC", f"cc {flag}")
        with pytest.raises(gc.CompilerError, match=f"CC: .*IEEE arithmetic, got {flag}"):
            triple()
    monkeypatch.setenv("NVCC", "true")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-O3 --use_fast_math")
    with pytest.raises(gc.CompilerError, match=r"NVCC_APPEND_FLAGS: .*got --use_fast_math"):
        nvcc.build("", "sm_90")


ON_A_BAD_DISK = """
import os, subprocess, sys
import numpy as np, graphc as gc, graphc_runtime

f = gc.jit(lambda x: 3 * x).compile(2.0)
f.save("f.gc")
os.environ["GRAPHC_CACHE_DIR"] = "disk"

def check(options, words, *actions):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"mode=700,{options}", "x", "disk"], check=True)
    for action in actions:
        try:
            action()
        except (gc.CompilerError, OSError) as error:
            assert words in str(error).splitlines()[0], error
        else:
            sys.exit(f"it worked with {options}")
    assert all(name.endswith(".so") for name in os.listdir("disk"))

build, load = lambda: gc.jit(lambda x: 5 * x)(2.0), lambda: graphc_runtime.load("f.gc")
saves = lambda: f.save("disk/f"), lambda: f.export("disk", "thrice")
check("noexec", "is mounted noexec", build, load)
check("size=4k", "No space left", build, load, *saves, lambda: gc.nn.save("disk/p", np.ones(999)))
check("size=16k", "No space left", build)  # room for the source, but not for the compiler
os.environ["CC"] = "false"
check("size=1m", "No space left", build)
"""


def test_a_noexec_or_full_disk_is_named_as_the_cause(tmp_path):
    (tmp_path / "disk").mkdir()
    mount = "unshare -rm mount -t tmpfs x disk"
    if subprocess.run(mount, shell=True, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("cannot mount a tmpfs")
    command = ["unshare", "-rm", sys.executable, "-c", ON_A_BAD_DISK]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_a_process_recovers_from_a_failure_at_its_first_build(run_python):
    script = """
        import os
        f = gc.jit(lambda x: 3 * x)
        working, os.environ["CC"] = os.environ.get("CC", ""), "false"
        try:
            f(2.0)
        except gc.CompilerError:
            os.environ["CC"] = working
            print(f(2.0))
    """
    assert run_python(script) == "6.0"


def test_an_abandoned_build_is_stopped(cache, set_compiler):
    set_compiler("#!/bin/sh\nexec sleep 600")
    with Build("int x;"):
        assert list(cache.iterdir())
    assert not list(cache.iterdir())


def test_importing_loads_nothing_that_it_does_not_need(run_python):
    loaded = run_python("import sys; print(*sys.modules)").split()
    assert not {"cffi", "sympy", "scipy", "opt_einsum", "platformdirs"}.intersection(loaded)

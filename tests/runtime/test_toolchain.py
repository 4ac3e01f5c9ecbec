"""The compiler and the cache, when they work and when they do not."""

import os

import pytest

import graphc as gc
from graphc.toolchain.compiler import Build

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


@pytest.fixture
def compiler_runs(cache, tmp_path, set_compiler):
    log = tmp_path / "log"
    set_compiler(f'#!/bin/sh\necho >> "{log}"\nexec {os.environ.get("CC") or "cc"} "$@"\n')
    return lambda: log.read_text().count("\n")


def test_a_hit_runs_no_compiler(cache, compiler_runs):
    assert [triple(), triple(), compiler_runs()] == [6, 6, 1]
    assert [entry.suffix for entry in cache.iterdir()] == [".so"]
    assert cache.stat().st_mode & 0o077 == 0


def test_the_cache_outlasts_the_process(compiler_runs, run_python):
    for _ in range(2):
        assert run_python("print(gc.jit(lambda x: 3 * x)(2.0))") == "6.0"
        assert compiler_runs() == 2  # the bridge and the program


def test_other_flags_are_another_entry(compiler_runs, monkeypatch):
    triple()
    monkeypatch.setenv("CC", os.environ["CC"] + " -DOTHER")
    assert [triple(), compiler_runs()] == [6, 2]


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:2000], lambda old: old[:2000] + b"\xff" * 99 + old[2099:]],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_entry_is_built_again(cache, compiler_runs, damage):
    triple()
    [entry] = cache.iterdir()
    contents = entry.read_bytes()
    entry.unlink()  # it may still be mapped, so the damage goes into a new file
    entry.write_bytes(damage(contents))
    assert [triple(), triple(), compiler_runs()] == [6, 6, 2]


def test_a_cache_that_cannot_be_made(cache):
    cache.touch()
    with pytest.warns(UserWarning, match="cannot use the cache.*GRAPHC_CACHE_DIR"):
        assert triple() == 6


@pytest.mark.parametrize(("mode", "problem"), [(0o777, "others can write"), (0o500, "read-only")])
def test_a_cache_with_the_wrong_permissions(cache, mode, problem):
    cache.mkdir()
    cache.chmod(mode)
    if problem == "read-only" and os.access(cache, os.W_OK):
        pytest.skip("this user can write anywhere")
    with pytest.warns(UserWarning, match=problem):
        assert triple() == 6
    assert not list(cache.iterdir())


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
        ("#!/bin/sh\necho nonsense > program.so", "cannot load"),
        ("not a program", "cannot run"),
    ],
)
def test_a_failing_compiler_leaves_nothing_behind(cache, set_compiler, script, message):
    set_compiler(script)
    with pytest.raises(gc.CompilerError, match=message):
        triple()
    assert not list(cache.iterdir())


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

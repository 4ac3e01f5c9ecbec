"""A compiler that is missing, fails, or is no longer needed."""

import pytest

import graphc as gc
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

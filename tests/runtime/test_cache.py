"""The cache, for both compilers: shared, damaged, bounded, and in folders that cannot be trusted.

The C compiler is the real one. In nvcc's place, which takes seconds, is a script.
"""

import errno
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pytest

import graphc as gc
from graphc_runtime.toolchain import cache, compiler, nvcc, processor

pytestmark = pytest.mark.filterwarnings("error")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="gives a file to another user")
STRANGER = 54321


def scaled(factor=3):
    return gc.jit(lambda x: factor * x)(2.0)


@pytest.fixture
def home(tmp_path, monkeypatch):
    scaled()  # the bridge is now loaded, so the new cache gets one entry for each program
    path = tmp_path / "Zoë's $cache" / "données, 缓存"
    path.parent.mkdir(0o700)
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(path))
    return path


@pytest.fixture
def runs(home, tmp_path, monkeypatch):
    """Counts the runs of both compilers."""
    log = tmp_path / "log"
    log.touch()
    real = os.environ.get("CC") or "cc"
    for variable, work in [("CC", f'exec {real} "$@"'), ("NVCC", "cp program.cu program.cubin")]:
        path = tmp_path / variable
        path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exit\necho >> "{log}"\n{work}\n')
        path.chmod(0o700)
        monkeypatch.setenv(variable, str(path))
    return lambda: log.read_text().count("\n")


@pytest.fixture(params=["c", "cuda"])
def use(request, runs):
    """Builds the program of a number, or finds it, and checks what comes."""

    def use_c(number=3):
        assert scaled(number) == 2 * number

    def use_cuda(number=3):
        source = f"{number}" * 5000
        assert nvcc.build(source, "sm_90").image == source.encode()

    return use_c if request.param == "c" else use_cuda


def test_a_hit_runs_no_compiler_and_all_is_private(home, use, runs):
    before = os.umask(0)
    try:
        home.parent.rmdir()
        use(), use()
    finally:
        os.umask(before)
    [entry] = home.iterdir()
    assert runs() == 1
    assert [path.stat().st_mode & 0o077 for path in (home.parent, home, entry)] == [0, 0, 0]


def test_the_cache_outlasts_the_process(runs, run_python):
    for _ in range(2):
        assert run_python("print(gc.jit(lambda x: 3 * x)(2.0))") == "6.0"
        assert runs() == 2  # the bridge and the program


def test_other_flags_are_another_entry(use, runs, monkeypatch):
    use()
    monkeypatch.setenv("CC", os.environ["CC"] + " -DOTHER")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DOTHER")
    use()
    assert runs() == 2


def test_each_kind_of_processor_has_its_own_entry(runs, monkeypatch):
    for kind in ["with avx2", "with avx512f", "with avx2"]:
        monkeypatch.setattr(processor, "identity", lambda kind=kind: kind)
        compiler._recipe.cache_clear()
        assert scaled() == 6
    compiler._recipe.cache_clear()
    assert runs() == 2


@pytest.mark.skipif(not os.path.exists("/proc/cpuinfo"), reason="reads /proc")
def test_a_processor_is_known_by_its_features_and_not_by_its_clock():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    assert next(x for x in lines if x.startswith(("flags", "Features"))) in processor.identity()
    assert "MHz" not in processor.identity()


def test_many_processes_on_a_cold_cache(home, runs):
    script = """if True:
        import graphc as gc
        from graphc_runtime.toolchain import nvcc
        print(gc.jit(lambda x: 3 * x)(2.0), nvcc.build("code", "sm_90").image)
    """
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    children = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(4)]
    assert [child.communicate() for child in children] == [(b"6.0 b'code'\n", b"")] * 4
    assert sorted(entry.suffix for entry in home.iterdir()) == [".cubin", ".so", ".so"]


@pytest.mark.parametrize(("target", "variable"), [("c", "CC"), ("cuda", "NVCC")])
def test_a_process_killed_while_compiling(home, runs, tmp_path, target, variable):
    wrapper = tmp_path / variable
    murder = '[ "$DIE" ] && { echo half | tee program.so program.cubin; kill -9 $PPID; exit; }'
    wrapper.write_text(wrapper.read_text().replace("echo >>", f"{murder}\necho >>"))
    script = f"import graphc as gc; gc.jit(lambda x: 3 * x, '{target}').compile(2.0).explain()"
    assert (
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"DIE": "1"}).returncode < 0
    )
    litter = list(home.iterdir())
    assert litter and cache.size() == 0

    subprocess.run([sys.executable, "-c", script], check=True)
    assert cache.size() > 0 and all(path.exists() for path in litter)  # they might be in use
    for path in litter:
        os.utime(path, (0, 0))
    assert scaled(5) == 10
    assert not any(path.exists() for path in litter)


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:2000], lambda old: old[:2000] + b"\xff" * 99 + old[2099:]],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_entry_is_built_again(home, use, runs, damage):
    use()
    [entry] = home.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    use(), use()
    assert runs() == 2


def test_an_entry_under_the_name_of_another(home, use):
    use(3), use(5)
    first, second = home.iterdir()
    first.write_bytes(second.read_bytes())
    use(3), use(5)


def test_a_folder_in_the_place_of_an_entry(home, use):
    use()
    [entry] = home.iterdir()
    entry.unlink(), entry.mkdir()
    use()


def test_a_loaded_function_outlives_its_entry(home):
    f = gc.jit(lambda x: 3 * x).compile(2.0)
    [entry] = home.iterdir()
    entry.write_bytes(b"")  # in place, which would be fatal to a process that had it mapped
    assert [f(2.0), scaled()] == [6, 6]


def test_the_entries_used_longest_ago_make_room(home, use, runs, monkeypatch):
    use(3), use(4)
    for age, entry in enumerate(sorted(home.iterdir(), key=os.path.getmtime)):
        os.utime(entry, (age, age))
    room = cache.size() * 5 // 4
    monkeypatch.setenv("GRAPHC_CACHE_SIZE", str(room))
    use(3), use(5), use(3), use(5)
    assert runs() == 3 and room // 2 < cache.size() <= room
    use(4)
    assert runs() == 4


def test_a_cache_with_no_room(home, use, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_SIZE", "0")
    use()
    assert not list(home.iterdir())


def test_the_limit(monkeypatch):
    for text, limit in [("", 2**28), ("1000", 1000), ("64k", 2**16), ("2 GB", 2**31)]:
        monkeypatch.setenv("GRAPHC_CACHE_SIZE", text)
        assert cache.limit() == limit
    for text in ["-1", "1.5G", "lots", "1T"]:
        monkeypatch.setenv("GRAPHC_CACHE_SIZE", text)
        with pytest.raises(gc.OptionError, match=f"GRAPHC_CACHE_SIZE: .*{text}"):
            scaled()


def test_clearing_spares_the_users_own_files(home, use):
    cache.clear()
    assert (cache.folder(), cache.size(), home.exists()) == (home.resolve(), 0, False)
    use()
    [entry] = home.iterdir()
    own = [home / "mine.so", home / "building-plans"]
    own[0].write_text("mine"), own[1].mkdir(), os.utime(own[1], (0, 0))
    assert cache.size() == entry.stat().st_size
    cache.clear()
    assert set(home.iterdir()) == set(own)


def test_a_cache_that_cannot_be_made(home, use):
    home.touch()
    with pytest.warns(UserWarning, match="cannot use the cache.*GRAPHC_CACHE_DIR"):
        use()


def test_an_unwritable_cache_gives_way_to_a_temporary_one(home, tmp_path, run_python):
    home.mkdir(0o500)
    # Root writes through any permissions, but makes no folder in /proc.
    unwritable = "/proc" if os.access(home, os.W_OK) else str(home)
    (tmp_path / "tmp").mkdir()
    script = """
        import warnings
        with warnings.catch_warnings(record=True) as said:
            print(gc.jit(lambda x: 3 * x)(2.0), *{str(each.message)[:27] for each in said})
    """
    output = run_python(script, GRAPHC_CACHE_DIR=unwritable, TMPDIR=str(tmp_path / "tmp"))
    assert output == "6.0 graphc cannot use the cache"
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(("owner", "name"), [(tempfile, "mkdtemp"), (Path, "write_bytes")])
def test_a_full_disk(home, use, monkeypatch, owner, name):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(owner, name, refuse)
        with pytest.raises(gc.CompilerError, match=r"No space left.*GRAPHC_CACHE_DIR"):
            use()
    assert not list(home.iterdir())
    use()


@pytest.mark.parametrize(
    "expose",
    [
        pytest.param(lambda home: home.chmod(0o777), id="open to all"),
        pytest.param(lambda home: home.chmod(0o1777), id="sticky"),
        pytest.param(lambda home: home.chmod(0o770), id="open to its group"),
        pytest.param(lambda home: home.parent.chmod(0o777), id="in an open folder"),
        pytest.param(lambda home: os.chown(home, STRANGER, -1), id="another's", marks=needs_root),
        pytest.param(
            lambda home: os.chown(home.parent, STRANGER, -1), id="in another's", marks=needs_root
        ),
        pytest.param(
            lambda home: (os.chown(home.parent, -1, STRANGER), home.parent.chmod(0o770)),
            id="in a group's",
            marks=needs_root,
        ),
    ],
)
def test_nothing_is_loaded_from_where_others_can_write(home, use, runs, expose):
    use()
    entries = list(home.iterdir())
    expose(home)
    with pytest.warns(UserWarning, match="others can write"):
        use()
    assert (runs(), list(home.iterdir())) == (2, entries)


def test_an_entry_that_others_can_write_is_built_again(home, use, runs):
    use()
    next(home.iterdir()).chmod(0o666)
    use(), use()
    assert runs() == 2


def test_a_private_folder_behind_a_link_and_in_a_sticky_one(home, use, tmp_path, monkeypatch):
    home.mkdir(0o755), home.parent.chmod(0o1777)
    (tmp_path / "link").symlink_to(home)
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "link"))
    use()
    assert len(list(home.iterdir())) == 1

"""`save` and `load`: the same function, without graphc or a compiler, and never from a bad file."""

import collections
import copy
import dataclasses
import hashlib
import json
import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
import graphc_runtime
from graphc_runtime import load
from graphc_runtime.fast_path import MISS
from graphc_runtime.toolchain import code, compiler, processor

pytestmark = pytest.mark.filterwarnings("error")

HERE = Path(__file__).parent
Pair = collections.namedtuple("Pair", "left right")
TABLE = np.random.default_rng(0).normal(size=(40, 30))


@dataclasses.dataclass
class Setting:
    rate: float
    nothing: None


def model(p, x, where, pair, setting):
    steps, _ = gc.scan(lambda c, v: (c * setting.rate + v, None), 0.0, x)
    return {
        "picked": x[where] * p.scale,
        ("halves", 2): collections.OrderedDict(even=x[::2], last=x[3]),
        "pair": Pair(TABLE @ p.w + pair.left, steps * pair.right),
        "slope": gc.grad(lambda p: np.sum(p.w**2) * p.scale)(p),
    }


def arguments(n=7, where=(0, -1)):
    p = gc.Components(scale=1.5, w=np.linspace(0, 1, 30))
    return p, np.arange(n) / 4, np.array(where), Pair(1.0, np.float64(2)), Setting(0.5, None)


def compiled(target="c"):
    p, _, _, *rest = arguments()
    return gc.jit(model, target).compile(p, gc.input("x", "n"), gc.input("i", "m", int), *rest)


def check(f, n=7):
    p, x, where, *_ = given = arguments(n)
    got = f(*given)
    assert list(got) == ["picked", ("halves", 2), "pair", "slope"]
    assert_allclose(got["picked"], 1.5 * x[where])
    assert type(got["halves", 2]) is collections.OrderedDict
    assert_array_equal(got["halves", 2]["even"], x[::2])
    assert_allclose(got["pair"].left, TABLE @ p.w + 1)
    assert_allclose(got["pair"].right, 2 * np.polyval(x, 0.5))
    assert type(got["slope"]) is gc.Components
    assert_allclose(got["slope"].w, 3 * p.w)
    assert_allclose(got["slope"].scale, np.sum(p.w**2))


@pytest.fixture(scope="module")
def original():
    return compiled()


@pytest.fixture(scope="module")
def saved(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.gc"
    original.save(path, quote_source=True)
    return path


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")


def rewritten(path, change, folder):
    """A whole file like this one, but for a change to its JSON. It follows the docs' format."""
    first, _, text, attached = path.read_bytes().split(b"\n", 3)
    description = json.loads(text)
    change(description)
    body = json.dumps(description).encode() + b"\n" + attached
    second = f"{len(body)} {hashlib.sha256(body).hexdigest()}".encode()
    (folder / "changed.gc").write_bytes(b"\n".join([first, second, body]))
    return folder / "changed.gc"


def from_another_processor(description):
    for part in ("program", "bridge"):
        description[part]["binaries"][0]["needs"].append("avx1024")


def alone(script, *arguments, **environment):
    """Runs a script in a process in which the compiler's packages cannot be imported."""
    start = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['graphc', 'graphc_templates', 'sympy', 'scipy']))\n"
        "import numpy as np, graphc_runtime\n"
    )
    command = [sys.executable, "-W", "error", "-c", start + script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_loaded_function_is_the_same_function(original, saved, no_compiler):
    f = load(saved)
    for n in (7, 7, 4, 100):
        check(f, n)
    original(*arguments(100))
    assert (f.source, repr(f), f.stats) == (original.source, repr(original), original.stats)


def test_the_users_own_classes_take_the_fast_path(saved):
    f, given = load(saved), arguments()
    f(*given)
    assert f._fast_path(given) is not MISS
    swapped = collections.namedtuple("Pair", "right left")(np.float64(2), 1.0)
    assert_allclose(f(*given[:3], swapped, given[4])["pair"].left, TABLE @ given[0].w + 1)


@pytest.mark.parametrize(
    "given",
    [
        arguments(where=[0, 7]),
        arguments(n=3),
        arguments()[:4],
        (*arguments()[:3], (1.0, 2.0), arguments()[4]),
        arguments(where=[0.5]),
        arguments(where=[[0]]),
        (gc.Components(other=np.ones(31)), *arguments()[1:]),
    ],
)
def test_it_has_the_same_errors(original, saved, given):
    errors = []
    for f in (original, load(saved)):
        with pytest.raises(gc.GraphcError) as caught:
            f(*given)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_a_loaded_function_saves_pickles_and_copies(saved, tmp_path, no_compiler):
    f = load(saved)
    f.save(tmp_path / "again.gc", quote_source=True)
    assert (tmp_path / "again.gc").read_bytes() == saved.read_bytes()
    check(copy.deepcopy(f))
    check(lambda *given: pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(f))(*given))))


def test_it_runs_without_graphc_or_a_compiler_on_threads_and_the_blas(tmp_path):
    a, x = gc.input("a", (400, 400)), gc.input("x", "n")
    f = gc.compile([a, x], [gc.linalg.cholesky(a @ a.T), gc.sum(gc.sin(x))])
    f.save(tmp_path / "f.gc")
    script = """
import os
f = graphc_runtime.load(sys.argv[1])
a, x = np.eye(400) + np.tri(400) / 400, np.linspace(0, 1, 10**6)
before = len(os.listdir("/proc/self/task")) if sys.platform == "linux" else None
factor, total = f(a, x)
np.testing.assert_allclose(factor, a, atol=1e-12)
np.testing.assert_allclose(total, np.sin(x).sum())
assert before is None or len(os.listdir("/proc/self/task")) == before + 2
print(*{"pycparser", "graphc_runtime.toolchain.compiler"}.intersection(sys.modules))
"""
    settings = {"PATH": "", "CC": "no-such-cc", "GRAPHC_CACHE_DIR": str(tmp_path / "empty")}
    assert alone(script, tmp_path / "f.gc", GRAPHC_NUM_THREADS="3", **settings) == ""


def test_another_processor_builds_it_again(saved, tmp_path, monkeypatch):
    path = rewritten(saved, from_another_processor, tmp_path)
    check(load(path))
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(gc.CompilerError, match=r"(?s)needs avx1024, which this.*ziglang"):
        load(path)


def test_a_binary_that_the_system_refuses_is_built_again(saved, tmp_path):
    def cut(description):
        description["program"]["binaries"][0]["file"][1] = 10

    check(load(rewritten(saved, cut, tmp_path)))


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="names x86's features"
)
def test_features_decide_and_not_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", (os.environ.get("CC") or "cc") + " -march=x86-64-v2")
    gc.jit(lambda x: 3 * x).compile(1.0).save(tmp_path / "f.gc")
    monkeypatch.setenv("CC", "no-such-cc")
    flags = "x86_64vendor_id\t: Other\nmodel\t: 1\nflags\t\t: fpu sse sse2 pni ssse3 sse4_1 popcnt"
    monkeypatch.setattr(processor, "identity", lambda: f"{flags} sse4_2\n")
    assert load(tmp_path / "f.gc")(2.0) == 6
    monkeypatch.setattr(processor, "identity", lambda: f"{flags}\n")
    with pytest.raises(gc.CompilerError, match="needs sse42, which"):
        load(tmp_path / "f.gc")


@pytest.mark.parametrize(
    ("machine", "facts", "macros", "expected"),
    [
        ("x86_64", "flags\t: aes avx512_vnni abm", "AES AVX512VNNI LZCNT", "avx512vnni lzcnt"),
        ("x86_64", "flags\t: sse2", "SSE2 SSE2_MATH AVX99", "sse2 model"),
        ("x86_64", "flags\t: sse2", "", "model"),
        ("aarch64", "Features\t: fp asimd sve", "", "asimd fp sve"),
        ("arm64", "arm64 arm host", "", "model"),
    ],
)
def test_what_code_needs(monkeypatch, machine, facts, macros, expected):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(processor, "identity", lambda: facts)
    needs = processor.needs("".join(f"#define __{name}__ 1\n" for name in macros.split()))
    assert [x.partition("-")[0] for x in needs] == [sys.platform, machine, *expected.split()]
    assert processor.features().issuperset(needs)


def test_a_numpy_function_is_saved_as_c(tmp_path, monkeypatch):
    compiled("numpy").save(tmp_path / "built.gc")
    with monkeypatch.context() as patch:
        patch.setenv("CC", "no-such-cc")
        check(load(tmp_path / "built.gc"))
        compiled("numpy").save(tmp_path / "source.gc")
    check(load(tmp_path / "source.gc"))


@pytest.mark.cuda
def test_a_cuda_function_needs_no_nvcc(tmp_path, monkeypatch):
    original = compiled("cuda")
    original.save(tmp_path / "f.gc", quote_source=True)
    contents = pickle.dumps(original)
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    check(pickle.loads(contents))
    f = load(tmp_path / "f.gc")
    check(f)
    assert f._target.plan == original._target.plan
    with pytest.raises(gc.IndexingError, match=r"(?s)7 is out of range.*x\[where\]"):
        f(*arguments(where=[7]))


@pytest.fixture
def loads_no_code(monkeypatch):
    for module in (code, compiler):
        monkeypatch.setattr(module, "Library", lambda *_: pytest.fail("code was loaded"))


def places(contents):
    return [*range(120), *range(120, len(contents), 997), len(contents) - 1]


def test_a_truncated_file(saved, tmp_path, loads_no_code):
    contents = saved.read_bytes()
    for length in places(contents):
        (tmp_path / "f.gc").write_bytes(contents[:length])
        with pytest.raises(gc.FormatError, match=r"f\.gc is truncated"):
            load(tmp_path / "f.gc")


def test_a_damaged_file(saved, tmp_path, loads_no_code):
    contents = saved.read_bytes()
    for place in places(contents):
        damaged = bytearray(contents)
        damaged[place] ^= 1
        (tmp_path / "f.gc").write_bytes(damaged)
        with pytest.raises(gc.FormatError, match="is damaged" if place > 30 else r"f\.gc"):
            load(tmp_path / "f.gc")
    (tmp_path / "f.gc").write_bytes(contents + b"\n")
    with pytest.raises(gc.FormatError, match="is damaged"):
        load(tmp_path / "f.gc")


def test_other_files(original, saved, tmp_path, loads_no_code):
    path = tmp_path / "f.gc"
    for foreign in (b"graphc\n", pickle.dumps(original), b"\0" * 1000):
        path.write_bytes(foreign)
        with pytest.raises(gc.FormatError, match="is not a saved graphc function"):
            load(path)
    path.write_bytes(b"graphc function 99\nanything")
    with pytest.raises(gc.FormatError, match="version 99, which needs a newer graphc"):
        load(path)
    with pytest.raises(gc.FormatError, match="does not describe a function"):
        load(rewritten(saved, lambda description: description.pop("results"), tmp_path))
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "missing.gc")
    for use in (load, original.save):
        with pytest.raises(gc.ArgumentError, match="expected a file's path, got int"):
            use(1)


def test_a_save_that_fails_keeps_the_older_file(original, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "f.gc"
    path.write_bytes(b"older")
    with pytest.raises(gc.TreeError, match="as keys"):
        gc.jit(lambda x: {Pair: x}).compile(1.0).save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*f\.gc"):
        original.save(path)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"older"]


def test_a_pipe_is_written_to_and_a_folder_is_refused(original, saved, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(tmp_path / "copy", "wb") as file:
        reader = subprocess.Popen(["cat", pipe], stdout=file)
    try:
        original.save(pipe, quote_source=True)
        assert pipe.is_fifo() and reader.wait(60) == 0
    finally:
        reader.kill()
    assert (tmp_path / "copy").read_bytes() == saved.read_bytes()
    with pytest.raises(OSError, match="absent"):
        original.save(f"{tmp_path}/absent/")
    assert not (tmp_path / "absent").exists()


def test_keys_that_equal_plain_ones_are_saved_as_those(tmp_path):
    tree = {np.int64(1): 1.0, np.float32(2.5): 2.0, Pair("a", np.False_): 3.0}
    gc.jit(lambda x: x).compile(tree).save(tmp_path / "f.gc")
    assert load(tmp_path / "f.gc")(tree) == {1: 1.0, 2.5: 2.0, ("a", False): 3.0}


def test_tracing_built_code_says_what_to_do(original, saved):
    p, x, *rest = arguments()
    for f in (original, load(saved)):
        with pytest.raises(gc.TracingError, match="Transform the Python function"):
            f(p, gc.input("x", x.shape), *rest)


def test_stats_are_plain_data(original):
    stats = original.stats
    assert json.loads(json.dumps(stats)) == pickle.loads(pickle.dumps(stats)) == stats
    assert not hasattr(stats, "seconds")


def test_the_runtime_s_public_names():
    names = ["CompilerError", "Components", "FormatError", "Function", "GraphcError", "load"]
    assert graphc_runtime.__all__ == names
    assert {x for x in dir(graphc_runtime.Function) if x[0] != "_"} == {"save", "source", "stats"}


def test_a_file_names_no_folder(saved):
    for folder in (HERE, Path(graphc_runtime.__file__).parent, os.environ["GRAPHC_CACHE_DIR"]):
        assert os.fsencode(folder) not in saved.read_bytes()


def test_a_file_quotes_no_source_unless_asked(original, saved, tmp_path):
    quotes = [b"x[where]", b"x[::2]"]  # of an index check, and of a condition on a size
    assert all(text in saved.read_bytes() for text in quotes)
    for f in (original, load(saved)):
        f.save(tmp_path / "f.gc")
        assert not any(text in (tmp_path / "f.gc").read_bytes() for text in quotes)
    for given in (arguments(where=[7]), arguments(n=3)):
        with pytest.raises(gc.IndexingError, match=r"at test_saving\.py:\d+, in model$"):
            load(tmp_path / "f.gc")(*given)


def test_surrogates_in_keys_stay_apart(tmp_path):
    tree = {"\ud83d\ude00": 1.0, "\U0001f600": 2.0}
    gc.jit(lambda x: x).compile(tree).save(tmp_path / "f.gc")
    assert load(tmp_path / "f.gc")(tree) == tree


# The files hold `version_1` as an early release saved it. Never write them again.
def version_1(p, x, where):
    steps, _ = gc.scan(lambda c, v: (c / 2 + v, None), 0.0, x)
    factor = np.linalg.cholesky(p.scale * np.diag(np.arange(1.0, 9)))
    return {"picked": x[where], "pair": Pair(steps, np.sum(x[1::2] * p.shift)), "factor": factor}


CHECK_VERSION_1 = """
f = graphc_runtime.load(path)
p, x = graphc_runtime.Components(scale=4.0, shift=3.0), np.cos(np.arange(length))
got = f(p, x, [2, -1])
np.testing.assert_array_equal(got["picked"], x[[2, -1]])
np.testing.assert_allclose(got["pair"].left, np.polyval(x[-99:], 0.5))
np.testing.assert_allclose(got["pair"].right, 3 * x[1::2].sum())
np.testing.assert_allclose(got["factor"], 2 * np.diag(np.arange(1, 9) ** 0.5))
try:
    f(p, x, [length])
except graphc_runtime.GraphcError as error:
    print(error)
"""
ERROR_OF_VERSION_1 = 'in version_1:  return {"picked": x[where]'


@pytest.mark.parametrize("change", [lambda _: None, from_another_processor])
def test_version_1_still_runs_without_graphc(tmp_path, change):
    path = rewritten(HERE / "version_1.gc", change, tmp_path)
    script = "path, length = sys.argv[1], 10**6" + CHECK_VERSION_1
    assert ERROR_OF_VERSION_1 in alone(script, path, GRAPHC_NUM_THREADS="2")


@pytest.mark.cuda
def test_version_1_still_runs_on_cuda(capsys):
    names = {"np": np, "graphc_runtime": graphc_runtime, "length": 200}
    exec(CHECK_VERSION_1, names | {"path": HERE / "version_1_cuda.gc"})
    assert ERROR_OF_VERSION_1 in capsys.readouterr().out


def test_a_file_brings_its_own_bridge_beside_ours(original, saved, tmp_path):
    def older(description):
        description["bridge"]["source"][1] -= 1  # another text, without its last newline
        from_another_processor(description)

    f = load(rewritten(saved, older, tmp_path))
    check(f)
    check(original)
    ours = load(saved)._target.load().bridge
    assert ours is original._target.to_save().load().bridge is not f._target.load().bridge

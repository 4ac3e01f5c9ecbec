"""The `graphc` command: in this process where that will do, and else as a program."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import graphc as gc
from graphc.cli.main import main

COMMAND = [sys.executable, "-m", "graphc"]
MODEL = """\
import numpy as np
import graphc as gc
from beside import SCALE

def loss(w, x):
    return np.sum((x @ w) ** 4) * SCALE

def cubes(x):
    return np.sum(x**3)

def raises(x):
    raise ValueError("no good")

def branches(x):
    return x if x > 0 else -x

a = gc.input("a", (4,))
ready = gc.compile([a], np.sin(a), "numpy")
number = 3
print("chatter")
if __name__ == "__main__":
    raise RuntimeError("the script's own work")
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    Path("model.py").write_text(MODEL)
    Path("beside.py").write_text("SCALE = 0.5")
    Path("broken.py").write_text("x = 1\ndef f(:\n")
    Path("exits.py").write_text("raise SystemExit(0)")
    Path("imports.py").write_text("import no_such_module")


@pytest.fixture
def run(capsys):
    def run(line):
        try:
            status = main(line.split())
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run


def test_the_installed_script_is_this_one():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    assert project["project"]["scripts"] == {"graphc": f"{main.__module__}:{main.__name__}"}


@pytest.mark.parametrize("command", ["", "show", "export", "doctor", "cache"])
def test_help(run, command):
    status, out, err = run(f"{command} --help")
    assert (status, err) == (0, "")
    assert out.startswith(f"usage: graphc {command}") and "exit status" in out


def test_the_version(run):
    assert run("--version") == (0, f"graphc {gc.__version__}\n", "")


@pytest.mark.parametrize(
    ("options", "results"),
    [
        ("", "float64[]"),
        ("--order 1", "float64[3]"),
        ("--order 2", "float64[3,3]"),
        ("--order 3", "float64[3,3,3]"),
        ("--order 1 --wrt x", "float64[n,3]"),
        ("--order 1 --wrt 1", "float64[n,3]"),
    ],
)
def test_show_takes_derivatives(run, options, results):
    status, out, err = run(f"show model.py:loss 3 {options} n,3 --target cuda")
    assert (status, err) == (0, "chatter\n")
    assert out.startswith(f"(w: float64[3], x: float64[n,3]) -> {results}, for 'cuda'")
    assert "model.py:6  return np.sum((x @ w) ** 4) * SCALE" in out


@pytest.mark.parametrize(
    ("shape", "meaning"),
    [
        *[("[]", "float64[]"), ("float32", "float32[]"), ("(2,)", "float64[2]")],
        *[("int32[n,0]", "int32[n,0]"), ("2,m", "float64[2,m]")],
    ],
)
def test_shapes(run, shape, meaning):
    assert run(f"show model.py:cubes {shape} --target numpy")[1].startswith(f"(x: {meaning})")


def test_show_a_compiled_function_its_source_and_its_report(run):
    assert "sin(a)" in run("show model.py:ready")[1]
    assert run("show model.py:ready --html a.html")[:2] == (0, "a.html\n")
    assert Path("a.html").read_text().startswith("<!DOCTYPE html>")
    Path("a.c").write_text(run("show model.py:cubes n --source")[1])
    subprocess.run(["cc", "-fsyntax-only", "a.c"], check=True)


def test_an_exported_hessian_runs(run):
    status, out, _ = run("export model.py:cubes 3 --order 2 --folder out --name curvature")
    assert (status, out.split()) == (
        0,
        ["out/curvature.h", "out/curvature.c", "out/CMakeLists.txt"],
    )
    subprocess.run(["cc", "-shared", "-fPIC", "out/curvature.c", "-lm", "-o", "a.so"], check=True)
    x, hessian, workspace = np.array([1.0, 2, 3]), np.ones((3, 3)), np.zeros(1000)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, hessian, workspace)]
    library = ctypes.CDLL(os.path.abspath("a.so"))
    assert library.curvature(*pointers, ctypes.c_size_t(workspace.nbytes)) == 0
    np.testing.assert_array_equal(hessian, np.diag(6 * x))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required: COMMAND"),
        ("shew", 2, "invalid choice"),
        ("cache burn", 2, "invalid choice"),
        ("show model.py", 2, "expected something like model.py:loss"),
        ("show model.py:cubes 3,-1", 2, "expected sizes or names"),
        ("show model.py:cubes 3x4", 2, "expected sizes or names"),
        ("show model.py:cubes real[3]", 2, "expected one of bool, complex128"),
        ("show model.py:cubes 3 --order one", 2, "expected a number"),
        ("show model.py:cubes 3 --target gpu", 2, "expected 'c', 'numpy', 'cuda'"),
        ("show model.py:cubes 3 --ord 1", 2, "unrecognized arguments: --ord"),
        ("show model.py:cubes 2 --order 70", 1, r"2\^70 entries"),
        ("export model.py:loss 1 n,1 --order 50 --wrt x", 1, r"2\^50 entries"),
        ("show absent.py:f", 1, "absent.py: No such file"),
        ("show .:f", 1, "Is a directory"),
        ("show broken.py:f", 1, r"SyntaxError.*broken.py, line 2"),
        ("show imports.py:f", 1, r"no_such_module'\n  at imports.py:1"),
        ("show exits.py:f", 1, "it exits"),
        ("show model.py:los", 1, "no function los. It has loss, cubes"),
        ("show model.py:number", 1, "expected a function"),
        ("show model.py:loss 3", 1, r"loss\(w, x\): expected a shape for each argument, got 1"),
        ("show model.py:loss 3 n,4", 1, r"ShapeError: matmul.*\n  at model.py:6"),
        ("show model.py:raises 3", 1, r"ValueError: no good\n  at model.py:12"),
        ("show model.py:branches []", 1, r"at model.py:15"),
        ("show model.py:cubes int32[3] --order 1", 1, "expected floats"),
        ("show model.py:loss 3 n,3 --order 1 --wrt y", 1, r"one of the arguments \(w, x\)"),
        ("show model.py:loss 3 n,3 --wrt x", 1, "give an --order"),
        ("show model.py:ready 4", 1, "compiled already"),
        ("show model.py:ready --html absent/a.html", 1, "absent/a.html: No such file"),
        ("export model.py:ready --folder model.py/out", 1, "model.py/out: Not a directory"),
        ("export model.py:ready --folder model.py", 1, "model.py: "),
        ("export model.py:ready --name 1st", 1, "C identifier"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_file(run, line, status, message):
    before = set(os.listdir()) | {"__pycache__"}
    got, out, err = run(line)
    assert (got, out) == (status, "")
    assert re.search(message, err) and "Traceback" not in err
    assert set(os.listdir()) <= before


def test_a_traceback_on_request(run):
    with pytest.raises(Exception, match="no good") as caught:
        run("show model.py:raises 3 --traceback")
    assert isinstance(caught.value.__cause__, ValueError)


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "cache"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_output_that_cannot_be_written(redirection):
    shell = ["sh", "-c", f'"$@" {redirection}', "sh"]
    done = subprocess.run([*shell, *COMMAND, "cache"], stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and re.fullmatch(r"graphc: cannot write: .*\n", done.stderr)


def test_ctrl_c():
    Path("slow.py").write_text(
        "import signal, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it\n"
        "def f():\n    print('started', flush=True)\n    time.sleep(60)\n"
    )
    with subprocess.Popen([*COMMAND, "show", "slow.py:f"], stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"started\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def rows_of(text):
    """The state and the text of each of the doctor's checks."""
    rows = re.split(r"\n(?=\S)", text)
    return {row[:15].strip(): " ".join(row[15:].split()) for row in rows}


def test_doctor_passes_without_cuda(run):
    status, out, _ = run("doctor")
    rows = rows_of(out)
    assert status == 0
    assert all(rows[name].startswith("ok ") for name in ["compiler", "threads", "BLAS", "cache"])
    assert re.match(r"ok (128|256|512) bits", rows["vector width"])
    assert rows["CUDA compiler"].startswith("absent") and "NVCC" in rows["CUDA compiler"]


def test_doctor_gives_remedies(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-cc")
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "many")
    monkeypatch.setenv("GRAPHC_CACHE_DIR", "model.py/cache")
    done = subprocess.run([*COMMAND, "doctor"], capture_output=True, text=True)
    rows = rows_of(done.stdout)
    assert (done.returncode, done.stderr) == (1, "")
    assert re.match(r"FAILED .*no-such-cc.*Install gcc or clang", rows["compiler"])
    assert re.match(r"FAILED GRAPHC_NUM_THREADS: expected", rows["threads"])
    assert re.match(r"FAILED .*set GRAPHC_CACHE_DIR", rows["cache"])
    assert re.match(r"absent .*apt install graphviz", rows["Graphviz"])


@pytest.mark.cuda
def test_doctor_finds_a_device(run, monkeypatch):
    monkeypatch.delenv("NVCC")
    monkeypatch.setenv("GRAPHC_CUDA_LIBRARIES", "1")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    rows = rows_of(run("doctor")[1])
    assert rows["CUDA code"].startswith("ok ")
    assert re.match(r"absent NVIDIA_TF32_OVERRIDE .*own kernels", rows["cuBLAS"])
    assert re.match(r"ok .*libcufft|absent .*cuda13", rows["cuFFT"])
    assert rows["CUDA compiler"].startswith("ok ")
    assert re.match(r"ok \d+ devices?: .*\(sm_\d+\)", rows["CUDA device"])


def test_cache_size_and_clear(run, monkeypatch, tmp_path):
    folder = tmp_path / "cache"
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(folder))
    monkeypatch.setenv("GRAPHC_CACHE_SIZE", "5000000")
    empty = (0, f"0 B of at most 5 MB, in {folder}\n", "")
    assert run("cache") == empty
    run("show model.py:cubes 11,13")
    (folder / "notes.txt").write_text("not graphc's")
    size = re.match(r"[\d.]+ kB", run("cache size")[1])[0]
    assert run("cache clear") == (0, f"Removed {size} from {folder}\n", "")
    assert run("cache") == empty and os.listdir(folder) == ["notes.txt"]


def test_importing_graphc_leaves_out_the_reports_and_the_command():
    script = "import sys, graphc; graphc.jit(abs)(1.0); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "graphc.api.inspection" in modules
    assert not [x for x in modules if x.startswith(("pygments", "graphc.report", "graphc.cli"))]

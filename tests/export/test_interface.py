"""What a C or C++ programmer meets: the header, the statuses, threads, and several exports."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphc as gc
from checks import same, sample
from standalone import STRICT, require, run_standalone

ROOT = Path(__file__).parent.parent.parent

CALLER = r"""
#include <assert.h>
#include <math.h>
#include <thread>
#include <vector>
#include "pick.h"
#include "total.h"
#include "total.h"

static void check_total(int threads, double scale, double *result) {
    int64_t n = 300000;
    std::vector<double> x(n);
    for (int64_t i = 0; i < n; i++) x[i] = i;
    std::vector<char> room(total_threaded_workspace_bytes(n, threads));
    for (int turn = 0; turn < 5; turn++) {
        assert(!total_threaded(x.data(), scale, result, n, room.data(), room.size(), threads));
        double exact = sin(scale * n / 2) * sin(scale * (n - 1) / 2) / sin(scale / 2);
        assert(fabs(*result - exact) < 1e-7);
    }
}

int main() {
    double x[] = {1, 2, 3, 4}, out[2];
    int32_t at[] = {-1, 0};
    bool flags[2];
    char room[TOTAL_WORKSPACE_BYTES];
    assert(pick(x, at, out, flags, 4, room, sizeof room) == PICK_SUCCESS);
    assert(out[0] == 4 + 3 && out[1] == 1 + 3 && flags[0] && !flags[1]);
    double y[8] = {0};
    for (int start = 0; start <= 6; start++) /* the result's two beside or among x's four */
        assert(pick(y + 2, at, y + start, flags, 4, room, sizeof room)
               == (start == 0 || start == 6 ? PICK_SUCCESS : PICK_OVERLAP));
    assert(pick(x, at, out, (bool *)out + 15, 4, room, sizeof room) == PICK_OVERLAP);
    assert(total(x, 1, out, 4, x, sizeof room) == TOTAL_OVERLAP);
    assert(total(out, 1, out, 0, room, sizeof room) == TOTAL_SUCCESS);
    at[1] = 4;
    assert(pick(x, at, out, flags, 4, room, sizeof room) == PICK_BAD_INDEX);
    for (int64_t n : {INT64_MIN, int64_t(-1), int64_t(2), INT64_MAX / 8, INT64_MAX}) {
        assert(pick(x, at, out, flags, n, room, sizeof room) == PICK_BAD_SIZE);
        assert(pick_workspace_bytes(n) == 0);
    }

    size_t needed = total_workspace_bytes(4);
    assert(0 < needed && needed <= sizeof room);
    assert(total(x, 1, out, 4, room, needed - 1) == TOTAL_SMALL_WORKSPACE);
    assert(total(x, 1, out, 4, nullptr, needed) == TOTAL_SMALL_WORKSPACE);
    assert(total_threaded(x, 1, out, 4, room, needed, 0) == TOTAL_BAD_SIZE);
    assert(total(nullptr, 1, out, 0, room, needed) == TOTAL_SUCCESS && out[0] == 0);
    assert(total_status_text(TOTAL_SMALL_WORKSPACE) == std::string("the workspace is too small"));

    std::thread other(check_total, 3, 0.25, &out[1]);
    check_total(1, 0.5, &out[0]), check_total(4, 0.5, &out[0]);
    other.join();
    printf("%a %a", out[0], out[1]);
}
"""


def test_two_exports_in_a_cpp_program_with_and_without_openmp(tmp_path):
    require("gcc", "g++", "nm")
    x, at, scale = gc.input("x", "n"), gc.input("at", 2, np.int32), gc.input("scale")
    gc.compile([x, at], [x[at] + x[2], x[at] > 2], "numpy").export(tmp_path, "pick")
    gc.compile([x, scale], gc.sum(gc.sin(scale * x))).export(tmp_path, "total")
    (tmp_path / "main.cpp").write_text("#include <cstdio>\n#include <string>" + CALLER)

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run("g++", "-std=c++11", "-pedantic", *STRICT[1:], "-c", "main.cpp")
    outputs = []
    for flags in (["-fopenmp"], []):
        run("gcc", *STRICT, "-O2", *flags, "-c", "pick.c", "total.c")
        run("g++", "main.o", "pick.o", "total.o", "-pthread", *flags, "-o", "main")
        outputs.append(run("./main"))
    assert outputs[0] == outputs[1]
    symbols = re.findall(r"(?m) (\w) (\w+)$", run("nm", "total.o"))
    assert not [name for kind, name in symbols if kind in "bBdD"]  # it has no state
    assert all(name.startswith("total") for kind, name in symbols if kind in "TR")
    assert not [name for _, name in symbols if "alloc" in name]


def test_the_header_documents_each_argument(tmp_path):
    p = gc.Components(layer={"w": np.ones((2, 3)), "b": np.ones(3)}, s=1.0)

    def loss(p, u_t, W1):
        return gc.sum((u_t[1:] @ p.layer["w"] + p.layer["b"]) ** 2) * p.s * W1

    examples = p, gc.input("u_t", ("m", 2), np.float32), 1.0
    gc.jit(gc.hessian(loss), target="numpy").compile(*examples).export(tmp_path, "curvature")
    header = " ".join((tmp_path / "curvature.h").read_text().replace("\n *", " ").split())
    parts = "from 0: layer.w[2][3] from 6: layer.b[3] from 9: s"
    assert f"in p double[10] {parts} in u_t float[m][2] in W1 double out result" in header
    assert f"double[10][10] along each axis: {parts} Sizes, each 0 or more: m. m >= 1" in header
    assert (
        "curvature( const double *p, const float *u_t, double W1, double *result, int64_t m, "
        "void *workspace, size_t workspace_bytes);"
    ) in header


def test_the_header_spells_sizes_plainly(tmp_path):
    x = gc.input("x", "n")
    gc.compile([x], [x.reshape(-1, 3), x[::2]], "numpy").export(tmp_path, "parts")
    header = (tmp_path / "parts.h").read_text()
    assert "double[floor(n / 3)][3]" in header and "double[floor((n + 1) / 2)]" in header
    assert "n == 3 * floor(n / 3)  (reshape" in header and header.count("(reshape") == 1
    assert "float64[(n // 3),3]" in header


@pytest.mark.parametrize("name", ["least", "Task", "INLINE"])
def test_a_function_may_have_the_name_of_a_helper(name, tmp_path):
    x = gc.input("x", "n")
    gc.compile([x], 2 * x, "numpy").export(tmp_path, name)
    (tmp_path / "main.c").write_text(
        f'#include "{name}.h"\n'
        f"int main(void) {{ double x = 21, y; return {name}(&x, &y, 1, NULL, 0) ? 0 : (int)y; }}"
    )
    subprocess.run(["cc", *STRICT, "main.c", f"{name}.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 42


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_any_text_is_a_name(compiler, tmp_path):
    names = ["*/ #error /*", "a\n#error", "\\", "??/", "@name@", "", " ", "é", "θ", "1", "\ud800"]
    names += ["int", "class", "bool", "NULL", "I", "errno", "size_t", "int64_t", "DEPTH", "INLINE"]
    names += ["workspace", "workspace_bytes", "threads", "sizes", "result", "graphc_sizes", "call"]
    names += ["program", "program_threaded", "program_status", "PROGRAM_SUCCESS", "least", "x", "x"]
    names += ["graphc_program_h", "UINT8_MAX", "omp_get_thread_num", "__LINE__", "most", "bytes"]
    names += ["room", "arrays", "graphc_starts", "PROGRAM_OVERLAP"]
    inputs = [gc.input(name, (name or "n",)) for name in names]
    compiled = gc.compile(inputs, {"*/": [x[1:] * 2 for x in inputs]}, "numpy")
    arguments = [sample(3, seed=seed) for seed in range(len(names))]
    results = run_standalone(compiled, arguments, tmp_path, [*require(compiler), *STRICT])
    same(results, [x[1:] * 2 for x in arguments])
    as_cpp = [compiler, "-fsyntax-only", *STRICT[1:], "-x", "c++", "program.h"]
    subprocess.run(as_cpp, cwd=tmp_path, check=True)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_source_chooses_its_own_arithmetic(compiler, tmp_path):
    x = gc.input("x", "n")
    gc.compile([x], gc.sqrt(x * x + 3), "numpy").export(tmp_path, "norm")

    def build(*flags):
        command = [*require(compiler), *STRICT, "-O2", *flags, "-S", "-o", "-", "norm.c"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for flag in ("-ffast-math", "-Ofast", "-ffinite-math-only"):
        assert "it relies on IEEE arithmetic" in build(flag).stderr
    assembly = build(*["-mfma"] * ("x86_64" in build("-dumpmachine").stdout)).stdout
    assert not re.search(r"fmadd|fmla|(call|bl)q?\s+_?sqrt", assembly)


def test_the_example_builds_with_cmake_and_finds_the_minimum(tmp_path, monkeypatch):
    (cmake,) = require("cmake")
    example = ROOT / "examples" / "exported_hessian"
    monkeypatch.setattr(sys, "argv", ["export.py", str(tmp_path / "exported")])
    runpy.run_path(str(example / "export.py"), run_name="__main__")
    settings = [f"-DEXPORTED={tmp_path / 'exported'}", f"-DCMAKE_C_FLAGS={' '.join(STRICT[1:])}"]
    subprocess.run([cmake, "-S", example, "-B", tmp_path, *settings], check=True)
    subprocess.run([cmake, "--build", tmp_path], check=True)
    last = subprocess.check_output([tmp_path / "newton"], text=True).splitlines()[-1]
    same([float(word) for word in last.split()[1:]], np.ones(6), rtol=1e-9)

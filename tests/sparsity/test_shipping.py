"""A function with a sparse result, saved, pickled, exported and inspected."""

import pickle
import re
import subprocess

import numpy as np
import pytest

import graphc as gc
import graphc_runtime
from checks import same
from standalone import STRICT

X = np.arange(1.0, 41)
WANT = np.diag(X[1:], 0) @ np.eye(39, 40) + np.diag(X[:-1]) @ np.eye(39, 40, 1)
MAIN = r"""
#include <stdio.h>
#include "f.h"

int main(void) {
    static char workspace[F_WORKSPACE_BYTES];
    double x[F_RESULT_DATA_COLUMNS], data[F_RESULT_DATA_ENTRIES];
    for (int i = 0; i < F_RESULT_DATA_COLUMNS; i++) x[i] = i + 1;
    if (f(x, data, workspace, sizeof workspace)) return 1;
    for (int i = 0; i < F_RESULT_DATA_ROWS; i++)
        for (int k = f_result_data_indptr[i]; k < f_result_data_indptr[i + 1]; k++)
            printf("%d %d %g\n", i, f_result_data_indices[k], data[k]);
}
"""


@pytest.fixture(scope="module")
def compiled():
    return gc.jit(gc.sparse.jacobian(lambda x: x[1:] * x[:-1])).compile(X)


def test_saved_and_pickled(compiled, tmp_path):
    compiled.save(tmp_path / "f.gc")
    assert (tmp_path / "f.gc").read_bytes().startswith(b"graphc function 4\n")
    for f in graphc_runtime.load(tmp_path / "f.gc"), pickle.loads(pickle.dumps(compiled)):
        for _ in range(2):  # the second call takes the fast path
            same(f(X).toarray(), WANT)


def test_the_exported_header_has_the_pattern(compiled, tmp_path):
    compiled.export(tmp_path, "f")
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(["cc", *STRICT, "main.c", "f.c", "-lm"], cwd=tmp_path, check=True)
    found = np.loadtxt(subprocess.check_output([tmp_path / "a.out"], text=True).splitlines())
    same(found, np.column_stack([*WANT.nonzero(), WANT[WANT != 0]]))


def test_reports_give_the_way_and_the_pattern(compiled, tmp_path):
    assert re.search(r"39 by 40 with 78 entries, from .*pass.* by ", compiled.explain())
    compiled.report(tmp_path / "f.html")
    path = re.search(r'class="pattern".*?d="(.*?)"', (tmp_path / "f.html").read_text())[1]
    assert path == "".join(f"M{i} {i}H{i + 2}v1H{i}z" for i in range(39))


@pytest.mark.cuda
def test_entries_stay_on_the_device():
    f = gc.jit(gc.sparse.jacobian(lambda x: x[1:] * x[:-1]), "cuda")
    matrix = f(gc.to_device(X))
    assert isinstance(matrix.data, gc.DeviceArray) and matrix.shape == WANT.shape
    same(matrix.data.get(), WANT[WANT != 0])

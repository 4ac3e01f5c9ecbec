"""`run`, and the wrapper around nvcc."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cuda


@pytest.fixture
def nvcc(environment, tmp_path):
    def run(source, *flags):
        (tmp_path / "source.cu").write_text(source)
        command = ["nvcc", "--cubin", *flags, "-o", "out.cubin", "source.cu"]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)

    return run


def test_run_works_from_any_folder(tmp_path):
    script = "import pycuda.driver as cuda; cuda.init(); print(cuda.Device(0).name())"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [Path(__file__).parents[1] / "run", "python", "-c", script]
    output = subprocess.check_output(command, env=os.environ | {"PATH": path}, cwd=tmp_path)
    assert output == b"GPU simulator\n"


def test_the_report_of_ptxas_comes_only_when_asked_for(nvcc):
    source = 'extern "C" __global__ void idle() {}'
    assert nvcc(source).stderr == b""
    assert b"registers" in nvcc(source, "-Xptxas", "-v").stderr


def test_errors_are_those_of_nvcc(nvcc):
    build = nvcc("__global__ void broken() { missing(); }")
    assert build.returncode != 0
    assert b'identifier "missing" is undefined' in build.stderr


def test_an_image_for_another_architecture_is_refused(nvcc, simulate, tmp_path):
    nvcc('extern "C" __global__ void idle() {}', "-arch=sm_80")
    script = f"print(attempt(lambda: kernel('idle', {str(tmp_path / 'out')!r})))"
    assert "no kernel image" in simulate(script)


def test_the_version_keeps_cached_images_apart_from_real_cubins(environment):
    assert b"GPU simulator" in subprocess.check_output(["nvcc", "--version"], env=environment)

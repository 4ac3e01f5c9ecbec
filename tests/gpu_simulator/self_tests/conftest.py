"""A fault lasts as long as its process, so these tests use the simulator from child processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def environment(simulator_variables, tmp_path_factory):
    """With the switches at their defaults, and the kernels built into the folder $IMAGES."""
    inherited = {name: value for name, value in os.environ.items() if "GPU_SIMULATOR" not in name}
    images = tmp_path_factory.mktemp("images")
    variables = inherited | simulator_variables | {"IMAGES": str(images)}
    for source in HERE.glob("*.cu"):
        command = ["nvcc", "--cubin", "-arch=sm_90", source]
        subprocess.run(command, env=variables, cwd=images, check=True)
    return variables


@pytest.fixture
def simulate(environment):
    """Runs a script after `from child import *`, with switches; gives its output."""

    def run(script, status=0, **switches):
        child = subprocess.run(
            [sys.executable, "-c", "from child import *\n" + textwrap.dedent(script)],
            env=environment | {f"GPU_SIMULATOR_{name}": value for name, value in switches.items()},
            cwd=HERE,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert child.returncode == status, child.stderr
        return (child.stderr if status else child.stdout).strip()

    return run

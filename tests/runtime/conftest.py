"""A new process, for what graphc sets up only once in each."""

import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run_python():
    """Runs a script that has `np` and `gc`, with more environment variables; gives its output."""

    def run(script, **environment):
        script = "import numpy as np, graphc as gc\n" + textwrap.dedent(script)
        child = subprocess.run(
            [sys.executable, "-X", "dev", "-c", script],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert child.returncode == 0, child.stderr
        assert "ResourceWarning" not in child.stderr
        return child.stdout.strip()

    return run

"""The examples run, and so does the Python in the README and the docs."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from graphc.functions import decorators
from graphc.ir import node

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
SMALL = {
    "spectral_flow.py": "--cells 32 --iterations 10",
    "bundle_adjustment.py": "--points 200",
    "burgers.py": "--points 1000 --steps 100",
    "hamiltonian_monte_carlo.py": "--chains 64 --length 200",
    "heat_sink.py": "--cells 40 --steps 20",
    "helium.py": "--walkers 1000 --steps 25 --measurements 10",
    "hyperelastic.py": "--cells 4",
    "swing_up.py": "--nodes 25",
}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example(path, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name, *SMALL.get(path.name, "").split()])
    names = runpy.run_path(str(path), run_name="__main__")  # most check their own results
    assert capsys.readouterr().out
    assert "plt" not in names or (tmp_path / f"{path.stem}.png").stat().st_size > 5000
    assert path.name != "burgers.py" or names["errors"][0] < 0.5  # from about 1 at the start


def test_the_burgers_reference_solves_the_equation():
    example = runpy.run_path(str(ROOT / "examples" / "burgers.py"))
    u, t, x = example["exact_solution"](), example["TIMES"], example["PLACES"]
    np.testing.assert_allclose(u[0], -np.sin(np.pi * x), atol=1e-14)
    np.testing.assert_allclose(u[:, [0, -1]], 0, atol=1e-12)
    u_t, u_x = np.gradient(u, t, x, edge_order=2)
    residual = u_t + u * u_x - 0.01 / np.pi * np.gradient(u_x, x, axis=1)
    assert abs(residual[2:-2, abs(x) > 0.3]).max() < 2e-3  # away from the shock


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_python_blocks(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A page may define a primitive and a function, which no other test is to see. graphc's
    # own libraries must enter theirs first, since they do so only once.
    for library in ("special", "linalg.fitting", "fft"):
        importlib.import_module(f"graphc.{library}")
    monkeypatch.setattr(node, "PRIMITIVES", dict(node.PRIMITIVES))
    monkeypatch.setattr(decorators, "FUNCTIONS", {})
    text, namespace = path.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"(?ms)^```python\n(.*?)^```", text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's own line
        exec(compile(padding + block[1], str(path), "exec"), namespace)

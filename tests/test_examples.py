"""The examples run, and so does the Python in the README and the docs."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example(path, capsys):
    runpy.run_path(str(path), run_name="__main__")  # each checks its own results
    assert capsys.readouterr().out


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_python_blocks(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = path.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"(?ms)^```python\n(.*?)^```", text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # tracebacks give the page's own line
        exec(compile(padding + block[1], str(path), "exec"), namespace)

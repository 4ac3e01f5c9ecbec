"""docs/operations.md is what the code generates, and leaves no function out."""

import re
import runpy
from pathlib import Path

import graphc as gc
from graphc.tracing.registry import FUNCTIONS
from graphc.tracing.unsupported import ADVICE

TOOL = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "list_operations.py"))


def test_the_page_is_current():
    written = TOOL["PAGE"].read_text(encoding="utf-8")
    assert written == TOOL["page"](), "run `python tools/list_operations.py`"


def test_the_page_lists_every_public_function():
    listed = set(re.findall(r"`(\w+)", TOOL["page"]()))
    assert set(FUNCTIONS) & set(dir(gc)) <= listed


def test_nothing_that_exists_is_called_unsupported():
    names = set(" ".join(ADVICE).split())
    assert not names & {name.rpartition(".")[2] for name in FUNCTIONS}

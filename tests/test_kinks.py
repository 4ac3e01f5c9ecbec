"""The table of kinks and ties in docs/numbers.md holds in every mode and on every target."""

import re
from pathlib import Path

import numpy as np
import pytest

import graphc as gc
from checks import MODES, mode_stacks, same, stacked

PAGE = Path(__file__).parents[1] / "docs" / "numbers.md"
ROWS = re.findall(r"^\| `([^`]+)` \| `([^`]+)` \| `([^`]+)` \|", PAGE.read_text(), re.MULTILINE)
NAMES = {**vars(gc.nn), **vars(gc.special), **vars(gc.linalg), **vars(gc)}
FUNCTIONS = [eval(f"lambda x: {text}", NAMES) for text, _, _ in ROWS]
POINTS, SLOPES = ([np.array(eval(row[i], NAMES), float) for row in ROWS] for i in (1, 2))


def test_the_whole_table_is_read():
    table = PAGE.read_text().partition("## Kinks and ties")[2].partition("\n## ")[0]
    assert len(ROWS) == table.count("\n| `") > 20


def test_slopes(target):
    def slopes(points):
        pairs = zip(FUNCTIONS, points, strict=True)
        return [[gc.grad(f, mode=mode)(x) for mode in (*MODES, "auto")] for f, x in pairs]

    for row, got, want in zip(ROWS, gc.jit(slopes, target)(POINTS), SLOPES, strict=True):
        same(got, [want] * 3, row[0])


@pytest.mark.parametrize("modes", mode_stacks(2)[2:], ids="-".join)
def test_second_derivatives_do_not_depend_on_the_mode(modes):
    for row, f, x in zip(ROWS, FUNCTIONS, POINTS, strict=True):
        curvature = float(row[0] == "elu(x)")  # of the side that is taken
        same(stacked(f, modes)(x), np.full(x.shape * 2, curvature), row[0])

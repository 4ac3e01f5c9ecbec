"""Random programs on the "numpy" target, against NumPy and its finite differences.

Also tests of the generator and of the comparison. `random_graphs/__main__.py` runs many more.
"""

import re

import numpy as np
import pytest

from graphc import ir, simplify
from random_graphs import libraries
from random_graphs.comparison import Case
from random_graphs.programs import Input, Program
from random_graphs.runs import check, check_seed, draw, named

NUMPY = named("numpy")
MAKERS = {"cofactors": "linalg.det", "integer_power": "power", "unset": "while_loop"}
MAKERS |= {"windows": "conv", "overlap_add": "conv"}
MAKERS |= dict.fromkeys(["symmetric", "with_trace"], "layer_hessian")
MAKERS |= dict.fromkeys(["normal_hazard", "tail_fraction"], "log_ndtr")


@pytest.mark.parametrize("seed", range(2))
def test_against_numpy(seed):
    excuses = check_seed(seed, 40, NUMPY)
    assert excuses.total() <= 4


def test_the_programs_reach_every_primitive():
    missing = set(ir.PRIMITIVES.values()) - {
        ir.PACK,
        ir.WRITE,
        ir.RULED_CALL,
        ir.CONVERGENCE_CHECK,
        ir.PHILOX,
        ir.BOX_MULLER,
        ir.DEBUG_PRINT,
        ir.CONSOLE.op,
    }  # never drawn
    words = set()
    for program in (program for seed in range(30) for program in draw(seed, 100)):
        # To save time, only those that use something new are derived.
        used = set(re.findall(r"xp\.[\w.]+|[-~^&|%<>=!*/]+", program.body))
        wanted = (f"xp.{MAKERS.get(op.name, op.name)}" for op in missing)
        if words >= used and used.isdisjoint(wanted):
            continue
        words |= used
        case = Case(program, is_first_order="def " in program.body)
        nodes = [y._node for results in case.outputs.values() for y in results]
        for graph in (nodes, simplify.finish(nodes)):
            missing -= {node.op for node in ir.with_bodies(ir.topological(graph))}
        if not missing:
            break
    assert not missing


def test_a_seed_gives_the_same_programs():
    assert draw(0, 5) == draw(0, 5) != draw(1, 5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("xp.sin(x) * 1.01", "value"),
        ("1.01 * xp.sin(x) - 0.01 * xp.sin(still)", "forward, against finite"),
        ("xp.sin(x) + 0.01 * (x - still) ** 2", "forward of forward, against finite"),
    ],
)
def test_a_planted_error_is_caught_at_each_order(wrong, message, dtype, monkeypatch):
    def sine(xp, x):
        return eval(wrong, {"xp": xp, "x": x, "still": xp.stop_gradient(x)})

    monkeypatch.setattr(libraries.Graphc, "sine", sine, raising=False)
    monkeypatch.setattr(libraries.NumPy, "sine", np.sin, raising=False)
    program = Program((Input("x", (17,), dtype),), "return [xp.sine(x)]", (), 0)
    with pytest.raises(AssertionError, match=message):
        check([program], NUMPY)


def test_a_failure_shrinks_to_a_short_program(monkeypatch):
    monkeypatch.setattr(libraries.NumPy, "tanh", np.arctan, raising=False)
    with pytest.raises(AssertionError) as caught:
        check_seed(0, 20, NUMPY)
    report = "\n".join(caught.value.__notes__)
    assert "xp.tanh(" in report
    assert report.count(" = ") == 1

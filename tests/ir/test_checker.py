"""The checker of graphs finds planted faults, and runs after every pass."""

import dataclasses

import numpy as np
import pytest

import graphc as gc
from graphc import ir, simplify
from graphc.ir.ops.lu import lu_parts
from graphc.loops import checker
from graphc.simplify import finishing
from graphc_runtime import openblas
from graphc_runtime.dtypes import FLOAT32, FLOAT64

X = ir.variable("x", FLOAT64, (3, 3))


def a_loop():
    (last,), _ = ir.loop(ir.LoopSpec(5), lambda carries, _: ([ir.SIN(*carries)], []), [X])
    return last.operands[0]


def with_outputs(*outputs):
    body = dataclasses.replace(a_loop().params.body, outputs=outputs)
    return ir.results(ir.LOOP(X, body=body, spec=ir.LoopSpec(5)))[0]


class Mislabelled(ir.Elementwise):
    def axis_labels(self, node):
        return [[0], [0]]


FAULTS = {
    "are not a Transpose.Params": lambda: ir.Node(ir.TRANSPOSE, (X,), ir.SUM.Params((1, 0))),
    "read only by `result`": lambda: ir.Node(ir.CAST, (ir.EIGH(X),), ir.CAST.Params(FLOAT64)),
    "do not fit its axes": lambda: Mislabelled("mislabelled", abs, is_listed=False)(X),
    "which it does not take": lambda: with_outputs(ir.COS(X)),
    "changes the type of a carry": lambda: with_outputs(ir.full(0, FLOAT32, (3, 3))),
    "but is given": lambda: ir.results(ir.rebuild(a_loop(), [ir.cast(X, FLOAT32)]))[0],
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_planted_fault(words):
    with pytest.raises(ir.CheckError, match=words):
        ir.check_graph([ir.NEGATIVE(FAULTS[words]())])


def test_a_pass_that_changes_a_type_is_named(monkeypatch):
    monkeypatch.setattr(finishing, "merge_checks", lambda ys: [ir.cast(y, FLOAT32) for y in ys])
    with pytest.raises(ir.CheckError, match="merge checks has made"):
        simplify.finish([ir.SIN(X)])


def test_every_loop_program_is_checked(monkeypatch):
    checked = []
    monkeypatch.setattr(checker, "check", lambda program, sizes: checked.append(sizes))
    x = gc.input("x", "n")
    gc.compile([x], x[40:] * 2, "cuda")
    assert [sizes["n"] >= 40 for sizes in checked] == [True]


def test_several_results_have_a_tuple_type():
    assert ir.EIGH(X).type == "(float64[3,3], float64[3])"
    assert lu_parts(X)[0].operands[0].type == "(float64[3,3], int64[3], float64[])"
    assert a_loop().type == "(float64[3,3])"


def test_the_symbols_of_every_routine_are_loaded():
    routines = [op for op in ir.PRIMITIVES.values() if isinstance(op, ir.Routine)]
    wanted = {kind + symbol for op in routines for symbol in op.symbols for kind in "sd"}
    assert {x for x in wanted if not any(x in name for name in openblas._NAMES)} == set()


def test_a_trace_keeps_its_own_lines():
    def first(x):
        return x + np.sqrt(gc.arange(600.0))

    def second(x):
        return x * np.sqrt(gc.arange(600.0))

    kept = [gc.jit(f, "numpy").compile(np.ones(600)) for f in (first, second)]
    for compiled, f in zip(kept, (first, second), strict=True):
        assert {x.function for x in compiled._graph.origins.values()} == {f.__name__}

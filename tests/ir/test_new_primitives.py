"""A primitive that says no more than it must gives the right value, or an error that names it."""

from typing import NamedTuple

import numpy as np
import pytest

import graphc as gc
from checks import MODES, same
from graphc import ir
from graphc.functions import decorators
from graphc.ir.ops.blockwise import Composite
from graphc.ir.ops.sorting import Argsort
from graphc.ir.types import TupleType
from graphc.tracing.operands import to_node
from graphc_runtime.dtypes import INT64

X = np.arange(9.0)


@pytest.fixture
def public(monkeypatch):
    """Makes the public function of a primitive, which no other test is to see."""
    monkeypatch.setattr(decorators, "FUNCTIONS", {})

    def function(op, **params):
        return decorators.operation(lambda *xs: op(*(to_node(x, "f") for x in xs), **params))

    return function


class PlusTotal(ir.Primitive):
    """The first operand plus the sum of the second."""

    linear, is_listed = True, False

    def infer(self, operands, params):
        return operands[0].dtype, operands[0].shape

    def evaluate(self, node, values, sizes):
        return values[0] + values[1].sum()

    def transpose(self, node, cotangent, position):
        shape = node.operands[1].shape
        return ir.broadcast(ir.SUM(cotangent, [0]), shape, ()) if position else cotangent

    def legalise(self, node):
        a, b = node.operands
        return ir.ADD(a, ir.broadcast(ir.SUM(b, [0]), a.shape, ()))


class Ranking(ir.Routine):
    """The largest entry of a row, and the row's order."""

    block_axes, is_listed, unsigned = 1, False, "compares"

    def infer(self, operands, params):
        (x,) = operands
        return TupleType(((x.dtype, ()), (INT64, x.shape)))

    def evaluate(self, node, values, sizes):
        return values[0].max(), values[0].argsort()

    def tangent(self, node, tangents):
        return ir.PACK(ir.SUM(tangents[0], [0]), None)

    def scalarise(self, node):
        return ir.PACK(ir.MAX(node.operands[0], [0]), ir.ARGSORT(node.operands[0]))


class Largest(Composite):
    block_axes, is_listed = 1, False

    def infer(self, operands, params):
        return operands[0].dtype, ()

    def expand(self, node):
        return ir.MAX(node.operands[0], [0])


class Backward(Argsort):
    class Params(NamedTuple):
        backward: bool

    is_listed = False


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_a_routine_that_compares_unsigned_numbers(public, cpu_target, dtype):
    x = np.array([1, np.iinfo(dtype).max - 5, 3, 0, 7], dtype)
    largest, order = gc.jit(public(Ranking("ranking")), cpu_target)(x)
    same(largest, x.max())
    same(order, x.argsort())


def test_unsigned_numbers_are_refused_by_default(public):
    class Silent(Ranking):
        unsigned = ir.Primitive.unsigned

    f, x = gc.jit(public(Silent("silent")), "c"), np.array([1, 200, 3], np.uint8)
    same(f(x)[0], x.max())
    with pytest.raises(gc.UnsupportedError, match=r"silent: .*uint32.*`unsigned`"):
        f(x.astype(np.uint32))


def test_a_linear_primitive_with_one_tangent_of_two(public):
    f = public(PlusTotal("plus_total"))
    same(gc.jit(gc.grad(lambda a, b: f(a, b) @ X), "numpy")(X, X), X)
    same(gc.jit(gc.grad(lambda b, a: f(a, b) @ X), "numpy")(X, X), np.full(9, X.sum()))


def test_an_empty_operand_need_not_make_zeros(public):
    same(gc.jit(public(PlusTotal("plus_total")), "c")(X, np.zeros(0)), X)


@pytest.mark.parametrize("method", ["transpose", "batch", "evaluate"])
def test_a_missing_method_is_named(public, method):
    f = public(type("Lacking", (PlusTotal,), {method: getattr(ir.Primitive, method)})("lacking"))
    slope = gc.grad(lambda x: f(x, x) @ x, mode="reverse")
    slope, x = (gc.vmap(slope), X[None]) if method == "batch" else (slope, X)
    with pytest.raises(NotImplementedError, match=f"lacking has no method `{method}`"):
        gc.jit(slope, "numpy")(x)


@pytest.mark.parametrize("mode", MODES)
def test_none_is_not_the_tangent_of_a_result(public, mode):
    f = public(Ranking("ranking"))
    with pytest.raises(AssertionError, match="give `zeros_like`"):
        gc.grad(lambda x: f(x)[0], mode=mode)(X)


def test_a_tuple_is_not_an_array():
    with pytest.raises(AssertionError, match="is a tuple"):
        gc.Array(ir.EIGH(gc.input("a", (3, 3))._node))


def test_a_flag_reaches_a_template_as_a_number():
    class Careless(Backward):
        def arguments(self, node):
            return {"backward": node.params.backward}

    x = gc.input("x", 9)._node
    node = Backward("backward")(x, backward=True)
    assert str(node.op.arguments(node)) == "{'n': 9, 'backward': 1}"
    with pytest.raises(ir.CheckError, match=r"unlike .'backward': True"):
        ir.check_graph([Careless("careless")(x, backward=True)])


def test_a_composite_assumes_what_its_expansion_does(public, cpu_target):
    x = gc.input("x", "n")
    f = gc.compile([x], public(Largest("largest"))(x), cpu_target)
    same(f(X), X.max())
    with pytest.raises(gc.ShapeError, match="must not be empty"):
        f(np.zeros(0))

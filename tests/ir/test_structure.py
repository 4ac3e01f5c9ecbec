"""The shape of graphs: what is shared, what is left alone, and how they grow."""

import numpy as np

import graphc as gc
from checks import same, sample
from graphc import ir


def nodes(array):
    return ir.topological([array._node])


def test_equal_operations_are_one_node():
    x, y = gc.input("x", 3), gc.input("y", 3)
    assert (gc.sin(x) * y + 1)._node is (1 + y * gc.sin(x))._node
    assert gc.input("x", 3)._node is not x._node


def test_constants_are_interned_by_type_and_bits():
    assert gc.constant(np.arange(20.0))._node is gc.constant(np.arange(20.0))._node
    values = [0.0, -0.0, 0, False, np.float32(0)]
    assert len({gc.constant(value)._node for value in values}) == len(values)


def test_operand_order_does_not_depend_on_what_was_built_before():
    def listing(first):
        x = gc.input("x", 3)
        _older = first(x)
        return ir.listing([(gc.sin(x) * gc.cos(x))._node])

    assert listing(gc.sin) == listing(gc.cos)


def test_arithmetic_that_is_not_an_identity_stays(target):
    x = np.array([np.inf, np.nan, -0.0])
    product, difference, total = gc.jit(lambda x: (x * 0, x - x, x + 0), target=target)(x)
    same(product, [np.nan, np.nan, 0])
    same(difference, [np.nan, np.nan, 0])
    assert not np.signbit(total[2])


def test_nested_forward_derivatives_grow_polynomially():
    first, second, last = sample(32), sample((32, 32)), sample(32, seed=1)

    def f(x):
        return gc.tanh(gc.tanh(x * first) @ second) @ last

    x, counts = gc.input("x"), {}
    for order in range(1, 11):
        f = gc.grad(f)
        graph = nodes(f(x))
        counts[order] = len(graph)
        assert sum(node.op is ir.CONTRACTION for node in graph) <= order + 2
    assert counts[10] <= 2**3 * counts[5]


def test_smooth_graphs_pay_nothing_for_liveness():
    x = gc.input("x", "n")
    y = gc.tanh(x) * gc.exp(x)
    for _ in range(3):
        y = gc.adjoint(gc.sum(y), x)
    assert not any(node.op is ir.SELECT or node.dtype == bool for node in nodes(y))


def test_a_long_chain_does_not_recurse():
    def chain(x):
        for _ in range(10_000):
            x = x * 1.0001 + 0.5
        return x

    same(gc.vmap(gc.grad(chain, mode="reverse"))(np.ones(2)), np.full(2, 1.0001**10_000))


def test_a_long_chain_of_conditions_does_not_recurse():
    def f(flags, x):
        for k in range(1500):
            flags = flags & (x > -k)
        return flags.any(0)

    x = np.array([1.0, 1.0, -1.0])
    same(gc.jit(f, target="numpy")(np.eye(2, 3, 1) > 0, x), [False, True, False])


def test_nodes_remember_the_users_line():
    x = gc.input("x", (2, 3), np.int32)
    y = gc.mean(x + np.arange(3.0))
    origins = {
        ir.origin_of(node)
        for node in nodes(y)
        if node.operands and x._node in ir.topological([node])
    }
    assert len(origins) == 1
    assert "gc.mean(x + np.arange(3.0))" in str(origins.pop())


def test_listing():
    x = gc.input("x", "n", np.float32)
    assert ir.listing([gc.sum(gc.exp(x))._node]).splitlines() == [
        "x: float32[n] = input",
        "%0: float32[n] = exp(x)",
        "%1: float32[] = sum(%0, axes=[0])",
        "return %1",
    ]

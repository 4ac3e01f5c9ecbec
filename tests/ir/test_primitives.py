"""Values, dtypes and batching of every primitive in the table, on every target."""

import itertools

import numpy as np
import pytest

import graphc as gc
from checks import DTYPES, same, sample
from graphc import ir
from linalg_cases import BLOCKWISE
from primitive_cases import (
    CASES,
    COMPILED_CASES,
    DOMAINS,
    LOOSE_ROWS,
    ROWS_BY_NAME,
    domain_of,
    fixed,
    input_of,
    on_arrays,
    value_of,
)

# A CUDA program takes half a second to build however small it is, so there the cases share a few.
on_every_target = pytest.mark.parametrize(
    ("target", "names"),
    [
        *itertools.product(["numpy", "c"], COMPILED_CASES),
        *(
            pytest.param("cuda", " ".join(COMPILED_CASES[first::6]), marks=pytest.mark.cuda)
            for first in range(6)
        ),
    ],
)


def cases_of(names):
    return [case for name in names.split() for case in CASES[name]]


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        return np.array([0, 1, -1, 2, -3, 7, 40, limits.max, limits.min], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-9, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 20, 95]
    sizes += [720, 1e10, limits.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def row_arguments(row, dtype):
    """Every combination of special values."""
    grid = [axis.ravel() for axis in np.meshgrid(*[special_values(dtype)] * row.arity)]
    if row is ir.POWER and dtype.kind == "i":
        return [x[grid[1] >= 0] for x in grid]  # NumPy refuses the others
    return grid


def row_reference(row, arguments):
    dtype = arguments[0].dtype
    is_rounded = dtype == np.float32 and (row.cost == ir.FUNCTION_COST or row.name in LOOSE_ROWS)
    with np.errstate(all="ignore"):
        want = value_of(row.name)(*(x.astype(np.float64) if is_rounded else x for x in arguments))
        return want.astype(dtype) if want.dtype.kind == "f" else want


def test_every_primitive_has_a_case():
    parts_of_loops = {"parameter", "pack"}  # no finished graph has one on top
    apart = {"debug_print", "console", "in_any_instance", "write"}  # they have tests of their own
    apart |= {"ruled_call", "check_convergence"}  # as these have, in tests/solvers
    apart |= {"philox", "box_muller"}  # and these, in tests/draws
    assert set(ir.PRIMITIVES) == {*CASES, *ROWS_BY_NAME, *parts_of_loops, *apart}
    assert [name for name in ROWS_BY_NAME if value_of(name) is None] == []


def test_rows_that_are_not_smooth_everywhere_say_that_they_are_singular():
    x = input_of((2,), float)._node
    nodes = {
        name: row(*[x] * row.arity) for name, row in ROWS_BY_NAME.items() if row.takes(x.dtype)
    }
    assert {name for name, node in nodes.items() if node.op.is_singular(node)} == set(DOMAINS)


@pytest.mark.parametrize("name", CASES)
def test_cases_use_their_primitive(name):
    for case in CASES[name]:
        dtype = next(dtype for dtype in DTYPES if dtype.kind in case.kinds)
        result = case.build(*(input_of(shape, dtype)._node for shape in case.shapes))
        assert name in {node.op.name for node in ir.topological([result])}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rows_on_special_values(target, dtype):
    rows = [row for row in ROWS_BY_NAME.values() if dtype.kind in row.kinds]
    arguments = [row_arguments(row, dtype) for row in rows]

    def apply_all(arguments):
        return [on_arrays(row)(*xs) for row, xs in zip(rows, arguments, strict=True)]

    results = gc.jit(apply_all, target=target)(arguments)
    for row, operands, got in zip(rows, arguments, results, strict=True):
        want = row_reference(row, operands)
        if want.dtype.kind != "f":
            same(got, want, row.name)
            continue
        limits = np.finfo(dtype)
        if row.name in LOOSE_ROWS:
            same(got, want, row.name, rtol=500 * limits.eps, atol=limits.tiny)
            continue
        same(got, want, row.name, rtol=5 * limits.eps, atol=4 * limits.smallest_subnormal)
        if row not in (ir.MAXIMUM, ir.MINIMUM, ir.RELU):  # NumPy leaves the sign of a tie open
            zeros = want == 0
            same(np.signbit(got[zeros]), np.signbit(want[zeros]), f"{row.name}: sign of zero")


def test_casts_between_all_dtypes(target):
    arguments = [np.array([0, 1, -1, 2.5, -7.75, 0.25, 1e6 + 1]).astype(dtype) for dtype in DTYPES]

    def casts(arguments):
        return [x.astype(dtype) for x in arguments for dtype in DTYPES]

    for got, want in zip(gc.jit(casts, target=target)(arguments), casts(arguments), strict=True):
        same(got, want, rtol=0)


@on_every_target
def test_cases_in_each_dtype(target, names):
    inputs, outputs, data, wanted = [], [], [], []
    for case, dtype in itertools.product(cases_of(names), DTYPES):
        if dtype.kind in case.kinds:
            arrays = [input_of(shape, dtype) for shape in case.shapes]
            values = [sample(fixed(shape), dtype, i) for i, shape in enumerate(case.shapes)]
            inputs, data = inputs + arrays, data + values
            outputs.append(on_arrays(case.build)(*arrays))
            wanted.append(case.reference(*values))
    for got, want in zip(gc.compile(inputs, outputs, target=target)(*data), wanted, strict=True):
        same(got, want)


def test_reductions_of_special_values(target):
    rows = np.array([[1, np.nan, 2], [np.inf, 1, -np.inf], [-np.inf] * 3, [0, np.inf, 1]])

    def reductions(x):
        return [
            f(y, axis) for f in (np.sum, np.prod, np.max, np.min) for y, axis in [(x, 1), (x.T, 0)]
        ]

    with np.errstate(all="ignore"):
        wanted = reductions(rows)
    for got, want in zip(gc.jit(reductions, target=target)(rows), wanted, strict=True):
        same(got, want)


def check_batching(target, cases, size=3):
    """Each case, with each subset of its operands batched, against a loop over its reference."""
    inputs, outputs, data, wanted = [], [], [], []
    for build, reference, shapes, make in cases:
        for axes in list(itertools.product((0, None), repeat=len(shapes)))[:-1]:
            full = [s if axis is None else (size, *s) for s, axis in zip(shapes, axes, strict=True)]
            values = [make(fixed(shape), seed) for seed, shape in enumerate(full)]
            arrays = [input_of(s, x.dtype) for s, x in zip(full, values, strict=True)]
            inputs, data = inputs + arrays, data + values
            outputs.append(gc.vmap(on_arrays(build), axes)(*arrays))
            pairs = list(zip(values, axes, strict=True))
            slices = ([x if axis is None else x[i] for x, axis in pairs] for i in range(size))
            wanted.append(np.stack([reference(*operands) for operands in slices]))
    for got, want in zip(gc.compile(inputs, outputs, target=target)(*data), wanted, strict=True):
        same(got, want)


@on_every_target
def test_batched_cases(target, names):
    def maker(case):
        dtype = next(dtype for dtype in DTYPES[::-1] if dtype.kind in case.kinds)
        return lambda shape, seed: sample(shape, dtype, seed)

    check_batching(target, [(*case[:3], maker(case)) for case in cases_of(names)])


@pytest.mark.parametrize("name", BLOCKWISE)
def test_blockwise_cases(name):
    test_cases_in_each_dtype("numpy", name)
    test_batched_cases("numpy", name)


def test_batched_rows(target):
    def maker(row):
        if "f" not in row.kinds:
            return lambda shape, seed: sample(shape, np.int32 if "i" in row.kinds else bool, seed)
        return lambda shape, seed: np.random.default_rng(seed).uniform(*domain_of(row), shape)

    def reference(row):
        return lambda *arguments: row_reference(row, arguments)

    rows = ROWS_BY_NAME.values()
    check_batching(target, [(row, reference(row), [(2,)] * row.arity, maker(row)) for row in rows])

"""What a call may be given, on every target: any layout, length, index, integer and name."""

import ctypes
import itertools
import mmap
import re

import numpy as np
import pytest

import graphc as gc
from checks import DTYPES, like_numpy, same, sample


def unaligned(x):
    shifted = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


LAYOUTS = {
    "column-major": lambda x: np.array(x, order="F"),
    "strided": lambda x: np.stack([x, x], -1)[..., 0],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "both": lambda x: unaligned(x.astype(x.dtype.newbyteorder())),
    "a field": lambda x: np.rec.fromarrays([np.zeros(x.shape, "u1"), x], shape=x.shape)["f1"],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
}


def test_every_layout_of_every_dtype(target):
    def function(arrays):
        return [x * x for x in arrays]

    shapes = [("n", "m"), ()]
    inputs = [gc.input("x", shape, dtype) for shape in shapes for dtype in DTYPES]
    f = gc.compile([inputs], function(inputs), target)
    for shape in [(5, 7), (1, 1), (0, 7), (5, 0)]:
        plain = [sample(each, dtype) for each in (shape, ()) for dtype in DTYPES]
        for name, layout in LAYOUTS.items():
            for arrays in (plain, list(map(layout, plain))):  # the first arms the fast path
                for got, want in zip(f(arrays), function(plain), strict=True):
                    same(got, want, f"{name} {shape}")


def test_any_byte_but_zero_is_true(target):
    flags = np.tile(np.array([0, 1, 2, 128, 255], np.uint8), 9)
    f = gc.jit(lambda b: [b.sum(), ~b, b & b[::-1], b == b[::-1], b * 1.0], target)
    truth = flags != 0
    expected = [truth.sum(), ~truth, truth & truth[::-1], truth == truth[::-1], truth * 1.0]
    for got, want in zip(f(flags.view(bool)), expected, strict=True):
        same(got, want)


def fenced(x, at_end):
    """A copy that starts or ends beside a page which cannot be read."""
    pages = -(-x.nbytes // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    for fence in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), mmap.PAGESIZE, 0) == 0
    start = memory.size - mmap.PAGESIZE - x.nbytes if at_end else mmap.PAGESIZE
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def test_every_length_without_overruns_or_padding(target):
    """A padding lane holds 0, which would show in each of these. On CUDA the simulator fences."""

    def function(xp, x, narrow, rows, flags, picks):
        return [
            *(xp.sum(xp.log(x)), xp.sum(1 / narrow), xp.prod(x), xp.sum(xp.cos(narrow) * x)),
            *(xp.min(x), xp.max(-narrow), xp.argmin(x), xp.all(x > 0), xp.any(narrow == 0)),
            *(x[::-1] + narrow, x[1:] - x[:-1], narrow[::2], xp.cumsum(x), xp.sort(narrow)),
            *(xp.sum(xp.exp(rows), 0), xp.max(-rows, 1), rows.T @ rows, x @ rows),
            *(xp.where(flags, x, 2), ~flags, xp.sum(~flags), x[picks], xp.sum(7 // (picks + 1))),
        ]

    def arguments(n):
        x, narrow, rows = (1 + sample(shape, seed=n) / 8 for shape in [n, (2, n), (n, 3)])
        picks = np.arange(n, dtype=np.int32)[::-1] // 2
        return [x, narrow[1].astype(np.float32), rows, x > 1, picks]

    inputs = [gc.input("x", ("n", *x.shape[1:]), x.dtype) for x in arguments(1)]
    f = gc.compile(inputs, function(gc, *inputs), target)
    lengths = [1, 2, 3, 5, 31, 33, 257] if target == "cuda" else [*range(1, 70), 255, 1025, 20_001]
    for n, at_end in itertools.product(lengths, [True] if target == "cuda" else [True, False]):
        given = arguments(n)
        results = f(*(fenced(x, at_end) for x in given))
        for place, (got, want) in enumerate(zip(results, function(np, *given), strict=True)):
            same(got, want, f"result {place} at length {n}", rtol=2e-5)


def assigned(x, i, value):
    y = x * 1
    y[i] = value
    return y


def increased(x, i):
    y = x * 1
    y[i] += 1
    return y


def walked(x, i):
    return gc.scan(lambda total, k: (total + x[k], None), 0.0, i)[0]


INDEXINGS = {
    "read": lambda x, i: x[i],
    "read of one": lambda x, i: x[i[-1]],
    "read of a constant": lambda x, i: gc.ones(5)[i],
    "read of columns": lambda x, i: np.outer(x, x)[:, i],
    "take_along_axis": lambda x, i: np.take_along_axis(x, i, 0),
    "batched read": lambda x, i: gc.vmap(lambda k: x[k])(i),
    "read in a loop": walked,
    "write": lambda x, i: assigned(x, i, 2.0),
    "write of one": lambda x, i: assigned(x, i[-1], 2.0),
    "write of values": lambda x, i: assigned(x, i, x[:3]),
    "write that is not read": lambda x, i: assigned(x, i, 2.0)[1],
    "+=": increased,
    "add": lambda x, i: x.at[i].add(2.0),
    "adjoint that needs no value": gc.grad(lambda x, i: x[i].sum(), mode="reverse"),
    "tangent that needs no value": gc.grad(lambda x, i: x[i].sum(), mode="forward"),
    "second derivative": gc.hessian(lambda x, i: (x[i] ** 2).sum()),
    "adjoint of a write": gc.grad(lambda x, i: assigned(x, i, 2.0).sum()),
    "adjoint of what is added": lambda x, i: gc.grad(lambda v: x.at[i].add(v).sum())(x[:3]),
    "adjoint of a loop": gc.grad(walked),
}


def test_indices_are_checked_in_reads_writes_and_derivatives(target):
    """One program for all: each has an index of its own, and only one is wrong at a time."""
    x, good = np.arange(1.0, 6.0), dict.fromkeys(INDEXINGS, np.array([0, -5, 4]))
    f = gc.jit(lambda x, at: [g(x, at[name]) for name, g in INDEXINGS.items()], target)
    before = f(x, good)
    wrong = [5, -(2**63)] if target == "cuda" else [5, -6, 2**32, -(2**63)]
    for name, bad in itertools.product(INDEXINGS, wrong):
        with pytest.raises(gc.IndexingError, match=rf" {bad} is out .* 5\.\n  at test_use.py"):
            f(x, good | {name: np.array([0, 1, bad])})
            pytest.fail(f"{name} took {bad}")
    for got, want in zip(f(x, good), before, strict=True):
        same(got, want)


def test_a_search_that_runs_off_the_end_stops(target):
    """The failed read gives the first element meanwhile, so these would search for ever."""

    def search(table):
        return gc.while_loop(lambda i: table[i] > 0, lambda i: i + 1, 0)

    def search_with_sums(table):  # several kernels in each step
        def step(state):
            return state[0] + 1, state[1] / state[1].sum()

        return gc.while_loop(lambda s: table[s[0]] * s[1].sum() > 0, step, (0, gc.ones(5000)))[0]

    f = gc.jit(lambda a, b: (search(a), search_with_sums(b)), target)
    found, absent = np.array([1.0, 1.0, 0.0]), np.ones(3)
    for tables in [(absent, found), (found, absent)]:
        with pytest.raises(gc.IndexingError, match="3 is out of range"):
            f(*tables)
        assert f(found, found) == (2, 2)


def test_integers_wrap_and_never_trap(target):
    data, expressions = {}, []
    for a, b, dtype in [("a", "b", np.int32), ("c", "d", np.int64)]:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = np.array([low, low + 1, -7, -2, -1, 0, 1, 2, 7, high - 1, high], dtype)
        data[a], data[b] = (x.ravel() for x in np.meshgrid(edges, edges))
        forms = """A//B A%B np.fmod(A,B) A//0 A%0 A//-1 A%-1 A[0]//B[44] A+B A-B A*B -A abs(A)
            A+1>A A*2//2 A**3 A**(B&63) A.sum() (A|1).prod() A.cumsum() A@B A/B np.sign(A)
            A.reshape(11,11)@B.reshape(11,11) A.astype(np.int32) A<<(B&127) A>>(B&127)"""
        expressions += [re.sub("A", a, re.sub("B", b, form)) for form in forms.split()]
    like_numpy(target, expressions, **data)


def test_the_words_of_the_generated_code_can_be_names(target):
    """Every identifier of a program's own source, and others that its compilers know."""

    def compiled(names, target):
        inputs = [gc.input(name, (name,)) for name in names]
        x, picks = inputs[0], gc.array([0, 1]) + inputs[1].shape[0] % 2
        halved = gc.while_loop(lambda y: y.max() > 1, lambda y: y / 2, gc.concatenate([x, x]))
        total = sum(y[0] * y.shape[0] for y in inputs)
        return gc.compile(inputs, [gc.exp(x) * total + x[picks].sum(), halved], target)

    text = compiled(["a", "b"], "cuda" if target == "cuda" else "c").source
    code = re.sub(r"/\*.*?\*/", "", text.partition("---- The program ---- */")[2], flags=re.S)
    names = ["kernel", *sorted(set(re.findall(r"[A-Za-z_]\w*", code))), "join", "next_", "turns"]
    names += ["M_PIf", "L_tmpnam", "math_errhandling", "cudaStreamLegacy", "co_await", "class"]
    names += ["θ", '"', "a\nb", "*/", "// \\", "??/", "\0", "\ud800"]
    count = len(names := list(dict.fromkeys(names)))
    x = np.array([1.0, 2.0, 4.0])
    first, second = compiled(names, target)(*[x] * count)
    same(first, np.exp(x) * 3 * count + 6)
    same(second, np.tile(x, 2) / 4)

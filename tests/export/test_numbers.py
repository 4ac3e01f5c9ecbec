"""Exported C builds without a warning, with any compiler and flags, and gives NumPy's numbers."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import graphc as gc
from checks import same, sample
from random_graphs.comparison import Case
from random_graphs.runs import as_results, compile_together, draw
from standalone import STRICT, build_standalone, require, run_standalone

MATRIX = [
    " ".join(parts).strip()
    for parts in itertools.product(["gcc", "clang"], ["-O0", "-O2", "-O3"], ["", "-march=native"])
]
NEON = "aarch64-linux-gnu-gcc -O2 -static"
SANITISED = "gcc -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"


def built(compiled, folder, command):
    build, launcher = [*command.split(), *STRICT], ["qemu-aarch64"] * (command == NEON)
    return build_standalone(compiled, folder, build, require(build[0], *launcher)[1:])


def check(function, reference, arguments, folder, command):
    results = built(gc.jit(function, target="numpy").compile(*arguments), folder, command)
    with np.errstate(all="ignore"):
        expected = reference(*arguments)
    for position, (got, want) in enumerate(zip(results(*arguments), expected, strict=True)):
        same(got, want, f"result {position}")


@pytest.mark.parametrize("command", MATRIX)
def test_random_graphs(command, tmp_path):
    cases = list(map(Case, draw(200 + MATRIX.index(command), 2)))
    run = built(compile_together(cases, "numpy"), tmp_path, command)
    leaves = run(*(case.arguments for case in cases))
    for case, results in zip(cases, as_results(cases, leaves), strict=True):
        case.check_target(results)


def assorted(special, x, rate, counts, flags, empty):
    """A little of every kind, in a spelling that NumPy can run too."""
    return [
        special.erf(x) + special.gammaln(abs(x)) + np.tanh(x * rate) + np.sqrt(abs(x)),
        np.sin(1e9 * x) * np.exp(x.astype(np.float32)).astype(bool) + x % 0.3,
        np.sqrt(x),
        x[counts % len(x)],
        np.sort(x),
        np.cumsum(x),
        np.where(flags, x, -np.inf).max(),
        flags ^ (x > 0),
        counts + 1 > counts,  # integers wrap
        abs(counts) >= 0,
        counts * 2 // 2,
        counts.astype(np.int32) == counts.astype(np.int32),
        counts.sum(),
        empty.sum(0),
        empty * rate,
        rate,
    ]


@pytest.mark.parametrize("command", ["gcc -O3 -march=native", "clang -O3", NEON])
def test_assorted_operations(command, tmp_path):
    limits = np.iinfo(np.int64)
    counts = np.array([limits.max, limits.min, limits.max - 5, 3, -7] * 9)
    arguments = sample(37), np.float64(0.5), counts, sample(37, bool, 1), np.zeros((0, 3))
    check(
        lambda *arguments: assorted(gc.special, *arguments),
        lambda *arguments: assorted(scipy.special, *arguments),
        arguments,
        tmp_path,
        command,
    )


@pytest.mark.parametrize("command", ["gcc -O2", "clang -O2 -march=native"])
def test_loops_and_branches(command, tmp_path):
    def function(x):
        total, sums = gc.scan(lambda total, v: (total + v, total), 0.0, x)
        halved = gc.while_loop(lambda v: gc.sum(v * v) > 1, lambda v: v / 2, x)
        slope = gc.grad(lambda x: gc.scan(lambda p, v: (p * v, None), 1.0, x)[0])(x)
        return sums, halved, gc.cond(total > 0, gc.sin, gc.cos, x), slope

    def reference(x):
        halvings = np.ceil(np.log2(np.linalg.norm(x)))
        return np.cumsum(x) - x, x / 2**halvings, np.sin(x), np.prod(x) / x

    check(function, reference, [np.linspace(0.5, 2, 21)], tmp_path, command)


@pytest.mark.parametrize("command", ["gcc -O2", "clang -O2"])
def test_a_program_whose_stages_are_shared(command, tmp_path, unrolled):
    def function(x):
        for _ in range(30):
            x = np.sin(x) / 3 + x[::-1]
        return [x]

    check(function, function, [sample(50)], tmp_path, command)
    assert "stage_0" in (tmp_path / "program.c").read_text()


def test_no_arguments_and_no_results(tmp_path):
    check(lambda: [gc.arange(5.0) ** 2], lambda: [np.arange(5.0) ** 2], [], tmp_path, "gcc")
    check(lambda: [], lambda: [], [], tmp_path, "gcc")
    check(lambda x: [], lambda x: [], [np.ones(3)], tmp_path, "gcc")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constants_keep_every_bit(dtype, tmp_path):
    size = np.dtype(dtype).itemsize
    bits = np.random.default_rng(0).integers(0, 256, 3000 * size, np.uint8)
    table = bits.view(dtype).reshape(1000, 3).T  # among them NaNs, and it is not contiguous
    table[0, :4] = -0.0, np.inf, np.finfo(dtype).smallest_subnormal, -np.nan
    table.view(f"u{size}")[0, 3] += 12345
    order = gc.input("order", "n", np.int64)
    compiled = gc.compile([order], gc.constant(table)[:, order], "numpy")
    (got,) = run_standalone(compiled, [np.arange(1000)], tmp_path, ["cc", *STRICT])
    assert got.tobytes() == table.tobytes()


def factorisations(la, a, s, b):
    values, vectors = la.eigh(s)
    sign, magnitude = la.slogdet(a)
    triangles = [la.solve_triangular(s, b, t, lower) for t in (0, 1) for lower in (False, True)]
    unit = la.solve_triangular(s / 4, b, 0, True, True)
    return [
        la.solve(a, b),
        sign * magnitude,
        values,
        vectors * values @ vectors.T,
        *triangles,
        unit,
    ]


class Reference:
    eigh, slogdet, solve = map(staticmethod, (np.linalg.eigh, np.linalg.slogdet, np.linalg.solve))
    solve_triangular = staticmethod(scipy.linalg.solve_triangular)


@pytest.mark.parametrize(("dtype", "command"), [(np.float64, SANITISED), (np.float32, "clang -O2")])
def test_factorisations_without_lapack(dtype, command, tmp_path):
    def function(a, s, b):
        slope = gc.grad(lambda s: gc.sum(gc.log(gc.diagonal(gc.linalg.cholesky(s)))))(s)
        return [*factorisations(gc.linalg, a, s, b), gc.linalg.cholesky(s), slope + slope.T]

    shapes = {"a": ("n", "n"), "s": ("n", "n"), "b": ("n", 3)}
    inputs = [gc.input(name, shape, dtype) for name, shape in shapes.items()]
    run = built(gc.compile(inputs, function(*inputs), "numpy"), tmp_path, command)
    for n in (1, 2, 3, 17, 150):
        turns = [np.linalg.qr(sample((n, n), seed=seed))[0] for seed in range(2)]
        spread = np.linspace(1, 2, n).round(1)  # some eigenvalues are repeated
        a, s = turns[0] * spread @ turns[1], turns[0] * spread @ turns[0].T
        arguments = [x.astype(dtype) for x in (a, s, sample((n, 3)))]
        expected = [*factorisations(Reference, *arguments)]
        expected += [np.linalg.cholesky(arguments[1]), np.linalg.inv(arguments[1])]
        tolerance = 300 * np.finfo(dtype).eps
        for position, (got, want) in enumerate(zip(run(*arguments), expected, strict=True)):
            same(got, want, f"result {position} at {n}", tolerance, tolerance)


def test_eigenvalues_of_awkward_matrices_and_failed_factorisations(tmp_path):
    s = gc.input("s", ("n", "n"))
    results = [*gc.linalg.eigh(s), gc.linalg.cholesky(s), gc.linalg.det(s), gc.linalg.inv(s)]
    run = built(gc.compile([s], results, "numpy"), tmp_path, "gcc -O2")
    noise, beside = sample((21, 21)), np.eye(21, k=1) + np.eye(21, k=-1)
    graded = np.outer(*[np.logspace(-100, 0, 21)] * 2) * (noise + noise.T)
    wilkinson = np.diag(abs(np.arange(-10.0, 11))) + beside
    scaled = [(noise + noise.T) * scale for scale in (1e-300, 1e300)]
    for matrix in (0 * noise, np.ones((21, 21)), beside, wilkinson, graded, *scaled):
        values, vectors, factor, *_ = run(matrix)
        tolerance = 1e-13 * abs(matrix).max()
        same(values, np.linalg.eigvalsh(matrix), rtol=0, atol=tolerance)
        same(vectors * values @ vectors.T, matrix, rtol=0, atol=tolerance)
        same(vectors @ vectors.T, np.eye(21), rtol=0, atol=1e-14)
        assert np.isnan(factor[np.tri(21, dtype=bool)]).all()  # none of them is definite
    *_, determinant, inverse = run(np.ones((9, 9)))
    assert determinant == 0 and np.isnan(inverse).all()
    assert np.isnan(run(np.full((9, 9), np.inf))[0]).all()
    assert [x.shape for x in run(np.ones((0, 0)))] == [(0,), (0, 0), (0, 0), (), (0, 0)]


def test_large_products_without_a_blas(tmp_path):
    def function(a, b):
        return [a @ b, a.T @ a, b @ b.T]

    check(function, function, [sample((300, 270)), sample((270, 210))], tmp_path, "gcc -O2")

"""`gc.fft` against NumPy's in extended precision, and its derivatives against dense matrices."""

import math

import numpy as np
import pytest
import scipy.linalg

import graphc as gc
from checks import mode_stacks, same, sample, stacked
from standalone import STRICT, build_standalone, require

REAL_INPUT = "rfft", "ihfft", "rfft2", "rfftn"
slow = pytest.mark.slow


def data(name, shape, dtype=np.float64):
    x = sample(shape, dtype)
    return x if name in REAL_INPUT else x + 1j * sample(shape, dtype, 1)


def to_rounding(got, want, note=""):
    """Within a few roundings of the largest entry."""
    assert got.shape == want.shape, note
    error = abs(got - want).max(initial=0) / abs(want).max(initial=1e-300)
    assert error < 8 * np.finfo(got.dtype).eps, note


def three_kinds(*places):
    """For each shape and axis: the name, the input's shape and the options of three transforms."""
    for number, (shape, axis) in enumerate(places):
        n = shape[axis]
        options = {"n": n, "axis": axis, "norm": ["backward", "ortho", "forward"][number % 3]}
        yield ["fft", "ifft"][number % 2], shape, options
        yield "rfft", shape, options
        yield "irfft", (*shape[:axis], n // 2 + 1, *shape[axis + 1 :]), options


def check_together(cases, target, dtype=np.float64, built=lambda compiled: compiled):
    cases = list(cases)
    arrays = [data(name, shape, dtype) for name, shape, _ in cases]

    def transforms(*arrays):
        return [getattr(np.fft, f)(x, **how) for (f, _, how), x in zip(cases, arrays, strict=True)]

    results = built(gc.jit(transforms, target=target).compile(*arrays))(*arrays)
    exact = transforms(*(x.astype(np.promote_types(x.dtype, np.longdouble)) for x in arrays))
    for case, got, want, plain in zip(cases, results, exact, transforms(*arrays), strict=True):
        assert got.dtype == plain.dtype, case
        to_rounding(got, want, case)


SHORT = [((9, n), 1) for n in (1, 2, 8, 30, 77, 128)] + [((15, 19), 0), ((3, 20, 2), 1)]
LONG = [((500,), 0), ((375,), 0), ((3, 101), 1)]  # in four steps, and by a convolution


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=slow)])
def test_every_way_to_transform(dtype):
    check_together(three_kinds(*SHORT, *LONG), "c", dtype)


@pytest.mark.cuda
def test_on_a_gpu():
    cases = [*three_kinds(((3, 120, 5), 1)), ("rfft", (9, 15), {}), ("irfft", (4,), {"n": 7})]
    check_together(cases, "cuda", np.float32)


@slow
@pytest.mark.cuda
def test_every_way_on_a_gpu():
    check_together(three_kinds(*SHORT, *LONG, ((5, 2048), 1)), "cuda")


@slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("first", range(1, 130, 16))
def test_every_short_length(first, dtype):
    check_together(three_kinds(*(((5, n), 1) for n in range(first, first + 16))), "c", dtype)


@slow
@pytest.mark.parametrize("n", [2048, 3**7, 2 * 3**7, 97**2, 10_007, 2 * 10_007, 10**5, 2**18])
def test_long_transforms(n):
    check_together(three_kinds(((n,), 0), ((3, n, 2), 1), ((17 if n < 10**5 else 2, n), 1)), "c")


@slow
@pytest.mark.parametrize(
    "command",
    [
        "gcc -O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
        "gcc -O1 -fsanitize=address -DVECTOR_BYTES=64 -Wno-psabi",
        "gcc -O2 -march=native",
        "clang -O2 -march=native",
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_exported(command, dtype, tmp_path):
    require(command.split()[0])
    cases = [case for case in three_kinds(*SHORT, *LONG) if case[0] != "irfft"]
    arrays = [sample((*shape, 2), dtype) for _, shape, _ in cases]

    def transforms(*arrays):
        results = []
        for (name, _, how), x in zip(cases, arrays, strict=True):
            y = getattr(np.fft, name)(
                x[..., 0] + 1j * x[..., 1] if name != "rfft" else x[..., 0], **how
            )
            results += [np.stack([y.real, y.imag], -1), np.fft.irfft(y, **how)]
        return results

    compiled = gc.jit(transforms, target="numpy").compile(*arrays)
    run = build_standalone(compiled, tmp_path, [*command.split(), *STRICT])
    for got, want in zip(run(*arrays), transforms(*(x.astype(float) for x in arrays)), strict=True):
        to_rounding(got, want)


ONE_AXIS = [{}, {"n": 3}, {"n": 8, "axis": 0, "norm": "ortho"}, {"axis": -2, "norm": "forward"}]
SEVERAL = [{}, {"s": (3, 7), "axes": (2, 0), "norm": "ortho"}, {"axes": (1, 0, 1)}]
SEVERAL += [{"s": (-1, 4), "axes": (0, 1), "norm": "forward"}]


@pytest.mark.parametrize("name", [x for x in gc.fft.__all__ if not x.endswith(("freq", "shift"))])
def test_options_as_in_numpy(name):
    ours, theirs = getattr(gc.fft, name), getattr(np.fft, name)
    for options in SEVERAL if name[-1] in "2n" else ONE_AXIS:
        x = data(name, (4, 5, 6))
        to_rounding(ours(x, **options), theirs(x, **options), options)
        to_rounding(
            gc.jit(lambda x, how=options: theirs(x, **how), target="numpy")(x), theirs(x, **options)
        )
    for dtype in (bool, np.int8, np.float16, np.float32):
        x = sample((3, 4), dtype)
        assert ours(x).dtype == theirs(x).dtype, dtype
    assert ours(np.zeros((0, 3, 4)), **({"axes": (1, 2)} if name[-1] == "n" else {})).size == 0


def test_the_names_are_numpys():
    assert sorted(gc.fft.__all__) == sorted(set(np.fft.__all__) - {"test"})


def test_lengths_without_axes_are_those_of_the_last():
    x = sample((4, 5, 6))
    to_rounding(gc.fft.rfftn(x, (3, 8)), np.fft.rfftn(x, (3, 8), (1, 2)))
    to_rounding(gc.fft.fftn(x, 3), np.fft.fft(x, 3))


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies_and_shifts(n):
    x = data("fft", (n, 3))
    for name in ("fftfreq", "rfftfreq"):
        np.testing.assert_array_equal(getattr(gc.fft, name)(n, 0.3), getattr(np.fft, name)(n, 0.3))
    for name in ("fftshift", "ifftshift"):
        for axes in (None, 0, (-1,)):
            got = gc.jit(lambda x, f=name, a=axes: getattr(np.fft, f)(x, a), target="numpy")(x)
            np.testing.assert_array_equal(got, getattr(np.fft, name)(x, axes))
    slope = gc.jit(gc.jacobian(lambda d: gc.fft.fftfreq(n, d)), target="numpy")(2.0)
    same(slope, -np.fft.fftfreq(n, 4.0))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: gc.fft.fft(np.ones(3), 0), gc.ShapeError, "fft: expected a length of at least 1"),
        (lambda: gc.fft.irfft(np.ones(1)), gc.ShapeError, "irfft: expected a length"),
        (lambda: gc.fft.fft(np.ones(3), 2.5), gc.ArgumentError, "expected an integer"),
        (lambda: gc.fft.fft(1.0), gc.AxisError, "out of range"),
        (lambda: gc.fft.fft2(np.ones(3)), gc.AxisError, "fft2: axis -2"),
        (lambda: gc.fft.rfftn(np.ones(3), axes=()), gc.AxisError, "at least one axis"),
        (lambda: gc.fft.fftn(np.ones(3), (2, 2), (0,)), gc.ShapeError, "for each of the axes"),
        (lambda: gc.fft.rfft(np.ones(3, complex)), gc.DTypeError, "expected real numbers"),
        (lambda: gc.fft.ifft(np.ones(3), norm="unit"), gc.OptionError, "ortho"),
        (lambda: gc.fft.fftfreq(0), gc.ShapeError, "at least 1 sample"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call()


@pytest.mark.parametrize(
    ("name", "n"), [("fft", 5), ("ifft", 6), ("rfft", 6), ("irfft", 6), ("hfft", 5), ("ihfft", 5)]
)
def test_derivatives_to_third_order(name, n):
    """Of the sum of exp(A x), where NumPy gives the matrix A."""

    def linear(x):
        z = x[:n] if name in REAL_INPUT else x[:n] + 1j * x[n:]
        y = getattr(np.fft, name)(z, n, norm="ortho" if n % 2 else None)
        return np.real(y) / 3 + np.imag(y) / 5

    x, a = sample(2 * n) / 4, np.array([linear(row) for row in np.eye(2 * n)]).T
    stacks = [modes for modes in mode_stacks(3) if len(modes) < 3 or modes[0] == modes[2]]
    found = gc.jit(
        lambda x: [stacked(lambda x: np.exp(linear(x)).sum(), modes)(x) for modes in stacks],
        target="numpy",
    )(x)
    for modes, got in zip(stacks, found, strict=True):
        text = ["k,ka->a", "k,ka,kb->ab", "k,ka,kb,kc->abc"][len(modes) - 1]
        same(got, np.einsum(text, np.exp(a @ x), *[a] * len(modes)), str(modes))


@pytest.mark.parametrize("target", ["c", pytest.param("cuda", marks=[slow, pytest.mark.cuda])])
def test_gradients_of_long_transforms_and_in_a_loop(target):
    """A real filter's transpose is the filter with the conjugate response."""
    signals = [sample(shape) for shape in [(512,), (101,), (24, 36)]]
    responses = [np.fft.rfftn(sample(x.shape, seed=2)) / math.sqrt(x.size) for x in signals]

    def filtered(x, response):
        return np.fft.irfftn(response * np.fft.rfftn(x), x.shape, range(x.ndim))

    def loss(a, b, c):
        c = gc.fori_loop(0, 3, lambda _, c: filtered(c, responses[2]), c)
        outputs = filtered(a, responses[0]), filtered(b, responses[1]), c
        return sum(np.sum(y * x) for y, x in zip(outputs, signals, strict=True))

    slopes = gc.jit(gc.grad(loss, (0, 1, 2)), target=target)(*signals)
    for got, x, response, steps in zip(slopes, signals, responses, (1, 1, 3), strict=True):
        same(got, filtered(x, response.conj() ** steps))


def test_rows_do_not_meet(cpu_target):
    x = sample((6, 12))
    x[1], x[2, 3], x[4, 0] = 1e300 * x[1], np.nan, np.inf
    tame = [0, 3, 5]

    def transforms(x):
        return [np.fft.fft(x), np.fft.rfft(x), np.fft.irfft(x), np.fft.rfft(x.T, 9, 0).T]

    for got, want in zip(
        gc.jit(transforms, target=cpu_target)(x), transforms(x[tame]), strict=True
    ):
        to_rounding(got[tame], want)


def test_a_discarded_row_has_no_derivative():
    """Though its root's slope is NaN. By Parseval's theorem, the others sum to 8 x."""
    x = np.array([[1.0] * 8, [-1.0] * 8, [2.0] * 8])

    def power(x):
        y = np.fft.fft(np.sqrt(x))
        return np.sum(np.where(x > 0, y.real**2 + y.imag**2, 0))

    with np.errstate(invalid="ignore"):
        same(gc.jit(gc.grad(power), target="numpy")(x), np.where(x > 0, 8.0, 0))


@pytest.mark.parametrize(
    ("way", "n"),
    [
        ("numpy", 6),
        ("numpy", 7),
        ("c", 6),
        *(pytest.param("c", n, marks=slow) for n in (7, 202, 512)),
    ],
)
def test_irfft_ignores_the_imaginary_parts_of_its_ends(way, n):
    x = np.ones(n // 2 + 1)
    ends = [0] if n % 2 else [0, -1]
    x[ends] = -1
    weights = sample(n)

    def f(x):
        z = np.ones_like(x, complex)
        z.imag = np.sqrt(x)
        return np.fft.irfft(z, n) @ weights

    def both_modes(x):
        return f(x), gc.grad(f)(x), gc.jacobian(f, mode="forward")(x)

    with np.errstate(invalid="ignore"):
        value, *slopes = gc.jit(both_modes, target=way)(x)
    same(value, f(abs(x)))
    for slope in slopes:
        same(slope, np.array([np.fft.irfft(0.5j * row, n) @ weights for row in np.eye(len(x))]))


def test_batches():
    x, f = data("fft", (3, 4, 6)), lambda a, b: np.fft.irfft2(a + np.fft.fft(b))
    got = gc.jit(gc.vmap(f, (1, None)), target="numpy")(x, x[0, :3])
    to_rounding(got, f(x.swapaxes(0, 1), x[0, :3]))


@pytest.mark.parametrize("target", ["c", pytest.param("cuda", marks=[slow, pytest.mark.cuda])])
def test_named_sizes(target):
    def transforms(x):
        return [np.fft.irfft(np.fft.fft(x, 12), axis=1), np.fft.rfft(x, norm="ortho")]

    x = gc.input("x", ("rows", "n"))
    compiled = gc.compile([x], transforms(x), target=target)
    for shape in [(3, 1), (0, 5), (9, 4), (2, 17), (1, 1000)]:
        x = sample(shape)
        for got, want in zip(compiled(x), transforms(x), strict=True):
            to_rounding(got, want, shape)
    with pytest.raises(gc.ShapeError, match="at least 1"):
        compiled(np.ones((2, 0)))


@pytest.mark.parametrize("target", ["numpy", pytest.param("c", marks=slow)])
def test_a_gradient_at_a_named_length(target):
    x = gc.input("x", "n")
    n = x.shape[0]
    smooth = gc.fft.irfft(gc.fft.rfft(x) * np.exp(-gc.fft.rfftfreq(n)), n)
    others = [gc.fft.ifft(x), gc.fft.fftshift(gc.fft.fftfreq(n))]
    compiled = gc.compile([x], [gc.adjoint(smooth @ smooth, x), *others], target=target)
    for n in (1, 2, 9, 64):
        slope, inverse, frequencies = compiled(x := sample(n))
        same(slope, 2 * np.fft.irfft(np.fft.rfft(x) * np.exp(-2 * np.fft.rfftfreq(n)), n))
        to_rounding(inverse, np.fft.ifft(x))
        same(frequencies, np.fft.fftshift(np.fft.fftfreq(n)))


def test_a_sparse_jacobian_has_a_block_for_each_row():
    response = np.fft.rfft(taps := sample(6))
    jacobian = gc.sparse.jacobian(lambda x: np.fft.irfft(np.fft.rfft(x) * response))
    matrix = gc.jit(jacobian, target="numpy")(sample((40, 6)))
    assert matrix.nnz == 40 * 36
    same(matrix.toarray(), np.kron(np.eye(40), scipy.linalg.circulant(taps)))


def test_transforms_fuse_with_the_work_around_them():
    x = gc.input("x", (64, 128))
    product = gc.fft.irfft(gc.fft.rfft(np.sin(x)) ** 2) * x
    assert gc.compile([x], product).source.count("KERNEL kernel_") == 1


def test_pairs_and_reversals_are_moved_by_shuffles():
    def moves(z, x):
        return [z * z, z[0] + 1, x[::-1] + x, x[1::2] * 2, np.stack([x, -x], -1)]

    for dtype in (np.float32, np.float64):
        arrays = data("fft", (20, 67), dtype), sample(131, dtype)
        compiled = gc.jit(moves).compile(*arrays)
        assert all(x in compiled.source for x in ("load_reversed", "load_alternate", "store_pairs"))
        for got, want in zip(compiled(*arrays), moves(*arrays), strict=True):
            to_rounding(got, want)

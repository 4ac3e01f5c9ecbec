"""`qr`, `svd`, `lstsq`, `pinv` and `matrix_rank` where they are awkward: at extreme scales, at a
deficient rank and at repeated values. `test_every_function.py` has their ordinary derivatives."""

import tracemalloc

import mpmath as mp
import numpy as np
import pytest

import graphc as gc
from checks import MODES, like_numpy, same, sample, stacked
from standalone import STRICT, build_standalone, require

STACKS = [("forward",), ("reverse",), ("forward", "forward"), ("reverse", "forward", "reverse")]


def with_values(shape, values, seed=0):
    left, right = (np.linalg.qr(sample((n, len(values)), seed=seed + n))[0] for n in shape)
    return left * values @ right[::-1].T


def awkward(shape, dtype):
    """A batch. The signs of R are well determined in the first six, and the last two are bad."""
    noise, k, large = sample(shape), min(shape), 1e200 if dtype == np.float64 else 1e30
    plain = [noise, noise * large, noise / large, 0 * noise, np.eye(*shape), np.triu(noise)]
    spread = [with_values(shape, x) for x in (np.ones(k), np.logspace(0, -18, k))]
    deficient = [np.ones(shape), noise * np.tri(*shape, -1), noise * np.logspace(-30, 0, shape[1])]
    bad = [np.where(noise == noise.max(initial=-9), x, noise) for x in (np.nan, np.inf)]
    return np.array([*plain, *spread, *deficient, *bad], dtype)


def factors(a):
    return [
        *np.linalg.qr(a, "complete"),
        np.linalg.qr(a, "r"),
        *np.linalg.svd(a),
        np.linalg.svdvals(a),
    ]


def check_factors(a, results):
    want = factors(a[:-2])
    assert [(x.dtype, x.shape[1:]) for x in results] == [(x.dtype, x.shape[1:]) for x in want]
    q, r, only_r, u, s, vh, only_s = (x[:-2].astype(float) for x in results)
    k, size = s.shape[1], want[-1].max(1, initial=np.finfo(a.dtype).tiny)[:, None, None]

    def close(got, want, size=1):
        error = (got - want) / size
        same(error, np.zeros(error.shape), str(a.shape), atol=50 * np.finfo(a.dtype).eps)

    close(q @ r, a[:-2], size), close(u[..., :k] * s[:, None] @ vh[:, :k], a[:-2], size)
    close(r[:6], want[1][:6], size[:6]), close(only_r, np.triu(r[:, :k]), size)
    close(s, want[-1], size[:, 0]), close(only_s, want[-1], size[:, 0])
    for x in (q, u, vh):
        close(x.mT @ x, np.eye(x.shape[1]))
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    assert not k or all(np.isnan(x[-2:, ..., 0]).any(-1).all() for x in results)


def test_factors_of_awkward_matrices(target):
    doubles, singles = [(3, 3), (9, 7), (4, 0)], [(2, 3), (7, 8), (1, 1)]
    if target == "cuda":  # only what a block factorises, since the simulator is slow
        doubles, singles = [(7, 4)], [(4, 7)]
    batches = [awkward(x, np.float64) for x in doubles] + [awkward(x, np.float32) for x in singles]
    every = gc.jit(lambda batches: list(map(gc.vmap(factors), batches)), target=target)(batches)
    for a, results in zip(batches, every, strict=True):
        check_factors(a, results)


@pytest.mark.parametrize("has_lapack", [True, False])
def test_named_sizes(has_lapack, tmp_path):
    a = gc.input("a", ("b", "m", "n"))
    run = gc.compile([a], factors(a), "c" if has_lapack else "numpy")
    with pytest.raises(
        gc.ShapeError, match="m was taken to be no shorter than n, but m = 2, n = 3"
    ):
        run(np.ones((1, 2, 3)))
    if not has_lapack:
        sanitised = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        run = build_standalone(run, tmp_path, [*require("gcc"), *sanitised, *STRICT])
    for shape in [(0, 0), (3, 0), (1, 1), (2, 2), (17, 17), (70, 40), (50, 3)]:
        check_factors(batch := awkward(shape, np.float64), run(batch))


def test_float16(cpu_target):
    def f(a):
        r, s = np.linalg.qr(a, "r"), np.linalg.svd(a).S
        return r, s, np.linalg.eigvalsh(a[:2]), np.linalg.norm(a, 2), np.linalg.cond(a)

    a = sample((4, 2)).astype(np.float16)
    for got, want in zip(gc.jit(f, target=cpu_target)(a), f(a.astype(float)), strict=True):
        same(got, want.astype(np.float16), rtol=3e-3)


def test_least_squares_as_in_numpy(cpu_target):
    calls = ["lstsq(tall, b)", "lstsq(tall.T, b[:3, 0])", "lstsq(tall[:3], b[:3])"]
    calls += ["lstsq(tall[:0], b[:0])", "lstsq(tall[:, :0], b)", "lstsq(tall.T, b[:3], -1)"]
    texts = [f"np.linalg.{call}[{i}]" for call in calls for i in range(4)]
    calls = ["lstsq(low, b[:, 0])", "lstsq(tall, b, 0.4)", "lstsq(twins, twins[:, :1])"]
    texts += [f"np.linalg.{call}[{i}]" for call in calls for i in (0, 2)]
    calls = ["pinv(low)", "pinv(twins)", "pinv(tall.T, rtol=None)", "pinv(0 * tall)"]
    calls += ["pinv(np.stack([tall, tall]), [0.1, 0.4])", "pinv(tall[:3], hermitian=True)"]
    calls += ["svd(tall[:3], compute_uv=False, hermitian=True)", "qr(tall.astype(int))[0]"]
    calls += ["matrix_rank(low)", "matrix_rank(twins.T)", "matrix_rank(tall, 1.5)"]
    tall, low = with_values((8, 3), [3, 2, 1]), with_values((8, 5), [3, 2])
    twins = np.tile(sample((8, 2), np.float32), 2)
    texts += [f"np.linalg.{call}" for call in calls]
    like_numpy(cpu_target, texts, tall=tall, low=low, twins=twins, b=sample((8, 2)))


def test_residuals_are_nan_where_those_of_numpy_are_empty():
    a, b = gc.input("a", ("m", 2)), gc.input("b", ("m",))
    f = gc.compile([a, b], np.linalg.lstsq(a, b)[1], "numpy")
    same(f(np.eye(3, 2), np.arange(3.0)), [4.0])
    assert np.isnan([f(np.ones((3, 2)), np.arange(3.0)), f(np.eye(2), np.ones(2))]).all()
    with pytest.raises(gc.ShapeError, match="m was taken to be no shorter than 2"):
        gc.compile([a], np.linalg.pinv(a), "numpy")(np.ones((1, 2)))


def test_least_squares_do_not_square_the_condition_number():
    a, x = with_values((30, 5), np.logspace(0, -10, 5)), sample(5)
    same(gc.linalg.lstsq(a, a @ x)[0], x, atol=1e-5)
    slope = gc.grad(lambda t: gc.linalg.lstsq(a * t, a @ x)[0] @ x)(1.0)
    same(slope, -x @ x, rtol=1e-4)


def test_least_squares_whose_sides_differ_in_scale(cpu_target):
    a, b = sample((5, 3)), sample((5, 1))
    exponents = [(-110, 150), (110, -150), (-110, -250), (300, 300), (-300, -300), (307.5, 9)]
    for_a, for_b = 10.0 ** np.transpose(exponents)[..., None, None]
    x = gc.jit(lambda a, b: np.linalg.lstsq(a, b)[0], target=cpu_target)(a * for_a, b * for_b)
    same(x * (for_a / for_b), np.broadcast_to(np.linalg.lstsq(a, b)[0], x.shape))


@pytest.mark.parametrize(
    ("shape", "start", "modes"), [((20, 4), 100, STACKS[0]), ((20, 12), 0, STACKS[2])]
)
def test_derivatives_of_an_ill_conditioned_fit(shape, start, modes):
    (m, n), change = shape, sample(shape[0])
    x = start + np.linspace(0.1, 1, m)

    def exact(t):
        a = mp.matrix([[(x[i] + t * change[i]) ** j for j in range(n)] for i in range(m)])
        return mp.lu_solve(a.T * a, a.T * mp.matrix(np.sin(x)))[0]

    def fit(t):
        return np.linalg.lstsq(np.vander(x + t * change, n, increasing=True), np.sin(x))[0][0]

    with mp.workdps(50):
        want = float(mp.diff(exact, 0, len(modes)))
    same(stacked(fit, modes, gc.grad)(0.0), want, rtol=1e-3)


def check_series(f, exact, start, stacks=STACKS):
    """Along a line from `start`, against the same function of an mpmath matrix."""
    change = sample(start.shape, seed=7)
    with mp.workdps(30):
        line = mp.matrix(start.tolist()), mp.matrix(change.tolist())
        want = [float(x) for x in mp.diffs(lambda t: exact(line[0] + t * line[1]), 0, 3)]

    def derivatives(t):
        return [stacked(lambda t: f(start + t * change), modes, gc.grad)(t) for modes in stacks]

    got = gc.jit(derivatives, target="numpy")(0.0)
    same(got, [want[len(modes)] for modes in stacks], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("shape", [(5, 4), (4, 4), (4, 6)])
def test_a_simple_triple_is_smooth_though_others_repeat_or_vanish(shape):
    def corner(u, s, vh):
        return s[0] + u[1, 0] * vh[0, 2]

    start = with_values(shape, [3, 1, 1, 0])
    check_series(lambda a: corner(*np.linalg.svd(a)), lambda a: corner(*mp.svd_r(a)), start)


def test_null_vectors_are_smooth():
    """Those of a singular square matrix, of a wide one, and to first order of a tall one."""

    def null(svd):
        return lambda a: (vh := svd(a, full_matrices=True)[2])[2, 0] * vh[2, 1]

    for shape, stacks in [((3, 3), STACKS), ((2, 3), STACKS), ((5, 3), STACKS[:2])]:
        check_series(null(np.linalg.svd), null(mp.svd_r), with_values(shape, [2, 1]), stacks=stacks)


@pytest.mark.parametrize("mode", MODES)
def test_symmetric_functions_at_repeated_and_zero_values(mode):
    def squares(a):
        return np.sum(np.linalg.svd(a)[1] ** 2)

    for values in ([1, 1, 1], [2, 2, 0], [2, 1, 0], [0, 0, 0]):
        a = with_values((4, 3), values)
        same(gc.grad(squares, mode=mode)(a), 2 * a)
        hessian = gc.jacobian(gc.grad(squares), mode=mode)(a).reshape(12, 12)
        assert np.allclose(hessian, 2 * np.eye(12)) if all(values) else np.isnan(hessian).any()
    a = with_values((4, 3), [1, 1, 1])
    same(gc.grad(np.linalg.norm, mode=mode)(a, "nuc"), a)
    hessian = gc.jacobian(gc.grad(squares), mode=mode)(np.diag([2.0, 1, 0]))
    same(hessian.reshape(9, 9), 2 * np.eye(9))

    def rebuilt(a):
        u, s, vh = np.linalg.svd(a)
        return (u * s @ vh).ravel()

    same(gc.jacobian(rebuilt, mode=mode)(np.diag([2.0, 1, 0])).reshape(9, 9), np.eye(9))


@pytest.mark.parametrize("mode", MODES)
def test_what_has_no_derivative_is_nan_if_used_and_harmless_if_not(mode):
    def undefined(factorise, a):
        """For each column of the result."""
        columns = range(factorise(a).shape[1])
        slopes = [gc.grad(lambda a, j=j: factorise(a)[1, j], mode=mode)(a) for j in columns]
        return [int(np.isnan(x).any()) for x in slopes]

    a = sample((5, 3))
    assert undefined(lambda a: gc.linalg.qr(a, "complete").Q, np.triu(a)) == [0, 0, 0, 1, 1]
    assert undefined(lambda a: gc.linalg.svd(a).U, a * [1, 1, 0]) == [0, 0, 1, 1, 1]
    assert undefined(lambda a: gc.linalg.svd(a, False).U, with_values((5, 3), [2, 1])) == [0, 0, 1]
    assert undefined(lambda a: gc.linalg.svd(a).Vh.T, with_values((5, 3), [2, 2, 1])) == [1, 1, 0]
    assert undefined(lambda a: gc.linalg.qr(a).Q, a[:, [0, 0, 1]]) == [0, 1, 1]
    assert undefined(lambda a: gc.linalg.qr(a, "r").T[1:], a * [1, 1, 0]) == [0, 0, 1]
    batch = np.stack([a, a * np.nan])
    for f in (gc.linalg.pinv, gc.linalg.svdvals, lambda a: gc.linalg.qr(a).Q):
        slope = gc.grad(lambda a, f=f: np.sum(f(a)[0] ** 3), mode=mode)(batch)
        assert np.isfinite(slope[0]).all() and not slope[1].any()


@pytest.mark.parametrize("start", [sample((3, 2)), sample((3, 5)), with_values((3, 3), [2, 1])])
def test_every_column_of_a_square_q_is_smooth(start):
    def score(q, r):
        return q[0, 2] * q[1, 2] + q[1, 0] * r[0, 1] + q[2, 1] * r[1, 1]

    def exact(a):
        return score(*mp.qr(a[:, :3]))

    check_series(lambda a: score(*np.linalg.qr(a, "complete")), exact, start)


def test_a_basis_of_the_null_space_is_smooth():
    def entries(q, _):
        return q[0, 3] + q[3, 2] * q[4, 4]

    def exact(a):
        return (a.T * (a * a.T) ** -1 * a)[1, 3]

    def projection(a):
        null = np.linalg.svd(a)[2][2:]
        return -null[:, 1] @ null[:, 3]

    a = sample((5, 2))
    check_series(lambda a: entries(*np.linalg.qr(a, "complete")), lambda a: entries(*mp.qr(a)), a)
    check_series(projection, exact, a.T, STACKS[:3])


@pytest.mark.parametrize(
    ("shape", "values"), [((3, 3), [1, 1, 1]), ((5, 4), [2, 2, 0.5, 0.5]), ((3, 4), [2, 2, 0])]
)
def test_the_pseudo_inverse_is_smooth_at_repeated_and_dropped_values(shape, values):
    b, rank = sample(shape[0]), np.sum(np.array(values) > 0.6)

    def f(a):
        return np.linalg.pinv(a, 0.3)[1, 2] + np.linalg.lstsq(a, b, 0.3)[0][0]

    def exact(a):
        u, s, vh = mp.svd_r(a)
        inverse = vh[:rank, :].T * mp.diag([1 / x for x in s[:rank]]) * u[:, :rank].T
        return inverse[1, 2] + (inverse * mp.matrix(b))[0]

    check_series(f, exact, with_values(shape, values))


@pytest.mark.parametrize(
    ("shape", "values"), [((3, 3), [1, 1, 1]), ((5, 3), [1 + 1e-9, 1, 1]), ((2, 4), [2, 2])]
)
def test_polar_factors_are_smooth_at_repeated_values(shape, values):
    def score(u, p):
        return u[1, 2] + p[0, 1]

    def exact(a):
        u, s, vh = mp.svd_r(a)
        return score(u * vh, vh.T * mp.diag(s) * vh)

    check_series(lambda a: score(*gc.linalg.polar(a)), exact, with_values(shape, values))


@pytest.mark.parametrize("mode", MODES)
def test_polar_factors_of_singular_matrices(mode):
    slope = gc.grad(lambda a: gc.linalg.polar(a)[0][0, 1], mode=mode)
    same(slope(np.diag([2.0, 1, 0])), (np.diag([1, 0], 1) - np.diag([1, 0], -1)) / 3)
    assert np.isnan(slope(with_values((3, 3), [1]))).any()
    assert np.isnan(slope(with_values((4, 3), [2, 1]))).any()


def test_derivatives_at_any_scale():
    a, change = sample((4, 3)), sample((4, 3), seed=1)

    def f(xp, a, scale):
        u, _, vh = xp.linalg.svd(a * scale, False)
        return (u @ vh + xp.linalg.qr(a * scale).Q + xp.linalg.pinv(a * scale).T * scale)[1, 2]

    want = (f(np, a + 1e-6 * change, 1) - f(np, a - 1e-6 * change, 1)) / 2e-6
    for scale in (1e-200, 1e200):
        got = gc.grad(lambda t, scale=scale: f(gc, a + t * change, scale), mode="forward")(0.0)
        same(got, want, rtol=1e-7)


def test_a_tall_matrix_takes_linear_memory():
    def f(a):
        _, s, vh = np.linalg.svd(a)
        fit = np.linalg.lstsq(a, a[:, 0] ** 2)[0]
        return np.linalg.cond(a) + s @ vh[:, 0] ** 2 + fit[1] + np.linalg.pinv(a)[0, 0]

    a = sample((3000, 3))
    second = gc.jit(lambda a: gc.jvp(gc.grad(f), (a,), (a * a,)), target="numpy").compile(a)
    tracemalloc.start()
    try:
        second(a)
        assert tracemalloc.get_traced_memory()[1] < 200 * a.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (gc.OptionError, "qr: expected mode", lambda a: np.linalg.qr(a, "raw")),
        (gc.ShapeError, "svd: expected matrices", lambda a: np.linalg.svd(a[0])),
        (gc.ShapeError, "svd: expected square", lambda a: np.linalg.svd(a, hermitian=True)),
        (gc.ShapeError, "lstsq: .* right side of 4 rows", lambda a: np.linalg.lstsq(a, a[0])),
        (gc.OptionError, "polar: expected side", lambda a: gc.linalg.polar(a, "up")),
        (gc.OptionError, "pinv: .* got both", lambda a: np.linalg.pinv(a, 0.1, rtol=0.1)),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call(gc.input("a", (4, 3)))

"""Complex numbers: branch cuts against NumPy, derivatives against mpmath and closed forms, and
every transform. `arrays/test_every_function.py` takes them through the rest of the library."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.linalg
import sympy

import graphc as gc
import graphc_runtime
from checks import like_numpy, same, sample

# fmt: off
FUNCTIONS = {
    "exp": mpmath.exp, "exp2": lambda z: 2**z, "expm1": mpmath.expm1, "log": mpmath.log,
    "log2": lambda z: mpmath.log(z, 2), "log10": mpmath.log10, "log1p": mpmath.log1p,
    "sqrt": mpmath.sqrt, "sin": mpmath.sin, "cos": mpmath.cos, "tan": mpmath.tan,
    "sinh": mpmath.sinh, "cosh": mpmath.cosh, "tanh": mpmath.tanh, "arcsin": mpmath.asin,
    "arccos": mpmath.acos, "arctan": mpmath.atan, "arcsinh": mpmath.asinh, "arccosh": mpmath.acosh,
    "arctanh": mpmath.atanh, "reciprocal": lambda z: 1 / z, "square": lambda z: z * z,
}
# fmt: on
Z, W = sample(4, complex), sample((4, 4), complex, seed=1)


def grid(*sizes, dtype=complex):
    """Every pair of these parts, with both signs, zeros included."""
    parts = [sign * size for size in (0.0, *sizes) for sign in (1, -1)]
    return np.array([complex(x, y) for x in parts for y in parts], dtype)


def test_both_sides_of_every_branch_cut(target):
    z = grid(1e-9, 0.3, 0.999, 1.5, 7.0, 40.0)[
        np.r_[2:14, 16:196]
    ]  # without zero, the poles' place
    more = [lambda z: z**0.3, lambda z: z ** (1 - 2j), lambda z: 2.0**z, np.angle, np.sign, abs]
    more += [lambda z: np.sqrt(-1 * z), lambda z: np.log(z.conj() / 2), lambda z: z**-3]
    functions = [getattr(np, name) for name in FUNCTIONS if name != "log1p"] + more
    results = gc.jit(lambda z: [f(z) for f in functions], target)(z)
    for place, (f, got) in enumerate(zip(functions, results, strict=True)):
        same(got, f(z), f"{place}: {f.__name__}", rtol=1e-13, atol=0)


def test_log1p_keeps_the_digits_that_numpy_loses():
    z = np.array([1e-9 + 2e-9j, -0.3 + 0.1j, complex(-3, 0.0), complex(-3, -0.0)])
    same(gc.log1p(z), [*(complex(mpmath.log1p(x)) for x in z[:3]), np.log1p(z[3])], rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_poles_and_extreme_sizes(dtype):
    limits = np.finfo(dtype)
    z = grid(limits.tiny, 1.0, limits.max / 4, dtype=dtype)
    for name in ("sqrt", "log", "arcsin", "arccos", "arccosh", "arcsinh", "arctanh", "absolute"):
        with np.errstate(all="ignore"):
            same(getattr(gc, name)(z), getattr(np, name)(z), name, atol=10 * limits.tiny)
    with np.errstate(all="ignore"):
        same(gc.divide(z[:, None], z), z[:, None] / z, atol=10 * limits.tiny)
        edges = np.array([np.inf, -np.inf, complex(1, np.inf), complex(np.nan, 0), 0], dtype)
        for name in ("sqrt", "log", "isinf", "isnan", "isfinite"):
            same(getattr(gc, name)(edges), getattr(np, name)(edges), name)
        same(gc.exp(edges[:2]), np.exp(edges[:2]))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_off_and_on_the_axes(name):
    """On a cut they are those of the side that the zero's sign chooses."""
    points = [0.4 - 0.7j, 0.5 + 0j, complex(-2, 0.0), complex(2, -0.0), complex(-0.0, 1.5)]
    direction = 0.6 - 0.8j

    def series(z):
        return gc.taylor(getattr(np, name), z, np.full(len(points), direction), 3)

    got = np.array(series(np.array(points))).T
    with mpmath.workdps(60):
        for z, row in zip(points, got, strict=True):
            near = z + mpmath.mpc(*(np.copysign(1e-25, x) for x in (z.real, z.imag)))
            want = [mpmath.diff(FUNCTIONS[name], near, k, h=1e-35) * direction**k for k in range(4)]
            same(row, np.array(want, complex), str(z), atol=1e-14)


def test_a_discarded_pole_adds_nothing():
    slope = gc.grad(lambda z: np.where(z == 0, 0, np.log(z) + 1 / z).real.sum())
    z = np.array([0, 1 + 2j])
    same(slope(z), [0, np.conj(1 / z[1] - 1 / z[1] ** 2)])


def test_promotion_views_and_writes(cpu_target):
    def written(z, x):
        y = z.copy()
        y.real += x
        y.imag[1:] = 3
        y[[0, 0]] *= 1j
        np.add.at(y, [1, 1], x[0])
        y[x > 0] = 2j
        y.imag = y.real
        return y

    x = sample(4)
    same(gc.jit(written, cpu_target)(Z, x), written(Z, x))
    texts = [
        "f * 1j",
        "f + z",
        "k * 2j",
        "c * 2.5",
        "c * x",
        "z[k]",
        "z @ x",
        "x @ w @ z",
        "z.real",
    ]
    texts += ["z.astype(bool)", "x.astype(np.complex64)", "z > x", "np.where(x > 0, z, 1)", "z**k"]
    data = {"z": Z, "w": W, "x": x, "f": x.astype("f4"), "c": Z.astype("c8"), "k": np.arange(4)}
    like_numpy(cpu_target, texts, dict.fromkeys("zxfck", ("n",)) | {"w": ("n", "n")}, **data)


def test_arguments_with_short_and_empty_axes():
    for shape in [(1,), (1, 3), (2, 1, 1), (0,), (3, 0)]:
        z = sample(shape, complex)
        same(gc.jit(np.conj, "numpy")(z), z.conj())


def test_python_numbers_are_weak():
    f = gc.jit(lambda a, x: a * x)
    for a in (2j, 3j, np.complex128(1j)):
        same(f(a, np.ones(2, "f4")), a * np.ones(2, "f4"))


def test_nothing_drops_an_imaginary_part():
    def assigned(z):
        y = gc.zeros(4)
        y[0] = z[0]
        return y

    for f in (
        assigned,
        lambda z: z.astype(float),
        gc.special.erf,
        np.floor,
        gc.nn.relu,
        gc.nn.softplus,
    ):
        with pytest.raises(gc.DTypeError):
            gc.jit(f)(Z)
    with pytest.raises(gc.DTypeError, match="expected a real result"):
        gc.grad(np.sum)(Z)
    with pytest.raises(gc.DTypeError, match="tangents"):
        gc.jvp(np.sin, (1.0,), (1j,))
    with pytest.raises(gc.DTypeError, match="cannot be cast"):
        gc.jit(np.sin).compile(np.ones(4))(Z)


def test_gradients_and_their_products(cpu_target):
    def loss(z):
        return np.sum(abs(W @ z) ** 2)

    def every(z, v):
        pullback = gc.vjp(lambda z: W @ z, z)[1]
        slope = gc.jvp(lambda z: W @ z.conj(), (z,), (v,))[1]
        return gc.grad(loss)(z), gc.hvp(loss)(z, v), gc.laplacian(loss)(z), pullback(v)[0], slope

    v, gram = Z[::-1], W.conj().T @ W
    wanted = 2 * gram @ Z, 2 * gram @ v, 4 * gram.trace().real, W.conj().T @ v, W @ v.conj()
    for got, want in zip(gc.jit(every, cpu_target)(Z, v), wanted, strict=True):
        same(got, want)
    same(gc.grad(lambda z: abs(z) ** 2)(1 + 2j), 2 + 4j)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobians(mode):
    x = Z.real
    same(gc.jacobian(lambda x: np.exp(1j * x), mode=mode)(x), np.diag(1j * np.exp(1j * x)))
    same(gc.jacobian(abs, mode=mode)(Z), np.diag(Z / abs(Z)))
    same(gc.jacobian(lambda z: W @ z**2, mode=mode, holomorphic=True)(Z), 2 * W * Z)
    same(gc.hessian(lambda z: z @ W @ z, holomorphic=True)(Z), W + W.T)
    same(gc.hessian(lambda x: x @ W @ x)(x), W + W.T)
    for derivative in (gc.jacobian(np.conj), gc.hessian(np.linalg.norm)):
        with pytest.raises(gc.DTypeError, match="holomorphic=True"):
            derivative(Z)


def test_loops_branches_and_batches(target):
    def orbit(c):
        def step(z, k):
            z = gc.cond(k % 2 == 0, lambda: z * z + c, lambda: 0.5j)
            return z, gc.checkpoint(np.sin)(z)

        last, each = gc.scan(step, 0.1, np.arange(5))
        last = gc.while_loop(lambda z: abs(z) < 50, lambda z: 2j * z, last)
        return last + gc.fori_loop(0, 5, lambda i, total: total + each[i], 0)

    def closed_form(c, xp=np):
        z = c - 0.25
        turns = np.ceil(np.log2(50 / abs(z)))
        return z * (2j) ** turns + np.sin(c + 0.01) + 2 * np.sin(0.5j) + 2 * np.sin(z), turns

    value, turns = closed_form(Z)
    slope = (2j) ** turns + np.cos(Z + 0.01) + 2 * np.cos(Z - 0.25)
    got = gc.jit(gc.vmap(lambda c: (orbit(c), gc.grad(lambda c: orbit(c).real)(c))), target)(Z)
    same(got[0], value)
    same(got[1], slope.conj())


def test_python_loops_roll():
    def filtered(x, pole):
        y = gc.zeros(len(x), complex)
        for i in range(1, len(x)):
            y[i] = pole * y[i - 1] + x[i]
        return y

    x, compiled = sample(400), gc.jit(filtered).compile(np.zeros(400), 1j)
    same(compiled(x, 0.9j), filtered(x, 0.9j))
    assert compiled.stats.nodes < 200


def test_custom_rules():
    @gc.custom_jvp
    def forward(z):
        return z * z

    @gc.custom_vjp
    def backward(z):
        return z * z

    forward.defjvp(lambda z, t: (forward(z[0]), 3j * z[0] * t[0]))
    backward.defvjp(lambda z: (z * z, z), lambda z, seed: (np.conj(3j * z) * seed,))
    for f in (forward, backward):
        same(gc.grad(lambda z, f=f: f(z).real.sum())(Z), np.conj(3j * Z))
        same(gc.jvp(f, (Z,), (W[0],))[1], 3j * Z * W[0])


def test_solvers():
    hermitian = W @ W.conj().T + np.eye(4)
    same(gc.solvers.cg(lambda x: hermitian @ x, Z), np.linalg.solve(hermitian, Z), rtol=1e-6)
    same(gc.solvers.gmres(lambda x: W @ x, Z), np.linalg.solve(W, Z), rtol=1e-6)
    root = gc.jacobian(lambda c: gc.solvers.root(lambda z: z * z - c, 1 + 1j), holomorphic=True)
    same(root(-3 + 4j), 0.5 / (1 + 2j), rtol=1e-7)
    times, options = np.array([0, 0.1]), {"rtol": 1e-9, "atol": np.full(4, 1e-10)}
    state = gc.solvers.odeint(lambda t, y: -1j * hermitian @ y, Z, times, **options)
    same(state[1], scipy.linalg.expm(-0.1j * hermitian) @ Z, rtol=1e-7)


def test_graphs_built_by_hand(tmp_path):
    z, a = gc.input("z", "n", complex), gc.variable(np.complex128(2j))
    loss = np.sum(abs(a * z) ** 2)
    outputs = [*gc.adjoint(loss, [z, a]), gc.tangent(z * z, z, 1j * z), z]
    compiled = gc.compile([z], outputs)
    assert "z: complex128[n]" in repr(compiled) and "Kernel 0" in compiled.explain()
    compiled.save(tmp_path / "f.gc")
    wanted = 8 * Z, 4j * np.sum(abs(Z) ** 2), 2j * Z * Z, Z
    for f in (compiled, compiled, graphc_runtime.load(tmp_path / "f.gc")):
        for got, want in zip(f(Z), wanted, strict=True):
            same(got, want)
    compiled.export(tmp_path, "f")
    assert "double[n][2]" in (tmp_path / "f.h").read_text()


def test_updates_in_place_and_printing(capfd):
    @gc.jit
    def turn(z):
        z[1:] *= gc.debug_print("by", 1j + 0 * z[0])

    z = Z.copy()
    turn(z)
    same(z, Z * [1, 1j, 1j, 1j])
    assert "by.imag: 1" in capfd.readouterr().out


def test_order_is_by_real_and_then_imaginary_parts():
    z = np.array([complex(*pair) for pair in itertools.product([1, np.nan, -1], [2, np.nan, 0])])
    same(gc.argsort(z), np.argsort(z, kind="stable"))
    for name in ("max", "min", "argmax", "argmin"):
        same(getattr(gc, name)(z[[0, 2, 6, 8]]), getattr(np, name)(z[[0, 2, 6, 8]]))


def test_optimisers():
    def misfit(z):
        return W @ z - Z

    def loss(z):
        return np.sum(abs(misfit(z)) ** 2)

    start, best = np.zeros(4, complex), np.linalg.solve(W, Z)
    same(gc.optim.minimize(loss, start).params, best, rtol=1e-4)
    same(gc.optim.least_squares(misfit, start).params, best, rtol=1e-7)
    adam = gc.optim.Adam(0.1)
    first, _ = adam.update(start, Z, adam.init(start))
    same(first, -0.1 * (np.sign(Z.real) + 1j * np.sign(Z.imag)), rtol=1e-6)


def test_formulas():
    x = sympy.Symbol("x")
    f = gc.from_sympy([x], sympy.exp(sympy.I * x) * sympy.cbrt(-1))
    same(f(0.3), np.exp(0.3j) * (-1 + 0j) ** (1 / 3))
    assert gc.to_sympy(gc.input("x") * 2j + 3) == 3 + 2 * sympy.I * x
    for piecewise in (np.sqrt(gc.input("x") + 1j), gc.special.j0(gc.input("x"))):
        with pytest.raises(gc.UnsupportedError, match="cannot write"):
            gc.to_sympy(piecewise)


def test_chunks():
    rows = pytest.importorskip("dask.array").from_array(W, chunks=(3, 4))
    from graphc.chunks import map_rows, sum_rows

    same(sum_rows(lambda w, z: np.sum(w @ z), target="numpy")(rows, Z), np.sum(W @ Z))
    same(map_rows(lambda w: w * 1j, target="numpy")(rows).compute(), W * 1j)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_custom_solve_takes_the_plain_transpose(symmetric):
    a = W + W.T if symmetric else W

    def f(b):
        solves = [lambda _, y, m=m: np.linalg.solve(m, y) for m in (a, a.T)]
        solves = solves[:1] if symmetric else solves
        return gc.custom_linear_solve(lambda v: a @ v, b + 0j, *solves, symmetric=symmetric).imag

    same(gc.jacobian(f, mode="reverse")(np.ones(4)), np.linalg.inv(a).imag)


def test_a_propagator_at_repeated_eigenvalues():
    def f(a):
        w, v = np.linalg.eigh((a + a.T) / 2)
        entry = ((v * np.exp(1j * w)) @ v.T)[0, 1]
        return np.stack([entry.real, entry.imag])

    same(gc.jacobian(f, mode="reverse")(np.eye(2))[:, 0, 1], np.array([-np.sin(1), np.cos(1)]) / 2)


def test_a_hermitian_matrix_has_a_real_diagonal():
    def f(a):
        return scipy.linalg.solve(a, Z, assume_a="her")

    same(gc.jit(f, target="numpy")(W), f(W))


def test_real_leaves_beside_complex_ones_unravel():
    flat, unravel = gc.ravel_tree([1j, np.ones(2)])
    for found in (unravel(flat), gc.jit(unravel, target="numpy")(flat)):
        same(found[1], np.ones(2))


def test_sparse_derivatives_refuse_complex_numbers():
    for f, x in [(lambda t: np.exp(1j * t), np.ones(2)), (abs, Z)]:
        with pytest.raises(gc.DTypeError, match="real"):
            gc.sparse.jacobian(f)(x)

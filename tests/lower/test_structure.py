"""What fuses, what is stored, and how large the source is."""

import numpy as np
import pytest

import graphc as gc
from graphc.loops import program
from networks import heat_loss, network, parameters


def tiled_kernels(compiled, rows):
    return [kernel for kernel in compiled._target.program.kernels if kernel.rows == rows]


def broadcast_gradient(rows, columns):
    def f(x, scale, shift):
        return gc.sum(gc.nn.log_sigmoid(x * scale + shift) ** 2)

    shapes = [(rows, columns), (columns,), (rows, 1)]
    examples = [gc.input("x", shape, np.float32) for shape in shapes]
    return gc.jit(gc.value_and_grad(f, argnums=(0, 1, 2))).compile(*examples)


def test_a_broadcast_and_its_three_adjoints_are_one_pass():
    compiled = broadcast_gradient(4096, 512)
    (kernel,) = compiled._target.program.kernels
    every = [each for stage in kernel.stages for each in program.statements(stage.body)]
    reads = [a for each in every for a in program.accesses(each) if a.buffer.name == "x"]
    assert len(reads) == 1
    assert compiled._target.program.temporary_bytes == 0
    assert kernel.scratch_bytes + kernel.partial_bytes < 16 * 512 * 4


def test_source_does_not_grow_with_the_data():
    small, large = (broadcast_gradient(*shape).source for shape in [(1000, 500), (10**6, 50_000)])
    assert large.count("\n") <= 1.05 * small.count("\n")
    examples = [(parameters([2, 20, 20, 1]), gc.input("x", (n, 2))) for n in (10**4, 10**7)]
    small, large = (gc.jit(gc.grad(heat_loss)).compile(*x).source for x in examples)
    assert large.count("\n") == small.count("\n")


def test_three_derivatives_are_one_kernel():
    x = gc.input("x", "n")
    derivatives = [gc.nn.softplus(x) ** 2]
    for _ in range(3):
        derivatives.append(gc.adjoint(gc.sum(derivatives[-1]), x))
    assert gc.compile([x], derivatives).stats.kernels == 1


def test_a_stencil_stores_nothing():
    def energy(u):
        return gc.sum((u[1:, 1:] - u[:-1, 1:]) ** 2) + gc.sum((u[1:, 1:] - u[1:, :-1]) ** 2)

    compiled = gc.jit(gc.grad(energy)).compile(gc.input("u", (500, 400)))
    assert (compiled.stats.kernels, compiled.stats.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("rows", [10**6, "n"])
@pytest.mark.parametrize("width", [20, 100])
def test_a_loss_of_derivatives_and_its_gradient_are_one_region(rows, width):
    points = gc.input("points", (rows, 2))
    compiled = gc.jit(gc.value_and_grad(heat_loss)).compile(
        parameters([2, width, width, width, 1]), points
    )
    (kernel,) = tiled_kernels(compiled, points._node.shape[0])
    assert kernel.scratch_bytes < 2e6
    assert compiled._target.program.temporary_bytes < 1e6


def test_a_region_is_found_when_the_batch_axis_is_last():
    def loss(w, v, x):
        return gc.sum(gc.grad(lambda x: gc.sum(v @ gc.tanh(w @ x)))(x) ** 2)

    examples = np.ones((24, 10)), np.ones((12, 24)), gc.input("x", (10, 100_000))
    compiled = gc.jit(gc.grad(loss, argnums=(0, 1))).compile(*examples)
    assert len(tiled_kernels(compiled, 100_000)) == 1
    assert compiled._target.program.temporary_bytes < 1e5


def test_products_that_share_a_weight_are_one_call():
    compiled = gc.jit(heat_loss).compile(parameters([2, 20, 20, 1]), gc.input("x", (1000, 2)))
    (kernel,) = tiled_kernels(compiled, 1000)
    (call,) = [
        x
        for stage in kernel.stages
        for x in stage.body
        if isinstance(x, program.RoutineCall) and "m" in x.arguments
    ]
    assert call.arguments["outputs"] == 4  # u, u_t, u_x and u_xx


def test_a_small_hessian_is_unrolled_and_symmetric():
    def energy(x):
        return gc.log(x[0] * x[1] * x[2] + x[3] * x[4] * x[5]) + gc.sum(x[:3] * x[3:]) ** 3

    compiled = gc.jit(gc.vmap(gc.hessian(energy))).compile(gc.input("x", ("n", 6)))
    (kernel,) = compiled._target.program.kernels
    _, stage, _ = kernel.stages
    stores = [x for x in program.statements(stage.body) if isinstance(x, program.Store)]
    assert (len(stores), len({store.value for store in stores})) == (36, 21)
    assert "select" not in compiled.source.partition("The program -")[2]


def test_unrolling_stays_within_its_budget():
    params = parameters([30, 30, 30, 1])
    f = gc.vmap(gc.hessian(lambda x: network(params, x * x[::-1])[0]))
    assert gc.jit(f).compile(gc.input("x", ("n", 30))).source.count("\n") < 5000


def test_all_pairs_are_never_stored():
    def energy(x):
        return gc.sum(1 / gc.sqrt(1 + gc.sum((x[:, None] - x[None]) ** 2, -1)))

    compiled = gc.jit(gc.grad(energy)).compile(gc.input("x", (5000, 3)))
    assert compiled._target.program.temporary_bytes < 100 * 5000


def test_buffers_are_reused_between_kernels():
    def smooth(x):
        for _ in range(10):
            x = gc.tanh(x - gc.mean(x))
        return x

    compiled = gc.jit(smooth).compile(gc.input("x", 10**5))
    assert compiled._target.program.temporary_bytes < 3 * 8 * 10**5


def test_the_source_bears_the_users_names():
    source = gc.jit(lambda mass, speed: mass * speed**2).compile(np.ones(99), np.ones(99)).source
    assert "const double *mass = " in source
    assert "/* Computes result: float64[99]" in source


def test_a_narrow_mask_is_transposed_like_the_data():
    def loss(w, x, mask):
        return gc.sum(gc.where(mask, gc.tanh(gc.tanh(x @ w) @ w.T) ** 2, 0))

    x, mask = gc.input("x", (10_000, 4), np.float32), gc.input("mask", (10_000, 4), bool)
    source = gc.jit(gc.grad(loss)).compile(np.ones((4, 32), np.float32), x, mask).source
    kernels = source[source.index("KERNEL kernel_0") :]
    assert "mask_tile" in kernels
    assert "strided" not in kernels


@pytest.mark.parametrize(
    "f", [lambda x, m: m.any(1), lambda x, m: m.mean(1), lambda x, m: m & (x > 0)]
)
def test_booleans_that_mask_no_floats_are_not_transposed(f):
    x, m = gc.input("x", (10_000, 8), np.float32), gc.input("m", (10_000, 8), bool)
    assert "copy_matrix_b8v" not in gc.jit(f).compile(x, m).source

"""The nested derivatives that graphc exists for. Each one broke a widely used system.

Expected values are closed forms.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as gc

MODES = [(inner, outer) for inner in ("forward", "reverse") for outer in ("forward", "reverse")]
RNG = np.random.default_rng(0)
WEIGHT, BIAS = RNG.normal(size=(3, 1)), RNG.normal(size=1)


@pytest.fixture
def jit(target):
    return lambda f: gc.jit(f, target=target)


def close(got, want):
    assert np.shape(got) == np.shape(want)
    assert_allclose(np.asarray(got), want, rtol=1e-11, atol=1e-13, equal_nan=False)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_sigmoid_derivatives(z):
    """The first three derivatives of log_sigmoid(z) ** 2."""
    f, s = np.log(sigmoid(z)), sigmoid(-z)
    f1, f2, f3 = s, -s * (1 - s), s * (1 - s) * (1 - 2 * s)
    return 2 * f * f1, 2 * (f1**2 + f * f2), 2 * (3 * f1 * f2 + f * f3)


def test_core_adjoint_graphs_repeat(target):
    x = gc.input("x", ("n",))
    y, derivatives = gc.nn.log_sigmoid(x + 0.1) ** 2, []
    for _ in range(3):
        y = gc.adjoint(gc.sum(y), x)
        derivatives.append(y)
    f = gc.compile([x], derivatives, target=target)
    for n in (5, 1003):
        points = np.linspace(-3, 3, n)
        for got, want in zip(f(points), log_sigmoid_derivatives(points + 0.1), strict=True):
            close(got, want)


@pytest.mark.parametrize(("inner", "outer"), MODES)
def test_core_hessian_of_a_layer_held_in_globals(jit, inner, outer):
    x = np.array([0.3, 0.5, 0.9])

    def hessian(activation):
        gradient = gc.grad(lambda x: gc.sum(activation(x @ WEIGHT + BIAS)), mode=inner)
        return jit(gc.jacobian(gradient, mode=outer))(x)

    y = np.tanh(x @ WEIGHT + BIAS)
    close(hessian(gc.tanh), -2 * y * (1 - y**2) * WEIGHT @ WEIGHT.T)
    close(hessian(lambda z: z), np.zeros((3, 3)))


@pytest.mark.parametrize(("inner", "outer"), MODES)
def test_core_hessian_through_broadcast_activations(jit, inner, outer):
    x = np.array([-0.9, -0.2, 0.1, 0.3, 1.2])

    def hessian(activation):
        gradient = gc.grad(lambda x: gc.sum(activation(x + 0.1) ** 2), mode=inner)
        return jit(gc.jacobian(gradient, mode=outer))(x)

    close(hessian(gc.nn.relu), np.diag(2.0 * (x + 0.1 > 0)))
    close(hessian(gc.nn.log_sigmoid), np.diag(log_sigmoid_derivatives(x + 0.1)[1]))


def test_core_jacobian_inside_a_gradient(jit):
    def f(x, bias):
        return gc.sum(gc.jacobian(lambda x: x**3)(x) @ x + bias)

    x = np.array([0.2, 0.6, 0.1])
    for_x, for_bias = jit(gc.grad(f, argnums=(0, 1)))(x, np.zeros(3))
    close(for_x, 9 * x**2)
    close(for_bias, np.ones(3))


def test_core_reshaped_booleans_carry_no_derivative(jit):
    flags, w = RNG.random(12) < 0.5, RNG.normal(size=(4, 3)).astype(np.float32)
    got = jit(gc.grad(lambda w, flags: gc.sum(w @ flags.reshape(3, 4))))(w, flags)
    assert got.dtype == np.float32
    close(got, np.tile(flags.reshape(3, 4).sum(axis=1), (4, 1)))


@pytest.mark.parametrize(("inner", "outer"), MODES)
def test_models_hessian_of_components(jit, inner, outer):
    p = gc.Components(a=np.array([1.0, 2.0]), b=np.array([3.0, 4.0]))
    gradient = jit(gc.grad(lambda p: gc.sum(p.a)))(p)
    close(gradient.a, np.ones(2))
    close(gradient.b, np.zeros(2))
    close(np.asarray(jit(gc.hessian(lambda p: gc.sum(p.a)))(p)), np.zeros((4, 4)))

    h = jit(gc.jacobian(gc.grad(lambda p: gc.sum(p.a**2 * p.b), mode=inner), mode=outer))(p)
    close(h["a", "a"], np.diag(2 * p.b))
    close(h["a", "b"], np.diag(2 * p.a))
    close(np.asarray(h)[2:], np.hstack([np.diag(2 * p.a), np.zeros((2, 2))]))


def test_models_embedding_of_labels_and_of_one_hot_rows(jit):
    labels, model = np.array([[0, 1], [1, 1]]), gc.nn.Embedding(2, 3)
    params = model.init(np.random.default_rng(1))
    want = 2 * np.array([[1], [3]]) * params["weight"]
    gradient = jit(gc.grad(lambda params, x: gc.sum(model(params, x) ** 2)))
    close(gradient(params, labels)["weight"], want)
    close(gradient(params, gc.nn.one_hot(labels, 2).astype(bool))["weight"], want)


def test_models_training_step_on_a_loss_that_holds_a_gradient(jit):
    model = gc.nn.Chain(gc.nn.Dense(1, 8, gc.nn.sigmoid), gc.nn.Dense(8, 1))
    params, x = model.init(np.random.default_rng(2)), RNG.normal(size=(16, 1))
    opt = gc.optim.Adam(0.01)

    def loss(params, x):
        slope = gc.grad(lambda s: gc.sum(model(params, s)))(x)
        return gc.sum(slope + model(params, x) ** 2 / 2)

    def by_hand(w):
        """The loss as an analytic function of the first weight, for a complex step."""
        h, last = sigmoid(x @ w + params[0]["bias"]), params[1]
        y = h @ last["weight"] + last["bias"]
        return np.sum((h * (1 - h) * w) @ last["weight"] + y**2 / 2)

    @jit
    def step(params, state, x):
        value, grads = gc.value_and_grad(loss)(params, x)
        return value, grads, *opt.update(params, grads, state)

    value, grads, after, _ = step(params, opt.init(params), x)
    w = params[0]["weight"]
    close(value, by_hand(w))
    close(grads[0]["weight"][0], [by_hand(w + 1e-30j * e).imag * 1e30 for e in np.eye(8)])
    assert_allclose(after[0]["weight"] - w, -0.01 * np.sign(grads[0]["weight"]), rtol=1e-3)

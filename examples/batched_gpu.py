"""A batch of gradients on the GPU, then a training loop that never leaves it.

Without a GPU, this shows what was generated and says why it cannot run.
"""

import numpy as np

import graphc as gc

WEIGHTS = np.array([1.5, -2.0, 0.5], np.float32)


def energy(point):
    return np.sum(np.sin(point) ** 2)


def loss(weights, x, y):
    return np.mean((np.tanh(x @ weights) - y) ** 2)


def descend(weights, x, y):
    value, gradient = gc.value_and_grad(loss)(weights, x, y)
    return weights - 2 * gradient, value


def evaluate_a_batch(gradients, x):
    """NumPy arguments give NumPy results."""
    np.testing.assert_allclose(gradients(x), np.sin(2 * x), atol=1e-6)
    print(f"{len(x)} gradients agree with sin(2x)")


def train(x, y):
    """Device arguments give device results, so nothing is copied until `get`."""
    step = gc.jit(descend, target="cuda")
    weights = gc.to_device(np.zeros_like(WEIGHTS))
    for _ in range(200):
        weights, value = step(weights, x, y)
    print(f"loss {float(value):.1e}, weights {weights.get().round(2)}, in a {weights}")
    np.testing.assert_allclose(weights.get(), WEIGHTS, atol=0.05)


def main():
    points = gc.input("points", ("n", 3), np.float32)
    gradients = gc.compile([points], gc.vmap(gc.grad(energy))(points), target="cuda")
    print(gradients.explain())
    x = np.random.default_rng(0).uniform(-1, 1, (500, 3)).astype(np.float32)
    try:
        on_device = gc.to_device(x)
    except gc.DeviceError as error:
        print(f"Not run. {error.message}")
        return
    evaluate_a_batch(gradients, x)
    train(on_device, gc.to_device(np.tanh(x @ WEIGHTS)))


if __name__ == "__main__":
    main()

"""Learn the score, d/dx log p(x), of a distribution from samples alone.

Integrating the squared error by parts leaves a loss that holds the network's own derivative, and
not the unknown score. Its gradient in the parameters is therefore a second derivative.
"""

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc

CENTRE, SPREAD = 1.0, 0.6  # of two equal normal bumps, at plus and minus the centre

model = gc.nn.Chain(gc.nn.Dense(1, 8, gc.nn.sigmoid), gc.nn.Dense(8, 1))


def loss(params, x):
    slope = gc.grad(lambda x: gc.sum(model(params, x)))(x)
    return gc.sum(slope + model(params, x) ** 2 / 2)


def draw_samples(rng, count):
    return rng.choice([-CENTRE, CENTRE], (count, 1)) + SPREAD * rng.normal(size=(count, 1))


def true_score(x):
    return (CENTRE * np.tanh(CENTRE * x / SPREAD**2) - x) / SPREAD**2


def main(steps=20_000):
    rng = np.random.default_rng(0)
    batches = (draw_samples(rng, 256) for _ in range(steps))
    optimizer = gc.optim.Adam(lambda step: 0.05 * (1 - step / steps))
    fit = gc.optim.train(loss, model.init(rng), optimizer, steps, batches=batches)

    samples = draw_samples(rng, 10_000)
    error = np.std(model(fit.params, samples) - true_score(samples)) / np.std(true_score(samples))
    print(f"{fit.steps} steps in {fit.seconds['total']:.1f} s; the score is within {error:.1%}")
    assert error < 0.1

    x = np.linspace(-3, 3, 200)[:, None]
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(x, model(fit.params, x), label="learnt")
    axes.plot(x, true_score(x), "k:", label="true")
    axes.set(xlabel="x", ylabel="d/dx log p(x)")
    axes.legend()
    figure.savefig("score_matching.png")


if __name__ == "__main__":
    main()

"""Error bars from a Hessian: the posterior of a peak on a sloping background, as a Gaussian.

The parameters are a `Components`, so the Hessian is one matrix whose blocks have their names.
"""

import matplotlib.pyplot as plt
import numpy as np

import graphc as gc

TRUTH = gc.Components(
    peak={"height": 2.0, "centre": 0.3, "log_width": np.log(0.15)},
    background=np.array([0.5, -0.4]),
    log_noise=np.log(0.2),
)


def curve(p, x):
    z = (x - p.peak.centre) / np.exp(p.peak.log_width)
    return p.peak.height * np.exp(-(z**2) / 2) + p.background[0] + p.background[1] * x


def surprise(p, x, y):
    """Minus the logarithm of the posterior, with a wide normal prior on every parameter."""
    misfit = (curve(p, x) - y) / np.exp(p.log_noise)
    return np.sum(misfit**2 / 2 + p.log_noise) + np.sum((p / 10) ** 2) / 2


def main():
    x = np.linspace(-1, 1, 80)
    y = curve(TRUTH, x) + np.exp(TRUTH.log_noise) * np.random.default_rng(0).normal(size=x.shape)
    start = TRUTH.with_flat(np.zeros(6)).replace(**{"peak.height": 1.0, "peak.log_width": -1.0})
    best = gc.optim.minimize(surprise, start, (x, y), "trust-exact").params

    precision = gc.jit(gc.hessian(surprise))(best, x, y)
    covariance = precision.with_flat(np.linalg.inv(precision))
    spread = best.with_flat(np.sqrt(np.diag(covariance)))
    for name in ("peak.height", "peak.centre", "peak.log_width", "log_noise"):
        print(f"{name:15}{best[name]:7.3f} ± {spread[name]:.3f}, true {TRUTH[name]:.3f}")
    print("covariance of the height and the background:", covariance["peak.height", "background"])
    assert np.all(abs(best - TRUTH) < 3 * spread)

    slopes = np.asarray(gc.jacobian(curve)(best, x))
    band = 2 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(x, y, "k.", label="data")
    axes.plot(x, curve(best, x), label="fit")
    axes.fill_between(x, curve(best, x) - band, curve(best, x) + band, alpha=0.3, label="2 sd")
    axes.set(xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig("laplace_approximation.png")


if __name__ == "__main__":
    main()

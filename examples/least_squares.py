"""Fit a damped oscillation with SciPy, which calls graphc's compiled residual and Jacobian."""

import numpy as np
from scipy.optimize import least_squares

import graphc as gc

TRUTH = {"amplitude": 2.0, "decay": 0.4, "frequency": 3.0, "phase": 0.5}


def model(parameters, t):
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def residual(parameters, t, observed):
    return model(parameters, t) - observed


def main():
    t = np.linspace(0, 6, 200)
    observed = model(TRUTH.values(), t) + np.random.default_rng(0).normal(0, 0.01, t.shape)
    fit = least_squares(
        gc.jit(residual), [1.0, 1.0, 2.5, 0.0], gc.jit(gc.jacobian(residual)), args=(t, observed)
    )
    print(f"{fit.nfev} residuals and {fit.njev} Jacobians")
    for (name, true), fitted in zip(TRUTH.items(), fit.x, strict=True):
        print(f"{name:10} fitted {fitted:.4f}, true {true}")
    np.testing.assert_allclose(fit.x, list(TRUTH.values()), atol=0.02)


if __name__ == "__main__":
    main()

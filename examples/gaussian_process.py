"""Fit a Gaussian process with exact Hessians, which also give its hyperparameters' error bars."""

import numpy as np
from scipy.optimize import minimize

import graphc as gc

TRUTH = {"amplitude": 1.5, "length": 0.7, "noise": 0.2}


def covariance(logarithms, x):
    amplitude, length, noise = np.exp(logarithms)
    distances = (x[:, None] - x) / length
    return amplitude**2 * np.exp(-(distances**2) / 2) + noise**2 * gc.eye(len(x))


def loss(logarithms, x, y):
    """The negative logarithm of the marginal likelihood, but for a constant."""
    factor = np.linalg.cholesky(covariance(logarithms, x))
    whitened = gc.linalg.solve_triangular(factor, y, lower=True)
    return whitened @ whitened / 2 + np.sum(np.log(np.diagonal(factor)))


def main():
    rng, truth = np.random.default_rng(0), np.log(list(TRUTH.values()))
    x = rng.uniform(0, 20, 200)
    y = np.linalg.cholesky(covariance(truth, x)) @ rng.standard_normal(len(x))

    value_and_grad, hessian = gc.jit(gc.value_and_grad(loss)), gc.jit(gc.hessian(loss))
    fit = minimize(value_and_grad, np.zeros(3), (x, y), "trust-exact", jac=True, hess=hessian)
    errors = np.sqrt(np.diag(np.linalg.inv(hessian(fit.x, x, y))))
    print(f"{fit.nit} steps")
    for (name, true), fitted, error in zip(TRUTH.items(), np.exp(fit.x), errors, strict=True):
        print(f"{name:10} fitted {fitted:.3f} ± {error:.0%}, true {true}")
    assert fit.success and (abs(fit.x - truth) < 3 * errors).all()


if __name__ == "__main__":
    main()

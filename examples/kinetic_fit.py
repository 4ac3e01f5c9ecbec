"""Fit the three rates of Robertson's stiff reaction to noisy data, with error bars.

Newton's method takes the exact gradient and Hessian of the misfit, through the stiff integrator.
At the fit, the inverse of that Hessian is the covariance of the rates' logarithms.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import graphc as gc

TRUTH, GUESS = np.array([0.04, 3e7, 1e4]), np.array([0.1, 1e7, 3e4])
START, UNITS = np.array([1.0, 0.0, 0.0]), np.array([1.0, 2e4, 1.0])  # the second species is scarce
TIMES, NOISE = np.concatenate([[0.0], np.geomspace(1e-4, 1e5, 28)]), 0.01


def rate(t, y, k):
    made, paired, returned = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return np.stack([returned - made, made - returned - paired, paired])


def model(logarithms, times=TIMES):
    ys = gc.solvers.odeint(rate, START, times, np.exp(logarithms), method="stiff", atol=1e-11)
    return ys[1:] * UNITS


def misfit(logarithms, data):
    return 0.5 * np.sum(((model(logarithms) - data) / NOISE) ** 2)


def measurements():
    span = TIMES[0], TIMES[-1]
    path = solve_ivp(rate, span, START, "LSODA", TIMES[1:], args=(TRUTH,), rtol=1e-9, atol=1e-13)
    return path.y.T * UNITS + np.random.default_rng(0).normal(0, NOISE, path.y.T.shape)


def draw(data, found, spread):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    times = np.concatenate([[0.0], np.geomspace(TIMES[1], TIMES[-1], 200)])
    left.semilogx(times[1:], model(found, times), label=["A", "20,000 B", "C"])
    left.set_prop_cycle(None)
    left.semilogx(TIMES[1:], data, ".")
    left.set(xlabel="Time", ylabel="Concentration"), left.legend()
    right.errorbar(["k1", "k2", "k3"], np.exp(found) / TRUTH, 2 * spread, fmt="o", capsize=4)
    right.axhline(1, color="grey"), right.set(ylabel="Found over true, with two deviations")
    figure.savefig("kinetic_fit.png")


def main():
    data = measurements()
    objective, hessian = gc.jit(gc.value_and_grad(misfit)), gc.jit(gc.hessian(misfit))
    fit = minimize(objective, np.log(GUESS), (data,), "trust-exact", True, hessian, tol=0.01)
    spread = np.sqrt(np.diag(np.linalg.inv(hessian(fit.x, data))))
    print(f"{fit.nit} steps; chi-square {2 * fit.fun:.1f} for {data.size} measurements")
    for k, deviation, true in zip(np.exp(fit.x), spread, TRUTH, strict=True):
        print(f"  {k:10.4g} ± {deviation:.1%}   (true: {true:g})")
    draw(data, fit.x, spread)
    assert np.all(abs(fit.x - np.log(TRUTH)) < 3 * spread) and spread.max() < 0.05


if __name__ == "__main__":
    main()

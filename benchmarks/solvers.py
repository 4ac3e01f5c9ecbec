#!/usr/bin/env python3
"""Error against time for differential equations, beside diffrax and SciPy; the errors of the
gradients in `equations.py`; and what a gradient adds to a Krylov solve.

solvers.py [--plot docs/solvers.png]
"""

import argparse
import multiprocessing

import numpy as np
from scipy.integrate import solve_ivp

import equations
import libraries
import workloads
from compare import error, leaves, seconds_per_call

TOLERANCES = [10.0**-k for k in range(3, 11)]
# For each: its rate, parameters, start, times, and whether it is stiff.
PROBLEMS = {
    "Predator and prey": (equations.predator_prey, [1.5, 1, 1, 3], [1, 1], (0, 10, 21), False),
    "Van der Pol, mu = 1000": (equations.van_der_pol, 1000, [2, 0], (0, 2000, 21), True),
}


def problem(name):
    rate, p, y0, times, stiff = PROBLEMS[name]
    return rate, np.array(p, float), np.array(y0, float), np.linspace(*times), stiff


def by_scipy(name, method, rtol):
    rate, p, y0, times, _ = problem(name)
    options = {"args": (p,), "rtol": rtol, "atol": rtol / 100}
    return lambda: solve_ivp(rate(np), times[[0, -1]], y0, method, times, **options).y.T


def compiled(name, ad, rtol):
    rate, p, y0, times, stiff = problem(name)
    odeint = equations.integrator(ad, rtol, rtol / 100, stiff, max_steps=100_000)
    return ad.prepare(name, lambda y0, p: odeint(rate(ad), y0, times, p), (y0, p))


def curve(name, solver):
    """The time and the result at each tolerance."""
    ad = libraries.LIBRARIES[solver]() if solver in libraries.LIBRARIES else None
    calls = (compiled(name, ad, r) if ad else by_scipy(name, solver, r) for r in TOLERANCES)
    return [(leaves(call()), seconds_per_call(call, 0.2)) for call in calls]


def gradient(name, library, **options):
    ad = libraries.LIBRARIES[library]()
    args, spellings = workloads.WORKLOADS[name](ad, dtype="float64", **options)
    return [np.concatenate(leaves(ad.prepare(name, spellings["plain"], args)()))]


def apart(function, *args, **options):
    """In a process of its own, so that no idle thread pool slows another library."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args, options)


def work_and_precision(panel, name):
    stiff = problem(name)[-1]
    reference = leaves(by_scipy(name, "Radau" if stiff else "DOP853", 3e-14)())
    methods = ("Radau", "LSODA") if stiff else ("RK45", "DOP853")
    solvers = {"graphc": "graphc", "diffrax": "jax", **{f"SciPy, {x}": x for x in methods}}
    print(name)
    for label, solver in solvers.items():
        points = [(error(ys, reference), seconds) for ys, seconds in apart(curve, name, solver)]
        print(f"  {label:14}", *(f"{e:.0e} in {1e3 * t:.3g} ms," for e, t in points))
        panel.loglog(*zip(*points, strict=True), "o-", label=label)
    panel.set(title=name, xlabel="relative error", ylabel="seconds"), panel.legend()


def gradient_errors():
    for name in ("ensemble_fit", "stiff_fit", "neural_ode"):
        reference = apart(gradient, name, "jax", rtol=1e-12)
        ours, theirs = (error(apart(gradient, name, x), reference) for x in ("graphc", "jax"))
        print(f"{name}: the gradient's error is {ours:.1e}, and diffrax's {theirs:.1e}")


def krylov_costs(cells=128):
    import graphc as gc

    def conduction(k, u):
        w = np.pad(u, 1)
        return 4 * u - w[2:, 1:-1] - w[:-2, 1:-1] - w[1:-1, 2:] - w[1:-1, :-2] + k * u

    k = 0.01 * workloads.uniform(0, (cells, cells))
    for solve in (gc.solvers.cg, gc.solvers.gmres):
        for rtol in (1e-4, 1e-10):

            def loss(k, solve=solve, rtol=rtol):
                return np.sum(solve(lambda u: conduction(k, u), np.ones(k.shape), rtol=rtol) ** 2)

            pair = [gc.jit(f).compile(k) for f in (loss, gc.grad(loss))]
            rounds = [[seconds_per_call(lambda f=f: f(k), 0.3) for f in pair] for _ in range(5)]
            value, both = np.min(rounds, axis=0)
            print(
                f"{solve.__name__} to {rtol:g}: {1e3 * value:.1f} ms;"
                f" its gradient {both / value:.2f}"
                f" times that, in {pair[1].stats.workspace_bytes / 1e6:.1f} MB"
            )


def main():
    import matplotlib.pyplot as plt

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    options = parser.parse_args()
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for panel, name in zip(panels, PROBLEMS, strict=True):
        work_and_precision(panel, name)
    if options.plot:
        figure.savefig(options.plot, dpi=90)
    gradient_errors()
    apart(krylov_costs)


if __name__ == "__main__":
    main()

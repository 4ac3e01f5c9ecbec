"""Differential equations with adaptive steps: graphc's solver beside diffrax's.

The two take different steps, so their results are rounded to float32, which compares loosely.
`solvers.py` measures their errors.
"""

import numpy as np

from workloads import layers, mlp, normal, workload


def integrator(ad, rtol, atol, stiff=False, max_steps=4096):
    if not ad.xp or not ad.is_jax:
        method = "stiff" if stiff else "explicit"
        return lambda *args: ad.solvers.odeint(*args, method=method, rtol=rtol, atol=atol)
    import diffrax

    def odeint(f, y0, times, p):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(f), diffrax.Kvaerno5() if stiff else diffrax.Tsit5(),
            times[0], times[-1], None, y0, p, saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol, atol), max_steps=max_steps,
        ).ys  # fmt: skip

    return odeint


def predator_prey(ad):
    def rate(t, y, p):
        return ad.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    return rate


def van_der_pol(ad):
    return lambda t, y, mu: ad.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])


@workload
def ensemble_fit(ad, n=256, rtol=1e-8, dtype="float32"):
    """Gradient of a loss over many predator-prey trajectories, each at its own steps."""
    odeint, times = integrator(ad, rtol, rtol / 100), np.linspace(0, 10, 21)

    def loss(p, starts):
        return ad.mean(ad.vmap(lambda y: odeint(predator_prey(ad), y, times, p))(starts) ** 2)

    args = np.array([1.5, 1.0, 1.0, 3.0]), 1 + normal(0, (n, 2), scale=0.1)
    return args, {"plain": lambda *args: ad.grad(loss)(*args).astype(dtype)}


@workload
def stiff_fit(ad, rtol=1e-7, dtype="float32"):
    """Gradient through a Van der Pol oscillator at mu = 1000."""
    odeint, times = integrator(ad, rtol, rtol / 100, stiff=True), np.linspace(0, 700, 8)

    def loss(mu, start):
        return ad.sum(odeint(van_der_pol(ad), start, times, mu)[:, 0] ** 2)

    args = np.array(1000.0), np.array([2.0, 0.0])
    return args, {"plain": lambda *args: ad.grad(loss)(*args).astype(dtype)}


@workload
def neural_ode(ad, n=64, sizes=(4, 64, 64, 4), rtol=1e-6, dtype="float32"):
    """Gradient in the weights of a network that is the right-hand side."""
    odeint, times = integrator(ad, rtol, rtol / 100), np.array([0.0, 2.0])

    def loss(params, starts):
        return ad.mean(odeint(lambda t, y, p: mlp(p, y, ad.tanh), starts, times, params)[1] ** 2)

    def f(*args):
        return [(w.astype(dtype), b.astype(dtype)) for w, b in ad.grad(loss)(*args)]

    return (layers(sizes, np.float64), normal(0, (n, sizes[0]))), {"plain": f}

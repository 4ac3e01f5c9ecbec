"""Problems that GradBench specifies, written from their mathematics with inputs of our own."""

import functools

import numpy as np

from workloads import normal, uniform, workload


def integers(seed, high, shape):
    return np.random.default_rng(seed).integers(high, size=shape)


@workload
def gb_gmm(ad, n=1000, d=20, k=50):
    """Gradient of the log posterior of a mixture with full precision matrices."""
    xp = ad.xp
    across, down = np.triu_indices(d, 1)
    diagonal = np.arange(d)

    def posterior(whiten):
        def f(logits, means, log_diagonal, lower, x):
            root = xp.zeros((k, d, d)).at[:, down, across].set(lower)
            root = root.at[:, diagonal, diagonal].set(xp.exp(log_diagonal))
            score = logits + log_diagonal.sum(1) - 0.5 * whiten(root, means, x)
            fit = xp.sum(ad.logsumexp(score, axis=1)) - n * ad.logsumexp(logits)
            return fit - 0.5 * xp.sum(root**2)

        return ad.grad(f, argnums=(0, 1, 2, 3))

    def plain(root, means, x):
        return xp.sum(xp.einsum("kij,nkj->nki", root, x[:, None] - means) ** 2, -1)

    def by_component(root, means, x):
        return xp.sum(((x - means[:, None]) @ root.transpose(0, 2, 1)) ** 2, -1).T

    args = normal(0, k), uniform(1, (k, d)), normal(2, (k, d)), normal(3, (k, len(down)))
    return (*args, normal(4, (n, d))), {
        "plain": posterior(plain),
        "by_component": posterior(by_component),
    }


@workload
def gb_gmm_large(ad):
    """The same with 100 components in 64 dimensions."""
    return gb_gmm(ad, d=64, k=100)


def rotate(xp, axis_angle, v):
    squared = xp.sum(axis_angle**2)
    angle = xp.sqrt(xp.where(squared > 0, squared, 1.0))
    axis = axis_angle / angle
    c = xp.cos(angle)
    turned = c * v + xp.sin(angle) * xp.cross(axis, v) + (1 - c) * xp.dot(axis, v) * axis
    return xp.where(squared > 0, turned, v + xp.cross(axis_angle, v))


def pixel(xp, camera, point):
    seen = rotate(xp, camera[:3], point - camera[3:6])
    flat = seen[:2] / seen[2]
    r2 = xp.sum(flat**2)
    return flat * (1 + camera[9] * r2 + camera[10] * r2**2) * camera[6] + camera[7:9]


def scene(cameras, points, sightings):
    spread = np.array([0.1] * 3 + [0.5] * 3 + [10, 2, 2, 0.01, 0.001])
    rig = normal(0, (cameras, 11)) * spread + 500 * np.eye(11)[6]
    cloud = normal(1, (points, 3)) + np.array([0, 0, 10])
    return rig, cloud, integers(2, cameras, sightings), np.arange(sightings) * points // sightings


@workload
def gb_ba(ad, cameras=49, points=7776, sightings=31_843):
    """The blocks of a bundle adjustment's sparse Jacobian."""
    xp = ad.xp

    def miss(camera, point, weight, seen):
        return weight * (pixel(xp, camera, point) - seen)

    def blocks(jacobian):
        def f(rig, cloud, weights, seen, which_camera, which_point):
            each = ad.vmap(jacobian(miss, argnums=(0, 1, 2)))
            parts = each(rig[which_camera], cloud[which_point], weights, seen)
            return *parts, ad.vmap(ad.grad(lambda w: 1 - w**2))(weights)

        return f

    rig, cloud, which_camera, which_point = scene(cameras, points, sightings)
    args = (
        rig,
        cloud,
        uniform(3, sightings),
        normal(4, (sightings, 2), scale=50),
        which_camera,
        which_point,
    )
    return args, {"plain": blocks(ad.jacobian), "forward": blocks(ad.jacfwd)}


@workload
def gb_kmeans(ad, n=10_000, k=100, d=8):
    """A Newton step for the centres: the gradient over the Hessian's diagonal."""
    xp = ad.xp

    def newton(cost):
        def f(centres, x):
            slope = ad.grad(lambda c: cost(c, x))
            first, second = ad.jvp(slope, (centres,), (xp.ones_like(centres),))
            return first / second

        return f

    def plain(c, x):
        return xp.sum(xp.min(xp.sum((x[:, None] - c) ** 2, -1), 1))

    def product(c, x):
        return xp.sum(xp.min(xp.sum(c * c, 1) - 2 * x @ c.T, 1)) + xp.sum(x * x)

    def nearest(c, x):
        return xp.sum((x - c[xp.argmin(xp.sum((x[:, None] - c) ** 2, -1), 1)]) ** 2)

    x = uniform(0, (n, d))
    spellings = {"plain": plain, "product": product, "nearest": nearest}
    return (x[-k:].copy(), x), {name: newton(cost) for name, cost in spellings.items()}


@workload
def gb_det(ad, size=6, remember=False):
    """Gradient of a determinant that Python's recursion expands by minors."""

    def determinant(a):
        entries = [[a[i, j] for j in range(size)] for i in range(size)]

        def minor(columns):
            row = entries[size - len(columns)]
            if len(columns) == 1:
                return row[columns[0]]
            total = row[columns[0]] * minor(columns[1:])
            for place in range(1, len(columns)):
                term = row[columns[place]] * minor(columns[:place] + columns[place + 1 :])
                total = total - term if place % 2 else total + term
            return total

        if remember:
            minor = functools.cache(minor)
        return minor(tuple(range(size)))

    return (uniform(0, (size, size)),), {"plain": ad.grad(determinant)}


@workload
def gb_llsq(ad, n=16_392, m=128):
    """Gradient of a polynomial's squared distance from the sign function."""
    xp = ad.xp

    def fit(polynomial):
        return ad.grad(lambda c, t: 0.5 * xp.sum((xp.sign(t) - polynomial(c, t)) ** 2))

    return (uniform(0, m), np.linspace(-1, 1, n)), {
        "plain": fit(lambda c, t: t[:, None] ** xp.arange(m) @ c),
        "polyval": fit(lambda c, t: xp.polyval(c[::-1], t)),
        "vander": fit(lambda c, t: xp.vander(t, m, increasing=True) @ c),
    }


@workload
def gb_lse(ad, n=1_280_000):
    """Gradient of a log-sum-exp that is spelt out."""
    xp = ad.xp

    def f(x):
        top = xp.max(x)
        return top + xp.log(xp.sum(xp.exp(x - top)))

    return (uniform(0, n),), {"plain": ad.grad(f)}


@workload
def gb_ode(ad, n=10_000, steps=100):
    """Gradient of the last state of a chain of integrators, through Runge-Kutta.

    At GradBench's sizes n > 4 * steps, so that gradient is zero; the states are returned too.
    """
    xp = ad.xp
    h = 2 / steps

    def last(gains):
        def rate(y):
            return gains * xp.concatenate([xp.ones(1), y[:-1]])

        def step(y, _):
            a = rate(y)
            b = rate(y + h / 2 * a)
            c = rate(y + h / 2 * b)
            return y + h / 6 * (a + 2 * b + 2 * c + rate(y + h * c)), None

        y = ad.scan(step, xp.zeros(n), None, length=steps)[0]
        return y[-1], y

    return (uniform(0, n),), {"plain": ad.grad(last, has_aux=True)}


def descend(ad, f, slope, start):
    """Gradient descent whose rate halves after a failure and doubles after ten successes."""
    xp = ad.xp

    def going(state):
        _, _, g, rate, run = state
        size = xp.sqrt(xp.sum(g * g))
        return (size > 1e-5) & ((run == 10) | (rate * size > 1e-5))

    def attempt(state):
        x, value, g, rate, run = state
        trial = x - rate * g
        lower = f(trial)
        return ad.cond(
            lower < value,
            lambda: (trial, lower, slope(trial), rate, run + 1),
            lambda: (x, value, g, rate / 2, 0 * run),
        )

    def step(state):
        x, value, g, rate, run = state
        return ad.cond(run == 10, lambda: (x, value, g, 2 * rate, 0 * run), lambda: attempt(state))

    return ad.while_loop(going, step, (start, f(start), slope(start), 1e-5, 0))[0]


def modes(ad):
    """Outer and inner gradients. JAX has no reverse mode through while_loop."""
    f, r = ad.jacfwd, ad.jacrev
    if ad.is_jax:
        return {"plain": (f, r), "ff": (f, f)}
    return {"plain": (ad.grad, ad.grad), "ff": (f, f), "fr": (f, r), "rf": (r, f), "rr": (r, r)}


@workload
def gb_particle(ad):
    """Steer a charge to the origin: descent through a flight whose force is a gradient."""
    xp = ad.xp

    def steer(outer, inner):
        def landing(w):
            charges = xp.array([[10.0, 10.0 - w[0]], [10.0, 0.0]])
            push = inner(lambda x: -xp.sum(1 / xp.sqrt(xp.sum((x - charges) ** 2, 1))))
            x, v = ad.while_loop(
                lambda s: s[0][1] + 0.1 * s[1][1] > 0,
                lambda s: (s[0] + 0.1 * s[1], s[1] + 0.1 * push(s[0])),
                (xp.array([0.0, 8.0]), xp.array([0.75, 0.0])),
            )
            return (x[0] - x[1] / v[1] * v[0]) ** 2

        return lambda w: descend(ad, landing, outer(landing), w)

    return (np.zeros(1),), {name: steer(*pair) for name, pair in modes(ad).items()}


@workload
def gb_saddle(ad):
    """A minimum of a maximum, each by descent, differentiating through the inner one."""
    xp = ad.xp

    def search(outer, inner):
        def f(start):
            def reply(x, gradient):
                def regret(y):
                    return xp.sum(y * y) - xp.sum(x * x)

                return descend(ad, regret, gradient(regret), start)

            def worst(x):
                return xp.sum(x * x) - xp.sum(reply(x, inner) ** 2)

            x = descend(ad, worst, outer(worst), start)
            return x, reply(x, outer)

        return f

    return (np.ones(2),), {name: search(*pair) for name, pair in modes(ad).items()}

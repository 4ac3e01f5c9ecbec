"""Scientific machine learning and computational physics, for graphc and JAX."""

from itertools import pairwise

import numpy as np

from workloads import FLUSHED, layers, mlp, normal, uniform, workload

F32 = np.float32
# Each library draws these with its own generator. Each result is a vector of independent samples.
SAMPLED = {"langevin"}


@workload
def ns_pinn(ad, n=512, features=32, width=64):
    """Navier-Stokes from a stream function, with Fourier features: third derivatives in a loss."""
    xp = ad.xp
    waves = normal(7, (3, features), F32)

    def loss(params, t, x, y):
        def net(t, x, y):
            z = ad.stack([t, x, y]) @ waves
            return mlp(params, xp.concatenate([ad.sin(z), xp.cos(z)]), ad.tanh)

        def psi(t, x, y):
            return net(t, x, y)[0]

        def p(t, x, y):
            return net(t, x, y)[1]

        u = ad.grad(psi, 2)

        def v(t, x, y):
            return -ad.grad(psi, 1)(t, x, y)

        def residual(*at):
            def momentum(w, axis):
                w_t, w_x, w_y = (ad.grad(w, i) for i in range(3))
                viscous = ad.grad(w_x, 1)(*at) + ad.grad(w_y, 2)(*at)
                carried = u(*at) * w_x(*at) + v(*at) * w_y(*at)
                return w_t(*at) + carried + ad.grad(p, axis)(*at) - 0.01 * viscous

            return momentum(u, 1) ** 2 + momentum(v, 2) ** 2

        return ad.mean(ad.vmap(residual)(t, x, y))

    params = layers((2 * features, width, width, width, 2), F32)
    return (params, *(uniform(i, n, F32) for i in range(3))), {"plain": ad.value_and_grad(loss)}


def poisson_residual(ad, params, x):
    def u(x):
        return mlp(params, x, ad.tanh)[0] * x[0] * (1 - x[0]) * x[1] * (1 - x[1])

    return ad.trace(ad.hessian(u)(x)) + ad.sin(np.pi * x[0]) * ad.sin(np.pi * x[1])


@workload
def gauss_newton(ad, n=400, sizes=(2, 32, 32, 32, 1)):
    """One damped Gauss-Newton step of a Poisson network, from per-sample gradients."""
    xp = ad.xp

    def step(params, x):
        theta, unravel = ad.ravel_tree(params)

        def one(theta, x):
            return poisson_residual(ad, unravel(theta), x)

        r, j = (ad.vmap(f, (None, 0))(theta, x) for f in (one, ad.grad(one)))
        return theta - j.T @ xp.linalg.solve(j @ j.T + 1e-2 * np.eye(n), r)

    return (layers(sizes, np.float64), uniform(0, (n, 2))), {"plain": step}


def wavefunction(ad, electrons, width=32, pair_width=8, determinants=4):
    """A two-stream network of orbitals in Slater determinants, around one nucleus."""
    xp, half = ad.xp, electrons // 2
    eye = np.eye(electrons, dtype=np.float64)
    singles = [(4 + 4 + 4, width), (2 * width + pair_width, width)]
    params = (
        [layers(size, np.float64)[0] for size in singles],
        layers((4, pair_width), np.float64)[0],
        normal(3, (2, width, determinants * half), scale=0.5),
        0.5 + uniform(4, (2, determinants * half)),
    )

    def distances(r):
        between = r[:, None] - r[None]
        apart = ad.sqrt(ad.sum(between**2, -1) + eye) * (1 - eye)
        return ad.sqrt(ad.sum(r**2, -1)), between, apart

    def log_psi(params, x):
        single, (w2, b2), orbitals, decay = params
        r = x.reshape(electrons, 3)
        radius, between, apart = distances(r)
        h = xp.concatenate([r, radius[:, None]], -1)
        g = xp.concatenate([between, apart[..., None]], -1)
        for i, (w, b) in enumerate(single):
            pooled = xp.broadcast_to(ad.mean(h, 0), h.shape)
            h = ad.tanh(xp.concatenate([h, pooled, ad.mean(g, 1)], -1) @ w + b)
            g = ad.tanh(g @ w2 + b2) if i == 0 else g
        sign, log = 1.0, 0.0
        for spin in range(2):
            rows = slice(spin * half, (spin + 1) * half)
            phi = (h[rows] @ orbitals[spin]) * ad.exp(-radius[rows, None] * decay[spin])
            matrices = xp.swapaxes(phi.reshape(half, determinants, half), 0, 1)
            signs, logs = xp.linalg.slogdet(matrices)
            sign, log = sign * signs, log + logs
        top = ad.stop_gradient(xp.max(log))
        return ad.log(xp.abs(ad.sum(sign * ad.exp(log - top)))) + top

    def potential(x):
        radius, _, apart = distances(x.reshape(electrons, 3))
        return 0.5 * ad.sum((1 - eye) / (apart + eye)) - electrons * ad.sum(1 / radius)

    return params, log_psi, potential


@workload
def vmc_energy(ad, walkers=64, electrons=8):
    """The local energy of each walker."""
    params, log_psi, potential = wavefunction(ad, electrons)

    def energies(params, xs):
        def local(x):
            def f(x):
                return log_psi(params, x)

            return potential(x) - 0.5 * (ad.trace(ad.hessian(f)(x)) + ad.sum(ad.grad(f)(x) ** 2))

        return ad.vmap(local)(xs)

    return (params, normal(0, (walkers, 3 * electrons))), {"plain": energies}


@workload
def vmc_energy_16(ad):
    """The same with 8 by 8 determinants."""
    return vmc_energy(ad, 16, 16)


@workload
def langevin(ad, chains=2048, sites=16, steps=200, dtype="float64"):
    """Overdamped Langevin chains on a ring of coupled double wells, which draw at each step.

    JAX is timed with each of its generators.
    """
    xp, rate = ad.xp, 0.02

    def energy(x):
        return ad.sum((x**2 - 1) ** 2 / 4 + (xp.roll(x, 1, -1) - x) ** 2 / 2)

    def step(x, key):
        noise = ad.random.normal(key, x.shape, x.dtype)
        return x - rate * ad.grad(energy)(x) + (2 * rate) ** 0.5 * noise, None

    def sampler(**generator):
        def sample(seed, x):
            x, _ = ad.scan(step, x, ad.random.split(ad.random.key(seed, **generator), steps))
            return [ad.mean(y, 1) for y in (x, x**2, x * xp.roll(x, 1, -1))]

        return sample

    others = ["threefry4x32", "philox2x32", "philox4x32", "rbg"] if ad.is_jax else []
    spellings = {"plain": sampler()} | {name: sampler(impl=name) for name in others}
    return (np.array(0), np.ones((chains, sites), dtype)), spellings


def crystal(atoms, neighbours):
    side = round(atoms ** (1 / 3))
    x = np.indices((side,) * 3).reshape(3, -1).T + normal(0, (side**3, 3), scale=0.1)
    near = np.argsort(np.sum((x[:, None] - x[None]) ** 2, -1), 1)[:, 1 : neighbours + 1]
    return x.astype(F32), near.astype(np.int32)


def force_loss(ad, energy):
    def loss(params, x, species, i, j, forces):
        e, slope = ad.value_and_grad(energy, 1)(params, x, species, i, j)
        return 1e-4 * e**2 + ad.mean((slope + forces) ** 2)

    return ad.value_and_grad(loss)


def force_data(atoms, neighbours):
    x, near = crystal(atoms, neighbours)
    i = np.repeat(np.arange(len(x), dtype=np.int32), neighbours)
    return x, np.arange(len(x), dtype=np.int32) % 4, i, near.ravel(), normal(1, x.shape, F32)


@workload
def message_passing(ad, atoms=216, neighbours=20, width=64, basis=16, blocks=3):
    """Continuous-filter messages on a list of edges, trained on forces."""
    xp, centres = ad.xp, np.linspace(0.5, 2.5, basis, dtype=F32)

    def energy(params, x, species, i, j):
        table, interactions, readout = params
        r = ad.sqrt(ad.sum((x[j] - x[i]) ** 2, -1))[:, None]
        radial = ad.exp(-8 * (r - centres) ** 2)
        fade = xp.where(r < 2.5, 0.5 + 0.5 * xp.cos(np.pi * r / 2.5), 0)
        h = table[species]
        for filters, w, update in interactions:
            messages = (h @ w)[j] * mlp(filters, radial, ad.silu) * fade
            h = h + mlp(update, xp.zeros_like(h).at[i].add(messages), ad.silu)
        return ad.sum(mlp(readout, h, ad.silu))

    block = layers((basis, width, width), F32), normal(5, (width, width), F32, 0.1)
    block += (layers((width, width, width), F32),)
    params = normal(6, (4, width), F32), [block] * blocks, layers((width, 32, 1), F32)
    return (params, *force_data(atoms, neighbours)), {"plain": force_loss(ad, energy)}


@workload
def equivariant_messages(ad, atoms=125, neighbours=16, width=16, basis=8, blocks=2):
    """Tensor products of node features with harmonics up to l = 2, trained on forces."""
    xp, orders = ad.xp, np.arange(1, basis + 1, dtype=F32)
    coupling = normal(9, (9, 9, 9), F32, 0.3) * (uniform(8, (9, 9, 9)) < 0.12)

    def energy(params, x, species, i, j):
        table, interactions, readout = params
        d = x[j] - x[i]
        r = ad.sqrt(ad.sum(d**2, -1))[:, None]
        a, b, c = (d / r).T
        y = ad.stack(
            [ad.ones_like(a), a, b, c, a * b, b * c, 3 * c * c - 1, a * c, a * a - b * b], -1
        )
        radial = ad.sin(orders * r) / r
        h = xp.pad(table[species][..., None], ((0, 0), (0, 0), (0, 8)))
        for filters, mix in interactions:
            messages = xp.einsum("eca,eb,abk->eck", h[j], y, coupling)
            messages = messages * mlp(filters, radial, ad.silu)[..., None]
            new = xp.einsum("nck,cd->ndk", xp.zeros_like(h).at[i].add(messages), mix)
            h = h + new * ad.sigmoid(new[..., :1])
        return ad.sum(mlp(readout, ad.sum(h * h, -1), ad.silu))

    block = layers((basis, 32, width), F32), normal(5, (width, width), F32, 0.1)
    params = normal(6, (4, width), F32), [block] * blocks, layers((width, 16, 1), F32)
    return (params, *force_data(atoms, neighbours)), {"plain": force_loss(ad, energy)}


@workload
def md_gradient(ad, atoms=512, neighbours=26, steps=50):
    """Gradient of a trajectory's final kinetic energy in the potential, on a neighbour list."""
    x, near = crystal(atoms, neighbours)

    def loss(theta, x, near):
        def energy(x):
            r = ad.sqrt(ad.sum((x[near] - x[:, None]) ** 2, -1))
            return ad.sum(theta[0] * (1 - ad.exp(-theta[1] * (r - theta[2]))) ** 2)

        def step(state, _):
            x, v = state
            v = v - 0.005 * ad.grad(energy)(x)
            return (x + 0.005 * v, v), None

        return ad.sum(ad.scan(step, (x, 0 * x), None, length=steps)[0][1] ** 2)

    args = np.array([0.5, 1.5, 1.1]), x.astype(np.float64), near
    return args, {"plain": ad.value_and_grad(loss)}


@workload
def adaptive_node(ad, n=64, sizes=(4, 64, 64, 4), bound=48):
    """Gradient through an embedded 3(2) pair, each trajectory at its own steps.

    JAX cannot reverse a while loop, so it gets a bounded scan, in which some steps are idle.
    """
    xp = ad.xp

    def loss(params, start):
        def advance(state):
            t, h, y, k1 = state
            h = xp.minimum(h, 2.0 - t)
            k2 = mlp(params, y + 0.5 * h * k1, ad.tanh)
            k3 = mlp(params, y + 0.75 * h * k2, ad.tanh)
            new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            k4 = mlp(params, new, ad.tanh)
            slip = ad.stop_gradient(h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - k4 / 8))
            error = ad.sqrt(ad.mean(slip**2)) / 1e-6 + 1e-10
            ok, grow = error < 1, xp.clip(0.9 * error ** (-1 / 3), 0.2, 5.0)
            return xp.where(ok, t + h, t), h * grow, xp.where(ok, new, y), xp.where(ok, k4, k1)

        def solve(y):
            state = 0 * y[0], 0 * y[0] + 0.05, y, mlp(params, y, ad.tanh)
            if ad.is_jax:
                return ad.scan(lambda s, _: (advance(s), None), state, None, length=bound)[0][2]
            return ad.while_loop(lambda s: s[0] < 2.0 - 1e-12, advance, state)[2]

        return ad.mean(ad.vmap(solve)(start) ** 2)

    return (layers(sizes, np.float64), normal(0, (n, sizes[0]))), {"plain": ad.value_and_grad(loss)}


@workload
def wave_inversion(ad, n=128, steps=400):
    """Gradient of a seismogram's misfit in the wave speed, through a 2-D leapfrog stencil."""
    xp = ad.xp

    def loss(speed, wavelet, recorded):
        def step(state, data):
            (old, u), (kick, seen) = state, data
            w = xp.pad(u, 1)
            bend = w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * u
            new = (2 * u - old + speed**2 * bend).at[4, n // 2].add(kick)
            return (u, new), ad.sum((new[2, ::4] - seen) ** 2)

        return ad.sum(ad.scan(step, (speed * 0 + 1e-3,) * 2, (wavelet, recorded))[1])

    wavelet = np.sin(0.3 * np.arange(steps)).astype(F32)
    args = 0.4 + 0.1 * uniform(0, (n, n), F32), wavelet, normal(1, (steps, n // 4), F32, 0.1)
    return args, {"plain": ad.value_and_grad(loss)}


@workload
def lattice_boltzmann(ad, n=96, steps=50):
    """Gradient of a D2Q9 flow in the porosity of each cell."""
    xp = ad.xp
    c = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]])
    w = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1], F32)[:, None, None] / 36
    shifts, c = c.tolist(), c.astype(F32)

    def loss(open_, f):
        def step(f, _):
            rho = ad.sum(f, 0)
            u = open_ * xp.einsum("qd,qxy->dxy", c, f) / rho
            cu = xp.einsum("qd,dxy->qxy", c, u)
            f = f + 1.2 * (w * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * ad.sum(u * u, 0)) - f)
            return ad.stack([xp.roll(f[q], shifts[q], (0, 1)) for q in range(9)]), None

        f = ad.scan(step, f, None, length=steps)[0]
        return ad.sum(xp.einsum("qd,qxy->dxy", c, f) ** 2)

    f = w * (1 + 0.3 * c[:, 0, None, None] + normal(1, (9, n, n), F32, 0.01))
    return (1 - 0.02 * uniform(0, (n, n), F32), f), {"plain": ad.value_and_grad(loss)}


@workload
def spectral_vorticity(ad, n=128, steps=10):
    """Gradient through a pseudo-spectral 2-D flow."""
    xp, k = ad.xp, np.fft.fftfreq(n, 1 / n)
    kx, ky = k[:, None], np.arange(n // 2 + 1.0)[None]
    k2 = kx**2 + ky**2
    inverse, keep = 1 / np.where(k2 == 0, 1, k2), 1.0 * ((abs(kx) < n / 3) & (ky < n / 3))
    damp = keep * np.exp(-1e-5 * k2)
    fft = xp.fft

    def loss(w):
        def step(z, _):
            u, v, wx, wy = (fft.irfft2(1j * m * z) for m in (ky * inverse, -kx * inverse, kx, ky))
            return damp * (z - 0.01 * fft.rfft2(u * wx + v * wy)), None

        return ad.mean(fft.irfft2(ad.scan(step, keep * fft.rfft2(w), None, length=steps)[0]) ** 2)

    return (normal(0, (n, n)),), {"plain": ad.value_and_grad(loss)}


@workload
def conv_penalty(ad, n=16, side=32, channels=(3, 16, 32, 32), shifts=True):
    """A strided convolutional critic with a penalty on its input gradient."""
    xp = ad.xp

    def shifted(x, w, stride):
        size, x = x.shape[1], xp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        taps = [(i, j) for i in range(3) for j in range(3)]
        return sum(x[:, i : i + size : stride, j : j + size : stride] @ w[i, j] for i, j in taps)

    def native(x, w, stride):
        return ad.conv(x, w, stride=stride, padding=1)

    def penalised(conv):
        def loss(params, x):
            def critic(x):
                for (w, b), stride in zip(params, (1, 2, 2), strict=True):
                    x = ad.silu(conv(x, w, stride) + b)
                return ad.sum(ad.mean(x, (1, 2)))

            score, slope = ad.value_and_grad(critic)(x)
            return score / n + 10 * ad.mean((ad.sqrt(ad.sum(slope**2, (1, 2, 3))) - 1) ** 2)

        return ad.value_and_grad(loss)

    pairs = pairwise(channels)
    params = [
        (normal(a, (3, 3, a, b), F32, (9 * a) ** -0.5), normal(b, b, F32, 0.1)) for a, b in pairs
    ]
    spellings = {"plain": penalised(shifted if shifts else native)}
    if ad.is_jax and shifts:
        spellings["native"] = penalised(native)
    return (params, normal(0, (n, side, side, channels[0]), F32)), spellings


@workload
def conv_native(ad):
    """The same, written with the library's convolution."""
    return conv_penalty(ad, shifts=False)


@workload
def attention_penalty(ad, n=8, tokens=64, width=64, heads=4):
    """A transformer block with a penalty on its input gradient."""
    xp = ad.xp

    def standardise(x):
        x = x - ad.mean(x, -1, keepdims=True)
        return x / ad.sqrt(ad.mean(x * x, -1, keepdims=True) + 1e-5)

    def loss(params, x):
        (wq, wk, wv, wo), feed = params

        def critic(x):
            q, k, v = ((standardise(x) @ w).reshape(n, tokens, heads, -1) for w in (wq, wk, wv))
            weights = ad.softmax(xp.einsum("bqhd,bkhd->bhqk", q, k) * (heads / width) ** 0.5, -1)
            x = x + xp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ wo
            return ad.sum(ad.tanh(x + mlp(feed, standardise(x), ad.silu))) / tokens

        score, slope = ad.value_and_grad(critic)(x)
        return score / n + ad.mean((ad.sqrt(ad.sum(slope**2, (1, 2))) - 1) ** 2)

    projections = [normal(i, (width, width), F32, width**-0.5) for i in range(4)]
    params = projections, layers((width, 2 * width, width), F32)
    return (params, normal(9, (n, tokens, width), F32)), {"plain": ad.value_and_grad(loss)}


@workload
def spline_flow(ad, n=1024, d=8, bins=8, width=64, couplings=4):
    """Likelihood gradient of coupling layers with monotone rational-quadratic splines."""
    xp, half = ad.xp, d // 2

    def knots(raw):
        return xp.pad(xp.cumsum(ad.softmax(raw, -1), -1), ((0, 0), (0, 0), (1, 0))) * 8 - 4

    def loss(params, x):
        total = 0.0
        for net in params:
            fixed, moved = x[:, :half], x[:, half:]
            raw = mlp(net, fixed, ad.tanh).reshape(n, half, 3 * bins + 1)
            tables = knots(raw[..., :bins]), knots(raw[..., bins : 2 * bins])
            tables += (ad.softplus(raw[..., 2 * bins :]) + 1e-3,)
            k = ad.sum(moved[..., None] >= tables[0][..., 1:-1], -1)[..., None]
            (x0, x1), (y0, y1), (d0, d1) = (
                [xp.take_along_axis(table, k + i, -1)[..., 0] for i in (0, 1)] for table in tables
            )
            s, t = (y1 - y0) / (x1 - x0), (moved - x0) / (x1 - x0)
            below = s + (d0 + d1 - 2 * s) * t * (1 - t)
            moved = y0 + (y1 - y0) * (s * t * t + d0 * t * (1 - t)) / below
            slope = s * s * (d1 * t * t + 2 * s * t * (1 - t) + d0 * (1 - t) ** 2) / below**2
            total, x = total + ad.sum(ad.log(slope)), xp.concatenate([moved, fixed], -1)
        return (0.5 * ad.sum(x * x) - total) / n

    params = [layers((half, width, half * (3 * bins + 1)), np.float64)] * couplings
    return (params, normal(0, (n, d)).clip(-3.5, 3.5)), {"plain": ad.value_and_grad(loss)}


@workload
def saved_trajectory(ad, steps=2000, d=64):
    """An integrator that runs until a time, and keeps each accepted state in a buffer."""
    xp = ad.xp

    def solve(y, end):
        def advance(state):
            i, t, y, kept = state
            rate = (xp.roll(y, -1) - xp.roll(y, 2)) * xp.roll(y, 1) - y + 2
            h = 0.01 / (1 + 1e-3 * xp.max(xp.abs(rate)))
            return i + 1, t + h, y + h * rate, kept.at[i].set(y)

        start = 0, 0 * end, y, xp.zeros((steps, d))
        return ad.while_loop(lambda s: (s[1] < end) & (s[0] < steps), advance, start)[3]

    return (normal(0, d), np.array(0.009 * steps)), {"plain": solve}


@workload
def heat_until(ad, n=32, steps=1000):
    """Gradient through a stencil that runs until a time. JAX gets a scan of the same steps."""
    xp = ad.xp

    def loss(k, u, end):
        def advance(state):
            t, u = state
            w = xp.pad(u, 1)
            return t + 1, u + k * (w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * u)

        if ad.is_jax:
            last = ad.scan(lambda s, _: (advance(s), None), (0 * end, u), None, length=steps)[0]
        else:
            last = ad.while_loop(lambda s: s[0] < end, advance, (0 * end, u))
        return ad.sum(last[1] ** 2)

    args = 0.1 + 0.1 * uniform(0, (n, n)), normal(1, (n, n)), np.array(float(steps))
    return args, {"plain": ad.value_and_grad(loss)}


@workload
def gaussian_basis(ad, edges=20_000, basis=50, width=64):
    """A filter network on narrow Gaussians of distance, whose tails are subnormal in float32."""
    centres = np.linspace(0, 5, basis, dtype=F32)
    sharpness = 0.5 / float(centres[1]) ** 2

    def loss(w, r):
        return ad.sum(ad.tanh(ad.exp(-sharpness * (r[:, None] - centres) ** 2) @ w) ** 2)

    args = normal(0, (basis, width), F32, 0.1), 0.8 + 4.2 * uniform(1, edges, F32)
    return args, {"plain": ad.value_and_grad(loss)}


@workload
def gaussian_basis_flushed(ad, **sizes):
    """The same, where a library may take subnormals as zero, as XLA always does."""
    return gaussian_basis(ad, **sizes)


FLUSHED.add("gaussian_basis_flushed")

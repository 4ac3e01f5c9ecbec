"""Work from optimal control, mechanics and statistics."""

import functools
import itertools

import numpy as np

from workloads import normal, uniform, workload


def cart_pole(xp, x, u):
    s, c = xp.sin(x[1]), xp.cos(x[1])
    inertia, swing = 1 + 0.3 * s**2, 0.15 * s * x[3] ** 2
    push = (swing + u + 2.943 * c * s) / inertia
    return xp.stack([x[2], x[3], push, -(swing * c + u * c + 12.753 * s) / (0.5 * inertia)])


def defect(xp, pair, h):
    """Hermite-Simpson's error over an interval, from the state and control at both ends."""
    a, ua, b, ub = pair[0:4], pair[4], pair[5:9], pair[9]
    fa, fb = cart_pole(xp, a, ua), cart_pole(xp, b, ub)
    middle = cart_pole(xp, (a + b) / 2 + h / 8 * (fa - fb), (ua + ub) / 2)
    return b - a - h / 6 * (fa + 4 * middle + fb)


@workload
def collocation_blocks(ad, nodes=1000):
    """The blocks of a swing-up's constraint Jacobian and Lagrangian Hessian: 5,000 variables."""
    xp = ad.xp

    def error(pair):
        return defect(xp, pair, 2 / (nodes - 1))

    def blocks(jacobian):
        def f(z, prices):
            pairs = xp.concatenate([z[:-1], z[1:]], 1)
            curvature = ad.vmap(ad.hessian(lambda pair, price: price @ error(pair)))
            return ad.vmap(jacobian(error))(pairs), curvature(pairs, prices)

        return f

    args = normal(0, (nodes, 5)), normal(1, (nodes - 1, 4))
    return args, {"plain": blocks(ad.jacobian), "forward": blocks(ad.jacfwd)}


def cube_mesh(cells):
    """A unit cube cut into six tetrahedra for each cell: corners' places, and their numbers."""
    side = cells + 1
    places = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 3, indexing="ij"), -1)
    origins = np.arange(side**3).reshape((side,) * 3)[:-1, :-1, :-1].ravel()
    walks = [np.cumsum([0, *order]) for order in itertools.permutations([side**2, side, 1])]
    return places.reshape(-1, 3), (origins[:, None, None] + np.array(walks)).reshape(-1, 4)


def block_pattern(dofs, size):
    """For element matrices over `dofs`: each entry's slot, and the CSR columns and row starts."""
    keys, slots = np.unique(dofs[:, :, None] * size + dofs[:, None, :], return_inverse=True)
    starts = np.searchsorted(keys // size, np.arange(size + 1))
    return slots.reshape(len(dofs), -1), keys % size, starts


def elastic_energy(xp, corners, unshape):
    corners = corners.reshape(4, 3)
    strain = (corners[1:] - corners[0]).T @ unshape
    swell = xp.log(xp.linalg.det(strain))
    return 0.5 * (xp.sum(strain**2) - 3) - swell + 2 * swell**2


def elastic_body(cells):
    places, tets = cube_mesh(cells)
    unshape = np.linalg.inv((places[tets[:, 1:]] - places[tets[:, :1]]).transpose(0, 2, 1))
    dofs = (3 * tets[:, :, None] + np.arange(3)).reshape(-1, 12)
    return places.ravel() + normal(0, places.size, scale=0.03 / cells), unshape, dofs


@workload
def fem_assembly(ad, cells=12):
    """The values of a neo-Hookean body's assembled sparse Hessian."""
    xp = ad.xp
    x, unshape, dofs = elastic_body(cells)
    slots, columns, _ = block_pattern(dofs, len(x))

    def f(x, unshape, dofs, slots):
        each = ad.vmap(ad.hessian(functools.partial(elastic_energy, xp)))(x[dofs], unshape)
        return xp.zeros(len(columns)).at[slots].add(each.reshape(slots.shape))

    return (x, unshape, dofs, slots), {"plain": f}


@workload
def kalman(ad, steps=1000, states=4, sensors=2):
    """Value and gradient of a Kalman filter's likelihood in its matrices and noise levels."""
    xp = ad.xp

    def surprise(move, look, log_drift, log_noise, readings):
        drift, noise = xp.diag(xp.exp(log_drift)), xp.diag(xp.exp(log_noise))

        def step(belief, reading):
            mean, spread = belief
            mean, spread = move @ mean, move @ spread @ move.T + drift
            miss, doubt = reading - look @ mean, look @ spread @ look.T + noise
            gain = xp.linalg.solve(doubt, look @ spread).T
            cost = miss @ xp.linalg.solve(doubt, miss) + xp.linalg.slogdet(doubt)[1]
            return (mean + gain @ miss, spread - gain @ look @ spread), 0.5 * cost

        return xp.sum(ad.scan(step, (xp.zeros(states), xp.eye(states)), readings)[1])

    move = 0.9 * np.linalg.qr(normal(0, (states, states)))[0]
    args = (
        move,
        normal(1, (sensors, states)),
        normal(2, states, scale=0.3),
        normal(3, sensors, scale=0.3),
    )
    return (*args, normal(4, (steps, sensors))), {
        "plain": ad.value_and_grad(surprise, argnums=(0, 1, 2, 3))
    }


def arm(links):
    """For each link: its joint's frame and place, its mass, centre and inertia."""
    frames = np.linalg.qr(normal(0, (links, 3, 3)))[0]
    frames *= np.linalg.det(frames)[:, None, None]
    inertias = [np.diag(row) for row in 0.05 + 0.05 * uniform(3, (links, 3))]
    masses, centres = 1 + uniform(4, links), normal(2, (links, 3), scale=0.1)
    return list(
        zip(
            frames,
            normal(1, (links, 3), scale=0.2),
            masses.tolist(),
            centres,
            inertias,
            strict=True,
        )
    )


def torques(xp, body, q, rate, acceleration, gravity=9.81):
    """The recursive Newton-Euler algorithm for a chain of hinges."""
    z, cross = xp.asarray(np.array([0.0, 0.0, 1.0])), xp.cross
    spin, spin_up, speed_up, loads = 0 * z, 0 * z, gravity * z, []
    for i, (frame, place, mass, centre, inertia) in enumerate(body):
        frame, place, centre, inertia = map(xp.asarray, (frame, place, centre, inertia))
        c, s = xp.cos(q[i]), xp.sin(q[i])
        turn = frame @ xp.array([[c, -s, 0.0], [s, c, 0.0], [0.0, 0.0, 1.0]])
        speed_up = turn.T @ (speed_up + cross(spin_up, place) + cross(spin, cross(spin, place)))
        spin_up = turn.T @ spin_up + cross(turn.T @ spin, rate[i] * z) + acceleration[i] * z
        spin = turn.T @ spin + rate[i] * z
        force = mass * (speed_up + cross(spin_up, centre) + cross(spin, cross(spin, centre)))
        moment = inertia @ spin_up + cross(spin, inertia @ spin) + cross(centre, force)
        loads.append((turn, place, force, moment))
    pull, twist, result = 0 * z, 0 * z, []
    for turn, place, force, moment in reversed(loads):
        result.append((twist + moment)[2])
        pull = turn @ (pull + force)
        twist = turn @ (twist + moment) + cross(place, pull)
    return xp.stack(result[::-1])


@workload
def robot_arm(ad, links=7):
    """Derivatives of an arm's inverse dynamics at one state, as a controller asks for them."""
    body = arm(links)

    def f(q, rate, acceleration):
        return torques(ad.xp, body, q, rate, acceleration)

    return tuple(normal(5, (3, links))), {
        "plain": ad.jacobian(f, argnums=(0, 1, 2)),
        "forward": ad.jacfwd(f, argnums=(0, 1, 2)),
    }


@workload
def implicit_root(ad, n=30, knobs=5):
    """Hessian of a loss on the root of a nonlinear system, by the implicit function theorem."""
    xp = ad.xp
    coupling = 3 * np.eye(n) + normal(0, (n, n), scale=n**-0.5)
    mixing = normal(1, (n, knobs))

    def balance(x, p):
        return coupling @ x + xp.tanh(x) * xp.exp(p[0]) - mixing @ xp.sin(p)

    @ad.custom_jvp
    def root(p):
        return ad.while_loop(
            lambda x: xp.max(xp.abs(balance(x, p))) > 1e-12,
            lambda x: x - xp.linalg.solve(ad.jacfwd(balance)(x, p), balance(x, p)),
            xp.zeros(n),
        )

    @root.defjvp
    def rule(primals, tangents):
        x = root(*primals)
        shift = ad.jvp(lambda p: balance(x, p), primals, tangents)[1]
        return x, -xp.linalg.solve(ad.jacfwd(balance)(x, *primals), shift)

    def solved(p):
        return root(p) if ad.is_jax else ad.solvers.root(balance, xp.zeros(n), p)

    return (normal(2, knobs),), {"plain": ad.hessian(lambda p: xp.sum((solved(p) - 1) ** 2))}

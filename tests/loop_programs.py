"""Programs that update arrays in loops. Each takes `xp`: graphc, or `Plain` for a reference."""

import numpy as np

import graphc as gc


class Plain:
    """graphc's control flow, in Python. On complex numbers it gives derivatives to rounding."""

    arange = staticmethod(np.arange)

    @staticmethod
    def scan(f, carry, xs=None, length=None, reverse=False):
        ys = []
        for i in range(len(xs) if length is None else length)[:: -1 if reverse else 1]:
            carry, y = f(gc.tree_map(np.copy, carry), None if xs is None else xs[i])
            ys.insert(0 if reverse else len(ys), y)
        return carry, np.array(ys)

    @staticmethod
    def while_loop(goes_on, f, carry):
        while goes_on(carry):
            carry = f(gc.tree_map(np.copy, carry))
        return carry

    @staticmethod
    def fori_loop(lower, upper, f, carry):
        for i in range(lower, upper):
            carry = f(i, gc.tree_map(np.copy, carry))
        return carry

    @staticmethod
    def switch(index, branches, *operands):
        return branches[min(max(index, 0), len(branches) - 1)](*gc.tree_map(np.copy, operands))

    @classmethod
    def cond(cls, holds, yes, no, *operands):
        return cls.switch(int(holds), [no, yes], *operands)


def slope(program, a, direction):
    return np.imag(program(Plain, a + 1e-30j * direction)) / 1e-30


def curvature(program, a, first, second, step=1e-5):
    return (slope(program, a + step * second, first) - slope(program, a - step * second, first)) / (
        2 * step
    )


PROGRAMS = {}


def program(f):
    PROGRAMS[f.__name__] = f
    return f


@program
def reads(xp, a):
    return xp.scan(lambda s, i: (np.tanh(s) + a[i] * a[i - 1], None), a[0], xp.arange(len(a)))[0]


@program
def fills(xp, a):
    def step(u, i):
        u[i] = np.tanh(u[i - 1]) + a[i]
        return u, None

    return np.sum(xp.scan(step, 0 * a, xp.arange(len(a)))[0] ** 2)


@program
def swaps_and_reads_back(xp, a):
    def step(i, u):
        j = (7 * i + 3) % len(a)
        u[i], u[j] = np.sin(u[j]), u[i] * a[j]
        u[j - 1] += u[i] * u[j]
        return u

    return np.sum(np.sin(xp.fori_loop(0, len(a), step, a / 2)))


@program
def writes_fixed_entries(xp, a):
    def step(u, x):
        u[0] = np.sin(u[-1] + x)
        u[-1] += u[0] * u[5]
        u[3:5] = u[4:6] * x
        return u, u[4]

    u, ys = xp.scan(step, a / 2, a, reverse=True)
    return np.sum(u**2) + np.sum(ys**2)


@program
def writes_columns_and_parts_of_rows(xp, a):
    def step(i, u):
        u[:, i] = np.sin(u[:, i - 1]) * a[i]
        u[i % 4, 2:5] = u[0, i] * a[:3]
        u[1:, 1:][i % 3, i - 1] *= a[0]
        return u

    return np.sum(xp.fori_loop(1, len(a), step, np.arange(1.0, 5)[:, None] * a) ** 2)


@program
def writes_repeated_indices(xp, a):
    def step(i, u):
        places = (i + np.array([0, 3, 3, 9]) * (i % 3)) % len(a)
        u[places] = np.sin(u[places - 1] + a[:4])
        np.add.at(u, places, u[places - 2] * a[i] / 4)
        u[i // 2 + xp.arange(3)] = np.cos(u[i]) * a[:3]
        return u

    return np.sum(xp.fori_loop(0, len(a), step, a) ** 2)


@program
def branches(xp, a):
    def flip(u, i):
        u[i] = np.sin(u[i - 1] * u[i])
        return u, u[i] * u[i - 2]

    def dear(u, i):
        u[i] = np.sum(np.sin(u[i] * a[:20])) / 20
        return u, np.tanh(u[i] * a[i])

    def step(u, i):
        return xp.switch(i % 3, [flip, dear, lambda u, i: (u, u[i] ** 2)], u, i)

    u, ys = xp.scan(step, a, xp.arange(len(a)))
    return np.sum(u**2) + np.sum(ys)


@program
def accepts_or_rejects(xp, a):
    def step(i, u):
        def moved(u):
            u[i] = u[i] * u[i - 1] + a[i]
            return u

        u = xp.cond(np.real(a[i]) > 0, moved, lambda u: u, u)
        trial = u.copy()
        trial[i - 2] = np.sin(u[i])
        return np.where(np.real(a[i - 1]) > 0, trial, u)

    return np.sum(xp.fori_loop(0, len(a), step, a) ** 2)


@program
def nested(xp, a):
    def outer(i, u):
        def inner(j, u):
            u[i - j] = np.sin(u[i - j - 1]) * a[j] + u[i] / 2
            return u

        return xp.fori_loop(0, 3, inner, u)

    return np.sum(xp.fori_loop(0, len(a), outer, a) ** 2)


@program
def until(xp, a):
    def step(state):
        i, t, u = state
        u[i] = np.tanh(u[i - 1] + t) * a[i]
        return i + 1, t + np.sin(u[i]) / 9, u

    goes_on = lambda s: s[0] < len(a) - 3 * (np.real(a[0]) > 0)  # noqa: E731
    return np.sum(xp.while_loop(goes_on, step, (0, a[1], a))[2] ** 2)


SIMPLE = list(PROGRAMS)


@program
def fills_a_table(xp, a):
    def row(i, table):
        def cell(j, table):
            table[i, j] = np.sin(table[i - 1, j] * table[i, j - 1] + table[i - 1, j - 1]) + a[i]
            return table

        return xp.fori_loop(1, 4, cell, table)

    return np.sum(xp.fori_loop(1, len(a), row, np.arange(1.0, 5) * a[:, None]) ** 2)


@program
def inner_loops_read_each_other(xp, a):
    def outer(i, state):
        def from_(source):
            def inner(j, u):
                u[i - j] = np.sin(source[i - 2 * j]) * a[j]
                return u

            return inner

        u = xp.fori_loop(0, 3, from_(state[1]), state[0])
        return u, xp.fori_loop(0, 2, from_(u), state[1])

    u, v = xp.fori_loop(0, len(a), outer, (a, a * a))
    return np.sum(u * v)


@program
def climbs_a_heap(xp, a):
    def outer(u, i):
        def inner(state):
            j, u = state
            u[j] = np.sin(u[j // 2] + u[j] * first)
            return j // 8, u

        first = u[i - 1]
        u[i - 2] *= first
        j, u = xp.while_loop(lambda s: s[0] > 1 + (np.real(a[i]) > 0), inner, (i, u))
        return u, u[j] * first

    u, ys = xp.scan(outer, a, xp.arange(len(a)), reverse=True)
    return np.sum(u**2) + np.sum(ys * a)


@program
def loops_in_a_branch(xp, a):
    def outer(i, u):
        def inner(j, u):
            u[i - j] = np.sin(u[i - j] + u[i])
            return u

        def twice(u):
            step = lambda u, x: (xp.fori_loop(0, i % 3, inner, u), u[i] * x)  # noqa: E731
            return xp.scan(step, u, a[:2] * u[i])

        u, ys = xp.cond(np.real(a[i]) > 0, twice, lambda u: (u, a[:2]), u)
        u[i - 1] += ys[0] * ys[1] / 4
        return u

    return np.sum(xp.fori_loop(0, len(a), outer, a) ** 2)


@program
def chooses_between_trials(xp, a):
    def step(i, u):
        t, s = u.copy(), u.copy()
        t[i], s[i - 1 + xp.arange(2)] = np.sin(u[i - 1]), np.cos(u[i] * a[:2])
        u = np.where(np.real(t[i - 1] * s[i] * a[i]) > 0, t, s)
        t = u.copy()
        np.add.at(t, i - 3 * (i % 2) * np.arange(2), u[i] * a[:2] / 4)
        return xp.cond(np.real(t[i - 3]) > np.real(u[i - 2]), lambda: t, lambda: u)

    return np.sum(xp.fori_loop(0, len(a), step, a) ** 2)


@program
def branches_take_trials(xp, a):
    def step(i, u):
        def further(t):
            t[i - 2] *= a[i]
            return t

        t, s = u.copy(), u.copy()
        t[i] = np.sin(u[i - 1])
        np.add.at(s, i - np.array([1, 1]), np.sin(a[:2] * u[i - 2]) / 4)
        return xp.switch(
            i % 4 * (np.real(t[i]) > 0), [lambda: s, lambda: further(t.copy()), lambda: u]
        )

    return np.sum(xp.fori_loop(0, len(a), step, a) ** 2)


@program
def reads_the_old_array_late(xp, a):
    def step(u, i):
        new = u.copy()
        new[i] = np.sin(u[i - 1])
        new[i - 1] += a[i] / 4
        j = i - (np.real(new[i - 2]) > 0) - (np.real(new[i]) > 0)
        return new, u[j] * new[j - (np.real(u[j]) > 0)]

    u, ys = xp.scan(step, a, xp.arange(len(a)))
    return np.sum(u**2) + np.sum(ys)


@program
def ping_pong(xp, a):
    def step(i, state):
        u, v = state
        u[i] = np.sin(v[i - 1] + u[i - 2])
        return v, u

    u, v = xp.fori_loop(1, len(a), step, (a, a * a))
    return np.sum(u * u * v)


@program
def three_buffers_until(xp, a):
    def step(i, state):
        u, v, w = state
        u[i] = np.sin(v[i - 1] + w[i - 2])
        return v, w, u

    end = len(a) - 1 * (np.real(a[0]) > 0) - 1 * (np.real(a[1]) > 0)
    u, v, w = xp.fori_loop(0, end, step, (a, a * a, a / 2))
    return np.sum(u * u * v + w**3)


@program
def writes_through_a_reshape(xp, a):
    def step(i, u):
        rows = u.reshape(-1, 6).copy()
        rows[i // 6, i % 6] = np.sin(u[i - 1]) * rows[i // 12, 0]
        return rows.ravel()

    return np.sum(xp.fori_loop(0, len(a), step, a) ** 2)


SPARSE = list(PROGRAMS)  # in which a step touches a few entries
INTRICATE = SPARSE[len(SIMPLE) :]  # whose batches and second derivatives are slow to compile
# With several steps or loops within one of unknown length.
OPEN_ENDED = ["climbs_a_heap", "loops_in_a_branch", "three_buffers_until"]


@program
def reads_all_and_writes_one(xp, a):
    def step(i, u):
        u[i] = np.tanh(np.mean(u * a))
        u[i - 1] += np.mean(u * u)
        return u

    return np.sum(xp.fori_loop(0, len(a), step, a) ** 2)


@program
def keeps_the_old_array(xp, a):
    def step(state, i):
        u, old = state
        new = u.copy()
        new[i] = np.sin(old[i - 1] + u[i - 2])
        return (new, u), np.sum((new - old) ** 2)

    (u, old), ys = xp.scan(step, (a, a * a), xp.arange(len(a)))
    return np.sum(u * old) + np.sum(ys)


@program
def needs_a_copy_halfway(xp, a):
    def step(i, u):
        u[i] = np.sin(u[i - 1])
        v = u.copy()
        v[i + 1] = 0.5
        v[i + 2] += np.mean(u * v)
        return v

    return np.sum(xp.fori_loop(0, 5, step, a) ** 2)


@program
def tries_an_update_of_what_a_branch_gives(xp, a):
    def smoothed(u, s):
        u = np.sin(np.roll(u, 1)) + u / 2
        trial = u.copy()
        trial[1:3] = np.sin(u[1:3] * s)
        return u, np.mean(trial[:4] ** 2) + np.mean(trial)

    def step(i, state):
        u, s = xp.cond(i % 3 > 0, smoothed, lambda u, s: (u, s), *state)
        u[i] += s
        return u, s

    return np.sum(xp.fori_loop(0, 5, step, (np.tile(a, 40), a[0]))[0] ** 2)


@program
def swaps_arrays_in_a_branch(xp, a):
    def step(i, state):
        u, v = xp.cond(i % 3 == 0, lambda u, v: (v, u), lambda u, v: (u, v), *state)
        v[i] = np.sin(u[i - 1])
        return u, v

    u, v = xp.fori_loop(0, 7, step, (np.tile(a, 4), np.tile(a * a, 4)))
    return np.sum(u * u * v)


@program
def leapfrog(xp, a):
    def step(state, _):
        old, u = state
        return (u, 2 * u - old + 0.1 * (np.roll(u, 1) - u) * np.sin(a * old)), None

    return np.sum(xp.scan(step, (a, a), length=6)[0][1] ** 2)


@program
def walls(xp, a):
    def step(u, _):
        new = u + 0.2 * a * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)
        new[0], new[-1] = 0.0, new[-2]
        return new, None

    return np.sum(xp.scan(step, np.sin(a), length=7)[0] ** 2)

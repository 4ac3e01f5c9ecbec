"""NumPy programs with Python loops, some written out and some drawn at random."""

import random

import numpy as np

import graphc as gc


def jacobi(u, f, sweeps=40):
    u = u.copy()
    for _ in range(sweeps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = 0.25 * (around - f[1:-1, 1:-1])
    return u


def forward_substitution(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


def backward_substitution(a, b):
    x = np.zeros_like(b)
    for i in reversed(range(len(b))):
        x[i] = (b[i] - np.sum(a[i + 1 :, i] * x[i + 1 :])) / a[i, i]
    return x


def cholesky(a, b):
    a = a @ a.T + np.diag(b * b)
    for k in range(len(a)):
        a[k, k] = np.sqrt(a[k, k])
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k + 1 :, k])
    return np.tril(a)


def gram_schmidt(a, b):
    q = np.zeros_like(a)
    for k in range(len(a)):
        v = a[:, k] - q[:, :k] @ (q[:, :k].T @ a[:, k])
        q[:, k] = v / np.sqrt(v @ v)
    return q @ b


def gauss_seidel(a, b):
    a = a.copy()
    for _ in range(9):
        for i in range(1, len(a) - 1):
            a[i, 1:-1] = (a[i - 1, 1:-1] + a[i + 1, 1:-1] + a[i, 2:] + a[i, :-2]) / 4 + b[i]
    return a


def leapfrog(a, b):
    u = old = b
    misfit, snapshots = 0, []
    for step in range(200):
        u, old = 2 * u - old + 0.1 * a[0] * (np.roll(u, 1) + np.roll(u, -1) - 2 * u), u
        misfit = misfit + np.sum((u[:3] - np.sin(0.1 * step)) ** 2)
        if step % 45 == 0:
            snapshots.append(u)
    return np.stack(snapshots) + misfit


def trajectory(a, b):
    states = []
    for step in range(200):
        b = b + 0.01 * (np.cos(0.01 * step) - np.sum(a[0] * b) * b**3)
        states.append(b)
    return np.stack(states, axis=1)


def batches(a, b):
    return sum(np.sum(np.tanh(a[i : i + 4] @ b) ** 2) for i in range(len(a) - 4))


def durbin(a, b):
    y = b.copy()
    for k in range(2, len(b)):
        y[:k] += np.sin(a[0, :k] @ y[:k]) / 9 * np.flip(y[:k])
    return y


def rank_update(a, b):
    c = np.outer(b, b)
    for i in range(len(a)):
        c[i, : i + 1] += 1.5 * a[: i + 1] @ a[i]
    return c


def running_integrals(a, b):
    return np.stack([np.trapezoid(np.sin(a[0, i:] * b[i:])) for i in range(len(b) - 2)])


def kicked(a, b):
    for step in range(160):
        b = np.tanh(a @ b)
        if step == 70:
            b = b + 1
    return b


SQUARE = [
    *(forward_substitution, backward_substitution, cholesky, gram_schmidt, gauss_seidel),
    *(leapfrog, trajectory, batches, kicked, durbin, rank_update, running_integrals),
]
SIDE = 70


def put(x, key, value):
    """`x.at[key].set(value)`, for NumPy's arrays too."""
    if isinstance(x, gc.Array):
        return x.at[key].set(value)
    x = x.copy()
    x[key] = value
    return x


def drawn(seed):
    """The text of `f(a, b)`, for a matrix and a vector of `SIDE`. It suits complex steps."""
    draw = random.Random(seed)
    pick = draw.choice

    def index():
        return pick(["i", "i", "i - 1", "i + 1", "j", "-i", "3", "(i * 7) % 31", "i // 2", "i + j"])

    def window():
        ends = [":i", "i:", "i + 1 :", "2 : i + 3", "i : i + 5", "i : 2 * i + 1", "i::-1", ":i:2"]
        return pick([*ends, "1:-1", ":", "i : i + 8 : 2", "-i:", "j : i + j + 1"])

    def part(where):
        row = index()
        return pick([f"x[{where}]", f"y[{where}]", f"b[{where}]", f"C[{row}, {where}]",
                     f"m[{row}, {where}]", f"m[{where}, {row}]", f"a[{row}][{where}]"])  # fmt: skip

    def vector(where):
        one, other = part(where), part(where)
        turned = f"np.sin({one} * 2)[::-1]"
        return pick([one, f"np.sin({one} + {other})", f"np.cos({one} * {number(1)})", turned])

    def number(depth=0):
        simple = ["s", "t", "0.01 * i", "(i % 3) * t", part(index()), f"m[{index()}, {index()}]"]
        where = window()
        if depth or draw.random() < 0.4:
            return pick(simple)
        one, other = vector(where), vector(where)
        return pick([f"np.sin({one} @ {other})", f"np.sum({one}) / 40", f"np.prod(1 + {one} / 99)",
                     f"np.sum(np.diff({one}) ** 2) / 40", f"np.cos({one})[{pick([0, -1])}]",
                     f"np.sin({pick(simple)} + {pick(simple)})"])  # fmt: skip

    def statement():
        where, name = window(), pick("xy")
        return pick([
            f"{name}[{index()}] = {number()}", f"{name}[{index()}] += {number()} / 9",
            f"{name}[{where}] = {vector(where)} * 0.9", f"{name}[{where}] -= {vector(where)} / 9",
            f"{name}[{where}] = {number()}", f"m[{index()}, {where}] = {vector(where)} * 0.9",
            f"m[{index()}, {index()}] = {number()}", f"m[{where}, {index()}] *= 0.9",
            f"m[{where}, {where}] += np.outer({vector(where)}, {vector(where)}) / 50",
            f"{name}[{where}] = np.sin(m[{where}, :i] @ b[:i])",
            f"s = np.sin(s + {number()})", f"s, t = t, 1 * {number()}", "x, y = y, x",
            f"{name} = np.sin({name} + {vector(':')})", f"kept.append(1 * {number()})",
            f"{name} = put({name}, {index()}, {number()})", f"rows.append({vector(':')} + 0.5)",
        ])  # fmt: skip

    lines = ["x, y, m, s, t, j = b.copy(), b * 0.5, a.copy(), b[0] + 1, b[1] + 1, 1"]
    lines += ["kept, rows = [s], [b]"]
    for _ in range(pick([1, 1, 2])):
        header = f"for i in {pick(['range(1, 30)', 'range(28, 0, -1)', 'range(2, 30, 2)'])}:"
        body = [pick([""] * 8 + ["if i % 2: ", "if i == 12: ", "if i > 15: "]) + statement()
                for _ in range(draw.randint(1, 4))]  # fmt: skip
        loop = [header, *(f"    {x}" for x in body)]
        if draw.random() < 0.2:
            loop = ["for j in range(9):", *(f"    {x}" for x in loop), f"    {statement()}"]
        lines += loop
    lines += ["return x + y * s + m.sum(0) * t + np.stack(kept).sum() + np.stack(rows)[::2].sum(0)"]
    return "def f(a, b):\n" + "".join(f"    {line}\n" for line in lines)

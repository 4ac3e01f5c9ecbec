"""Assignment, `x += y` and `x.at` do what they do in NumPy, or are refused."""

import itertools

import mpmath
import numpy as np
import pytest

import graphc as gc
from checks import MODES, check_derivatives, same, sample
from graphc import ir, simplify
from graphc.tracing import tracing


def test_updates_match_numpy(target):
    def f(x):
        y = x * 2
        alias, snapshot, entry, picked = y, y.copy(), y[0, 0], y[[0]]
        total = before = y.sum()
        y += np.ones(3)
        y *= y[::-1]
        total += 1
        picked -= 1
        return y, alias, snapshot, entry, picked, total, before

    x = sample((2, 3), np.float32)
    for got, want in zip(gc.jit(f, target=target)(x), f(x), strict=True):
        same(got, want)


def test_elimination_writes_through_the_rows_that_it_picks(target):
    def reduced(a):
        a = a.copy()
        for column in range(2):
            pivot = a[np.argmax(abs(a[:, column]))]
            pivot /= pivot[column]
            a[:, 2] -= a[:, column] * pivot[2]
        return np.sum(a**3) + np.einsum("ij->i", a)[0]

    a, step = sample((3, 3), seed=3), 1e-6 * np.eye(9).reshape(9, 3, 3)
    value, slopes = gc.jit(gc.value_and_grad(reduced), target=target)(a)
    same(value, reduced(a))
    same(slopes.ravel(), [(reduced(a + h) - reduced(a - h)) / 2e-6 for h in step], rtol=1e-6)


def test_a_row_out_of_range_names_the_line_that_picked_it(cpu_target):
    def f(x, k):
        row = x[k]
        return row * 2

    with pytest.raises(gc.IndexingError, match=r"row = x\[k\]"):
        gc.jit(f, target=cpu_target)(np.ones((2, 3)), 2)


def test_an_update_through_a_picked_row_is_written_once():
    x, k = gc.input("x", (5, 3)), gc.input("k", (), int)
    once, plain = x.copy(), x.copy()
    once[k] += 1
    plain[k] = plain[k] + 1
    assert len(ir.topological([once._node])) == len(ir.topological([plain._node]))


def test_an_update_keeps_the_shape_and_the_kind():
    x = gc.input("x", 3, np.int32) + 1
    with pytest.raises(gc.ShapeError, match="in place"):
        x += np.ones((2, 3), np.int32)
    with pytest.raises(gc.DTypeError, match="in place"):
        x /= 2


SHARING = ["x.reshape(-1)", "x.ravel()[1:]", "x.T.diagonal()", "np.einsum('ii->i', x[:, 1:])"]
SHARING += ["np.einsum('...j', x)", "x[k].reshape(3, 1)", "x.reshape(3, 2)[k]"]
SHARING += ["np.lib.stride_tricks.sliding_window_view(x, 2, 1)"]


@pytest.mark.parametrize("text", SHARING)
def test_what_may_share_memory_is_refused(text):
    x = gc.input("x", (2, 3)) + 1
    names = {"np": np, "x": x, "k": gc.input("k", (), int)}
    view = eval(text, names)
    with pytest.raises(gc.UnsupportedError, match="cannot write through"):
        view += 1
    x += 1
    with pytest.raises(gc.UnsupportedError, match="base was updated"):
        view * 2
    assert (eval(text, names) * 2).shape == view.shape


# fmt: off
PROGRAMS = [
    "y[1] = 7", "y[-1, 2] = v[0]", "y[:, 1] = v[:3]", "y[1:, ::-2] = v[:2]", "y[...] = v",
    "y[None, 0] = v[None, None]", "y[5:] = 1", "y[1:] = y[:-1]", "y[0] += v; y[:, 0] *= 2",
    "y[0][1] = 3; y.T[2] = v[1:]", "w = y[1:].T; y[2, 1] = 9; y[0] = w[:, 1]; w += 1",
    "w = y[::-1, None][1:]; w[0, 0, 1:3] = 0; y[0] = w[0, 0]", "y[[0, 2]] = v",
    "y[[0, 0, 2], [1, 1, 3]] = v[:3]", "y[:, [3, 0]] = y[:, [0, 3]]", "y[[0, 0]] += 1",
    "y[np.eye(3, 4) > 0] = v[:3]", "y[y > 0] = 0", "y[y[:, 0] > 0] = v", "y[1, v > 0] = v[0]",
    "y[:, v > 0] = y[:, :1]", "y[v[0] > 0] = 1", "y[k] = v", "y[k, k] += 1", "y[i] = 2",
    "y[i, 1] = v[:3]", "y[i[:, None], i] = y[:, :3]", "np.add.at(y, i, v)",
    "np.add.at(y, (i, 1), 1)", "np.add.at(y, y > 0, 1)", "np.multiply(v, 2, out=y[0])",
    "np.fill_diagonal(y, v[:3])", "np.flip(y)[0] = v", "np.split(y, 2, 1)[1].fill(4)",
    "np.expand_dims(y[:1], 1).squeeze()[1] = 0", "np.moveaxis(y, 0, 1)[0] = 0", "y[1].sort()",
    "y = y > 0; y[0, ::2] = False; y[i] = y[::-1]", "y = y.astype(int); y[i, 0] = v[:3] * 3",
    "y[i[0]][1] = 3", "w = y[i[0]]; w *= v; w[1:] += y[1, 1:]", "y[i[0]] += v; y[:, i[1]] *= 2",
    "w = y[:, i[0]]; y += 1; y[:, 0] = w", "y[0], y[i[0]] = y[i[0]], y[0]", "y[1] = y[i[0]]",
    "w = y[i[0]].copy(); y[i[0]] = 0; y[1] = w", "y[None, 1:][0, :, i[0]][None][i[0] * 0][0] = 5",
    "np.subtract.at(y, i, v)", "y.flat[i] = 9",
    "y[::2] = -0.0; y = np.signbit(y)",
    "y[0, 0] = 1; w = y.copy(); y[0, 1] = 2; w[0, 2] = 3; y += w",
]
# fmt: on


@pytest.mark.parametrize("rows", [3, "n"])
def test_programs(target, rows):
    def run(text, x, v, i, k):
        names = {"np": np, "y": x * 2, "v": v, "i": i, "k": k}
        exec(text, names)
        return names["y"]

    fixed_only = ("eye", "diagonal", "[:3]", "v[1:]", "5:", "i[:, None]", "y[i] = y")
    texts = [x for x in PROGRAMS if rows == 3 or not any(word in x for word in fixed_only)]
    data = sample((3, 4)), sample(4, seed=1), np.array([2, 0, -1]), np.int32(-2)
    f = gc.jit(lambda *args: [run(text, *args) for text in texts], target=target)
    results = f.compile(gc.input("x", (rows, 4)), *data[1:])(*data)
    for text, got in zip(texts, results, strict=True):
        same(got, run(text, *data), text)


def test_every_combination_of_entries():
    mask = np.array([True, False, True, True])
    entries = [1, slice(3, 0, -2), None, ..., np.array([0, -1]), np.array([[1], [2]]), mask, True]
    data = sample((3, 4, 5))
    for key in itertools.chain(*(itertools.product(entries, repeat=k) for k in (1, 2, 3))):
        replaced, added = data.copy(), data.copy()
        try:
            replaced[key] = values = sample(data[key].shape, seed=1)
        except IndexError:
            continue
        np.add.at(added, key, values)
        at = gc.constant(data).at[key]
        got = gc.compile([], [at.set(values), at.add(values)], target="numpy")()
        same(got, [replaced, added], repr(key))


def test_random_reads_and_writes_of_blocks():
    def f(x):
        rng, y = np.random.default_rng(0), x * 1

        def entry(size):
            ends = sorted(rng.integers(0, size + 1, 2).tolist())
            return [ends[0] % size, slice(*ends), slice(*ends, 2), slice(None)][rng.integers(4)]

        for step in range(150):
            source, place = (tuple(map(entry, y.shape)) for _ in range(2))
            y[place] += np.sin(y[source].sum() / 1000 + step)
        return y

    x = sample((12, 11, 3))
    same(gc.jit(f, target="numpy")(x), f(x))


@pytest.mark.parametrize("size", [1500, "n"])
def test_the_last_of_repeated_indices_wins(target, size):
    indices, values = np.random.default_rng(0).integers(-6, 6, 1500), sample(1500)
    i, v = gc.input("i", size, int), gc.input("v", size)
    f = gc.compile([i, v], gc.constant(np.ones(20)).at[i].set(v), target=target)
    want = np.ones(20)
    want[indices] = values
    same(f(indices, values), want)
    with pytest.raises(IndexError, match="out of range"):
        f(indices + 20, values)


def test_filling_entry_by_entry_stays_linear(unrolled):
    def f(x):
        y, z = gc.zeros((1000, 500)), gc.zeros(1000)
        for k in range(1, 300):
            y[k][k] = y[k - 1, k - 1] + x
            z = z.at[k].set(z[k - 1] * x)
        return y, z

    x = gc.input("x")
    with tracing():
        nodes = ir.topological(simplify.roll([y._node for y in f(x)]))
    assert sum(len(node.operands) for node in nodes) < 20 * 300
    assert sum(node.shape in ((1000, 500), (1000,)) for node in nodes) == 2


def test_the_mask_of_many_reads_is_one_sum():
    x = gc.input("x", 600)
    y = gc.sqrt(x)
    slopes = gc.adjoint(sum(y[k] for k in range(1, 41)), x)
    assert not any(node.op is ir.OR for node in ir.topological([slopes._node]))
    data, want = np.full(600, -1.0), np.zeros(600)
    data[1:41], want[1:41] = 4, 1 / 4
    same(gc.compile([x], slopes)(data), want)


def test_reading_back_a_filled_array(target):
    def f(x):
        y = x * 1
        for k in range(1, 40):
            y[k] = y[k - 1] / 2 + x[k]
        z = y * y.sum()
        return sum(y[k : k + 3].prod() + z[k] for k in range(0, 38, 5))

    x = sample(40)
    value, slopes = gc.jit(gc.value_and_grad(f), target=target)(x)
    same(value, f(x))
    same(slopes, [f(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(40)])


def test_derivatives():
    def f(t, point):
        x = t + point
        y = gc.zeros(4)
        y[0], y[1:] = x**2, gc.sin(x)
        y[(point > 0) * np.full(3, 3)] = gc.stack([x, x, x**3])
        y[y < -100] = 0
        y[::2] *= x
        return y.at[[0, 0]].add(x**4).sum()

    def exact(t, point):
        x = t + point
        return x**3 + 2 * x**4 + mpmath.sin(x) + x * mpmath.sin(x) + x**3

    check_derivatives("numpy", f, exact, np.array([0.3, 1.2]), order=3)


@pytest.mark.parametrize("key", ["0", "slice(None, None, 3)", "[0]", "x < 0", "x.argmin()"])
@pytest.mark.parametrize("mode", MODES)
def test_what_is_overwritten_is_discarded(key, mode):
    def f(x):
        y = gc.sqrt(x)
        y[eval(key, {"x": x})] = 1
        return (y * y).sum()

    same(gc.grad(f, mode=mode)(np.array([-1.0, 4.0, 9.0])), [0.0, 1.0, 1.0])


def test_a_function_updates_its_arguments_but_not_the_callers():
    def f(x, y):
        x *= x
        y += x
        return gc.sum(y)

    def outer(x, y):
        return gc.grad(f)(x, y), x, y

    x = sample(3)
    same(gc.jit(outer, target="numpy")(x, x + 1), [2 * x, x, x + 1])


def test_data_that_is_passed_to_a_transform_is_not_written():
    def f(x, weights):
        weights[0] = 5
        return gc.sum(x * weights)

    weights = np.ones(2)
    same([gc.grad(f)(np.ones(2), weights), weights], [[5.0, 1.0], [1.0, 1.0]])


def test_a_captured_array_cannot_be_updated():
    total = gc.constant(np.zeros(2))
    with pytest.raises(gc.UnsupportedError, match="captured"):
        gc.vmap(total.__iadd__)(np.ones(3))
    with pytest.raises(gc.UnsupportedError, match="captured"):
        gc.vmap(lambda x: total[1:].fill(x))(np.ones(3))

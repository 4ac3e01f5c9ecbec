"""Components and ravel_tree: names survive every transform, and cost nothing."""

import copy
import itertools
import math
import pickle
from collections import namedtuple

import numpy as np
import pytest

import graphc as gc
from checks import MODES, same, sample

W, B, S = sample((2, 3)), sample(3, seed=1), 0.7
FLAT = np.concatenate([W.ravel(), B, [S]])


def nested():
    return gc.Components(layer={"w": W, "b": B}, s=S)


def cubic(p):
    return p.s * gc.sum(p.layer.w**2 * p.layer.b)


def cubic_hessian():
    h = np.zeros((10, 10))
    for i, j in np.ndindex(2, 3):
        h[3 * i + j, 3 * i + j] = S * B[j]  # half of the diagonal: the transpose adds the rest
        h[3 * i + j, 6 + j], h[3 * i + j, 9] = 2 * S * W[i, j], 2 * W[i, j] * B[j]
        h[6 + j, 9] += W[i, j] ** 2
    return h + h.T


def test_parts_lie_in_keyword_order_and_are_views():
    p = nested()
    same(np.asarray(p), FLAT)
    same(p.layer.w, W), same(p["layer.b"], B), same(p["layer"]["w"], W), same(p.s, S)
    assert (len(p), p.shape, list(p.keys()), "layer.w" in p) == (10, (10,), ["layer", "s"], True)
    p.layer.w[1, 2] = 5.0
    p.s += 1
    same(np.asarray(p)[[5, 9]], [5.0, S + 1])
    assert W[1, 2] != 5.0
    flat, total = np.asarray(p), np.zeros(10)
    p *= 2
    np.add(total, p, out=total)
    same(flat[5], 10.0), same(total, flat), same(p.layer.b, 2 * B)


def test_any_tree_is_a_part_and_any_string_a_name():
    Pair = namedtuple("Pair", "first second")
    p = gc.Components(**{"layers": [{"w": W}, None, Pair(B, 1.0)], "size": 2.0, "a.b */": 3.0})
    same(p.layers[0]["w"], W), same(p["layers.2.first"], B), same(p.layers[2].second, 1.0)
    assert (p.layers[1], p.size, p["a.b */"], np.size(p)) == (None, 2.0, 3.0, 12)
    assert gc.Components(a=W.astype(np.float32), b=1.0).dtype == np.float32
    same(np.asarray(gc.Components()), np.zeros(0))


def test_a_list_of_numbers_is_an_array():
    p = gc.Components(v=[1.0, 2], layer={"m": [[1, 2], (3, 4)]}, ragged=[[1, 2], [3]], each=[B, B])
    same(p.v * 2, [2.0, 4.0]), same(p.layer.m, [[1.0, 2.0], [3.0, 4.0]])
    same(p.ragged[1], [3.0]), same(p["each.1"], B)
    same(gc.grad(lambda x: gc.sum(gc.Components(v=[x, 2 * x, 1.0]).v ** 2))(3.0), 30.0)
    same(gc.grad(lambda x: gc.sum(p.replace(v=[x, 1.0]).v ** 2))(3.0), 6.0)


def test_dtypes_of_parts():
    whole = gc.Components(a=1, b=2)
    same(np.asarray(whole.replace(a=0.5)), [0.5, 2.0])
    same(gc.grad(lambda x: whole.replace(a=x).a ** 2)(1.5), 3.0)

    def f(number):
        narrow = B.astype(np.float32)
        return gc.Components(a=narrow, s=number), gc.ravel_tree([narrow, number])[0]

    for named, flat in (f(0.1), gc.jit(f, "numpy")(0.1)):
        assert (named.dtype, flat.dtype, flat[3]) == (np.float32, np.float64, 0.1)


def test_graphcs_functions_keep_names_as_numpys_do():
    def f(p):
        return gc.exp(p), gc.where(p > 0, p, 1), gc.zeros_like(p), gc.nn.silu(p), gc.special.erf(p)

    for results in (f(nested()), gc.jit(f, "numpy")(nested())):
        wanted = np.exp(B), np.where(B > 0, B, 1), 0 * B, B / (1 + np.exp(-B)), map(math.erf, B)
        for got, want in zip(results, wanted, strict=True):
            same(got.layer.b, list(want))
    assert type(gc.cumsum(nested())) is np.ndarray


def test_it_serves_where_an_array_does():
    p = nested()
    assert np.isfinite(p).all() and not (p != p).any()
    same(p.mean(), FLAT.mean()), same(p.reshape(2, 5), FLAT.reshape(2, 5))
    same(np.where(p > 0)[0], np.where(FLAT > 0)[0])
    slopes = gc.jacobian(lambda p: p.s * p.layer.b)(p)
    same(slopes[:, "layer.b"], S * np.eye(3)), same(slopes[1, "s"], B[1:2])
    same(slopes[..., "s"], B[:, None]), same(gc.hessian(cubic)(p)[..., "s"], cubic_hessian()[:, 9:])
    same(np.asarray(slopes.T), np.asarray(slopes).T), same(slopes.T["layer.b", :], S * np.eye(3))


def test_copies_share_nothing():
    p, flat = nested(), np.arange(10.0)
    copies = [p.with_flat(flat), p.replace(), p.copy(), copy.copy(p), copy.deepcopy(p), p + 0]
    for other in [*copies, pickle.loads(pickle.dumps(p))]:
        other.layer.b = 0.0
        same(other.layer.b, np.zeros(3))
    same(np.asarray(p), FLAT), same(flat, np.arange(10.0))


def test_replace(cpu_target):
    q = nested().replace(s=2, **{"layer.b": -B})
    same(np.asarray(q), [*W.ravel(), *-B, 2.0])
    same(nested().replace(layer={"b": B, "w": 2 * W}).layer.w, 2 * W)
    slope = gc.jit(gc.grad(lambda b: cubic(nested().replace(**{"layer.b": b}))), cpu_target)
    same(slope(B), S * (W**2).sum(0))


def test_arithmetic_keeps_names(cpu_target):
    def f(p, v):
        return [2 * p - p / 4, v + p, np.exp(-p) ** 2, np.zeros_like(p), v * 2 - p], [
            *(p @ p, np.sum(p * v), gc.sum(p**2), np.linalg.norm(p), p[2:4], p[None, :] @ v)
        ]

    v = sample(10)
    for named, plain in (f(nested(), v), gc.jit(f, cpu_target)(nested(), v)):
        want_named, want_plain = f(FLAT, v)
        for got, want in zip(named, want_named, strict=True):
            same(got.layer.b, want[6:9])
        for got, want in zip(plain, want_plain, strict=True):
            same(got, want)


def test_hessian_in_every_mix_of_modes(target):
    def every(p):
        pairs = itertools.product(MODES, MODES)
        mixes = [gc.jacobian(gc.grad(cubic, mode=a), mode=b) for a, b in pairs]
        return [f(p) for f in (*mixes, gc.hessian(cubic))]

    want, f = cubic_hessian(), gc.jit(every, target)
    for h in [*f(nested()), *f(nested())]:
        same(np.asarray(h), want)
        same(h["layer.w", "layer.b"], want[:6, 6:9]), same(h["s", "layer"], want[9:, :9])
        same(h.layer.w.layer.b, want[:6, 6:9].reshape(2, 3, 3))
        same(h["s", :], want[9:]), same(h[1, 7], want[1, 7])


def test_other_derivatives(cpu_target):
    def f(p, v):
        return gc.hvp(cubic)(p, v), gc.hvp(cubic)(p, p.with_flat(v)), gc.laplacian(cubic)(p)

    v, h = sample(10), cubic_hessian()
    for by_vector, by_names, trace in (f(nested(), v), gc.jit(f, cpu_target)(nested(), v)):
        same(by_vector.layer.b, (h @ v)[6:9]), same(np.asarray(by_names), h @ v)
        same(trace, np.trace(h))


@pytest.mark.parametrize("mode", MODES)
def test_jacobians_between_components_and_arrays(cpu_target, mode):
    def f(p, x):
        return gc.Components(y=p.layer.w @ x["v"], z=p.s), p.s * x["v"]

    jacobian = gc.jit(gc.jacobian(f, (0, 1), mode=mode), cpu_target)
    (named_p, named_x), (plain_p, _) = jacobian(nested(), {"v": B})
    same(named_p["y", "layer.w"], np.kron(np.eye(2), B)), same(named_p["z", "s"], [[1.0]])
    same(named_x["v"].y, W), same(named_x["v"].z, np.zeros(3))
    same(plain_p.s, B), same(plain_p.layer.w, np.zeros((3, 2, 3)))


def test_vmap_and_scan(target):
    flats = sample((4, 10))
    ws, bs, ss = flats[:, :6].reshape(4, 2, 3), flats[:, 6:9], flats[:, 9]
    by_parts = gc.Components(layer={"w": ws, "b": bs}, s=ss)
    stacked = gc.tree_map(lambda *x: np.stack(x), *map(nested().with_flat, flats))
    same(np.asarray(stacked), flats)

    def f(batch, by_parts, p):
        slope = gc.grad(cubic)
        some = p.replace(s=1.0).layer
        return [
            *(gc.vmap(slope)(batch), gc.vmap(slope)(by_parts)),
            gc.scan(lambda _, row: (None, slope(row)), None, batch)[1],
            gc.vmap(slope, out_axes=-1)(batch),
            gc.vmap(lambda q, s: s * q.w[0], in_axes=(None, 0))(some, batch.s),
            gc.vmap(gc.hessian(cubic))(batch),
            gc.scan(lambda q, _: (q / 2, None), p, length=3)[0],
        ]

    *slopes, across, scaled, hessians, halved = gc.jit(f, target)(stacked, by_parts, nested())
    want = ss[:, None] * (ws**2).sum(1)
    for slope in slopes:
        same(slope.layer.b, want), same(np.asarray(slope)[:, 6:9], want)
    same(across.layer.b, want.T), same(scaled, ss[:, None] * W[0]), same(halved.layer.w, W / 8)
    same(hessians["s", "layer.b"], (ws**2).sum(1)[:, None])


def test_graphs_by_hand(cpu_target):
    of_inputs = gc.Components(
        layer={"w": gc.input("w", (2, 3)), "b": gc.input("b", 3)}, s=gc.input("s")
    )
    for p in (of_inputs, nested().with_flat(gc.input("p", 10))):
        f = gc.compile([p], gc.adjoint(cubic(p), p), cpu_target)
        for _ in range(2):
            same(f(nested()).layer.b, S * (W**2).sum(0))
    held = gc.variable(nested())
    slope = gc.adjoint(cubic(held) * gc.constant(nested()).s, held)
    same(gc.compile([], slope, "numpy")().layer.b, S**2 * (W**2).sum(0))


def test_reading_a_part_copies_nothing():
    parts = {"w": sample((40, 30)), "b": sample(30)}

    def stats(params):
        f = gc.jit(lambda p, x: gc.tanh(x @ p["w"] + p["b"]))
        return f.compile(params, sample((500, 40))).stats

    named, plain = stats(gc.Components(**parts)), stats(parts)
    assert (named.kernels, named.workspace_bytes) == (plain.kernels, plain.workspace_bytes)


def test_parts_of_a_long_vector_wherever_they_are_used(target):
    parts = {"s": 0.5, "w": sample((7, 7)) + 9 * np.eye(7), "b": sample(7), "rows": sample((40, 7))}

    def f(p, index):
        w, b, rows = p["w"], p["b"], p["rows"]
        last = gc.scan(lambda h, row: (np.tanh(h @ w * p["s"] + row), None), b, rows)[0]
        return last, np.linalg.solve(w, b), rows[index], rows, rows.reshape(20, 14).sum(0), rows @ w

    index = np.array([39, 0, 5])
    results = gc.jit(f, target)(gc.Components(**parts), index)
    for got, want in zip(results, f(parts, index), strict=True):
        same(got, want, rtol=1e-9)


def test_tree_map_goes_by_parts():
    same(np.asarray(gc.tree_map(np.sum, nested())), [W.sum(), B.sum(), S])
    other = gc.Components(s=1.0, layer={"b": B, "w": W})
    same(np.asarray(gc.tree_map(np.subtract, nested(), other)), [0.0] * 9 + [S - 1])
    assert gc.tree_map(np.shape, nested()) == {"layer": {"w": (2, 3), "b": (3,)}, "s": ()}
    assert gc.tree_map(lambda x: x.dtype, nested())["s"] == np.float64


def test_the_callers_parts_are_never_written():
    def f(p):
        p.layer.b[0] = 0.0
        return cubic(p)

    p = nested()
    same(gc.grad(f)(p).layer.b, S * (W**2).sum(0) * [0, 1, 1])
    gc.grad(lambda x, p: x * f(p))(1.0, p)
    same(np.asarray(p), FLAT)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda p: p.layer.v, AttributeError, "no part 'v'; the parts are b, w"),
        (lambda p: p["layer.v"], KeyError, "no part 'layer.v'.*layer.w"),
        (lambda p: p.replace(t=1), AttributeError, "no part 't'"),
        (lambda p: gc.hessian(cubic)(p)["s", "t"], KeyError, "no part 't'"),
        (lambda p: gc.jacobian(lambda p: p.layer.b)(p)["s", :], KeyError, "axis of 's'.*no names"),
        (lambda p: setattr(p, "s", gc.input("s")), TypeError, "use `p.replace`"),
        (lambda p: p["s", "s"], KeyError, "at most 1"),
        (lambda p: p.replace(layer={"w": W.T, "b": B}), ValueError, r"layer\['w'\].*\(2, 3\)"),
        (lambda p: p.with_flat(B), ValueError, r"\(10,\), got \(3,\)"),
        (lambda p: p + gc.Components(x=FLAT), TypeError, r"layer=\(w=\[2,3\].*got \(x=\[10\]"),
        (lambda p: gc.tree_map(p, abs), TypeError, "tree_map: expected a function"),
        (lambda p: gc.jit(cubic).compile(p)(gc.Components(x=FLAT)), TypeError, r"p: .*x=\[10\]"),
        (lambda p: gc.Components(a="text"), TypeError, "'a'"),
        (lambda p: gc.Components(a=gc.input("a", "n")), ValueError, "'a'.*fixed sizes"),
        (lambda p: gc.ravel_tree(p)[1](B), ValueError, "expected 10 entries"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words) as caught:
        mistake(nested())
    assert isinstance(caught.value, gc.GraphcError)


def test_ravel_tree(cpu_target):
    tree = {"w": W.astype(np.float32), "rest": [3, None, nested()]}
    flat, unravel = gc.ravel_tree(tree)
    same(flat, np.concatenate([W.astype(np.float32).ravel(), [3], FLAT]))
    for back in (unravel(flat), gc.jit(lambda t: unravel(gc.ravel_tree(t)[0]), cpu_target)(tree)):
        same(back["w"], tree["w"]), same(back["rest"][0], 3), same(back["rest"][2].layer.w, W)
        assert not np.shares_memory(back["rest"][2].layer.w, flat)
    same(pickle.loads(pickle.dumps(unravel))(flat)["w"], tree["w"])
    same(gc.ravel_tree({})[0], np.zeros(0))


def test_a_python_integer_must_fit_the_other_parts():
    pixels = np.array([1, 2], np.int8)
    p = gc.Components(pixels=pixels, level=100)
    assert np.asarray(p.replace(level=-128)).tolist() == [1, 2, -128]
    for use in (
        lambda: gc.Components(pixels=pixels, level=300),
        lambda: p.replace(level=300),
        lambda: setattr(p, "level", 300),
    ):
        with pytest.raises(gc.RangeError, match=r"level.*number 300 does not fit int8"):
            use()

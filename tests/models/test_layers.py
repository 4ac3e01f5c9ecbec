"""Activations, layers, and parameter files."""

import dataclasses
import json
import os
from collections import namedtuple
from pathlib import Path

import mpmath
import numpy as np
import pytest

import graphc as gc
from checks import check_derivatives, same, sample
from graphc.nn import Chain, Dense, Embedding

ACTIVATIONS = [
    (gc.nn.leaky_relu, lambda x: x if x > 0 else x / 100),
    (lambda x: gc.nn.elu(x, 1.5), lambda x: x if x > 0 else 1.5 * mpmath.expm1(x)),
    (gc.nn.gelu, lambda x: x * mpmath.ncdf(x)),
    (
        lambda x: gc.nn.gelu(x, approximate=True),
        lambda x: x * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + 0.044715 * x**3))) / 2,
    ),
    (gc.nn.silu, lambda x: x / (1 + mpmath.exp(-x))),
]


@pytest.mark.parametrize(("f", "exact"), ACTIVATIONS)
def test_activations(cpu_target, f, exact):
    points = np.array([-6.0, -0.3, 0.4, 800.0])
    for dtype in (np.float32, np.float64):
        same(f(points.astype(dtype)), np.array([float(exact(x)) for x in points], dtype))
    check_derivatives(cpu_target, lambda t, x: f(x + t), lambda t, x: exact(x + t), points, 3)


def test_glorot_weights():
    params = Chain(Dense(200, 100), gc.tanh, Embedding(50, 100)).init(
        np.random.default_rng(0), "f4"
    )
    for weight, variance in ((params[0]["weight"], 2 / 300), (params[2]["weight"], 2 / 150)):
        assert weight.dtype == np.float32 and abs(weight).max() <= (3 * variance) ** 0.5
        assert abs(weight.var() / variance - 1) < 0.05
    same(params[0]["bias"], np.zeros(100, np.float32))
    assert params[1] is None
    first, second = Chain(Dense(2, 2), Dense(2, 2)).init(7)
    assert not np.array_equal(first["weight"], second["weight"])


def test_a_chain_on_labels_and_rows(target):
    model = Chain(Embedding(5, 4), Dense(4, 3, gc.nn.silu), np.sin, Dense(3, 1))
    params, labels = model.init(0, np.float32), np.array([[4, 0, 4], [1, 2, 3]])
    table, first, _, last = params
    z = table["weight"][labels] @ first["weight"]
    want = np.sin(z / (1 + np.exp(-z))) @ last["weight"]

    def every(params, labels):
        rows = gc.nn.one_hot(labels, 5, np.int32)
        inputs = [labels, rows.astype(bool), rows.astype(np.float64)]
        named = gc.Components(layers=params).layers
        results = [model(params, x) for x in inputs], gc.vmap(model, (None, 0))(named, labels)
        return rows, model.layers[0](params[0], rows, one_hot=True), *results

    for rows, embedded, ways, mapped in (
        every(params, labels),
        gc.jit(every, target)(params, labels),
    ):
        same(rows, np.eye(5, dtype=np.int32)[labels]), same(embedded, table["weight"][labels])
        for got in (*ways, mapped):
            same(got, want)


def test_inputs_may_be_lists_or_components_of_traced_numbers():
    dense, table = Dense(2, 1), Embedding(3, 2)
    params, rows = dense.init(0), table.init(0)
    same(gc.grad(lambda t: dense(params, [t, 2.0])[0])(1.0), params["weight"][0, 0])
    same(
        gc.grad(lambda p: dense(params, p)[0])(gc.Components(t=1.0, x=2.0)).x,
        params["weight"][1, 0],
    )
    same(gc.jit(lambda i: table(rows, [i, 0]), "numpy")(2), rows["weight"][[2, 0]])


def test_a_label_out_of_range_names_the_layer(target):
    model = Embedding(3, 2)
    f = gc.jit(lambda p, a, b: (model(p, a), gc.nn.one_hot(b, 4)), target)
    params, good = model.init(0), np.array([0, 2])
    for bad in (-1, 4):
        with pytest.raises(IndexError, match=rf"Embedding\(3, 2\): .* 0 to 2, got {bad}"):
            f(params, np.array([0, bad]), good)
        with pytest.raises(IndexError, match=rf"one_hot: .* 0 to 3, got {bad}"):
            f(params, good, np.array([bad, 0]))
        with pytest.raises(IndexError, match=rf"layer 0: Embedding\(3, 2\).* got {bad}"):
            Chain(model)([params], [bad])


MODEL = Chain(Dense(2, 8, gc.tanh), Dense(4, 1))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda p: MODEL(p, sample((5, 3))), ValueError, r"layer 0: Dense\(2, 8, tanh\).*\[5,3\]"),
        (lambda p: gc.jit(MODEL)(p, sample(2)), ValueError, r"layer 1: Dense\(4, 1\).* 4 features"),
        (lambda p: MODEL(p[:1], sample(2)), TypeError, "list of 2 parameters, got 1"),
        (lambda p: MODEL(p[::-1], sample(2)), ValueError, r"layer 0.*\['weight'\].*\(2, 8\)"),
        (lambda p: MODEL([{"w": 1}, p[1]], sample(2)), TypeError, "layer 0.*'weight'.*'w'"),
        (lambda p: Embedding(3, 2)(Embedding(3, 2).init(0), [0.0, 1.0]), ValueError, "3 features"),
        (lambda p: gc.nn.one_hot([0.5], 2), TypeError, "one_hot: expected integers"),
        (lambda p: Dense(2, 0), ValueError, r"Dense\(2, 0\)"),
        (lambda p: Dense(2, 1, "tanh"), TypeError, "activation"),
        (lambda p: Chain(Dense), TypeError, "argument 0, got <class"),
        (lambda p: gc.nn.save(p, "p.npz"), TypeError, "path first, got list"),
        (lambda p: MODEL.init(-1), TypeError, "seed, got -1"),
        (lambda p: MODEL.init(None), TypeError, "Generator"),
        (lambda p: MODEL.init(0, int), TypeError, "float32 or float64"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words) as caught:
        mistake(MODEL.init(0))
    assert isinstance(caught.value, gc.GraphcError)


Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass
class Scale:
    factor: object


def odd_tree():
    named = gc.Components(layer={"w": np.arange(6.0).reshape(2, 3)}, s=0.5)
    return {
        "file": [np.float32([1.5]), None, (np.int64(3), np.array([True]))],
        "a/b": Pair(named, Scale(np.zeros((0, 2)))),
        "a.b": {7: np.array(2.0), (1, "x"): np.array([1, 2], np.int32)},
        "__tree__": np.ones(2),
    }


@pytest.mark.parametrize("is_stored", [False, True])
def test_parameters_come_back_from_a_file(tmp_path, is_stored):
    path = Path(__file__).with_name("parameters_1.npz") if is_stored else tmp_path / "weights"
    if not is_stored:
        gc.nn.save(path, odd_tree())
        assert os.listdir(tmp_path) == ["weights"]
    for loaded in (gc.nn.load(path), gc.nn.load(path, like=odd_tree())):
        gc.tree_map(lambda got, want: same(got, want) or got, loaded, odd_tree())
        same(loaded["a/b"].first.layer.w[1], [3.0, 4.0, 5.0])
    assert type(loaded["a/b"].second) is Scale
    with np.load(path, allow_pickle=False) as plain:
        same(plain["a.b.first.layer.w"], np.arange(6.0).reshape(2, 3))


def test_a_failed_save_loses_nothing(tmp_path, monkeypatch):
    path = tmp_path / "p.npz"
    gc.nn.save(path, [np.ones(2)])
    with pytest.raises(TypeError, match=r"params\[1\]"):
        gc.nn.save(path, [np.zeros(2), object()])

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gc.nn.save(path, [np.zeros(2)])
    with pytest.raises(FileNotFoundError, match=r"nowhere/p\.npz"):
        gc.nn.save(tmp_path / "nowhere" / "p.npz", [])
    assert os.listdir(tmp_path) == ["p.npz"]
    same(gc.nn.load(path)[0], np.ones(2))


def test_files_of_other_kinds(tmp_path):
    path = tmp_path / "p.npz"
    gc.nn.save(path, MODEL.init(0))
    with pytest.raises(ValueError, match=r"\[0\]\['weight'\]: expected the shape \(3, 8\)"):
        gc.nn.load(path, like=Chain(Dense(3, 8), Dense(4, 1)).init(0))
    for content in (b"", b"text", path.read_bytes()[:-40]):
        path.write_bytes(content)
        with pytest.raises(gc.FormatError, match="not a whole"):
            gc.nn.load(path)
    np.savez(path, a=np.array([{}], object))
    with pytest.raises(gc.FormatError, match="pickle"):
        gc.nn.load(path)
    np.savez(path, __tree__=json.dumps({"version": 99}))
    with pytest.raises(gc.FormatError, match="newer graphc"):
        gc.nn.load(path)
    np.savez(path, a=np.ones(2))
    same(gc.nn.load(path)["a"], np.ones(2))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_activations_take_narrow_integers_as_float64(dtype):
    x = np.array([1, 3], dtype)
    got = gc.jit(lambda x: [f(x) for f, _ in ACTIVATIONS], "numpy")(x)
    for values, (_, exact) in zip(got, ACTIVATIONS, strict=True):
        assert values.dtype == np.float64
        np.testing.assert_allclose(values, [float(exact(mpmath.mpf(k))) for k in (1, 3)], 1e-14)

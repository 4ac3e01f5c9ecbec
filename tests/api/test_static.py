"""Strings, functions and static fields are the structure of a tree, not its data."""

import dataclasses
import pickle

import numpy as np
import pytest

import graphc as gc
import graphc_runtime
from checks import same

X = np.array([1.0, 2.0])


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    power: int = dataclasses.field(default=2, metadata={"static": True})
    name: str = "layer"


def loss(layer):
    return np.sum(layer.weight**layer.power if layer.power > 2 else -layer.weight)


def test_leaves():
    tree = {"layer": Layer(X), "f": np.sin, "more": [np.sum, gc.jit(abs), len, "text", 3.0, None]}
    assert gc.tree_leaves(tree) == [X, 3.0]
    assert gc.tree_map(np.size, tree)["layer"] == Layer(2)


def test_a_change_inside_a_static_field_shows():
    class Settings:
        scale = 1.0

    settings, f = Settings(), gc.jit(lambda layer: layer.weight * layer.power.inner.scale)
    settings.inner = Settings()
    for scale in (1.0, 2.0):
        settings.inner.scale = scale
        same(f(Layer(X, settings)), scale * X)


def test_each_value_has_its_own_trace():
    slope = gc.jit(gc.grad(loss))
    for power, want in [(2, -np.ones(2)), (3, 3 * X**2), (3, 3 * X**2), (2, -np.ones(2))]:
        got = slope(Layer(X, power))
        same(got.weight, want)
        assert (type(got.power), got.power, got.name) == (int, power, "layer")
    same(pickle.loads(pickle.dumps(gc.jit(loss)))(Layer(X, 3)), 9.0)


def test_a_function_is_followed_like_one_that_is_captured():
    scale = [2.0]
    apply, f = gc.jit(lambda f, x: f(x), "numpy"), lambda x: scale[0] * x
    same(apply(f, X), 2 * X)
    scale[0] = 3.0
    same(apply(f, X), 3 * X)
    same(apply(np.exp, X), np.exp(X))


def test_in_transforms_and_optimisers():
    same(gc.vmap(loss)(Layer(np.stack([X, 2 * X]), 3)), [9.0, 72.0])
    last = gc.fori_loop(0, 3, lambda _, x: dataclasses.replace(x, weight=2 * x.weight), Layer(X))
    same(last.weight, 8 * X)
    sgd = gc.optim.SGD(0.5)
    same(sgd.update(Layer(X), gc.grad(loss)(Layer(X)), sgd.init(Layer(X)))[0].weight, X + 0.5)


def test_another_value_is_refused():
    with pytest.raises(gc.TreeError, match=r"layer\.power: expected the static 3, got 4"):
        gc.jit(loss, "numpy").compile(Layer(X, 3))(Layer(X, 4))
    with pytest.raises(gc.DTypeError, match="expected floats, got a str"):
        gc.grad(len)("text")
    with pytest.raises(gc.DTypeError, match="got str"):
        gc.jit(np.sin, "numpy").compile(1.0)("1.5")


def test_files(tmp_path):
    gc.jit(loss).compile(Layer(X, 3)).save(tmp_path / "f.gc")
    same(graphc_runtime.load(tmp_path / "f.gc")(Layer(X, 3)), 9.0)
    gc.nn.save(tmp_path / "p.npz", Layer(X, 3))
    assert gc.nn.load(tmp_path / "p.npz").power == 3
    with pytest.raises(gc.TreeError, match="expected the static 2, got 3"):
        gc.nn.load(tmp_path / "p.npz", like=Layer(X))
    with pytest.raises(gc.TreeError, match="static values"):
        gc.nn.save(tmp_path / "p.npz", [X, np.sin])


def test_a_file_that_holds_a_static_field_as_an_array(tmp_path):
    fields = [("weight", object), ("power", int)]
    gc.nn.save(tmp_path / "p.npz", dataclasses.make_dataclass("Model", fields)(X, 3))
    fields[1] += (dataclasses.field(metadata={"static": True}),)
    loaded = gc.nn.load(tmp_path / "p.npz", like=dataclasses.make_dataclass("Model", fields)(-X, 3))
    same(loaded.weight, X)
    assert type(loaded.power) is int

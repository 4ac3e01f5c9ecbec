"""Containers keep their meaning in a tree, or are refused."""

import copy
import dataclasses
import enum
import functools
import pickle
from collections import defaultdict, namedtuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphc as gc

W = np.array([3.0, 4.0])
Pair = namedtuple("Pair", "w other")


@dataclasses.dataclass
class Model:
    w: np.ndarray
    scale: dataclasses.InitVar[float] = 1.0

    def __post_init__(self, scale):
        self.scale = scale

    @functools.cached_property
    def total(self):
        return self.w.sum()


@dataclasses.dataclass(slots=True)
class Slotted:
    w: np.ndarray


class Wider(Slotted):
    __slots__ = ("scale",)


class Noted(Pair):
    scale = 1.0


def with_scale(record):
    record.scale = 5.0
    return record


USES = [
    lambda f, m: gc.jit(f, "numpy")(m),
    lambda f, m: gc.grad(f)(m),
    lambda f, m: gc.vmap(f)(m),
    lambda f, m: gc.scan(lambda c, _: (c, f(c)), m, length=1),
    lambda f, m: f(gc.tree_map(np.copy, m)),
    lambda f, m: f(pickle.loads(pickle.dumps(gc.jit(lambda m: m, "numpy")(m)))),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("m", [Model(W, 5.0), with_scale(Wider(W)), with_scale(Noted(W, None))])
def test_an_attribute_that_is_not_a_field_is_refused_if_it_is_read(m, use):
    use(lambda m: np.sum(m.w), m)
    with pytest.raises(gc.TreeError, match="'scale', which is not one"):
        use(lambda m: np.sum(m.w) * getattr(m, "scale", 1), m)


def test_a_record_without_them_is_otherwise_the_same():
    m = gc.tree_map(lambda w: 2 * w, Model(1.0, 5.0))
    assert isinstance(m, Model) and m == copy.deepcopy(m) == Model(2.0)
    assert repr(m) == "Model(w=2.0)" and with_scale(m).scale == 5
    assert pickle.loads(pickle.dumps(gc.Components(m=Model(1.0, 5.0)))).m == Model(1.0)


def test_the_class_default_does_not_serve_a_later_call(cpu_target):
    f = gc.jit(lambda m: m.w * m.scale, cpu_target)
    for g in (f, f.compile(Model(W))):
        assert_array_equal([g(Model(W)), g(Model(W))], [W, W])
        with pytest.raises(gc.TreeError, match="'scale'"):
            g(Model(W, 5.0))


def test_a_cached_property_is_computed_again_unless_that_would_change_it():
    f, m = gc.jit(lambda m: m.total, "numpy"), Model(W.copy())
    assert m.total == f(m) == 7
    assert_array_equal(gc.grad(f)(m).w, [1, 1])
    m.w[0] = 0
    with pytest.raises(gc.TreeError, match="'total'"):
        f(m)


def test_a_namedtuple_is_not_constructed_twice():
    class Doubled(Pair):
        def __new__(cls, w):
            return super().__new__(cls, 2 * w, None)

    assert gc.jit(lambda p: p, "numpy")(Doubled(1.0)) == (2, None)


def test_a_defaultdict_keeps_its_factory(cpu_target):
    f = gc.jit(lambda d: (d["a"] + d["b"], d), cpu_target)
    for factory in (float, float, lambda: 5.0):
        total, d = f(defaultdict(factory, a=1.0))
        assert (total, d["c"]) == (1 + factory(), factory())


def test_keys_differ_by_type(cpu_target):
    f = gc.jit(lambda d: d, cpu_target)
    for key in (1, 1, 1.0, True, 0.0, -0.0, (1,), (1.0,), "a", enum.StrEnum("Name", "a").a):
        assert repr(*f({key: 2.0})) == repr(key)


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object
    aside: object = dataclasses.field(default=None, compare=False)


class Equal:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __hash__(self):
        return hash(self.value)


@pytest.mark.parametrize(
    "wrap, unwrap",
    [
        (lambda k: Pair(k, None), lambda p: p.w),
        (lambda k: Frozen((k,)), lambda p: p.value[0]),
        (lambda k: Frozen(0, [k]), lambda p: p.aside[0]),
        (lambda k: (frozenset([k]),), lambda p: min(p[0])),
        (Equal, lambda p: p.value),
    ],
)
def test_static_arguments_differ_by_type_at_every_depth(wrap, unwrap):
    traces, x = [], np.ones(1, np.int32)
    f = gc.jit(lambda x, s: traces.append(1) or x * unwrap(s), "numpy", static_argnums=1)
    values = (1, 1.0, np.int64(1), np.float32(1), 0.0, -0.0)
    for k in values * 2:
        assert f(x, wrap(k)).tobytes() == (x * k).tobytes()
    assert len(traces) == len(values)

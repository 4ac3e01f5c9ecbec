"""A jitted function follows what it captures, and traces and compiles no more than it must."""

import argparse
import collections
import contextvars
import ctypes
import dataclasses
import functools
import gc as collector
import logging
import os
import pickle
import sys
import threading
import types
import typing
import weakref

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc
from graphc.api import captures, facts, memory, witnesses
from graphc.api.compilation import Compiled

X = np.array([1.0, 2.0, 3.0])
LARGE = 40_000  # elements, so that the kernel is asked where it can tell


def jit(f, **options):
    return gc.jit(f, "numpy", **options)


@pytest.fixture
def compilations(monkeypatch):
    made, start = [], Compiled.__init__
    monkeypatch.setattr(Compiled, "__init__", lambda *args: made.append(1) or start(*args))
    return made


@pytest.fixture(params=["by pages", "by comparing"])
def either_way(request, monkeypatch):
    if request.param == "by comparing":
        monkeypatch.setattr(memory.Pages, "protected", lambda *_: None)


# Each defines `f`, which gives `k * x`, and then sets k from 2 to 5.
PROGRAMS = {
    "global": ("k = 2\ndef f(x): return k * x", "k = 5"),
    "helper": ("k = 2\ndef g(): return k\ndef f(x): return g() * x", "k = 5"),
    "redefined helper": ("def g(): return 2\ndef f(x): return g() * x", "def g(): return 5"),
    "shadowed builtin": ("def f(x): return abs(2) * x", "abs = lambda _: 5"),
    "comprehension": ("k = 2\ndef f(x): return [k * x for _ in 'a'][0]", "k = 5"),
    "either": ("a = b = Space(k=2)\ndef f(x): return (a if x.ndim else b).k * x", "a.k = 5"),
    "cell": (
        "def make(k):\n def put(v):\n  nonlocal k; k = v\n return lambda x: k * x, put\n"
        "f, put = make(2)",
        "put(5)",
    ),
    "default": ("def f(x, k=2): return k * x", "f.__defaults__ = (5,)"),
    "keyword default": ("def f(x, *, k=2): return k * x", "f.__kwdefaults__['k'] = 5"),
    "array default": ("a = np.array(2)\ndef f(x, k=a): return k * x", "a[()] = 5"),
    "code": ("def f(x): return 2 * x", "f.__code__ = (lambda x: 5 * x).__code__"),
    "function attribute": ("def f(x): return f.k * x\nf.k = 2", "f.k = 5"),
    "module": ("def f(x): return settings.k * x", "settings.k = 5"),
    "import": ("def f(x):\n import settings\n return settings.k * x", "settings.k = 5"),
    "from": ("def f(x):\n from settings import k\n return k * x", "settings.k = 5"),
    "module passed": ("g = lambda m: m.k\ndef f(x): return g(settings) * x", "settings.k = 5"),
    "globals()": ("k = 2\ndef f(x): return globals()['k'] * x", "k = 5"),
    "eval": ("m = Model()\ndef f(x): return eval('m.k * x')", "m.k = 5"),
    "entry": ("d = {'a': [1, 2]}\ndef f(x): return d['a'][-1] * x", "d['a'].append(5)"),
    "get": ("d = {}\ndef f(x): return d.get('k', 2) * x", "d['k'] = 5"),
    "long list": ("a = [2] + [0] * 20\ndef f(x): return sum(a) * x", "a[15] = 3"),
    "set": ("s = {2}\ndef f(x): return max(s) * x", "s.add(5)"),
    "deque": ("q = collections.deque([2], 1)\ndef f(x): return q[0] * x", "q.append(5)"),
    "chain map": ("d = collections.ChainMap({'k': 2})\ndef f(x): return d['k'] * x", "d['k'] = 5"),
    "view": ("d = {1: 2}; v = d.values()\ndef f(x): return sum(v) * x", "d[1] = 5"),
    "bound get": ("d = {1: 2}; get = d.get\ndef f(x): return get(1) * x", "d[1] = 5"),
    "tuple": ("t = ([2],)\ndef f(x): return t[0][0] * x", "t[0][0] = 5"),
    "bytearray": ("b = bytearray([2])\ndef f(x): return b[0] * x", "b[0] = 5"),
    "namespace": ("n = argparse.Namespace(k=2)\ndef f(x): return vars(n)['k'] * x", "n.k = 5"),
    "getattr": ("n = Space()\ndef f(x): return getattr(n, 'k', 2) * x", "n.k = 5"),
    "getattr of a class": ("def f(x): return getattr(Model, 'j', 2) * x", "Model.j = 5"),
    "getattr of a result": (
        "m = Model(); g = lambda *_: m; k = 'k'\ndef f(x): return getattr(g('j', 1), k) * x",
        "m.k = 5",
    ),
    "next link": ("n = Space(next=Model())\ndef f(x): return n.next.k * x", "n.next.k = 5"),
    "record": ("a = np.full(1, 2, [('k', int)]); r = a[0]; f = lambda x: r['k'] * x", "a['k'] = 5"),
    "poly1d": ("p = np.poly1d([2.0])\ndef f(x): return p(0) * x", "p[0] = 5"),
    "context": ("v = contextvars.ContextVar('v')\ndef f(x): return v.get(2) * x", "v.set(5)"),
    "thread": ("t = threading.local(); t.k = 2\ndef f(x): return t.k * x", "t.k = 5"),
    "self": ("m = Model(); f = m.times", "m.k = 5"),
    "class": ("m = Model(); f = m.times", "Model.k = 5"),
    "method": ("m = Model(); f = lambda x: m.times(x)", "Model.times = lambda _, x: 5 * x"),
    "own method": ("m = Model(); f = lambda x: m.times(x)", "m.times = lambda x: 5 * x"),
    "new class": ("m = Model(); f = m.times\nclass B: k = 5", "m.__class__ = B"),
    "new base": ("class A(Model): pass\nclass B(Model): k = 5\nf = A()", "A.__bases__ = B,"),
    "new dict": ("m = Model(); f = m.times", "m.__dict__ = {'k': 5}"),
    "its dict": ("m = Model(); f = m.times", "vars(m)['k'] = 5"),
    "grown list": ("a = [2]\ndef f(x): return sum(a) * x", "a.extend([0] * 999 + [3])"),
    "ufunc": ("k = 2; u = np.frompyfunc(lambda _: k, 1, 1)\ndef f(x): return u(0) * x", "k = 5"),
    "callable": ("f = Model()", "f.k = 5"),
    "layers": ("ms = [Model()]\ndef f(x): return sum(m(x) for m in ms)", "ms[0].k = 5"),
    "property": ("m = Model()\ndef f(x): return m.same * x", "m.k = 5"),
    "class method": ("def f(x): return Model.shared() * x", "Model.k = 5"),
    "super": ("class B(Model):\n def times(s, x): return super().times(x)\nf = B()", "f.k = 5"),
    "slots": ("class S: __slots__ = 'k'\ns = S(); s.k = 2\ndef f(x): return s.k * x", "s.k = 5"),
    "__getattr__": (
        "class D(dict): __getattr__ = dict.__getitem__\nd = D(k=2)\ndef f(x): return d.k * x",
        "d['k'] = 5",
    ),
    "dataclass": (
        "d = dataclasses.make_dataclass('D', ['k'])(2)\n"
        "def f(x): return dataclasses.astuple(d)[0] * x",
        "d.k = 5",
    ),
    "partial": ("m = Model(); f = functools.partial(lambda m, x: m.k * x, m)", "m.k = 5"),
    "keywords": ("f = functools.partial(lambda x, k: k * x, k=2)", "f.keywords['k'] = 5"),
    "grad": ("k = 2; f = gc.grad(lambda x: k * np.sum(x * x) / 2)", "k = 5"),
    "vmap": ("k = 2; f = gc.vmap(gc.jit(lambda x: k * x))", "k = 5"),
    "rule": (
        "k = 2; g = gc.custom_jvp(np.sin); g.defjvps(lambda t, y, x: k * x * t)\n"
        "f = gc.vmap(gc.grad(g))",
        "k = 5",
    ),
    "scan": ("k = 2\ndef f(x): return gc.scan(lambda c, r: (c, k * r), 0, x)[1]", "k = 5"),
    "chain": ("k = 2; c = gc.nn.Chain(lambda x: k * x); f = lambda x: c([None], x)", "k = 5"),
    "components": ("p = gc.Components(k=2.0)\ndef f(x): return p.k * x", "p.k = 5"),
    "Array": ("a = gc.constant([2.0])\ndef f(x): return a * x", "a[0] = 5"),
    "consumed": ("a = np.ones(2)\ndef f(x): return a.sum() * x", "a[0] = 4"),
    "base": ("a = np.ones(4); v = a[::2]\ndef f(x): return v.sum() * x", "a[2] = 4"),
    "shape": ("a = np.ones((2, 5))\ndef f(x): return a.shape[0] * x", "a = a.T"),
    "objects": ("a = np.array([Model()])\ndef f(x): return a[0].k * x", "a[0].k = 5"),
    "sparse": ("s = scipy.sparse.csr_array([[2]])\ndef f(x): return s.sum() * x", "s.data[0] = 5"),
    "spline": (
        "s = scipy.interpolate.PPoly([[2.0]], [0, 1])\ndef f(x): return s(0.5) * x",
        "s.c[0, 0] = 5",
    ),
    "singleton": ("one = functools.cache(Model)\ndef f(x): return one().k * x", "one().k = 5"),
    "cleared": (
        "k = [2]; get = functools.lru_cache(k.pop); get()\ndef f(x): return get() * x",
        "k.append(5); get.cache_clear()",
    ),
    "proxy": ("m = Model(); p = weakref.proxy(m)\ndef f(x): return p.k * x", "m.k = 5"),
    "lazy": ("d = {}\ndef f(x): return d.setdefault('k', 2) * x", "d['k'] = 5"),
    "cached": ("m = Model()\ndef f(x): return m.cached * x", "m.k = 5; del m.cached"),
}
PRELUDE = """
class Model:
    k = 2
    same = property(lambda self: self.k)
    cached = functools.cached_property(lambda self: self.k)
    shared = classmethod(lambda cls: cls.k)
    def times(self, x): return self.k * x
    def __call__(self, x): return self.times(x)
"""


@pytest.fixture(params=["by witnesses", "in Python"])
def with_and_without_c(request, monkeypatch):
    gc.jit(lambda x: -x)(X)  # loads the bridge
    if request.param == "in Python":
        monkeypatch.setattr(witnesses, "bridge_address", lambda _: None)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_change_shows(name, monkeypatch, with_and_without_c):
    settings = types.ModuleType("settings")
    settings.k = 2
    monkeypatch.setitem(sys.modules, "settings", settings)
    modules = (argparse, collections, contextvars, dataclasses, functools, scipy, threading)
    scope = {"__name__": "program", "gc": gc, "np": np, "Space": types.SimpleNamespace}
    scope |= {x.__name__: x for x in (*modules, settings, weakref)}
    exec(PRELUDE + PROGRAMS[name][0], scope)
    f = jit(scope["f"])
    assert_allclose(f(X), 2 * X)
    assert f._latest[0]() and f._latest[0](), "nothing has changed yet"
    exec(PROGRAMS[name][1], scope)
    assert_allclose(f(X), 5 * X)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="Python keeps no witnesses")
def test_witnesses_spare_the_test_until_a_write():
    class Model:
        pass

    def put(value):
        model.k = value

    gc.jit(lambda x: -x)(X)
    model, tests = Model(), []
    for _ in range(100):  # so that Python specialises the write
        put(2.0)
    holds = witnesses.witnessed(lambda: tests.append(1) or model.k == 2, [model])
    assert all(holds() for _ in range(50)) and len(tests) == 1
    for count in range(100):
        put(3.0 + count)
        assert not holds()
        put(2.0)
        assert holds()
    tests.clear()
    assert all(holds() for _ in range(1000)) and len(tests) < 200


@pytest.mark.parametrize(
    "change",
    ["a[-1, -1] = 9", "a.shape = a.shape[::-1]", "a.dtype = np.uint16", "whole[1, 2] = 9"],
)
@pytest.mark.parametrize("view", ["whole", "whole[1:]", "whole[::-1, None, 2]"])
def test_any_change_to_a_small_array_shows(view, change, with_and_without_c):
    whole = -np.arange(15, dtype=np.int16).reshape(5, 3)
    a = eval(view, {"whole": whole})
    f = jit(lambda x: x[0] * a)
    for _ in range(3):
        assert_array_equal(f(X), a)
    exec(change)
    assert_array_equal(f(X), a)


def test_the_fast_path_follows_too_but_a_compiled_function_does_not(target):
    weights, k = np.ones(3), 1.0
    f = gc.jit(lambda x: k * (weights @ x), target)
    snapshot = f.compile(X)
    for k in (1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 1.0):
        assert [f(X), f(X), snapshot(X)] == [k * (weights @ X)] * 2 + [6]
        weights[0] += k


def test_equal_values_of_other_types():
    f = jit(lambda x: x * k)
    for k in (1, 1.0, True, 0.0, -0.0, np.float32(0)):
        assert f(np.ones(1, np.int32)).tobytes() == (np.ones(1, np.int32) * k).tobytes()


def test_a_deleted_variable_is_an_error():
    scope = {"k": 2}
    f = jit(eval("lambda x: k * x", scope))
    f(X), scope.pop("k")
    with pytest.raises(NameError):
        f(X)


def test_what_arguments_lead_to():
    class Options:
        k, table = 2, np.ones(2)

    @dataclasses.dataclass
    class Point:
        x: float
        k = 1

        def scaled(self):
            return self.k * self.x

    options = Options()
    f = jit(lambda p, o: p.scaled() * o.k * o.table.sum(), static_argnums=1)
    g = jit(lambda self, x: self.k * x, static_argnums=0)
    assert [f(Point(1.0), options), g(options, 1.0)] == [4, 2]
    options.k = 3
    assert [f(Point(1.0), options), g(options, 1.0)] == [6, 3]
    options.table[0] = 2
    assert f(Point(1.0), options) == 9
    Point.k = 10
    assert f(Point(1.0), options) == 90


@pytest.mark.parametrize("view", [np.s_[:], np.s_[3:-5], np.s_[::-2]], ids=str)
def test_any_element_of_a_large_array(view, either_way):
    whole, traces = np.zeros(LARGE), []
    a = whole[view]
    f, g = jit(lambda x: traces.append(1) or x + a.sum()), jit(lambda x: x - whole.sum())
    for count, place in enumerate([0, len(a) // 2, len(a) // 2, -1], 1):
        a[place] += 1
        assert [g(0.0), f(0.0), g(0.0), f(0.0), len(traces)] == [-count, count] * 2 + [count]


@pytest.mark.parametrize("make", [list, lambda x: dict(enumerate(x))], ids=["list", "dict"])
def test_a_long_container_is_not_walked_at_each_call(make, monkeypatch):
    table, key, walks = make([1] * 1000), 500, []
    f = jit(lambda x: x * table[key] * len(table))
    assert f(1) == 1000
    if type(table) is list or sys.version_info < (3, 14):
        with monkeypatch.context() as patch:
            patch.setitem(facts._SCOPE, "are_same", lambda *_: walks.append(1))
            assert f(1) == 1000 and not walks
    table[key] = 1.0
    assert f(1).dtype == float
    table.pop(999)
    assert f(1) == 999
    table.clear()
    with pytest.raises(LookupError):
        f(1)


def test_writes_by_the_kernel_by_a_thread_and_through_a_file(tmp_path):
    a, mapped = np.zeros(LARGE), np.memmap(tmp_path / "mapped", float, "w+", shape=LARGE)
    f = jit(lambda x: x + a.sum() + mapped.sum())
    assert f(0.0) == 0
    np.ones(1).tofile(tmp_path / "one")
    with open(tmp_path / "one", "rb", buffering=0) as file:
        file.readinto(a[LARGE // 2 :])
    assert f(0.0) == 1
    (thread := threading.Thread(target=a.__setitem__, args=(LARGE // 3, 1))).start()
    thread.join()
    assert f(0.0) == 2
    with open(tmp_path / "mapped", "r+b") as file:
        file.seek(4 * LARGE), file.write(np.ones(1).tobytes())
    assert f(0.0) == 3 and a.flags.writeable


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_its_own_array():
    a = np.zeros(LARGE)
    f = jit(lambda x: x + a.sum())
    f(0.0)
    if not (child := os.fork()):
        try:
            for _ in range(2):
                a[LARGE // 2] += 1
                status = int(f(0.0))
        finally:
            os._exit(locals().get("status", 9))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert f(0.0) == 0


def test_state_that_tracing_changes_causes_no_trace():
    count, log, cache = 0, [], {}

    def counted(x):
        nonlocal count
        count += 1
        log.append(x.shape)
        logging.getLogger("model").debug("traced")
        return x * cache.setdefault(x.shape, 2)

    f, g = jit(counted), jit(lambda x: -counted(x))
    cache.update({(3,): 2})
    for _ in range(3):
        f(X[:2]), g(X[:2]), f(X), g(X)
    assert count == 4


def test_state_that_tracing_changes_and_uses():
    class Clock:
        ticks = calls = 0

        def tick(self, x):
            self.ticks += 1
            return self.ticks * x

        def report(self, x):
            self.calls += 1
            str(self.calls)
            return x

    clock = Clock()
    f, g = jit(clock.tick), jit(clock.report)
    assert [f(1.0) + g(0.0) for _ in range(5)] == [1, 2, 3, 4, 5]
    assert clock.calls == 2  # the second trace shows that the count does not matter


def test_state_that_is_reset_after_a_warm_up():
    def step(x):
        k, s.phase = {"first": 1, "later": 2}[s.phase], "later"
        return k * x

    s, f = types.SimpleNamespace(phase="first"), jit(step)
    f(1.0)
    s.phase = "first"
    assert [f(1.0) for _ in range(3)] == [1, 2, 2]


@pytest.mark.parametrize(
    "step",
    [
        "k = s.queue.pop()",
        "k = next(s.items)",
        "k = 1 if s.is_first else 2; s.is_first = False",
        "k = 1 if s.last is None else 2; s.last = 'set'",
        "key = 'n'; s.counts[key] += 1; k = s.counts[key]",
        "s.counts['n'] += 1; k = s.counts['n']",
        "s.counts['n'] += 1; k = s.counts['n'] // 4",
        "global t; t += 1; k = 1 if t < 4 else 2",
        "s.t += 1; k = max(s.t, 3)",
        "s.array += 1; k = 1",
        "s.array[0] += 1; k = 1",
        "global array; array += 1; k = 1",
    ],
)
def test_a_function_that_changes_its_state_as_it_goes(step):
    def run(wrap):
        s = types.SimpleNamespace(queue=[3, 2, 1, 1], items=iter([1, 1, 2, 3]), array=np.zeros(1))
        s.is_first, s.last, s.counts, s.t = True, None, {"n": 0}, 0
        exec(f"def f(x): {step}; return k * x", scope := {"s": s, "array": s.array, "t": 0})
        f = wrap(scope["f"])
        return [f(1.0) for _ in range(4)], s.array[0]

    assert run(jit) == run(lambda f: f)


def test_a_traced_value_that_is_only_set_aside_settles():
    def step(x):
        traces.append(1)
        s.last = 2 * x
        return s.last + 1

    s, traces, f = types.SimpleNamespace(last=None), [], jit(step)
    assert [f(float(x)) for x in range(4)] == [1, 3, 5, 7] and len(traces) <= 2


def test_a_traced_value_that_is_kept_for_the_next_call_is_refused():
    s = types.SimpleNamespace(u=1.0)

    def step(x):
        s.u = s.u * x
        return s.u

    f = jit(step)
    assert f(2.0) == 2
    with pytest.raises(gc.ArgumentError, match="kept from another trace"):
        f(2.0)


def test_neither_a_count_nor_a_named_attribute_brings_in_the_rest():
    def step(model, x):
        counts["traces"] += 1
        return x * getattr(model, "k", 2) * hasattr(x, "shape")

    counts, model = collections.Counter(), types.SimpleNamespace(history=[])
    f = jit(lambda x: step(model, x))
    for _ in range(3):
        model.history.append(f(1.0))
        counts["calls"] += 1
    assert counts["traces"] == 1


def test_a_list_that_the_function_extends_and_reads():
    seen = []
    f = jit(lambda x: seen.append(1) or x * len(seen))
    assert [f(1) for _ in range(5)] == [1, 2, 3, 4, 5]


def test_a_log_that_only_reads_itself_costs_one_more_trace():
    log = []
    f = jit(lambda x: log.append(len(log)) or x)
    assert [f(1) for _ in range(5)] == [1] * 5 and log == [0, 1]


def test_eval_leaves_libraries_alone():
    scope = {"typing": typing, "pytest": pytest, "fixture": pytest.fixture, "k": 2}
    f = eval("lambda x: eval('k * x')", scope)
    assert len(captures.CaptureAnalysis(f, (), ()).facts) < 10


def test_a_function_that_updates_a_captured_array_does_so_at_each_call():
    position = np.zeros(3)
    f = jit(lambda: position.__iadd__(X) is None)
    f(), f(), f(), f()
    assert_array_equal(position, 4 * X)


def test_a_table():
    table = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    f = jit(lambda x: x * table["a"].to_numpy().sum())
    assert f(1.0) == 3
    table.loc[0, "a"] = 5
    assert f(1.0) == 7
    table["a"] = 10.0
    assert f(1.0) == 20


def test_a_change_by_another_thread_during_the_trace():
    a, is_read, is_changed, is_over = np.ones(1), *(threading.Event() for _ in range(3))

    def change():
        is_read.wait(), a.fill(2), is_changed.set(), is_over.wait()

    def slow(x):
        y = a[0] * x
        is_read.set(), is_changed.wait()
        return y

    threading.Thread(target=change, daemon=True).start()
    f = jit(slow)
    assert [f(1.0), f(1.0)] == [1, 2]
    is_over.set()


def test_an_unrelated_change_causes_no_trace():
    @dataclasses.dataclass
    class Trainer:
        options: dict
        step: int = 0

        def loss(self, x):
            traces.append(1)
            return self.options["rate"] * x + len(data.shape)

    traces, data, trainer = [], np.zeros(2), Trainer({"rate": 0.5, "epoch": 0})
    f = jit(trainer.loss)
    for step in range(3):
        trainer.step = trainer.options["epoch"] = data[0] = step
        trainer.options["rate"] = float("0.5")
        assert f(2.0) == 2
        assert len(traces) == 1


def test_going_back_needs_no_trace():
    traces = []
    f = jit(lambda x: traces.append(1) or (np.sin(x) if is_on else x))
    for is_on in (True, False) * 3:
        assert_allclose(f(X), np.sin(X) if is_on else X)
    assert len(traces) == 2


def test_the_same_graph_is_not_compiled_again(compilations):
    f = jit(lambda x: x * (step >= 0))
    for step in range(8):  # noqa: B007
        assert_array_equal(f(X), X)
    assert len(compilations) == 1


def test_values_that_keep_changing_are_compiled_for_once(target, compilations):
    w, rows = np.arange(9.0).reshape(3, 3), np.array([0, 2])

    def loss(x):
        inner = lambda c, _: (gc.scan(lambda d, _: (d * rate + w[0], None), c, length=2)[0], None)  # noqa: E731
        return np.sum(((2 * w) @ x)[rows]) + np.sum(gc.scan(inner, x, length=2)[0])

    f = gc.jit(gc.grad(loss), target)
    for step in range(6):
        rate = 0.37 + step / 16
        w += 0.173
        assert_allclose(f(X), 2 * w[rows].sum(0) + rate**4)
    assert len(compilations) == 2


def test_earlier_arrays_are_let_go():
    f, earlier = jit(lambda x: x * a), []
    for step in range(12):
        a = X + step
        earlier.append(weakref.ref(a))
        assert_array_equal(f(1.0), a)
    collector.collect()
    assert all(x() is None for x in earlier[:6])


def test_another_librarys_tensor_is_followed():
    class Tensor:
        """Its memory is out of Python's sight."""

        def __init__(self, address):
            self.address = address

        def numpy(self):
            return np.ctypeslib.as_array((ctypes.c_double * 3).from_address(self.address))

        def __dlpack__(self, **options):
            return self.numpy().__dlpack__(**options)

        def __iadd__(self, other):
            self.numpy()[:] += other
            return self

    data = np.ones(3)
    weights = Tensor(data.ctypes.data)
    f = jit(lambda x: x @ np.from_dlpack(weights))
    assert f(X) == 6
    weights += 1
    assert f(X) == 12


def test_a_pickle_follows_its_own_captures():
    model = types.SimpleNamespace(k=2)
    f = jit(functools.partial(lambda m, x: m.k * x, model))
    assert f(1.0) == 2
    model.k = 3
    g = pickle.loads(pickle.dumps(f))
    assert g(1.0) == 3
    g.__wrapped__.args[0].k = 4
    assert [f(1.0), g(1.0)] == [3, 4]


def test_an_old_pickle_leaves_a_live_function_alone(monkeypatch):
    module, source = types.ModuleType("edited"), "f = gc.jit(lambda x: {} * x, 'numpy')"
    monkeypatch.setitem(sys.modules, "edited", module)

    def define(k):
        exec(f"import graphc as gc; {source.format(k)}; f.__qualname__ = 'f'", vars(module))
        return module.f

    define(2)(1.0)
    old, f = pickle.dumps(module.f), define(300)
    assert pickle.loads(old) is f and f(1.0) == 300


def test_an_old_pickle_leaves_a_local_class_alone():
    class Settings:
        k = 2

    f = jit(lambda x: Settings.k * x)
    old, Settings.k = pickle.dumps(f), 3
    pickle.loads(old)
    assert f(1.0) == 3

"""`compile`, what a `Compiled` tells of itself, and names that are not identifiers."""

import builtins
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc as gc

ODD_NAMES = {
    "of C": ["int", "double", "for", "main", "NULL", "__LINE__", "_Bool", "linux", "exp", "NAN"],
    "ours": ["call", "task", "row", "rows", "first", "v0", "kernel_0", "f64v", "least", "result"],
    "Greek": ["θ", "theta", "Θ", "λ₁", "∂u/∂t", "名前", "😀"],
    "punctuation": ['"', "'", "a\nb", "*/", "/*", "// \\", "??/", "\n#error", "{0}", "%s", "\r"],
    "unprintable": ["", " ", "\0", "\ud800", "\U0010ffff", "\U0010ffffrows", "1", "a" * 5000],
    "alike": ["x", "x", "x_2", "x 2", "x.2"],
}


@pytest.mark.parametrize("kind", ODD_NAMES)
def test_any_text_can_name_an_input(target, kind):
    inputs = [gc.input(name, (40,)) for name in ODD_NAMES[kind]]
    results = {name: gc.exp(x) for name, x in zip(ODD_NAMES[kind], inputs, strict=True)}
    f = gc.compile(inputs, results, target)
    values = np.linspace(0, 1, 40 * len(inputs)).reshape(-1, 40)
    for _ in range(2):
        got = f(*values)
        for name, value in dict(zip(ODD_NAMES[kind], values, strict=True)).items():
            assert_allclose(got[name], np.exp(value))


@pytest.mark.parametrize("kind", ODD_NAMES)
def test_any_text_can_name_a_size(target, kind):
    names = list(dict.fromkeys(ODD_NAMES[kind]))
    inputs = [gc.input(name, (name,)) for name in names]
    f = gc.compile(inputs, [gc.sum(x) + x.shape[0] for x in inputs], target)
    assert_array_equal(f(*map(np.ones, range(len(names)))), 2 * np.arange(len(names)))


def test_variables_are_fixed_unless_they_are_listed(target):
    x, w = gc.input("x"), gc.variable(3.0)
    assert gc.compile([x], x * w, target)(2.0) == 6
    assert gc.compile([x, w], x * w, target)(2.0, 5.0) == 10


def test_refusals(target):
    x, y = gc.input("x"), gc.input("y")
    for inputs, message in [
        (x, "expected a list of inputs"),
        ([x], r"depend on y: float64\[\], which is not among the inputs"),
        ([x, y, x], "x is listed twice"),
        ([x, [y + 1]], r"inputs\[1\]\[0\]: expected a `gc.input`"),
    ]:
        with pytest.raises(gc.ArgumentError, match=message):
            gc.compile(inputs, x * y, target)


def test_what_it_tells_of_itself(target):
    signal = gc.input("signal", ("n",), np.float32)
    f = gc.compile([signal], gc.tanh(gc.sin(signal)), target)
    assert repr(f) == "Compiled(signal: float32[n]) -> float32[n]"
    assert all(word in text for word in ["signal", "tanh"] for text in [f.source, f.explain()])
    assert list(f.stats) == ["nodes", "kernels", "workspace_bytes"]
    assert f.stats.nodes == f.stats["nodes"] == 3
    assert f.stats.kernels == {"c": 1, "cuda": 1, "numpy": 2}[target]
    assert f.stats.workspace_bytes == 0


def test_the_workspace_is_that_of_the_latest_call():
    x, i = gc.input("x", ("n",)), gc.input("i", (2,), np.int64)
    f = gc.compile([x, i], gc.adjoint(gc.sum(x[i]), x)[i])  # through a scatter as long as x
    assert_array_equal(f(np.ones(10_000), [1, 1]), [2, 2])
    assert f.stats.workspace_bytes >= 80_000
    f(np.ones(4), [1, 1])
    assert f.stats.workspace_bytes < 80_000


def test_the_namespace_holds_no_internals():
    public = {name: getattr(gc, name) for name in dir(gc) if not name.startswith("_")}
    modules = {name for name, value in public.items() if isinstance(value, ModuleType)}
    assert all(public[name].__name__ == f"graphc.{name}" for name in modules)
    assert set(gc.__all__) - modules == set(public) - modules - set(dir(builtins))
    own = {"adjoint", "constant", "tangent", "variable", "Array", "Compiled", "tree_map", "nn"}
    own |= {"jit", "grad", "value_and_grad", "jvp", "vjp", "jacobian", "hessian", "vmap"}
    own |= {"stop_gradient", "DeviceArray", "to_device", "hvp", "laplacian", "taylor"}
    own |= {"scan", "cond", "while_loop", "fori_loop", "switch", "checkpoint", "debug_print"}
    own |= {"special", "custom_jvp", "from_sympy", "to_sympy"}
    own |= {"Components", "tree_leaves", "ravel_tree", "optim", "solvers", "sparse"}
    own |= {"custom_vjp", "custom_root", "custom_linear_solve"}
    others = {name for name in gc.__all__ if not (hasattr(np, name) or name.endswith("Error"))}
    assert others == own

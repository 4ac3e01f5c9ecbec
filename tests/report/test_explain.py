"""What `explain` says of each kernel. The counts are worked out in the comments.

Most of these compile for CUDA without nvcc, which builds nothing. The schedule is the same code.
"""

import inspect
import pickle
import re

import numpy as np
import pytest

import graphc as gc
from random_graphs.comparison import Case
from random_graphs.runs import compile_together, draw


@pytest.fixture(autouse=True)
def without_nvcc(monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc")


def compiled(f, *shapes, target="cuda"):
    examples = [x if isinstance(x, np.ndarray) else gc.input("example", x) for x in shapes]
    return gc.jit(f, target).compile(*examples)


def kernels(function):
    """For each kernel, the text under each label."""
    regions = function.explain(full=True).partition("\n3. ")[2].partition("\n4. ")[0]
    rows = r"(?m)^    (\S.{16}\d*) (.*(?:\n {22}.*)*)"
    return [
        {label.strip(): " ".join(text.split()) for label, text in re.findall(rows, block)}
        for block in regions.split("\n  Kernel ")[1:]
    ]


def place(f, offset):
    return f"test_explain.py:{inspect.getsourcelines(f)[1] + offset}"


def normalise(x):
    y = np.exp(x)
    total = y.sum()
    return y / total


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_the_facts_of_each_kernel(target):
    first, second = kernels(compiled(normalise, (100,), target=target))
    lines = [place(normalise, offset) for offset in (1, 2, 3)]
    assert first["lines"] == f"{lines[0]} y = np.exp(x) {lines[1]} total = y.sum()"
    assert first["tile"].startswith("100 rows at once")
    assert first["operations"] == "200 (exp 100, sum 100)"
    assert first["bytes moved"] == "800 B read, 808 B written"  # x; y and its total
    assert second["lines"] == f"{lines[2]} return y / total"
    assert second["operations"] == "100 (divide 100)"
    assert second["bytes moved"] == "808 B read, 800 B written"
    assert second["not fused with 0"].startswith(
        f"It needs the `sum` at {lines[1]}, which is not finished until all 100 rows"
    )
    assert ("launch" in first) == (target == "cuda")


@pytest.mark.parametrize("target", ["c", "cuda"])
def test_the_tile_is_the_one_in_the_source(target):
    function = compiled(np.sin, ("n",), target=target)
    tile = re.match(r"([\d,]+) of n rows", kernels(function)[0]["tile"])[1].replace(",", "")
    assert re.search(rf"(first \+=|FOR_TILES\(first, rows,) {tile}\b", function.source)


@pytest.mark.parametrize("target", ["c", "cuda", "numpy"])
def test_the_stages(target):
    text = compiled(gc.grad(gc.jit(lambda x: np.sin(x).sum())), ("n",), target=target).explain()
    titles = re.findall(r"(?m)^\d\. ([A-Za-z ,]+)", text)
    rest = (
        ["Regions, loops and source"]
        if target == "numpy"
        else ["Regions", "Loops", "Source", "Compiling"]
    )
    assert titles == ["Graph", "Derived graph", *rest]
    _, written, derived, *_ = re.split(r"(?m)^\d\. ", text)
    assert "sin(x)" in written and "cos" not in written
    assert "cos(x)" in derived and "sin" not in derived


def test_counts_in_a_named_size():
    (kernel,) = kernels(compiled(lambda x, w: np.tanh(x @ w), ("n", 10), (10, 12)))
    assert kernel["operations"] == "252*n (matrix product 240*n, tanh 12*n)"  # 2 * 10 * 12
    assert kernel["bytes moved"] == "(80*n + 960) B read, 96*n B written"  # x @ w stays in cache


def test_temporary_arrays_are_given_at_an_example_size():
    text = compiled(lambda x: np.diff(np.tanh(x)), ("n",)).explain()
    assert "2 kernels, 8 kB of temporary arrays at n = 1,000" in text


@pytest.mark.parametrize(
    ("f", "shapes", "moved"),
    [
        (lambda x: x[:50] * 2, [(100,)], "400 B read, 400 B written"),
        (lambda x: x[1:] - x[:-1], [(100,)], "800 B read, 792 B written"),
        (lambda x, y: x[:, None] * y, [(20,), (5,)], "200 B read, 800 B written"),
        (lambda x: x > 0, [np.ones(100, np.float32)], "400 B read, 100 B written"),
        (lambda x, i: x[i], [(100,), np.zeros(20, np.int32)], "240 B read, 160 B written"),
        (lambda i: np.bincount(i, minlength=99), [np.zeros(20, int)], "160 B read, 792 B written"),
    ],
)
def test_bytes_count_each_element_that_is_touched_once(f, shapes, moved):
    assert [kernel["bytes moved"] for kernel in kernels(compiled(f, *shapes))] == [moved]


def test_a_routine_reads_its_whole_matrices():
    (kernel,) = kernels(compiled(gc.linalg.cholesky, (9, 9)))
    assert kernel["operations"] == "about 243 (cholesky of float64[9,9])"  # 9**3 / 3
    assert kernel["bytes moved"] == "648 B read, 648 B written"
    assert kernel["tile"].startswith("none")
    found = [x["operations"] for x in kernels(compiled(gc.linalg.solve, (9, 9), (9, 2)))]
    assert "about 486 (lu of float64[9,9])" in found
    assert found.count("about 162 (triangular of float64[2,9])") == 2  # 9**2 for each vector
    (kernel,) = kernels(compiled(np.argsort, (100,)))
    assert kernel["operations"] == "not counted (argsort of float64[100])"
    assert kernel["bytes moved"] == "800 B read, 800 B written"


def rollout(x, w):
    def step(state, _):
        return np.tanh(state @ w), state

    return gc.scan(step, x, None, length=10)


def test_a_loop_is_counted_for_one_step():
    _, body, _ = kernels(compiled(rollout, ("n", 8), (8, 8)))
    assert body["lines"].startswith(place(rollout, 2))
    assert body["runs"].startswith(f"each tile runs all of the loop at {place(rollout, 4)}")
    assert body["operations"] == "136*n (matrix product 128*n, tanh 8*n)"
    # The state is both multiplied and stacked, but read once.
    assert body["bytes moved"] == "(64*n + 512) B read, 128*n B written"


def test_a_loop_without_rows_speaks_of_no_tiles():
    function = compiled(lambda x: gc.scan(lambda c, v: (np.sin(c) + v, c), 0.0, x), ("n",))
    (body,) = (x for x in kernels(function) if "runs" in x)
    assert body["runs"].startswith("once, for all of the loop")


def test_a_graph_with_no_derivative_is_listed_once():
    def choose(x, b, k):
        total, partial = gc.scan(lambda c, v: (c + v, c), 0.0, x)
        return gc.cond(b, lambda: total * k, lambda: -total) + partial

    examples = np.ones(2), True, 3
    assert "The same." in gc.jit(choose, "numpy").compile(*examples).explain()
    assert "The same." not in gc.jit(gc.jacobian(choose), "numpy").compile(*examples).explain()


def test_a_branch():
    def choose(x):
        return gc.cond(x.sum() > 0, np.sin, np.exp, x)

    function = compiled(choose, (100,))
    (exp,) = (x for x in kernels(function) if x["operations"] == "100 (exp 100)")
    assert exp["runs"] == f"only when it takes the branch at {place(choose, 1)}"
    assert function.explain().count("In case 0:") == function.explain().count("In case 1:") == 1
    assert all(x["lines"].count(place(choose, 1)) == 1 for x in kernels(function))


def test_a_program_that_starts_with_a_loop():
    function = compiled(lambda m: gc.scan(lambda _, row: ((), np.exp(row)), (), m)[1], (5, 100))
    assert "For 5 steps:" in function.explain() and "not fused" not in function.explain()


def test_a_line_is_listed_once_with_its_lambdas():
    def twice(x):
        return np.sin((lambda y: y * y)(x))

    assert kernels(compiled(twice, (100,)))[0]["lines"].count(place(twice, 1)) == 1


def test_a_kernel_that_only_gathers_a_gradient_has_the_line_of_its_parts():
    def loss(parameters, x):
        hidden = np.tanh(x @ parameters.w + parameters.b)
        return np.mean(hidden**2)

    parameters = gc.Components(w=np.ones((3, 1)), b=np.ones(1))
    function = gc.jit(gc.grad(loss), "cuda").compile(parameters, gc.input("x", ("n", 3)))
    last = kernels(function)[-1]
    assert last["operations"] == "copies" and last["lines"].startswith(place(loss, 1))


def test_the_lines_are_not_those_of_another_function_with_the_same_nodes():
    def one(x):
        return np.sin(x)

    def other(x):
        return np.sin(x) * x

    x = gc.input("x", (100,))
    kept = gc.compile([x], one(x), "cuda")
    assert place(one, 1) not in gc.compile([x], other(x), "cuda").explain()
    assert place(one, 1) in kept.explain() and place(other, 1) not in kept.explain()


@pytest.mark.parametrize(
    ("after", "shape", "reason"),
    [
        (np.diff, (100,), "reads a shifted or sliced part of the `exp`"),
        (lambda y: y[np.arange(100) ** 2 % 100], (100,), "picks rows of the `exp`"),
        (lambda y: y + y.T, (64, 64), "is tiled along another axis than the `exp`"),
        (lambda y: y * y[0], (100, 20), "uses one row of the `exp`"),
        (lambda y: np.sin(y.reshape(20, 100)), (100, 20), "through a reshape"),
        (np.cumsum, (100,), "runs in order along its axis"),
        (np.sort, (100,), "needs whole rows"),
        (gc.linalg.cholesky, (40, 40), "needs whole matrices"),
        (lambda y: y @ y, (512, 512), "large enough to be faster in a kernel of its own"),
        (lambda y: np.sin(np.concatenate([y, np.log(y)])), (100,), "put together from parts"),
        (lambda y: gc.while_loop(lambda z: z[0] < 9, np.exp, y), (20,), "runs by itself"),
    ],
)
def test_why_kernels_stand_apart(after, shape, reason):
    found = kernels(compiled(lambda x: after(np.exp(x)), shape))
    assert any(reason in x[f"not fused with {number}"] for number, x in enumerate(found[1:]))


def test_a_long_chain_is_cut_only_for_the_compiler():
    def chain(x):
        for _ in range(500):
            x = np.sin(x)
        return x

    _, second = kernels(compiled(chain, (100,)))
    assert "too long to compile" in second["not fused with 0"]


def test_independent_work_on_other_rows():
    function = compiled(lambda x, y: (np.sin(x), np.sin(y)), (100,), (200,))
    assert "Only work on equally many rows" in kernels(function)[1]["not fused with 0"]
    _, second = kernels(compiled(lambda x, y: (np.sin(x), np.sin(y)), (100,), ()))
    whole, tiled = ("This", "that") if second["tile"].startswith("none") else ("That", "this")
    assert second["not fused with 0"] == (
        f"{whole} one is not tiled, and runs once; {tiled} one goes through 100 rows."
    )


@pytest.mark.parametrize(
    ("apart", "advice", "together"),
    [
        (lambda x: np.diff(np.exp(x)), "slice first", lambda x: np.exp(x[1:]) - np.exp(x[:-1])),
        (
            lambda x: np.sin(np.concatenate([np.exp(x), np.log(x)])),
            "work on the parts",
            lambda x: np.concatenate([np.sin(np.exp(x)), np.sin(np.log(x))]),
        ),
    ],
)
def test_the_advice_works(apart, advice, together):
    assert advice in kernels(compiled(apart, (100,)))[1]["not fused with 0"]
    assert len(kernels(compiled(together, (100,)))) == 1


@pytest.mark.parametrize("seed", range(10))
def test_every_kernel_of_a_random_graph_is_explained(seed):
    function = compile_together(list(map(Case, draw(seed, 1))), "cuda")
    found = kernels(function)
    assert len(found) == len(re.findall(r"(?m)^kernel_\d+\(", function.source))
    for number, kernel in enumerate(found):
        assert {"tile", "operations", "bytes moved"} <= set(kernel)
        assert (f"not fused with {number - 1}" in kernel) == (number > 0)


def test_many_kernels_are_cut_short_unless_all_is_asked_for():
    def repeated(x):
        for _ in range(30):
            x = normalise(x)
        return x

    function = compiled(repeated, (100,))
    assert len(kernels(function)) == 31
    assert len(function.explain().splitlines()) < 300
    assert "explain(full=True) shows each" in function.explain()
    assert "more lines" not in function.explain(full=True)


def test_a_pickled_function_explains_itself():
    function = compiled(normalise, (100,))
    assert kernels(pickle.loads(pickle.dumps(function))) == kernels(function)

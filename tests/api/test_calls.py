"""A jitted function that a trace calls many times is derived and lowered once."""

import math
import pickle

import numpy as np
import pytest

import graphc as gc
import graphc_runtime
from checks import same, sample
from graphc import ir
from graphc.derive import calls, forward

pytestmark = pytest.mark.usefixtures("unrolled")
STEPS = 400


def advance(x, rate):
    return x + rate * np.sin(x)


def repeated(step, count=STEPS):
    def f(x, *args):
        for _ in range(count):
            x = step(x, *args)
        return x

    return f


def slopes(x, rate, count=STEPS):
    """The last state, its first two derivatives in the start, and its slope in the rate."""
    first, second, by_rate = np.ones_like(x), np.zeros_like(x), np.zeros_like(x)
    for _ in range(count):
        gain = 1 + rate * np.cos(x)
        second = gain * second - rate * np.sin(x) * first**2
        x, first, by_rate = advance(x, rate), gain * first, gain * by_rate + np.sin(x)
    return x, first, second, by_rate


def ops(compiled):
    return [node.op for node in ir.with_bodies(ir.topological(compiled._graph.outputs))]


def test_a_step_is_lowered_once():
    x, f = sample(50), repeated(gc.jit(advance))
    compiled = gc.jit(f).compile(x, 0.01)
    same(compiled(x, 0.01), slopes(x, 0.01)[0])
    assert ops(compiled).count(ir.CALL) == STEPS and ops(compiled).count(ir.SIN) == 1
    assert compiled.source.count("KERNEL kernel_") == 1
    assert f"{STEPS} calls of advance" in compiled.explain()


def test_a_step_is_derived_once(monkeypatch):
    visits, tangent_of = [], forward.tangent_of
    monkeypatch.setattr(forward, "tangent_of", lambda x, *a: visits.append(x) or tangent_of(x, *a))
    rules, derived = [], calls.derived
    monkeypatch.setattr(
        calls,
        "derived",
        lambda key, rule, *a: derived(key, lambda *b: rules.append(key[0]) or rule(*b), *a),
    )
    x, f = sample(50), repeated(gc.jit(advance))
    compiled = gc.jit(gc.grad(lambda *a: f(*a).sum(), (0, 1))).compile(x, 0.01)
    assert sorted(rules) == ["tangent", "transpose"]
    assert sum(node.op is ir.SIN for node in visits) == 1
    _, first, _, by_rate = slopes(x, 0.01)
    for_x, for_rate = compiled(x, 0.01)
    same(for_x, first), same(for_rate, by_rate.sum())


@pytest.mark.parametrize("modes", [("forward", "reverse"), ("reverse",) * 2, ("forward",) * 2])
def test_second_derivatives_of_a_batch(cpu_target, modes):
    x, f = sample(5), repeated(gc.jit(advance), 200)
    second = gc.grad(gc.grad(lambda x: f(x, 0.01), mode=modes[0]), mode=modes[1])
    compiled = gc.jit(gc.vmap(second), cpu_target).compile(x)
    assert ir.CALL in ops(compiled)
    same(compiled(x), slopes(x, 0.01, 200)[2])


def test_a_few_calls_give_the_graph_that_a_plain_function_does():
    def source(step):
        return gc.jit(gc.grad(lambda x: repeated(step, 4)(x, 0.1).sum())).compile(sample(9)).source

    assert source(gc.jit(advance)) == source(advance)


def test_states_that_are_kept_and_rows_that_are_passed(cpu_target):
    def loss(x, forces, step):
        total = 0.0
        for force in forces:
            x = step(x, force)
            total = total + (x * x).sum()
        return total

    def step(x, force):
        return np.tanh(np.roll(x, 1) * 0.5 + force) + 0.1 * np.cos(x)

    x, forces, jitted = sample(20), sample((120, 20)), gc.jit(step)
    f = gc.value_and_grad(lambda x, forces: loss(x, forces, jitted), 1)
    compiled = gc.jit(f, cpu_target).compile(x, forces)
    assert ops(compiled).count(ir.CALL) >= 2 * len(forces) - 1 and ops(compiled).count(ir.TANH) <= 3
    value, gradient = compiled(x, forces)
    along = sample(forces.shape, seed=3)
    same(value, loss(x, forces, step))
    same((gradient * along).sum(), loss(x, forces + 1e-30j * along, step).imag * 1e30)


def test_numbers_stay_numbers_and_dtypes_stay(cpu_target):
    def step(state):
        return {"x": state["x"] + 0.01 * np.sin(state["x"] * state["t"]), "t": state["t"] + 0.5}

    def run(x, step):
        state = {"x": x, "t": 0.0}
        while state["t"] < 100:
            state = step(state)
        return state["x"]

    x, jitted = sample(8, np.float32), gc.jit(step)
    compiled = gc.jit(lambda x: run(x, jitted), cpu_target).compile(x)
    assert ir.CALL in ops(compiled)
    same(compiled(x), run(x, step))


def test_it_follows_what_the_step_captures():
    def run(x, wrap):
        def step(x):
            return x + scale * np.sin(x) * weights

        wrapped, weights, scale = wrap(step), x * 0.01, 1.0
        for i in range(300):
            x = wrapped(x)
            if i == 100:
                scale = -0.5
            if i == 200:
                weights[2] = 0.3
        return x

    same(gc.jit(lambda x: run(x, gc.jit), "numpy")(sample(4)), run(sample(4), lambda f: f))


def test_a_step_that_updates_its_argument():
    def step(u):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])

    def run(u, step):
        for _ in range(150):
            step(u)

    u, wanted, jitted = sample(30), sample(30), gc.jit(step)
    compiled = gc.jit(lambda u: run(u, jitted)).compile(u)
    assert ir.CALL in ops(compiled)
    compiled(u), run(wanted, step)
    same(u, wanted)


def draws(x, wrap):
    random = np.random.default_rng(0)
    step = wrap(lambda x, dt: np.sin(x) + random.normal(size=x.shape) * math.sqrt(dt))
    return repeated(step, 60)(x, 0.01)


def keeps_its_states(x, wrap):
    history = []
    step = wrap(lambda x: history.append(np.cos(x)) or x + 0.1 * history[-1])
    return repeated(step, 60)(x) + sum(history) / len(history)


def looks_at_a_number(x, wrap):
    step = wrap(lambda x, k, flag: x + np.sin(x) * 2**-k * (1 if flag is True else -1))
    for k in range(1, 70):
        x = step(x, k, True)
    return x


def returns_views(x, wrap):
    step = wrap(lambda x: ((y := x + 0.1 * np.sin(x)), y[:2]))
    for _ in range(60):
        x, head = step(x)
        head *= 0.99
    return x


@pytest.mark.parametrize("run", [draws, keeps_its_states, looks_at_a_number, returns_views])
def test_every_call_means_what_python_says(run):
    x = sample(4)
    same(gc.jit(lambda x: run(x, gc.jit), "numpy")(x), run(x, lambda f: f))


def test_a_derivative_of_a_jitted_function_is_shared_too():
    x, energy = sample(50), gc.jit(lambda x: np.sum(np.cos(x)))
    compiled = gc.jit(repeated(lambda x: x - 0.01 * gc.grad(energy)(x)), "numpy").compile(x)
    assert ops(compiled).count(ir.SIN) <= 2
    same(compiled(x), slopes(x, 0.01)[0])


def test_what_the_calls_have_in_common_is_computed_once():
    def step(x, a):
        return np.linalg.solve(np.eye(len(a)) + 0.01 * a @ a.T, x + 0.01 * np.sin(x))

    x, a = sample(9), sample((9, 9))
    compiled = gc.jit(repeated(gc.jit(step), 100), "numpy").compile(x, a)
    calls = [node for node in ir.topological(compiled._graph.outputs) if node.op is ir.CALL]
    inside = {x.op.name for call in calls for x in call.params.body.nodes}
    assert len(calls) == 100 and "sin" in inside and not inside & {"lu", "contraction"}
    same(compiled(x, a), repeated(step, 100)(x, a))


def test_a_weights_gradient_is_not_stored_for_each_call():
    def loss(w, x, wrap):
        return repeated(wrap(lambda x, w: np.tanh(w @ x) + np.sin(x)), 40)(x, w).sum()

    w, x = sample((60, 60)) / 60, sample(60)
    compiled = gc.jit(gc.grad(lambda w, x: loss(w, x, gc.jit))).compile(w, x)
    assert compiled.stats["workspace_bytes"] < 10 * w.nbytes
    along = sample(w.shape, seed=3)
    same((compiled(w, x) * along).sum(), loss(w + 1e-30j * along, x, lambda f: f).imag * 1e30)


@pytest.mark.parametrize(
    ("before", "inside", "after"),
    [
        (lambda d: d, np.linalg.norm, np.cos),
        (np.linalg.norm, np.cos, lambda y: y),
        (lambda d: (d, (d * d).sum()), lambda d: np.cos(np.linalg.norm(d[0]))[None], np.sum),
        (lambda d: d, lambda d: (d, (d * d).sum()), lambda d: np.cos(np.linalg.norm(d[0]))),
    ],
)
def test_a_norm_keeps_its_curvature_at_zero_across_a_call(before, inside, after):
    jitted, shifts = gc.jit(lambda x: inside(x)), np.arange(40.0)
    f = gc.hessian(lambda x: sum(after(jitted(before(x - k * np.eye(2)[0]))) for k in shifts))
    along, across = -np.cos(shifts).sum(), -np.sinc(shifts / np.pi).sum()
    same(gc.jit(f, "numpy")(np.zeros(2)), np.diag([along, across]))


def test_calls_in_a_users_rule():
    step = gc.jit(lambda x, t: (advance(x, 0.01), t * (1 + 0.01 * np.cos(x))))
    f = gc.custom_jvp(lambda x: repeated(advance, 40)(x, 0.01))
    chain = gc.vmap(repeated(lambda state: step(*state), 40))
    f.defjvp(lambda primals, tangents: chain((*primals, *tangents)))
    x = sample(3)
    same(gc.grad(lambda x: f(x).sum())(x), slopes(x, 0.01, 40)[1])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_what_is_discarded_stays_zero(cpu_target, mode):
    f = repeated(gc.jit(lambda x: np.sqrt(x) * np.sqrt(x) + 0.0 * np.sin(x)), 150)
    slope = gc.grad(lambda x: np.where(x > 0, f(x), 0.0), mode=mode)
    same(gc.jit(gc.vmap(slope), cpu_target)(np.array([2.0, -1.0])), [1.0, 0.0])


def test_a_factor_of_zero_ends_a_tangent():
    spread, times = gc.jit(lambda rate, t: np.sqrt(rate * t)), np.arange(40.0)
    slope = gc.grad(lambda rate: sum(spread(rate, t) for t in times), mode="forward")
    same(gc.jit(slope, "numpy")(4.0), np.sqrt(times).sum() / 4)


def test_a_bad_index_in_a_call_names_its_line():
    @gc.jit
    def step(x, i):
        return np.sin(x) + np.cos(x[i]), i + 1

    def f(x, i):
        for _ in range(200):
            x, i = step(x, i)
        return x

    with pytest.raises(gc.IndexingError, match=r"x\[i\]"):
        gc.jit(f)(sample(100), np.int64(0))


def test_calls_in_a_loop_and_a_loop_in_calls(cpu_target):
    @gc.jit
    def twice(x, rate):
        return gc.scan(lambda x, _: (advance(x, rate), None), x, length=2)[0]

    def f(x):
        return gc.scan(lambda x, _: (repeated(twice, 120)(x, 0.001), None), x, length=3)[0].sum()

    compiled = gc.jit(gc.grad(f), cpu_target).compile(gc.input("x", "n"))
    assert ir.CALL in ops(compiled)
    same(compiled(sample(7)), slopes(sample(7), 0.001, 720)[1])


def test_it_is_saved_pickled_and_searched_for_a_nan(tmp_path):
    f, x = repeated(gc.jit(lambda x: np.sqrt(x * x - 1) + np.sin(x) * 0.0), 150), np.array([20.0])
    compiled = gc.jit(f).compile(x)
    compiled.save(tmp_path / "f.gc")
    for twin in graphc_runtime.load(tmp_path / "f.gc"), pickle.loads(pickle.dumps(compiled)):
        same(twin(x), np.sqrt([250.0]))
    with pytest.raises(gc.NaNError, match="sqrt"):
        gc.jit(f, "numpy", find_nan=True)(x / 2)


def test_a_tangent_keeps_its_own_mask_through_a_call():
    step = gc.jit(lambda x: np.sin(x[np.array([2, 0, 2])]))

    def f(z):
        return repeated(step, 40)(np.sqrt(z[:3])).sum() + z[3]

    curvature = gc.hessian(f)(np.array([1.0, 2, 0, 1]))
    curvature[2, 2] = 0  # the only one that the infinite slope of the root reaches
    same(curvature, np.zeros((4, 4)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("inside", ["exp", "quotient", "scan"])
def test_a_logistic_that_a_body_cuts_in_two_levels_off(inside, mode):
    exp, quotient = np.exp, lambda e: 1 / (1 + e)
    if inside == "scan":
        exp = lambda v: gc.scan(lambda c, _: (np.exp(c), None), v, length=1)[0]  # noqa: E731
    exp, quotient = (
        gc.jit(f) if name == inside else f for name, f in [("exp", exp), ("quotient", quotient)]
    )

    def f(x):
        return sum(quotient(exp(x + k)).sum() for k in range(40))

    want = -(1 / (2 + 2 * np.cosh(1 + np.arange(40)))).sum()
    same(gc.grad(f, mode=mode)(np.array([1.0, 800.0])), [want, 0])


def test_one_result_that_levels_off_leaves_the_others_alone():
    step = gc.jit(lambda v: (np.exp(v), np.sin(v)))

    def f(v):
        return sum(a + np.tanh(b) for a, b in (step(v + k) for k in range(40)))

    assert gc.grad(f)(800.0) == np.inf

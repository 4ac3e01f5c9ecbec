"""Optimisers against their published rules, and how `train` and `minimize` end."""

import signal

import numpy as np
import pytest

import graphc as gc
from checks import same, sample
from graphc.optim import SGD, Adam, minimize, train
from graphc.optim.minimizing import METHODS


def adam_by_hand(x, slopes):
    m = v = 0
    for t, g in enumerate(slopes, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        x = x - 0.1 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_update_rules(cpu_target, dtype):
    x, g = sample(4, dtype), sample((3, 4), dtype, 1)
    expected = {
        Adam(0.1): adam_by_hand(x, g),
        SGD(0.1): x - 0.1 * g.sum(0),
        SGD(0.1, momentum=0.5): x - 0.1 * (1.75 * g[0] + 1.5 * g[1] + g[2]),
        SGD(lambda step: 0.5**step): x - (g[0] + g[1] / 2 + g[2] / 4),
    }
    for optimizer, want in expected.items():
        for update in (optimizer.update, gc.jit(optimizer.update, cpu_target)):
            params = {"plain": x, "named": gc.Components(a=x[:3], b=x[3])}
            state = optimizer.init(params)
            for slope in g:
                grads = {"named": params["named"].with_flat(slope), "plain": slope}
                params, state = update(params, grads, state)
            same(params["plain"], want), same(params["named"].a, want[:3])


def test_a_step_differentiates():
    def after(lr):
        optimizer, x = SGD(lr), np.array([1.0, 2.0])
        return gc.sum(optimizer.update(x, 2 * x, optimizer.init(x))[0] ** 2)

    same(gc.grad(after)(0.1), -4 * 5 * 0.8)


def test_adams_step_has_a_slope_where_the_gradient_is_zero():
    optimizer = Adam(0.1, eps=0.5)  # the first step is lr * g / (|g| + eps)
    same(gc.grad(lambda x: optimizer.update(x, 2 * x, optimizer.init(x))[0])(0.0), 1 - 0.4)


def test_options_may_be_traced_or_wider_than_the_parameters():
    x, g = sample(4, np.float32), sample((2, 4), np.float32, 1)

    def ends(b1, b2):
        def end(optimizer):
            start = x, optimizer.init(x)
            return gc.scan(lambda c, g: (optimizer.update(c[0], g, c[1]), None), start, g)[0][0]

        return end(Adam(0.1, b1, b2)), end(SGD(0.1, b1))

    b1, b2 = np.array([0.5, 0.9]), np.array([0.5, 0.999])
    for adam, sgd in (ends(b1[1], b2[1]), [each[1] for each in gc.vmap(ends)(b1, b2)]):
        same(adam, adam_by_hand(x, g)), same(sgd, x - 0.1 * (1.9 * g[0] + g[1]))


def bowl(x, centre=0.0):
    return gc.sum((x - centre) ** 2)


def test_train_gives_the_last_parameters_and_resumes(capsys):
    result = train(bowl, np.array([1.0]), SGD(0.25), 3, progress=True)
    same(result.history, [1, 1 / 4, 1 / 16]), same(result.params, [1 / 8])
    assert (result.loss, result.steps, result.status) == (1 / 64, 3, "finished")
    assert "3/3" in capsys.readouterr().err
    half = train(bowl, 1.0, Adam(0.1), 2)
    x = [1.0]
    for _ in range(4):
        x.append(adam_by_hand(1.0, 2 * np.array(x)))
    same(train(bowl, half.params, Adam(0.1), 2, state=half.state).params, x[-1])


def test_train_on_batches():
    result = train(bowl, 0.0, SGD(0.5), batches=(np.float64(k) for k in (3, 5, 4)))
    same(result.history, [9.0, 4.0, 1.0]), same(result.params, 4.0)
    assert train(bowl, 0.0, SGD(0.5), batches=[]).steps == 0


def interrupt_at(last):
    return lambda step, *_: signal.raise_signal(signal.SIGINT) if step == last else None


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_gives_the_best_parameters(ctrl_c):
    rising = SGD(lambda step: np.where(step < 2, 0.25, 2.0))
    result = train(bowl, 1.0, rising, 100, callback=interrupt_at(5))
    assert (result.status, result.params, result.loss) == ("interrupted", 0.25, 1 / 16)
    result = minimize(valley, START, callback=interrupt_at(3))
    assert result.status == "interrupted" and result.loss <= min(result.history) < valley(START)
    same(valley(result.params), result.loss)


def test_a_nan_loss_stops_with_the_last_good_parameters():
    with pytest.warns(RuntimeWarning, match="loss is nan at step 3"):
        result = train(lambda x: x + 0 * gc.sqrt(x), 2.5, SGD(1.0), 10)
    assert (result.status, result.params, result.steps) == ("nan", 0.5, 3)
    with pytest.warns(RuntimeWarning, match="loss is nan at step 0"):
        result = minimize(gc.sqrt, -1.0)
    assert (result.status, result.params) == ("nan", -1.0)


START = {"x": -1.2, "rest": [np.float64(1.0)]}


def valley(p, depth=100.0):
    return (1 - p["x"]) ** 2 + depth * (p["rest"][0] - p["x"] ** 2) ** 2


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_minimum(method):
    result = minimize(valley, START, 2.0, method.lower(), tol=1e-10)
    same(gc.ravel_tree(result.params)[0], np.ones(2), atol=1e-5)
    assert result.steps == len(result.history) > 0 and result.loss < 1e-10


@pytest.mark.parametrize("method", METHODS)
def test_a_trial_point_may_be_nan(method):
    seen = minimize(lambda x: 10 * x - gc.log(x), 0.9, method=method)
    same(seen.params, 0.1, atol=1e-3)
    assert seen.status == "converged"


@pytest.mark.parametrize("method", ["BFGS", "SSBFGS", "trust-ncg"])
def test_a_minimum_to_the_precision_of_float32_has_converged(method):
    def ends(loss):
        return minimize(loss, np.float32([3, 4]), method=method, target="numpy")

    result = ends(lambda x: gc.sum((x - 1) ** 4 + x**2))
    assert result.status == "converged"
    same(result.params, np.float32([0.410245] * 2), atol=1e-3)  # the root of 2 (x - 1)**3 + x
    assert ends(lambda x: gc.sum(2 * gc.stop_gradient(x) - x)).status == "failed"


def test_limits_and_dtypes():
    p = gc.Components(a=np.float32([3, 4]), b=np.float32(5))
    result = minimize(bowl, p, lower={"a": [1, -1], "b": None}, upper=np.array(10))
    same(np.asarray(result.params), np.float32([1, 0, 0]), atol=1e-4)
    assert minimize(valley, START, steps=2).status == "finished"
    stopped = minimize(valley, START, callback=lambda step, *_: step == 1)
    assert (stopped.status, stopped.steps) == ("stopped", 2)


P = {"w": np.ones(2)}


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: Adam().update(P, {"v": 1}, Adam().init(P)), TypeError, r"Adam: grads.*\['w'\]"),
        (lambda: SGD(1).update(P, {"w": 1}, SGD(1).init(P)), ValueError, r"grads\['w'\].*\(2,\)"),
        (lambda: Adam().update(P, P, SGD(1).init(P)), TypeError, "Adam: state"),
        (lambda: Adam().init([1]), TypeError, r"params\[0\]: expected floats"),
        (lambda: Adam(-1), ValueError, "lr"),
        (lambda: Adam(b1=1), ValueError, "b1"),
        (lambda: train(bowl, 1.0, Adam()), TypeError, "number of steps"),
        (lambda: minimize(bowl, 1.0, method="Powell"), ValueError, "L-BFGS-B"),
        (lambda: train(bowl, 1.0, Adam, 1), TypeError, "train: expected an optimiser"),
        (lambda: train(bowl, 1.0, Adam(), batches=5), TypeError, "train: .*iterable"),
        (lambda: train(abs, P["w"], Adam(), 1), TypeError, "train: loss: expected a scalar"),
        (lambda: SGD(np.ones(2)).update(P, P, SGD(1).init(P)), ValueError, "one number as lr"),
        (lambda: minimize(1.0, bowl), TypeError, "minimize: expected a function as loss"),
        (lambda: minimize(bowl, 1.0, callback=1), TypeError, "minimize: .* as callback"),
        (lambda: minimize(bowl, P, lower=2, upper=1), ValueError, r"lower\['w'\] to be at most"),
        (lambda: minimize(bowl, P, upper={"w": [1, 2, 3]}), ValueError, r"upper\['w'\].*\(2,\)"),
        (lambda: minimize(bowl, {"n": 1}), TypeError, r"params\['n'\]"),
        (lambda: minimize(bowl, 1.0, method="CG", lower=0), ValueError, "no bounds"),
    ],
)
def test_mistakes(mistake, error, words):
    with pytest.raises(error, match=words) as caught:
        mistake()
    assert isinstance(caught.value, gc.GraphcError)


def test_adam_on_float16_keeps_its_state_in_float32():
    x, adam = np.float16([1, 1e-3, 0]), gc.optim.Adam(0.1)
    new, state = adam.update(x, x, adam.init(x))
    assert (new.dtype, state["square"].dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(new, x - 0.1 * np.sign(x), rtol=2e-3)


def test_a_minimum_in_float16():
    found = gc.optim.minimize(lambda x: gc.sum((x - 100) ** 2), np.float16([90, 120]))
    assert found.status == "converged" and (found.params == 100).all()

"""The simulator catches each planted bug, and runs correct kernels to the right values."""

import json

import numpy as np
import pytest

pytestmark = pytest.mark.cuda

PLANTED = {
    "global_overrun": "thread 127: 4-byte write out of bounds, at offset 1024 of 1024 bytes",
    "global_underrun": "4-byte read out of bounds, at offset -4 of 1024 bytes of global memory",
    "dynamic_shared_overrun": "at offset 512 of 512 bytes of shared memory",
    "static_shared_overrun": "array index 127 out of bounds",
    "misaligned_vector": "misaligned",
    "misaligned_struct": "misaligned",
    "no_barrier_before_reading": "data race on shared memory",
    "no_barrier_before_rewriting": "data race on shared memory",
    "no_barrier_after_atomics": "data race on shared memory",
    "barrier_of_half_a_warp": "data race on shared memory",
    "no_atomic": "data race on global memory",
    "cleared_among_atomics": "atomic after write by thread 0 of another block",
    "byte_within_a_word": "data race on global memory at offset 2",
    "divergent_barrier": "divergent __syncthreads",
    "shuffle_without_its_lanes": "deadlock",
}


def expected_results():
    x = np.arange(256.0)
    halves = x.reshape(-1, 2, 16).copy()
    halves[:, 0], halves[:, 1] = halves[:, 0, 3:4], halves[:, 1].sum(-1, keepdims=True)
    leading = {
        "sums": [4 * x.sum(), 256],
        "reversed_blocks": x.reshape(-1, 128)[:, ::-1],
        "vectors": x.reshape(-1, 4)[:, ::-1],
        "loosely_aligned_pairs": [0, 0, 2, 3, 4, 5],
        "neighbouring_bytes": x % 128 // 4,
        "half_warps": halves,
        "swapped_in_warps": x.reshape(-1, 2)[:, ::-1],
        "maximum_by_exchange": [255],
        "maths": [every_function(0.25)] * 2,
    }
    return {name: np.pad(np.ravel(y), (0, 256 - np.size(y))) for name, y in leading.items()}


def every_function(x):
    unary = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh"
    unary += " atanh cbrt sqrt floor ceil trunc rint fabs"
    binary = np.atan2, np.hypot, np.pow, np.fmod, np.copysign, min
    total = sum(getattr(np, name)(x) for name in unary.split()) + sum(f(x, x) for f in binary)
    return total + np.acosh(1 + x) + x * x + x


@pytest.mark.parametrize("order", ["forward", "reverse", "7"])
def test_correct_kernels_pass_in_any_order(simulate, order):
    expected = expected_results()
    output = simulate(f"print([launch(name).tolist() for name in {list(expected)}])", ORDER=order)
    for name, result in zip(expected, json.loads(output), strict=True):
        np.testing.assert_allclose(result, expected[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", PLANTED)
def test_planted_bugs_are_caught(simulate, name):
    error = simulate(f"print(attempt(lambda: launch('{name}', 'planted')))")
    assert f"{name}, block" in error
    assert PLANTED[name] in error


def test_without_race_checks_bounds_are_still_checked(simulate):
    script = """
        print(launch("no_atomic", "planted")[0])
        print(attempt(lambda: launch("global_overrun", "planted")))
    """
    total, error = simulate(script, RACES="0").splitlines()
    assert total == "2.0"
    assert "out of bounds" in error


def test_unwritten_memory_holds_nan(simulate):
    simulate("""
        assert np.isnan(cuda.from_device(cuda.mem_alloc(64), 8, np.float64)).all()
        assert np.isnan(launch("unwritten_shared_memory", "planted")[128:]).all()
    """)

"""The generator is Philox4x32-10, and a key's stream is the same however it is computed."""

import os
import subprocess
import sys

import numpy as np
import pytest

import graphc as gc
from checks import same
from draws.targets import cuda_if_slow
from graphc import random
from graphc.ir.ops.random import BOX_MULLER, PHILOX
from standalone import STRICT, build_standalone, require

SEED = 0x299F31D0A4093822
KEY = np.uint64(SEED)
# Known answers that its authors publish with Random123: counter, key and result, low word first.
KNOWN = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]
ANSWERS = np.array([[int(word, 16) for word in row.split()] for row in KNOWN], "<u4").view("<u8")


def block(key, counter, purpose=0):
    """Four words, by the paper's definition, in Python's integers."""
    x = [counter % 2**32, counter >> 32, purpose, 0]
    for number in range(10):
        k0, k1 = key + number * 0x9E3779B9, (key >> 32) + number * 0xBB67AE85
        first, second = 0xD2511F53 * x[0], 0xCD9E8D57 * x[2]
        x = [w % 2**32 for w in (second >> 32 ^ x[1] ^ k0, second, first >> 32 ^ x[3] ^ k1, first)]
    return x


def stream(shape, dtype, key=SEED, purpose=0):
    """Words in C order, where each row starts a new block."""
    *batch, row = shape
    per_row = -(-row * np.dtype(dtype).itemsize // 16)
    blocks = [block(key, i, purpose) for i in range(per_row * int(np.prod(batch)))]
    return np.array(blocks, "<u4").view(dtype).reshape(*batch, -1)[..., :row]


def halves(key, low, high):
    return [gc.Array(PHILOX(key._node, low._node, high._node, half=half)) for half in range(2)]


def test_known_answers(target):
    low, high, key, *wanted = ANSWERS.T
    same(gc.jit(halves, target=target)(key, low, high), wanted)
    assert block(0, 0) == list(ANSWERS[0, 3:].view("<u4"))


def test_the_ten_thousandth_word_is_that_of_the_cpp_standard():
    assert random.bits(random.key(20111115), 10_000, np.uint32)[-1] == 1955073260


@pytest.mark.slow
def test_against_jax():
    reference = pytest.importorskip("jax._src.random.philox4x32")
    words = np.random.default_rng(0).integers(0, 2**32, (1000, 6), np.uint32)
    wanted = np.stack(reference.philox4x32_p.bind(*words.T), 1).view(np.uint64)
    same(gc.jit(halves)(*words.view(np.uint64).T), wanted.T)


SHAPES = [(1,), (3, 5), (2, 1027)]  # the long rows take another way through the compiler


def assorted(key):
    return [
        *(random.bits(key, shape, dtype) for shape in SHAPES for dtype in (np.uint32, np.uint64)),
        *(random.uniform(key, shape, dtype) for shape in SHAPES[1:] for dtype in ("f4", "f8")),
        random.split(key, 3),
        random.fold_in(key, 2**40 + 5),
        random.randint(key, 9, -5, 2**62),
        *(random.normal(key, shape, dtype) for shape in SHAPES[1:] for dtype in ("f4", "f8")),
    ]


def normals(shape, width):
    *batch, row = shape
    words = stream((*batch, row + row % 2), f"u{width}") >> 1
    u, turns = (
        (words[..., i::2].astype(f"f{width}") + 0.5) / 2.0 ** (8 * width - 1) for i in (0, 1)
    )
    z = np.sqrt(-2 * np.log(u.astype(float))) * np.exp(2j * np.pi * turns.astype(float))
    return z.view(float)[..., :row].astype(f"f{width}")


def check_assorted(results):
    fractions = [sum(w << 32 * i for i, w in enumerate(block(SEED, n))) for n in range(9)]
    exact = [
        *(stream(shape, dtype) for shape in SHAPES for dtype in (np.uint32, np.uint64)),
        *(
            ((stream(shape, f"u{width}") >> 8 * width - digits) / 2**digits).astype(f"f{width}")
            for shape in SHAPES[1:]
            for width, digits in ((4, 24), (8, 53))
        ),
        stream((3, 1), np.uint64, purpose=1)[:, 0],
        np.array(block(SEED, 2**40 + 5, 2), "<u4").view(np.uint64)[0],
        np.array([(x * (2**62 + 5) >> 128) - 5 for x in fractions]),
    ]
    rounded = [normals(shape, width) for shape in SHAPES[1:] for width in (4, 8)]
    for got, want in zip(results[: len(exact)], exact, strict=True):
        same(got, want, rtol=0)
    for got, want in zip(results[len(exact) :], rounded, strict=True):
        same(got, want, rtol=0, atol=30 * np.finfo(want.dtype).eps)


@cuda_if_slow
def test_the_stream_on_each_target(target):
    check_assorted(gc.jit(assorted, target=target)(KEY))


def test_the_stream_outside_a_trace():
    check_assorted(assorted(random.key(SEED)))


@pytest.mark.parametrize(
    "command",
    [
        "gcc -O0",
        pytest.param("gcc -O2 -march=native -fopenmp", marks=pytest.mark.slow),
        pytest.param("clang -O2 -march=native", marks=pytest.mark.slow),
        pytest.param("aarch64-linux-gnu-gcc -O2 -static", marks=pytest.mark.slow),
    ],
)
def test_the_stream_in_exported_c(command, tmp_path):
    build, launcher = [*command.split(), *STRICT], ["qemu-aarch64"] * ("aarch64" in command)
    compiled = gc.jit(assorted, target="numpy").compile(KEY)
    check_assorted(
        build_standalone(compiled, tmp_path, build, require(build[0], *launcher)[1:])(KEY)
    )


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_the_stream_on_any_number_of_threads(threads):
    code = (
        "import graphc as gc; f = lambda key: gc.random.uniform(key, 1_000_003);"
        "key = gc.random.key(1); assert (gc.jit(f)(key) == f(key)).all()"
    )
    variables = os.environ | {"GRAPHC_NUM_THREADS": str(threads)}
    subprocess.run([sys.executable, "-c", code], env=variables, check=True)


@cuda_if_slow
def test_normals_at_the_ends_of_their_ranges(target):
    def both(u, angle):
        return [gc.Array(BOX_MULLER(u._node, angle._node, half=half)) for half in range(2)]

    grid = np.meshgrid([2.0**-64, 2.0**-32, 0.5, 1 - 2.0**-24, 1], np.linspace(0, 2 * np.pi, 17))
    arguments = [[x.ravel().astype(dtype) for x in grid] for dtype in (np.float32, np.float64)]
    results = gc.jit(lambda pairs: [both(*pair) for pair in pairs], target=target)(arguments)
    for (u, angle), got in zip(arguments, results, strict=True):
        z = np.sqrt(-2 * np.log(u.astype(float))) * np.exp(1j * angle.astype(float))
        same(got, np.array([z.real, z.imag], u.dtype), rtol=5 * np.finfo(u.dtype).eps, atol=1e-20)


@cuda_if_slow
def test_named_sizes_batches_and_loops_keep_the_stream(target):
    def draws(key, x):
        def step(key, _):
            key, other = random.split(key)
            return key, random.uniform(other, 3)

        return [
            random.uniform(key, x.shape, np.float32),
            random.uniform(key, (x.shape[0], 3)),
            random.permutation(key, x.shape[0]),
            random.choice(key, x, 4, axis=1),
            gc.vmap(lambda key: random.uniform(key, 3))(random.split(key, x.shape[0])),
            gc.scan(step, key, None, length=4)[1],
        ]

    compiled = gc.jit(draws, target=target).compile(KEY, gc.input("x", ("m", "n")))
    for shape in [(1, 1), (19, 7)]:
        x, key, steps = np.arange(np.prod(shape), dtype=float).reshape(shape), KEY, []
        for _ in range(4):
            key, other = random.split(key)
            steps.append(random.uniform(other, 3))
        wanted = [
            random.uniform(KEY, shape, np.float32),
            random.uniform(KEY, (len(x), 3)),
            random.permutation(KEY, len(x)),
            random.choice(KEY, x, 4, axis=1),
            [random.uniform(key, 3) for key in random.split(KEY, len(x))],
            steps,
        ]
        for got, want in zip(compiled(KEY, x), wanted, strict=True):
            same(got, want, rtol=0)


def test_keys_and_draws_never_meet():
    """Nor do the streams of neighbouring seeds, or of a key and its descendants."""

    def offspring(key):
        folded = gc.vmap(lambda i: random.fold_in(key, i))(np.arange(40))
        return np.stack([random.split(key, 40), folded, random.bits(key, 40)])

    seeds = np.arange(4, dtype=np.uint64)
    children = gc.vmap(offspring)(seeds)
    grandchildren = gc.vmap(offspring)(children[:, :2].ravel())
    every = np.concatenate([seeds, children.ravel(), grandchildren.ravel()])
    assert len(np.unique(every)) == len(every)
    columns = grandchildren.reshape(-1, 120) / 2.0**64
    correlations = np.corrcoef(columns.T)[np.triu_indices(120, 1)] * np.sqrt(len(columns))
    assert abs(correlations).max() < 5 and abs(correlations.std() - 1) < 0.05


def test_seeds_keep_their_bits():
    wanted = np.array([2**64 - 1, 2**64 - 1, 2**63, 7], np.uint64)
    same([random.key(x) for x in (-1, np.int32(-1), 2**63, np.uint8(7))], wanted)
    same(gc.jit(random.key, target="numpy")(-1), wanted[0])
    assert random.split(KEY, (2, 3)).shape == (2, 3)
    assert gc.jit(lambda x: np.split(x, 2)[1], target="numpy")(np.arange(2)) == 1  # still NumPy's


def test_a_sum_of_draws_stores_none():
    compiled = gc.jit(lambda key: np.mean(random.normal(key, 10**6) ** 2)).compile(KEY)
    assert abs(compiled(KEY) - 1) < 4 * np.sqrt(2e-6)
    assert compiled.stats["workspace_bytes"] < 10_000


@pytest.mark.parametrize("shape", [(5000,), (512, 16)])
def test_a_tile_runs_all_of_a_loop_that_draws(shape):
    def walk(key, x):
        def step(x, key):
            return x / 2 + random.normal(key, x.shape), None

        return gc.scan(step, x, random.split(key, 20))[0]

    assert "each tile runs all of the loop" in gc.jit(walk).compile(KEY, np.zeros(shape)).explain()

"""Narrow and unsigned dtypes have NumPy's values and dtypes, on every target."""

import numpy as np
import pytest

import graphc as gc
import graphc_runtime
from checks import like_numpy, same
from standalone import require, run_standalone

INTEGERS = [np.dtype(x) for x in ("int8", "uint8", "int16", "uint16", "uint32", "uint64")]
BINARY = [f"a {x} b" for x in ("+", "-", "*", "//", "%", "<<", ">>", "&", "^", "<", "<=", "==")]
ELEMENTWISE = [
    *BINARY,
    *("-a", "~a", "abs(a)", "np.sign(a)", "np.fmod(a, b)", "np.maximum(a, b)", "a ** 3"),
    *("a ** np.maximum(b, 0)", "(a + 100) // 3", "a / 255", "np.clip(a, -1000, 100)"),
    *("a < np.int64(-1)", "a.astype(np.int64) <= b", "np.where(a > b, a, 7)"),
    *(f"a.astype('{x}')" for x in ("?", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")),
    *(f"(abs(a // 2) / 1).astype(np.{x}).astype(a.dtype)" for x in ("float32", "float64")),
]
WHOLE = [
    *("m.sum(0)", "m.sum(1, m.dtype)", "m.prod(1)", "m.max(1)", "m.min()", "m.argmax(1)"),
    *("np.cumsum(m, 1, m.dtype)", "np.sort(m)", "m @ m.T", "np.pad(m, 1)[1:] + np.pad(m, 1)[:-1]"),
    *("m.T * 2", "m[::-2, 1::3]", "m[i]", "m[0, 0] + m[1, 1]", "np.concatenate([m, m[:1]])"),
    *("np.diff(m)", "np.bincount(i, None, 9)", "np.roll(m, 1)"),
]


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [0, 1, 2, 7, 8, 31, 32, 64, 100, high // 2, high // 2 + 1, high - 1, high]
    return np.array(values + [-1, -3, low + 1, low] * (low < 0), dtype)


def integer_data(dtype):
    a, b = (x.ravel() for x in np.meshgrid(*[extremes(dtype)] * 2))
    m = np.random.default_rng(0).choice(extremes(dtype), (9, 37))
    return {"a": a, "b": b, "m": m, "i": np.array([8, 0, 3, 3], np.uint8)}


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(dtype, cpu_target):
    like_numpy(cpu_target, ELEMENTWISE + WHOLE, **integer_data(dtype))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_integers_on_cuda(dtype):
    like_numpy("cuda", ELEMENTWISE + WHOLE, **integer_data(dtype))


def float16_work(every, other, wide):
    results = [every.astype(np.float64), every + other, every * other, every / other, -every]
    results += [np.sqrt(every), every * other + every, every < other, every[::-1], every[5]]
    results += [wide.astype(np.float16), wide.astype(np.float32).astype(np.float16)]
    ones = np.ones_like(every) + np.isnan(other[:1])
    return [*results, np.cumsum(ones[:3000]), np.mean(ones * 8), np.sort(other)[:40000] + 0]


def test_float16_has_numpys_bits(target):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    other = np.random.default_rng(0).permutation(every)
    finite = every[:0x7C00].astype(float)
    ties = (finite + np.append(finite[1:], 2.0**16)) / 2
    wide = np.concatenate([ties, -np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e300, np.nan]])
    results = gc.jit(float16_work, target)(every, other, wide)
    with np.errstate(all="ignore"):
        for got, want in zip(results, float16_work(every, other, wide), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_narrow_carries_rows_and_derivatives(target):
    def f(image, x):
        def step(state, row):
            return state * 31 + row, state ^ row

        slope = gc.grad(lambda x: np.sum(np.tanh(x @ x.T)))(x)
        return gc.scan(step, 7, image[:, 0]), gc.vmap(lambda y: gc.scan(step, 7, y))(image), slope

    image = np.random.default_rng(0).integers(0, 256, (40, 5), np.uint8)
    x = np.random.default_rng(0).uniform(-1, 1, (9, 6)).astype(np.float16)
    (last, _), (lasts, stacked), slope = gc.jit(f, target)(image, x)
    state = np.full(40, 7, np.uint8)
    for column in range(5):
        same(stacked[:, column], state ^ image[:, column])
        state = state * 31 + image[:, column]
    same(lasts, state)
    assert last == (7 * 31**40 + sum(int(v) * 31**k for k, v in enumerate(image[::-1, 0]))) % 256
    wide = x.astype(float)
    same(slope, (2 / np.cosh(wide @ wide.T) ** 2 @ wide).astype(np.float16), rtol=0.02, atol=0.01)


def test_they_are_saved_and_exported(tmp_path):
    table = np.arange(256, dtype=np.uint16)[::-1] * 257

    def f(image, gain, seed):
        return gc.asarray(table)[image] + 1, (image * gain).astype(np.float16), seed >> 3

    given = np.arange(250, 256, dtype=np.uint8), np.float16(0.3), np.uint64(2**64 - 1)
    compiled = gc.jit(f).compile(*given)
    compiled.save(tmp_path / "f.gc")
    loaded = graphc_runtime.load(tmp_path / "f.gc")
    assert (tmp_path / "f.gc").read_bytes().startswith(b"graphc function 2\n")
    exported = run_standalone(compiled, given, tmp_path, [*require("cc"), "-O1"])
    assert "uint64_t seed" in (tmp_path / "program.h").read_text()
    for results in (loaded(*given), exported):
        for got, want in zip(results, f(*given), strict=True):
            same(got, want, rtol=0)


def test_a_kernel_updates_a_byte_image_and_chunks_keep_its_dtype():
    import dask.array as da

    from graphc.chunks import sum_rows

    def brighten(image):
        image += 100

    image = np.arange(0, 250, 10, dtype=np.uint8)
    want = image + 100
    gc.jit(brighten)(image)
    same(image, want)
    same(sum_rows(lambda x: (x * x).sum(), "numpy")(da.from_array(image, 7)), (want * want).sum())


def test_a_python_integer_may_fill_any_dtype_that_holds_it():
    byte, word = gc.input("byte", (), np.uint8), gc.input("word", (), np.uint64)
    f = gc.compile([byte, word], (byte + 1, word + 1))
    assert f(255, 2**64 - 1) == f(255, 2**64 - 1) == (0, 0)
    assert f(3, 4) == (4, 5)
    for wrong in ((256, 4), (3, -1)):
        with pytest.raises(gc.DTypeError, match="does not fit"):
            f(*wrong)

"""The vector functions against NumPy, built for every processor that this machine can stand in for.

Each build is one program that maps a named function over its standard input, which serves an
emulated processor as well as the real one.
"""

import functools
import itertools
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from graphc_templates import support_code

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = {"f32v": np.float32, "f64v": np.float64}
INTEGERS = {"i32v": np.int32, "i64v": np.int64}
DTYPES = FLOATS | INTEGERS
WIDER = {np.float32: np.float64, np.float64: np.longdouble}

FLAGS = ["-O2", "-std=c11", "-ffp-contract=off", "-fwrapv", "-fno-math-errno"]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
IS_X86 = platform.machine() in ("x86_64", "AMD64")
COMMANDS = {
    "native": ["cc", "-march=native"],
    "sse2": ["cc", "-march=x86-64"],
    "generic64": ["cc", "-march=native", "-DVECTOR_BYTES=64", "-Wno-psabi"],
    "clang": ["clang", "-march=native"],
    "neon": ["aarch64-linux-gnu-gcc", "-static"],
}
EMULATORS = {"neon": ["qemu-aarch64"]}
MOST_LANES = 16
ULP_BOUND = 4


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


NUMPY_UNARY = "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan"
NUMPY_HYPERBOLIC = "sinh cosh tanh arcsinh arccosh arctanh"
UNARY = {name: getattr(np, name) for name in f"{NUMPY_UNARY} {NUMPY_HYPERBOLIC}".split()} | {
    "sech_squared": lambda x: 1 / np.cosh(x) ** 2,
    "sigmoid": sigmoid,
    "cosigmoid": lambda x: sigmoid(-x),
    "softplus": lambda x: np.logaddexp(0, x),
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
}
BINARY = ["arctan2", "hypot", "power"]
EXPONENTS = [*range(-7, 8), -64, -63, -12, 12, 31, 46, 63, 64]
EXACT_FOR_ALL = ["absolute", "sign", "maximum", "minimum", "floor_divide", "remainder", "fmod"]
EXACT = [
    *itertools.product(EXACT_FOR_ALL, DTYPES),
    *itertools.product(["sqrt", "floor", "ceil", "trunc", "rint", "copysign"], FLOATS),
]
CONVERSIONS = list(itertools.permutations(DTYPES, 2))

KERNEL = """
static void run_{name}(const char *first, const char *second, char *out, size_t count) {{
    {source} a = {{0}}, b = {{0}};
    for (size_t i = 0; i < count; i += {lanes}) {{
        memcpy(&a, first + i * sizeof a[0], {lanes} * sizeof a[0]);
        memcpy(&b, second + i * sizeof b[0], {lanes} * sizeof b[0]);
        {result} value = {expression};
        memcpy(out + i * sizeof value[0], &value, {lanes} * sizeof value[0]);
    }}
}}
"""

MAIN = """
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {{
    if (argc != 3) return 1;
    size_t count = (size_t)atol(argv[2]);
    char *in = malloc(16 * count), *out = calloc(8, count);
    char *second = in + fread(in, 1, 16 * count, stdin) / 2;
    {dispatch}
    return fwrite(out, 8, count, stdout) != count;
}}
"""


def kernels():
    """Yield the name, argument type, result type and expression of each function to build."""
    plain = [
        *EXACT,
        *itertools.product([*UNARY, *BINARY], FLOATS),
        *itertools.product(["power"], INTEGERS),
    ]
    for name, vector in plain:
        arguments = "a" if name in UNARY or getattr(np, name).nin == 1 else "a, b"
        yield f"{name}_{vector}", vector, vector, f"{name}_{vector}({arguments})"
    for vector, k in itertools.product(FLOATS, EXPONENTS):
        yield power_name(k, vector), vector, vector, f"integer_power_{vector}(a, {k})"
    for source, result in CONVERSIONS:
        yield f"to_{result}_from_{source}", source, result, f"to_{result}_from_{source}(a)"
    for vector in DTYPES:
        indices = f"EACH_LANES{vector[1:3]}(NEXT_LANE, 1)"
        yield f"splat_{vector}", vector, vector, f"splat_{vector}(a[0])"
        yield f"select_{vector}", vector, vector, f"select_{vector}(a < 0, a, b)"
        yield f"shuffle_{vector}", vector, vector, f"SHUFFLE_{vector}(a, b, {indices})"
    for vector in INTEGERS:
        yield f"any_{vector}", vector, vector, f"splat_{vector}(any_{vector}(a != 0))"
        yield f"lanes_{vector}", vector, vector, f"splat_{vector}(LANES{vector[1:3]})"


def power_name(k, vector):
    return f"power_{k}_{vector}".replace("-", "minus_")


@functools.cache
def program_source():
    parts, dispatch = ["#define NEXT_LANE(lane, step) lane + step"], []
    for name, source, result, expression in kernels():
        lanes = "LANES64" if "64" in source + result else "LANES32"
        parts.append(
            KERNEL.format(
                name=name, source=source, result=result, expression=expression, lanes=lanes
            )
        )
        dispatch.append(f'if (!strcmp(argv[1], "{name}")) run_{name}(in, second, out, count);')
    text = "".join([*parts, MAIN.format(dispatch="\n    ".join(dispatch))])
    return support_code(text) + text


@dataclass
class Program:
    command: list[str]

    def __call__(self, name, a, b=None, dtype=None):
        count = -(-a.size // MOST_LANES) * MOST_LANES
        data = np.resize(a, count).tobytes() + np.resize(a if b is None else b, count).tobytes()
        command = [*self.command, name, str(count)]
        output = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
        return np.frombuffer(output, dtype or a.dtype)[: a.size]

    def lanes(self, vector):
        mask = f"i{vector[1:]}"
        return int(self(f"lanes_{mask}", np.zeros(1, DTYPES[mask]))[0])


def require(command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    if not IS_X86 and {"-march=x86-64", "-march=skylake-avx512"} & set(command):
        pytest.skip("this is not an x86 machine")


def compile_c(command, source, output):
    require(command)
    arguments = [*command, *FLAGS, *WARNINGS, "-x", "c", "-", "-o", str(output)]
    libraries = [] if "-S" in command else ["-lm"]
    subprocess.run([*arguments, *libraries], input=source, text=True, check=True)


def build(target: str, folder: Path) -> Program:
    emulator = EMULATORS.get(target, [])
    if emulator:
        require(emulator)
    compile_c(COMMANDS[target], program_source(), folder / target)
    return Program([*emulator, str(folder / target)])


@pytest.fixture(scope="module", params=COMMANDS)
def run(request, tmp_path_factory):
    return build(request.param, tmp_path_factory.mktemp("vector_maths"))


def special_values(dtype):
    if np.issubdtype(dtype, np.integer):
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, info.max, *range(-7, 8), 63, 64], dtype)
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    limits = [info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 1 - info.epsneg, 1 + info.eps, 1e4]
    sizes = np.array([*sizes, whole - 0.5, whole + 1, 2 * whole, *limits], dtype)
    return np.concatenate([sizes, -sizes])


def any_bits(dtype, rng, count):
    """Values of every magnitude: for floats, uniform bits are log-spaced."""
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    if np.issubdtype(dtype, np.integer):
        return values >> rng.integers(0, 8 * values.itemsize, count).astype(dtype)
    return np.where(np.isnan(values), dtype(np.nan), values)


@functools.cache
def sweep(dtype, count=2000):
    """Arguments of every size, and dense ones wherever some function is delicate."""
    rng = np.random.default_rng(0)
    if np.issubdtype(dtype, np.integer):
        return np.concatenate([special_values(dtype), any_bits(dtype, rng, count)])
    info = np.finfo(dtype)
    overflow, underflow = np.log(info.max), -np.log(info.smallest_subnormal)
    sizes = np.concatenate(
        [
            *(rng.uniform(0, end, count) for end in (0.6, 1, 3, 20, 1.5 * underflow)),
            rng.uniform(overflow - 1, overflow + 1, count // 4),
            2.0 ** rng.uniform(-60, 64, count),
            1 + rng.choice([-1, 1], count) * 2.0 ** rng.uniform(-info.nmant, 0, count),
            np.rint(2.0 ** rng.uniform(0, 31, count)) * (np.pi / 2),
            info.tiny * 2.0 ** rng.uniform(-info.nmant, 2, count // 4),
        ]
    )
    signed = (sizes * rng.choice([-1, 1], sizes.size)).astype(dtype)
    return np.concatenate([special_values(dtype), signed, any_bits(dtype, rng, count)])


@functools.cache
def pairs(dtype, count=2000):
    """Every pair of special values, then the sweep against itself, near by and at random."""
    special, values = special_values(dtype), sweep(dtype, count)
    shuffled = np.random.default_rng(1).permutation(values)
    a = np.concatenate([np.repeat(special, special.size), values, values])
    b = np.concatenate([np.tile(special, special.size), np.roll(values, 1), shuffled])
    return a, b


def finite_results(dtype, count):
    """Logarithms of results from the smallest subnormal to the largest float."""
    info = np.finfo(dtype)
    low, high = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    return np.random.default_rng(2).uniform(low - 1, high + 1, count)


def wide(x):
    if np.finfo(WIDER[x.dtype.type]).nmant <= np.finfo(x.dtype).nmant:
        pytest.skip("NumPy has no type wider than float64 here")
    return x.astype(WIDER[x.dtype.type])


@functools.cache
def unary_case(name, dtype, count=2000):
    x = sweep(dtype, count)
    return (x,), UNARY[name](wide(x))


@functools.cache
def binary_case(name, dtype, count=2000):
    a, b = pairs(dtype, count)
    if name == "power":
        bases = np.abs(sweep(dtype, count))
        exponents = (finite_results(dtype, bases.size) / np.log(bases)).astype(dtype)
        a, b = np.concatenate([a, bases, -bases]), np.concatenate([b, exponents, exponents.round()])
    return (a, b), getattr(np, name)(wide(a), wide(b))


@functools.cache
def integer_power_case(k, dtype, count=2000):
    bases = np.exp(finite_results(dtype, count) / (k or 1)).astype(dtype)
    x = np.concatenate([special_values(dtype), bases, -bases])
    return (x,), np.power(wide(x), wide(np.full_like(x, k)))


def ulp_errors(actual, exact):
    """Distances in units of the last place. A wrong NaN or sign is infinitely far."""
    info = np.finfo(actual.dtype)
    # Infinity stands for the float after the largest.
    beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
    found, wanted = np.clip(wide(actual), -beyond, beyond), np.clip(exact, -beyond, beyond)
    exponent = np.frexp(np.clip(np.abs(wanted), info.tiny, info.max))[1]
    errors = np.ldexp(np.abs(found - wanted), info.nmant + 1 - exponent)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(exact))] = np.inf
    errors[(np.isinf(exact) | (exact == 0)) & (actual != exact)] = np.inf
    errors[np.isnan(actual) & np.isnan(exact)] = 0
    return errors


def assert_accurate(run, name, case):
    arguments, exact = case
    actual = run(name, *arguments)
    errors = ulp_errors(actual, exact)
    worst = errors.argmax()
    assert errors[worst] <= ULP_BOUND, (
        f"{name}{tuple(x[worst] for x in arguments)} is {actual[worst]!r}, not {exact[worst]!r}"
    )


def assert_identical(actual, expected, free_sign=False):
    np.testing.assert_array_equal(actual, expected, strict=True)
    signed = ~(np.isnan(expected) | free_sign)
    np.testing.assert_array_equal(np.signbit(actual[signed]), np.signbit(expected[signed]))


def test_the_ulp_measure_finds_errors():
    actual = np.array([1 + 5 * 2.0**-23, 2.0**-149, -0.0, np.nan, 1, np.inf], np.float32)
    exact = np.array([1, 3 * 2.0**-149, 0, 1, np.nan, 1e300])
    assert ulp_errors(actual, exact).tolist() == [5, 2, np.inf, np.inf, np.inf, 0]


@pytest.mark.parametrize("vector", FLOATS)
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_accuracy(run, name, vector):
    case = unary_case if name in UNARY else binary_case
    assert_accurate(run, f"{name}_{vector}", case(name, FLOATS[vector]))


@pytest.mark.parametrize("vector", FLOATS)
def test_accuracy_of_constant_powers(run, vector):
    for k in EXPONENTS:
        assert_accurate(run, power_name(k, vector), integer_power_case(k, FLOATS[vector]))


@pytest.mark.parametrize("vector", FLOATS)
@pytest.mark.parametrize(
    ("name", "arguments", "results"),
    [
        ("exp", [0], [1]),
        ("exp2", range(-149, 128), [2.0**k for k in range(-149, 128)]),
        ("log2", [2.0**k for k in range(-149, 128)], range(-149, 128)),
        ("log10", [10**k for k in range(11)], range(11)),
        ("cbrt", [k**3 for k in range(-200, 200)], range(-200, 200)),
        ("cos", [0], [1]),
        ("cosh", [0], [1]),
        ("tanh", [-np.inf, -30, 30, np.inf], [-1, -1, 1, 1]),
        ("sech_squared", [0, np.inf], [1, 0]),
        ("sigmoid", [-np.inf, 0, 50, np.inf], [0, 0.5, 1, 1]),
    ],
)
def test_round_results_are_exact(run, name, arguments, results, vector):
    actual = run(f"{name}_{vector}", np.array(arguments, FLOATS[vector]))
    assert actual.tolist() == list(results)


@pytest.mark.parametrize(("name", "vector"), EXACT)
def test_exact_functions_match_numpy(run, name, vector):
    function = getattr(np, name)
    a, b = pairs(DTYPES[vector])
    # NumPy's choice between 0 and -0 as an extreme depends on the processor.
    free_sign = (a == b) & (name in ("maximum", "minimum"))
    assert_identical(run(f"{name}_{vector}", a, b), function(*(a, b)[: function.nin]), free_sign)


@pytest.mark.parametrize("vector", INTEGERS)
def test_powers_of_integers_wrap(run, vector):
    a, b = pairs(INTEGERS[vector])
    unsigned = f"u{a.itemsize}"
    want = a.astype(unsigned) ** b.astype(unsigned)
    assert_identical(run(f"power_{vector}", a, b), want.astype(a.dtype))


@pytest.mark.parametrize(("source", "result"), CONVERSIONS)
def test_conversions_match_numpy(run, source, result):
    x = sweep(DTYPES[source])
    actual = run(f"to_{result}_from_{source}", x, dtype=DTYPES[result])
    truncates = source in FLOATS and result in INTEGERS
    defined = np.abs(x) < 2.0 ** (int(result[1:3]) - 1) if truncates else slice(None)
    assert_identical(actual[defined], x[defined].astype(DTYPES[result]))


@pytest.mark.parametrize("vector", DTYPES)
def test_moving_lanes(run, vector):
    lanes = run.lanes(vector)
    special = special_values(DTYPES[vector])
    repeated = np.repeat(special, lanes)
    assert_identical(run(f"splat_{vector}", repeated), repeated)
    a, b = np.resize(special, (2, 4, lanes))
    shifted = np.concatenate([a[:, 1:], b[:, :1]], axis=1)
    assert_identical(run(f"shuffle_{vector}", a, b), shifted.ravel())
    assert_identical(run(f"select_{vector}", a, b), np.where(a < 0, a, b).ravel())


@pytest.mark.parametrize("vector", INTEGERS)
def test_any_sees_every_lane(run, vector):
    lanes = run.lanes(vector)
    masks = np.eye(lanes + 1, lanes, dtype=INTEGERS[vector])
    assert run(f"any_{vector}", masks)[::lanes].tolist() == [1] * lanes + [0]


def test_avx512_compiles(tmp_path):
    compile_c(["cc", "-march=skylake-avx512", "-S"], program_source(), tmp_path / "avx512.s")


def test_avx512_widens_integers_without_optimisation(tmp_path):
    command = ["cc", "-march=skylake-avx512", "-O0", "-S", "-x", "c", "-", "-o", tmp_path / "f.s"]
    require(command)
    text = "f64v f(i32v x) { return to_f64v_from_i32v(x); }"
    subprocess.run(command, input=support_code(text) + text, text=True, check=True)


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_maths_can_be_kept_out_of_line(compiler, tmp_path):
    source = "#define MATHS static __attribute__((noinline, const))\n"
    text = "f64v f(f64v x) { return cbrt_f64v(x) + sin_f64v(x) + integer_power_f64v(x, -12); }"
    compile_c([compiler, "-S"], source + support_code(text) + text, tmp_path / "outlined.s")


def count_instructions(pattern, family, vector, compiler, folder):
    calls = [f"out[{i}] = {name}_{vector}(x);" for i, name in enumerate(family)]
    text = f"void f({vector} x, {vector} *out) {{ {' '.join(calls)} }}"
    compile_c([compiler, "-march=haswell", "-S"], support_code(text) + text, folder / "f.s")
    return len(re.findall(pattern, (folder / "f.s").read_text()))


@pytest.mark.skipif(not IS_X86, reason="reads x86 assembly")
@pytest.mark.parametrize("compiler", ["cc", "clang"])
@pytest.mark.parametrize("vector", FLOATS)
@pytest.mark.parametrize(
    ("family", "divisions"),
    [
        (["tanh", "sech_squared"], 1),
        (["sigmoid", "cosigmoid"], 1),
        (["softplus", "log_sigmoid", "sigmoid", "cosigmoid"], 2),
        (["sin", "cos"], 0),
    ],
)
def test_relatives_share_their_work(family, divisions, vector, compiler, tmp_path):
    count = functools.partial(count_instructions, vector=vector, compiler=compiler, folder=tmp_path)
    products = r"\b(vmul|vfn?m(add|sub))"
    assert count(r"\bvdiv", family) == divisions
    assert count(products, family) <= count(products, family[:1]) + 2

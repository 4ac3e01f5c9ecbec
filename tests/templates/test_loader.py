"""The loader gives a source the definitions it uses, and no others."""

import re
import subprocess

import pytest

from graphc_templates import defined_names, read, support_code

PREAMBLE = read("vectors.h")


def test_text_that_uses_nothing_gets_only_the_preamble():
    assert support_code("f32v twice(f32v x) { return x + x; }") == PREAMBLE


@pytest.mark.parametrize(
    "text", ["/* exp_f32v\n log_f32v */", "// exp_f32v", '"exp_f32v"', "my_exp_f32v", "exp_i32v"]
)
def test_comments_strings_and_other_names_pull_nothing_in(text):
    assert support_code(text) == PREAMBLE


def test_definitions_come_once_and_before_their_uses():
    code = support_code("tanh_f32v(x) + sech_squared_f32v(x) + tanh_f32v(y)")
    functions = re.findall(r"^(?:INLINE|MATHS) \w+ (\w+)\(", code, re.MULTILINE)
    assert len(functions) == len(set(functions))
    assert functions.index("decay_of_f32v") < functions.index("tanh_f32v")
    assert not any(name.endswith("f64v") or name.startswith("log") for name in functions)


def test_a_definition_keeps_its_comment():
    assert "/* sigmoid(-x) */\nMATHS f64v cosigmoid_f64v(" in support_code("cosigmoid_f64v")


def test_placeholders_follow_the_type():
    assert "i64v splat_i64v(int64_t value)" in support_code("splat_i64v")
    assert "f32v select_f32v(i32v mask, f32v a, f32v b)" in support_code("select_f32v")
    assert "$" not in support_code(" ".join(defined_names()))


def test_floats_and_integers_get_their_own_definitions():
    assert "safe_divisor" in support_code("floor_divide_i32v")
    assert "safe_divisor" not in support_code("floor_divide_f32v")


def test_defined_names_cover_the_preamble_and_every_kind_of_definition():
    names = {"f32v", "LANES64", "INLINE", "u32v", "pair_f64v", "SHUFFLE_i32v", "library_sin_f32v"}
    assert names <= defined_names()
    assert all(name.isidentifier() for name in defined_names())


def test_all_definitions_compile_together():
    source = support_code(" ".join(sorted(defined_names())))
    command = ["cc", "-std=c11", "-fsyntax-only", "-Werror=implicit-function-declaration"]
    command.append("-D_POSIX_C_SOURCE=199309L")  # for the profile's clock, which no export holds
    subprocess.run([*command, "-x", "c", "-"], input=source, text=True, check=True)

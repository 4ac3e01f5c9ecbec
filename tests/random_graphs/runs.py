"""Drawing programs with Hypothesis, running several in one compiled function, and shrinking."""

import contextlib
import functools
import os
import platform
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import hypothesis
from hypothesis.internal.conjecture import engine, providers

import graphc as gc
from graphc.api import c_target
from graphc.derive import checkpoints
from graphc.ir import costs
from graphc.loops import checker
from graphc.schedule import budget, rematerialisation
from graphc.schedule.machines import Cpu
from graphc.simplify import inlining
from graphc_runtime.toolchain import compiler
from graphc_runtime.trees import flatten
from random_graphs.comparison import Case, check_one_value
from random_graphs.moves import CONVOLUTIONS, MOST_MOVES, SLOW_TO_BUILD, THEMES, UPDATES, programs
from standalone import run_standalone

SANITISERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


class Setting(NamedTuple):
    """A way to draw, build and run."""

    target: str = "c"
    most_moves: int = MOST_MOVES
    left_out: tuple = ()  # moves
    themes: list = THEMES
    has_checkpoints: bool = False  # in every loop, with segments of two steps
    recomputes: bool = False  # every array that it can, however small, in place of storing it
    is_first_order: bool = False  # both modes, in place of the program's own derivatives
    has_many_readers: bool = False  # of each result, in place of the usual comparisons
    batch: int = 4  # programs in one compiled function
    machine: Cpu | None = None
    nest_cost: int | None = None
    compiler: str = "cc"
    level: tuple = ("-O2",)
    processor: str = (
        "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
    )
    export_flags: tuple = ()  # if there are any, it is built as an executable of its own
    launcher: tuple = ()


USUAL = Setting()
# What each name changes. Names combine: "sanitised+x86-64+fine".
CHANGES = {
    "c": {},
    "numpy": {"target": "numpy"},
    "cuda": {"target": "cuda"},
    "short": {"most_moves": 3, "batch": 20},
    "plain": {"left_out": SLOW_TO_BUILD},
    "convolutions": {"themes": [CONVOLUTIONS], "most_moves": 4},
    "updates": {"themes": [UPDATES], "most_moves": 2},
    "checkpoints": {"has_checkpoints": True},
    "recomputed": {"recomputes": True},
    "first-order": {"is_first_order": True},
    "one-value": {"has_many_readers": True},
    "untiled": {"machine": Cpu(tiling=False)},
    "smallest-tiles": {"machine": Cpu(cache_bytes=1024)},
    "fine": {"nest_cost": 24},
    "finest": {"nest_cost": 0},
    "clang": {"compiler": "clang"},
    "unoptimised": {"level": ("-O0", "-Dalways_inline=unused")},  # several times as quick to build
    "x86-64": {"processor": "-march=x86-64"},
    "sanitised": {"export_flags": SANITISERS},
    "sanitised-64-bytes": {"export_flags": (*SANITISERS, "-DVECTOR_BYTES=64", "-Wno-psabi")},
    "neon": {
        "compiler": "aarch64-linux-gnu-gcc",
        "processor": "-march=armv8-a",
        "export_flags": ("-static",),
        "launcher": ("qemu-aarch64",),
    },
}


def named(names):
    return Setting(**{k: v for name in names.split("+") for k, v in CHANGES[name].items()})


def _explore(seed, count, setting, visit):
    """Give `visit` the programs of this seed, and shrink the first for which it fails."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count + count // 8 + 12,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(setting.most_moves, setting.left_out, setting.themes))
    def holds_for(program):
        visit(program)

    # Hypothesis would also draw the numbers in whatever modules are loaded, which vary.
    # And it would follow each program with near copies, which cost as much and show little more.
    with (
        mock.patch.object(providers, "_get_local_constants", providers.Constants),
        mock.patch.object(engine.ConjectureRunner, "generate_mutations_from"),
    ):
        holds_for()


def draw(seed, count, setting=USUAL):
    """So many different programs. The first few from any seed are very small, and are dropped."""
    found = {}
    _explore(seed, count, setting, found.setdefault)
    return list(found)[-count:]


@contextlib.contextmanager
def _applied(setting):
    flags = [*compiler.FLAGS, *setting.level]
    with contextlib.ExitStack() as patches:
        enter = patches.enter_context
        enter(mock.patch.dict(os.environ, CC=f"{setting.compiler} {setting.processor}"))
        enter(mock.patch.object(compiler, "FLAGS", flags))
        enter(mock.patch.object(compiler, "_recipe", _recipes(setting.level)))
        enter(mock.patch.object(inlining, "_pays", lambda *_: False))
        if setting.machine:
            target = functools.partial(c_target.CTarget, options=setting.machine)
            enter(mock.patch.object(c_target, "CTarget", target))
        if setting.recomputes:
            enter(mock.patch.object(rematerialisation, "SMALLEST", 0))
            enter(mock.patch.object(costs, "passing", lambda size, _: 1e12 * size))
        if setting.nest_cost is not None:
            enter(mock.patch.object(budget, "nest_cost", lambda _: setting.nest_cost))
        yield


@functools.cache
def _recipes(level):
    """A cache of commands for each level, since the flags are not in its key."""
    return functools.cache(compiler._recipe.__wrapped__)


def compile_together(cases, target):
    return gc.compile([x.inputs for x in cases], [x.wanted for x in cases], target)


def _run(cases, setting):
    arguments = [x.arguments for x in cases]
    if not setting.export_flags:
        compiled = compile_together(cases, setting.target)
        checker.check(compiled._target.program, _sizes(compiled, arguments))
        return compiled(*arguments)
    build = [setting.compiler, *setting.level, setting.processor, *setting.export_flags]
    launcher = list(map(shutil.which, setting.launcher))
    with tempfile.TemporaryDirectory() as folder:
        compiled = compile_together(cases, "numpy")
        leaves = run_standalone(compiled, arguments, Path(folder), build, launcher)
    return as_results(cases, leaves)


def as_results(cases, leaves):
    return flatten([x.wanted for x in cases])[1].build(leaves)


def _sizes(compiled, arguments):
    return compiled._signature.bind(compiled._signature.leaves(arguments))[1]


def check(batch, setting):
    """Check some programs, and give the number of them that needed each excuse."""
    tight = (
        {"BUDGET": 0, "ASKED_BUDGET": 0, "FEWEST": 2, "SMALL_TAPE_BYTES": 0}
        if setting.has_checkpoints
        else {}
    )
    with mock.patch.dict(vars(checkpoints), tight):
        cases = [Case(program, setting.is_first_order) for program in batch]
    if setting.has_many_readers:
        with _applied(setting):
            check_one_value(cases, setting.target)
        return Counter()
    for case in cases:
        case.check_reference()
    if setting.target != "numpy":
        with _applied(setting):
            found = _run(cases, setting)
        for case, results in zip(cases, found, strict=True):
            case.check_target(results)
    return Counter(excuse for case in cases for excuse in case.excuses)


def batches(drawn, setting):
    return [drawn[first : first + setting.batch] for first in range(0, len(drawn), setting.batch)]


def check_seed(seed, count, setting):
    """A failure is raised for the smallest program that shows it."""
    drawn, excuses = draw(seed, count, setting), Counter()
    assert len(drawn) == count
    for batch in batches(drawn, setting):
        try:
            excuses += check(batch, setting)
        except Exception as error:
            shrink(seed, count, batch, setting)
            error.add_note("None of these fails isolated:" + "\n".join(map(repr, batch)))
            raise
    return excuses


def shrink(seed, count, suspects, setting):
    """Draw the same programs again, and from the first suspect that fails, check every one."""
    has_failed = False

    def visit(program):
        nonlocal has_failed
        if has_failed or program in suspects:
            try:
                check([program], setting)
            except Exception:
                has_failed = True
                raise

    _explore(seed, count, setting, visit)

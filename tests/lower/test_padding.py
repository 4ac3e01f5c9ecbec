"""The lanes past the end of an array hold nothing of what the workspace held before.

Pointers and small integers, read as floats, are subnormal. Arithmetic on them changes no result,
but some processors take a hundred times as long over it, so speed would depend on the process.
"""

import ctypes
import platform

import numpy as np
import pytest

import graphc as gc

UNDERFLOW = {"x86_64": 0x10, "aarch64": 0x8}.get(platform.machine())
pytestmark = pytest.mark.skipif(not UNDERFLOW, reason="needs the processor's flag")


def underflows_in_a_used_workspace(compiled, *arguments):
    executable, system = compiled._target.to_save().load(), ctypes.CDLL("libm.so.6")
    arrays, sizes = compiled._signature.bind(compiled._signature.leaves(arguments))
    shapes = zip(executable._result_shapes(sizes), compiled._signature.results, strict=True)
    arrays += [*(np.empty(shape, slot.dtype) for shape, slot in shapes), *executable.constants]
    words = np.full(executable.needs.workspace_bytes(sizes) // 8 + 16, 0x7F3_0012_3457)
    tables = np.array([x.ctypes.data for x in arrays]), np.array([*sizes.values()], np.int64)
    call = np.zeros(32, np.int64)
    call[:4] = *(x.ctypes.data for x in tables), words.ctypes.data + -words.ctypes.data % 64, 1
    run = executable.library.function("graphc_run", "int", "intptr_t")
    system.feclearexcept(UNDERFLOW)
    assert run(call.ctypes.data) == 0
    return bool(system.fetestexcept(UNDERFLOW))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda a, b: a @ b, [(7, 5), (5, 7)]),
        (lambda a, b: np.tanh(a @ b) @ b.T, [(19, 5), (5, 6)]),
        (lambda a, b: (a[:, None] * b * 0.3).sum(2).max(1), [(21, 6), (9, 6)]),
        (gc.grad(lambda a, b: np.sum(np.sin(b @ a) ** 2)), [(5, 6), (35, 5)]),
    ],
)
def test_padding_is_not_left_as_it_was(f, shapes, dtype):
    arguments = [np.random.default_rng(0).random(shape, dtype) for shape in shapes]
    assert not underflows_in_a_used_workspace(gc.jit(f).compile(*arguments), *arguments)

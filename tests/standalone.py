"""Runs an exported function as a program of its own: under a sanitiser, or an emulator.

Every array gets an allocation of exactly its size. So does the workspace, which is misaligned.
"""

import shutil
import subprocess

import numpy as np
import pytest

from graphc.codegen.expressions import scalar_type
from graphc_runtime.native import thread_count
from graphc_runtime.sizes import resolve

STRICT = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "program.h"

static void *take(size_t bytes) {
    void *memory = malloc(bytes);
    if (fread(memory, 1, bytes, stdin) != bytes) exit(99);
    return memory;
}

int main(void) {
    int64_t *header = take(32), *sizes = take(8 * header[1]), *bytes = take(8 * header[2]);
    int threads = header[0], count = header[2], first_result = header[3];
    void **arrays = calloc(count + 1, sizeof *arrays);
    for (int i = 0; i < count; i++) arrays[i] = take(bytes[i]);
    size_t room = program_threaded_workspace_bytes(SIZES threads);
    char *workspace = malloc(room + 1);
    memset(workspace, 0xff, room + 1);  /* NaN, to show any use of what was never written */
    program_status status = program_threaded(ARRAYS SIZES workspace + 1, room, threads);
    for (int i = first_result; i < count; i++) fwrite(arrays[i], 1, bytes[i], stdout);
    if (status) fputs(program_status_text(status), stderr);
    (void)sizes;
    return status;
}
"""


def require(*tools):
    """The path of each, or else the test is skipped."""
    paths = list(map(shutil.which, tools))
    if not all(paths):
        pytest.skip(f"needs {' and '.join(tools)}")
    return paths


def run_standalone(compiled, arguments, folder, build, launcher=()):
    """The leaves of the results, from the executable that the command `build` makes."""
    return build_standalone(compiled, folder, build, launcher)(*arguments)


def build_standalone(compiled, folder, build, launcher=()):
    """A function that runs the executable. Any status but success is an AssertionError."""
    signature = compiled._signature
    compiled.export(folder, "program")
    arrays = [
        f"arrays[{i}], " if slot.shape else f"*({scalar_type(slot.dtype)} *)arrays[{i}], "
        for i, slot in enumerate(signature.arguments)
    ]
    arrays += [f"arrays[{len(arrays) + i}], " for i in range(len(signature.results))]
    sizes = [f"sizes[{i}], " for i in range(len(signature.size_sources))]
    main = MAIN.replace("ARRAYS ", "".join(arrays)).replace("SIZES ", "".join(sizes))
    (folder / "main.c").write_text(main)
    subprocess.run([*build, "main.c", "program.c", "-o", "main", "-lm"], cwd=folder, check=True)
    return lambda *arguments: exchange(signature, arguments, [*launcher, folder / "main"])


def exchange(signature, arguments, command, variables=None):
    """Send the arguments to a program like `MAIN`, and read its results."""
    arrays, sizes = signature.bind(signature.leaves(arguments))
    results = [
        np.full([resolve(size, sizes) for size in slot.shape], 1, slot.dtype)
        for slot in signature.results
    ]
    every = [*arrays, *results]
    words = [thread_count(), len(sizes), len(every), len(arrays)]
    words += [*sizes.values(), *(array.nbytes for array in every)]
    done = subprocess.run(
        command,
        input=b"".join(array.tobytes() for array in [np.array(words, np.int64), *every]),
        capture_output=True,
        env={"ASAN_OPTIONS": "detect_leaks=0", **(variables or {})},
        timeout=300,
    )
    assert done.returncode == 0, done.stderr.decode()
    starts = np.cumsum([0, *(result.nbytes for result in results)])
    return [
        np.frombuffer(done.stdout, result.dtype, result.size, start).reshape(result.shape)
        for result, start in zip(results, starts, strict=False)
    ]

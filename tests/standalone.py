"""Runs a compiled function's source as a program of its own: under a sanitiser, or an emulator.

Every array gets an allocation of exactly its size, and a kernel's tasks run one after another.
"""

import subprocess

import numpy as np

from graphc_runtime.sizes import resolve

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>

static void in_turn(Call *call, void (*kernel)(Call *, Task), int tasks) {
    for (int number = tasks; number-- > 0;)
        kernel(call, (Task){number, tasks, number % call->threads});
}

int main(void) {
    int64_t header[5], sizes[8], bytes[200];  /* threads, workspace, sizes, arrays, first result */
    void *arrays[200];
    fread(header, 8, 5, stdin);
    fread(sizes, 8, header[2], stdin), fread(bytes, 8, header[3], stdin);
    for (int i = 0; i < header[3]; i++) fread(arrays[i] = malloc(bytes[i]), 1, bytes[i], stdin);
    Call call = {arrays, sizes, aligned_alloc(64, header[1]), header[0], in_turn};
    memset(call.workspace, 0xff, header[1]);  /* NaN, to show any use of what was never written */
    int status = graphc_run(&call);
    for (int i = header[4]; i < header[3]; i++) fwrite(arrays[i], 1, bytes[i], stdout);
    return status;
}
"""


def run_standalone(compiled, arguments, folder, build, launcher=()):
    """The leaves of the results, from the executable that the command `build` makes."""
    from graphc_runtime.native import thread_count

    signature, program = compiled._signature, compiled._target.program
    arrays, sizes = signature.bind(signature.leaves(arguments))
    results = [
        np.full([resolve(size, sizes) for size in slot.shape], 1, slot.dtype)
        for slot in signature.results
    ]
    every = [*arrays, *results, *program.constants]
    workspace = compiled._target.workspace_bytes(sizes)
    words = [thread_count(), workspace, len(sizes), len(every), len(arrays)]
    words += [*sizes.values(), *(array.nbytes for array in every)]
    (folder / "main.c").write_text(compiled.source + MAIN)
    flags = ["-std=gnu11", "-fwrapv", "-ffp-contract=fast", "-w"]
    subprocess.run([*build, *flags, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    given = b"".join(array.tobytes() for array in [np.array(words, np.int64), *every])
    done = subprocess.run(
        [*launcher, folder / "main"],
        input=given,
        capture_output=True,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert done.returncode == 0, done.stderr.decode()
    starts = np.cumsum([0, *(result.nbytes for result in results)])
    return [
        np.frombuffer(done.stdout, result.dtype, result.size, start).reshape(result.shape)
        for result, start in zip(results, starts, strict=False)
    ]

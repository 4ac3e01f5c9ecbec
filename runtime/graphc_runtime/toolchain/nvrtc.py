"""NVRTC as a command: `python nvrtc.py LIBRARY --cubin FLAGS... SOURCE -o CUBIN`.

NVRTC is CUDA's compiler as a library, which pip can install. In a process of its own it can be
interrupted as nvcc can, and takes its memory away with it. This file imports nothing of graphc.
"""

import ctypes
import glob
import os
import sys

# NVRTC has no standard headers and none of GCC's built-ins. This is all that generated code uses.
HEADERS = {
    b"stdint.h": b"""#pragma once
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
typedef unsigned long uintptr_t;
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MAX 9223372036854775807L
#define INT64_MIN (-INT64_MAX - 1)
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define __builtin_inf() __longlong_as_double(0x7ff0000000000000)
#define __builtin_inff() INFINITY
#define __builtin_nanf(payload) NAN
#define __builtin_huge_val __builtin_inf
#define __builtin_nan(payload) __longlong_as_double(0x7ff8000000000000)
""",
    b"stdio.h": b"",  # printf is built in
}


def main(library: str, *arguments: str) -> int:
    _, *flags, source, _, product = arguments
    nvrtc, program = _load(library), ctypes.c_void_p()
    flags.append("--device-as-default-execution-space")
    if version(nvrtc) >= (12, 9):
        flags.append("--no-cache")  # graphc has a cache, which keeps the figures of each kernel too
    with open(source, "rb") as file:
        headers = len(HEADERS), _strings(*HEADERS.values()), _strings(*HEADERS)
        status = nvrtc.nvrtcCreateProgram(
            ctypes.byref(program), file.read(), source.encode(), *headers
        )
    if not status:
        status = nvrtc.nvrtcCompileProgram(program, len(flags), _strings(*map(str.encode, flags)))
        sys.stdout.buffer.write(_fetch(nvrtc, "ProgramLog", program).rstrip(b"\0"))
    if not status:
        with open(product, "wb") as file:
            file.write(_fetch(nvrtc, "CUBIN", program))
    return int(status)


def version(nvrtc: ctypes.CDLL) -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _load(library: str) -> ctypes.CDLL:
    """NVRTC opens its built-ins by name, and in a wheel they are on no search path."""
    nvrtc, folder = ctypes.CDLL(library), glob.escape(os.path.dirname(library))
    for path in glob.glob("{}/libnvrtc-builtins.so.{}.{}".format(folder, *version(nvrtc))):
        ctypes.CDLL(path)
    return nvrtc


def _strings(*strings: bytes) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(strings))(*strings)


def _fetch(nvrtc: ctypes.CDLL, part: str, program: ctypes.c_void_p) -> bytes:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    contents = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{part}")(program, contents)
    return contents.raw


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

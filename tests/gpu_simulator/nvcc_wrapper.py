"""Stands in for nvcc: `nvcc_wrapper.py REAL_NVCC ARGUMENTS...`, from the simulator's built folder.

While the real nvcc builds a cubin, g++ builds the same source for the host: the twin. The output
is an image for the simulated driver: a header, a table of the kernels, the twin and the cubin.
"""

import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
KERNEL = re.compile(r"__global__\s+(?:void\s+|__launch_bounds__\s*\([^{;]*?\)\s*)+(\w+)\s*\(")
COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
DYNAMIC_SHARED = re.compile(
    r"extern\s+__shared__\s+(?:__align__\(\w+\)\s*)?([\w :<>]+?)\s+(\w+)\s*\[\s*\]\s*;"
)
REPORT_LINE = re.compile(r"(?m)^(ptxas info|\s+\d+ bytes stack).*\n")
# The guards of headers that no twin could use. Reading them is a third of a small build.
UNREAD_HEADERS = (
    "-D_GLIBCXX_BITS_SPECFUN_H",
    *("-D__TEXTURE_INDIRECT_FUNCTIONS_H__", "-D__SURFACE_INDIRECT_FUNCTIONS_H__"),
)


def twin_flags() -> list[str]:
    """The sanitizers only instrument: the simulated driver supplies their hooks."""
    with open("/proc/cpuinfo") as processor:
        can_fuse = "fma" in next(line for line in processor if line.startswith("flags")).split()
    return [
        *("-std=c++17", "-O1", "-w", "-pipe", "-fPIC", "-fvisibility=hidden", "-fno-gnu-unique"),
        *("-fno-exceptions", "-fno-threadsafe-statics", "-fno-asynchronous-unwind-tables"),
        *("-fno-strict-aliasing", "-fwrapv", "-fno-math-errno", "-U_FORTIFY_SOURCE"),
        *("-fsanitize=thread,bounds,alignment,integer-divide-by-zero", "-fno-sanitize-recover=all"),
        *("--param=tsan-instrument-func-entry-exit=0", "-D__CUDA_ARCH__=900"),
        *(("-mfma", "-fexpensive-optimizations") if can_fuse else ()),
    ]


def main(nvcc: str, *arguments: str) -> int:
    if "--version" in arguments or "-V" in arguments:
        status = subprocess.call([nvcc, *arguments])
        print(f"GPU {HERE.name}")  # caches keyed on the version keep images apart from cubins
        return status
    source = next((Path(word) for word in arguments if word.endswith(".cu")), None)
    if not (source and source.exists() and {"--cubin", "-cubin"} & set(arguments)):
        os.execv(nvcc, [nvcc, *arguments])
    with tempfile.TemporaryDirectory() as scratch:
        return _build_image(nvcc, arguments, source, Path(scratch))


def _build_image(nvcc: str, arguments: tuple[str, ...], source: Path, scratch: Path) -> int:
    reporting = () if _asks_for_report(arguments) else ("-Xptxas", "-v")
    command = [nvcc, *arguments, *reporting, *UNREAD_HEADERS, "--keep", "--keep-dir", scratch]
    with _start_twin(arguments, source, scratch) as twin:
        real = subprocess.run(command, stderr=subprocess.PIPE, text=True)
        complaints = twin.communicate()[1]
    sys.stderr.write(REPORT_LINE.sub("", real.stderr) if reporting else real.stderr)
    if real.returncode:
        return real.returncode
    output = Path(arguments[arguments.index("-o") + 1] if "-o" in arguments else _cubin(source))
    if twin.returncode:
        output.unlink()
        sys.stderr.write(f"GPU simulator: nvcc accepts this, but its twin fails:\n{complaints}")
        return twin.returncode
    table = _kernel_table(real.stderr, next(scratch.glob("*.ptx")).read_text())
    library = (scratch / "twin.so").read_bytes()
    header = struct.pack("<8sQQ", b"GPUTWIN1", len(table), len(library))
    output.write_bytes(header + table + library + output.read_bytes())
    return 0


def _cubin(source: Path) -> str:
    return source.with_suffix(".cubin").name


def _asks_for_report(arguments: tuple[str, ...]) -> bool:
    pattern = r"(-Xptxas|--ptxas-options)[ =](\S*,)?(-v|--verbose)\b|-res(ource)?-usage"
    return bool(re.search(pattern, " ".join(arguments)))


def _start_twin(arguments: tuple[str, ...], source: Path, scratch: Path) -> subprocess.Popen[str]:
    (scratch / "twin.cc").write_text(_twin_source(source), encoding="utf-8")
    unfused = re.search(r"-fmad[ =]false", " ".join(arguments))
    command = [
        *("g++", *twin_flags(), f"-ffp-contract={'off' if unfused else 'fast'}"),
        *("-include", HERE / "twin/twin.h", "-iquote", source.parent),
        *(word for word in arguments if re.match("-[ID].", word)),
        *("-shared", "-nodefaultlibs", "-Wl,--no-undefined", "-o", scratch / "twin.so"),
        *(scratch / "twin.cc", HERE / "lib/libcuda.so.1", "-lm", "-lc", "-lgcc"),
    ]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def _twin_source(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    kernels = dict.fromkeys(KERNEL.findall(COMMENT.sub("", text)))
    exports = "".join(f"SIMULATOR_EXPORT({kernel})\n" for kernel in kernels)
    text = DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)simulator_dynamic_shared;", text)
    return f'#line 1 "{source.name}"\n{text}\n{exports}SIMULATOR_EXPORT_SHARED\n'


def _kernel_table(report: str, ptx: str) -> bytes:
    """For each kernel: name, architecture, registers, shared bytes, local bytes, most threads."""
    rows = []
    for part in report.split("Compiling entry function '")[1:]:
        name = part.partition("'")[0]
        patterns = r"for 'sm_(\d+)", r"Used (\d+) reg", r"(\d+) bytes smem", r"(\d+) bytes stack"
        figures = [_number(pattern, part, 0) for pattern in patterns]
        threads = _number(rf"\.entry {name}\([^{{]*\.maxntid (\d+)", ptx, 1024)
        rows.append(" ".join(map(str, (name, *figures, threads))))
    return "\n".join(rows).encode()


def _number(pattern: str, text: str, otherwise: int) -> int:
    found = re.search(pattern, text)
    return int(found[1]) if found else otherwise


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""What the processor is: which built code it can run, and how much a core keeps in its cache."""

import functools
import hashlib
import itertools
import platform
import re
import sys
from pathlib import Path

_TELLING = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")
# The macros of x86 extensions that a compiler may use unasked, as it does not AES or RDRAND.
_X86_MACRO = re.compile(
    r"#define __(S?SSE[0-9_A]*|AVX\w*|APX\w*|FMA4?|F16C|BMI2?|LZCNT|POPCNT|MOVBE|XOP|TBM|GFNI)__ "
)
_ONLY_IF_ASKED = {"avx512bf16", "avx512vp2intersect"}
_X86_NAMES = {"pni": "sse3", "abm": "lzcnt", "bmi1": "bmi"}  # Linux's, and the compilers'


@functools.cache
def identity() -> str:
    """Text that differs between processors for which -march=native could mean different things."""
    try:
        with open("/proc/cpuinfo") as file:
            facts = list(itertools.takewhile(str.strip, file))  # the first core's
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    return platform.machine() + "".join(x for x in facts if x.partition(":")[0].strip() in _TELLING)


def features() -> frozenset[str]:
    """All that built code may need of this machine."""
    return frozenset({*_system(), *_extensions(), _model()})


def needs(macros: str) -> tuple[str, ...]:
    """The features that code needs if it is built here by a compiler that defines these macros.

    Where they cannot be told, it needs a processor of the same model.
    """
    used = _extensions()  # compilers for ARM have no macro for some that they use
    if platform.machine() == "x86_64":
        used = {name.lower().replace("_", "") for name in _X86_MACRO.findall(macros)}
        used -= _ONLY_IF_ASKED if "__clang__" in macros else {*_ONLY_IF_ASKED, "sse4a"}
    known = used & _extensions()
    return *_system(), *sorted(known), *([] if used and used == known else [_model()])


def _system() -> tuple[str, str]:
    return sys.platform, platform.machine()


def _extensions() -> set[str]:
    listed = re.search(r"(?m)(?:flags|Features)\s*:(.*)", identity())
    return {_X86_NAMES.get(x, x).replace("_", "") for x in listed[1].split()} if listed else set()


def _model() -> str:
    return "model-" + hashlib.sha256(identity().encode()).hexdigest()[:16]


@functools.cache
def cache_bytes() -> int:
    """The size of the second-level cache, or a common one where the system does not say."""
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(2048, max(256, int(text.strip().removesuffix("K")))) * 1024
    except (OSError, ValueError):
        return 512 * 1024

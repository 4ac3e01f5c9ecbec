"""What the processor is: which built code it can run, and how much a core keeps in its cache."""

import functools
import itertools
import platform
from pathlib import Path

_TELLING = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")


@functools.cache
def identity() -> str:
    """Text that differs between processors for which -march=native could mean different things."""
    try:
        with open("/proc/cpuinfo") as file:
            facts = list(itertools.takewhile(str.strip, file))  # the first core's
    except OSError:
        return f"{platform.machine()} {platform.processor()} {platform.node()}"
    return platform.machine() + "".join(x for x in facts if x.partition(":")[0].strip() in _TELLING)


@functools.cache
def cache_bytes() -> int:
    """The size of the second-level cache, or a common one where the system does not say."""
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return min(2048, max(256, int(text.strip().removesuffix("K")))) * 1024
    except (OSError, ValueError):
        return 512 * 1024

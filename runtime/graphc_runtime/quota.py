"""How many processors' worth of time Linux's control groups allow this process, as in a container.

The kernel's documents cgroup-v2 and sched-bwc describe the files.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# A quota and then its period, by the type of the file system.
_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def quotas(process: Path = Path("/proc/self")) -> list[int]:
    """Those of its groups and of the groups around them, all of which hold; rounded up."""
    found = []
    for folder, names in _groups(process):
        with contextlib.suppress(OSError, ValueError):  # none: no file, or the word "max"
            quota, period = map(int, " ".join((folder / x).read_text() for x in names).split())
            if quota > 0:
                found.append(-(-quota // period))
    return found


def _groups(process: Path) -> Iterator[tuple[Path, list[str]]]:
    """The folder of each group that holds the process, and the files that tell its quota."""
    own = {}
    for line in _lines(process / "cgroup"):
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(name)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        if (kind := system.partition(" ")[0]) in own:
            root, top = map(_unescaped, mount.split(" ")[3:5])
            # A container's mount starts at its own group, and hides those around it.
            path = own[kind].relative_to(root if own[kind].is_relative_to(root) else own[kind])
            yield from ((Path(top, group), _FILES[kind]) for group in (path, *path.parents))


def _lines(path: Path) -> list[str]:
    try:
        return list(map(os.fsdecode, path.read_bytes().splitlines()))
    except OSError:  # this is not Linux
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)

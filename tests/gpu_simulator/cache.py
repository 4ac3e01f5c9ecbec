"""Builds a thing once, outside the tree, however many processes want it at the same moment."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


def cached(name: str, inputs: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, which is a new one whenever `repr(inputs)` changes."""
    folder = _root() / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            print(f"GPU simulator: building {folder}, once.", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / "complete").touch()
    return folder


def build_step(*command: object, **options) -> None:
    """Runs a command, and shows its output only if it fails."""
    words = [str(word) for word in command]
    step = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    if step.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{step.stdout[-6000:]}")


def _root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "graphc-gpu-simulator").absolute()

"""The folder of built libraries. An entry appears whole, by a rename, or not at all."""

import atexit
import functools
import os
import shutil
import tempfile
import warnings
from pathlib import Path


def folder() -> Path:
    """GRAPHC_CACHE_DIR or the user's cache; a temporary folder if that cannot be trusted."""
    chosen = os.environ.get("GRAPHC_CACHE_DIR")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_cache_dir("graphc")
    path = Path(chosen).expanduser().absolute()
    problem = _problem(path)
    if problem is None:
        return path
    warnings.warn(
        f"graphc cannot use the cache {path}: {problem}. Built code will not outlast this process; "
        "set GRAPHC_CACHE_DIR to a folder of your own.",
        stacklevel=2,
    )
    return _temporary()


def _problem(path: Path) -> str | None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except OSError as error:
        return error.strerror
    # What is in the folder is loaded and run, so nobody else may be able to put it there.
    if status.st_uid != os.geteuid() or status.st_mode & 0o002:
        return "others can write to it"
    return None if os.access(path, os.W_OK) else "it is read-only"


@functools.cache
def _temporary() -> Path:
    path, owner = tempfile.mkdtemp(prefix="graphc-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child leaves it to its parent
            shutil.rmtree(path, ignore_errors=True)

    return Path(path)

"""Writing exported files into a folder, which may hold other exports and files of the user's."""

import contextlib
from pathlib import Path

from graphc.export.text import MARK, filled
from graphc_runtime.errors import OptionError
from graphc_runtime.files import replacing
from graphc_runtime.toolchain import nvcc

_LANGUAGES = {".c": "C", ".cu": "CUDA"}


def write(folder: Path, name: str, files: dict[str, str]) -> list[Path]:
    """`files` maps a suffix to its text. No file is replaced before all have been drafted."""
    texts = {folder / f"{name}{suffix}": text for suffix, text in files.items()}
    for path in filter(_is_foreign, texts):
        raise OptionError(
            f"export: {path} is not from an earlier export, so it is not overwritten. "
            "Move it, or choose another folder or name."
        )
    folder.mkdir(parents=True, exist_ok=True)
    earlier = [x for x in folder.iterdir() if x.suffix in _LANGUAGES and _is_exported(x)]
    outdated = [x for x in earlier if x.stem == name and x not in texts]  # for the other target
    sources = {x for x in (*earlier, *texts) if x.suffix in _LANGUAGES}.difference(outdated)
    if not _is_foreign(folder / "CMakeLists.txt"):
        texts[folder / "CMakeLists.txt"] = _cmake_lists(sorted(sources), texts)
    with contextlib.ExitStack() as drafts:
        for path, text in texts.items():
            draft = drafts.enter_context(replacing(path))
            draft.write(text.encode())
            draft.flush()
    for path in outdated:
        path.unlink()
    return list(texts)


def _cmake_lists(sources: list[Path], drafts: dict[Path, str]) -> str:
    def library(source: Path) -> str:
        flags: tuple[str, ...] = ()
        if source.suffix == ".cu":
            flags = nvcc.flags_asked_by(drafts.get(source) or source.read_text("utf-8", "replace"))
        return f"graphc_library({' '.join([source.stem, source.name, *flags])})"

    return filled(
        "CMakeLists.txt",
        languages=" ".join(sorted({_LANGUAGES[x.suffix] for x in sources})),
        libraries="\n".join(map(library, sources)),
    )


def _is_exported(path: Path) -> bool:
    if not (path.is_file() and path.stem.isidentifier()):
        return False
    with open(path, "rb") as file:
        return MARK.encode() in file.readline(200)


def _is_foreign(path: Path) -> bool:
    return path.exists() and not _is_exported(path)

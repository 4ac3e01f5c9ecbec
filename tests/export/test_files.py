"""The files that an export writes, and the names and folders that it refuses."""

import os
import re

import pytest

import graphc as gc


def doubling(target="numpy"):
    x = gc.input("x", "n")
    return gc.compile([x], 2 * x, target)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "name",
    [
        *("", "a b", "../up", "1st", "é", "f\n", "_f", "f" * 300),
        *("int", "class", "main", "exp", "read", "features", "kernel_0", "graphc_run"),
    ],
)
def test_a_name_that_c_cannot_have(name, tmp_path):
    with pytest.raises(ValueError, match=r"export: .*(C identifier|is taken by)") as caught:
        doubling().export(tmp_path / "new", name)
    assert isinstance(caught.value, gc.GraphcError) and not contents(tmp_path)


def test_cuda_takes_more_names(tmp_path):
    doubling().export(tmp_path, "norm")
    with pytest.raises(ValueError, match="'norm' is taken by CUDA"):
        doubling("cuda").export(tmp_path, "norm")


def test_arguments_of_the_wrong_kind(tmp_path):
    with pytest.raises(TypeError, match="expected a string as the name, got NoneType"):
        doubling().export(tmp_path, None)
    with pytest.raises(TypeError, match="expected the path of a folder, got int"):
        doubling().export(3, "twice")


def test_numpy_and_c_give_the_same_files(tmp_path):
    paths = doubling().export(str(tmp_path / "a" / "b"), "twice")
    assert [path.name for path in paths] == ["twice.h", "twice.c", "CMakeLists.txt"]
    doubling("c").export(tmp_path / "c", "twice")
    assert contents(tmp_path / "a" / "b") == contents(tmp_path / "c")


@pytest.mark.parametrize("target", ["numpy", "cuda"])
def test_an_export_quotes_no_source_unless_asked(tmp_path, target):
    def lookup(x, i):
        """A private story."""
        private_name = x[3]  # one remark */
        return x[i] * private_name  # another remark

    f = gc.jit(lookup, target).compile(gc.input("x", "n"), 0)
    plain = "".join(path.read_text() for path in f.export(tmp_path, "lookup"))
    words = ["story", "private_name", "remark", "test_files", os.path.dirname(gc.__file__)]
    assert [word for word in words if word in plain] == []
    header = f.export(tmp_path, "lookup", quote_source=True)[0].read_text()
    assert re.search(
        r"BAD_SIZE can arise\n.* at test_files.py:\d+, in lookup: .* # one remark", header
    )
    assert re.search(r"BAD_INDEX can arise\n.* # another remark", header)
    assert header.count("/*") == header.count("*/") and os.path.dirname(__file__) not in header


def test_a_folder_lists_all_its_exports(tmp_path):
    (tmp_path / "mine.c").write_text("int main(void) {}")
    for name, target in [("first", "numpy"), ("second", "numpy"), ("first", "cuda")]:
        doubling(target).export(tmp_path, name)
    files = contents(tmp_path)
    assert set(files) == {"mine.c", "first.h", "first.cu", "second.h", "second.c", "CMakeLists.txt"}
    libraries = "\n\ngraphc_library(first first.cu)\ngraphc_library(second second.c)\n"
    assert files["CMakeLists.txt"].endswith(libraries)


def test_the_users_own_files_are_kept(tmp_path):
    own = {"CMakeLists.txt": "project(mine)", "mine.c": "int main(void) {}"}
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(gc.GraphcError, match=r"mine\.c is not from an earlier export"):
        doubling().export(tmp_path, "mine")
    assert contents(tmp_path) == own
    assert [path.name for path in doubling().export(tmp_path, "twice")] == ["twice.h", "twice.c"]
    assert contents(tmp_path).items() >= own.items()


def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch):
    doubling().export(tmp_path, "twice")
    before, y = contents(tmp_path), gc.input("y", 3)

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space left"):
        gc.compile([y], y + y, "numpy").export(tmp_path, "twice")
    assert contents(tmp_path) == before

"""Drafts: as private as the file that they replace, and never left behind for good."""

import fcntl
import os
import stat
import struct
import subprocess
import sys

import pytest

from graphc_runtime.files import replacing

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="gives a file to another user")
OWNER, GROUP = 54321, 54322
ACCESS_LIST = "system.posix_acl_access"


def access(file):
    status = os.stat(file)
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


def write(path):
    """Replaces a file, and gives the access to its draft before the first byte."""
    with replacing(path) as file:
        before = access(file.fileno())
        file.write(b"new")
    assert (path.read_bytes(), access(path)) == (b"new", before)
    return before


@pytest.fixture
def path(tmp_path):
    before = os.umask(0o022)
    (tmp_path / "file").write_bytes(b"old")
    yield tmp_path / "file"
    os.umask(before)


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o640, 0o666])
def test_a_draft_has_the_mode_of_its_target(path, mode):
    path.chmod(mode)
    assert write(path)[0] == mode


def test_a_new_file_follows_the_umask(path):
    assert write(path.with_name("other"))[0] == 0o644


def test_nobody_else_can_open_a_draft_before_it_has_its_mode(path, monkeypatch):
    modes = []
    monkeypatch.setattr(fcntl, "flock", lambda file, _: modes.append(access(file.fileno())[0]))
    write(path)
    assert modes == [0o600]


@needs_root
def test_a_draft_has_the_owner_and_group_of_its_target(path):
    os.chown(path, OWNER, GROUP), path.chmod(0o640)
    assert write(path) == (0o640, OWNER, GROUP)


@needs_root
@pytest.mark.parametrize(("mode", "expected"), [(0o660, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_a_group_that_cannot_be_kept_passes_on_no_rights(path, monkeypatch, mode, expected):
    def refuse(*_):
        raise PermissionError

    os.chown(path, -1, GROUP), path.chmod(mode)
    monkeypatch.setattr(os, "fchown", refuse)
    assert write(path)[0] == expected


def test_a_draft_has_the_access_list_of_its_target_and_not_of_its_folder(path):
    # The owner, one more user, the group, the mask and others: a tag, the rights and an id each.
    entries = [(1, 6, -1), (2, 4, OWNER), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *x) for x in entries)
    try:
        os.setxattr(path, ACCESS_LIST, listed)
    except (OSError, AttributeError):
        pytest.skip("needs access lists")
    write(path)
    assert os.getxattr(path, ACCESS_LIST) == listed
    os.removexattr(path, ACCESS_LIST)
    os.setxattr(path.parent, "system.posix_acl_default", listed)
    write(path)
    assert ACCESS_LIST not in os.listxattr(path)


def test_a_draft_is_removed_once_its_writer_is_killed(path):
    script = """if True:
        import sys
        from graphc_runtime.files import replacing
        with replacing(sys.argv[1]):
            print(flush=True), input()
    """
    own = {path, *map(path.with_name, [".graphc-draft-notes", ".graphc-0123456789abcdef", "b"])}
    for each in own:
        each.touch()
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as writer:
        writer.stdout.readline()
        write(path)
        assert len(set(path.parent.iterdir()) - own) == 1
        writer.kill()
    write(path.with_name("b"))
    assert set(path.parent.iterdir()) == own


def test_one_process_can_have_several_drafts(path):
    with replacing(path) as file:
        write(path)
        file.write(b"last")
    assert [x.read_bytes() for x in path.parent.iterdir()] == [b"last"]


def test_a_draft_that_is_removed_before_it_is_locked_is_made_again(path, monkeypatch):
    def late(file, operation):
        monkeypatch.undo()
        write(path.with_name("other"))
        fcntl.flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", late)
    write(path)
    assert sorted(os.listdir(path.parent)) == ["file", "other"]

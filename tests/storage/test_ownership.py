"""Only unmodified files that dbm_jax wrote are replaced, moved or deleted."""

import shutil
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

from dbm_jax import storage
from dbm_jax.errors import ForeignFileError


@pytest.fixture
def output(tmp_path):
    storage.write_output(path := tmp_path / "out" / "a.txt", "first")
    return path


def test_an_output_is_replaced_by_the_next(output):
    storage.check_outputs([output])
    storage.write_output(output, "second")
    assert output.read_text() == "second" and storage.is_owned(output)


@pytest.mark.parametrize(
    ("name", "create", "cause"),
    [
        ("b.txt", lambda path: path.write_text("foreign"), "no record"),
        ("b.txt", lambda path: path.write_text("first"), "no record"),
        ("a.txt", lambda path: path.write_text("FIRST"), "was modified"),
        ("b.txt", lambda path: path.mkdir(), "is a directory"),
        ("b.txt", lambda path: path.symlink_to("a.txt"), "symbolic link"),
        ("b.txt", lambda path: path.symlink_to("missing"), "symbolic link"),
    ],
    ids=["unknown", "renamed copy", "modified", "directory", "link", "broken link"],
)
def test_a_foreign_file_is_rejected_with_its_name(output, name, create, cause):
    create(path := output.with_name(name))
    inode = path.lstat().st_ino
    with pytest.raises(ForeignFileError, match=f"{name}: .*{cause}"):
        storage.check_outputs([path])
    with pytest.raises(ForeignFileError, match=f"{name}: .*{cause}"):
        storage.write_output(path, "second")
    assert path.lstat().st_ino == inode
    assert not any(map(storage.is_temporary, path.parent.iterdir()))


def test_a_file_created_during_the_write_is_kept(tmp_path):
    with pytest.raises(ForeignFileError), storage.open_output(tmp_path / "a.txt"):
        (tmp_path / "a.txt").write_text("foreign")
    assert (tmp_path / "a.txt").read_text() == "foreign"


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_ownership_survives_copying_or_moving_the_directory(output, tmp_path, transfer):
    transfer(output.parent, tmp_path / "other")
    assert storage.is_owned(tmp_path / "other" / output.name)


def test_ownership_survives_unicode_normalisation_of_the_name(tmp_path):
    storage.write_output(path := tmp_path / 'caf\xe9 "1".npy', "first")
    assert storage.is_owned(path.rename(tmp_path / unicodedata.normalize("NFD", path.name)))


@pytest.mark.parametrize(
    ("kill", "expected"),
    [
        ("os.fsync = lambda _: os._exit(9)", "first"),
        ("os.replace = lambda *_: os._exit(9)", "first"),
        ("os.replace = lambda *paths: (os.rename(*paths), os._exit(9))", "second"),
    ],
    ids=["while recording", "before the rename", "after the rename"],
)
def test_a_killed_writer_leaves_an_owned_file(output, kill, expected):
    script = f"""if True:
        import os, pathlib, sys
        from dbm_jax import storage
        {kill}
        storage.write_output(pathlib.Path(sys.argv[1]), "second")
    """
    assert subprocess.run([sys.executable, "-c", script, output]).returncode == 9
    assert output.read_text() == expected and storage.is_owned(output)
    assert storage.remove_owned(output.parent) == [] and not output.parent.exists()


def test_a_truncated_ledger_line_does_not_affect_other_lines(output):
    with (output.parent / storage.LEDGER_NAME).open("ab") as ledger:
        ledger.write(b'\n"b.txt" 3f')
    storage.write_output(other := output.with_name("b.txt"), "second")
    assert storage.is_owned(output) and storage.is_owned(other)


def test_concurrent_writers_lose_no_entry(tmp_path):
    def write_files(index):
        storage.write_output(tmp_path / f"{index}.txt", "owned")
        storage.write_output(tmp_path / "shared.txt", str(index))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_files, range(32)))
    assert sum(map(storage.is_owned, tmp_path.iterdir())) == 33


def test_adoption_skips_modified_outputs_and_links(output):
    output.write_text("modified")
    (released := output.with_name("b.txt")).write_text("released")
    (link := output.with_name("c.txt")).symlink_to(released)
    storage.adopt_files([output, released, link, output.with_name("missing")])
    assert list(filter(storage.is_owned, output.parent.iterdir())) == [released]


@pytest.fixture
def foreign_files(output, tmp_path):
    """Adds owned and foreign files beside `output`, and a link to a directory of owned files."""
    directory = output.parent
    for name in ("out/owned/b.txt", "out/modified.txt", "linked/c.txt"):
        storage.write_output(tmp_path / name, "owned")
    (directory / "link").symlink_to(tmp_path / "linked")
    (directory / "videos").mkdir()
    for name in ("modified.txt", "videos/wedding.mp4"):
        (directory / name).write_text("foreign")
    return [directory / name for name in ("link", "modified.txt", "videos/wedding.mp4")]


def test_removal_keeps_foreign_files_and_follows_no_link(output, foreign_files, tmp_path):
    assert storage.remove_owned(output.parent) == foreign_files
    assert storage.remove_owned(foreign_files[0]) == foreign_files[:1]
    assert (tmp_path / "linked/c.txt").exists() and not (output.parent / "owned").exists()


def test_moving_keeps_foreign_files_and_transfers_ownership(output, foreign_files, tmp_path):
    storage.move_owned(output.parent, destination := tmp_path / "moved")
    moved = storage.list_files(destination)
    assert moved == [destination / "a.txt", destination / "owned/b.txt"]
    assert all(map(storage.is_owned, moved))
    assert storage.list_files(output.parent) == foreign_files
    assert (tmp_path / "linked/c.txt").exists()


def test_moving_does_not_replace_a_foreign_file(output, tmp_path):
    (tmp_path / "b.txt").write_text("foreign")
    with pytest.raises(ForeignFileError, match=r"b\.txt"):
        storage.move_owned(output, tmp_path / "b.txt")
    assert output.exists() and (tmp_path / "b.txt").read_text() == "foreign"


def test_a_directory_without_outputs_is_not_removed_from_a_parent(output):
    (empty := output.parent / "to sort").mkdir()
    storage.remove_owned(output.parent)
    assert empty.is_dir() and not output.exists()

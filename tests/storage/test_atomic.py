import errno

import pytest

from dbm_jax import storage
from dbm_jax.errors import WriteError


def test_failed_write_keeps_the_previous_content(tmp_path):
    storage.replace_file(path := tmp_path / "a.txt", "first")
    with pytest.raises(WriteError, match=r"a\.txt: .*full"), storage.open_atomically(path) as file:
        file.write(b"second")
        raise OSError(errno.ENOSPC, "disk full")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "first"


def test_directory_created_by_a_concurrent_writer_is_kept(tmp_path):
    with storage.create_directory_atomically(path := tmp_path / "output") as temporary_directory:
        (temporary_directory / "second").touch()
        storage.replace_file(path / "first", "")
    assert sorted(tmp_path.rglob("*")) == [path, path / "first"]


def test_remove_does_not_follow_a_symbolic_link(tmp_path):
    storage.replace_file(path := tmp_path / "target" / "a.txt", "content")
    (link := tmp_path / "link").symlink_to(path.parent)
    storage.remove(link)
    assert path.exists() and not link.is_symlink()

import errno
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from dbm_jax import media
from dbm_jax.media import Roi, cache

ARRAY = np.arange(1000, dtype=np.float32)
JOB_ID = "0123456789abcdef01234567"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").write_text("content")
    return tmp_path / "source"


def list_entries():
    return set((media.get_cache_directory() / "media").glob("*"))


def is_cache_miss(path, settings="settings"):
    """Returns whether the lookup was a miss, and asserts that its result is correct."""
    compute = mock.Mock(return_value=ARRAY)
    np.testing.assert_array_equal(cache.get_or_compute_array(path, settings, compute), ARRAY)
    return compute.called


def test_key_depends_on_content_and_settings_but_not_name(source):
    assert is_cache_miss(source)
    assert not is_cache_miss(shutil.copy(source, source.with_name("copy")))
    assert is_cache_miss(source, "other settings")
    source.write_text("CONTENT")
    assert is_cache_miss(source)


def test_cached_results_equal_uncached_results(write_video, noise_images):
    path = write_video(noise_images, audio=np.sin(np.arange(32_000, dtype=np.float32)) / 2)
    for roi in [Roi("none"), Roi("none", fps=50), Roi("none", width=32)] * 2:
        np.testing.assert_array_equal(media.cached_crops(path, roi), media.read_crops(path, roi))
        np.testing.assert_array_equal(media.cached_mfcc(path), media.read_mfcc(path))
    silent = write_video(noise_images, "silent.mp4")
    assert [media.cached_mfcc(silent), media.cached_mfcc(silent)] == [None, None]
    assert len(list_entries()) == 5


def test_directory_fingerprint_depends_only_on_the_ordered_images(tmp_path):
    for index in (1, 2):
        Image.new("L", (4, 4), index).save(tmp_path / f"{index}.png")
    before = media.compute_fingerprint(tmp_path)
    (tmp_path / ".DS_Store").write_text("ignored")
    (tmp_path / "2.png").rename(tmp_path / "10.png")
    assert media.compute_fingerprint(tmp_path) == before
    (tmp_path / "10.png").rename(tmp_path / "0.png")
    assert media.compute_fingerprint(tmp_path) != before


def test_permissions_are_owner_only(source, tmp_path):
    (tmp_path / "cache/dbm_jax").mkdir(mode=0o755, parents=True)
    is_cache_miss(source)
    assert media.get_cache_directory() == tmp_path / "cache/dbm_jax"
    for path in [media.get_cache_directory(), *media.get_cache_directory().rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda _: b"",
        lambda data: data[:500],
        lambda data: data[:20] + data[30:],
        lambda data: data[:500] + b"!" + data[501:],
    ],
    ids=["empty", "truncated", "header", "one byte"],
)
def test_corrupt_entry_is_recomputed(source, corrupt):
    is_cache_miss(source)
    (entry,) = list_entries()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert is_cache_miss(source)
    assert not is_cache_miss(source)


@pytest.mark.parametrize("home", ["a file", "unknown"])
def test_temporary_directory_is_used_without_a_writable_home(source, monkeypatch, home):
    if home == "unknown":
        monkeypatch.delenv("XDG_CACHE_HOME")
        monkeypatch.setattr(Path, "home", mock.Mock(side_effect=RuntimeError))
    else:
        monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    assert [is_cache_miss(source, home), is_cache_miss(source, home)] == [True, False]
    assert media.get_cache_directory().parent == Path(tempfile.gettempdir())
    with cache.open_workspace(JOB_ID) as directory:
        assert directory.is_relative_to(media.get_cache_directory())


def test_full_disk_is_ignored_and_leaves_no_partial_entry(source, monkeypatch):
    monkeypatch.setattr(os, "replace", mock.Mock(side_effect=OSError(errno.ENOSPC, "full")))
    assert is_cache_miss(source)
    assert not list_entries()


def test_least_recently_used_entry_is_evicted_first(source, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", int(2.5 * ARRAY.nbytes))
    other = media.get_cache_directory() / "compiled"
    other.write_bytes(bytes(99_999))
    for mtime, settings in enumerate("ab"):
        before = list_entries()
        is_cache_miss(source, settings)
        os.utime((list_entries() - before).pop(), (mtime, mtime))
    assert [is_cache_miss(source, settings) for settings in "acacb"] == [
        False,
        True,
        False,
        False,
        True,
    ]
    assert other.exists()


def write_zeros(path, size=100):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    return path


def test_clear_cache_deletes_all_entries_and_returns_their_size(source):
    is_cache_miss(source)
    write_zeros(
        cache.get_section_directory("compiled")
        / "xla_gpu_per_fusion_autotune_cache_dir"
        / "a.textproto"
    )
    write_zeros(cache.get_section_directory("unfinished") / f"{JOB_ID}-0" / "Lda" / "params.npz")
    size = list_entries().pop().stat().st_size
    assert media.clear_cache() == size + 200
    assert not list(media.get_cache_directory().iterdir())


def test_foreign_files_in_a_linked_directory_are_kept(source, tmp_path, monkeypatch):
    names = "thesis.txt", "media/holiday.npy", "compiled/a.out", "unfinished/novel/1.txt"
    foreign_files = {write_zeros(tmp_path / "disk" / name) for name in names}
    mode = (tmp_path / "disk").stat().st_mode
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/dbm_jax").symlink_to(tmp_path / "disk")
    is_cache_miss(source)
    assert media.clear_cache() > ARRAY.nbytes
    cache.evict_entries("media", 0)
    assert set(filter(Path.is_file, (tmp_path / "disk").rglob("*"))) == foreign_files
    assert (tmp_path / "disk").stat().st_mode == mode


def test_eviction_counts_the_files_in_a_directory_entry():
    autotune_file = write_zeros(
        cache.get_section_directory("compiled") / "xla_gpu_per_fusion_autotune_cache_dir" / "a"
    )
    os.utime(autotune_file.parent, (0, 0))
    program = write_zeros(cache.get_section_directory("compiled") / f"jit_f-{'0' * 64}-cache")
    cache.evict_entries("compiled", 200)
    assert autotune_file.exists()
    cache.evict_entries("compiled", 199)
    assert list(program.parent.iterdir()) == [program]


def test_workspace_is_exclusive_and_persists_until_the_job_succeeds():
    with pytest.raises(KeyboardInterrupt), cache.open_workspace(JOB_ID) as first:
        checkpoint = write_zeros(first / "checkpoint")
        with cache.open_workspace(JOB_ID) as second:
            write_zeros(second / "checkpoint")
        media.clear_cache()
        raise KeyboardInterrupt
    assert checkpoint.exists() and not second.exists()
    with cache.open_workspace(JOB_ID) as resumed:
        assert resumed == first
    assert not first.exists()


def test_concurrent_lookups_create_one_entry(source):
    with ThreadPoolExecutor(8) as pool:
        assert any(list(pool.map(is_cache_miss, [source] * 64)))
    assert len(list_entries()) == 1

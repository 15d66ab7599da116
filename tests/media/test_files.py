"""File name rules and input limits."""

import os

import pytest
from PIL import Image

from dbm_jax.media import Roi, files, read_crops


@pytest.mark.parametrize("name", ["日本語 é.mp4", "take:1.mp4", "%03d.mp4", "-x.MP4"])
def test_special_characters_in_a_name_are_not_interpreted(
    write_video, noise_images, name, monkeypatch, tmp_path
):
    write_video(noise_images).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(read_crops(name, Roi("none"))) == 50


def test_image_sequence_is_in_natural_order_without_other_files(tmp_path):
    for index in range(12):
        Image.new("RGB", (30 + index, 20), (10 * index,) * 3).save(tmp_path / f"lips_{index}.PNG")
    Image.new("L", (9, 9)).save(tmp_path / "cover.png")
    for name in (".DS_Store", "._lips_3.PNG", "notes1.txt"):
        (tmp_path / name).write_text("ignored")
    for image_fps, step in (25, 10), (50, 20):
        crops = read_crops(tmp_path, Roi("none", image_fps=image_fps))
        assert crops[:, 0, 0].tolist() == list(range(0, 120, step))


def test_missing_empty_and_special_paths_are_rejected(tmp_path, assert_rejected):
    os.mkfifo(tmp_path / "pipe.mp4")
    (tmp_path / "empty.mp4").touch()
    assert_rejected(tmp_path / "missing.mp4", "no such file")
    assert_rejected(tmp_path / "pipe.mp4", "not a regular file")
    assert_rejected(tmp_path / "empty.mp4", "is empty")
    assert_rejected(tmp_path, "no numbered images")


def test_duration_limit(write_video, noise_images, assert_rejected):
    path = write_video(noise_images[:3], "long.mkv", times=[0, 1, 5 * 3600])
    assert_rejected(path, "5.0 hours exceeds the limit of 4 hours")


def test_resolution_limit(write_video, noise_images, tmp_path, monkeypatch, assert_rejected):
    Image.new("1", (9000, 5000)).save(tmp_path / "1.png")
    assert_rejected(tmp_path, "9000x5000 pixels exceeds the limit")
    monkeypatch.setattr(files, "MAX_PIXELS", 1000)
    assert_rejected(write_video(noise_images[:7]), "64x48 pixels exceeds the limit")

"""Decoding of orientation, pixel formats, images and corrupt files, on synthetic clips."""

import os
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import scipy.io
import scipy.io.wavfile
import skimage.io
from PIL import ExifTags, Image

from dbm_jax.media import Roi, read_crops

FULL_FRAME = Roi(detector="none", height=48, width=64)
PATTERN = cv2.resize(np.uint8([[20, 90, 160], [240, 200, 50]]), (64, 48))


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(write_video, degrees, is_mirrored):
    stored = np.rot90(np.fliplr(PATTERN) if is_mirrored else PATTERN, -degrees // 90)
    path = write_video([stored] * 3, rotation=degrees, mirror_tag=is_mirrored)
    np.testing.assert_allclose(read_crops(path, FULL_FRAME)[0], PATTERN, atol=8)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le"])
def test_pixel_formats_give_the_same_luma(write_video, pixel_format):
    crop = read_crops(write_video([PATTERN] * 3, pixel_format=pixel_format), FULL_FRAME)[0]
    assert np.abs(crop - PATTERN.astype(float)).mean() < 1.5


def test_pixel_aspect_ratio_is_applied(write_video, render_face):
    expected = read_crops(write_video([render_face()] * 3), Roi())
    narrow = cv2.resize(render_face(), (240, 288), interpolation=cv2.INTER_AREA)
    crops = read_crops(write_video([narrow] * 3, "narrow.mp4", pixel_aspect=Fraction(3, 2)), Roi())
    assert np.corrcoef(crops.ravel(), expected.ravel())[0, 1] > 0.95


def test_images_may_be_16_bit_or_have_exif_orientation(tmp_path):
    Image.fromarray(PATTERN.astype(np.uint16) * 257).save(tmp_path / "1.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PATTERN)).save(tmp_path / "2.png", exif=exif)
    np.testing.assert_array_equal(read_crops(tmp_path, FULL_FRAME), [PATTERN, PATTERN])


@pytest.mark.parametrize(
    ("dtype", "white_level"),
    [("f4", 1), ("f4", 255), ("i4", 255), ("i4", 65_535), ("i4", 2**31 - 1), ("u4", 2**32 - 1),
     ("u2", 4095)],
)  # fmt: skip
def test_high_bit_depth_images_use_one_common_range(tmp_path, dtype, white_level):
    expected = [0, 1, 100, 255]
    for index, level in enumerate(expected):
        values = np.full((6, 6), level / 255 * white_level).astype(dtype)
        skimage.io.imsave(tmp_path / f"{index}.tif", values, check_contrast=False)
    np.testing.assert_allclose(read_crops(tmp_path, FULL_FRAME).mean(axis=(1, 2)), expected, atol=1)


def test_avletters_frames_are_column_major(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (7, 60, 80), np.uint8)
    columns = np.stack([image.ravel(order="F") for image in images], axis=1)
    scipy.io.savemat(tmp_path / "A1.mat", {"vid": columns})
    crops = read_crops(tmp_path / "A1.mat", Roi("none", height=60, width=80))
    np.testing.assert_array_equal(crops, images)


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("a.mp4", b"bin blue at f two now\n" * 99, "not a video"),
        ("a.txt", b"bin blue at f two now\n" * 99, "not a video"),
        ("a.avi", np.random.default_rng(0).bytes(9999), "not a video"),
        ("a.mat", b"not MATLAB" * 99, "not an AVLetters file"),
    ],
    ids=["text as mp4", "text", "random", "mat"],
)
def test_unknown_formats_are_rejected(tmp_path, name, content, pattern, assert_rejected):
    (tmp_path / name).write_bytes(content)
    assert_rejected(tmp_path / name, pattern)


def test_audio_only_file_is_rejected(tmp_path, assert_rejected):
    scipy.io.wavfile.write(tmp_path / "a.wav", 16_000, np.zeros(999, np.int16))
    assert_rejected(tmp_path / "a.wav", "no video stream")


def test_invalid_image_is_named_in_the_error(tmp_path, assert_rejected):
    (tmp_path / "1.png").write_text("text")
    assert_rejected(tmp_path, r"1\.png: not an image")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi", "mpg"])
@pytest.mark.parametrize("fraction", [0.01, 0.5])
def test_partial_file_is_rejected(write_video, noise_images, suffix, fraction, assert_rejected):
    path = write_video(noise_images, f"clip.{suffix}")
    os.truncate(path, int(fraction * path.stat().st_size))
    assert_rejected(path, ": .*truncated")


def test_partial_faststart_mp4_is_rejected(write_video, noise_images, tmp_path, assert_rejected):
    path = tmp_path / "faststart.mp4"
    with (
        av.open(write_video(noise_images)) as source,
        av.open(path, "w", options={"movflags": "faststart"}) as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            output.mux(packet)
    os.truncate(path, path.stat().st_size // 2)
    assert_rejected(path, r"truncated after .* of 2\.0 seconds")


@pytest.mark.parametrize("suffix", ["ts", "mpg"])
def test_long_recording_may_end_in_a_partial_frame(write_video, noise_images, suffix):
    path = write_video(list(noise_images) * 6, f"clip.{suffix}")
    os.truncate(path, path.stat().st_size - 3000)
    assert 295 < len(read_crops(path, FULL_FRAME)) <= 300

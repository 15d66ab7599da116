"""Conversion of any input timing to the model's frame rate."""

import numpy as np
import pytest

from dbm_jax.media import Roi, read_crops, resampling
from dbm_jax.media.geometry import Frame


def encode_times(times):
    """Returns images whose grey level is 20 + 100 * time."""
    return [np.full((48, 64), 20 + 100 * time) for time in times]


def decode_times(path, fps=25):
    """Inverts `encode_times` for each crop of the clip."""
    return (read_crops(path, Roi("none", 48, 64, fps)).mean(axis=(1, 2)) - 20) / 100


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "webm", "avi", "ts"])
@pytest.mark.parametrize("fps", [15, 24, 25, 30, 60])
def test_crop_t_shows_time_t_over_fps(write_video, suffix, fps):
    path = write_video(encode_times(np.arange(2 * fps) / fps), f"clip.{suffix}", fps=fps)
    times = decode_times(path)
    assert len(times) == 50
    np.testing.assert_allclose(times[:-1], np.arange(49) / 25, atol=0.02)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_variable_rate_and_late_start_follow_the_timestamps(write_video, suffix):
    times = np.array([*np.arange(60) / 60, 1.0, 1.3, 1.35, *np.arange(35, 50) / 25])
    path = write_video(encode_times(times), f"clip.{suffix}", times=times + 5)
    np.testing.assert_allclose(decode_times(path), np.arange(50) / 25, atol=0.02)


def test_upsampling_interpolates(write_video):
    times = decode_times(write_video(encode_times(np.arange(50) / 25)), fps=100)
    assert len(times) == 200
    np.testing.assert_allclose(times[:196], np.arange(196) / 100, atol=0.015)


@pytest.mark.parametrize("input_fps", [10, 25, 29.97, 48.04, 50, 240])
@pytest.mark.parametrize("frame_count", [1, 2, 99, 100])
def test_dropping_unused_frames_preserves_the_output(noise_images, input_fps, frame_count):
    def resample_frames(frames):
        timed_images = ((frame.time, frame.pixels) for frame in frames)
        return [output.image for output in resampling.resample_images(timed_images, 25)]

    frames = [Frame(index / input_fps, noise_images[index % 50]) for index in range(frame_count)]
    used_frames = list(resampling.drop_unused_frames(frames, 25))
    np.testing.assert_array_equal(resample_frames(used_frames), resample_frames(frames))
    assert len(used_frames) <= 2 * len(resample_frames(frames)) + 2


def test_missing_images_are_interpolated_and_flagged():
    levels = [None, None, 10, None, None, 40, None]
    timed_images = [
        (index / 25, level and np.full((2, 2), level, np.uint8))
        for index, level in enumerate(levels)
    ]
    images, is_observed = zip(*resampling.resample_images(timed_images, 25), strict=True)
    assert [image[0, 0] for image in images] == [10, 10, 10, 20, 30, 40, 40]
    assert list(is_observed) == [level is not None for level in levels]

"""Online cropping, compared with offline cropping of the same frames."""

import numpy as np
import pytest

from dbm_jax.errors import InputError
from dbm_jax.media import CropChunk, LiveCropper, Roi, crop_pictures, iter_chunks
from dbm_jax.media.frames import read_frames

BLANK = np.full((288, 360), 128, np.uint8)
FULL_FRAME = Roi("none", height=48, width=64)


def concatenate_chunks(chunks):
    return CropChunk(*map(np.concatenate, zip(*chunks, strict=True)))


def crop_online(images, fps=25, roi=None):
    cropper = LiveCropper(roi or Roi())
    chunks = [cropper.push(image, 1000 + index / fps) for index, image in enumerate(images)]
    return concatenate_chunks([*chunks, cropper.flush()])


def crop_offline(images, fps=25, roi=None):
    return concatenate_chunks(crop_pictures(images, fps, roi or Roi()))


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("fps", [10, 25, 30])
def test_online_crops_match_offline_crops(render_face, fps):
    images = [render_face(170 + 10 * time, degrees=2 * time) for time in np.arange(2 * fps) / fps]
    online, offline = crop_online(images, fps), crop_offline(images, fps)
    assert online.crops.shape == offline.crops.shape == (50, 80, 96)
    assert online.seen.all() and offline.seen.all()
    assert compute_correlation(online.crops, offline.crops) > 0.97


def test_online_crops_match_offline_crops_on_a_real_clip(recordings):
    frames = read_frames(recordings / "grid/s1/bbaf2n.mp4", image_fps=25)
    images = [frame.resize(360, 288) for frame in frames]
    assert compute_correlation(crop_online(images).crops, crop_offline(images).crops) > 0.95


def test_crops_are_identical_without_a_detector(noise_images):
    expected = crop_offline(noise_images, 30, FULL_FRAME).crops
    for images in (noise_images, np.repeat(noise_images[..., None], 3, axis=-1)):
        np.testing.assert_array_equal(crop_online(images, 30, FULL_FRAME).crops, expected)


def test_latency_is_bounded_with_or_without_a_face(render_face):
    cropper, crop_count = LiveCropper(Roi()), 0
    for index, image in enumerate([BLANK] * 10 + [render_face()] * 30 + [BLANK] * 20):
        crop_count += len(cropper.push(image, index / 30).crops)
        assert index / 30 - crop_count / 25 < 0.15
    assert crop_count + len(cropper.flush().crops) == 50


def test_flush_starts_a_new_clip(noise_images):
    cropper = LiveCropper(FULL_FRAME)
    cropper.push(noise_images[0], 100)
    cropper.flush()
    np.testing.assert_array_equal(cropper.push(noise_images[1], 7).crops, noise_images[1:2])


def test_crops_without_a_face_are_flagged(write_video, render_face):
    has_face = np.repeat([True, False, True, False], [10, 2, 10, 8])
    images = [render_face() if is_visible else BLANK for is_visible in has_face]
    for chunk in (crop_online(images), concatenate_chunks(iter_chunks(write_video(images), Roi()))):
        np.testing.assert_array_equal(chunk.seen, has_face)
        assert compute_correlation(chunk.crops[-1], chunk.crops[0]) > 0.99


def test_pose_is_that_of_the_latest_frame(render_face):
    cropper = LiveCropper(Roi())
    cropper.push(render_face(150), 0)
    first_box = cropper.mouth_box
    cropper.push(render_face(160), 0.04)
    np.testing.assert_allclose(cropper.mouth_box - first_box, [[10, 0]] * 4, atol=0.5)
    assert abs(cropper.pose.centre - (160 + 130j)) < 10
    cropper.push(BLANK, 0.08)
    assert cropper.pose is None and cropper.mouth_box is None


def test_face_is_redetected_after_a_jump_or_a_resolution_change(render_face):
    images = [render_face(100)] * 5 + [render_face(260)] * 15 + [render_face()[::2, ::2]] * 5
    chunk = crop_online(images)
    assert chunk.seen[:5].all() and chunk.seen[12:].all()
    assert compute_correlation(chunk.crops[-1], chunk.crops[0]) > 0.9


def test_out_of_order_frames_are_dropped_and_long_pauses_shortened(noise_images):
    cropper = LiveCropper(FULL_FRAME)
    chunks = [cropper.push(noise_images[0], time) for time in (5, 4, 5, 9999, 9999.04)]
    assert [len(chunk.crops) for chunk in chunks] == [1, 0, 0, 250, 1]
    assert np.flatnonzero(concatenate_chunks(chunks).seen).tolist() == [0, 250, 251]


def test_caller_may_reuse_its_buffer(render_face):
    def generate_in_place():
        buffer = render_face()
        yield from [buffer] * 3
        buffer[:] = 0
        yield buffer

    expected = crop_online([render_face()] * 3 + [0 * render_face()]).crops
    np.testing.assert_array_equal(crop_online(generate_in_place()).crops, expected)


@pytest.mark.parametrize("image", [BLANK / 255, BLANK[0], BLANK[:0], np.dstack([BLANK] * 2)])
def test_invalid_dtype_or_shape_is_rejected(image):
    with pytest.raises(InputError, match="an image must be uint8"):
        LiveCropper(Roi()).push(image, 0)


def test_non_finite_time_is_rejected():
    with pytest.raises(InputError, match=r"time must be .* got nan"):
        LiveCropper(Roi()).push(BLANK, np.nan)

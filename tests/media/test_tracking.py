"""Face detection, registration and speaker selection, on a moving photograph and on real clips."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks import lighting
from benchmarks.accuracy import faces
from benchmarks.video_variants import VARIANTS, write_variant
from dbm_jax.media import LiveCropper, Roi, detection, face, read_audio, read_crops, tracking
from dbm_jax.media.crops import locate_mouths
from dbm_jax.media.frames import read_frames
from dbm_jax.media.geometry import Frame

BLANK = np.full((288, 360), 128, np.uint8)
LIGHTING_VARIANTS = "fade_in", "exposure", "mains_bands", "side_light", "dim_webcam"
# Model-labelled: the centre of the lips in frame 0 of each GRID speaker, as x + iy.
LIP_CENTRES = {
    "s1/bbal7s.mpg": 157 + 218j,
    "s2/swwp2s.mpg": 174 + 217j,
    "s3/sbia1a.mpg": 180 + 210j,
    "s4/lwbsza.mpg": 166 + 215j,
    "s20/brbk7n.mpg": 170 + 225j,
    "s22/lbbc2a.mpg": 189 + 235j,
    "s23/priazn.mpg": 195 + 209j,
    "s30/pbbm3n.mpg": 185 + 220j,
    "s33/lbaa7a.mpg": 153 + 207j,
}


def track_poses(images):
    frames = (Frame(index / 25, image) for index, image in enumerate(images))
    return [pose for _, pose in tracking.track_face(frames)]


def track_mouths(images):
    return np.array([pose.to_image(face.MOUTH) if pose else np.nan for pose in track_poses(images)])


def draw_open_mouth(image, mouth, semi_axes):
    centre = round(mouth.real), round(mouth.imag)
    return cv2.ellipse(image.copy(), centre, semi_axes, 0, 0, 360, 20, -1)


def compute_correlation(first, second):
    """Correlates the central regions of crops."""
    return np.corrcoef(first[..., 16:64, 16:80].ravel(), second[..., 16:64, 16:80].ravel())[0, 1]


def test_mouth_is_tracked_with_sub_pixel_accuracy(render_face):
    phase = np.arange(300) / 20  # Spans several segments.
    centres = 180 + 40 * np.sin(phase) + 1j * (130 + 15 * np.cos(1.3 * phase))
    scales, rolls = 1.3 + 0.15 * np.sin(0.7 * phase), 8 * np.sin(0.5 * phase)
    mouths = track_mouths(
        render_face(centre.real, centre.imag, scale=scale, degrees=roll)
        for centre, scale, roll in zip(centres, scales, rolls, strict=True)
    )
    portrait_positions = (mouths - centres) / (scales * np.exp(-1j * np.radians(rolls)))
    assert np.abs(portrait_positions - portrait_positions.mean()).max() < 0.4


def test_lip_motion_does_not_move_the_crop(render_face):
    (mouth,) = track_mouths([image := render_face()])
    images = [draw_open_mouth(image, mouth, (20, index % 9)) for index in range(30)]
    assert np.std(track_mouths(images)) < 0.05


@pytest.mark.parametrize(
    "transform",
    [{"degrees": 10}, {"degrees": -15}, {"scale": 0.6}, {"scale": 1.9}, {"x": 90, "y": 90}],
)
def test_crop_is_invariant_to_roll_scale_and_position(write_video, render_face, transform):
    expected = read_crops(write_video([render_face()] * 5), Roi())
    actual = read_crops(write_video([render_face(**transform)] * 5, "transformed.mp4"), Roi())
    assert compute_correlation(actual, expected) > 0.9


def test_frames_without_a_face_are_interpolated(write_video, render_face):
    visible = [render_face()] * 10
    images = [BLANK] * 12 + visible + [BLANK] * 6 + visible + [BLANK] * 3
    crops = read_crops(write_video(images), Roi())
    assert crops.shape == (41, 80, 96)
    assert min(compute_correlation(crop, crops[15]) for crop in crops) > 0.99


def test_face_is_redetected_after_a_scene_cut(render_face):
    poses = track_poses([render_face(100)] * 20 + [render_face(260, scale=1.1)] * 10)
    np.testing.assert_allclose([p.centre.real for p in poses], [100] * 20 + [260] * 10, atol=6)


@pytest.mark.parametrize("occluded", [range(0), range(10), range(60, 70), range(125, 140)])
def test_bystander_is_not_tracked_while_the_speaker_is_occluded(render_face, occluded):
    bystander, speaker = render_face(scale=0.6)[:, 100:260], render_face()
    poses = track_poses(
        np.hstack([bystander, BLANK if index in occluded else speaker]) for index in range(150)
    )
    assert [index for index, pose in enumerate(poses) if pose is None] == list(occluded)
    assert all(pose.centre.real > 300 for pose in poses if pose)


def test_larger_face_that_appears_later_replaces_a_smaller_one(render_face):
    bystander, speaker = render_face(scale=0.6)[:, 100:260], render_face()
    poses = track_poses(np.hstack([bystander, image]) for image in [BLANK] * 128 + [speaker] * 22)
    assert poses[0].centre.real < 160 < poses[-1].centre.real


@pytest.mark.parametrize("condition", lighting.CONDITIONS)
def test_dark_face_is_tracked_in_poor_lighting(render_face, condition):
    (pose,) = track_poses([render_face()])
    dark = np.uint8(255 * (render_face() / 255) ** 1.5 * 0.6)
    mouths = track_mouths(lighting.apply_lighting(condition, dark, pose, i) for i in range(12))
    assert np.abs(mouths[2:] - pose.to_image(face.MOUTH)).max() < 0.03 * pose.width


def test_face_may_fill_the_frame(render_face):
    (pose,) = track_poses([render_face()])
    (mouth,) = track_mouths([Frame(0, render_face()).warp_to_viewport(pose, faces.CLOSE_UP)])
    assert abs(faces.CLOSE_UP.to_face(mouth.real, mouth.imag) - face.MOUTH) < 0.03


@pytest.mark.parametrize("speaker_index", [0, 1])
def test_active_speaker_is_selected_among_similar_faces(render_face, speaker_index, caplog):
    silent = render_face()[:, 80:280]
    (mouth,) = track_mouths([silent])
    speaking = [draw_open_mouth(silent, mouth, (16, index % 7)) for index in range(60)]
    images = [np.hstack([silent, x] if speaker_index else [x, silent]) for x in speaking]
    expected_mouth = mouth + 200 * speaker_index
    assert np.abs(track_mouths(images) - expected_mouth).max() < 4
    assert caplog.text.count("more than one face") == 1
    cropper = LiveCropper(Roi())
    for index, image in enumerate(images):
        cropper.push(image, index / 25)
    assert abs(cropper.pose.to_image(face.MOUTH) - expected_mouth) < 4


def test_cascade_loads_from_a_non_ascii_path(render_face, tmp_path, monkeypatch):
    path = Path(shutil.copy(detection.CASCADE_PATH, tmp_path / "顔 é.xml"))
    expected = track_poses([render_face()])
    monkeypatch.setattr(detection, "CASCADE_PATH", path)
    with ThreadPoolExecutor(1) as pool:  # A new thread loads the cascade again.
        assert pool.submit(track_poses, [render_face()]).result() == expected != [None]


@pytest.mark.parametrize("clip", LIP_CENTRES)
def test_crop_is_centred_on_the_lips_of_every_grid_speaker(recordings, clip):
    frames = read_frames(recordings / "grid-originals" / clip, image_fps=25)
    poses = [pose for _, pose in tracking.track_face(frames)]
    assert all(poses)
    assert abs(poses[0].to_image(face.MOUTH) - LIP_CENTRES[clip]) < 0.05 * poses[0].width


def test_blank_leading_frames_of_a_grid_clip_repeat_the_first_crop(recordings):
    crops = read_crops(recordings / "grid-originals/s1/lrarzn.mpg", Roi())
    assert len(crops) == 75
    np.testing.assert_array_equal(crops[0], crops[12])


@pytest.mark.parametrize("variant", LIGHTING_VARIANTS)
def test_pose_in_a_real_clip_is_invariant_to_lighting(recordings, variant, tmp_path):
    source = recordings / "grid/s1/bbaf2n.mp4"
    actual, expected = (
        next(pose for frame, pose, _ in locate_mouths(path, Roi()) if frame.time > 1.99)
        for path in (write_variant(variant, source, tmp_path), source)
    )
    assert abs(actual.to_image(face.MOUTH) - expected.to_image(face.MOUTH)) < 0.01 * expected.width
    assert abs(actual.axis / expected.axis - 1) < 0.02


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in LIGHTING_VARIANTS])
def test_crops_of_a_real_clip_are_invariant_to_the_recording(recordings, variant, tmp_path):
    source = recordings / "grid/s1/bbaf2n.mp4"
    path = write_variant(variant, source, tmp_path)
    crops, expected = read_crops(path, Roi()), read_crops(source, Roi())
    crops = {"mirrored": crops[..., ::-1], "stillness": crops[25:-25]}.get(variant, crops)
    assert crops.shape == expected.shape
    assert compute_correlation(crops, expected) > 0.97
    assert compute_correlation(crops - crops.mean(axis=0), expected - expected.mean(axis=0)) > 0.92
    if variant not in ("no_audio", "stillness"):
        speech = slice(8_000, 40_000)
        assert np.corrcoef(read_audio(path)[speech], read_audio(source)[speech])[0, 1] > 0.9

import cv2
import numpy as np
import pytest
import skimage.data

from dbm_jax import media
from dbm_jax.talk.frame_quality import assess_frame


@pytest.mark.parametrize(
    ("expected", "scale", "degrees", "gain"),
    [("good", 1.4, 0, 1), ("dark", 1.4, 0, 0.15), ("far", 0.7, 0, 1), ("no_face", 1.4, 180, 1)],
)
def test_assess_frame_names_the_failed_check(expected, scale, degrees, gain):
    portrait = cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2GRAY)
    matrix = cv2.getRotationMatrix2D((224, 116), degrees, scale)
    pixels = np.uint8(gain * cv2.warpAffine(portrait, matrix, (400, 288)))
    cropper = media.LiveCropper(media.Roi())
    for index in range(25):
        cropper.push(pixels, index / 25)
    assert assess_frame(pixels, cropper) == expected


def assess_mouth_only_frame(pixels):
    return assess_frame(pixels, media.LiveCropper(media.Roi("none")))


@pytest.mark.parametrize(("brightness", "noise_std"), [(150, 0), (150, 8), (55, 8)])
@pytest.mark.parametrize("shading", ["uniform", "gradient", "vignette", "lamp"])
def test_bare_wall_is_not_a_mouth(shading, brightness, noise_std):
    y, x = np.mgrid[-1:1:480j, -1:1:640j]
    gain = {
        "uniform": np.ones_like(x),
        "gradient": 1 + 0.35 * x + 0.1 * y,
        "vignette": (1 + 0.25 * (x**2 + y**2)) ** -2,
        "lamp": 0.6 + 0.5 * np.exp(-((x - 0.6) ** 2) - (y + 0.5) ** 2),
    }[shading]
    pixels = np.random.default_rng(0).normal(brightness * gain, noise_std).clip(0, 255)
    assert assess_mouth_only_frame(pixels.astype(np.uint8)) == "no_mouth"


def test_synthetic_mouth_is_in_clear_view(speaker):
    assert assess_mouth_only_frame(speaker.rest_frame) == "good"


def test_real_mouth_crops_are_in_clear_view(recordings):
    patterns = "names/day1/a*/01.mp4", "miracl/*/words/begin/01.mp4", "avletters/Lips/A1_*.mat"
    paths = [path for pattern in patterns for path in recordings.glob(pattern)]
    assert len(paths) > 20
    for path in paths:
        crops = media.read_crops(path, media.Roi("none"))
        assert set(map(assess_mouth_only_frame, crops)) == {"good"}, path

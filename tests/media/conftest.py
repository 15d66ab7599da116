import dataclasses

import cv2
import numpy as np
import pytest
import skimage.data

from benchmarks import video_variants
from dbm_jax import media
from dbm_jax.errors import InputError


@pytest.fixture
def write_video(tmp_path):
    """Returns a function that encodes greyscale images, given `video_variants.Recording` fields."""

    def write_images(images, name="clip.mp4", *, times=None, fps=25, **settings):
        chroma = np.full((images[0].shape[0] // 2, images[0].shape[1] // 2), 128, np.uint8)
        planes = [[np.uint8(16.5 + image * (219 / 255)), chroma, chroma] for image in images]
        times = np.arange(len(images)) / fps if times is None else np.asarray(times)
        clip = dataclasses.replace(video_variants.Recording(planes, times, fps=fps), **settings)
        return video_variants.write_recording(clip, tmp_path / name)

    return write_images


@pytest.fixture
def noise_images():
    return np.random.default_rng(0).integers(0, 256, (50, 48, 64), np.uint8)


@pytest.fixture(scope="session")
def render_face():
    """Returns a function that puts scikit-image's public-domain portrait in a 360x288 image."""
    portrait = cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2GRAY)

    def warp_portrait(x=180.0, y=130.0, *, scale=1.3, degrees=0.0):
        matrix = cv2.getRotationMatrix2D((224, 116), degrees, scale)
        matrix[:, 2] += x - 224, y - 116
        return cv2.warpAffine(portrait, matrix, (360, 288), borderMode=cv2.BORDER_REPLICATE)

    return warp_portrait


@pytest.fixture(scope="session")
def assert_rejected():
    """Returns a check that reading a clip raises a one-line error with its path and the cause."""

    def check_error(path, pattern, detector="none"):
        for read_clip in (media.read_crops, media.cached_crops):
            with pytest.raises(InputError, match=pattern) as error:
                read_clip(path, media.Roi(detector))
            assert str(path) in str(error.value)
            assert "\n" not in str(error.value)

    return check_error

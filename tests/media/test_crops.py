import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dbm_jax.errors import InputError, NoFaceError
from dbm_jax.media import Roi, crop_pictures, iter_crops, read_crops

FULL_FRAME = Roi(detector="none", height=48, width=64)


def test_chunks_concatenate_to_the_whole_clip(write_video, noise_images):
    path = write_video(list(noise_images) * 12)
    chunks = list(iter_crops(path, FULL_FRAME))
    assert [len(chunk) for chunk in chunks] == [256, 256, 88]
    np.testing.assert_array_equal(np.concatenate(chunks), read_crops(path, FULL_FRAME))


def test_audio_does_not_affect_the_crops(write_video, noise_images):
    path = write_video(noise_images, "audio.mp4", audio=np.ones(48_000, np.float32) / 2)
    expected = read_crops(write_video(noise_images), FULL_FRAME)
    np.testing.assert_array_equal(read_crops(path, FULL_FRAME), expected)


def test_cropping_is_thread_safe(write_video, render_face):
    paths = [write_video([render_face(150 + 9 * i)] * 5, f"{i}.mp4") for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(read_crops, paths * 2, [Roi()] * 8))
    np.testing.assert_array_equal(actual, [read_crops(path, Roi()) for path in paths] * 2)


def test_clip_without_a_face_is_rejected(write_video, noise_images, assert_rejected):
    path = write_video(noise_images)
    assert_rejected(path, "no face found.*roi.detector=none", detector="haar")
    with pytest.raises(NoFaceError):
        read_crops(path, Roi())


def test_crop_pictures_validates_its_arguments():
    blank = np.full((288, 360), 128, np.uint8)
    with pytest.raises(NoFaceError):
        list(crop_pictures([blank], 25, Roi()))
    with pytest.raises(InputError, match="at least one image"):
        crop_pictures([], 25, Roi())
    with pytest.raises(InputError, match=r"fps must be .* got 0"):
        crop_pictures([blank], 0, Roi())


@pytest.mark.parametrize(("name", "value"), [("detector", "dlib"), ("width", 0), ("fps", np.nan)])
def test_invalid_roi_is_rejected(name, value):
    with pytest.raises(InputError, match=f"roi.{name} must be .*{value}"):
        Roi(**{name: value})


def test_roi_repr_in_the_cache_key_is_stable():
    assert repr(Roi()) == "Roi(detector='haar', height=80, width=96, fps=25.0, image_fps=25.0)"


def test_large_libraries_are_imported_lazily(write_video, noise_images):
    script = """if True:
        import sys
        from dbm_jax import media
        media.get_cache_directory()
        assert not {"av", "cv2"} & set(sys.modules)
        media.cached_crops(sys.argv[1], media.Roi("none"))
        assert media.cached_mfcc(sys.argv[1]) is None
        assert not {"jax", "librosa"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, write_video(noise_images)], check=True)

import numpy as np
import pytest
from PIL import Image

from dbm_jax.errors import InputError, NoFaceError
from dbm_jax.media import Roi, write_preview


@pytest.mark.parametrize(("detector", "has_boxes"), [("haar", True), ("none", False)])
def test_preview_shows_boxes_and_crops(write_video, render_face, tmp_path, detector, has_boxes):
    output_path = tmp_path / "new" / "preview.png"
    write_preview(write_video([render_face()] * 60), output_path, Roi(detector))
    image = np.asarray(Image.open(output_path))
    assert (image[..., 0] != image[..., 2]).any() == has_boxes
    assert image[-100:-20].std() > 20


def test_suffix_selects_the_image_format(write_video, noise_images, tmp_path):
    write_preview(write_video(noise_images), tmp_path / "preview.JPG", Roi("none"))
    with Image.open(tmp_path / "preview.JPG") as image:
        assert image.format == "JPEG"


def test_clip_without_a_face_writes_nothing(write_video, noise_images, tmp_path):
    with pytest.raises(NoFaceError):
        write_preview(write_video(noise_images), tmp_path / "preview.png", Roi())
    assert not (tmp_path / "preview.png").exists()


def test_invalid_output_path_is_rejected(write_video, noise_images):
    path = write_video(noise_images)
    with pytest.raises(InputError, match=r"must end in \.png"):
        write_preview(path, path, Roi("none"))
    with pytest.raises(InputError, match=r"cannot write there: clip\.mp4 is not a directory"):
        write_preview(path, path / "preview.png", Roi("none"))

"""A contact sheet that shows the detected face and the mouth crops of a clip."""

import os
from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image

from dbm_jax import storage
from dbm_jax.errors import InputError
from dbm_jax.media.crops import CroppedFrame, Roi, locate_mouths
from dbm_jax.media.geometry import FACE_BOX

_FRAME_COUNT, _CROPS_PER_FRAME = 4, 3
_FRAME_WIDTH, _LABEL_HEIGHT = 384, 20  # Pixels.
_FACE_COLOUR, _MOUTH_COLOUR, _TEXT_COLOUR = (60, 200, 90), (255, 170, 30), (255, 255, 255)


def write_preview(path: str | os.PathLike, output_path: str | os.PathLike, roi: Roi) -> None:
    """Writes an image of four frames with face and mouth boxes, above twelve timestamped crops.

    Both are evenly spaced over the clip. A crop is black where no face was detected.

    Args:
        path: The clip, as for `read_crops`.
        output_path: A `.png` or `.jpg` file.
        roi: The detector and crop size.

    Raises:
        InputError: The clip is unreadable or has no face, or `output_path` cannot be written.
    """
    path, output_path = storage.expand_path(path), storage.expand_path(output_path)
    if (suffix := output_path.suffix.lower()) not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{output_path}: the output file name must end in .png or .jpg")
    storage.check_outputs([output_path])
    samples = _sample_evenly(locate_mouths(path, roi), _FRAME_COUNT * _CROPS_PER_FRAME)
    size = samples[0].frame.size
    height = round(_FRAME_WIDTH * np.clip(size.imag / size.real, 0.25, 2))
    top_row = np.hstack([_draw_boxes(s, roi, height) for s in samples[1::_CROPS_PER_FRAME]])
    bottom_row = np.hstack([_draw_labelled_crop(sample, roi) for sample in samples])
    sheet = Image.fromarray(np.vstack([top_row, bottom_row]))
    with storage.open_output(output_path) as file:
        sheet.save(file, Image.registered_extensions()[suffix])


def _sample_evenly[T](items: Iterable[T], count: int) -> list[T]:
    """Returns `count` evenly spaced items of a stream of unknown length, in bounded memory."""
    buffer: list[T] = []
    stride = 1
    for index, item in enumerate(items):
        if index % stride == 0:
            buffer.append(item)
        if len(buffer) == 4 * count:
            buffer, stride = buffer[::2], 2 * stride
    return [buffer[(2 * index + 1) * len(buffer) // (2 * count)] for index in range(count)]


def _draw_boxes(sample: CroppedFrame, roi: Roi, height: int) -> np.ndarray:
    image = cv2.cvtColor(sample.frame.resize(_FRAME_WIDTH, height), cv2.COLOR_GRAY2RGB)
    if sample.pose is not None:
        scale = _FRAME_WIDTH / sample.frame.size.real, height / sample.frame.size.imag
        for box, colour in ((FACE_BOX, _FACE_COLOUR), (roi.viewport, _MOUTH_COLOUR)):
            corners = (box.get_corners(sample.pose) * scale).round()
            cv2.polylines(image, [corners.astype(np.int32)], True, colour, 1, cv2.LINE_AA)
    return image


def _draw_labelled_crop(sample: CroppedFrame, roi: Roi) -> np.ndarray:
    width = _FRAME_WIDTH // _CROPS_PER_FRAME
    height = max(1, round(width * roi.height / roi.width))
    crop = np.zeros((1, 1), np.uint8) if sample.crop is None else sample.crop
    padded = np.pad(cv2.resize(crop, (width, height)), ((0, _LABEL_HEIGHT), (0, 0)))
    image = cv2.cvtColor(padded, cv2.COLOR_GRAY2RGB)
    label = f"{sample.frame.time:.2f} s" + (" no face" if sample.crop is None else "")
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(image, label, (4, height + 14), font, 0.4, _TEXT_COLOUR, 1, cv2.LINE_AA)
    return image

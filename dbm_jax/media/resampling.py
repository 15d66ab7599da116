"""Resampling of images with arbitrary timestamps to a fixed frame rate."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2

from dbm_jax.media.geometry import Frame, GreyImage

_TOLERANCE_SECONDS = 0.002  # Some containers round timestamps to the millisecond.
_MAX_PERIOD_SECONDS = 1.0  # A longer interval between frames is a gap in the recording.


class OutputFrame(NamedTuple):
    """An image at the output rate. `is_observed` is False if it only fills a gap."""

    image: GreyImage
    is_observed: bool


class Resampler:
    """Incrementally computes the image at each time t / `fps`, by linear interpolation.

    Missing images are interpolated in the same way, or repeat the nearest image at either end.
    """

    def __init__(self, fps: float) -> None:
        self._fps, self._output_count = fps, 0
        self._input_time, self._input_period = 0.0, 1 / fps
        self._last_image: GreyImage | None = None
        self._last_image_time = -math.inf

    def push(self, time: float, image: GreyImage | None) -> Iterator[OutputFrame]:
        """Yields the output frames up to `time`, or none if `image` is missing."""
        self._input_period = time - self._input_time or self._input_period
        is_contiguous = (
            self._last_image_time == self._input_time and self._input_period <= _MAX_PERIOD_SECONDS
        )
        self._input_time = time
        if image is None:
            return
        for output_time in self._advance_to(time):
            is_aligned = output_time >= time - _TOLERANCE_SECONDS
            if is_aligned or self._last_image is None:
                yield OutputFrame(image, is_aligned)
            else:
                weight = (output_time - self._last_image_time) / (time - self._last_image_time)
                blended = cv2.addWeighted(self._last_image, 1 - weight, image, weight, 0)
                yield OutputFrame(blended, is_contiguous)
        self._last_image, self._last_image_time = image, time

    def pad_until(self, time: float, default: GreyImage) -> Iterator[OutputFrame]:
        """Yields the pending output frames up to `time` as the last image, or else `default`."""
        image = default if self._last_image is None else self._last_image
        for _ in self._advance_to(time):
            yield OutputFrame(image, is_observed=False)

    def flush(self, default: GreyImage | None = None) -> Iterator[OutputFrame]:
        """Yields the final output frames. The last input lasts as long as the one before it."""
        if (image := default if self._last_image is None else self._last_image) is not None:
            end_time = self._input_time + min(self._input_period, _MAX_PERIOD_SECONDS)
            for _ in range(self._output_count, round(end_time * self._fps)):
                yield OutputFrame(image, self._last_image_time == self._input_time)

    def _advance_to(self, time: float) -> Iterator[float]:
        """Yields and consumes the output times up to `time`."""
        while (output_time := self._output_count / self._fps) <= time + _TOLERANCE_SECONDS:
            self._output_count += 1
            yield output_time


def resample_images(
    timed_images: Iterable[tuple[float, GreyImage | None]], fps: float
) -> Iterator[OutputFrame]:
    """Resamples (time, image) pairs to `fps`. Yields nothing if every image is None."""
    resampler = Resampler(fps)
    for time, image in timed_images:
        yield from resampler.push(time, image)
    yield from resampler.flush()


def drop_unused_frames(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """Drops the frames of a high-rate clip that do not affect its resampling to `fps`."""
    pending: list[Frame] = []
    output_index = 0
    for frame in frames:
        if frame.time < output_index / fps - _TOLERANCE_SECONDS:
            pending = [*pending[-1:], frame]
            continue
        if frame.time > output_index / fps + _TOLERANCE_SECONDS:
            yield from pending[-1:]
        yield frame
        pending, output_index = [], int((frame.time + _TOLERANCE_SECONDS) * fps) + 1
    yield from pending  # The last two frames determine the clip's duration.

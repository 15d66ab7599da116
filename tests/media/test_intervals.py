import math
from unittest import mock

import av
import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

from dbm_jax import media
from dbm_jax.errors import InputError
from dbm_jax.media import Interval, frames, mfcc

FPS, FRAME_COUNT = 25, 500
ROI = media.Roi("none", 16, 32)


def make_image(index):
    """Shows `index` in binary, as vertical stripes."""
    bits = (index >> np.arange(16)) & 1
    return np.kron(bits, np.full((16, 2), 255)).astype(np.uint8)


def read_indices(path, interval):
    crops = media.load_cached_chunk(path, ROI, interval, max_seconds=5).crops
    return ((crops[:, 8, ::2] > 128) @ (1 << np.arange(16))).tolist()


def write_video(path, codec):
    with av.open(path, "w") as output:
        stream = output.add_stream(codec, FPS, {"g": "20", "bf": "2"}, width=32, height=16)
        for index in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(make_image(index), "gray")
            frame.pts = index
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.flv", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
    ],
)
def test_video_segment_is_decoded_from_a_nearby_key_frame(name, codec, tmp_path, monkeypatch):
    path = write_video(tmp_path / name, codec)
    monkeypatch.setattr(frames, "_extract_luma", spy := mock.Mock(wraps=frames._extract_luma))
    assert read_indices(path, Interval(15.01, 16.03)) == list(range(375, 401))
    assert spy.call_count < FRAME_COUNT / 3
    assert read_indices(path, Interval(0, 0.2)) == list(range(5))
    assert read_indices(path, Interval(0.4, 0.6)) == list(range(10, 15))
    assert read_indices(path, Interval(19.2, math.inf)) == list(range(480, 500))
    assert media.probe_duration(path) == pytest.approx(20, abs=0.15)
    for interval in (Interval(19, 21), Interval(30, 31)):
        with pytest.raises(InputError, match=f"{interval.suffix}: the recording ends at 20"):
            read_indices(path, interval)


def test_segment_of_concatenated_recordings_is_timed_from_the_first(tmp_path):
    content = write_video(tmp_path / "a.ts", "libx264").read_bytes()
    (path := tmp_path / "both.ts").write_bytes(2 * content)
    assert read_indices(path, Interval(21, 21.2)) == list(range(25, 30))


def test_segment_of_an_image_directory(tmp_path):
    for index in range(10):
        Image.fromarray(make_image(index)).save(tmp_path / f"{index}.png")
    assert read_indices(tmp_path, Interval(0.08, 0.2)) == [2, 3, 4]


def test_audio_is_decoded_once_for_all_segments(tmp_path, monkeypatch):
    samples = np.random.default_rng(0).normal(0, 0.1, 3 * 8000).astype(np.float32)
    wavfile.write(path := tmp_path / "a.wav", 8000, samples)
    expected = media.read_mfcc(path)
    monkeypatch.setattr(mfcc, "read_audio", spy := mock.Mock(wraps=mfcc.read_audio))
    np.testing.assert_array_equal(media.cached_mfcc(path, Interval(0.5, 1)), expected[50:100])
    np.testing.assert_array_equal(media.cached_mfcc(path, Interval(2, 3.2)), expected[200:])
    assert spy.call_count == 1
    wavfile.write(path, 8000, samples[:8000])
    with pytest.raises(InputError, match=r"a\.wav#2-3: the recording ends at 1\.00 s"):
        media.cached_mfcc(path, Interval(2, 3))

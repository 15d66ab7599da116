"""Stream selection, unreliable timestamps and headers, and formats that must not be opened."""

import select
import socket
import types

import av
import cv2
import numpy as np
import pytest
from av.stream import Disposition
from PIL import Image

from dbm_jax.errors import InputError
from dbm_jax.media import Roi, cached_crops, cached_mfcc, container, read_audio, read_crops

FULL_FRAME = Roi(detector="none", height=48, width=64)
LEVELS = 20 + 4 * np.arange(50)
RAMP = [np.full((48, 64), level, np.uint8) for level in LEVELS]
CLICK = np.float32(np.hanning(32_000) ** 4000 * np.sin(np.arange(32_000) / 3) / 2)  # At 1 s.


def read_mean_levels(path):
    return read_crops(path, FULL_FRAME).mean(axis=(1, 2))


def concatenate_files(*paths):
    output_path = paths[0].with_stem("concatenated")
    output_path.write_bytes(b"".join(path.read_bytes() for path in paths))
    return output_path


def write_video_streams(path, frame_counts, default_index):
    """Writes a video stream for each frame count. Stream `i` has grey level `100 * (i + 1)`."""
    with av.open(path, "w") as file:
        streams = [file.add_stream("mpeg4", 25, width=32, height=32) for _ in frame_counts]
        streams[default_index].disposition = Disposition.default
        for index, (stream, count) in enumerate(zip(streams, frame_counts, strict=True)):
            image = np.full((32, 32), 100 * (index + 1), np.uint8)
            for _ in range(count):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
            file.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize(
    ("frame_counts", "default_index", "expected_index"),
    [((1, 25), 1, 1), ((1, 25), 0, 1), ((25, 25), 1, 1), ((25, 25), 0, 0), ((25, 1), 1, 0)],
)
def test_default_stream_is_selected_unless_it_is_a_thumbnail(
    tmp_path, suffix, frame_counts, default_index, expected_index
):
    path = write_video_streams(tmp_path / f"clip{suffix}", frame_counts, default_index)
    np.testing.assert_allclose(read_mean_levels(path), [100 * (expected_index + 1)] * 25, atol=3)
    assert bool(container.describe_video_selection(path)) == bool(expected_index)


def test_crops_cached_from_the_first_stream_are_not_reused(tmp_path, monkeypatch):
    path = write_video_streams(tmp_path / "clip.mkv", (1, 25), default_index=1)
    with monkeypatch.context() as patch:
        patch.setattr(container, "_list_video_streams", lambda file: file.streams.video[:1])
        assert cached_crops(path, FULL_FRAME).mean() == pytest.approx(100, abs=3)
    assert cached_crops(path, FULL_FRAME).mean() == pytest.approx(200, abs=3)


def test_default_audio_stream_is_selected(tmp_path):
    with av.open(tmp_path / "clip.mkv", "w") as file:
        streams = [file.add_stream("pcm_f32le", 16_000, layout="mono") for _ in range(2)]
        streams[1].disposition = Disposition.default
        for stream, samples in zip(streams, (0 * CLICK, CLICK), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate = 16_000
            file.mux([*stream.encode(frame), *stream.encode()])
    np.testing.assert_array_equal(read_audio(tmp_path / "clip.mkv"), CLICK)


@pytest.mark.parametrize("suffix", ["avi", "asf", "mp4", "ts"])
def test_b_frames_get_their_presentation_times(write_video, suffix):
    path = write_video(RAMP, f"clip.{suffix}", b_frames=True)
    np.testing.assert_allclose(read_mean_levels(path), LEVELS, atol=2.5)


@pytest.mark.parametrize(
    ("capture_fps", "expected_count"),
    [("120", 11), ("240.0", 6), ("60", 42), ("30", 42), ("fast", 42)],
)
def test_slow_motion_is_restored_to_real_time(write_video, capture_fps, expected_count):
    path = write_video(RAMP, fps=30, tags={"com.android.capture.fps": capture_fps})
    assert len(read_mean_levels(path)) == expected_count


def test_slow_motion_keeps_only_real_time_audio(write_video):
    settings = {"fps": 30, "tags": {"com.android.capture.fps": "120"}}
    assert read_audio(write_video(RAMP, audio=CLICK[:26_000], **settings)) is None
    assert len(read_audio(write_video(RAMP, audio=CLICK[:6_500], **settings))) >= 6_500


def test_avi_written_to_a_pipe_is_read_in_full(tmp_path):
    with (tmp_path / "piped.avi").open("wb") as file:
        pipe = types.SimpleNamespace(write=file.write)
        with av.open(pipe, "w", format="avi") as output:
            stream = output.add_stream("rawvideo", 25, width=64, height=48, pix_fmt="gray")
            for image in RAMP:
                output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
    np.testing.assert_allclose(read_mean_levels(tmp_path / "piped.avi"), LEVELS, atol=2)


def test_gif_frame_delays_are_used(tmp_path):
    first, *rest = map(Image.fromarray, RAMP[::2])
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=80, loop=0)
    np.testing.assert_allclose(read_mean_levels(tmp_path / "a.gif")[:-1], LEVELS[:-1], atol=1)
    assert read_audio(tmp_path / "a.gif") is None


@pytest.mark.parametrize(
    ("starts", "rate"), [((0, 0), 16_000), ((0, 0), 48_000), ((0, 500), 16_000), ((500, 1), 16_000)]
)
def test_concatenated_recordings_stay_synchronized(write_video, starts, rate):
    def write_segment(name, start, **settings):
        times = start + np.arange(50) / 25
        return write_video(RAMP, name, times=times, audio=CLICK, audio_start=start, **settings)

    path = concatenate_files(
        write_segment("1.ts", starts[0]), write_segment("2.ts", starts[1], audio_rate=rate)
    )
    np.testing.assert_allclose(read_mean_levels(path), [*LEVELS, *LEVELS], atol=2)
    halves = np.abs(read_audio(path)[:60_000].reshape(2, -1))
    click_times = (halves.argmax(axis=1) + np.array([0, 30_000])) / 16_000
    np.testing.assert_allclose(click_times, [1, 3], atol=0.01)


@pytest.mark.parametrize(("scale", "width"), [(0.5, 360), (2, 360), (1, 260)])
def test_cropping_continues_after_a_resolution_change(write_video, render_face, scale, width):
    darker = cv2.resize(render_face(170)[:, :width] // 2, None, fx=scale, fy=scale)
    first, second = write_video([render_face()] * 6, "1.ts"), write_video([darker] * 6, "2.ts")
    crops = read_crops(concatenate_files(first, second), Roi())
    np.testing.assert_allclose(crops.mean(axis=(1, 2)) / crops[0].mean(), [1] * 6 + [0.5] * 6, 0.05)
    assert np.corrcoef(crops[0].ravel(), crops[-1].ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile '{}'\n",
    ],
    ids=["hls", "concat"],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_playlists_and_urls_are_not_followed(
    write_video, noise_images, tmp_path, playlist, name, assert_rejected
):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/clip.ts"
        for target in (url, write_video(noise_images, "clip.ts").name):
            (tmp_path / name).write_text(playlist.format(target))
            assert_rejected(tmp_path / name, "not a video")
            with pytest.raises(InputError, match="not a video"):
                cached_mfcc(tmp_path / name)
        with pytest.raises(InputError, match="no such file"):
            read_crops(url, FULL_FRAME)
        assert select.select([listener], [], [], 0)[0] == []

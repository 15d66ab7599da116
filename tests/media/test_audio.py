import av
import numpy as np
import pytest
import scipy.io.wavfile

from dbm_jax.errors import InputError
from dbm_jax.media import Roi, read_audio, read_crops, read_mfcc

TONE = np.float32(0.3 * np.sin(np.arange(16_000) / 5))


def make_tone_burst(rate=16_000):
    """Returns 2 s of audio with a short 1 kHz burst at 1 s."""
    time = np.arange(2 * rate) / rate - 1
    return np.float32(0.5 * np.sin(2 * np.pi * 1000 * time) * np.exp(-((time / 0.01) ** 2)))


def estimate_peak_time(samples):
    return np.average(np.arange(len(samples)), weights=samples**4) / 16_000


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(("video_start", "audio_start"), [(0, 0), (0, 0.3), (0.4, 0), (5, 5.1)])
def test_time_zero_is_the_first_frame(write_video, noise_images, suffix, video_start, audio_start):
    times, burst = video_start + np.arange(50) / 25, make_tone_burst()
    path = write_video(
        noise_images, f"a.{suffix}", times=times, audio=burst, audio_start=audio_start
    )
    expected = 1 + audio_start - video_start
    assert estimate_peak_time(read_audio(path)) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(("rate", "channel_count"), [(8_000, 1), (44_100, 2), (48_000, 8)])
def test_any_rate_and_layout_becomes_16_khz_mono(tmp_path, rate, channel_count):
    channels = np.stack([make_tone_burst(rate)] * channel_count, axis=1)
    scipy.io.wavfile.write(tmp_path / "a.wav", rate, channels)
    samples = read_audio(tmp_path / "a.wav")
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, make_tone_burst(), atol=0.01)


@pytest.mark.parametrize(
    ("gains", "expected_gain"),
    [((1, -1), 1), ((0.5, -1), 0.75), ((1, 1), 1), ((0, 1), 0.5), ((0, 0), 0)],
)
def test_channels_in_opposite_phase_do_not_cancel(tmp_path, gains, expected_gain):
    scipy.io.wavfile.write(tmp_path / "a.wav", 16_000, TONE[:, None] * np.float32(gains))
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav"), expected_gain * TONE, atol=1e-6)


def test_clips_without_audio_give_none(write_video, noise_images, tmp_path):
    assert read_audio(write_video(noise_images)) is None
    assert read_mfcc(tmp_path) is None


def test_video_with_corrupt_audio_is_treated_as_silent(write_video, noise_images):
    path = write_video(noise_images, audio=make_tone_burst())
    with av.open(path) as container:
        spans = [(packet.pos, packet.size) for packet in container.demux(audio=0) if packet.size]
    data = bytearray(path.read_bytes())
    for offset, size in spans:
        data[offset : offset + size] = b"\x55" * size
    path.write_bytes(data)
    assert read_audio(path) is None
    assert len(read_crops(path, Roi("none"))) == 50


def test_audio_file_without_samples_is_rejected(tmp_path):
    scipy.io.wavfile.write(tmp_path / "a.wav", 16_000, np.zeros(0, np.int16))
    with pytest.raises(InputError, match=r"a\.wav: the audio is empty"):
        read_audio(tmp_path / "a.wav")

import struct

import librosa
import numpy as np
import pytest

from dbm_jax.errors import InputError
from dbm_jax.media import compute_mfcc, read_mfcc

MFCC_E_D = 6 | 0o100 | 0o400
COMPRESSED = 0o2000


def write_htk(path, values, parameter_kind=MFCC_E_D):
    """Writes `values` at 50 Hz."""
    header = struct.pack(">iihH", len(values), 200_000, 4 * values.shape[1], parameter_kind)
    path.write_bytes(header + values.astype(">f4").tobytes())
    return path


def test_mfcc_matches_librosa():
    samples = np.random.default_rng(0).normal(0, 0.1, 50 * 16_000).astype(np.float32)
    emphasized = np.pad(samples - 0.97 * np.append(0, samples[:-1]), 176)
    framing = {"n_fft": 512, "win_length": 400, "hop_length": 160, "center": False}
    power = np.abs(librosa.stft(emphasized, window="hamming", **framing)) ** 2
    mel_power = librosa.feature.melspectrogram(S=power, sr=16_000, n_mels=26, htk=True)
    expected = librosa.feature.mfcc(S=librosa.power_to_db(mel_power, top_db=None), n_mfcc=13).T
    np.testing.assert_allclose(compute_mfcc(samples)[:-1], expected[:-1], atol=0.1)


def test_frame_t_is_centred_half_a_hop_after_t():
    energy = compute_mfcc(np.arange(32_000) == 0.705 * 16_000)[:, 0]
    assert (len(energy), energy.argmax()) == (200, 70)
    assert energy[69] == pytest.approx(energy[71], abs=2)


@pytest.mark.parametrize(("sample_count", "frame_count"), [(0, 1), (1, 1), (16_000, 100)])
def test_silence_of_any_length_is_finite(sample_count, frame_count):
    mfcc = compute_mfcc(np.zeros(sample_count))
    assert (mfcc.shape, mfcc.dtype) == ((frame_count, 13), np.float32)
    assert np.isfinite(mfcc).all()


def test_htk_statics_are_resampled_to_100_hz_with_the_energy_first(tmp_path):
    values = np.arange(26) * 100 + np.arange(5.0)[:, None]
    mfcc = read_mfcc(write_htk(tmp_path / "a.mfcc", values))
    np.testing.assert_array_equal(mfcc[0], np.array([12, *range(12)]) * 100)
    np.testing.assert_allclose(mfcc[:, 1], np.clip(np.arange(10) / 2 - 0.25, 0, 4), atol=1e-6)


@pytest.mark.parametrize(
    ("values", "parameter_kind", "end_offset", "pattern"),
    [
        (np.ones((5, 26)), MFCC_E_D, -9, "cut off"),
        (np.ones((5, 26)), MFCC_E_D, 3, "not an uncompressed HTK"),
        (np.ones((5, 26)), MFCC_E_D | COMPRESSED, None, "not an uncompressed HTK"),
        (np.ones((5, 20)), MFCC_E_D, None, "12 cepstra.*got 20"),
        (np.full((5, 26), np.nan), MFCC_E_D, None, "not finite"),
    ],
)
def test_invalid_htk_files_are_rejected(tmp_path, values, parameter_kind, end_offset, pattern):
    path = write_htk(tmp_path / "a.mfcc", values, parameter_kind)
    path.write_bytes(path.read_bytes()[:end_offset])
    with pytest.raises(InputError, match=pattern):
        read_mfcc(path)


def test_mfcc_correlates_with_htk_on_real_speech(recordings):
    actual, expected = (read_mfcc(recordings / "htk" / name) for name in ("test.wav", "test.mfc"))
    actual = actual[1 : 1 + len(expected)]  # HTK's first window is centred on 12.5 ms.
    for index in range(8):
        assert np.corrcoef(actual[:, index], expected[:, index])[0, 1] > 0.9

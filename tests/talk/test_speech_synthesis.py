import io
import shutil
import wave

import numpy as np
import pytest

from dbm_jax.errors import InputError
from dbm_jax.talk.speech_synthesis import MAX_TEXT_LENGTH, list_voices, synthesize_speech

VOICE = "English (America)"
requires_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")


def synthesize_samples(text, voice=VOICE):
    """Returns the samples in [-1, 1] and their duration according to the WAV header."""
    with wave.open(io.BytesIO(synthesize_speech(text, voice))) as reader:
        samples = np.frombuffer(reader.readframes(reader.getnframes()), np.int16) / 2**15
        return samples, reader.getnframes() / reader.getframerate()


@requires_espeak
@pytest.mark.parametrize(
    ("text", "voice"), [("More water, please", VOICE), ("Мне нужна вода", "Russian")]
)
def test_speech_is_audible_and_has_its_duration_in_the_header(text, voice):
    samples, seconds = synthesize_samples(text, voice)
    assert samples.std() > 0.02
    assert 0.7 < seconds < 3


@requires_espeak
def test_options_and_markup_are_spoken_as_text(tmp_path):
    assert synthesize_samples(f"-w{tmp_path}/out.wav")[0].std() > 0.02
    assert not any(tmp_path.iterdir())
    assert synthesize_samples('<break time="60s"/> yes')[1] < 10
    for markup, plain_text in (("[[h@loU]]", "h@loU"), ("\x010A yes", "0A yes"), ("a\0b", "a b")):
        assert synthesize_speech(markup, VOICE) == synthesize_speech(plain_text, VOICE)


@requires_espeak
@pytest.mark.parametrize(
    ("text", "voice", "message"),
    [("", VOICE, "text"), ("a" * (MAX_TEXT_LENGTH + 1), VOICE, "text"), ("a", "../en", "voice")],
    ids=["empty", "long", "unknown_voice"],
)
def test_invalid_argument_is_rejected(text, voice, message):
    with pytest.raises(InputError, match=f"{message} must"):
        synthesize_speech(text, voice)


def test_there_are_no_voices_without_espeak(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert list_voices() == []

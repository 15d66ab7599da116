"""Concatenation and output formats of transcripts."""

from dbm_jax import Transcript, Word
from dbm_jax.recognition.rejection import RejectionReason


def test_subtitles_escape_markup():
    transcript = Transcript((Word("<b>a</b>", 0.5, 1.25),))
    assert transcript.to_srt() == "1\n00:00:00,500 --> 00:00:01,250\n&lt;b&gt;a&lt;/b&gt;\n\n"


def test_concatenation_multiplies_confidences_and_keeps_rejected_utterances():
    first = Transcript((Word("a", 0, 1),), 0.5, display_text="A!", nbest=("a", "b"))
    rejected = Transcript(reason=RejectionReason.AMBIGUOUS, rejected_span=(1, 2), nbest=("b",))
    last = Transcript((Word("c", 2, 3),), 0.25, nbest=("c",))
    actual = Transcript.concatenate([first, rejected, last])
    assert (actual.text, actual.confidence, actual.span) == ("A! c", 0.125, (0, 3))
    assert (actual.sentences, actual.nbest) == ((first, last), ("a b c",))
    (entry,) = actual.to_json()["rejected"]
    assert (entry["reason"], entry["start"], entry["end"]) == ("toss-up", 1, 2)

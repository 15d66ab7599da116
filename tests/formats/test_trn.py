import pytest

from dbm_jax.formats import trn


def test_decomposed_accents_parse_as_composed_ones():
    assert trn.parse_line("thank you jose\u0301 (ann-1)") == ("ann-1", "thank you jos\u00e9")


@pytest.mark.parametrize("text", ["good morning", "100% (cold) {a} ;; @ * /", ""])
def test_line_round_trips_reserved_characters(text):
    utterance_id = trn.make_utterance_id("my clip (2).mp4", "mary-ann")
    assert trn.parse_line(trn.format_line(utterance_id, text)) == (utterance_id, text)
    assert trn.get_speaker(utterance_id) == "mary_ann"

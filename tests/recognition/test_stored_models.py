"""Checks that files stored by a release open whole and give the same results.

Each release wrote its own fixtures in `models/`. Never regenerate them with later code.

`format-N/` has tiny models of two phrases by a synthetic speaker, with the networks' weights
rounded to compress well. Beside each, `read.json` is the release's transcript of `clip.mp4`.
`tracked` also covers face tracking and cropping: it transcribed `face.mp4`, in which the synthetic
mouth is drawn on scikit-image's public-domain portrait of an astronaut.

`release-0.2.0/` has a `talk` directory, an encoder file, and the `launch` workdir of
`workdir_config.py`.
"""

import json
import shutil

import chex
import msgspec
import pytest

import dbm_jax
from dbm_jax.fitting import encoder_files
from dbm_jax.talk.phrase_store import PhraseStore
from tests.paths import MODELS

RELEASE = MODELS / "release-0.2.0"
RELEASED_FORMATS = [1, 2]


def check_transcript(recognizer, expected_path):
    expected = json.loads(expected_path.read_bytes())
    video = MODELS / ("clip.mp4" if recognizer.roi.detector == "none" else "face.mp4")
    actual = recognizer.transcribe(video, reject=False).to_json()
    assert actual["text"] == expected["text"]
    assert actual["words"] == [pytest.approx(word, abs=0.03) for word in expected["words"]]
    assert actual["confidence"] == pytest.approx(expected["confidence"], abs=0.01)
    assert actual["alternatives"][0] == pytest.approx(expected["alternatives"][0], abs=0.01)


def test_every_released_format_has_stored_models():
    formats = {directory.name for directory in MODELS.glob("format-*/")}
    assert formats == {f"format-{number}" for number in RELEASED_FORMATS}


@pytest.mark.parametrize(
    "model", sorted(MODELS.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_stored_model_gives_the_released_transcript(model):
    check_transcript(dbm_jax.load(model), model / "read.json")


def test_stored_model_keeps_its_grammar_oov_words_and_assessment():
    recognizer = dbm_jax.load(MODELS / "format-2" / "best")
    assert recognizer.grammar.kind == "bigram"
    assert recognizer.unknown(["thing", "thank", "water"]) == ["water"]
    assert recognizer.assessment.score.confusions["thank", "thank"] > 0


def test_stored_encoder_file_has_the_weights_of_a_model_trained_with_it():
    stage, params = encoder_files.read_encoder(RELEASE / "encoder.npz")
    nodes = dbm_jax.load(MODELS / "format-2" / "best").scorer.lineage
    (node,) = (node for node in nodes if node.stage == stage)
    chex.assert_trees_all_equal(params, node.params)


def test_stored_talk_directory_opens_whole(tmp_path):
    directory = shutil.copytree(RELEASE / "talk", tmp_path / "talk")
    stored = json.loads((directory / "talk.json").read_bytes())
    for _ in range(2):  # Opening may rewrite `talk.json`, which must lose nothing.
        store = PhraseStore(directory)
        store.close()
        assert store.metadata.phrases == ["Thank you", "Good thing", "Good morning?"]
        assert msgspec.to_builtins(store.metadata.settings).items() >= stored["settings"].items()
        assert store.list_recordings() == store.metadata.trained_recordings == stored["learned"]
    counts = {phrase: len(names) for phrase, names in store.list_recordings().items()}
    assert counts == {"Thank you": 3, "Good morning?": 3, "": 1}
    check_transcript(dbm_jax.load(directory / "_model"), RELEASE / "talk-read.json")

"""`best` end to end: with a CNN trained on several speakers, and with a user's encoder."""

import shutil

import numpy as np
import pytest

import dbm_jax
from dbm_jax import InputError, cli, config
from dbm_jax.corpora import synthetic, untranscribed
from dbm_jax.fitting import encoder_files
from dbm_jax.networks.lip_cnn import LipClassifier, LipEncoder


def find_nodes(recognizer, stage_type):
    return [node for node in recognizer.scorer.lineage if isinstance(node.stage, stage_type)]


def test_the_cnn_trains_from_random_weights_on_several_speakers(tmp_path):
    phrases = ["more water", "thank you"]
    corpus = synthetic.generate(phrases, speakers=3, takes=3, size=(48, 64), seconds=1.6)
    recognizer = dbm_jax.train(corpus, settings={"best.encoder": "none", "best.effort": 0.05})
    assert find_nodes(recognizer, LipClassifier) and not find_nodes(recognizer, LipEncoder)
    recognizer.save(tmp_path)
    recognizer = dbm_jax.load(tmp_path)
    test_clips = [u for u in corpus.utterances if u.split == "test"]
    assert [recognizer.transcribe(u.video, reject=False).text for u in test_clips] == [
        u.text for u in test_clips
    ]


def test_an_encoder_pretrains_on_unlabelled_videos_and_is_embedded_in_the_model(
    corpus, test_utterances, tmp_path
):
    (tmp_path / "videos" / "deep").mkdir(parents=True)
    for index, utterance in enumerate(corpus.utterances[:4]):
        shutil.copy(utterance.video, tmp_path / "videos" / "deep" / f"{index}.mp4")
    encoder = tmp_path / "encoder"
    settings = "pretrain.updates=4", "pretrain.talkers=2", "roi.detector=none"
    flags = [f"--config.{setting}" for setting in settings]
    assert cli.main(["pretrain", str(tmp_path / "videos"), f"--out={encoder}", *flags]) == 0

    dbm_jax.train(corpus, settings={"best.encoder": str(encoder)}).save(tmp_path / "model")
    expected = encoder_files.read_encoder(encoder)[1]["weights"]["spatial_conv_0"]["kernel"]
    encoder.unlink()
    recognizer = dbm_jax.load(tmp_path / "model")
    (node,) = find_nodes(recognizer, LipEncoder)
    np.testing.assert_array_equal(node.params["weights"]["spatial_conv_0"]["kernel"], expected)
    assert recognizer.transcribe(test_utterances[0].video).text == test_utterances[0].text


def test_a_non_encoder_file_is_neither_loaded_nor_overwritten(corpus, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt: exists"):
        dbm_jax.pretrain(corpus.root, out=notes)
    with pytest.raises(InputError, match=r"notes\.txt: not an encoder"):
        dbm_jax.train(corpus, settings={"best.encoder": str(notes)})
    assert notes.read_text() == "mine"


def test_a_manifest_needs_no_text_for_pretraining_and_keeps_the_test_split(tmp_path):
    for name in ("train/a.mp4", "test/b.mp4"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(name)
    assert [u.split for u in untranscribed.read(tmp_path).utterances] == ["test", ""]
    (tmp_path / "list.csv").write_text("video\ntrain/a.mp4\n")
    assert [u.name for u in untranscribed.read(tmp_path / "list.csv").utterances] == ["train/a.mp4"]


def test_the_built_in_encoder_is_small_and_unused_by_the_grid_config():
    assert encoder_files.BUILT_IN_ENCODER_PATH.stat().st_size < 3e6
    assert config.load("grid").best.encoder == "none"

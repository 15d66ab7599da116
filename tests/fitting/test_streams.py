"""Corpora of segments, and corpora without video, through the commands."""

import json

import numpy as np
import pytest
from scipy import signal
from scipy.io import wavfile

import dbm_jax
from dbm_jax import cli, corpora, media
from dbm_jax.errors import InputError
from dbm_jax.formats import ark
from dbm_jax.pipeline import Node, Source
from dbm_jax.recognition import inputs

CLIP_SECONDS = 2.4


@pytest.fixture(scope="module")
def root(corpus, tmp_path_factory):
    """Has the corpus's audio as one 8 kHz recording, and its MFCCs as features at 50 Hz."""
    directory = tmp_path_factory.mktemp("streams")
    samples = np.concatenate([media.read_audio(u.video) for u in corpus.utterances])
    wavfile.write(directory / "all.wav", 8000, signal.resample_poly(samples, 1, 2))
    np.save(directory / "all.npy", media.compute_mfcc(samples)[::2])
    for column, file in {"audio": "all.wav", "features": "all.npy"}.items():
        rows = (
            f"{file},{index * CLIP_SECONDS:.1f},{(index + 1) * CLIP_SECONDS:.1f},{u.text},{u.split}"
            for index, u in enumerate(corpus.utterances)
        )
        header = f"{column},start,end,text,split"
        (directory / f"{column}.csv").write_text("\n".join([header, *rows]))
    return directory


@pytest.fixture(scope="module", params=["audio", "features"])
def launched(request, root):
    """The manifest, its recording and the model that `launch` trains by default."""
    stream, is_audio = request.param, request.param == "audio"
    manifest, workdir = root / f"{stream}.csv", root / stream
    settings = f"--config.data.root={manifest}", "--config.data.feature_rate=50"
    assert cli._dispatch_command(["launch", *settings, f"--workdir={workdir}"]) == 0
    model = workdir / "models" / ("audio" if is_audio else "features_lda")
    return manifest, root / ("all.wav" if is_audio else "all.npy"), model


@pytest.fixture(autouse=True)
def forbid_video_decoding(root, monkeypatch):
    monkeypatch.setattr("dbm_jax.media.crops.read_frames", None)


def test_launch_and_evaluate_score_the_test_segments(launched):
    manifest, _, model = launched
    (result,) = json.loads((model.parents[1] / "results.json").read_text())
    score = dbm_jax.evaluate(dbm_jax.load(model), manifest)
    assert (result["wer"], score.wer, score.sentences, score.training_takes) == (0, 0, 4, 0)


def test_long_recording_is_transcribed_by_sentence(launched, corpus):
    _, recording, model = launched
    sentences = dbm_jax.load(model).transcribe(recording).sentences
    assert [sentence.text for sentence in sentences] == [u.text for u in corpus.utterances]


def test_each_segment_is_aligned_from_its_own_start(launched, corpus, tmp_path):
    manifest, _, model = launched
    argv = "align", str(model), str(manifest), "--format=ctm", f"--out={tmp_path}"
    assert cli._dispatch_command(list(argv)) == 0
    rows = [line.split() for line in (tmp_path / "words.ctm").read_text().splitlines()]
    assert [row[4] for row in rows if row[0] == "all#2.4-4.8"] == list(corpus.utterances[1].words)
    assert max(float(row[2]) + float(row[3]) for row in rows) <= CLIP_SECONDS


def test_adaptation_records_the_segments(launched):
    manifest, _, model = launched
    adapted = dbm_jax.adapt(dbm_jax.load(model), manifest)
    assert len(set(adapted.training_fingerprints)) == 20
    assert dbm_jax.evaluate(adapted, manifest).wer == 0


@pytest.mark.parametrize("launched", ["audio"], indirect=True)
def test_audio_model_reads_only_the_audio_of_a_video(launched, corpus, test_utterances):
    video = test_utterances[0].video
    assert dbm_jax.load(launched[2]).features(video).shape == (120, 39)
    recognizer = dbm_jax.train(corpus, system="audio")
    assert recognizer.transcribe(video).text == test_utterances[0].text


@pytest.mark.parametrize("system", ["best", "dct_lda", "audiovisual"])
def test_video_system_is_refused_before_any_clip_is_read(system, root, monkeypatch):
    monkeypatch.setattr("dbm_jax.fitting.trainer.prepare", None)
    with pytest.raises(
        InputError, match=f"'{system}' requires video, but the corpus has only audio"
    ):
        dbm_jax.train(root / "audio.csv", system=system)


def test_kaldi_features_are_already_segmented(root, tmp_path):
    frames = np.arange(50, dtype=np.float32)[:, None]
    with (tmp_path / "feats.ark").open("wb") as archive:
        offset = ark.append_matrix(archive, "a", frames)
    tables = {
        "text": "a yes",
        "wav.scp": f"all {root}/all.wav",
        "segments": "a all 10 11",
        "feats.scp": f"a feats.ark:{offset}",
    }
    for name, content in tables.items():
        (tmp_path / name).write_text(content)
    (utterance,) = corpora.read(tmp_path).utterances
    clip = inputs.load_utterance(Node(Source("features", 50.0)), media.Roi(), utterance)
    np.testing.assert_array_equal(clip["features"], frames)
    with pytest.raises(InputError, match=r"make 50 a second, but data\.feature_rate is 25"):
        inputs.load_utterance(Node(Source("features", 25.0)), media.Roi(), utterance)

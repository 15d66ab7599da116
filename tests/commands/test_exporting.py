"""The commands that write other tools' files, and a system that reads their features."""

import json
import shutil

import kaldi_native_io as kaldi
import numpy as np
import parselmouth
import pytest
from parselmouth.praat import call
from scipy.fft import dctn

import dbm_jax
from dbm_jax import cli, corpora, media
from dbm_jax.errors import InputError


def run_cli(*argv):
    return cli.main(list(map(str, argv)))


def test_kaldi_reads_exported_ark_and_htk_features(
    saved_model, recognizer, test_utterances, tmp_path
):
    videos = [test_utterances[1].video, tmp_path / "absent.mp4", tmp_path / "a clip.mp4"]
    shutil.copy(test_utterances[0].video, videos[2])
    for output_format in ("kaldi", "htk"):
        assert (
            run_cli(
                "features", saved_model, *videos, f"--out={tmp_path}", f"--format={output_format}"
            )
            == 1
        )
    frames, rate = recognizer.timed_features(test_utterances[0].video)
    assert len(frames) / rate == 2.4 and float((tmp_path / "frame_shift").read_text()) == 1 / rate

    for table in (f"ark,s:{tmp_path}/feats.ark", f"scp,s:{tmp_path}/feats.scp"):
        with kaldi.RandomAccessFloatMatrixReader(table) as archive:
            np.testing.assert_array_equal(archive["a%20clip"], frames)
            assert test_utterances[1].video.stem in archive
    (tmp_path / "htk.scp").write_text(f"a {tmp_path}/a clip.htk\n")
    with kaldi.SequentialHtkMatrixReader(f"scp:{tmp_path}/htk.scp") as files:
        values, header = files.value
        np.testing.assert_array_equal(values, frames)
        assert header.sample_period == 1e7 / rate

    before = (tmp_path / "feats.ark").read_bytes()
    assert run_cli("features", saved_model, videos[1], f"--out={tmp_path}", "--format=kaldi") == 1
    assert (tmp_path / "feats.ark").read_bytes() == before


def test_corpus_alignment_matches_single_video_alignment(
    saved_model, test_utterances, tmp_path, capsys
):
    clip, other = test_utterances[:2]
    rows = f"video,text\n{clip.video},{clip.text}\n{other.video},{clip.text}\n"
    (tmp_path / "manifest.csv").write_text(rows)
    grid_file = tmp_path / f"{clip.video.stem}.TextGrid"
    for output_format in ("textgrid", "ctm"):
        assert (
            run_cli(
                "align", saved_model, tmp_path, f"--out={tmp_path}", f"--format={output_format}"
            )
            == 1
        )
        assert f"{other.video}: the text does not fit" in capsys.readouterr().err
    for file, flags in {
        grid_file: ["--format=textgrid"],
        tmp_path / "words.ctm": ["--format=ctm"],
        tmp_path / "phones.ctm": ["--format=ctm", "--phones"],
    }.items():
        assert run_cli("align", saved_model, clip.video, *flags, clip.text) == 0
        assert capsys.readouterr().out == file.read_text()

    grid = parselmouth.read(str(grid_file))
    assert (grid.xmax, clip.text) == (2.4, "good morning")
    tiers = {"words": clip.text, "phones": "G UH D M AO R N IH NG"}
    for tier, (name, labels) in enumerate(tiers.items(), 1):
        lines = [line.split() for line in (tmp_path / f"{name}.ctm").read_text().splitlines()]
        assert call(grid, "Get tier name", tier) == name
        assert [line[-1] for line in lines] == labels.split()
        for _, _, start, length, label in lines:
            interval = call(grid, "Get interval at time", tier, float(start) + float(length) / 2)
            assert call(grid, "Get label of interval", tier, interval) == label


def test_sclite_scores_the_trn_output_of_evaluate(
    saved_model, corpus, test_utterances, sclite, tmp_path
):
    assert run_cli("evaluate", saved_model, corpus.root, f"--out={tmp_path}") == 0
    words = sum(len(utterance.words) for utterance in test_utterances)
    assert sclite(tmp_path / "reference.trn", tmp_path / "hypotheses.trn")["s1"] == (words, 0, 0, 0)


def test_system_trains_on_features_of_a_kaldi_directory(corpus, test_utterances, tmp_path, capsys):
    def compute_dct(utterance):
        """Returns external features: a truncated DCT at twice the video's frame rate."""
        crops = media.cached_crops(utterance.video, media.Roi("none", 48, 64))
        return (
            dctn(crops, axes=(1, 2))[:, :8, :8]
            .reshape(len(crops), -1)
            .repeat(2, axis=0)
            .astype(np.float32)
        )

    for split in ("train", "test"):
        (directory := tmp_path / split).mkdir()
        clips = {u.video.stem: u for u in corpus.utterances if u.split == split}
        (directory / "text").write_text("".join(f"{n} {u.text}\n" for n, u in clips.items()))
        (directory / "wav.scp").write_text("".join(f"{n} {u.video}\n" for n, u in clips.items()))
        with kaldi.CompressedMatrixWriter(
            f"ark,scp:{directory}/a.ark,{directory}/feats.scp"
        ) as archive:
            for name, utterance in clips.items():
                archive[name] = compute_dct(utterance)
    settings = {"roi.detector": "none", "data.feature_rate": 50.0}
    dbm_jax.train(tmp_path, system="features_lda", settings=settings).save(tmp_path / "model")
    recognizer = dbm_jax.load(tmp_path / "model")
    assert [source.name for source in recognizer.scorer.iter_sources()] == ["features"]
    assert (
        dbm_jax.evaluate(dbm_jax.adapt(recognizer, corpora.read(tmp_path / "test")), tmp_path).wer
        == 0
    )

    video = shutil.copy(test_utterances[0].video, tmp_path / "clip.mp4")
    np.save(tmp_path / "clip.npy", compute_dct(test_utterances[0]))
    np.save(tmp_path / "other.npy", compute_dct(test_utterances[1]))
    for flags, expected in (
        ([], test_utterances[0]),
        ([f"--features={tmp_path}/other.npy"], test_utterances[1]),
    ):
        assert run_cli("transcribe", tmp_path / "model", video, "--format=json", *flags) == 0
        assert json.loads(capsys.readouterr().out)["text"] == expected.text
    for frames, cause in (
        (np.s_[::2], "make 25 a second"),
        (np.s_[:, 1:], "63 dimensions, expected 64"),
    ):
        np.save(tmp_path / "clip.npy", compute_dct(test_utterances[0])[frames])
        with pytest.raises(InputError, match=cause):
            recognizer.transcribe(video)
    with pytest.raises(InputError, match="precomputed features"):
        recognizer.stream()

"""End-to-end tests of minimal systems, from recordings to saved models and reports."""

import json

import dbm_jax
from dbm_jax import console, launch
from dbm_jax.corpora import synthetic

DIGIT_PAIRS = ("one two", "two six", "six one")
TINY_DBM = {
    "dbm.video_units": (16,),
    "dbm.audio_units": (8,),
    "dbm.joint_units": 8,
    "dbm.augment": False,
    "dbm.mean_field_sweeps": 1,
    "dbm.pretraining.passes": 1,
    "dbm.prediction.passes": 1,
    "dbm.joint.passes": 1,
    "dbm.fine_tuning.passes": 10,
    "dbm.fine_tuning.learning_rate": 1e-2,
    "data.sound": "always",  # Too few clips for the audio-visual synchrony check.
    "features.dims": 12,
    "hmm.components": 1,
    "hmm.passes": 1,
}


def train_and_reload(corpus, directory, system, settings):
    """Returns a recognizer after a round trip through a saved model."""
    dbm_jax.train(corpus.root, system=system, settings=settings).save(directory / "model")
    return dbm_jax.load(directory / "model")


def test_dbm_trains_with_audio_and_decodes_video_only(corpus, test_utterances, tmp_path):
    recognizer = train_and_reload(corpus, tmp_path, "dbm_dct_lda", TINY_DBM)
    stages = {type(node.stage).__name__ for node in recognizer.scorer.lineage}
    assert {"LbpTop", "Pca", "MeanFieldNetwork", "StateScores", "Dct", "Lda"} <= stages
    assert {source.name for source in recognizer.scorer.iter_sources()} == {"video"}
    assert [recognizer.transcribe(u.video).text for u in test_utterances] == [
        u.text for u in test_utterances
    ]


def test_audiovisual_system_decodes_both_streams(corpus, test_utterances, tmp_path):
    recognizer = train_and_reload(corpus, tmp_path, "audiovisual", {})
    assert {source.name for source in recognizer.scorer.iter_sources()} == {"video", "audio"}
    assert [recognizer.transcribe(u.video).text for u in test_utterances] == [
        u.text for u in test_utterances
    ]


def check_models_fit_their_training_speaker(workdir):
    corpus = synthetic.generate(DIGIT_PAIRS, speakers=4, takes=2, size=(48, 64), seconds=1.6)
    models = list(workdir.glob("models/*/*/"))
    assert len(models) == 4
    for model in models:
        scores = dbm_jax.evaluate(dbm_jax.load(model), corpus).by_speaker
        assert min(score.wer for score in scores.values()) == 0, model


def test_austalk_config_produces_the_papers_tables_and_figures(tmp_path, capsys):
    systems = ("dbm_gibbs_dct_lda", "dct_lda")
    settings = {k.replace("dbm.", "sui."): v for k, v in TINY_DBM.items() if "predict" not in k} | {
        "systems": systems,
        "synthetic.sentences": DIGIT_PAIRS,
        "synthetic.speakers": 4,
        "synthetic.takes": 2,
        "synthetic.seconds": 1.6,
        "data.folds": 2,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert console.run(launch.main, ["--config=austalk", f"--workdir={tmp_path}", *flags]) == 0

    rows = json.loads((tmp_path / "results.json").read_text())
    assert [(row["system"], row["synthetic"]) for row in rows] == [(s, True) for s in systems]
    # Each fold trains on one speaker, so an unseen speaker is hard. Chance is 67% WER.
    assert rows[0]["wer"] < 40 and rows[1]["wer"] < 55
    check_models_fit_their_training_speaker(tmp_path)
    stdout = capsys.readouterr().out
    assert all(title in stdout for title in ("Table 3", "Table 4", "Claims", "(synthetic)"))
    page = (tmp_path / "report.html").read_text()
    assert all(title in page for title in ("Figure 6", "Inferred against true", "Chain mixing"))

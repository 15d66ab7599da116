"""The systems of Sui et al. (2015): their config, their stages and their report."""

import copy
import dataclasses
from unittest import mock

import numpy as np
import pytest
from scipy.io import wavfile

from dbm_jax import config as configs
from dbm_jax.corpora import Corpus, Utterance, synthetic
from dbm_jax.evaluation.scoring import Prediction
from dbm_jax.experiments import sui_report
from dbm_jax.experiments.results import Results, SystemHypotheses
from dbm_jax.fitting.context import Alignment, create_context
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.networks.unrolled import Unrolled
from dbm_jax.systems import registry, sui, sui_tables


def test_the_config_has_the_papers_hyperparameters_and_systems():
    config = configs.load("austalk")
    dbm, hmm = config.sui, config.hmm
    assert (dbm.video_units, dbm.audio_units, dbm.joint_units) == ((2048, 1024), (256, 128), 256)
    assert (hmm.states, hmm.components, config.data.folds) == (30, 9, 3)
    assert len(set(" ".join(config.synthetic.sentences).split())) == 11
    assert {name for _, *names in sui_tables.CLAIMS for name in names} <= set(config.systems)
    assert set(sui.SYSTEMS) <= set(config.systems) <= set(registry.SYSTEMS)


@pytest.mark.parametrize(
    ("corpus_kind", "paper_scores"), [("austalk", [69.1]), ("synthetic", []), ("grid", [])]
)
def test_tables_test_claims_and_quote_the_paper_only_for_austalk(
    corpus_kind, paper_scores, tmp_path
):
    correct, incorrect = [Prediction("one two")] * 20, [Prediction("one six")] * 20
    hypotheses = SystemHypotheses(
        [Utterance(str(index), tmp_path, "one two") for index in range(20)],
        {
            "dbm_gibbs_dct_lda": correct,
            "dbm_gibbs_lda": incorrect,
            "lbp_lda": correct,
            "dct_lda": correct,
        },
    )
    results = Results(configs.load("austalk"), Corpus(corpus_kind, tmp_path, ()), hypotheses)
    tables = {table.title.split(":")[0]: table for table in sui_report.build_tables(results)}
    assert "Table 2" not in tables
    assert [*tables["Table 3"].rows[-1][2:]] == [100.0, "100.0 to 100.0", 0, 100.0, *paper_scores]
    assert {row[0]: row[-1] for row in tables["Claims"].rows} == {
        "The DBM beats its input": "fails",
        "The proposal beats DCT + LDA": "not shown",
        "The DCT adds": "holds",
    }


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """A tiny DBM's context: two transcribed clips, and two unlabelled clips with silent audio."""
    sizes = {"video_units": (8,), "audio_units": (4,), "joint_units": 4, "augment": False}
    sizes |= {f"{phase}.updates": 16 for phase in ("pretraining", "joint", "fine_tuning")}
    overrides = {f"sui.{key}": value for key, value in sizes.items()} | {"data.sound": "always"}
    config = configs.override(configs.load(), overrides)
    corpus = synthetic.generate(["one two", "six"], speakers=1, takes=2, size=(48, 64), seconds=1.6)
    silence = tmp_path_factory.mktemp("sound") / "silence.wav"
    wavfile.write(silence, 16_000, np.zeros(16_000, np.int16))
    labelled = Corpus("synthetic", corpus.root, corpus.utterances[:2], cropped=True)
    silent_clips = [
        Utterance(u.name, u.video, u.text, audio=silence) for u in corpus.utterances[2:]
    ]
    unlabelled = Corpus("synthetic", corpus.root, tuple(silent_clips), cropped=True)
    context = create_context(
        config,
        labelled,
        aligner=None,
        checkpoint_directory=tmp_path_factory.mktemp("checkpoints"),
        unlabelled=unlabelled,
    )
    labels = context.add_frames([np.arange(40, dtype=np.int32) // 20] * 4, 25.0)
    lexicon = Lexicon.of_words({"one": 1}, silence=1)
    return dataclasses.replace(context, aligner=lambda _: Alignment(lexicon, labels, labels))


def test_the_proposal_trains_with_silent_clips_and_needs_only_video(context):
    assert context.has_audio.tolist() == [True, True, False, False]
    machine = sui.create_paper_builder(context).train_jointly()
    sizes = {name: machine.get_size(name) for name in machine.layers}
    assert sizes == {"video": 1770, "video_1": 8, "audio": 143, "audio_1": 4, "joint": 4}

    feature = sui.fit_paper_feature(context)
    assert {source.name for source in feature.iter_sources()} == {"video"}
    (frames,) = context.run(feature, context.utterances[:1])
    assert frames.shape == (40, 4)
    assert frames.std(0).min() > 0

    posterior = sui.create_paper_builder(context).infer_posterior(machine, "clean")
    assert {source.name for source in posterior.iter_sources()} == {"video", "audio"}


def test_fine_tuning_infers_from_each_view_and_has_no_audio_targets_in_zero_mode(context):
    builder = sui.create_paper_builder(context)
    settings, machine = copy.deepcopy(builder.settings), builder.pretrain()
    settings.augment, settings.fine_tuning.teaching = True, 4.0
    original_fit = type(context).fit

    def fit_unless_unrolled(context, stage, *inputs, **options):
        if not isinstance(stage, Unrolled):
            return original_fit(context, stage, *inputs, **options)

    with mock.patch.object(
        type(context), "fit", autospec=True, side_effect=fit_unless_unrolled
    ) as fit:
        dataclasses.replace(builder, settings=settings).fit_unrolled(machine, "zero")
    (*_, posterior), options = fit.call_args
    assert not options["auxiliary_targets"]
    assert all(view in posterior.insert_view(view).lineage for view in options["views"])
    assert len(options["views"]) == 3


def test_the_embedding_selects_only_frames_of_the_requested_states():
    outputs = [np.arange(3)[:, None], np.arange(5, 9)[:, None], np.ones((2, 1))]
    labels = [np.array([0, 4, 4, 4]), np.array([9, 0, 4]), np.zeros(0, int)]
    frames, states = sui_report._select_frames([4, 9], outputs, labels)
    assert (frames.ravel().tolist(), states.tolist()) == ([1, 2, 5, 7], [4, 4, 9, 4])

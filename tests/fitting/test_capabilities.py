"""Stages and systems get adaptation, cross-validation and rejection by declaring them."""

import dataclasses
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dbm_jax
from dbm_jax import config as configs
from dbm_jax.corpora import Corpus, Utterance, synthetic
from dbm_jax.evaluation import splits
from dbm_jax.features.linear import Standardise
from dbm_jax.fitting import front_end, trainer
from dbm_jax.hmm.matched_filter import MatchedFilter
from dbm_jax.optimization import GradientLearner
from dbm_jax.systems import best, parts, registry
from tests.paths import MODELS


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearClassifier(GradientLearner):
    """A user's scorer. It has no `loops`, and declares no capability."""

    state_count: int
    passes: int = 15
    learning_rate: float = 0.02

    def init_params(self, key, sample, start):
        shape = sample.streams[0].values.shape[-1], self.state_count
        return start or {"kernel": jnp.zeros(shape)}

    def apply(self, params, stream):
        return stream.holding(jax.nn.log_softmax(stream.values @ params["kernel"]))

    def compute_loss(self, params, key, batch):
        targets = jax.nn.one_hot(batch.frame_labels(), self.state_count)
        loss = optax.softmax_cross_entropy(self.apply(params, *batch.streams).values, targets)
        return loss.mean(), {}


class FrozenClassifier(LinearClassifier):
    fine_tunable = False


class WarmStartedClassifier(LinearClassifier):
    def get_warm_start_learner(self):
        return dataclasses.replace(self, passes=1, learning_rate=1e-4)


def fit_classifier(context, stage_type=LinearClassifier):
    features = context.fit(
        Standardise(), parts.on_clock(context, front_end.extract_hog_deltas(context))
    )
    stage = stage_type(state_count=context.lexicon.size)
    return context.fit(stage, features, labels=context.labels)


def get_changed_stages(before, after):
    return [
        type(old.stage).__name__
        for old, new in zip(before.scorer.lineage, after.scorer.lineage, strict=True)
        if not jax.tree.all(jax.tree.map(np.array_equal, old.params, new.params))
    ]


def prepare_context(corpus, directory):
    return trainer.prepare(configs.defaults(), corpus, splits.listed(corpus), directory)


@pytest.fixture(scope="module")
def context(corpus, tmp_path_factory):
    return prepare_context(corpus, tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture(scope="module")
def new_speaker(test_utterances):
    texts = [utterance.text for utterance in test_utterances]
    corpus = synthetic.generate(texts, speakers=1, size=(48, 64), seconds=2.4, seed=7)
    utterances = tuple(dataclasses.replace(u, split="") for u in corpus.utterances)
    return dataclasses.replace(corpus, utterances=utterances)


def test_a_scorer_without_self_loops_recognizes(context, test_utterances):
    recognizer = trainer.fit(context, registry.System(fit_classifier))
    assert [recognizer.transcribe(u.video).text for u in test_utterances] == [
        u.text for u in test_utterances
    ]
    with pytest.raises(dbm_jax.InputError, match="no stage with scores_states"):
        recognizer.features(test_utterances[0].video)


def test_a_recipe_that_returns_features_is_refused(context):
    with pytest.raises(dbm_jax.InputError, match="RemoveMean, must give one score for each"):
        trainer.fit(context, registry.System(parts.dct))


def test_a_users_network_adapts_under_frozen_later_stages(context, test_utterances, new_speaker):
    def fit_scorer(context):
        return parts.gmm_hmm(context, parts.lda(context, fit_classifier(context)))

    before = trainer.fit(context, registry.System(fit_scorer))
    after = dbm_jax.adapt(before, new_speaker)
    assert get_changed_stages(before, after) == ["LinearClassifier", "Reestimation"]
    for utterance in (*new_speaker.utterances, *test_utterances):
        assert after.transcribe(utterance.video).text == utterance.text


def test_a_stored_dbm_adapts_its_network():
    before, video = dbm_jax.load(MODELS / "format-2" / "dbm_dct_lda"), MODELS / "clip.mp4"
    text = before.transcribe(video).normalised
    after = dbm_jax.adapt(before, Corpus("manifest", MODELS, (Utterance("clip", video, text),)))
    assert sorted(get_changed_stages(before, after)) == ["MeanFieldNetwork", "Reestimation"]
    assert after.transcribe(video).normalised == text


def test_a_model_in_which_nothing_adapts_is_refused(context, new_speaker):
    system = registry.System(lambda context: fit_classifier(context, FrozenClassifier))
    with pytest.raises(dbm_jax.InputError, match="no stage that can adapt"):
        dbm_jax.adapt(trainer.fit(context, system), new_speaker)


def test_a_warm_started_learner_continues_from_its_only_fold(context):
    fitted = []

    def fit_scorer(context):
        fitted.append(fit_classifier(context, WarmStartedClassifier))
        return fitted[-1]

    trainer.fit(context, registry.System(fit_scorer, rejection_enabled=True))
    fold, final = fitted
    assert (fold.stage.passes, final.stage.passes) == (15, 1)
    assert 0 < np.abs(final.params["kernel"] - fold.params["kernel"]).max() < 1e-3


def test_every_recording_of_a_large_corpus_is_checked(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_SMALL_CORPUS_SECONDS", 0)
    utterances = [u for u in corpus.utterances if u.split != "test"]
    first, *_, last = utterances
    for index, source in ((0, last), (-1, first)):
        utterances[index] = dataclasses.replace(utterances[index], video=source.video)
    context = prepare_context(dataclasses.replace(corpus, utterances=tuple(utterances)), tmp_path)
    expected = {first.name: f'reads as "{last.text}"', last.name: f'reads as "{first.text}"'}

    assessment = trainer.fit(context, registry.system("best")).assessment
    assert (assessment.score.sentences, dict(assessment.suspects)) == (20, expected)

    def fit_slow_filter(context):
        scorer = best.matched_filter(context)
        return dataclasses.replace(scorer, stage=SlowFilter(**vars(scorer.stage)))

    class SlowFilter(MatchedFilter):
        slow_to_fit = True

    slow = dataclasses.replace(registry.system("best"), recipe=fit_slow_filter)
    assessment = trainer.fit(context, slow).assessment
    assert (assessment.score.sentences, dict(assessment.suspects)) == (2, expected)


def test_dev_speakers_are_held_out_whole(context):
    speakers = ["first", "second", "third", "dev", "dev"] * 4
    utterances = tuple(
        dataclasses.replace(utterance, speaker=speaker)
        for utterance, speaker in zip(context.utterances, speakers, strict=True)
    )
    dataset = dataclasses.replace(context.dataset, utterances=utterances)
    dev = [utterance for utterance in utterances if utterance.speaker == "dev"]
    (split,) = trainer._split_dev(dataclasses.replace(context, dataset=dataset), dev)
    assert [utterances[clip] for clip in split.validation] == dev


def test_one_recording_and_its_copy_give_no_assessment(corpus, test_utterances, tmp_path, caplog):
    originals = [dataclasses.replace(utterance, split="") for utterance in test_utterances]
    copies = [
        dataclasses.replace(u, name=f"copy {i}", video=tmp_path / f"{i}{u.video.suffix}")
        for i, u in enumerate(originals)
    ]
    for original, copy in zip(originals, copies, strict=True):
        shutil.copy(original.video, copy.video)
    recognizer = dbm_jax.train(dataclasses.replace(corpus, utterances=(*originals, *copies)))
    assert recognizer.assessment is None and not recognizer.calibration.is_calibrated
    assert "No clip could be held out" in caplog.text


@pytest.mark.parametrize(
    ("system", "key", "value", "message"),
    [
        ("best", "best.encoder", "missing.npz", "missing.npz"),
        ("hcm", "maps.rule", "bach", "maps.rule"),
        ("som", "maps.start", "pac", "start must be"),
        ("hcm", "hcm.second.field", (9, 9), "does not fit"),
        ("dbm", "dbm.video_units", (), "dbm.video_units"),
        ("dbm_gibbs", "sui.fine_tuning.passes", 0, "sui.fine_tuning.passes"),
    ],
)
def test_an_invalid_setting_fails_before_the_corpus_is_read(tmp_path, system, key, value, message):
    with pytest.raises(dbm_jax.InputError, match=message):
        dbm_jax.train(tmp_path / "absent", system=system, settings={key: value})

"""The default systems, for corpora from one recording of each phrase to thousands of clips."""

import dataclasses
import math

import numpy as np
from ml_collections import ConfigDict

from dbm_jax import storage
from dbm_jax.fitting import encoder_files, front_end, grammar_building
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.fitting.system import System
from dbm_jax.hmm import demiphones
from dbm_jax.hmm.fusion import AudioVisualFusion, WeightedSum
from dbm_jax.hmm.matched_filter import MatchedFilter
from dbm_jax.networks.lip_cnn import LipClassifier
from dbm_jax.pipeline import Node
from dbm_jax.stage import Params, Stage
from dbm_jax.systems import classical

SETTINGS = {"best": {"encoder": "shipped", "effort": 1.0, "disturbance": 0.4}}

_ENCODER_REPETITIONS = 10
"""Up to this many recordings of each phrase or word, a trained CNN adds little to the encoder."""
_STEPS_PER_ROOT_SECOND = 75
"""The CNN's training steps per square root of the seconds of speech beyond those recordings."""
_MAX_CNN_WEIGHT, _MAX_WEIGHT_STEP_COUNT = 2.5, 600
"""The CNN's weight, relative to the matched filter's, grows linearly with its steps up to this."""
_SILENCE_FRACTION = 0.3
"""Training segments are centred on speech, so they contain about this fraction of the silence."""


def best(context: TrainingContext) -> Node:
    """Fits a matched filter on lip motion, and adds a CNN if there is enough speech to train it."""
    filter_scorer = matched_filter(context)
    if not _compute_step_count(context):
        return filter_scorer
    stage = WeightedSum((1.0, _compute_cnn_weight(context)))
    loops = {"loops": filter_scorer.params["loops"]}
    return context.fit(stage, filter_scorer, _fit_cnn(context), start=loops)


def audiovisual(context: TrainingContext) -> Node:
    """Fuses the scores of `best` with those of `audio`, for speech in acoustic noise."""
    video_scorer = best(context)
    stage = AudioVisualFusion(
        silence_state_count=context.lexicon.silence_state_count,
        video_scale=1 / (1 + _compute_cnn_weight(context)),
    )
    loops = {"loops": video_scorer.params["loops"]}
    return context.fit(stage, video_scorer, classical.audio(context), start=loops)


def matched_filter(context: TrainingContext) -> Node:
    """Fits `best` without its CNN. This takes one epoch, so it can be refitted for every fold."""
    lexicon = context.lexicon
    stage = MatchedFilter(state_count=lexicon.size, silence_state_count=lexicon.silence_state_count)
    features = *load_encoder_features(context), front_end.extract_hog_deltas(context)
    return context.fit(stage, front_end.on_clock(context, *features), labels=context.labels)


def load_encoder_features(context: TrainingContext) -> list[Node]:
    """Returns the pretrained encoder's node, or an empty list if `best.encoder` is "none"."""
    if (pretrained := _read_encoder(context.config)) is None:
        return []
    stage, params = pretrained
    return [Node(stage, (front_end.stabilize_crops(context),), params)]


def _read_encoder(config: ConfigDict) -> tuple[Stage, Params] | None:
    name = config.best.encoder
    if name == "none":
        return None
    path = encoder_files.BUILT_IN_ENCODER_PATH if name == "shipped" else storage.expand_path(name)
    return encoder_files.read_encoder(path)


def _fit_cnn(context: TrainingContext) -> Node:
    """Trains the lip CNN on the aligned states, from the pretrained encoder if there is one."""
    lexicon, roi = context.lexicon, context.config.roi
    stage = LipClassifier(
        state_count=lexicon.size,
        silence_state_count=lexicon.silence_state_count,
        demiphone_ids=demiphones.get_demiphone_ids(lexicon),
        shape=(roi.height, roi.width),
        augmentation_strength=context.config.best.disturbance,
    )
    pretrained = _read_encoder(context.config)
    node = context.fit(
        stage.with_step_count(_compute_step_count(context), len(context.clips)),
        front_end.stabilize_crops(context),
        auxiliary_targets=front_end.get_audio_targets(context),
        labels=context.labels,
        start=pretrained[1] if pretrained else {},
    )
    labels = np.concatenate(context.collect(context.labels))
    prior_counts = 1 + np.bincount(labels, minlength=lexicon.size).astype(np.float32)
    prior_counts[: lexicon.silence_state_count] *= _SILENCE_FRACTION
    return dataclasses.replace(node, params=node.params | {"counts": prior_counts})


def _compute_step_count(context: TrainingContext) -> int:
    """Returns the CNN's number of training steps, which is zero if the encoder suffices."""
    settings, seconds = context.config.best, context.speech_seconds
    if settings.encoder != "none":
        seconds -= _ENCODER_REPETITIONS * _estimate_vocabulary_seconds(context)
    return round(settings.effort * _STEPS_PER_ROOT_SECOND * math.sqrt(max(seconds, 0)))


def _estimate_vocabulary_seconds(context: TrainingContext) -> float:
    """Returns the duration of one repetition of each listed phrase, or else of each word."""
    transcripts = [context.utterances[clip].words for clip in context.dataset.clips]
    grammar_kind = grammar_building.resolve_grammar_kind(
        context.config.grammar, transcripts, is_phrase_list=context.dataset.is_phrase_list
    )
    state_count = context.lexicon.size
    if grammar_kind == "sentences":
        state_count = sum(len(context.lexicon.states(*words)) for words in set(transcripts))
    return state_count * context.config.hmm.state_seconds


def _compute_cnn_weight(context: TrainingContext) -> float:
    return _MAX_CNN_WEIGHT * min(_compute_step_count(context) / _MAX_WEIGHT_STEP_COUNT, 1)


SYSTEMS = {
    recipe.__name__: System(
        recipe, rejection_enabled=True, screening_recipe=matched_filter, check_config=_read_encoder
    )
    for recipe in (best, audiovisual)
}

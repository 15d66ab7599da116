"""Pretrains the lip encoder on unlabelled videos and on a population of synthetic speakers."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from dbm_jax.corpora import Corpus, synthetic, untranscribed
from dbm_jax.errors import InputError
from dbm_jax.features.linear import Standardise
from dbm_jax.features.temporal import RemoveMean
from dbm_jax.fitting import front_end
from dbm_jax.fitting.alignment import align
from dbm_jax.fitting.context import TrainingContext, create_context
from dbm_jax.fitting.dataset import make_roi
from dbm_jax.networks.lip_cnn import LipEncoder
from dbm_jax.pipeline import Node

_OVERSAMPLING_EXPONENT = 0.4
"""If a speaker has n times fewer clips than another, each is sampled n**exponent times as often."""


def pretrain(config: ConfigDict, corpora: Sequence[Corpus], checkpoint_directory: Path) -> Node:
    """Trains a `LipEncoder` to predict each frame's MFCCs. It needs no transcripts.

    Args:
        config: The settings. A `data.sound` of "auto" is changed to "always".
        corpora: The videos. Their test clips, and copies of those, are excluded.
        checkpoint_directory: Where fitted stages are stored and looked up.

    Raises:
        InputError: If only some corpora are cropped to the mouth, or every clip is a test clip.
    """
    if len({corpus.cropped for corpus in corpora}) > 1:
        cropped = ", ".join(str(corpus.root) for corpus in corpora if corpus.cropped)
        raise InputError(
            f"corpora must all show whole faces or all show only mouths; only mouths: {cropped}"
        )
    utterances = tuple(utterance for corpus in corpora for utterance in corpus.utterances)
    merged = dataclasses.replace(corpora[0], utterances=utterances)
    if test_clips := [utterance for utterance in utterances if utterance.split == "test"]:
        merged = untranscribed.exclude_utterances(merged, test_clips, speakers=())
    if not merged.utterances:
        raise InputError(f"{merged.root}: every clip is a test clip, so none is left to train on")
    roi, settings = make_roi(config, merged), config.pretrain
    population = synthetic.generate_population(
        settings.talkers,
        size=(roi.height, roi.width),
        zoom=config.roi.width / roi.width,
        seed=config.seed,
    )
    if config.data.sound == "auto":  # A few mismatched audio tracks are only label noise here.
        config.data.sound = "always"
    context = create_context(
        config,
        merged,
        checkpoint_directory=checkpoint_directory,
        aligner=align,
        unlabelled=population,
        stream="video",
    )

    real_clips = _oversample_rare_speakers(context)
    repeat_count = math.ceil(settings.talkers / len(real_clips))
    clips = np.concatenate([np.tile(real_clips, repeat_count), context.dataset.unlabelled])
    mfcc = context.fit(Standardise(), context.fit(RemoveMean(), context.audio), clips=clips)
    stage = LipEncoder(shape=(config.roi.height, config.roi.width))
    stage = stage.with_step_count(settings.updates, len(clips))
    crops = front_end.stabilize_crops(context)
    return context.fit(stage, crops, auxiliary_targets=[mfcc], clips=clips)


def _oversample_rare_speakers(context: TrainingContext) -> np.ndarray:
    """Returns `context.clips`, with the clips of speakers who have few of them repeated."""
    speakers = [context.utterances[clip].speaker for clip in context.clips]
    counts = collections.Counter(speakers)
    max_count = max(counts.values())
    repeats = [round((max_count / counts[name]) ** _OVERSAMPLING_EXPONENT) for name in speakers]
    return np.repeat(context.clips, repeats)

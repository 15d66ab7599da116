"""Pseudo-labels unlabelled clips from their audio, so that a video model can train on them too."""

import copy
from collections.abc import Iterator

import numpy as np
from absl import logging

from dbm_jax import pipeline
from dbm_jax.engine import executor
from dbm_jax.fitting import grammar_building
from dbm_jax.fitting.context import Alignment, TrainingContext
from dbm_jax.fitting.dataset import map_clips
from dbm_jax.hmm.decoder import Decoder
from dbm_jax.hmm.grammars import Grammar
from dbm_jax.hmm.hypotheses import Hypothesis
from dbm_jax.hmm.stages import StateGaussians
from dbm_jax.pipeline import Node
from dbm_jax.recognition import inputs
from dbm_jax.systems import parts

_ITERATION_COUNT = 3
"""Each iteration's audio model also trains on the pseudo-labels of the previous iteration."""

_SHRINKAGE = 1000.0
"""In frames. With few examples of a word, its states do best with a nearly shared covariance."""

_MAX_SCORE_GAP = 0.35
"""A clip stays unlabelled if `_compute_score_gap` of its best hypothesis exceeds this."""

_MAX_SCORE_DEVIATIONS = 1.5
"""A clip also stays unlabelled if its mean score is this many standard deviations below that of
transcribed speech. A small vocabulary needs this test: it has too few states for the score gap."""

_REFERENCE_CLIP_COUNT = 50
"""The score of transcribed speech is measured on this many clips."""


def add_pseudo_labels(context: TrainingContext) -> TrainingContext:
    """Returns a context that also trains on the unlabelled clips with confidently decoded audio.

    Audio is far easier to recognise than video, so a few transcribed clips suffice to label many
    more. Speech that is not a sentence of the grammar stays unlabelled.
    """
    candidates = context.dataset.unlabelled[context.has_audio[context.dataset.unlabelled]]
    if not len(candidates) or not context.has_audio[context.clips].any():
        return context
    key = "pseudo-labels", context.clips.tobytes()
    return context.memoize(key, lambda: _run_self_training(context, candidates))


def _run_self_training(context: TrainingContext, candidates: np.ndarray) -> TrainingContext:
    extended = context
    for _ in range(_ITERATION_COUNT):
        audio_scorer = _fit_audio_scorer(extended)
        texts = _transcribe_confident_clips(context, audio_scorer, candidates)
        extended = _extend_context(context, audio_scorer, texts)
    logging.info("Pseudo-labelled %d of %d clips from their audio.", len(texts), len(candidates))
    return extended


def _compute_score_gap(scores: np.ndarray, hypothesis: Hypothesis, rate: float) -> float:
    """Returns how far the scores of the worst word fall below the best score of each frame.

    The unit is the distance from a frame's best score to its median score. Each silence counts as
    a word, so a hypothesis must explain all of the speech.
    """
    best_scores = scores.max(axis=1)
    gaps = best_scores - scores[np.arange(len(scores)), hypothesis.states]
    scales = best_scores - np.median(scores, axis=1)
    boundaries = [round(t * rate) for word in hypothesis.words for t in (word.start, word.end)]
    segments = np.split(np.arange(len(scores)), np.unique(boundaries))
    return max(gaps[frames].sum() / scales[frames].sum() for frames in segments if len(frames))


def _fit_audio_scorer(context: TrainingContext) -> Node:
    """Fits one full-covariance Gaussian per state on MFCCs and their deltas."""
    stage = StateGaussians(
        state_count=context.lexicon.size, full_covariance=True, shrinkage=_SHRINKAGE
    )
    return context.fit(stage, parts.extract_mfcc_deltas(context), labels=context.labels)


def _build_in_vocabulary_grammar(context: TrainingContext) -> Grammar:
    """Returns the configured grammar, restricted to the words in the lexicon."""
    settings, vocabulary = copy.deepcopy(context.config.grammar), set(context.lexicon.words)
    settings.slots = tuple(tuple(w for w in slot if w in vocabulary) for slot in settings.slots)
    settings.arpa = ""
    transcripts = [context.utterances[clip].words for clip in context.clips]
    return grammar_building.build_grammar(
        settings, transcripts, is_phrase_list=context.dataset.is_phrase_list
    )


def _transcribe_confident_clips(
    context: TrainingContext, scorer: Node, candidates: np.ndarray
) -> dict[int, str]:
    """Returns the text of each of `candidates` whose best hypothesis passes both score tests."""
    grammar = _build_in_vocabulary_grammar(context)
    decoder = Decoder(grammar, context.lexicon, scorer.params["loops"])

    def decode_clip(clip: int) -> Iterator[tuple[Hypothesis, np.ndarray]]:
        """Yields the best hypothesis and the state scores, unless no path fits."""
        streams = inputs.load_utterance(scorer, context.roi, context.utterances[clip])
        scores = executor.run_clip(scorer, streams)
        return ((best, pipeline.unpad_clips(scores)[0]) for best in decoder.decode(scores))

    def get_speech_scores(hypothesis: Hypothesis, scores: np.ndarray) -> np.ndarray:
        frames = np.flatnonzero(hypothesis.states >= context.lexicon.silence_state_count)
        return scores[frames, hypothesis.states[frames]]

    reference_clips = context.clips[context.has_audio[context.clips]][:_REFERENCE_CLIP_COUNT]
    reference_scores = np.concatenate(
        [get_speech_scores(*result) for clip in reference_clips for result in decode_clip(clip)]
    )
    min_score = reference_scores.mean() - _MAX_SCORE_DEVIATIONS * reference_scores.std()

    def transcribe_candidate(index: int) -> str:
        return "".join(
            hypothesis.text
            for hypothesis, scores in decode_clip(candidates[index])
            if hypothesis.words
            and _compute_score_gap(scores, hypothesis, context.config.features.rate)
            < _MAX_SCORE_GAP
            and get_speech_scores(hypothesis, scores).mean() > min_score
        )

    texts = map_clips(transcribe_candidate, len(candidates), "Pseudo-labelling")
    return {clip: text for clip, text in zip(candidates.tolist(), texts, strict=True) if text}


def _extend_context(
    context: TrainingContext, scorer: Node, texts: dict[int, str]
) -> TrainingContext:
    """Returns `context` with the pseudo-labels `texts`, force-aligned by `scorer`."""

    def align_new_clips(extended: TrainingContext) -> Alignment:
        graphs = extended.add_transcript_graphs(context.lexicon)
        new = extended.collect(extended.force_align(scorer, graphs))
        old = context.collect(context.labels)
        labels = [new[clip] if clip in texts else old[clip] for clip in range(len(old))]
        node = extended.add_frames(labels, context.config.features.rate)
        return context.alignment._replace(labels=node)

    return context.add_transcripts(texts, align_new_clips)

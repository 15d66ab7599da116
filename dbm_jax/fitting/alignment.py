"""Builds a lexicon from transcripts alone, and assigns an HMM state to every training frame.

A bootstrap model first finds the word boundaries: from the audio where that is the speaker's own
speech, and otherwise from the video or the precomputed features. The word durations then set each
word's number of states, and a second model aligns those states.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from absl import logging

from dbm_jax.features.temporal import MotionMagnitude, NormalizedDeltas, TruncateFeatures
from dbm_jax.fitting import front_end, lexicon_building
from dbm_jax.fitting.context import Alignment, TrainingContext
from dbm_jax.fitting.dataset import report_skipped
from dbm_jax.hmm import segmentation
from dbm_jax.hmm.graphs import get_bucket_size
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.hmm.matched_filter import MatchedFilter
from dbm_jax.hmm.segmentation import Span, Token
from dbm_jax.hmm.stages import Reestimation, StateGaussians
from dbm_jax.pipeline import Node

type Labels = list[np.ndarray]
"""The state of each frame of each clip. The array of an unaligned clip is empty."""
type Segments = dict[int, list[tuple[Sequence[str], Span]]]
"""For each clip index, sequences of words and the frames that they span."""

_NO_LABELS = np.zeros(0, np.int32)
_PAUSE_WEIGHT = -20.0
"""The log-weight of a silence between words. With a cheaper one, an undertrained model would align
lip closures to silence."""
_MOTION_MARGIN_SECONDS = 0.6
"""Motion this close to a clip's most active segment may belong to its speech."""
_MIN_SPEECH_SECONDS = 0.3
_HIGH_AUDIO_FRACTION = 0.9
"""If more than this fraction of clips has audio, the video model needs at most one iteration."""
_MIN_MODEL_STATES, _MIN_GRAPH_STATES = 128, 64
"""The video models and their graphs are padded to at least these sizes, so that the bootstrap
lexicon, the final one and that of the next training run mostly share their compiled programs."""


def align(context: TrainingContext) -> Alignment:
    """Builds a lexicon from the transcripts, and force-aligns every transcribed clip.

    Raises:
        InputError: If too many clips are too short for their transcripts.
    """
    rate = context.config.features.rate
    transcripts = {clip: context.utterances[clip].words for clip in context.clips}
    spans = _find_speech_spans(context)
    sentences: Segments = {clip: [(transcripts[clip], span)] for clip, span in spans.items()}

    def find_tokens(lexicon: Lexicon, labels: Labels) -> dict[int, list[Token]]:
        return {
            clip: segmentation.find_tokens(lexicon, words, labels[clip])
            for clip, words in transcripts.items()
        }

    speech_seconds = np.divide([end - start for start, end in spans.values()], rate)
    durations = segmentation.estimate_word_durations(list(transcripts.values()), speech_seconds)
    pronunciations = lexicon_building.get_pronunciations(context.config, list(durations))
    bootstrap = lexicon_building.build_bootstrap_lexicon(pronunciations, durations)
    labels = _segment_uniformly(context, bootstrap, sentences)
    bootstrap_tokens = find_tokens(bootstrap, _realign(context, bootstrap, labels, bootstrap=True))

    tokens_by_word: dict[str, list[Token]] = {word: [] for word in durations}
    for token in itertools.chain(*bootstrap_tokens.values()):
        tokens_by_word[token.word].append(token)
    lexicon = lexicon_building.build_lexicon(
        context.config, pronunciations, durations, tokens_by_word
    )
    words: Segments = {
        clip: [([token.word], token.span) for token in tokens]
        for clip, tokens in bootstrap_tokens.items()
        if tokens
    }
    labels = _segment_uniformly(context, lexicon, sentences | words)
    labels = _realign(context, lexicon, labels, bootstrap=False)
    skipped = context.dataset.describe_unaligned(labels)
    report_skipped(skipped, len(context.clips))
    _warn_of_untrained_words(lexicon, labels)

    token_pairs = [
        pair
        for clip, tokens in find_tokens(lexicon, labels).items()
        for pair in zip(bootstrap_tokens[clip], tokens, strict=False)
    ]
    return Alignment(
        lexicon_building.add_phone_boundaries(lexicon, token_pairs),
        context.add_frames(labels, rate),
        context.add_frames(_segment_uniformly(context, lexicon, sentences), rate),
        tuple(skipped),
    )


def _warn_of_untrained_words(lexicon: Lexicon, labels: Labels) -> None:
    aligned = set(np.unique(np.concatenate(labels)).tolist())
    if words := [w for w in lexicon.words[1:] if not aligned.issuperset(lexicon.states(w))]:
        logging.warning("No aligned frames, so never recognised: %s", ", ".join(words))


def _find_speech_spans(context: TrainingContext) -> dict[int, Span]:
    """Returns the frames of speech in each clip, by audio energy or else by lip motion."""
    rate, spans = context.config.features.rate, {}
    min_frames = round(_MIN_SPEECH_SECONDS * rate)
    margin_frames = round(_MOTION_MARGIN_SECONDS * rate)
    has_audio = context.has_audio[context.clips]
    if not has_audio.all():
        node = context.fit(MotionMagnitude(), _extract_motion_features(context))
        motion = context.collect(front_end.on_clock(context, node))
        for clip in context.clips:
            spans[clip] = segmentation.find_motion_span(
                motion[clip][:, 0], min_frames=min_frames, margin_frames=margin_frames
            )
    if has_audio.any():
        node = context.fit(TruncateFeatures(1), context.audio)
        energy = context.collect(front_end.on_clock(context, node))
        for clip in context.clips[has_audio]:
            spans[clip] = segmentation.find_speech_span(energy[clip][:, 0], min_frames=min_frames)
    return spans


def _extract_motion_features(context: TrainingContext) -> Node:
    """Returns the features that align a clip without audio."""
    return front_end.extract_hog(context) if context.crops else context.features


def _segment_uniformly(context: TrainingContext, lexicon: Lexicon, segments: Segments) -> Labels:
    """Returns flat-start labels, which divide each segment evenly among its words' states."""
    frame_counts = np.round(context.dataset.seconds * context.config.features.rate).astype(int)
    labels = [_NO_LABELS] * len(frame_counts)
    for clip, clip_segments in segments.items():
        _, (_, end) = clip_segments[-1]
        frame_count = max(frame_counts[clip], end)
        labels[clip] = segmentation.segment_uniformly(lexicon, clip_segments, frame_count)
    return labels


def _realign(
    context: TrainingContext, lexicon: Lexicon, labels: Labels, *, bootstrap: bool
) -> Labels:
    """Refines `labels` with an audio model, then with a video model for clips without audio.

    The video model also trains on the labels that the audio model produced.
    """
    has_audio, iteration_count = context.has_audio[context.clips], 6 if bootstrap else 3
    mostly_audio = has_audio.mean() > _HIGH_AUDIO_FRACTION
    audio_labels = [_NO_LABELS] * len(labels)
    if has_audio.any():
        audio_labels = _align_audio(context, lexicon, labels, iteration_count)
    if has_audio.all() or (bootstrap and mostly_audio):
        return audio_labels

    def prefer_audio(labels: Labels) -> Labels:
        pairs = zip(audio_labels, labels, strict=True)
        return [audio if len(audio) else other for audio, other in pairs]

    graphs = context.add_transcript_graphs(
        lexicon, pause_weight=_PAUSE_WEIGHT, min_state_count=_MIN_GRAPH_STATES
    )
    for _ in range(1 if mostly_audio else iteration_count):
        labels = _align_video(context, lexicon, graphs, prefer_audio(labels))
    return prefer_audio(labels)


def _align_audio(
    context: TrainingContext, lexicon: Lexicon, labels: Labels, iteration_count: int
) -> Labels:
    """Initialises an MFCC GMM-HMM from `labels`, runs EM, and returns its forced alignment."""
    graphs = context.add_transcript_graphs(lexicon, pause_weight=_PAUSE_WEIGHT)
    features = front_end.with_deltas(context, front_end.mfcc(context))
    targets = context.add_frames(labels, context.config.features.rate)
    model = context.fit(StateGaussians(state_count=lexicon.size), features, labels=targets)
    stage = Reestimation(passes=iteration_count)
    model = context.fit(stage, features, graphs=graphs, start=model.params)
    return context.collect(context.force_align(model, graphs))


def _align_video(
    context: TrainingContext, lexicon: Lexicon, graphs: Node, labels: Labels
) -> Labels:
    """Runs one iteration of Viterbi training of a matched filter, and returns the new labels."""
    deltas = context.fit(NormalizedDeltas(), _extract_motion_features(context))
    features = front_end.on_clock(context, deltas)
    targets = context.add_frames(labels, context.config.features.rate)
    stage = MatchedFilter(
        state_count=get_bucket_size(lexicon.size, _MIN_MODEL_STATES),
        silence_state_count=lexicon.silence_state_count,
    )
    model = context.fit(stage, features, labels=targets)
    return context.collect(context.force_align(model, graphs))

"""Decoding and forced alignment of clips with a model."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from dbm_jax import pipeline
from dbm_jax.batch import Stream
from dbm_jax.engine import executor
from dbm_jax.hmm import decoder, grammars, graphs, state_synthesis
from dbm_jax.hmm.decoder import Decoder
from dbm_jax.hmm.grammars import Arc, Grammar
from dbm_jax.hmm.graphs import Graph
from dbm_jax.hmm.hypotheses import Hypothesis
from dbm_jax.hmm.lexicon import SILENCE, Lexicon
from dbm_jax.pipeline import Clip, Node
from dbm_jax.recognition import confidence, inputs
from dbm_jax.recognition.confidence import ConfidenceFeatures, DecodeResult
from dbm_jax.recognition.model import Model
from dbm_jax.recognition.rejection import VideoStatistics

_NBEST_SIZE = 5
_MAX_BATCH_SIZE = 16
_MAX_BATCH_GRAPH_SIZE = 2**15
"""The maximum total number of states or arcs in the graphs of one batch."""
_MAX_SUBSET_RATIO = 1.25
"""`Stage.subset_scorer` is used if the ratio of graph states to model states is below this."""
_MIN_ALIGNMENT_STATE_COUNT = 512
"""Transcript graphs are padded to this size, so that most share one compiled program."""
_INCOMPLETE_SENTENCE_WEIGHT = -10.0
"""The log-weight of a sentence that the end of a stream truncates."""


class SearchResult(NamedTuple):
    """The output of the search for one utterance, before confidence features are computed.

    Attributes:
        hypotheses: The n-best list.
        competitors: For a phrase list, the n-best sentences of its words, listed or not.
        scores: State scores, `[T, S]`.
        rate: The frame rate of `scores`.
        video_statistics: Statistics of the crops, or None if the model has a non-video input.
    """

    hypotheses: list[Hypothesis]
    competitors: list[Hypothesis]
    scores: np.ndarray
    rate: float
    video_statistics: VideoStatistics | None


class Search:
    """The decoders of a model, each compiled on first use.

    Attributes:
        model: The model.
        scorer: The model's scorer, extended with the synthesized states of its OOV words.
        lexicon: The model's lexicon, extended with those words.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.scorer, self.lexicon = model, model.scorer, model.lexicon
        if model.oov_pronunciations:
            bonus = max(node.stage.oov_allowance for node in model.scorer.lineage)
            self.lexicon, params = state_synthesis.synthesize_states(
                model.lexicon, self.self_loop_probabilities, model.oov_pronunciations
            )
            stage = state_synthesis.SynthesizedStates(model.lexicon.silence_state_count, bonus)
            self.scorer = Node(stage, (model.scorer,), params)

    @property
    def self_loop_probabilities(self) -> np.ndarray:
        """The self-loop probability of each state of `lexicon`."""
        return self.scorer.params["loops"]

    @functools.cached_property
    def decoder(self) -> Decoder:
        """The decoder for one sentence of the model's grammar."""
        return Decoder(self.model.grammar, self.lexicon, self.self_loop_probabilities)

    @functools.cached_property
    def repeating_decoder(self) -> Decoder:
        """The decoder for any number of sentences, of which the last may be incomplete."""
        grammar = _make_repeating_grammar(self.model.grammar)
        return Decoder(grammar, self.lexicon, self.self_loop_probabilities)

    def decode_utterance(self, clip: Clip) -> DecodeResult:
        """Decodes one utterance and computes its confidence features. It rejects nothing."""
        return self.make_decode_result(self.run_search(clip))

    def run_search(self, clip: Clip, *, cache_features: bool = False) -> SearchResult:
        """Scores and searches one utterance.

        Args:
            clip: The input streams.
            cache_features: Whether to cache its features, for a later training on the same clip.
        """
        scores = executor.run_clip(self.scorer, clip, cache_features=cache_features)
        hypotheses = _drop_silent_paths(self.decoder.decode(scores, count=_NBEST_SIZE))
        return self._make_search_result(clip, scores, hypotheses)

    def make_decode_result(self, result: SearchResult, *, excluded_text: str = "") -> DecodeResult:
        """Computes the confidence features of the best hypothesis of `result`.

        Args:
            result: The output of `run_search`.
            excluded_text: A listed sentence to exclude, along with the states that only it uses.
                This simulates an utterance of a phrase that the model was not trained on.
        """
        hypotheses = [path for path in result.hypotheses if path.text != excluded_text]
        if not hypotheses:
            return DecodeResult(hypotheses, ConfidenceFeatures(), result.video_statistics)
        best, scores = hypotheses[0], result.scores
        if excluded_words := self._find_exclusive_words(excluded_text):
            excluded_states = self.lexicon.states(*excluded_words)
            is_excluded = np.isin(np.arange(self.lexicon.size), excluded_states)
            scores = np.where(is_excluded, np.median(scores, axis=1, keepdims=True), scores)
        competitors = [
            path for path in result.competitors if excluded_words.isdisjoint(path.text.split())
        ]
        # Synthesized states do not compete, or an OOV phrase would lower every other's confidence.
        states = np.union1d(np.arange(self.model.lexicon.size), best.states)
        features = confidence.compute_confidence_features(
            scores[:, states],
            result.rate,
            [best._replace(states=np.searchsorted(states, best.states)), *hypotheses[1:]],
            self.self_loop_probabilities[states],
            unlisted_margin=self._compute_unlisted_margin(best, competitors, excluded_text),
        )
        return DecodeResult(hypotheses, features, result.video_statistics)

    def force_align(self, scores: Stream, words: Sequence[str]) -> Hypothesis | None:
        """Returns the best path through `words`, or None if one clip's `scores` are too short."""
        graph = self._compile_transcripts([words])
        graph = graphs.pad_graph(graph, min_state_count=_MIN_ALIGNMENT_STATE_COUNT)
        return _find_best_paths(graph, self.lexicon, decoder.gather_graph_scores(graph, scores))[0]

    def align_utterance(self, clip: Clip, words: Sequence[str]) -> tuple[Hypothesis, float] | None:
        """Returns the forced alignment of `words` and its confidence, or None if none exists."""
        scores = executor.run_clip(self.scorer, clip)
        if (path := self.force_align(scores, words)) is None:
            return None
        result = self._make_search_result(clip, scores, [path])
        calibration, statistics = self.model.calibration, result.video_statistics
        if statistics and statistics.motion < calibration.min_motion:
            return path, 0.0

        def compute_score_gap(hypothesis: Hypothesis) -> float:
            return confidence.compute_confidence_features(
                result.scores, result.rate, [hypothesis], self.self_loop_probabilities
            ).score_gap

        decoded = _drop_silent_paths(self.decoder.decode(scores))
        decoded_gap = compute_score_gap(decoded[0]) if decoded else math.inf
        estimates = [confidence.compute_alignment_confidence(compute_score_gap(path), decoded_gap)]
        if calibration.is_calibrated:
            estimates += calibration.compute_confidences(self.make_decode_result(result))
        return path, min(estimates)

    def decode_batch(
        self, clips: Sequence[Clip], transcripts: Sequence[Sequence[str]] | None = None
    ) -> list[Hypothesis | None]:
        """Returns each clip's best path through the grammar, or through its entry of `transcripts`.

        The path is None for a clip that is too short.
        """
        graph = (
            self.decoder.graph if transcripts is None else self._compile_transcripts(transcripts)
        )
        if graph is None:  # A large grammar is pruned separately for each clip.
            results = (self.decoder.decode(executor.run_clip(self.scorer, clip)) for clip in clips)
            return [paths[0] if paths else None for paths in results]
        return decode_best_paths(self.scorer, self.lexicon, graph, clips)

    def _compile_transcripts(self, transcripts: Sequence[Sequence[str]]) -> Graph:
        stacked = graphs.compile_transcript_graphs(transcripts, self.lexicon)
        return stacked.with_loops(self.self_loop_probabilities)

    def _make_search_result(
        self, clip: Clip, scores: Stream, hypotheses: list[Hypothesis]
    ) -> SearchResult:
        competitor_decoder = self._competitor_decoder
        is_video_only = inputs.is_video_only(self.scorer)
        return SearchResult(
            hypotheses,
            competitor_decoder.decode(scores, count=_NBEST_SIZE) if competitor_decoder else [],
            pipeline.unpad_clips(scores)[0],
            scores.rate,
            VideoStatistics.from_clip(clip, self.model.roi.fps) if is_video_only else None,
        )

    def _find_exclusive_words(self, sentence: str) -> set[str]:
        """Returns the words of `sentence` that occur in no other listed phrase."""
        others = (other.split() for other in self.model.phrases if other != sentence)
        return set(sentence.split()).difference(*others) if sentence else set()

    def _compute_unlisted_margin(
        self, best: Hypothesis, competitors: Sequence[Hypothesis], excluded_text: str
    ) -> float:
        """Returns the margin of `best` over the first unlisted competitor, or else the last one."""
        unlisted = (
            path
            for path in competitors
            if path.text == excluded_text or not self.model.grammar.accepts(path.text.split())
        )
        return best.score - next(unlisted, [best, *competitors][-1]).score

    @functools.cached_property
    def _competitor_decoder(self) -> Decoder | None:
        grammar = self.model.grammar
        relaxed = grammars.make_competitor_grammar(grammar) if grammar.kind == "sentences" else None
        return relaxed and Decoder(relaxed, self.lexicon, self.self_loop_probabilities)


def decode_best_paths(
    scorer: Node, lexicon: Lexicon, graph: Graph, clips: Sequence[Clip]
) -> list[Hypothesis | None]:
    """Scores clips and runs the Viterbi search on them, in batches.

    Args:
        scorer: Maps a clip to the scores of the states of `lexicon`.
        lexicon: The lexicon from which `graph` was compiled.
        graph: A graph with self-loops, or a stack with one graph for each clip.
        clips: The input streams of each utterance.

    Returns:
        Each clip's best path, or None if the clip is too short for any.
    """
    is_small = graph.emits.shape[-1] < _MAX_SUBSET_RATIO * lexicon.size
    score_subset = scorer.stage.subset_scorer if is_small else None

    def search_batch(indices: list[int], output: Stream) -> list[Hypothesis | None]:
        is_shared = graph.emits.ndim == 1
        batch_graph = graph if is_shared else jax.tree.map(lambda leaf: leaf[indices], graph)
        if score_subset:
            scores = score_subset(scorer.params, batch_graph.emits, output)
        else:
            scores = decoder.gather_graph_scores(batch_graph, output)
        return _find_best_paths(batch_graph, lexicon, scores)

    graph_size = max(leaf.shape[-1] for leaf in jax.tree.leaves(graph))
    bucket_size = graphs.get_bucket_size(len(clips), 1)
    batch_size = max(min(_MAX_BATCH_SIZE, bucket_size, _MAX_BATCH_GRAPH_SIZE // graph_size), 1)
    node = scorer.inputs[0] if score_subset else scorer
    return executor.map_clips(node, clips, search_batch, batch_size=batch_size)


def _find_best_paths(graph: Graph, lexicon: Lexicon, scores: Stream) -> list[Hypothesis | None]:
    return [paths[0] if paths else None for paths in decoder.decode_batch(graph, lexicon, scores)]


def _make_repeating_grammar(grammar: Grammar) -> Grammar:
    restart_arcs = [Arc(node, SILENCE, 0, weight) for node, weight in grammar.finals]
    finals = dict.fromkeys(range(1, grammar.node_count), _INCOMPLETE_SENTENCE_WEIGHT)
    finals |= dict(grammar.finals) | {0: 0.0}
    return Grammar(grammar.kind, [*grammar.arcs, *restart_arcs], list(finals.items()))


def _drop_silent_paths(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Drops an all-silence path, which a unigram grammar stored by version 0.2.0 accepts."""
    return [hypothesis for hypothesis in hypotheses if hypothesis.words]

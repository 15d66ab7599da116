"""Builds the decoding grammar from transcripts, and tunes its weights on held-out clips."""

import collections
import itertools
from collections.abc import Callable, Collection, Sequence

import numpy as np
from ml_collections import ConfigDict

from dbm_jax import parallel, pipeline, storage
from dbm_jax.batch import Stream
from dbm_jax.corpora import arpa
from dbm_jax.errors import InputError
from dbm_jax.evaluation import scoring
from dbm_jax.hmm import grammars, graphs, ngrams, pruning
from dbm_jax.hmm.decoder import Decoder
from dbm_jax.hmm.grammars import Grammar, Sentence
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.pipeline import Node, Source
from dbm_jax.recognition import decoding

MAX_WORDS = 10_000
"""The largest vocabulary that a grammar may have."""

_LM_WEIGHTS = 1.0, 3.0, 6.0, 12.0, 24.0
_INSERTION_PENALTIES = -10.0, 0.0, 5.0, 10.0, 20.0, 35.0, 60.0, 100.0, 160.0
_PRUNING_WEIGHTS = {"weight": 6.0, "penalty": 10.0}
"""A large grammar is pruned once per clip with these weights, for the whole grid search."""


def resolve_grammar_kind(
    settings: ConfigDict, transcripts: Sequence[Sentence], is_phrase_list: bool
) -> str:
    """Returns `settings.kind`, with "auto" resolved to "sentences" or "bigram".

    It is "sentences" for a phrase list, or if most transcripts are repeated or are one word long.

    Raises:
        InputError: If `settings.arpa` is set and `settings.kind` is not "auto" or "bigram".
    """
    if settings.arpa:
        if settings.kind not in ("auto", "bigram"):
            raise InputError(f"grammar.arpa needs grammar.kind=bigram, got {settings.kind}")
        return "bigram"
    if settings.kind != "auto":
        return settings.kind
    counts = collections.Counter(map(tuple, transcripts))
    repeated = sum(count for words, count in counts.items() if count > 1 or len(words) == 1)
    return "sentences" if is_phrase_list or repeated > len(transcripts) / 2 else "bigram"


def build_grammar(
    settings: ConfigDict, transcripts: Sequence[Sentence], *, is_phrase_list: bool = False
) -> Grammar:
    """Returns the configured grammar. Its slots or ARPA file may have out-of-vocabulary words.

    Args:
        settings: The config's `grammar` section.
        transcripts: The words of each training clip.
        is_phrase_list: Whether the transcripts are a closed list, as in a directory per phrase.

    Raises:
        InputError: If there are over `MAX_WORDS` words, or a transcript does not fit the slots.
    """
    words = set(itertools.chain(*transcripts))
    check_vocabulary_size(words, "the transcripts")
    match resolve_grammar_kind(settings, transcripts, is_phrase_list):
        case "sentences":
            return grammars.sentences(transcripts)
        case "loop":
            return grammars.loop(words)
        case "bigram" if settings.arpa:
            grammar = ngrams.build_grammar(arpa.read(storage.expand_path(settings.arpa)))
            check_vocabulary_size(grammar.words, settings.arpa)
            return grammar
        case "bigram":
            return ngrams.build_grammar(ngrams.estimate_bigrams(transcripts))
    for sentence in transcripts:
        pairs = itertools.zip_longest(sentence, settings.slots, fillvalue=())
        if not all(word in slot for word, slot in pairs):
            raise InputError(f"the transcript {' '.join(sentence)!r} does not fit grammar.slots")
    return grammars.slots(settings.slots)


def check_vocabulary_size(words: Collection[str], source: object) -> None:
    """Raises an `InputError` that names `source` if there are more than `MAX_WORDS` words."""
    if len(words) > MAX_WORDS:
        raise InputError(f"{source}: {len(words)} different words, and the limit is {MAX_WORDS}")


def tune_grammar(
    grammar: Grammar,
    lexicon: Lexicon,
    self_loops: np.ndarray,
    scores: Sequence[Stream],
    references: Sequence[str],
) -> Grammar:
    """Returns `grammar` with the language model weight and insertion penalty of lowest WER.

    Each grid point's WER is averaged with its neighbours', since a small set gives many ties.

    Args:
        grammar: The grammar with unscaled weights.
        lexicon: The states of each word.
        self_loops: The self-loop probability of each state.
        scores: The state scores of each held-out clip.
        references: The transcript of each held-out clip.
    """
    from scipy import ndimage

    decode_all = _make_decode_function(grammar, lexicon, self_loops, scores)
    lm_weights = _LM_WEIGHTS if grammar.kind == "bigram" else (1.0,)
    grid = [{"weight": w, "penalty": p} for w in lm_weights for p in _INSERTION_PENALTIES]
    wers = [
        scoring.score(references, decode_all(weights)).wer
        for weights in parallel.track_progress(grid, "Tuning", len(grid))
    ]
    table = np.reshape(wers, (len(lm_weights), -1))
    smoothed = table + ndimage.uniform_filter(table, 3, mode="nearest")
    return grammar.scale_weights(**grid[smoothed.argmin()])


def _make_decode_function(
    grammar: Grammar, lexicon: Lexicon, self_loops: np.ndarray, scores: Sequence[Stream]
) -> Callable[[dict[str, float]], list[str]]:
    """Returns a function from the arguments of `Grammar.scale_weights` to each clip's best text."""

    def decode_in_batches(weights: dict[str, float]) -> list[str]:
        graph = graphs.compile_graph(grammar.scale_weights(**weights), lexicon)
        paths = decoding.decode_best_paths(source, lexicon, graph.with_loops(self_loops), clips)
        return [path.text if path else "" for path in paths]

    def decode_pruned(weights: dict[str, float]) -> list[str]:
        decoders = (
            Decoder(pruned.scale_weights(**weights), lexicon, self_loops, exact=True)
            for pruned in pruned_grammars
        )
        results = map(Decoder.decode, decoders, scores, strict=True)
        return ["".join(path.text for path in paths) for paths in results]

    if pruning.should_prune(grammar):
        pruner = pruning.VocabularyPruner(grammar, lexicon, self_loops, **_PRUNING_WEIGHTS)
        pruned_grammars = list(map(pruner.prune, scores))
        return decode_pruned
    source = Node(Source("scores", scores[0].rate))
    clips = [{"scores": pipeline.unpad_clips(stream)[0]} for stream in scores]
    return decode_in_batches

"""Word, character and sentence error rates, with and without rejection."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dbm_jax.errors import InputError
from dbm_jax.evaluation import edits, intervals
from dbm_jax.evaluation.edits import WordPair
from dbm_jax.evaluation.intervals import Counts
from dbm_jax.media.files import natural_sort_key

MAX_RANK = 5
"""The largest k of the top-k accuracy."""
UNREADABLE = "unreadable"
"""The `reason` of a prediction whose clip could not be opened."""


class Prediction(NamedTuple):
    """A recognizer's output for one clip, in normalised words.

    Attributes:
        text: The accepted hypothesis, which is empty if the clip was rejected.
        nbest: The hypotheses before rejection, best first.
        reason: The rejection reason or `UNREADABLE`, if `text` is empty.
    """

    text: str
    nbest: Sequence[str] = ()
    reason: str = ""

    @property
    def candidates(self) -> Sequence[str]:
        """`nbest`, or else `text`. Empty for a bare "", whose forced hypothesis is unknown."""
        return self.nbest or ([self.text] if self.text.strip() or self.reason else [])


@dataclasses.dataclass(frozen=True)
class Score:
    """Error counts and rates of a set of sentences. Every rate is in percent.

    Attributes:
        words: N, the number of reference words.
        interval: The 95% bootstrap interval of `wer`. It does not cover other training seeds.
        confusions: The count of each aligned (reference, hypothesis) word pair, correct ones
            included. The hypothesis is "" in a deletion, and the reference in an insertion.
        by_speaker: The score of each named speaker.
        training_takes: The number of scored clips that the model was trained on.
        unknown_words: The out-of-vocabulary words of the references.
        rejected: The number of decoded clips with an empty hypothesis. Their words are deletions.
        unreadable: The number of clips that could not be opened. Their words are deletions too.
        cer: The character error rate. The space between two words is a character.
        forced_wer: The WER of the best hypotheses before rejection, or None if any is unknown.
        top_k_accuracy: At index k - 1, the percentage of references that are among the first k
            hypotheses before rejection. It is empty if `forced_wer` is None.
        interval_unit: What `interval` resamples: "sentence" or "speaker".
        by_column: For each manifest column, the score of the clips with each of its values.
    """

    sentences: int
    correct_sentences: int
    words: int
    substitutions: int
    deletions: int
    insertions: int
    interval: tuple[float, float]
    confusions: Mapping[WordPair, int]
    by_speaker: Mapping[str, Score] = dataclasses.field(default_factory=dict)
    training_takes: int = 0
    unknown_words: tuple[str, ...] = ()
    rejected: int = 0
    unreadable: int = 0
    cer: float | None = None
    forced_wer: float | None = None
    top_k_accuracy: tuple[float, ...] = ()
    interval_unit: str = "sentence"
    by_column: Mapping[str, Mapping[str, Score]] = dataclasses.field(default_factory=dict)

    @property
    def wer(self) -> float:
        """The word error rate, (S + D + I) / N."""
        return 100 * (self.substitutions + self.deletions + self.insertions) / self.words

    @property
    def word_accuracy(self) -> float:
        """The word accuracy, (N - S - D - I) / N, which is HTK's "Acc"."""
        return 100 - self.wer

    @property
    def word_correctness(self) -> float:
        """The word correctness, (N - S - D) / N, which is HTK's "%Corr". It ignores insertions."""
        return 100 * (self.words - self.substitutions - self.deletions) / self.words

    @property
    def sentence_accuracy(self) -> float:
        """The percentage of sentences with no word error."""
        return 100 * self.correct_sentences / self.sentences

    @property
    def forced_word_accuracy(self) -> float | None:
        """The word accuracy of the best hypotheses before rejection."""
        return None if self.forced_wer is None else 100 - self.forced_wer

    @property
    def forced_sentence_accuracy(self) -> float | None:
        """The sentence accuracy of the best hypotheses before rejection."""
        return self.get_top_k_accuracy(1)

    def get_top_k_accuracy(self, k: int) -> float | None:
        """Returns the top-`k` sentence accuracy for `k` from 1 to `MAX_RANK`, if it is known."""
        return self.top_k_accuracy[k - 1] if self.top_k_accuracy else None

    def get_most_common_errors(self, count: int = 10) -> list[tuple[str, str, int]]:
        """Returns the `count` most frequent errors, each as (reference, hypothesis, frequency)."""
        errors = [(*pair, n) for pair, n in self.confusions.items() if pair[0] != pair[1]]
        return sorted(errors, key=lambda error: (-error[2], error))[:count]

    def summary(self) -> dict[str, Any]:
        """Returns the counts and rates as a JSON-serialisable dict, without `confusions`."""
        fields = (
            *("wer", "cer", "word_accuracy", "word_correctness", "sentence_accuracy", "rejected"),
            *("forced_wer", "forced_word_accuracy", "forced_sentence_accuracy"),
            *("substitutions", "deletions", "insertions", "words", "sentences", "interval_unit"),
        )
        summary = {name: getattr(self, name) for name in fields}
        summary["interval"] = list(self.interval)
        summary["top_k_accuracy"] = {str(k): x for k, x in enumerate(self.top_k_accuracy, 1)}
        optional_fields = {
            "unreadable": self.unreadable,
            "training_takes": self.training_takes,
            "unknown_words": list(self.unknown_words),
            "by_speaker": {name: s.summary() for name, s in self.by_speaker.items()},
            "by_column": {
                column: {value: s.summary() for value, s in groups.items()}
                for column, groups in self.by_column.items()
            },
        }
        return summary | {name: value for name, value in optional_fields.items() if value}


class Difference(NamedTuple):
    """One WER minus another, in points, with its 95% interval."""

    difference: float
    low: float
    high: float


class _ScoredSentence(NamedTuple):
    """One clip's counts. `rank` is the reference's index among the hypotheses, or `MAX_RANK`."""

    prediction: Prediction
    speaker: str
    alignment: list[WordPair]
    errors: int
    words: int
    character_errors: int
    characters: int
    forced_errors: int | None
    rank: int


def score(
    references: Sequence[str],
    hypotheses: Sequence[str | Prediction],
    *,
    speakers: Sequence[str] | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
) -> Score:
    """Scores normalised sentences by minimum edit distance.

    >>> score(["set blue now"], ["set red now please"]).wer
    66.66666666666667

    Args:
        references: Each clip's normalised transcript.
        hypotheses: Each clip's text, or its `Prediction`, which also gives the forced figures.
        speakers: Each clip's speaker, for `Score.by_speaker` and for the interval.
        columns: For each column of `Score.by_column`, each clip's value. "" is in no group.

    Raises:
        InputError: There are no references, or one has no words.
    """
    _check_references(references, hypotheses)
    predictions = [Prediction(h) if isinstance(h, str) else h for h in hypotheses]
    speakers = [""] * len(references) if speakers is None else speakers
    sentences = list(map(_score_sentence, references, predictions, speakers, strict=True))

    def score_groups(values: Sequence[str]) -> dict[str, Score]:
        groups = collections.defaultdict(list)
        for value, sentence in zip(values, sentences, strict=True):
            groups[value].append(sentence)
        names = sorted(filter(None, groups), key=natural_sort_key)
        return {name: _sum_sentences(groups[name]) for name in names}

    return dataclasses.replace(
        _sum_sentences(sentences),
        by_speaker=score_groups(speakers),
        by_column={column: score_groups(values) for column, values in (columns or {}).items()},
    )


def paired_difference(
    references: Sequence[str], a: Sequence[str], b: Sequence[str], *, speakers: Sequence[str] = ()
) -> Difference:
    """Returns WER(a) - WER(b) and its 95% interval, from resamples that keep `a` and `b` paired.

    Args:
        references: Each clip's normalised transcript.
        a: System A's hypothesis for each clip.
        b: System B's hypothesis for each clip.
        speakers: Each clip's speaker. With three or more, the interval resamples speakers.
    """
    errors_a, words = count_errors(references, a)
    differences = errors_a - count_errors(references, b)[0]
    difference = float(100 * differences.sum() / words.sum())
    return Difference(difference, *intervals.estimate_interval(differences, words, speakers))


def count_errors(references: Sequence[str], hypotheses: Sequence[str]) -> tuple[Counts, Counts]:
    """Returns the number of word errors and of reference words in each sentence."""
    _check_references(references, hypotheses)
    words = [reference.split() for reference in references]
    errors = [edits.count_edits(w, text.split()) for w, text in zip(words, hypotheses, strict=True)]
    return np.array(errors), np.array(list(map(len, words)))


def _check_references(references: Sequence[str], hypotheses: Sequence[object]) -> None:
    if len(references) != len(hypotheses):
        raise ValueError(f"expected {len(references)} hypotheses, got {len(hypotheses)}")
    if not len(references) or not all(map(str.split, references)):
        raise InputError("nothing to score: every test clip needs a transcript with words in it")


def _score_sentence(reference: str, prediction: Prediction, speaker: str) -> _ScoredSentence:
    expected, actual = reference.split(), prediction.text.split()
    candidates = [text.split() for text in prediction.candidates]
    alignment = edits.align_words(expected, actual)
    return _ScoredSentence(
        prediction,
        speaker,
        alignment,
        errors=sum(a != b for a, b in alignment),
        words=len(expected),
        character_errors=edits.count_edits(" ".join(expected), " ".join(actual)),
        characters=len(" ".join(expected)),
        forced_errors=edits.count_edits(expected, candidates[0]) if candidates else None,
        rank=candidates.index(expected) if expected in candidates else MAX_RANK,
    )


def _sum_sentences(sentences: Sequence[_ScoredSentence]) -> Score:
    errors, words = np.array([(s.errors, s.words) for s in sentences]).T
    speakers, word_count = [s.speaker for s in sentences], int(words.sum())
    confusions = collections.Counter(pair for s in sentences for pair in s.alignment)
    deletions = sum(n for (_, hypothesis), n in confusions.items() if not hypothesis)
    insertions = sum(n for (reference, _), n in confusions.items() if not reference)
    unreadable = sum(s.prediction.reason == UNREADABLE for s in sentences)
    low, high = intervals.estimate_interval(errors, words, speakers)
    result = Score(
        sentences=len(sentences),
        correct_sentences=int((errors == 0).sum()),
        words=word_count,
        substitutions=int(errors.sum()) - deletions - insertions,
        deletions=deletions,
        insertions=insertions,
        interval=(max(low, 0.0), high),
        interval_unit=intervals.select_unit(speakers),
        confusions=dict(confusions),
        rejected=sum(not s.prediction.text.strip() for s in sentences) - unreadable,
        unreadable=unreadable,
        cer=100 * sum(s.character_errors for s in sentences) / sum(s.characters for s in sentences),
    )
    forced_errors = [s.forced_errors for s in sentences if s.forced_errors is not None]
    if len(forced_errors) < len(sentences):
        return result
    hits = (sum(s.rank <= rank for s in sentences) for rank in range(MAX_RANK))
    return dataclasses.replace(
        result,
        forced_wer=100 * sum(forced_errors) / word_count,
        top_k_accuracy=tuple(100 * count / len(sentences) for count in hits),
    )

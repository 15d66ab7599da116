"""Bootstrap confidence intervals of error rates, over sentences or over speakers."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

MIN_SPEAKERS = 3
"""With fewer speakers, the variance between them cannot usefully be estimated."""

_RESAMPLE_COUNT = 2000
_UPPER_QUANTILE = 0.975

type Counts = Int[np.ndarray, " N"]


def select_unit(speakers: Sequence[str]) -> str:
    """Returns "speaker" or "sentence": what to resample, given each sentence's speaker."""
    return "speaker" if len(set(speakers) - {""}) >= MIN_SPEAKERS else "sentence"


def sum_by_key(counts: Counts, keys: Sequence[str]) -> Int[np.ndarray, " G"]:
    """Returns the sum of `counts` for each distinct key, in the keys' sorted order."""
    return np.bincount(np.unique(keys, return_inverse=True)[1], counts).astype(int)


def estimate_interval(
    errors: Counts, words: Counts, speakers: Sequence[str] = ()
) -> tuple[float, float]:
    """Estimates the 95% interval of `100 * errors.sum() / words.sum()`.

    This is the percentile bootstrap of Bisani and Ney (2004). With `MIN_SPEAKERS` or more it
    resamples speakers. That is too narrow for a small number G of them, so it is widened about the
    estimate by `sqrt(G / (G - 1)) * t(G - 1) / z` (after Hesterberg 2015), and extended to contain
    the interval over sentences.

    Args:
        errors: Each sentence's error count, or the difference between two systems' counts.
        words: Each sentence's reference length.
        speakers: Each sentence's speaker. Sentences with "" form one cluster.
    """
    by_sentence = _bootstrap_rate(errors, words)
    if select_unit(speakers) == "sentence":
        return float(by_sentence[0]), float(by_sentence[1])
    from scipy import special

    errors, words = sum_by_key(errors, speakers), sum_by_key(words, speakers)
    count, rate = len(words), 100 * errors.sum() / words.sum()
    max_rate = 100 * np.max(np.abs(errors) / words, initial=1)
    scale = special.stdtrit(count - 1, _UPPER_QUANTILE) / special.ndtri(_UPPER_QUANTILE)
    deviations = _bootstrap_rate(errors, words) - rate
    low, high = rate + scale * np.sqrt(count / (count - 1)) * deviations
    low, high = np.clip([low, high], -max_rate, max_rate)
    return float(min(low, by_sentence[0])), float(max(high, by_sentence[1]))


def _bootstrap_rate(errors: Counts, words: Counts) -> np.ndarray:
    """Returns the central 95% of the error rate over resampled units.

    Units with equal counts are interchangeable, so a resample is one multinomial draw over the
    distinct pairs of counts. Its cost and result do not depend on the order of the units.
    """
    pairs, frequencies = np.unique(np.stack([errors, words], axis=1), axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(words), frequencies / len(words), _RESAMPLE_COUNT)
    resampled_errors, resampled_words = (draws @ pairs).T
    return np.percentile(100 * resampled_errors / resampled_words, [2.5, 97.5])

"""Cross-day accuracy of `best` on the names corpus, with one component removed at a time.

    python -m benchmarks.accuracy.ablation NAMES [--seeds=3]

Each seed draws the five training recordings of each name.
"""

import contextlib
import functools
from unittest import mock

import numpy as np

import dbm_jax
from benchmarks import common, datasets
from dbm_jax.features.temporal import RemoveMean
from dbm_jax.fitting import front_end
from dbm_jax.hmm.matched_filter import MatchedFilter
from dbm_jax.systems import best, parts, registry

_NO_STABILIZATION = "No stabilization"


def extract_centered_hog(context):
    return context.fit(RemoveMean(), front_end.extract_hog(context))


def fit_matched_filter(
    context, *, use_encoder=True, extract_hog=front_end.extract_hog_deltas, **settings
):
    """The recipe of `best` for few recordings, with optional features and stage settings."""
    features = best.load_encoder_features(context) if use_encoder else []
    if extract_hog:
        features = [*features, extract_hog(context)]
    stage = MatchedFilter(
        state_count=context.lexicon.size,
        silence_state_count=context.lexicon.silence_state_count,
        **settings,
    )
    return context.fit(stage, parts.on_clock(context, *features), labels=context.labels)


_RECIPES = {
    "Everything": best.best,
    _NO_STABILIZATION: best.best,
    "No encoder": functools.partial(fit_matched_filter, use_encoder=False),
    "No HOG": functools.partial(fit_matched_filter, extract_hog=None),
    "Mean-normalized HOG in place of its deltas": functools.partial(
        fit_matched_filter, extract_hog=extract_centered_hog
    ),
    "No floor under silence": functools.partial(fit_matched_filter, background=0.0),
    "No covariance": functools.partial(fit_matched_filter, shrinkage=1e9),
}


def compute_accuracy(system, train_phrases, test_phrases, seed):
    """Returns the percentage of `test_phrases`' recordings that are correct with no rejection."""
    rng = np.random.default_rng(seed)
    train = [
        utterances[index]
        for utterances in train_phrases
        for index in rng.permutation(len(utterances))[: datasets.ENROLLMENT_COUNT]
    ]
    recognizer = dbm_jax.train(datasets.make_phrase_corpus(train), system=system)
    test = datasets.slice_phrases(test_phrases)
    hypotheses = [
        recognizer.search.decode_utterance({"video": video}).text
        for video in datasets.load_mouth_crops(test)
    ]
    return 100 * np.mean([text == u.text for text, u in zip(hypotheses, test, strict=True)])


def main():
    flags = common.parse_flags(__doc__, "names", seeds=3)
    days = [datasets.read_phrases(flags.names / f"day{day}") for day in (1, 2)]
    registry.SYSTEMS.update(_RECIPES)
    no_stabilization = mock.patch.object(
        front_end, "stabilize_crops", lambda context: context.video
    )
    for name in _RECIPES:
        with no_stabilization if name == _NO_STABILIZATION else contextlib.nullcontext():
            scores = [
                np.mean([compute_accuracy(name, *pair, seed) for pair in (days, days[::-1])])
                for seed in range(flags.seeds)
            ]
        score_range = f"{min(scores):.1f} to {max(scores):.1f}"
        print(f"{name}: {np.mean(scores):.1f}% ({score_range})", flush=True)


if __name__ == "__main__":
    main()

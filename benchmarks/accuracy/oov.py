"""Recognition of out-of-vocabulary (OOV) words, whose states are synthesized from their phones.

    python -m benchmarks.accuracy.oov GRID MIRACL [--only=grid,miracl] [--effort=0.5]

On GRID, each of five folds excludes every training clip with one of two digits, and four of them
also exclude a color. The excluded clips and the test clips are decoded. On MIRACL, a model of a
speaker's ten phrases is given the speaker's ten words as typed phrases.
"""

import numpy as np

import dbm_jax
from benchmarks import common, datasets
from benchmarks.accuracy.phrases import MetricLog, train_on_phrases
from benchmarks.datasets import ENROLLMENT_COUNT, slice_phrases
from dbm_jax.corpora import grid

_COLORS, _DIGITS = grid.SLOTS[1], grid.SLOTS[4]
_FOLD_COUNT = 5


def evaluate_grid(root, effort):
    corpus, fold = datasets.read_grid(root)
    for index in range(_FOLD_COUNT):
        oov_words = {*_DIGITS[index::_FOLD_COUNT], *_COLORS[index : index + 1]}
        train = [u for u in fold.train if oov_words.isdisjoint(u.words)]
        test = [*fold.test, *(u for u in fold.train if u not in train)]
        train_corpus = datasets.replace_utterances(corpus, train)
        recognizer = dbm_jax.train(train_corpus, config="grid", settings={"best.effort": effort})
        clips = ({"video": datasets.load_crops(recognizer, u)} for u in test)
        hypotheses = [recognizer.read(clip).normalised.split() for clip in clips]
        for word in sorted(oov_words):
            in_reference = np.array([word in u.words for u in test])
            in_hypothesis = np.array([word in words for words in hypotheses])
            print(
                f"{word}: recognized in {in_hypothesis[in_reference].mean():.0%} of its "
                f"{in_reference.sum()} clips, and in {in_hypothesis[~in_reference].mean():.1%} "
                f"of the others (trained on {len(train)})",
                flush=True,
            )


def evaluate_miracl(root):
    log = MetricLog()
    for index, directory in enumerate(sorted(root.iterdir())):
        phrases, words = (datasets.read_phrases(directory / part) for part in ("phrases", "words"))
        test, oov_test = slice_phrases(phrases, ENROLLMENT_COUNT), slice_phrases(words)
        baseline = train_on_phrases(phrases)
        oov_texts = [utterances[0].text for utterances in words]
        extended = baseline.with_phrases([*baseline.phrases.values(), *oov_texts])
        is_held_out = index % 2 == 1
        held_out = {*test, *oov_test} if is_held_out else set()
        log.score_positives("Recorded phrases, alone", baseline, test, held_out)
        log.score_positives("Recorded phrases, beside typed ones", extended, test, held_out)
        log.score_positives("Typed phrases", extended, oov_test, held_out)
        for utterance, video in zip(oov_test, datasets.load_mouth_crops(oov_test), strict=True):
            result = extended.recognize_utterance({"video": video})
            n_best = [hypothesis.text for hypothesis in (result, *result.alternatives[:3])]
            metric = "correct or among the alternatives"
            log.add_trial("Typed phrases", metric, utterance.text in n_best, is_held_out)
        log.score_non_speech("Non-speech", extended, test[::ENROLLMENT_COUNT], is_held_out)
    log.print_means()


def main():
    flags = common.parse_flags(__doc__, "grid", "miracl", only="grid,miracl", effort=0.5)
    selected = common.select_names(flags.only, ("grid", "miracl"))
    if "miracl" in selected:
        evaluate_miracl(flags.miracl)
    if "grid" in selected:
        evaluate_grid(flags.grid, flags.effort)


if __name__ == "__main__":
    main()

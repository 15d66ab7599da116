"""Accuracy on a speaker's own phrases with default settings, and false accepts of other input.

    python -m benchmarks.accuracy.phrases NAMES MIRACL [--only=names,miracl] [--seed=0]

Settings were tuned on every other name and every other speaker. Each line gives the figure for all
trials, and then in brackets for the half that was held out from tuning.
"""

import collections

import numpy as np

import dbm_jax
from benchmarks import common, non_speech
from benchmarks.datasets import (
    ENROLLMENT_COUNT,
    load_mouth_crops,
    make_phrase_corpus,
    read_phrases,
    slice_phrases,
)


class MetricLog:
    """Accumulates the metrics of trials by condition, and whether each trial was held out."""

    def __init__(self):
        self._trials = collections.defaultdict(list)

    def add_trial(self, condition, metric, value, is_held_out):
        self._trials[condition, metric].append((value, is_held_out))

    def score_positives(self, condition, recognizer, utterances, held_out):
        """Recognizes `utterances`, of which those in the set `held_out` did not affect tuning."""
        for utterance, video in zip(utterances, load_mouth_crops(utterances), strict=True):
            hypothesis = recognizer.recognize_utterance({"video": video})
            is_accepted = bool(hypothesis.text)
            if not is_accepted:
                hypothesis = recognizer.recognize_utterance({"video": video}, reject=False)
            is_correct = hypothesis.normalised == utterance.text
            metrics = {
                "correct with --guess": is_correct,
                "correct": is_correct and is_accepted,
                "incorrect": not is_correct and is_accepted,
                "mean confidence with --guess": hypothesis.confidence,
            }
            for metric, value in metrics.items():
                self.add_trial(condition, metric, value, utterance in held_out)

    def score_negatives(self, condition, recognizer, videos, is_held_out=False):
        """Recognizes `videos` that should be rejected, and returns the false accept rate."""
        accepts = [bool(recognizer.recognize_utterance({"video": video}).text) for video in videos]
        for is_accepted in accepts:
            self.add_trial(condition, "accepted", is_accepted, is_held_out)
        return np.mean(accepts)

    def score_non_speech(self, prefix, recognizer, utterances, is_held_out=False):
        """Scores every type of synthetic non-speech that is generated from `utterances`."""
        for name, generate in non_speech.GENERATORS.items():
            videos = map(generate, load_mouth_crops(utterances))
            self.score_negatives(f"{prefix}, {name}", recognizer, videos, is_held_out)

    def print_means(self):
        for (condition, metric), trials in self._trials.items():
            values, mask = np.array(trials, float).T
            held_out = f" ({values[mask > 0].mean():.1%})" if mask.any() else ""
            print(f"{condition}: {metric} {values.mean():.1%}{held_out} of {len(values)}")


def train_on_phrases(phrases, recording_count=ENROLLMENT_COUNT, settings=None):
    """Trains the default system on the first `recording_count` recordings of each phrase."""
    corpus = make_phrase_corpus(slice_phrases(phrases, stop=recording_count))
    return dbm_jax.train(corpus, settings=settings)


def evaluate_names(root, impostors, settings, log):
    """Trains on each day, and tests on the same day, on the other, and after adaptation to it."""
    days = {day: read_phrases(root / f"day{day}") for day in (1, 2)}
    held_out_texts = {utterances[0].text for utterances in days[1][1::2]}
    held_out = {u for u in slice_phrases(days[1] + days[2]) if u.text in held_out_texts}
    for day, other_day in ((1, 2), (2, 1)):
        recognizer, duration = common.time_call(
            train_on_phrases, days[day], ENROLLMENT_COUNT, settings
        )
        print(f"Day {day}, trained in {duration.wall:.0f} s. {recognizer.assessment}")
        test, other_phrases = slice_phrases(days[day], ENROLLMENT_COUNT), days[other_day]
        log.score_positives("names, same day", recognizer, test, held_out)
        condition = f"names, day {day} to {other_day}"
        log.score_positives(condition, recognizer, slice_phrases(other_phrases), held_out)
        adaptation_corpus = make_phrase_corpus(slice_phrases(other_phrases, stop=1))
        adapted = dbm_jax.adapt(recognizer, adaptation_corpus)
        log.score_positives("names, adapted", adapted, slice_phrases(other_phrases, 1), held_out)
        log.score_negatives("names, other speakers", recognizer, load_mouth_crops(impostors))
        log.score_non_speech("names", recognizer, test[::2])


def select_impostors(speakers, excluded=None):
    """Returns the first recording of every other phrase, for each speaker but `excluded`."""
    others = (phrases for directory, phrases in speakers.items() if directory != excluded)
    return [utterance for phrases in others for utterance in slice_phrases(phrases[::2], stop=1)]


def evaluate_miracl(speakers, settings, log):
    """Trains on each speaker's phrases, and tests on them, on their words and on other speakers."""
    false_accept_rates = []
    for index, (directory, phrases) in enumerate(speakers.items()):
        is_held_out = index % 2 == 1
        held_out = set(slice_phrases(phrases)) if is_held_out else set()
        for recording_count in (1, ENROLLMENT_COUNT):
            recognizer = train_on_phrases(phrases, recording_count, settings)
            test = slice_phrases(phrases, recording_count)
            log.score_positives(f"MIRACL, from {recording_count}", recognizer, test, held_out)
        words = load_mouth_crops(slice_phrases(read_phrases(directory / "words")))
        rate = log.score_negatives("MIRACL, untrained words", recognizer, words, is_held_out)
        false_accept_rates.append(rate)
        impostors = load_mouth_crops(select_impostors(speakers, directory))
        log.score_negatives("MIRACL, other speakers", recognizer, impostors, is_held_out)
        log.score_non_speech("MIRACL", recognizer, test[::ENROLLMENT_COUNT], is_held_out)
    print(f"MIRACL, untrained words: accepted {max(false_accept_rates):.0%} for the worst speaker")


def main():
    flags = common.parse_flags(__doc__, "names", "miracl", only="names,miracl", seed=0)
    selected = common.select_names(flags.only, ("names", "miracl"))
    speakers = {path: read_phrases(path / "phrases") for path in sorted(flags.miracl.iterdir())}
    settings, log = {"seed": flags.seed}, MetricLog()
    if "names" in selected:
        evaluate_names(flags.names, select_impostors(speakers), settings, log)
    if "miracl" in selected:
        evaluate_miracl(speakers, settings, log)
    log.print_means()


if __name__ == "__main__":
    main()

"""Loading of the benchmarks' data: GRID, and directories of mouth-only phrase recordings."""

import collections
import csv
import dataclasses
from pathlib import Path

from dbm_jax import corpora, media
from dbm_jax.corpora import grid
from dbm_jax.evaluation import splits

ENROLLMENT_COUNT = 5
"""The recordings of each phrase that a model is trained on."""

_MOUTH_ROI = media.Roi("none", 48, 64)


def read_grid(root):
    """Returns the GRID corpus at `root`, and the fold of its listed splits."""
    corpus = corpora.read(root)
    return corpus, splits.listed(corpus)


def read_word_timings(root, utterance):
    """Returns GRID's reference word timings for `utterance`. Training never reads them."""
    return grid.read_alignment(next(root.glob(f"alignments/*/{utterance.video.stem}.align")))


def replace_utterances(corpus, utterances):
    return dataclasses.replace(corpus, utterances=tuple(utterances))


def load_crops(recognizer, utterance):
    return media.cached_crops(utterance.video, recognizer.roi)


def write_manifest(path, rows):
    """Writes `(video, text)` rows as a CSV manifest, and returns `path`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("video", "text"), *rows])
    return path


def read_phrases(directory):
    """Returns one list of utterances for each phrase in `directory`, in recording order."""
    utterances_by_text = collections.defaultdict(list)
    for utterance in corpora.read(directory).utterances:
        utterances_by_text[utterance.text].append(utterance)
    return list(utterances_by_text.values())


def slice_phrases(phrases, start=None, stop=None):
    """Returns recordings `start:stop` of every phrase from `read_phrases`, as one list."""
    return [utterance for utterances in phrases for utterance in utterances[start:stop]]


def make_phrase_corpus(utterances):
    """Returns a corpus of mouth-only `utterances` whose transcripts are a closed phrase list."""
    return corpora.Corpus("folders", Path(), tuple(utterances), cropped=True)


def load_mouth_crops(utterances):
    """Returns the frames of each mouth-only utterance, at the default crop size."""
    return [media.cached_crops(utterance.video, _MOUTH_ROI) for utterance in utterances]

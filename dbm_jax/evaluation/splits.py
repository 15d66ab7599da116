"""Protocols that split a corpus into training, dev and test sets."""

import random
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from dbm_jax.corpora import identity
from dbm_jax.corpora.corpus import Corpus, Utterance
from dbm_jax.errors import InputError
from dbm_jax.formats.features import is_archive_entry
from dbm_jax.media.files import list_numbered_images, natural_sort_key

PROTOCOLS = ("listed", "speakers", "leave_one_speaker_out", "held_out", "unseen", "overlapped")

_GRID_UNSEEN_SPEAKERS = ("s1", "s2", "s20", "s22")
_GRID_OVERLAPPED_TEST_COUNT = 255
_DEV_FRACTION = 0.125


class Fold(NamedTuple):
    """One split of a corpus. `dev` is the subset of `train` held out in tuning, or empty."""

    name: str
    train: tuple[Utterance, ...]
    dev: tuple[Utterance, ...]
    test: tuple[Utterance, ...]


def make_folds(corpus: Corpus, protocol: str, *, count: int = 3, seed: int = 0) -> list[Fold]:
    """Splits a corpus into folds.

    Args:
        corpus: The corpus.
        protocol: "listed" follows the corpus's own splits. "speakers" is speaker-independent
            cross-validation with `count` folds, "leave_one_speaker_out" has a fold for each
            speaker, and "held_out" tests on the last `count` speakers. "unseen" and "overlapped"
            are GRID's published protocols.
        count: The number of folds, or of held-out speakers.
        seed: Seeds the random choice of speakers and utterances.

    Raises:
        InputError: `protocol` or `count` is invalid, a fold has no training or no test utterances,
            or a test recording is also in the training set.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"data.protocol must be one of {', '.join(PROTOCOLS)}, got {protocol!r}")
    rng = random.Random(seed)
    if protocol == "listed":
        folds = [listed(corpus)]
    elif protocol == "overlapped":
        folds = [_make_overlapped_fold(corpus, rng)]
    else:
        groups = _select_test_speakers(corpus, protocol, count, rng)
        folds = [_hold_out_speakers(corpus, name, group, rng) for name, group in groups.items()]
    if not all(fold.test for fold in folds):
        raise InputError(
            f"{corpus.root}: the {protocol!r} protocol finds no test clips here; mark some as "
            "test clips, as docs/corpora.md shows, or choose another data.protocol"
        )
    return folds


def listed(corpus: Corpus) -> Fold:
    """Returns the fold that the utterances' `split` fields define. Its test set may be empty.

    Utterances with no split are for training, unless any utterance is marked "train".

    Raises:
        InputError: The training set is empty, or contains a test recording.
    """

    def select_splits(*splits: str) -> list[Utterance]:
        return [u for u in corpus.utterances if u.split in splits]

    train = select_splits("train" if select_splits("train") else "", "dev")
    return _make_fold(corpus, "listed", train, select_splits("dev"), select_splits("test"))


def _select_test_speakers(
    corpus: Corpus, protocol: str, count: int, rng: random.Random
) -> dict[str, Collection[str]]:
    """Returns each fold's test speakers, by fold name."""
    speakers = _list_speakers(corpus)
    if protocol == "unseen":
        return {protocol: _GRID_UNSEEN_SPEAKERS}
    if protocol == "leave_one_speaker_out":
        return {speaker: [speaker] for speaker in speakers}
    allowed = range(1, len(speakers)) if protocol == "held_out" else range(2, len(speakers) + 1)
    if count not in allowed:
        raise InputError(
            f"{corpus.root}: the {protocol!r} protocol cannot have data.folds={count} "
            f"with {len(speakers)} speaker(s)"
        )
    if protocol == "held_out":
        return {protocol: speakers[-count:]}
    rng.shuffle(speakers)
    return {f"fold{index + 1}": speakers[index::count] for index in range(count)}


def _list_speakers(corpus: Corpus) -> list[str]:
    if anonymous := [u.name for u in corpus.utterances if not u.speaker]:
        raise InputError(
            f"{corpus.root}: this protocol needs speakers, and {anonymous[0]} has none; "
            "use a manifest with a speaker column"
        )
    return sorted({u.speaker for u in corpus.utterances}, key=natural_sort_key)


def _hold_out_speakers(
    corpus: Corpus, name: str, test_speakers: Collection[str], rng: random.Random
) -> Fold:
    """Returns a speaker-independent fold. Its dev set is whole speakers too."""
    train_speakers = [s for s in _list_speakers(corpus) if s not in test_speakers]
    dev_count = max(1, round(_DEV_FRACTION * len(train_speakers)))
    dev_speakers = rng.sample(train_speakers, dev_count) if len(train_speakers) > 1 else []
    train, dev, test = (
        [u for u in corpus.utterances if u.speaker in group]
        for group in (train_speakers, dev_speakers, test_speakers)
    )
    return _make_fold(corpus, name, train, dev, test)


def _make_overlapped_fold(corpus: Corpus, rng: random.Random) -> Fold:
    """Tests on 255 of each speaker's 1,000 utterances, or on that fraction of a partial copy."""
    test_set: set[Utterance] = set()
    for speaker in _list_speakers(corpus):
        utterances = [u for u in corpus.utterances if u.speaker == speaker]
        fraction = 1 if len(utterances) >= 900 else len(utterances) / 1000
        test_set.update(rng.sample(utterances, round(_GRID_OVERLAPPED_TEST_COUNT * fraction)))
    train = [u for u in corpus.utterances if u not in test_set]
    dev = rng.sample(train, round(_DEV_FRACTION * len(train)))
    test = [u for u in corpus.utterances if u in test_set]
    return _make_fold(corpus, "overlapped", train, dev, test)


def _make_fold(
    corpus: Corpus,
    name: str,
    train: Sequence[Utterance],
    dev: Sequence[Utterance],
    test: Sequence[Utterance],
) -> Fold:
    if not train:
        raise InputError(f"{corpus.root}: the split {name!r} leaves no clips to train on")
    if test:
        _check_disjoint(corpus, train, test)
    return Fold(name, tuple(train), tuple(dev), tuple(test))


def _check_disjoint(corpus: Corpus, train: Sequence[Utterance], test: Sequence[Utterance]) -> None:
    """Refuses a test clip that overlaps a training clip. Only files of equal size are hashed."""
    sizes = {path: _get_size_key(path) for path in {u.path for u in (*train, *test)}}
    common_sizes = {sizes[u.path] for u in train} & {sizes[u.path] for u in test}
    train, test = ([u for u in side if sizes[u.path] in common_sizes] for side in (train, test))
    train_index = identity.OverlapIndex(map(identity.compute_fingerprint, train))
    for utterance in test:
        if (index := train_index.find_overlap(identity.compute_fingerprint(utterance))) is None:
            continue
        name, other = f"{corpus.root}: {utterance.name}", train[index]
        if other.interval != utterance.interval:
            raise InputError(f"{name} is a test clip, but overlaps the training clip {other.name}")
        alias = "" if other.name == utterance.name else f" (as {other.name})"
        raise InputError(f"{name} is in both training{alias} and test")


def _get_size_key(path: Path) -> int | Path:
    """Returns a recording's size in bytes, or its resolved path if it is empty or unreadable."""
    if is_archive_entry(path):
        return 0  # Its size is unknown, so it is compared with all other entries.
    try:
        files = list_numbered_images(path) if path.is_dir() else [path]
        return sum(file.stat().st_size for file in files) or path.resolve()
    except InputError, OSError:  # Decoding the recording reports the error.
        return path.resolve()

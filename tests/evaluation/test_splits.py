import collections
from pathlib import Path

import pytest

from dbm_jax.corpora import Corpus, Utterance
from dbm_jax.errors import InputError
from dbm_jax.evaluation import splits


def make_speaker_corpus(speaker_count, clip_count=2):
    speakers = (f"s{index + 1}" for index in range(speaker_count))
    names = ((s, f"{s}/{index}") for s in speakers for index in range(clip_count))
    return Corpus("grid", Path("c"), tuple(Utterance(n, Path(n), "a", s) for s, n in names))


def make_split_corpus(*split_names, directory=Path()):
    clips = (Utterance(str(i), directory / str(i), "a", split=m) for i, m in enumerate(split_names))
    return Corpus("manifest", Path("c"), tuple(clips))


def get_speakers(clips):
    return {u.speaker for u in clips}


@pytest.mark.parametrize(("protocol", "count"), [("speakers", 3), ("leave_one_speaker_out", 10)])
def test_each_speaker_is_tested_once_and_never_trained_on_in_that_fold(protocol, count):
    corpus = make_speaker_corpus(10)
    folds = splits.make_folds(corpus, protocol)
    assert len(folds) == count
    test_counts = collections.Counter(u for fold in folds for u in fold.test)
    assert test_counts == collections.Counter(corpus.utterances)
    for _, train, dev, test in folds:
        assert get_speakers(train) == get_speakers(corpus.utterances) - get_speakers(test)
        assert dev and set(dev) < set(train)
        assert not get_speakers(dev) & get_speakers(set(train) - set(dev))


def test_folds_depend_only_on_the_seed():
    first, again, other = (
        splits.make_folds(make_speaker_corpus(10), "speakers", seed=s) for s in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [("held_out", {"s20", "s21", "s22"}), ("unseen", {"s1", "s2", "s20", "s22"})],
)
def test_fixed_protocols_hold_out_the_expected_speakers(protocol, expected):
    (fold,) = splits.make_folds(make_speaker_corpus(22), protocol)
    assert get_speakers(fold.test) == expected
    assert not get_speakers(fold.train) & expected


@pytest.mark.parametrize(("clips", "expected"), [(1000, 255), (990, 255), (200, 51)])
def test_overlapped_protocol_tests_on_a_fraction_of_each_speaker(clips, expected):
    (fold,) = splits.make_folds(make_speaker_corpus(2, clips), "overlapped")
    assert collections.Counter(u.speaker for u in fold.test) == {"s1": expected, "s2": expected}
    assert len(set(fold.train + fold.test)) == 2 * clips
    assert set(fold.dev) < set(fold.train)


@pytest.mark.parametrize(
    ("split_names", "expected"),
    [
        (("train", "dev", "test", ""), ["01", "1", "2"]),
        (("", "test"), ["0", "", "1"]),
        (("", ""), ["01", "", ""]),
    ],
)
def test_listed_protocol_follows_the_split_fields(split_names, expected):
    assert [
        "".join(u.name for u in part) for part in splits.listed(make_split_corpus(*split_names))[1:]
    ] == expected


def test_duplicate_file_in_train_and_test_is_refused(tmp_path):
    corpus = make_split_corpus("train", "test", directory=tmp_path)
    (tmp_path / "0").write_text("same")
    (tmp_path / "1").write_text("size")
    assert splits.make_folds(corpus, "listed")
    (tmp_path / "1").unlink()
    (tmp_path / "1").write_text("same")
    with pytest.raises(InputError, match=r"1 is in both training \(as 0\) and test"):
        splits.make_folds(corpus, "listed")


@pytest.mark.parametrize(
    ("corpus", "protocol", "cause"),
    [
        (make_speaker_corpus(3), "random", "one of listed, speakers"),
        (make_speaker_corpus(3), "listed", "no test clips"),
        (make_speaker_corpus(2), "speakers", "folds=3 with 2"),
        (make_speaker_corpus(3), "held_out", "folds=3 with 3"),
        (make_speaker_corpus(1), "unseen", "no clips to train on"),
        (make_split_corpus("", ""), "speakers", "needs speakers"),
    ],
)
def test_infeasible_protocol_raises_input_error(corpus, protocol, cause):
    with pytest.raises(InputError, match=cause):
        splits.make_folds(corpus, protocol)


def test_duplicate_image_directory_in_train_and_test_is_refused(tmp_path):
    for name in ("0/1.png", "0/2.png", "1/001.png", "1/002.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name[-5])
    corpus = make_split_corpus("train", "test", directory=tmp_path)
    with pytest.raises(InputError, match="both training"):
        splits.listed(corpus)
    (tmp_path / "1/002.png").write_text("3")
    assert len(splits.listed(corpus).test) == 1

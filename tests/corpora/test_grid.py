import collections
import itertools

import pytest

from dbm_jax import corpora
from dbm_jax.corpora import grid
from dbm_jax.errors import InputError
from dbm_jax.evaluation import splits


@pytest.fixture
def small_grid(create_files):
    return create_files(
        "s1/bbaf2n.mp4", "s1/bbaf2n.mpg", "s1/lrwzzp.mp4", "v/s10/mpg_6000/sgia9a.mpg"
    )


def test_transcripts_are_decoded_from_names_and_mpg_takes_precedence(small_grid):
    assert [(u.name, u.video.suffix, u.text) for u in corpora.read(small_grid).utterances] == [
        ("s1/bbaf2n", ".mpg", "bin blue at f two now"),
        ("s1/lrwzzp", ".mp4", "lay red with z zero please"),
        ("s10/sgia9a", ".mpg", "set green in a nine again"),
    ]
    assert {u.speaker for u in corpora.read(small_grid / "s1").utterances} == {"s1"}


def test_split_lists_accept_formatting_variants(small_grid, caplog):
    (small_grid / "train.txt").write_bytes(b"\xef\xbb\xbfBBAF2N \r\n\r\ns1\\lrwzzp.mpg\r\nbbaf3s")
    (small_grid / "dev.txt").write_text("# for tuning\nlrwzzp\n")
    (small_grid / "test.txt").write_text("s10/sgia9a")
    assert [u.split for u in corpora.read(small_grid).utterances] == ["train", "dev", "test"]
    assert "1 listed clips do not exist, such as bbaf3s" in caplog.text


@pytest.mark.parametrize(
    ("test", "cause"),
    [("bbaf2n", "both training and test"), ("\nbbaw2n", "line 2: 'bbaw2n'"), ("", "empty")],
)
def test_invalid_split_list_raises(small_grid, test, cause):
    (small_grid / "train.txt").write_text("bbaf2n")
    (small_grid / "test.txt").write_text(test)
    with pytest.raises(InputError, match=cause):
        corpora.read(small_grid)


def test_default_split_of_s1_is_the_published_one(create_files):
    lists = {path.stem: path.read_text().split() for path in grid._S1_LIST_DIRECTORY.iterdir()}
    listed = {*lists["train"], *lists["test"]}
    stems = map("".join, itertools.product("bl", "bg", "ab", "abcdefghij", "12345", "an"))
    unlisted = [stem for stem in stems if stem not in listed][:255]
    root = create_files(*(f"s1/{stem}.mpg" for stem in (*listed, *unlisted)))
    for path in (root, root / "s1"):
        (fold,) = splits.make_folds(corpora.read(path), "listed")
        assert [len(part) for part in (fold.train, fold.dev, fold.test)] == [595, 120, 150]
        assert {u.video.stem for u in fold.test} == set(lists["test"])

    fold = splits.listed(corpora.read(create_files(f"s2/{lists['test'][0]}.mpg")))
    assert (len(fold.train), len(fold.test)) == (596, 150)
    (root / f"s1/{lists['dev'][0]}.mpg").unlink()  # A partial copy also trains on unlisted clips.
    assert len(splits.listed(corpora.read(root)).train) == 850


def test_alignments_are_in_seconds_without_silence(tmp_path):
    path = tmp_path / "a.align"
    path.write_text("0 12500 sil\n12500 25000 set\n25000 26000 sp\n")
    assert grid.read_alignment(path) == (("set", 0.5, 1.0),)
    path.write_text("0 set")
    with pytest.raises(InputError, match="line 1"):
        grid.read_alignment(path)


@pytest.mark.parametrize(
    ("directory", "counts"),
    [
        ("grid", {"train": 475, "dev": 120, "test": 150}),
        ("grid-originals", {"train": 10, "test": 4}),
    ],
)
def test_real_grid_names_agree_with_its_alignments(recordings, directory, counts):
    corpus = corpora.read(recordings / directory)
    assert collections.Counter(u.split for u in corpus.utterances) == counts
    for u in corpus.utterances:
        alignment = grid.read_alignment(corpus.root / "alignments" / f"{u.name}.align")
        assert tuple(word.word for word in alignment) == u.words

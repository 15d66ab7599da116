"""The LRW, LRS2 and LRS3 loaders, on mock directory trees."""

import pytest

from dbm_jax import corpora
from dbm_jax.corpora import untranscribed
from dbm_jax.errors import InputError


def write_lrs_clips(create_files, directory, transcripts):
    for name, transcript in transcripts.items():
        root = create_files(f"{directory}/{name}.mp4")
        content = f"Text:  {transcript}\nConf:  4\n\nWORD START END ASDSCORE\nIT 0.1 0.2 5.0\n"
        (root / directory / f"{name}.txt").write_text(content)
    return root


def list_texts_and_splits(corpus):
    return sorted((utterance.text, utterance.split) for utterance in corpus.utterances)


def test_lrw_takes_words_and_splits_from_directory_names(create_files):
    names = "ABOUT/train/ABOUT_00001", "ABOUT/val/ABOUT_00001", "YOUNG/test/YOUNG_00001"
    root = create_files(
        *(f"lipread_mp4/{name}.{suffix}" for name in names for suffix in ("mp4", "txt"))
    )
    expected = [("about", "dev"), ("about", "train"), ("young", "test")]
    assert list_texts_and_splits(corpora.read(root)) == expected
    assert list_texts_and_splits(untranscribed.read(root)) == expected


def test_lrs3_is_split_by_subset(create_files):
    transcripts = {
        "pretrain/a-1_B/00001": "IT'S {LG} HERE",
        "pretrain/a-1_B/00002": "{NS}",
        "trainval/a-1_B/50001": "HELLO",
        "test/c2/00001": "THANK YOU",
    }
    assert list_texts_and_splits(
        corpora.read(write_lrs_clips(create_files, "lrs3", transcripts))
    ) == [
        ("hello", "train"),
        ("it's here", "train"),
        ("thank you", "test"),
    ]


@pytest.mark.parametrize("list_directory", [".", "mvlrs_v1"])
def test_lrs2_is_split_by_its_lists(create_files, list_directory):
    transcripts = {"main/55/00001": "A", "main/56/00001": "B", "main/57/00001": "C"}
    root = write_lrs_clips(create_files, "mvlrs_v1", transcripts)
    with pytest.raises(InputError, match=r"train\.txt is missing"):
        untranscribed.read(root)
    for name, line in {"train": "55/00001", "val": "56/00001", "test": "57/00001 NF"}.items():
        (root / list_directory / f"{name}.txt").write_text(f"{line}\n")
    expected = [("a", "train"), ("b", "dev"), ("c", "test")]
    assert list_texts_and_splits(corpora.read(root)) == expected


def test_phrase_directories_with_numbered_clips_and_notes_are_not_lrs(create_files):
    root = create_files("test/yes/00001.mp4", "test/yes/00001.txt", "train/yes/00001.mp4")
    assert list_texts_and_splits(corpora.read(root)) == [("yes", "test"), ("yes", "train")]

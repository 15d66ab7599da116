import collections

from dbm_jax import corpora


def test_third_repetition_is_test_and_only_clean_mfcc_is_used(create_files):
    root = create_files(
        "Lips/A1_Yi-lips.mat",
        "Lips/Z3_Yi-lips.mat",
        "Audio/mfcc/Clean/A1_Yi.mfcc",
        "Audio/mfcc/Noisy/Z3_Yi.mfcc",
    )
    corpus = corpora.read(root)
    assert corpus.cropped
    assert [(u.text, u.speaker, u.split, u.audio) for u in corpus.utterances] == [
        ("a", "Yi", "train", root / "Audio/mfcc/Clean/A1_Yi.mfcc"),
        ("z", "Yi", "test", None),
    ]


def test_published_corpus_has_expected_split_sizes(recordings):
    utterances = corpora.read(recordings / "avletters").utterances
    assert collections.Counter(u.split for u in utterances) == {"train": 520, "test": 260}
    assert all(u.audio.stem == u.name for u in utterances)

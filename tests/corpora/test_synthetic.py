from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from dbm_jax import corpora, media
from dbm_jax.corpora import synthetic
from dbm_jax.corpora.synthetic.phones import get_phone_targets
from dbm_jax.errors import InputError


def read_frames(utterance):
    with av.open(str(utterance.video)) as container:
        return np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])


def test_a_corpus_is_labelled_split_and_read_back_as_synthetic():
    corpus = synthetic.generate(["One, two"], speakers=2, takes=2)
    assert corpus.synthetic and corpus.cropped
    assert [(u.text, u.speaker, u.split) for u in corpus.utterances] == [
        ("one two", speaker, split) for speaker in ("s1", "s2") for split in ("train", "test")
    ]
    assert corpora.read(corpus.root.parent) == corpus
    assert len({u.video.read_bytes() for u in corpus.utterances}) == 4


def test_seconds_and_size_are_respected_for_any_script():
    sentences = ["あたま いたい", "привет 你好", "x" * 60]
    for u in synthetic.generate(sentences, speakers=1, seconds=2.8, size=(120, 160)).utterances:
        assert read_frames(u).shape == (70, 120, 160)
        assert len(media.read_audio(u.video)) == 44_800


def test_clips_are_cached_and_regenerated_identically():
    def generate_clip(seed=1):
        return synthetic.generate(["oh"], speakers=1, seed=seed).utterances[0].video

    content, modified_time = generate_clip().read_bytes(), generate_clip().stat().st_mtime_ns
    assert generate_clip().stat().st_mtime_ns == modified_time
    generate_clip().unlink()
    assert generate_clip().read_bytes() == content != generate_clip(seed=2).read_bytes()


def test_concurrent_writers_agree_and_leave_no_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: synthetic.generate(["six"], speakers=3), range(2))
    assert first == second
    assert list((media.get_cache_directory() / "synthetic").iterdir()) == [first.root.parent]


def test_mouth_opening_correlates_with_audio_level():
    lexicon = {"pa": ["P", "AA"]}
    for u in synthetic.generate(["pa pa pa"], pronunciations=lexicon, speakers=3).utterances:
        darkness = (read_frames(u) < 40).mean(axis=(1, 2))
        loudness = media.read_audio(u.video).reshape(len(darkness), -1).std(axis=1)
        assert np.corrcoef(darkness, loudness)[0, 1] > 0.7
        assert max(loudness[:4].max(), loudness[-4:].max()) < 0.2 * loudness.max()


def test_equivalent_spellings_have_the_same_targets():
    assert (
        get_phone_targets("かた")
        == get_phone_targets("kata")
        == get_phone_targets(["K", "AA", "T", "AA"])
    )
    assert get_phone_targets(["sh", "i:"]) == get_phone_targets(["SH", "IY"])
    assert get_phone_targets("你") != get_phone_targets("好")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"speakers": 0}, "speakers must be at least 1, got 0"),
        ({"size": (61, 80)}, "size must be even .* got 61x80"),
        ({"seconds": 0}, r"seconds \* fps must be at least 2"),
        ({"sentences": ["?"]}, "has no words"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(InputError, match=message):
        synthetic.generate(**{"sentences": ["oh"], "speakers": 1} | arguments)


def test_population_has_one_distinct_clip_per_speaker():
    utterances = synthetic.generate_population(3, size=(32, 48)).utterances
    assert [(u.speaker, u.split) for u in utterances] == [("s1", ""), ("s2", ""), ("s3", "")]
    assert len({u.text for u in utterances}) == 3
    assert {read_frames(u).shape[1:] for u in utterances} == {(32, 48)}

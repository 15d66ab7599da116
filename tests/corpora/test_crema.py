import collections
import wave

import av
import numpy as np
import pytest

from dbm_jax import config as configs
from dbm_jax import corpora, media
from dbm_jax.corpora import crema
from dbm_jax.errors import InputError
from dbm_jax.evaluation import splits


def write_clip(root, stem, audio_stem=None):
    """Writes one second of FLV video whose brightness is the actor's number, and a WAV tone."""
    for name in ("VideoFlash", "AudioWAV", "AudioMP3"):
        (root / name).mkdir(exist_ok=True)
    image = np.full((48, 64), int(stem[:4]) - 1000, np.uint8)
    with av.open(root / "VideoFlash" / f"{stem}.flv", "w") as container:
        stream = container.add_stream("flv", rate=30, width=64, height=48)
        for _ in range(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode())
    with wave.open(str(root / "AudioWAV" / f"{audio_stem or stem}.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(np.int16(8000 * np.sin(np.arange(16_000) / 5)).tobytes())
    (root / "AudioMP3" / f"{stem}.mp3").touch()


def test_official_layout_is_split_by_actor_and_decodes(tmp_path):
    for stem in ("1001_IEO_ANG_HI", "1001_IEO_ANG_LO", "1002_DFA_NEU_XX", "1004_WSI_SAD_XX"):
        write_clip(tmp_path, stem)
    write_clip(tmp_path, "1040_ITH_SAD_XX", audio_stem="1040_ITH_SAD_X")
    corpus = corpora.read(tmp_path)
    assert corpus.layout == "crema"
    assert [(u.speaker, u.split, u.text, u.audio.stem) for u in corpus.utterances] == [
        ("1001", "train", "it's eleven o'clock", "1001_IEO_ANG_HI"),
        ("1001", "train", "it's eleven o'clock", "1001_IEO_ANG_LO"),
        ("1002", "dev", "don't forget a jacket", "1002_DFA_NEU_XX"),
        ("1004", "test", "we'll stop in a couple of minutes", "1004_WSI_SAD_XX"),
        ("1040", "test", "i think i have a doctor's appointment", "1040_ITH_SAD_X"),
    ]
    assert corpus.utterances[0].metadata == {"sentence": "IEO", "emotion": "ANG", "intensity": "HI"}
    (fold,) = splits.make_folds(corpus, "listed")
    crops = media.read_crops(fold.test[1].video, media.Roi("none"))
    assert len(crops) == 25 and crops.mean() == pytest.approx(40, abs=2)
    assert media.read_mfcc(fold.test[1].audio).shape == (100, 13)


def test_video_directory_alone_uses_the_videos_own_audio(create_files):
    root = create_files("VideoFlash/1001_DFA_ANG_XX.avi", "VideoFlash/1001_DFA_ANG_XX.flv")
    (utterance,) = corpora.read(root / "VideoFlash").utterances
    assert (utterance.video.suffix, utterance.audio) == (".flv", None)


def test_phrase_directories_keep_their_text_with_crema_file_names(create_files):
    assert corpora.read(create_files("jacket/1001_DFA_ANG_XX.flv")).utterances[0].text == "jacket"


def test_clone_without_git_lfs_raises(create_files):
    root = create_files(name := "VideoFlash/1001_DFA_ANG_XX.flv")
    (root / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        corpora.read(root)


def test_split_covers_all_91_actors():
    counts = collections.Counter(crema.get_split(str(actor)) for actor in range(1001, 1092))
    assert counts == {"train": 53, "dev": 11, "test": 27}


def test_split_and_transcripts_match_the_development_manifest(recordings):
    for utterance in corpora.read(recordings / "crema-d").utterances:
        assert utterance.split == crema.get_split(utterance.speaker)
        assert utterance.display_text == crema.SENTENCES[utterance.video.stem.split("_")[1]]


def test_config_decodes_a_word_loop_on_the_corpus_split_without_shipped_weights():
    config = configs.load_launch_config("crema", {"data.root": "CREMA-D"})
    configs.check(config)
    assert (config.grammar.kind, config.strictness, config.best.encoder) == ("loop", 0, "none")
    assert (config.data.protocol, config.data.refit) == ("listed", False)
    assert config.sui.video_units == (2048, 1024)
    assert configs.load_launch_config("crema", {}).sui.video_units == (96, 64)

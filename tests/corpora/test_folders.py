import pytest

from dbm_jax import corpora
from dbm_jax.corpora import folders
from dbm_jax.errors import InputError
from dbm_jax.evaluation import splits


def read_texts(root):
    return {u.display_text: u.text for u in corpora.read(root).utterances}


def test_colliding_phrases_keep_their_display_text(create_files):
    names = ("C++", "C#", "Home!", "Home,", "👍", "...and then", ".5 mg", "Pain is 7.5 & rising")
    assert read_texts(create_files("thank_you/1.gif", *(f"{name}/1.mp4" for name in names))) == {
        **{name: name for name in names[:5]},
        "...and then": "and then",
        ".5 mg": "5 mg",
        "Pain is 7.5 & rising": "pain is 7 5 rising",
        "thank you": "thank you",
    }


def test_phrase_outside_split_directories_defaults_to_train(create_files):
    fold = splits.listed(
        corpora.read(create_files("train/Yes/1.mp4", "test/yes/1.mp4", "no/1.mp4"))
    )
    assert [[u.text for u in part] for part in (fold.train, fold.test)] == [["no", "yes"], ["yes"]]


def test_model_tool_and_non_speech_directories_are_not_phrases(create_files, caplog):
    non_speech = "_not speech/1.mp4", "_not_speech/chewing/1.mp4"
    root = create_files(
        "yes/1.mp4", "model/model.json", ".git/HEAD", ".trash/no/1.mp4", *non_speech
    )
    assert read_texts(root) == {"yes": "yes"}
    assert corpora.read(root).non_speech_videos == tuple(root / name for name in non_speech)
    assert not caplog.text
    assert read_texts(create_files(".NET/1.mp4")) == {"yes": "yes"}
    assert ".NET is hidden" in caplog.text


@pytest.mark.parametrize("file", ["no/.DS_Store", "no/1.wav", "no/1.png", "train/no/notes.txt"])
def test_phrase_without_recordings_raises(create_files, file):
    with pytest.raises(InputError, match="no: no recordings"):
        corpora.read(create_files("train/yes/1.mp4", file))


def test_phrases_round_trip_through_portable_directory_names(tmp_path):
    phrases = ["Yes", "yes", "../x", "a/b?", "CON", "<b>", "long " * 99 + "é", ".git", "Home."]
    phrases += ["_not speech", "a_b", "test", "あ" * 200, "👍", folders.make_directory_name("<b>")]
    directories = [folders.folder_for(tmp_path, phrase) for phrase in phrases]
    for directory in directories:
        assert directory.parent == tmp_path and len(directory.name.encode()) < 255
        assert not set(directory.name) & set('<>:"/\\|?*.') and directory.name != "CON"
        (directory / "1.mp4").touch()
    assert directories[0].name == "Yes"
    assert len({directory.name.casefold() for directory in directories}) == len(phrases)
    assert [folders.folder_for(tmp_path, phrase) for phrase in phrases] == directories
    assert read_texts(tmp_path).keys() == set(phrases)


def test_phrase_directories_in_any_script_ignore_unrelated_files(create_files):
    root = create_files(
        "Good_Morning!/10.MOV",
        "Good_Morning!/2.mp4",
        "あたま いたい/frames/001.png",
        "あたま いたい/frames/002.png",
        *(f"Good_Morning!/{name}" for name in (".DS_Store", "._2.mp4", "Thumbs.db", "notes.txt")),
        *("Good_Morning!/1.jpg", "Good_Morning!/2.jpg", "__MACOSX/x/a.mp4", "bbaf2n.mp4"),
    )
    (root / "Good_Morning!/loop").symlink_to(root)
    corpus = corpora.read(root)
    assert corpus.layout == "folders"
    assert [(u.name, u.text) for u in corpus.utterances] == [
        ("Good_Morning!/2.mp4", "good morning"),
        ("Good_Morning!/10.MOV", "good morning"),
        ("あたま いたい/frames", "あたま いたい"),
    ]


def test_directory_name_overrides_a_grid_file_name(create_files):
    assert corpora.read(create_files("yes/bbaf2n.mp4")).utterances[0].text == "yes"


def test_phrase_directories_can_be_nested_in_split_directories(create_files):
    corpus = corpora.read(create_files("test/yes/a.mp4", "Train/test/a.mp4"))
    assert [(u.split, u.text) for u in corpus.utterances] == [("train", "test"), ("test", "yes")]


def test_phrase_directories_keep_every_word(create_files):
    root = create_files("Water [cold]/1.mp4", "Play (music)/1.mp4")
    assert [u.text for u in corpora.read(root).utterances] == ["play music", "water cold"]

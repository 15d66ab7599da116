import pytest

from dbm_jax import corpora
from dbm_jax.corpora import layouts
from dbm_jax.errors import InputError


def test_manifest_takes_precedence_over_phrase_directories(create_files):
    root = create_files("yes/a.mp4")
    (root / "manifest.csv").write_text("video,text\nyes/a.mp4,no")
    assert corpora.read(root).utterances[0].text == "no"


@pytest.mark.parametrize(
    ("file", "path", "cause"),
    [
        ("notes.txt", ".", "no clips found"),
        ("notes.txt", "typo", "no such file"),
        ("a.mp4", "a.mp4", "one video"),
        ("ann/yes/a.mp4", ".", "which directory is the phrase"),
    ],
)
def test_invalid_corpus_path_raises(create_files, file, path, cause):
    with pytest.raises(InputError, match=cause):
        corpora.read(create_files(file) / path)


def test_inaccessible_path_reports_the_os_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="loop: Too many levels of symbolic links"):
        corpora.read(tmp_path / "loop")


def test_registered_layout_precedes_phrase_directories(create_files, monkeypatch):
    monkeypatch.setattr(layouts, "_READERS", dict(layouts._READERS))

    @corpora.register_layout("studio")
    def read_studio(root, files):
        labels = [file for file in files if file.suffix == ".lab"]
        clips = (corpora.Utterance(f.stem, f.with_suffix(".mp4"), "hello") for f in labels)
        return corpora.Corpus("studio", root, tuple(clips))

    root = create_files("studio/ann/1.mp4", "studio/ann/1.lab", "phrases/yes/1.mp4")
    assert [u.text for u in corpora.read(root / "studio").utterances] == ["hello"]
    assert [u.text for u in corpora.read(root / "phrases").utterances] == ["yes"]

import pytest

from dbm_jax import corpora
from dbm_jax.errors import InputError

CLEAN = (
    "video,text,speaker,split\nclips/a.mp4,good morning,ann,train\nclips/é.mp4,いたい,ann,test\n"
)


@pytest.fixture
def read_manifest(create_files):
    path = create_files("clips/a.mp4", "clips/é.mp4", "clips/a.wav") / "list.csv"

    def write_and_read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return corpora.read(path).utterances

    return write_and_read


def test_rows_are_parsed_into_utterances(read_manifest, tmp_path):
    assert read_manifest(CLEAN) == (
        corpora.Utterance("clips/a.mp4", tmp_path / "clips/a.mp4", "good morning", "ann", "train"),
        corpora.Utterance("clips/é.mp4", tmp_path / "clips/é.mp4", "いたい", "ann", "test"),
    )


VARIANTS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("video,text", '"Video","TEXT"'),
    "title": "My video, and its text\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "header again": CLEAN + "video,text,speaker,split\n",
    "windows paths": CLEAN.replace("clips/", ".\\clips\\"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "punctuation": CLEAN.replace("good morning", '"Good, morning!"'),
    "speaker case": CLEAN.replace("ann,test", "Ann,Testing"),
    "blank split": CLEAN.replace("train", ""),
    "repeated row": CLEAN + "clips/a.mp4,good morning,ann,train\n",
    "other columns": CLEAN.replace("\n", ",notes\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_formatting_variants_give_the_same_utterances(read_manifest, variant):
    assert read_manifest(VARIANTS[variant]) == read_manifest(CLEAN)


def test_audio_column_names_a_separate_file(read_manifest, tmp_path):
    (utterance,) = read_manifest("text,audio,video\nhello,clips/a.wav,clips/a.mp4")
    assert (utterance.audio, utterance.split) == (tmp_path / "clips/a.wav", "")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("clips/b.mp4,hello", "'clips/b.mp4' does not exist"),
        (",hello", "video cell is empty"),
        ("clips/a.mp4,?!", "no words"),
        ("clips/a.mp4,good morning,ann,tset", "split must be .* got 'tset'"),
        ("clips/a.mp4,good, morning,ann,train", "more cells than columns"),
        ('clips/a.mp4,"good morning\nclips/é.mp4,hello', "quote is not closed"),
        ("clips/../clips/a.mp4,good morning,ann,test", "both training and test"),
        ("clips/a.mp4,good night,ann,train", "another transcript"),
        ("https://clips.invalid/a.mp4,hello", "network address"),
        ("\\\\clips.invalid\\share\\a.mp4,hello", "network address"),
    ],
)
def test_invalid_row_error_names_line_and_cause(read_manifest, row, cause):
    with pytest.raises(InputError, match=f"list.csv, line 4: .*{cause}"):
        read_manifest(CLEAN + row)


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "no header"),
        ("file,words\nclips/a.mp4,hello", "utf-8", "must include text and any of video,"),
        ("video,text\n", "utf-8", "no clips"),
        ("video,text,Text\n", "utf-8", "two columns"),
        ("video,text\nclips/a.mp4,café", "cp1252", "line 2: not UTF-8"),
        (CLEAN, "utf-16", "line 1: not UTF-8"),
    ],
)
def test_invalid_header_or_encoding_raises(read_manifest, text, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read_manifest(text, encoding)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "path,label,speaker_id\na.mp4,yes,1",
            "line 1: found the columns path, label, speaker_id;",
        ),
        ("My clips\nvideo;words\na.mp4;yes", "line 2: found the columns video, words;"),
        ("a.mp4,yes\nb.mp4,no", "line 1: no header;"),
    ],
)
def test_unknown_header_names_the_columns_found_and_required(tmp_path, content, message):
    (tmp_path / "m.csv").write_text(content)
    with pytest.raises(InputError, match=f"{message} .*must include text and any of video,"):
        corpora.read(tmp_path / "m.csv")


def test_extra_columns_become_metadata(create_files):
    root = create_files("a.mp4")
    (root / "m.csv").write_text("video,text,Emotion\na.mp4,yes,Sad")
    assert corpora.read(root / "m.csv").utterances[0].metadata == {"emotion": "Sad"}


@pytest.mark.parametrize("layout", ["manifest", "kaldi"])
def test_corpus_transcripts_lose_their_tags(create_files, layout, caplog):
    root = create_files("a.mp4", "b.mp4", "c.mp4")
    texts = {"a": "[noise] Water (cold) <unk>", "b": "!SIL", "c": "Water (hot) (laughs)"}
    if layout == "manifest":
        rows = (f"{name}.mp4,{text}" for name, text in texts.items())
        (root / "manifest.csv").write_text("\n".join(["video,text", *rows]))
    else:
        (root / "text").write_text("\n".join(map(" ".join, texts.items())))
        (root / "video.scp").write_text("\n".join(f"{name} {name}.mp4" for name in texts))
    assert [(u.text, u.display_text) for u in corpora.read(root).utterances] == [
        ("water cold", "Water (cold)"),
        ("water hot", "Water (hot)"),
    ]
    assert "skipped 1 clip(s)" in caplog.text


def test_corpus_of_only_tags_raises(create_files):
    root = create_files("a.mp4")
    (root / "manifest.csv").write_text("video,text\na.mp4,[noise]")
    with pytest.raises(InputError, match="only non-speech tags"):
        corpora.read(root)


def test_spellings_are_merged_unless_their_symbols_differ(create_files):
    texts = ["thank you", "Thank you!", "Thank you!", "C++", "C#"]
    root = create_files(*(f"{row}.mp4" for row in range(len(texts))))
    rows = (f"{row}.mp4,{text}\n" for row, text in enumerate(texts))
    (root / "manifest.csv").write_text("video,text\n" + "".join(rows))
    assert {u.display_text: u.text for u in corpora.read(root).utterances} == {
        "Thank you!": "thank you",
        "C++": "C++",
        "C#": "C#",
    }

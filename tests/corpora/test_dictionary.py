import pytest

from dbm_jax.corpora.dictionary import match_phone_case, pronunciations, read_dictionary
from dbm_jax.errors import InputError


def get_first_pronunciations(words, path):
    return {word: variants[0] for word, variants in pronunciations(words, path=path).items()}


def test_cmudict_stress_is_removed_and_letter_names_come_first():
    assert pronunciations(["a", "seven", "don't"]) == {
        "a": [("EY",), ("AH",)],
        "seven": [("S", "EH", "V", "AH", "N")],
        "don't": [("D", "OW", "N", "T"), ("D", "OW", "N")],
    }


def test_lookup_order_is_file_then_extra_then_cmudict(tmp_path):
    (tmp_path / "d.txt").write_text("one w a N\none(2) o N\none w a N")
    entries = pronunciations(
        ["one", "two"], path=tmp_path / "d.txt", extra={"one": "x", "Two": "t u"}
    )
    assert entries == {"one": [("w", "a", "N"), ("o", "N")], "two": [("t", "u")]}


@pytest.mark.parametrize(
    "text",
    [
        "café K AE F EY\nいたい i t a i",
        "\ufeffCAFÉ  K AE0 F EY1\r\n\r\nいたい\u3000i t a i\r\n",
        "Lexicon\nWord;Phones\ncafe\u0301;K AE F EY\n;\nいたい;i t a i",
        'word,pronunciation\n"Café","K AE F EY"\nいたい,i,t,a,i',
        ";;; notes\ncafé\t1.0\tK AE F EY # French\ncafé(2) K AH F\n# more\nいたい\ti t a i",
    ],
)
def test_formatting_variants_give_the_same_pronunciations(tmp_path, text):
    (tmp_path / "d.txt").write_bytes(text.encode())
    assert get_first_pronunciations(["café", "いたい", "word"], tmp_path / "d.txt") == {
        "café": ("K", "AE", "F", "EY"),
        "いたい": ("i", "t", "a", "i"),
        "word": ("W", "ER", "D"),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a a\nb\n", "line 2: 'b' has no phones"), ("", "no line"), ("a a", "'qzx'.*d.txt")],
)
def test_malformed_dictionary_or_missing_word_raises(tmp_path, text, cause):
    (tmp_path / "d.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        pronunciations(["qzx"], path=tmp_path / "d.txt")


def test_exact_entry_overrides_one_that_differs_by_punctuation(tmp_path):
    (tmp_path / "d.txt").write_text("'CAUSE K AH0 Z\n'TIL T IH1 L\nCAUSE K AA1 Z\nC# S IY SH")
    assert get_first_pronunciations(["cause", "til", "C#", "Cause?"], tmp_path / "d.txt") == {
        "cause": ("K", "AA", "Z"),
        "til": ("T", "IH", "L"),
        "C#": ("S", "IY", "SH"),
        "Cause?": ("K", "AA", "Z"),
    }


@pytest.mark.parametrize(
    "line",
    [
        "binn 1 B IH N",
        "binn 5e-05 B IH N",
        "binn .5 B IH N",
        "binn;0,5;B IH N",
        "binn\t1\t0.0\t1\t2\tB IH1 N",
        "BINN [BIN] b ih n sp",
        "BINN [] 1.0 B IH N sil",
        "binn\t('B', 'IH', 'N')",
        "('binn', ['B', 'IH1', 'N'])",
        'binn ["B", "IH", "N"]',
        "binn [B IH N]",
        "binn /B IH N/",
    ],
)
def test_weights_and_markup_are_not_phones(tmp_path, line):
    (tmp_path / "d.txt").write_text(line)
    assert read_dictionary(tmp_path / "d.txt")["binn"] == [("B", "IH", "N")]


@pytest.mark.parametrize("weight", ["", "1", "1.0"])
@pytest.mark.parametrize(
    "entries", [{"oeuf": "9 f", "ty": "t 1", "yr": "1 r"}, {"a": "1 5 7 2 9", "b": "12 1"}]
)
def test_digits_that_are_phones_are_kept(tmp_path, weight, entries):
    (tmp_path / "d.txt").write_text("\n".join(f"{w} {weight} {p}" for w, p in entries.items()))
    assert read_dictionary(tmp_path / "d.txt") == {
        w: [tuple(p.split())] for w, p in entries.items()
    }


def test_tag_entries_do_not_override_words(tmp_path):
    (tmp_path / "d.txt").write_text("!SIL sil\n[noise] NSN\n<unk> spn\nbinn b ih n")
    assert get_first_pronunciations(["noise", "binn"], tmp_path / "d.txt") == {
        "noise": ("N", "OY", "Z"),
        "binn": ("B", "IH", "N"),
    }


def test_hyphenated_words_are_found_whole_and_in_parts(tmp_path):
    (tmp_path / "d.txt").write_text("zorp-blatt Z AO R P B L AE T\nx-qzz EH K S K W IH Z")
    assert get_first_pronunciations(
        ["well-known", "zorp-blatt", "zorp", "blatt", "qzz"], tmp_path / "d.txt"
    ) == {
        "well-known": ("W", "EH", "L", "N", "OW", "N"),
        "zorp-blatt": ("Z", "AO", "R", "P", "B", "L", "AE", "T"),
        "zorp": ("Z", "AO", "R", "P"),
        "blatt": ("B", "L", "AE", "T"),
        "qzz": ("K", "W", "IH", "Z"),
    }


def test_phones_follow_a_model_that_was_trained_on_lowercase_arpabet():
    entries = {"bin": [("B", "IH", "N")]}
    assert match_phone_case(entries, {"b", "ih", "n", "sp"}) == {"bin": [("b", "ih", "n")]}
    assert match_phone_case(entries, {"b", "i", "n"}) == entries


@pytest.mark.parametrize(
    "table",
    [
        "phones,word\nB IH N,binn",
        'Word;Phones;Notes\nbinn;"B IH N";checked twice',
        "id\tword\tpronunciation\n7\tbinn\tB IH N",
        "My new words,\n,\nword,phones\nbinn,B IH N",
        "```csv\nword,phones\nbinn,B IH N\n```",
    ],
)
def test_table_header_selects_the_columns(tmp_path, table):
    (tmp_path / "d.csv").write_text(table)
    assert read_dictionary(tmp_path / "d.csv") == {"binn": [("B", "IH", "N")]}

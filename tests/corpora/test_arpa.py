"""ARPA language model files, and decoding with them."""

import gzip
import math

import numpy as np
import pytest

from dbm_jax import pipeline
from dbm_jax.corpora import arpa
from dbm_jax.errors import InputError
from dbm_jax.hmm import ngrams
from dbm_jax.hmm.decoder import Decoder
from dbm_jax.hmm.lexicon import Lexicon

TRIGRAMS = r"""Made by hand.
\data\
ngram 1=5
ngram 2=2
ngram 3=1

\1-grams:
-99 <s> -0.1
-0.7 </s>
-3 <UNK>
-0.4 A -0.2
-0.5 B -0.3

\2-grams:
-0.2 <s> A -0.05
-0.3 A B -0.15

\3-grams:
-0.1 <s> A B
\end\
"""


def make_scores(lexicon, states):
    scores = 100 * (np.eye(lexicon.size, dtype=np.float32)[states] - 1)
    return pipeline.pad_clips([scores], 50.0, 1.6)


def test_arpa_round_trip_preserves_the_model(tmp_path):
    model = ngrams.estimate_bigrams([["café", "don't"], ["don't"]])
    (tmp_path / "m.arpa").write_text(arpa.format_arpa(model), encoding="utf-8")
    parsed = arpa.read(tmp_path / "m.arpa")
    assert parsed.keys() == model.keys()
    np.testing.assert_allclose([parsed[gram] for gram in model], list(model.values()), atol=1e-5)


@pytest.mark.parametrize(
    ("sentence", "log10"),
    [("ab", -0.2 - 0.1 - (0.15 + 0.3 + 0.7)), ("ba", -(0.1 + 0.5) - (0.3 + 0.4) - (0.2 + 0.7))],
)
def test_decoder_score_includes_the_trigram_probability(tmp_path, sentence, log10):
    (tmp_path / "m.arpa").write_text(TRIGRAMS)
    lexicon = Lexicon.of_words({"a": 2, "b": 2})
    grammar = ngrams.build_grammar(arpa.read(tmp_path / "m.arpa"))
    decoder = Decoder(grammar, lexicon, np.full(lexicon.size, 0.5, np.float32))
    (best,) = decoder.decode(make_scores(lexicon, lexicon.states(*sentence)))
    assert best.text == " ".join(sentence)
    assert best.score == pytest.approx(log10 * math.log(10) + 4 * math.log(0.5), abs=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-0.1 <s> A B\n", "", "truncated"),
        ("-0.3 A B", "-0,3 A B", "line 16: expected a log-probability"),
        ("-0.3 A B", "-0.3 A C", "line 16: 'C' is not among"),
        ("-0.5 B", "-0.5 A", "line 12: 'A' is listed twice"),
        ("ngram 2=2", "ngram 2=9999999", "line 4: the limit is"),
        ("\\1-grams:", "\\end\\", "not an ARPA"),
    ],
)
def test_malformed_file_error_names_the_line(tmp_path, old, new, cause):
    (tmp_path / "m.arpa").write_text(TRIGRAMS.replace(old, new))
    with pytest.raises(InputError, match=f"m.arpa.*{cause}"):
        arpa.read(tmp_path / "m.arpa")


def write_arpa(path, *sections):
    lines = ["\\data\\", *(f"ngram {n}={len(rows)}" for n, rows in enumerate(sections, 1))]
    for order, rows in enumerate(sections, 1):
        lines += [f"\\{order}-grams:", *rows]
    path.write_text("\n".join([*lines, "\\end\\"]))
    return path


def test_gzip_and_infinite_weights_give_the_same_model(tmp_path):
    (tmp_path / "m.arpa").write_text(TRIGRAMS)
    content = gzip.compress(TRIGRAMS.replace("-99", "-inf").encode())
    (tmp_path / "m.arpa.gz").write_bytes(content)
    assert arpa.read(tmp_path / "m.arpa.gz") == arpa.read(tmp_path / "m.arpa")
    (tmp_path / "m.arpa.gz").write_bytes(content[:-20])
    with pytest.raises(InputError, match="not a complete gzip file"):
        arpa.read(tmp_path / "m.arpa.gz")


def test_variants_of_one_word_are_merged_into_a_distribution(tmp_path):
    raw = ngrams.estimate_bigrams(
        [["BOYS", "run"], ["BOYS'", "toys"], ["run", "BOYS"], ["BOYS", "run"]]
    )
    (tmp_path / "m.arpa").write_text(arpa.format_arpa(raw))
    model = arpa.read(tmp_path / "m.arpa")
    words = "boys", "run", "toys"
    for history in (ngrams.START, *words):
        log_probabilities = [
            ngrams.get_log_probability(model, (history,), word) for word in (*words, ngrams.END)
        ]
        assert np.exp(log_probabilities).sum() == pytest.approx(1, abs=1e-4)
    conditionals = np.exp(
        [ngrams.get_log_probability(raw, (word,), "run") for word in ("BOYS", "BOYS'")]
    )
    assert math.exp(model["boys", "run"].log_probability) == pytest.approx(
        conditionals @ [0.75, 0.25], abs=1e-4
    )


def test_tags_and_punctuation_are_not_words(tmp_path):
    unigrams = ["-1 </s>", "-2 noise", "-1 [noise]", "-1 !SIL", "-1 <UNK>", "-1 ,"]
    model = arpa.read(write_arpa(tmp_path / "m.arpa", unigrams, ["-1 [noise] noise"]))
    assert model.keys() == {("</s>",), ("noise",)}
    assert model["noise",].log_probability == pytest.approx(-2 * math.log(10))


@pytest.mark.parametrize("bigrams", [[], [["-1 <s> well-known"]]])
def test_hyphenated_token_decodes_as_the_words_of_a_transcript(tmp_path, bigrams):
    path = write_arpa(tmp_path / "m.arpa", ["-99 <s>", "-1 </s>", "-1 well-known"], *bigrams)
    lexicon = Lexicon.of_words({"well": 2, "known": 2})
    loops = np.full(lexicon.size, 0.5, np.float32)
    decoder = Decoder(ngrams.build_grammar(arpa.read(path)), lexicon, loops)
    (best,) = decoder.decode(make_scores(lexicon, lexicon.states("well", "known", "well", "known")))
    assert best.text == "well known well known"
    assert best.score == pytest.approx(-3 * math.log(10) + 8 * math.log(0.5), abs=1e-4)


def test_unigram_model_has_no_all_silence_path(tmp_path):
    model = arpa.read(write_arpa(tmp_path / "m.arpa", ["-99 <s>", "-1 </s>", "-1 a"]))
    lexicon = Lexicon.of_words({"a": 2})
    decoder = Decoder(ngrams.build_grammar(model), lexicon, np.full(lexicon.size, 0.5, np.float32))
    (best,) = decoder.decode(
        make_scores(lexicon, np.repeat(np.arange(lexicon.silence_state_count), 4))
    )
    assert best.text == "a"

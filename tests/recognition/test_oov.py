"""Recognition of words and sentences that are not in the training data."""

import itertools

import pytest

import dbm_jax
from dbm_jax import cli
from dbm_jax.corpora import Corpus, Utterance, synthetic
from dbm_jax.errors import InputError
from dbm_jax.experiments import reporting
from dbm_jax.fitting import grammar_building

SLOTS = ("more", "see", "four", "wash", "me"), ("beef", "shoes", "mash", "qx")
SENTENCES = [" ".join(words) for words in itertools.product(*SLOTS)]
SETTINGS = {"grammar.kind": "slots", "grammar.slots": SLOTS, "hmm.passes": 2}


@pytest.fixture(scope="module")
def full_corpus():
    return synthetic.generate(SENTENCES, speakers=1, takes=2, size=(48, 64), seconds=2.4)


@pytest.fixture(scope="module")
def training_corpus(full_corpus):
    utterances = tuple(u for u in full_corpus.utterances if "me" not in u.words)
    return Corpus("synthetic", full_corpus.root, utterances, cropped=True)


def compute_detection_rate(recognizer, corpus, word, *, in_reference):
    utterances = [u for u in corpus.utterances if (word in u.words) == in_reference]
    return sum(word in recognizer.transcribe(u.video).text.split() for u in utterances) / len(
        utterances
    )


def test_oov_word_in_the_grammar_is_recognized_and_aligned(full_corpus, training_corpus, tmp_path):
    dbm_jax.train(training_corpus, system="dct_lda", settings=SETTINGS).save(tmp_path / "model")
    recognizer = dbm_jax.load(tmp_path / "model")
    assert compute_detection_rate(recognizer, full_corpus, "me", in_reference=True) >= 0.6
    assert compute_detection_rate(recognizer, full_corpus, "me", in_reference=False) <= 0.1

    utterance = next(u for u in full_corpus.utterances if u.text == "me qx")
    alignment = recognizer.align(utterance.video, utterance.text, reject=False)
    assert [phone.word for phone in alignment.phones] == ["M", "IY"]  # No dictionary has "qx".
    assert alignment.phones[-1].end == pytest.approx(alignment.words[0].end)
    assert reporting.compute_trellis(recognizer, utterance, "").words == alignment.words
    with pytest.raises(InputError, match="not trained on the word 'me'"):
        dbm_jax.adapt(recognizer, full_corpus)


def test_rare_words_use_phone_models_with_an_external_language_model(training_corpus, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(SENTENCES).upper())
    assert cli.main(["language-model", str(tmp_path / "text.txt"), f"--out={tmp_path}/m.arpa"]) == 0
    settings = {"grammar.arpa": str(tmp_path / "m.arpa"), "hmm.word_states": 12, "hmm.passes": 2}
    recognizer = dbm_jax.train(training_corpus, system="dct_lda", settings=settings)
    assert list(recognizer.oov_pronunciations) == ["me"]
    assert "qx" in recognizer.lexicon.unit_sizes and "wash" not in recognizer.lexicon.unit_sizes
    assert (
        dbm_jax.evaluate(recognizer, training_corpus).wer < 40
    )  # Trained on one recording of each sentence.


def test_word_without_a_pronunciation_raises_before_training(training_corpus):
    settings = SETTINGS | {"grammar.slots": ((*SLOTS[0], "zxqv"), SLOTS[1])}
    with pytest.raises(InputError, match="no pronunciation for 'zxqv'"):
        dbm_jax.train(training_corpus, system="dct_lda", settings=settings)


def test_oversized_vocabulary_raises_before_any_clip_is_opened(tmp_path):
    text = " ".join(f"w{index}" for index in range(grammar_building.MAX_WORDS + 1))
    corpus = Corpus("manifest", tmp_path, (Utterance("a", tmp_path / "a", text),))
    with pytest.raises(InputError, match="10001 different words, and the limit is 10000"):
        dbm_jax.train(corpus)


def test_phrase_file_sets_the_grammar_and_the_display_text(
    saved_model, test_utterances, tmp_path, capsys
):
    path = tmp_path / "phrases.txt"
    path.write_bytes("\ufeffThank  you!\r\n\r\nGood water\r\nMy tea\r\n".encode())
    listed, unlisted = (
        str(u.video) for u in test_utterances if u.text.startswith(("more", "thank"))
    )
    assert cli.main(["transcribe", str(saved_model), listed, unlisted, f"--phrases={path}"]) == 0
    assert sorted(line.split("\t")[1] for line in capsys.readouterr().out.splitlines()) == [
        "",
        "Thank you!",
    ]

    path.write_text("Thank zxqv")
    assert cli.main(["transcribe", str(saved_model), listed, f"--phrases={path}"]) != 0
    assert "phrases.txt: no pronunciation for 'zxqv'" in capsys.readouterr().err
    (tmp_path / "d.txt").write_text("zxqv Y UW")
    flags = [f"--phrases={path}", f"--dictionary={tmp_path / 'd.txt'}", "--guess"]
    assert cli.main(["transcribe", str(saved_model), listed, *flags]) == 0
    assert capsys.readouterr().out == "Thank zxqv\n"

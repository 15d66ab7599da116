import json
import random
from pathlib import Path

import jiwer
import numpy as np
import pytest
from scipy import stats

from dbm_jax import cli
from dbm_jax.corpora import Utterance
from dbm_jax.errors import InputError
from dbm_jax.evaluation import comparison, hypotheses, scoring
from dbm_jax.evaluation.hypotheses import HypothesisRecord

WORDS = "a", "é", "あ", ":)", "{x", "/", "@", "50%", ";;"


def corrupt_text(text, rng, error_weight):
    edits = (lambda w: w, lambda w: "", lambda w: "z", lambda w: f"{w} {rng.choice(WORDS)}")
    words = (rng.choices(edits, [10, *[error_weight] * 3])[0](word) for word in text.split())
    return " ".join(" ".join(words).split())


@pytest.fixture
def hypothesis_files(tmp_path):
    """Writes the hypotheses of a good and a poor system, with names that trn must escape."""
    rng = random.Random(0)
    utterances = [
        Utterance(
            f"my utterances/{n} (1).mp4", Path(), " ".join(rng.choices(WORDS, k=5)), f"s-{n % 2}"
        )
        for n in range(200)
    ]
    texts = {"good": [corrupt_text(u.text, rng, 1) for u in utterances]}
    texts["poor"] = [corrupt_text(u.text, rng, 2) for u in utterances]
    for system in texts:
        predictions = [scoring.Prediction(text) for text in texts[system]]
        hypotheses.write_records(
            tmp_path, system, hypotheses.make_records(utterances, predictions, synthetic=True)
        )
    return utterances, texts


def test_error_counts_match_sclite_for_each_speaker(hypothesis_files, sclite, tmp_path):
    utterances, texts = hypothesis_files
    references, speakers = [u.text for u in utterances], [u.speaker for u in utterances]
    actual = scoring.score(references, texts["poor"], speakers=speakers)
    expected = sclite(tmp_path / "reference.trn", tmp_path / "poor.trn")
    for name, s in {"Sum": actual, "s_1": actual.by_speaker["s-1"]}.items():
        assert expected[name][1:] == (s.substitutions, s.deletions, s.insertions)


def test_wer_is_the_minimum_edit_distance_where_sclite_overcounts():
    rng = random.Random(0)
    references, texts = ([" ".join(rng.choices("abcdef", k=k)) for _ in range(300)] for k in (6, 7))
    references, texts = [*references, "a b c d e"], [*texts, "x y z a b"]
    assert scoring.score(references, texts).wer == pytest.approx(100 * jiwer.wer(references, texts))


def test_cer_and_error_counts_match_jiwer(hypothesis_files):
    utterances, texts = hypothesis_files
    references, texts = [u.text for u in utterances], ["", *texts["poor"][1:]]
    score = scoring.score(references, texts)
    assert score.cer == pytest.approx(100 * jiwer.cer(references, texts))
    assert scoring.count_errors(references, texts)[0].sum() == round(score.wer * score.words / 100)


def test_compare_resamples_speakers_and_counts_rejections(tmp_path):
    """A wins every clip of one speaker and ties the others: not significant over speakers."""
    utterances = [Utterance(str(n), Path(), "yes", f"s{n % 4}") for n in range(80)]
    accepted, rejected = scoring.Prediction("yes"), scoring.Prediction("", ("yes",), "still")
    systems = {"a": [accepted] * 80, "b": [rejected, accepted, accepted, accepted] * 20}
    for name, predictions in systems.items():
        hypotheses.write_records(
            tmp_path, name, hypotheses.make_records(utterances, predictions, synthetic=True)
        )
    for suffix, forced_wer in (("jsonl", 0), ("trn", None)):
        pair = hypotheses.read_pair(tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}")
        result = comparison.compare(*pair)
        assert (result.difference, result.interval_unit, result.p_value) == (-25, "speaker", 1)
        assert result.interval[0] < -25 < 0 < result.interval[1]
        assert (result.rejected_a, result.rejected_b, result.forced_wer_b) == (0, 20, forced_wer)
    assert "0 / 20" in comparison.build_comparison_table("", {("a", "b"): result}).format_text()


@pytest.mark.parametrize(
    "differences", [[1, 2, -1, 3, 0, 2, 1, -2, 4], [-1, -1, -3], [1, -1], [0, 0]]
)
def test_p_value_matches_the_exhaustive_permutation_test(differences):
    exact = stats.permutation_test([differences], np.sum, permutation_type="samples").pvalue
    assert comparison.compute_p_value(np.array(differences)) == pytest.approx(exact)


def test_p_value_matches_mcnemar_for_single_words():
    differences = np.repeat([1, -1, 0], [5200, 5000, 9000])
    assert comparison.compute_p_value(differences) == pytest.approx(
        stats.binomtest(5200, 10200).pvalue
    )


def test_utterance_decoded_with_several_seeds_counts_once():
    a, b = (
        [HypothesisRecord(str(n), "a", "ab"[n < error_count]) for n in range(20)]
        for error_count in (3, 8)
    )
    once = comparison.compare(a, b[::-1])
    assert (once.difference, once.better, once.worse) == (-25, 5, 0)
    assert once.p_value == pytest.approx(2 / 2**5)
    assert comparison.compare(3 * a, 3 * b) == once
    assert comparison.are_paired(a, b[::-1]) and not comparison.are_paired(a, 2 * b)


def test_compare_gives_equal_results_for_jsonl_and_trn(hypothesis_files, tmp_path, capsys):
    utterances, texts = hypothesis_files
    expected = scoring.paired_difference([u.text for u in utterances], texts["good"], texts["poor"])
    lines = (tmp_path / "poor.trn").read_text(encoding="utf-8").splitlines()
    retyped = "\ufeff;; A comment\r\n\r\n" + "\r\n".join(lines[::-1]).replace("z ", "Z\t")
    (tmp_path / "retyped.txt").write_bytes(retyped.encode())
    for pair in ("good.jsonl poor.jsonl", "good.trn poor.trn", "good.jsonl retyped.txt"):
        files = [str(tmp_path / name) for name in pair.split()]
        assert cli.main(["compare", *files, "--format=json"]) == 0
        result = json.loads(capsys.readouterr().out)
        assert [result["difference"], *result["interval"]] == pytest.approx(expected)
        assert result["p_value"] < 0.001
    assert cli.main(["compare", *files]) == 0
    assert "200 clips (synthetic)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.trn", "yes (1)\n", "b.trn: no line for the clip '2'"),
        ("b.trn", "yes (1)\nno (2)\nno (3)\n", "reference.trn: no line for the clip '3'"),
        ("b.trn", "yes (1)\nno (1)\n", "line 2: the clip '1' is listed twice"),
        ("b.trn", "1 yes\n", "line 1: it does not end in an id"),
        ("b.trn", "\n", "no clips are listed"),
        ("b.jsonl", '{"name": "1", "text": "yes"}', "line 1: .*`reference`"),
        (
            "b.jsonl",
            '{"name": "1", "reference": "no", "text": ""}',
            "'1' has a different reference",
        ),
    ],
)
def test_read_pair_rejects_mismatched_files(name, content, cause, tmp_path):
    for file in ("a.trn", "reference.trn"):
        (tmp_path / file).write_text("yes (1)\nno (2)\n")
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        hypotheses.read_pair(tmp_path / "a.trn", tmp_path / name)

import json

import numpy as np
import pytest

from dbm_jax.errors import InputError
from dbm_jax.evaluation import intervals, score_tables
from dbm_jax.evaluation.scoring import UNREADABLE, Prediction, paired_difference, score


def test_counts_and_rates_match_a_worked_example():
    result = score(
        ["a b c d", "e f", "g h", "i j"],
        ["a x c d y", "", "g h", "i j"],
        speakers=["s10", "s10", "s2", ""],
    )
    assert (result.substitutions, result.deletions, result.insertions) == (1, 2, 1)
    assert (result.words, result.sentences, result.sentence_accuracy) == (10, 4, 50)
    assert (result.wer, result.word_accuracy, result.word_correctness) == (40, 60, 70)
    assert result.get_most_common_errors() == [
        ("", "y", 1),
        ("b", "x", 1),
        ("e", "", 1),
        ("f", "", 1),
    ]
    assert [(name, s.words) for name, s in result.by_speaker.items()] == [("s2", 2), ("s10", 6)]
    assert json.loads(json.dumps(result.summary()))["by_speaker"]["s2"]["wer"] == 0


def test_empty_hypotheses_are_all_deletions():
    result = score(["a b", "c"], ["", " "])
    assert (result.wer, result.deletions, result.interval) == (100, 3, (100, 100))


def test_single_word_interval_is_binomial_and_order_invariant():
    references, texts = ["a"] * 1000, ["b"] * 200 + ["a"] * 800
    half_width = 196 * np.sqrt(0.2 * 0.8 / 1000)
    assert score(references, texts).interval == pytest.approx(
        (20 - half_width, 20 + half_width), abs=0.3
    )
    assert score(references, texts).interval == score(references, texts[::-1]).interval


def test_rejections_forced_accuracy_and_top_k_come_from_one_set_of_predictions():
    predictions = [
        Prediction("a b", ("a b", "c")),
        Prediction("", ("a b", "c"), "still"),
        Prediction("", ("a c", "c", "a b"), "toss-up"),
        Prediction("", reason=UNREADABLE),
    ]
    result = score(["a b"] * 4, predictions, columns={"room": ["x", "x", "y", ""]})
    assert (result.wer, result.rejected, result.unreadable, result.forced_wer) == (75, 2, 1, 37.5)
    assert (result.sentence_accuracy, result.top_k_accuracy) == (25, (50, 50, 75, 75, 75))
    rooms = json.loads(json.dumps(result.summary()))["by_column"]["room"]
    assert {name: (s["rejected"], s["forced_wer"]) for name, s in rooms.items()} == {
        "x": (1, 0),
        "y": (1, 50),
    }
    table = score_tables.build_word_table("", {"system": result})
    assert table.rows[0][-2:] == (2, 37.5) and "count as deletions" in table.format_text()
    assert score(["a"], [""]).forced_wer is None


@pytest.mark.parametrize("speaker_count", [3, 5, 15])
def test_speaker_interval_covers_the_population_rate(speaker_count):
    rng, trials = np.random.default_rng(0), 150
    speakers = np.repeat(np.arange(speaker_count), 40)
    words, names, covered = np.full(len(speakers), 5), list(map(str, speakers)), np.zeros(2)
    for _ in range(trials):
        errors = rng.binomial(5, rng.beta(3, 7, speaker_count)[speakers])
        estimates = (intervals.estimate_interval(errors, words, keys) for keys in (names, ()))
        covered += [low <= 30 <= high for low, high in estimates]
    by_speaker, by_sentence = covered / trials
    assert by_sentence < 0.5 and 0.85 <= by_speaker < 1


def test_interval_unit_is_reported_and_bounds_stay_in_range():
    references, texts = ["a"] * 6, ["a"] * 4 + ["b"] * 2
    two, three = (score(references, texts, speakers=list(ids)) for ids in ("111222", "112233"))
    assert (two.interval_unit, three.interval_unit) == ("sentence", "speaker")
    assert three.interval == (0, 100)
    assert "resample speakers" in score_tables.build_word_table("", {"s": three}).format_text()


def test_paired_interval_excludes_zero_where_separate_intervals_overlap():
    references, a, b = ["a"] * 200, ["b"] * 110 + ["a"] * 90, ["b"] * 100 + ["a"] * 100
    assert score(references, a).interval[0] < score(references, b).interval[1]
    difference, low, high = paired_difference(references, a, b)
    assert 0 < low < difference == 5 < high
    assert paired_difference(references, a, a) == (0, 0, 0)


@pytest.mark.parametrize("references", [[], [" "]])
def test_empty_references_raise_input_error(references):
    with pytest.raises(InputError, match="nothing to score"):
        score(references, references)

import parselmouth
import pytest
from parselmouth.praat import call

from dbm_jax.formats import timings

WORDS = [('say "あ"', 0.2, 0.5), ("b", 0.5, 0.1 + 0.2 + 0.4), ("(c)", 0.9, 1.24)]


def test_praat_reads_a_textgrid_with_its_gaps_filled(tmp_path):
    text = timings.format_textgrid({"words": WORDS, "phones": []}, seconds=1.2)
    (tmp_path / "a.TextGrid").write_text(text, encoding="utf-8")
    grid = parselmouth.read(str(tmp_path / "a.TextGrid"))

    def read_tier(number):
        queries = "Get label of interval", "Get start time of interval", "Get end time of interval"
        count = call(grid, "Get number of intervals", number)
        return [tuple(call(grid, query, number, i + 1) for query in queries) for i in range(count)]

    assert [call(grid, "Get tier name", number) for number in (1, 2)] == ["words", "phones"]
    assert read_tier(1) == [("", 0, 0.2), WORDS[0], ("b", 0.5, 0.7), ("", 0.7, 0.9), WORDS[2]]
    assert read_tier(2) == [("", 0, 1.24)]


@pytest.mark.parametrize(("end", "counts"), [(2.0, (3, 0, 0, 0)), (0.8, (2, 0, 1, 1))])
def test_sclite_finds_a_ctms_words_at_their_times(end, counts, sclite, tmp_path):
    words = [("a", 0.2, 0.5), ("é", 0.5, 0.7), ("(c)", 0.9, 1.2)]
    (tmp_path / "a.ctm").write_text(timings.format_ctm("my clip", words), encoding="utf-8")
    segments = f"my%20clip 1 ann 0 {end} a é %28c%29\nmy%20clip 1 ann {end} 3\n"
    (tmp_path / "a.stm").write_text(segments, encoding="utf-8")
    assert sclite(tmp_path / "a.stm", tmp_path / "a.ctm")["ann"] == counts

import base64
import io
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from benchmarks import browser
from dbm_jax.errors import InputError
from dbm_jax.evaluation.report import write_report
from dbm_jax.evaluation.scoring import score
from dbm_jax.evaluation.tables import Table
from dbm_jax.evaluation.trellis import Trellis


@pytest.fixture
def render_report(tmp_path):
    def render_html(**contents):
        write_report(tmp_path / "r.html", **{"title": "Run", "synthetic": False} | contents)
        return (tmp_path / "r.html").read_text(encoding="utf-8")

    return render_html


def test_table_columns_align_with_wide_characters():
    table = Table("T", ["phrase", "WER"], [["いたい", np.float32(12.34)], ["no", 7], ["x", None]])
    assert table.format_text().splitlines() == [
        "T",
        "phrase   WER",
        "------  ----",
        "いたい  12.3",
        "no         7",
        "x          -",
    ]


def test_only_synthetic_reports_are_labelled(render_report):
    assert "Synthetic data" in render_report(synthetic=True)
    assert "ynthetic" not in render_report()


def test_scores_speakers_confusions_and_curves_are_shown(render_report):
    result = score(["bee pea", "pea"], ["pea pea", "pea"], speakers=["ann", "bob"])
    curves = {"hmm": {"loss": [3, float("nan"), 2, 1], "flat": [1, 1], "once": [1], "never": []}}
    html = render_report(scores={"dct": result}, curves=curves)
    assert all(text in html for text in (">ann<", ">50.0<", "bee</bdi> → <bdi>pea</bdi> ×1"))
    assert re.findall(r'points="(.*?)"', html) == [
        "0.0,0.0 66.7,50.0 100.0,100.0",
        "0.0,0.0 100.0,0.0",
    ]


@pytest.mark.skipif(not browser.CHROMIUM_PATH, reason="needs chromium on the PATH")
def test_confusion_arrow_points_at_the_hypothesis_in_right_to_left_text(render_report):
    words = ["מים", "לחם", "ماء", "خبز"]
    html = render_report(
        scores={"s": score([words[0], words[0], words[2]], [words[1], words[1], words[3]])}
    )
    with browser.launch_chromium() as context:
        tab = context.new_page()
        tab.set_content(html)
        summary = tab.locator("summary")
        offsets = [summary.get_by_text(word, exact=True).bounding_box()["x"] for word in words]
    assert offsets == sorted(offsets)


def test_user_text_is_escaped_and_no_resource_is_external(render_report):
    text = '<blink>"&$\\x$あ'
    figure = Figure()
    figure.subplots().set(title=text, xticks=[0], xticklabels=[text], yscale="log")
    html = render_report(
        title=text,
        notes=[text],
        tables=[Table(text, [text], [[text]])],
        scores={text: score([text, "a"], ["a", text], speakers=[text, "b"])},
        curves={text: {text: [1, 2]}},
        figures={text: figure},
    )
    assert "<blink" not in html and "&lt;blink&gt;" in html
    (source,) = re.findall(r'(?:src|href)="(.*?)"', html)
    svg = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")).decode()
    assert "$\\x$あ" in svg and "<blink" not in svg
    assert not re.search(r"<text[^>]*>[^<]*mathdefault", svg)


def test_confusion_matrix_is_bounded_and_keeps_the_most_common_error(render_report):
    references = [f"w{n}" for n in range(500)] + ["zed"] * 5
    html = render_report(scores={"s": score(references, ["x"] * len(references))})
    assert "<th>zed</th>" in html and html.count("<td") < 3000


def test_unwritable_path_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        write_report(tmp_path, title="Run", synthetic=False)


def test_trellis_shows_the_alignment_over_the_score_gaps(render_report):
    score_gaps = np.array([[0.0, 4], [0, 4], [4, 0]])
    trellis = Trellis("clip", "no", [("yes", 0.5, 1.5)], 2.0, score_gaps, np.array([0, 0, 1]))
    html = render_report(trellises={"system": trellis})
    assert 'points="0.5,1.5 1.5,1.5 2.5,0.5"' in html and "left:25.00%;width:50.00%" in html
    (png,) = re.findall(r'data:image/png;base64,(.*?)"', html)
    is_dark = np.array(Image.open(io.BytesIO(base64.b64decode(png))).convert("L")) < 128
    assert is_dark.tolist() == [[False, False, True], [True, True, False]]

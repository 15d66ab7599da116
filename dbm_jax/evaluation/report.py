"""Writes a run's results as one self-contained HTML file.

The template renders confusion matrices, trellises and curves itself, since Matplotlib is slow.
"""

import base64
import collections
import io
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np

from dbm_jax import storage
from dbm_jax.evaluation.score_tables import build_group_tables
from dbm_jax.evaluation.scoring import Score
from dbm_jax.evaluation.tables import Table
from dbm_jax.evaluation.trellis import Trellis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_MATRIX_WORDS = 52
"""The confusion matrix of a larger vocabulary shows only the words with the most errors."""


class _ConfusionMatrix(NamedTuple):
    """A confusion matrix, in which "" stands for an insertion or a deletion.

    Attributes:
        columns: The hypothesis words.
        rows: Each reference word, with a (count, fraction of its occurrences) for each column.
    """

    columns: list[str]
    rows: list[tuple[str, list[tuple[int, float]]]]


class _Curve(NamedTuple):
    """A metric's SVG polyline in a 100 x 100 box, with its range and final value."""

    points: str
    low: float
    high: float
    last: float
    epoch_count: int


def write_report(
    path: str | Path,
    *,
    title: str,
    synthetic: bool,
    notes: Sequence[str] = (),
    scores: Mapping[str, Score] | None = None,
    tables: Sequence[Table] = (),
    trellises: Mapping[str, Trellis] | None = None,
    curves: Mapping[str, Mapping[str, Sequence[float]]] | None = None,
    figures: Mapping[str, Figure] | None = None,
) -> None:
    """Writes the HTML report. Every string is escaped.

    Args:
        path: The HTML file.
        title: Its heading.
        synthetic: Whether to show a warning that the data is synthetic.
        notes: Paragraphs shown above the tables, such as which clips were skipped.
        scores: Each system's score, for its confusions and its results by speaker and column.
        tables: The main results.
        trellises: For each system, one clip's state scores and alignment.
        curves: For each stage and each of its metrics, the value after each epoch.
        figures: Matplotlib figures, by caption.
    """
    scores = scores or {}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        title=title,
        synthetic=synthetic,
        notes=notes,
        tables=tables,
        trellises=trellises or {},
        scores=scores,
        groups={system: build_group_tables(score) for system, score in scores.items()},
        matrices={system: _build_confusion_matrix(score) for system, score in scores.items()},
        curves=_build_curves(curves or {}),
        figures={caption: _encode_svg(figure) for caption, figure in (figures or {}).items()},
    )
    storage.write_output(storage.expand_path(path), page)


def plot_filmstrip(crops: np.ndarray, count: int = 10) -> Figure:
    """Returns a figure of `count` evenly spaced frames of `crops`, side by side."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(count, 1))
    axes = figure.subplots()
    indices = np.linspace(0, len(crops) - 1, count).round().astype(int)
    axes.imshow(np.hstack(list(crops[indices])), cmap="gray", vmin=0, vmax=255)
    axes.set_axis_off()
    return figure


def _build_confusion_matrix(score: Score) -> _ConfusionMatrix:
    reference_counts: collections.Counter[str] = collections.Counter()
    error_counts: collections.Counter[str] = collections.Counter()
    for (reference, hypothesis), count in score.confusions.items():
        reference_counts[reference] += count
        errors = count if reference != hypothesis else 0
        error_counts.update({word: errors for word in (reference, hypothesis) if word})
    top_words = (word for word, _ in error_counts.most_common(_MAX_MATRIX_WORDS))
    words = [*sorted(top_words, key=lambda word: (len(word) > 1, word)), ""]

    def build_row(reference: str) -> list[tuple[int, float]]:
        counts = (score.confusions.get((reference, hypothesis), 0) for hypothesis in words)
        return [(count, count / reference_counts[reference]) for count in counts]

    rows = [(word, build_row(word)) for word in words if reference_counts[word]]
    return _ConfusionMatrix(words, rows)


def _build_curves(
    stages: Mapping[str, Mapping[str, Sequence[float]]],
) -> list[tuple[str, str, _Curve]]:
    """Returns (stage, metric, curve) for each metric that has at least two finite values."""
    return [
        (stage, metric, _build_curve(values))
        for stage, metrics in stages.items()
        for metric, values in metrics.items()
        if sum(map(math.isfinite, values)) > 1
    ]


def _build_curve(values: Sequence[float]) -> _Curve:
    finite = {index: float(value) for index, value in enumerate(values) if math.isfinite(value)}
    low, high = min(finite.values()), max(finite.values())
    points = (
        f"{100 * index / (len(values) - 1):.1f},{100 * (high - value) / (high - low or 1):.1f}"
        for index, value in finite.items()
    )
    return _Curve(" ".join(points), low, high, float(values[-1]), len(values))


def _encode_svg(figure: Figure) -> str:
    """Returns `figure` as base64 SVG. Text stays text, so the browser's fonts cover any script."""
    import matplotlib
    from matplotlib.text import Text

    axes = (axis for plot in figure.axes for axis in (plot.xaxis, plot.yaxis))
    log_axes = (axis for axis in axes if axis.get_scale() != "linear")
    math_labels = [label for axis in log_axes for label in axis.get_ticklabels(which="both")]
    for text in figure.findobj(Text):
        text.set_parse_math(text in math_labels)  # Elsewhere, a dollar sign is a dollar sign.
    buffer = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "dbm_jax"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
    return base64.b64encode(buffer.getvalue()).decode()

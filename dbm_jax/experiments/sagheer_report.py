"""Table 2 and Figure 3 of Sagheer et al. (2005), and plots of the codebooks."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure
from skimage.util import montage

from dbm_jax.corpora import Utterance
from dbm_jax.evaluation.tables import Table
from dbm_jax.experiments.results import Results
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.hmm.lexicon import SILENCE
from dbm_jax.pipeline import Node
from dbm_jax.systems import sagheer

_EPSILON = 1e-12
"""Avoids division by zero for a neuron that is never the best-matching unit."""

_COLOR_SCALE_MAX = 1.8
"""The upper end of the colour scale. It exceeds 1 so that black labels stay legible."""


def build_tables(results: Results) -> list[Table]:
    """Returns Table 2: word and sentence accuracy on the training and the test utterances."""
    training, test = results.trained_on.scores(), results.test.scores()
    rows: list[list[object]] = []
    for system, score in test.items():
        pair = training.get(system), score
        words = [s and s.word_accuracy for s in pair]
        sentences = [s and s.sentence_accuracy for s in pair]
        rows.append([system, *words, *sentences, score.rejected, score.forced_word_accuracy])
    columns = (
        *("System", "Words, training", "Words, test", "Sentences, training", "Sentences, test"),
        *("Rejected, test", "Forced words, test"),
    )
    return [Table("Table 2: accuracy in percent", columns, rows)]


def build_figures(context: TrainingContext, test: Sequence[Utterance]) -> dict[str, Figure]:
    """Plots each system's first codebook, and its output map labelled by the training data."""
    figures = {}
    for system in filter(sagheer.SYSTEMS.__contains__, context.config.systems):
        codebook = _plot_codebook(context, system)
        output_map = _plot_output_map(context, sagheer.sheets(context, system)[-1])
        figures[f"{system}: the lowest codebook, in its middle column"] = codebook
        figures[f"{system}: the output map by phone (Figure 3)"] = output_map
    return figures


def label_neurons(counts: Int[np.ndarray, "U P"]) -> tuple[np.ndarray, Float[np.ndarray, " U"]]:
    """Labels each neuron with the phone that selects it at the highest rate.

    Counts are normalised for each phone first, or silence and "a" would label every neuron.

    Args:
        counts: For each neuron and phone, the frames of that phone whose best match is that neuron.

    Returns:
        Each neuron's phone index, and that phone's fraction of the neuron's normalised counts.
    """
    rates = counts / np.maximum(counts.sum(0), 1)
    return rates.argmax(1), rates.max(1) / np.maximum(rates.sum(1), _EPSILON)


def _plot_codebook(context: TrainingContext, system: str) -> Figure:
    model, first_layer = context.config[system], sagheer.sheets(context, system)[0]
    field = model.first.field if "first" in model else model.retina
    shape = model.first.lower if "first" in model else context.config.maps.output
    codebooks = first_layer.params["codebooks"]
    neurons = codebooks[len(codebooks) // 2].reshape(-1, *field)
    limit = np.abs(neurons).max()
    tiles = (shape[0], len(neurons) // shape[0])
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    mosaic = montage(neurons, fill=limit, grid_shape=tiles, padding_width=1)
    axes.imshow(mosaic, cmap="gray", vmin=-limit, vmax=limit)
    axes.set(xticks=[], yticks=[], xlabel="Darker or lighter than the clip's mean frame")
    return figure


def _plot_output_map(context: TrainingContext, output: Node) -> Figure:
    shape, units = context.config.maps.output, list(context.lexicon.unit_sizes)
    state_to_unit = np.array([units.index(unit) for unit in context.lexicon.state_units])
    coordinates, labels = context.collect(output), context.collect(context.labels)
    counts = np.zeros((np.prod(shape), len(units)), int)
    for clip in context.clips:
        states = labels[clip]
        frames = np.arange(len(states)) * len(coordinates[clip]) // max(len(states), 1)
        winners = coordinates[clip][frames, 0, 0].round().astype(int)
        neurons = np.ravel_multi_index(winners.T, shape)
        np.add.at(counts, (neurons, state_to_unit[states]), 1)

    unit_indices, purities = (part.reshape(shape[0], -1) for part in label_neurons(counts))
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(purities, cmap="Blues", vmin=0, vmax=_COLOR_SCALE_MAX)
    figure.colorbar(image, label="Purity, with equal phone priors").ax.set_ylim(0, 1)
    for row, column in np.argwhere(purities > 0):
        name = units[unit_indices[row, column]].replace(SILENCE, "·")
        axes.text(column, row, name, ha="center", va="center", size=13, parse_math=False)
    axes.set(xlabel="· is silence, and a blank neuron won no frame")
    return figure

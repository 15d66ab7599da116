"""Draws the README's image: a GRID test clip's mouth crops, above the recognized words.

python -m benchmarks.banner MODEL GRID
"""

import numpy as np
from matplotlib.figure import Figure

import dbm_jax
from benchmarks import common, datasets

_CROP_COUNT = 12


def main():
    flags = common.parse_flags(__doc__, "model", "grid")
    recognizer, utterance = dbm_jax.load(flags.model), datasets.read_grid(flags.grid)[1].test[0]
    words = recognizer.transcribe(utterance.video).words
    crops = datasets.load_crops(recognizer, utterance)
    start, end = words[0].start, words[-1].end
    times = start + (np.arange(_CROP_COUNT) + 0.5) / _CROP_COUNT * (end - start)
    strip = np.hstack(crops[(times * recognizer.roi.fps).astype(int), 8:-8, 12:-12])

    figure = Figure(figsize=(8, 1.0))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(start, end), ylim=(-0.65, 1))
    axes.imshow(strip, cmap="gray", extent=(start, end, 0, 1), aspect="auto")
    for word in words:
        span = [word.start + 0.006, word.end - 0.006]
        axes.plot(span, [-0.1, -0.1], linewidth=3, solid_capstyle="butt")
        axes.text((word.start + word.end) / 2, -0.4, word.word, ha="center", va="center", size=13)
    axes.axis("off")
    common.save_figure(figure, "reading.png")


if __name__ == "__main__":
    main()

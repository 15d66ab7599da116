"""WER when the test crops are translated, scaled or rotated, and the speed of the SOM features.

    python -m benchmarks.accuracy.invariance GRID MODEL... [--clips=N] [--plot=IMAGE.png]

The models were trained on unwarped crops. The warp is applied after face tracking, which therefore
cannot undo it. Shifts are percentages of the crop's width.
"""

import functools

import numpy as np
from matplotlib.figure import Figure

import dbm_jax
from benchmarks import common, datasets
from dbm_jax import pipeline
from dbm_jax.engine import executor
from dbm_jax.evaluation import scoring
from dbm_jax.evaluation.tables import Table
from dbm_jax.features.geometry import Warp
from dbm_jax.hypercolumn.stages import SomLayer
from dbm_jax.pipeline import Node

_MAGNITUDES = {
    "Shift sideways, %": (0, 5, 10, 15),
    "Shift up or down, %": (0, 5, 10, 15),
    "Scale, %": (-20, -10, 0, 10, 20),
    "Rotation, °": (0, 7.5, 15),
}


def make_warps(warp_type, magnitude, crop_width):
    """Returns the warps of even and odd clips. Shifts and rotations alternate in sign."""
    pixels = magnitude / 100 * crop_width
    return {
        "Shift sideways, %": (Warp(shift=(0, pixels)), Warp(shift=(0, -pixels))),
        "Shift up or down, %": (Warp(shift=(pixels, 0)), Warp(shift=(-pixels, 0))),
        "Scale, %": (Warp(scale=1 + magnitude / 100),) * 2,
        "Rotation, °": (Warp(angle=magnitude), Warp(angle=-magnitude)),
    }[warp_type]


def compute_wers(recognizers, clips, references, warps):
    """Returns each recognizer's WER on the same warped crops."""
    (source,) = recognizers[0].scorer.iter_sources()
    rows = []
    for index, clip in enumerate(clips):
        warped = executor.run_clip(Node(warps[index % 2], (Node(source),)), {"video": clip})
        inputs = {"video": pipeline.unpad_clips(warped)[0].round().astype(np.uint8)}
        rows.append([recognizer.read(inputs, reject=False).text for recognizer in recognizers])
    return [scoring.score(references, hypotheses).wer for hypotheses in zip(*rows, strict=True)]


def report_feature_speed(recognizer, clips):
    """Prints the speed from crops to the output map, one clip at a time as in `transcribe`."""
    layers = [node for node in recognizer.scorer.lineage if isinstance(node.stage, SomLayer)]
    if not layers:
        return

    def extract_features(clips):
        for clip in clips:
            pipeline.unpad_clips(executor.run_clip(layers[-1], {"video": clip}))

    extract_features(clips[:1])
    _, duration = common.time_call(extract_features, clips)
    speed = sum(map(len, clips)) / recognizer.roi.fps / duration.cpu
    print(f"{recognizer.system}: features at {speed:.0f}x real time per core")


def plot_wers(system_names, curves, path):
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (warp_type, wers) in zip(panels, curves.items(), strict=True):
        axes.plot(_MAGNITUDES[warp_type], wers, marker="o", label=system_names)
        axes.set(xlabel=warp_type, xticks=_MAGNITUDES[warp_type], ylim=(0, 100))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Word error rate, %")
    panels[-1].legend()
    figure.savefig(path, dpi=100)


def main():
    flags = common.parse_flags(__doc__, "grid", "models...", clips=0, plot="")
    recognizers = [dbm_jax.load(model) for model in flags.models]
    system_names, roi = [recognizer.system for recognizer in recognizers], recognizers[0].roi
    if any(recognizer.roi != roi for recognizer in recognizers):
        raise SystemExit(f"every model must have the crop settings of the first, {roi}")
    test = datasets.read_grid(flags.grid)[1].test[: flags.clips or None]
    clips = [datasets.load_crops(recognizers[0], utterance) for utterance in test]
    references = [utterance.text for utterance in test]

    for recognizer in recognizers:
        report_feature_speed(recognizer, clips[:30])
    get_wers = functools.cache(functools.partial(compute_wers, recognizers, clips, references))
    curves = {}
    for warp_type, magnitudes in _MAGNITUDES.items():
        wers = [get_wers(make_warps(warp_type, magnitude, roi.width)) for magnitude in magnitudes]
        rows = [(str(magnitude), *row) for magnitude, row in zip(magnitudes, wers, strict=True)]
        table = Table(f"\nWER % on {len(test)} clips", (warp_type, *system_names), rows)
        print(table.format_text(), flush=True)
        curves[warp_type] = np.array(wers)
    if flags.plot:
        plot_wers(system_names, curves, flags.plot)


if __name__ == "__main__":
    main()

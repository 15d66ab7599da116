"""Speed of LBP-TOP against scikit-image, on a clip of 75 frames of 60x80 pixels.

taskset -c 0 python -m benchmarks.peers.lbp
"""

import jax
import numpy as np
from skimage.feature import local_binary_pattern

from benchmarks import common
from dbm_jax import pipeline
from dbm_jax.features import lbp


def compute_with_skimage(clip, stage):
    """Returns the features of an `LbpTop` whose temporal and spatial radii are equal."""
    radius, (row_count, column_count) = stage.radius, stage.blocks
    volume = np.pad(clip, ((radius, radius), (0, 0), (0, 0)), mode="edge")
    interior = slice(radius, -radius)
    histograms = []
    for plane in lbp.PLANES:
        (normal_axis,) = {0, 1, 2} - set(plane)
        code_images = [
            local_binary_pattern(image, 8, radius, "nri_uniform")[interior, interior]
            for image in np.moveaxis(volume, normal_axis, 0)[interior]
        ]
        codes = np.stack(code_images, normal_axis).astype(int)
        frame, y, x = np.indices(codes.shape, sparse=True)
        block_row = frame * row_count + y * row_count // y.size
        block = block_row * column_count + x * column_count // x.size
        bin_count = len(clip) * row_count * column_count * lbp.BINS
        counts = np.bincount((block * lbp.BINS + codes).ravel(), minlength=bin_count)
        counts = counts.reshape(len(clip), -1, lbp.BINS)
        histograms.append(counts / counts.sum(axis=-1, keepdims=True))
    return np.sqrt(np.stack(histograms, axis=1)).reshape(len(clip), -1)


def main():
    common.parse_flags(__doc__)
    clip = np.random.default_rng(0).integers(0, 256, (75, 60, 80), np.uint8)
    stage = lbp.LbpTop(radius=3, time_radius=3)
    apply, stream = jax.jit(stage.apply), pipeline.pad_clips([clip], 25, 3)
    actual, our_seconds = common.time_best_of(lambda: np.asarray(apply({}, stream).values[0]), 20)
    expected, peer_seconds = common.time_best_of(lambda: compute_with_skimage(clip, stage))
    agreement = np.mean(np.isclose(actual, expected, atol=1e-5))
    assert agreement > 0.999, f"over 99.9% of the values must agree, got {agreement:.2%}"
    print(
        f"LBP-TOP: {our_seconds * 1e3:.1f} ms against {peer_seconds * 1e3:.0f} ms, "
        f"{peer_seconds / our_seconds:.1f}x; {agreement:.2%} of values agree"
    )


if __name__ == "__main__":
    main()

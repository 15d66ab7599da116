"""Time and peak memory of training on GRID's clips, and on ten copies of each.

    python -m benchmarks.speed.scale GRID [--system=dct_lda] [--copies=10]

Each copy is the clip's mouth crop with independent noise, so that no cache can deduplicate it.
The copies have no audio, and are in AVLetters' file format, which is fast to write.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy.io import savemat

from benchmarks import common, datasets
from dbm_jax import corpora, media


def write_noisy_copies(utterances, copy_count, output_directory):
    """Writes `copy_count` copies of `utterances`, and returns their manifest rows."""
    rng, rows = np.random.default_rng(0), []
    for copy_index in range(copy_count):
        for utterance in utterances:
            crops = media.cached_crops(utterance.video, media.Roi())[:, 10:-10, 8:-8]
            crops = crops ^ rng.integers(0, 2, crops.shape, np.uint8)
            filename = f"{copy_index}-{utterance.video.stem}.mat"
            arrays = {"vid": crops.T.reshape(-1, len(crops)), "siz": [*crops.shape[1:], len(crops)]}
            savemat(output_directory / filename, arrays)
            rows.append((filename, utterance.text))
    return rows


def main():
    flags = common.parse_flags(__doc__, "grid", system="dct_lda", copies=10)
    utterances, usages = corpora.read(flags.grid).utterances, []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        rows = write_noisy_copies(utterances, flags.copies, directory)
        for clip_count in (len(utterances), len(rows)):
            usage = common.measure_cli(
                "train",
                datasets.write_manifest(directory / "clips.csv", rows[:clip_count]),
                f"--out={directory}/model",
                "--config=grid",
                f"--system={flags.system}",
                "--config.roi.detector=none",
                "--config.data.sound=never",
                cache_directory=directory / str(clip_count),
            )
            usages.append(usage)
            summary = "{:.0f} s, {:.0f} CPU s, {:.2f} GB".format(*usage)
            print(f"{clip_count} clips: {summary}", flush=True)
    ratios = np.divide(usages[1], usages[0])
    print("Ratios: {:.1f}x time, {:.1f}x CPU time, {:.2f}x memory".format(*ratios))


if __name__ == "__main__":
    main()

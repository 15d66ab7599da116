"""WER on GRID's test clips, re-encoded with the formats and lighting of real recordings.

    python -m benchmarks.accuracy.recordings MODEL GRID [--clips=N] [--only=VARIANT,VARIANT]

Each variant is compared with `plain`. --clips selects that many evenly spaced test clips.
"""

import functools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import jiwer

import dbm_jax
from benchmarks import common, datasets
from benchmarks.video_variants import VARIANTS, write_variant
from dbm_jax.errors import InputError


def transcribe_variant(recognizer, variant, utterance):
    """Returns the hypothesis for a re-encoded `utterance`, or None if the file is refused."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            return recognizer.transcribe(write_variant(variant, utterance.video, directory)).text
        except InputError:
            return None


def main():
    flags = common.parse_flags(__doc__, "model", "grid", clips=0, only=",".join(VARIANTS))
    variants = dict.fromkeys(["plain", *common.select_names(flags.only, VARIANTS)])
    test = datasets.read_grid(flags.grid)[1].test
    clip_count = min(flags.clips or len(test), len(test))
    utterances = [test[index * len(test) // clip_count] for index in range(clip_count)]
    references, recognizer = [u.text for u in utterances], dbm_jax.load(flags.model)

    print(f"{clip_count} clips; every word of a refused clip counts as an error")
    print(f"{'variant':<18}{'WER %':>7}{'change':>8}{'refused':>9}")
    wers = {}
    with (
        tempfile.TemporaryDirectory() as cache_directory,
        ThreadPoolExecutor(os.process_cpu_count()) as pool,
    ):
        os.environ["XDG_CACHE_HOME"] = cache_directory
        for variant in variants:
            transcribe = functools.partial(transcribe_variant, recognizer, variant)
            hypotheses = list(pool.map(transcribe, utterances))
            wers[variant] = 100 * jiwer.wer(references, [text or "" for text in hypotheses])
            change, refused_count = wers[variant] - wers["plain"], hypotheses.count(None)
            print(f"{variant:<18}{wers[variant]:7.1f}{change:+8.1f}{refused_count:9}", flush=True)


if __name__ == "__main__":
    main()

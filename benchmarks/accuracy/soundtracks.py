"""Video-only WER on GRID when the training audio is intact, silent, noise, or another sentence.

python -m benchmarks.accuracy.soundtracks GRID
"""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from scipy.io import wavfile

import dbm_jax
from benchmarks import common, datasets
from dbm_jax import config, media
from dbm_jax.fitting import trainer
from dbm_jax.systems import registry


def generate_audio_conditions(utterances, directory):
    """Yields each condition's name, and each utterance's audio file or None for its own audio."""
    rng, count = np.random.default_rng(0), len(utterances)

    def write_noise(filename, std):
        samples = np.int16(rng.normal(0, std, 3 * media.SAMPLE_RATE))
        wavfile.write(directory / filename, media.SAMPLE_RATE, samples)
        return directory / filename

    yield "own speech", [None] * count
    yield "silent", [write_noise("silent.wav", 0)] * count
    yield "noise", [write_noise(f"{index}.wav", 300) for index in range(count)]
    yield "another sentence", [utterances[index].video for index in rng.permutation(count)]


def compute_boundary_error(recognizer, root, utterances):
    """Returns the median absolute difference from GRID's word boundaries, in seconds."""
    errors = []
    for utterance in utterances:
        aligned = recognizer.align(utterance.video, utterance.text, reject=False).words
        references = datasets.read_word_timings(root, utterance)
        for word, reference in zip(aligned, references, strict=True):
            errors.append(np.subtract(word[1:], reference[1:]))
    return np.median(np.abs(errors))


def main():
    flags = common.parse_flags(__doc__, "grid")
    corpus, fold = datasets.read_grid(flags.grid)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for condition, audio_paths in generate_audio_conditions(fold.train, directory):
            train = tuple(
                dataclasses.replace(utterance, audio=path)
                for utterance, path in zip(fold.train, audio_paths, strict=True)
            )
            context = trainer.prepare(
                config.load("grid"), corpus, fold._replace(train=train), directory
            )
            print(f"{condition}: the audio of {context.has_audio.sum()} clips is used")
            for system in ("dct_lda", "lbp_dct_lda"):
                recognizer = trainer.fit(context, registry.system(system))
                error_ms = 1e3 * compute_boundary_error(recognizer, flags.grid, fold.test)
                wer = dbm_jax.evaluate(recognizer, corpus).wer
                print(f"  {system}: {wer:.1f}% WER, boundary error {error_ms:.0f} ms", flush=True)


if __name__ == "__main__":
    main()

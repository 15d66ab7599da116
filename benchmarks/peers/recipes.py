"""WER and CPU time of training and decoding GRID, with Kaldi's whole recipe and with ours.

    python -m benchmarks.peers.recipes GRID [--clips=dev] [--limit=100] [--decoded=DIRECTORY]

Neither time includes video decoding and mouth tracking, which are cached once in --decoded.
Kaldi's time is that of its programs alone, and excludes feature extraction. Ours is that of a new
process, from its imports through feature extraction to the last hypothesis. A cold process starts
with an empty compilation cache and a warm one with a full one. Nothing else is kept between them.
"""

import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import dbm_jax
from benchmarks import common, datasets
from benchmarks.peers.kaldi_recipe import KaldiRecipe
from dbm_jax import config, console, media, pipeline
from dbm_jax.corpora import Corpus, grid
from dbm_jax.engine import executor
from dbm_jax.features.temporal import Resample
from dbm_jax.fitting import dataset, evaluation
from dbm_jax.media import cache

_QUICK_SETTINGS = {
    "data.sound": "always",
    "features.dims": 30,
    "hmm.covariance": "full",
    "hmm.components": 1,
    "hmm.passes": 1,
}
"""The cheapest known settings that match Kaldi's WER on the dev clips."""
_OUR_SYSTEMS = {
    "dct_lda": ("dct_lda", {}),
    "lbp_dct_lda": ("lbp_dct_lda", {}),
    "dct_lda, quick": ("dct_lda", _QUICK_SETTINGS),
}

_KALDI_FRAME_RATE = 100.0
_KALDI_SYSTEMS = {
    "DCT": ("dct_lda", 44, {"splice": 7, "dims": 25, "gaussian_count": 3000}),
    "LBP+DCT": ("lbp_dct_lda", 128, {"splice": 3, "dims": 40, "gaussian_count": 1500}),
}
"""The model that supplies the features, their count, and the settings tuned on the dev clips.

The LBP-TOP features are already reduced by our LDA. Both start from the same DCT triphones.
"""


class Experiment(NamedTuple):
    """The corpora of both sides, and a directory for their files."""

    train: Corpus
    test: Corpus
    directory: Path


class Result(NamedTuple):
    """A system's WER and CPU times. The total includes the earlier stages that it starts from."""

    name: str
    wer: float
    train_seconds: float
    decode_seconds: float
    total_seconds: float


def use_cache_directory(directory):
    return mock.patch.dict(os.environ, XDG_CACHE_HOME=str(directory))


def fill_media_cache(corpus):
    """Caches each clip's crops and MFCCs, and returns the directory that holds them."""
    roi = dataset.make_roi(config.load("grid"), corpus)
    for utterance in corpus.utterances:
        media.cached_crops(utterance.video, roi)
        media.cached_mfcc(utterance.video)
    return cache.get_section_directory("media")


def train_and_decode(experiment, name):
    """Returns the WER, the process's CPU seconds until training ends, and those of decoding."""
    console.keep_freed_memory()
    system, settings = _OUR_SYSTEMS[name]
    recognizer = dbm_jax.train(experiment.train, config="grid", system=system, settings=settings)
    train_seconds = time.process_time()
    score, duration = common.time_call(dbm_jax.evaluate, recognizer, experiment.test)
    recognizer.save(experiment.directory / name)
    return score.wer, train_seconds, duration.cpu


def run_our_recipes(experiment, media_cache):
    """Yields each system's `Result` with a cold and with a warm compilation cache."""
    for name in _OUR_SYSTEMS:
        with (
            tempfile.TemporaryDirectory(dir=experiment.directory) as cache_directory,
            use_cache_directory(cache_directory),
        ):
            for state in "cold", "warm":
                section = cache.get_section_directory("media")
                shutil.rmtree(section)
                shutil.copytree(media_cache, section, copy_function=os.link)
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    wer, *seconds = pool.submit(train_and_decode, experiment, name).result()
                yield Result(f"{name}, {state}", wer, *seconds, sum(seconds))


def extract_features(experiment, model_name, feature_count):
    """Yields a model's unspliced features at Kaldi's rate, for the train and the test corpus."""
    recognizer = dbm_jax.load(experiment.directory / model_name)
    (resampled,) = (node for node in recognizer.scorer.lineage if isinstance(node.stage, Resample))
    node = pipeline.Node(Resample(_KALDI_FRAME_RATE), resampled.inputs)
    for corpus in experiment.train, experiment.test:
        clips = [{"video": datasets.load_crops(recognizer, u)} for u in corpus.utterances]
        outputs = executor.map_clips(
            node, clips, lambda _, output: pipeline.unpad_clips(output), batch_size=16
        )
        yield [features[:, :feature_count] for features in outputs]


def run_kaldi_recipe(experiment):
    """Yields the `Result` of each stage. Our models must already be in `experiment.directory`."""
    features = {
        title: list(extract_features(experiment, model_name, feature_count))
        for title, (model_name, feature_count, _) in _KALDI_SYSTEMS.items()
    }
    directory = experiment.directory / "kaldi"
    directory.mkdir()
    recipe = KaldiRecipe(directory, grid.SLOTS, [u.text for u in experiment.train.utterances])

    def evaluate_stage(title, earlier_seconds):
        train_seconds = recipe.pop_cpu_seconds()
        wer = evaluation.score_predictions(experiment.test.utterances, recipe.decode()).wer
        decode_seconds = recipe.pop_cpu_seconds()
        total_seconds = earlier_seconds + train_seconds + decode_seconds
        return Result(f"Kaldi, {title}", wer, train_seconds, decode_seconds, total_seconds)

    recipe.train_monophones(*features["DCT"])
    yield (monophones := evaluate_stage("monophones", 0))
    recipe.train_triphones()
    yield (triphones := evaluate_stage("triphones", monophones.train_seconds))
    earlier_seconds = monophones.train_seconds + triphones.train_seconds
    for title, (*_, settings) in _KALDI_SYSTEMS.items():
        recipe.train_lda_mllt(*features[title], **settings)
        yield evaluate_stage(f"LDA+MLLT, {title}", earlier_seconds)


def print_result(result):
    """Prints `result` as a table row, and returns it."""
    print(f"{result.name:<26}" + "".join(f"{value:8.1f}" for value in result[1:]), flush=True)
    return result


def main():
    flags = common.parse_flags(__doc__, "grid", clips="test", limit=0, decoded=Path("runs/decoded"))
    corpus, fold = datasets.read_grid(flags.grid)
    test = {"test": fold.test, "dev": fold.dev}[flags.clips]
    train = [utterance for utterance in fold.train if utterance not in test]
    indices = np.random.default_rng(0).permutation(len(train))[: flags.limit or None]
    train = [train[index] for index in sorted(indices)]
    with use_cache_directory(flags.decoded.absolute()):
        media_cache = fill_media_cache(datasets.replace_utterances(corpus, [*train, *test]))
        with tempfile.TemporaryDirectory(dir=flags.decoded) as directory:
            experiment = Experiment(
                datasets.replace_utterances(corpus, train),
                datasets.replace_utterances(corpus, test),
                Path(directory).absolute(),
            )
            print(f"{len(train)} training clips, {len(test)} {flags.clips} clips, CPU seconds")
            print(f"{'':<26}{'WER %':>8}{'Train':>8}{'Decode':>8}{'Total':>8}")
            our_results = list(map(print_result, run_our_recipes(experiment, media_cache)))
            kaldi_results = list(map(print_result, run_kaldi_recipe(experiment)))

    baseline = min(kaldi_results, key=lambda result: result.wer)
    print(f"\nKaldi's best WER is {baseline.wer:.1f}%, in {baseline.total_seconds:.0f} s.")
    for result in our_results:
        verb = "reaches" if result.wer <= baseline.wer else "misses"
        time_ratio = result.total_seconds / baseline.total_seconds
        print(f"{result.name} {verb} it in {time_ratio:.0%} of that time.")


if __name__ == "__main__":
    main()

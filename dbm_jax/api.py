"""Trains, loads, adapts and evaluates recognizers. The commands call these functions."""

from __future__ import annotations  # So that `inspect.signature` needs no training imports.

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbm_jax import corpora, pipeline, storage
from dbm_jax.corpora import Corpus
from dbm_jax.engine import runtime, sharding
from dbm_jax.media import cache
from dbm_jax.recognition import serialization
from dbm_jax.recognition.recognizer import Recognizer

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from dbm_jax.evaluation.scoring import Score

# Functions import the training modules locally, so that recognition starts faster.


def load(path: str | os.PathLike, *, config: str | Path | None = None) -> Recognizer:
    """Loads a saved model. It executes no code except dbm_jax's and that of `config`.

    Example:
        dbm_jax.load("model").transcribe("clip.mp4").text

    Args:
        path: The model directory.
        config: The config file that defines or imports the model's custom stages, if it has any.

    Raises:
        InputError: `path` is not a valid model, or the model has a stage that is not registered.
    """
    runtime.initialize()
    if config:
        from dbm_jax import config as configs

        configs.load(config)
    return serialization.load_model(storage.expand_path(path), Recognizer)


def train(
    corpus: str | os.PathLike | Corpus,
    *,
    config: str | Path | ConfigDict | None = None,
    system: str | None = None,
    settings: Mapping[str, Any] | None = None,
    checkpoint_directory: str | os.PathLike | None = None,
) -> Recognizer:
    """Trains a recognizer on a corpus, except its test split. An interrupted call resumes.

    Example:
        dbm_jax.train("manifest.csv", system="dct_lda").save("model")

    Args:
        corpus: A manifest, a directory of phrase directories, or a known corpus's root.
        config: A built-in config's name, a config file, or a `ConfigDict`.
        system: The name of a system in `dbm_jax.systems.registry.SYSTEMS`. The default is "best",
            or for a corpus without video "audio", or for one with only features "features_lda".
        settings: Overrides of `config` by dotted key, such as `{"roi.detector": "none"}`.
        checkpoint_directory: A directory to write checkpoints under, which the caller deletes.
            By default they are in the cache, and are deleted on success.

    Raises:
        InputError: The corpus, the config or `system` is invalid.
        DivergenceError: A stage's training diverged.
    """
    from dbm_jax import config as configs
    from dbm_jax.evaluation import splits
    from dbm_jax.fitting import trainer
    from dbm_jax.fitting.system import select_stream
    from dbm_jax.systems import registry

    runtime.initialize()
    config = configs.override(configs.load(config), settings or {})
    configs.check(config)
    if not system:
        corpus = _resolve_corpus(corpus)
        system = registry.get_default_name(corpus)
    recipe = registry.system(system)
    recipe.check_config(config)
    corpus = _resolve_corpus(corpus)
    stream = select_stream([recipe], corpus)
    fold = splits.listed(corpus)
    job_key = fold.train, recipe.name, configs.flatten(config)
    with _open_checkpoints(*job_key, parent_directory=checkpoint_directory) as directory:
        context = trainer.prepare(config, corpus, fold, directory, stream=stream)
        return trainer.fit(context, recipe, fold.dev)


def adapt(reader: Recognizer, corpus: str | os.PathLike | Corpus) -> Recognizer:
    """Adapts a recognizer to more utterances, such as a new speaker's, and returns the new one.

    Args:
        reader: The recognizer, which is not modified.
        corpus: Utterances of words in its vocabulary. The test split is excluded.
    """
    from dbm_jax import config as configs
    from dbm_jax.evaluation import splits
    from dbm_jax.fitting import adaptation

    runtime.initialize()
    corpus = _resolve_corpus(corpus)
    corpus = dataclasses.replace(corpus, utterances=splits.listed(corpus).train)
    with _open_checkpoints(corpus.utterances, reader.scorer.key) as directory:
        return adaptation.adapt(reader, corpus, configs.defaults(), directory)


def pretrain(
    *corpora: str | os.PathLike, out: str | os.PathLike, settings: Mapping[str, Any] | None = None
) -> None:
    """Pre-trains a lip encoder on videos, which need no transcripts. An interrupted call resumes.

    Args:
        corpora: Directories of videos, manifests or known corpora. Test splits are excluded.
        out: The encoder file to write, for the setting `best.encoder`.
        settings: Overrides of the default config, such as `{"pretrain.updates": 20_000}`.
    """
    from dbm_jax import config as configs
    from dbm_jax.corpora import untranscribed
    from dbm_jax.fitting import encoder_files, pretraining

    runtime.initialize()
    config = configs.override(configs.defaults(), settings or {})
    configs.check(config)
    out = storage.expand_path(out)
    encoder_files.check_destination(out)
    training_corpora = [untranscribed.read(Path(corpus)) for corpus in corpora]
    with _open_checkpoints(training_corpora, configs.flatten(config)) as directory:
        encoder = pretraining.pretrain(config, training_corpora, directory)
        if sharding.is_leader():
            encoder_files.write_encoder(encoder, out)


def evaluate(
    reader: Recognizer,
    corpus: str | os.PathLike | Corpus,
    *,
    out: str | os.PathLike | None = None,
    reject: bool = True,
    strictness: float | None = None,
    by: Sequence[str] | None = None,
) -> Score:
    """Scores a recognizer on a corpus's test split, or on the whole corpus if it has none.

    Args:
        reader: The recognizer.
        corpus: A manifest, a directory of phrase directories, or a known corpus's root.
        out: A directory for the hypotheses, as JSON lines and in sclite's trn format.
        reject: Whether the recognizer may reject a clip, as in `Recognizer.transcribe`.
        strictness: The rejection strictness in [0, 1], as in `Recognizer.transcribe`.
        by: The manifest columns of `Score.by_column`. By default, the extra columns that have
            2 to 20 distinct values.

    Returns:
        The error rates, the rejection count and the accuracy before rejection, from one decode.
    """
    from dbm_jax.evaluation import hypotheses
    from dbm_jax.fitting import evaluation

    corpus = _resolve_corpus(corpus)
    utterances = evaluation.select_test_clips(reader, corpus)
    columns = evaluation.select_columns(utterances, [by] if isinstance(by, str) else by)
    if out is not None:
        out = storage.expand_path(out)
        storage.check_outputs(hypotheses.list_output_paths(out, "hypotheses"))
    predictions = evaluation.transcribe_all(
        reader, utterances, strictness=strictness if reject else 0
    )
    if out is not None:
        synthetic = reader.synthetic or corpus.synthetic
        records = hypotheses.make_records(utterances, predictions, synthetic=synthetic)
        hypotheses.write_records(out, "hypotheses", records)
    return evaluation.evaluate_predictions(reader, utterances, predictions, columns)


def _resolve_corpus(corpus: str | os.PathLike | Corpus) -> Corpus:
    return corpus if isinstance(corpus, Corpus) else corpora.read(Path(corpus))


@contextlib.contextmanager
def _open_checkpoints(
    *job_key: Any, parent_directory: str | os.PathLike | None = None
) -> Iterator[Path]:
    """Yields the checkpoint directory of the job that `job_key` identifies.

    It is under `parent_directory`, or else a cache workspace that process 0 locks for all hosts.
    """
    digest = pipeline.compute_digest(job_key)
    if parent_directory:
        yield storage.expand_path(parent_directory) / digest
        return
    with contextlib.ExitStack() as stack:
        name = ""
        if sharding.is_leader():
            name = stack.enter_context(cache.open_workspace(digest)).name
        yield cache.get_section_directory("unfinished") / sharding.all_gather([name])[0]

"""Content hashes of an experiment's inputs, which can change while its settings stay the same."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from dbm_jax import config as configs
from dbm_jax import media, parallel, storage
from dbm_jax.corpora import Corpus, Utterance, untranscribed
from dbm_jax.errors import InputError
from dbm_jax.formats import features as feature_files
from dbm_jax.recognition import inputs


def hash_inputs(experiments: Sequence[tuple[ConfigDict, Corpus]]) -> dict[str, str]:
    """Hashes the corpora, and each file that a setting names, such as `grammar.arpa`.

    Args:
        experiments: The config and corpus of each point of a sweep.

    Returns:
        A hash for "the corpus", and one for each such setting.
    """

    def hash_file(path: Path) -> str:
        return hash_content(feature_files.split_specifier(str(path))[0])

    @functools.cache
    def hash_content(file: str) -> str:
        with contextlib.suppress(InputError, OSError):  # Training reports unreadable files.
            return media.compute_fingerprint(file)
        return ""

    def describe_utterance(utterance: Utterance) -> str:
        features = inputs.resolve_features_path(utterance)
        values = (
            *vars(utterance).values(),
            features,
            feature_files.split_specifier(str(features))[1],
        )
        return repr([hash_file(value) if isinstance(value, Path) else value for value in values])

    @functools.cache
    def describe_corpus(corpus: Corpus) -> str:
        utterances = parallel.prefetch_map(describe_utterance, corpus.utterances)
        return _hash_text(repr([*utterances, *map(hash_file, corpus.non_speech_videos)]))

    descriptions: dict[str, set[str]] = {}
    for config, corpus in experiments:
        inputs_by_name = {"the corpus": describe_corpus(corpus)}
        if config.data.unlabelled:
            inputs_by_name["data.unlabelled"] = describe_corpus(
                untranscribed.read(config.data.unlabelled)
            )
        for key, value in configs.flatten(config).items():
            may_name_file = key != "data.root" and isinstance(value, str)
            if may_name_file and (path := storage.expand_path(value)).is_file():
                inputs_by_name.setdefault(key, hash_file(path))
        for name, description in inputs_by_name.items():
            descriptions.setdefault(name, set()).add(description)
    return {name: _hash_text(repr(sorted(values))) for name, values in descriptions.items()}


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

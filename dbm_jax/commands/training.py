"""The `train`, `pretrain`, `adapt` and `language-model` commands."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import dbm_jax
from dbm_jax import console, interrupts, storage
from dbm_jax.commands.common import Arguments, load_recognizer
from dbm_jax.errors import InputError

if TYPE_CHECKING:
    from dbm_jax import Recognizer


def train_model(arguments: Arguments) -> int:
    """Train a model on a manifest, a directory of phrase directories, or a known corpus."""
    options = {name: getattr(arguments, name) for name in ("config", "system", "settings")}
    return _fit_and_save(arguments, lambda: dbm_jax.train(arguments.corpus, **options))


def pretrain_encoder(arguments: Arguments) -> int:
    """Pre-train a lip encoder on videos of talking faces, with or without transcripts."""
    from dbm_jax.engine import curves

    with curves.followed_in(arguments.tensorboard):
        dbm_jax.pretrain(*arguments.corpora, out=arguments.out, settings=arguments.settings)
    print(f"Saved the encoder; train with --config.best.encoder={arguments.out}")
    return 0


def adapt_model(arguments: Arguments) -> int:
    """Adapt a model to more in-vocabulary utterances: corrections, or a new session or speaker."""
    from dbm_jax import corpora
    from dbm_jax.fitting import evaluation

    def adapt_recognizer() -> Recognizer:
        original, corpus = load_recognizer(arguments), corpora.read(arguments.corpus)
        adapted = dbm_jax.adapt(original, corpus)
        print(evaluation.describe_adaptation(original, adapted, corpus))
        return adapted

    return _fit_and_save(arguments, adapt_recognizer, print_assessment=False)


def estimate_language_model(arguments: Arguments) -> int:
    """Estimate a bigram model from a text with one sentence per line, for --config.grammar.arpa."""
    from dbm_jax.corpora import arpa, text
    from dbm_jax.fitting import grammar_building
    from dbm_jax.hmm import ngrams

    if arguments.out.suffix != ".arpa":
        raise InputError(f"--out must end in .arpa, got {arguments.out}")
    storage.check_outputs([arguments.out])
    lines = map(text.remove_tags, text.read_lines(storage.expand_path(arguments.text)))
    if not (sentences := [words for line in lines if (words := text.normalise(line).split())]):
        raise InputError(f"{arguments.text}: contains no words")
    grammar_building.check_vocabulary_size(set().union(*sentences), arguments.text)
    storage.write_output(arguments.out, arpa.format_arpa(ngrams.estimate_bigrams(sentences)))
    print(f"Saved the language model; train with --config.grammar.arpa={arguments.out}")
    return 0


def _fit_and_save(
    arguments: Arguments, fit: Callable[[], Recognizer], *, print_assessment: bool = True
) -> int:
    """Checks that `--out` can be written, calls `fit`, and saves its result there."""
    with console.freeze_startup_objects():
        from dbm_jax.engine import curves, sharding
        from dbm_jax.recognition import model_directory

    model_directory.check_destination(arguments.out)
    with curves.followed_in(arguments.tensorboard):
        recognizer = fit()
    interrupts.raise_if_interrupted()
    if sharding.is_leader():
        recognizer.save(arguments.out)
        label = " (synthetic speakers)" if recognizer.synthetic else ""
        print(f"Saved the model in {arguments.out}{label}")
        if print_assessment and recognizer.assessment:
            print(recognizer.assessment)
    return 0

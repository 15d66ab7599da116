"""Adapts a trained model to more recordings: a correction, another session or a new speaker."""

import dataclasses
from pathlib import Path

import jax
from absl import logging
from ml_collections import ConfigDict

from dbm_jax.corpora import Corpus
from dbm_jax.errors import InputError
from dbm_jax.fitting import evaluation, front_end
from dbm_jax.fitting.context import Alignment, TrainingContext, create_context
from dbm_jax.fitting.dataset import report_skipped
from dbm_jax.pipeline import Node
from dbm_jax.recognition import inputs
from dbm_jax.recognition.recognizer import Recognizer
from dbm_jax.stage import Learner, Params


def adapt(
    recognizer: Recognizer, corpus: Corpus, config: ConfigDict, checkpoint_directory: Path
) -> Recognizer:
    """Aligns `corpus` with `recognizer`, and returns a copy that has also learned from it.

    Stages that are `fine_tunable` are updated first, and then each stage's `get_adapter` runs on
    its updated inputs. The lexicon, the grammar and the calibration do not change.

    Args:
        recognizer: The trained model, which is not modified.
        corpus: The new transcribed recordings.
        config: The settings. Its `data.sound` and `data.feature_rate` are set from the model.
        checkpoint_directory: Where fitted stages are stored and looked up.

    Raises:
        InputError: If the corpus has an unknown word or lacks an input that the model needs, or
            if no stage can adapt.
    """
    utterances = evaluation.normalize_transcripts(recognizer, corpus.utterances)
    for utterance in utterances:
        inputs.check_mfcc_origin(recognizer.scorer, utterance)
        if unknown := [w for w in utterance.words if w not in recognizer.lexicon.word_entries]:
            raise InputError(
                f"{utterance.location}: the model was not trained on the word {unknown[0]!r}; "
                "to add words, train again"
            )
    corpus = dataclasses.replace(corpus, utterances=utterances)
    context = _create_context(recognizer, corpus, config, checkpoint_directory)
    words = {word for clip in context.clips for word in context.utterances[clip].words}
    coverage = len(words) / (len(recognizer.lexicon.words) - 1)

    scorer, adapters, networks = recognizer.scorer, {}, []
    for node in scorer.lineage:
        if isinstance(node.stage, Learner):
            if adapter := node.stage.get_adapter(coverage, len(context.clips)):
                adapters[node.key] = adapter
            elif node.stage.fine_tunable:
                networks.append(node)
    if not adapters and not networks:
        raise InputError(
            f"system {recognizer.system!r} has no stage that can adapt to these clips; train it "
            "again with them, or give one of its stages get_adapter or fine_tunable"
        )

    report_skipped(context.alignment.skipped, len(context.clips))
    tuned = _fine_tune(context, scorer, networks, coverage, required=not adapters)
    graphs = context.add_transcript_graphs(recognizer.lexicon)
    adapted: dict[str, Node] = {}
    for node in scorer.lineage:
        parents = tuple(adapted[parent.key] for parent in node.inputs)
        params = tuned.get(node.key, node.params)
        if adapter := adapters.get(node.key):
            targets = front_end.get_audio_targets(context) if adapter.uses_audio_targets else []
            fitted = context.fit(
                adapter,
                *parents,
                auxiliary_targets=targets,
                labels=context.labels,
                graphs=graphs,
                start=params,
            )
            params = params | fitted.params
        adapted[node.key] = Node(node.stage, parents, params)
    fingerprints = tuple(context.dataset.fingerprints[clip] for clip in context.clips)
    return dataclasses.replace(
        recognizer,
        scorer=adapted[scorer.key],
        training_fingerprints=recognizer.training_fingerprints + fingerprints,
    )


def _create_context(
    recognizer: Recognizer, corpus: Corpus, config: ConfigDict, checkpoint_directory: Path
) -> TrainingContext:
    """Returns a context that has the inputs of `recognizer`, and aligns with it."""

    def align_with_recognizer(context: TrainingContext) -> Alignment:
        graphs = context.add_transcript_graphs(recognizer.lexicon)
        labels = context.force_align(recognizer.scorer, graphs)
        skipped = context.dataset.describe_unaligned(context.collect(labels))
        return Alignment(recognizer.lexicon, labels, labels, tuple(skipped))

    config.data.sound = "always" if recognizer.requires_audio else "never"
    if source := inputs.get_source(recognizer.scorer, "features"):
        config.data.feature_rate = source.rate
    context = create_context(
        config,
        corpus,
        checkpoint_directory=checkpoint_directory,
        aligner=align_with_recognizer,
        roi=recognizer.roi,
        stream=inputs.get_primary_source(recognizer.scorer).name,
    )
    if recognizer.requires_audio and not context.has_audio[context.clips].all():
        raise InputError(f"{corpus.root}: the model requires audio, but some clips have none")
    if source and context.features.stage != source:
        raise InputError(f"{corpus.root}: the model expects features of width {source.width}")
    return context


def _fine_tune(
    context: TrainingContext, scorer: Node, networks: list[Node], coverage: float, *, required: bool
) -> dict[str, Params]:
    """Returns the tuned parameters by node key, or none if `scorer` is not differentiable."""
    if not networks:
        return {}
    from dbm_jax.fitting.fine_tuning import fine_tune  # Optax is slow to import.

    try:
        return jax.device_get(fine_tune(context, scorer, networks, coverage))
    except ValueError as error:  # JAX raises it for a `while_loop` or a callback under `grad`.
        names = ", ".join(type(node.stage).__name__ for node in networks)
        if required:
            raise InputError(f"cannot fine-tune {names}: {error}") from error
        logging.warning("Only the other stages adapt, as %s cannot be fine-tuned: %s", names, error)
        return {}

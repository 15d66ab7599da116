"""The measurements of one point of an experiment, accumulated over its folds."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from dbm_jax.corpora import Corpus, Utterance
from dbm_jax.evaluation.scoring import Prediction, Score
from dbm_jax.evaluation.trellis import Trellis
from dbm_jax.fitting import evaluation


@dataclasses.dataclass
class SystemHypotheses:
    """Each system's predictions for the same utterances, concatenated over folds."""

    utterances: list[Utterance] = dataclasses.field(default_factory=list)
    predictions: dict[str, list[Prediction]] = dataclasses.field(default_factory=dict)

    def scores(self) -> dict[str, Score]:
        """Returns each system's score."""
        columns = evaluation.select_columns(self.utterances)
        return {
            name: evaluation.score_predictions(self.utterances, p, columns)
            for name, p in self.predictions.items()
        }


@dataclasses.dataclass
class Results:
    """The measurements of one config.

    Attributes:
        test: The predictions for the test utterances.
        trained_on: The predictions for the training utterances, if `score_training` is set.
        training_sets: For each fold, the utterances that the systems were trained on.
        training_seconds: Each system's training time. A shared stage counts for its first user.
        model_digests: For each system and fold, a hash of the fitted parameters.
        split_digests: For each fold, a hash of the training and test utterances.
        trellises: Each system's alignment of the first test utterance.
        curves: The training curves of the first fold.
        figures: The Matplotlib figures of the first fold, by caption.
        notes: Messages for the report, such as which utterances were skipped.
    """

    config: ConfigDict
    corpus: Corpus
    test: SystemHypotheses = dataclasses.field(default_factory=SystemHypotheses)
    trained_on: SystemHypotheses = dataclasses.field(default_factory=SystemHypotheses)
    training_sets: list[Sequence[Utterance]] = dataclasses.field(default_factory=list)
    training_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    model_digests: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    split_digests: list[str] = dataclasses.field(default_factory=list)
    trellises: dict[str, Trellis] = dataclasses.field(default_factory=dict)
    curves: dict[str, Any] = dataclasses.field(default_factory=dict)
    figures: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def split(self) -> str:
        """The split that `test` holds: "dev" or "test"."""
        return "dev" if self.config.data.dev else "test"

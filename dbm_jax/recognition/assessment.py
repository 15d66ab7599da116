"""The held-out results that training stores with a model."""

import dataclasses
from collections.abc import Sequence

from dbm_jax.evaluation.scoring import Score

_MAX_PRINTED_PAIRS = 5


@dataclasses.dataclass(frozen=True)
class Assessment:
    """A model's accuracy and rejection rates on held-out utterances.

    `str(assessment)` is the summary that `dbm-jax train` prints, in a non-specialist's terms.

    Attributes:
        score: The error counts, in which a rejected utterance is an error.
        confusable_pairs: The phrases or words that were confused with each other, worst first.
        suspects: The name of each clip that may be mislabelled or faulty, with the reason.
        rejected: The number of held-out utterances that were rejected.
        unlisted_rejected: The percentage rejected when their own phrase was removed from the list.
        negatives_rejected: The percentage of reversed, shuffled, occluded and external negative
            examples that were rejected.
    """

    score: Score
    confusable_pairs: Sequence[tuple[str, str]]
    suspects: Sequence[tuple[str, str]]
    rejected: int = 0
    unlisted_rejected: float | None = None
    negatives_rejected: float | None = None

    def __str__(self) -> str:
        score = self.score
        rejections = f"That counts the {self.rejected} rejected as wrong."
        lines = [
            f"Accuracy on {score.sentences} takes left out of training: "
            f"{score.sentence_accuracy:.0f}% wholly right, {score.wer:.1f}% word errors. "
            + (rejections if self.rejected else "None was rejected.")
        ]
        if self.rejected and score.forced_wer is not None:
            lines.append(
                f"Forced to answer: {score.forced_sentence_accuracy:.0f}% wholly right, "
                f"{score.forced_wer:.1f}% word errors."
            )
        percentages = {
            "phrases that were not recorded": self.unlisted_rejected,
            "movements that were not speech": self.negatives_rejected,
        }
        rates = [f"{rate:.0f}% of {name}" for name, rate in percentages.items() if rate is not None]
        if rates:
            lines.append(f"In calibration it rejected {', and '.join(rates)}.")
        pairs = self.confusable_pairs[:_MAX_PRINTED_PAIRS]
        lines += [f'These look alike: "{first}" and "{second}"' for first, second in pairs]
        lines += [f"This take looks wrong: {name} {reason}" for name, reason in self.suspects]
        return "\n".join(lines)

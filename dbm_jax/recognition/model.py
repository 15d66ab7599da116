"""The data that training produces and a model directory stores."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from dbm_jax import media
from dbm_jax.corpora.text import clean_phrase, normalise
from dbm_jax.hmm.grammars import Grammar
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.pipeline import Node
from dbm_jax.recognition.assessment import Assessment
from dbm_jax.recognition.confidence import Calibration


@dataclasses.dataclass(frozen=True)
class DurationStatistics:
    """The durations of the training clips, in seconds.

    Features depend on a clip's mean frame, so recognition is most accurate on utterances that are
    segmented like the training clips.

    Attributes:
        median_seconds: The median duration of a clip.
        max_seconds: The maximum duration, excluding clips that are far too long for their words.
        leading_silence: The median duration before the first word.
        trailing_silence: The median duration after the last word.
    """

    median_seconds: float
    max_seconds: float
    leading_silence: float
    trailing_silence: float

    @property
    def max_utterance_seconds(self) -> float:
        """The duration up to which a recording is decoded as one utterance."""
        return self.max_seconds + max(self.max_seconds / 3, 1.0)

    @property
    def max_buffer_seconds(self) -> float:
        """The duration of buffered frames beyond which an endpoint is forced."""
        return max(25.6, 4 * self.max_utterance_seconds)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The stored fields of a `Recognizer`.

    Attributes:
        system: The name of the recipe that trained it.
        roi: How the mouth is cropped, and the frame rate to which every video is resampled.
        scorer: The pipeline from a clip to the score of each HMM state in each frame.
        lexicon: The HMM states of each trained word.
        grammar: The sentences that can be recognized.
        durations: The durations of the training clips, for endpointing.
        calibration: The parameters of confidence estimation and rejection.
        synthetic: Whether it was trained on synthetic speakers.
        assessment: Its results on held-out utterances, if there were any.
        phrases: Maps the normalised text of each listed phrase to the text that the user wrote.
        training_fingerprints: The content hashes of the training clips.
        oov_pronunciations: The pronunciations of words outside `lexicon`, whose states are
            synthesized from those of trained words.
    """

    system: str
    roi: media.Roi
    scorer: Node
    lexicon: Lexicon
    grammar: Grammar
    durations: DurationStatistics
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    synthetic: bool = False
    assessment: Assessment | None = None
    phrases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    training_fingerprints: tuple[str, ...] = ()
    oov_pronunciations: Mapping[str, Sequence[Sequence[str]]] = dataclasses.field(
        default_factory=dict
    )

    def normalize_text(self, text: str) -> str:
        """Normalises `text` to the model's words. A key of `phrases` is returned unchanged.

        That keeps apart listed phrases that would otherwise normalise to the same words.
        """
        text = clean_phrase(text)
        return text if text in self.phrases else normalise(text)

    def get_display_text(self, text: str) -> str:
        """Returns the user's spelling of the normalised `text`, if it is a listed phrase."""
        return self.phrases.get(text, text)

    def unknown(self, words: Iterable[str]) -> list[str]:
        """Returns the distinct `words` that are not in the model's vocabulary, in order."""
        vocabulary = self.lexicon.word_entries.keys() | self.oov_pronunciations.keys()
        return [word for word in dict.fromkeys(words) if word not in vocabulary]

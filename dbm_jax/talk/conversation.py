"""The conversation history, which is held in memory only."""

import collections
import dataclasses
import itertools
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from dbm_jax.talk.capture import CapturedUtterance

if TYPE_CHECKING:
    from dbm_jax import Transcript

_MAX_TURN_COUNT = 100
_MAX_ALTERNATIVE_COUNT = 3
_MIN_DISPLAY_SECONDS = 10.0
_MIN_INTERRUPT_CONFIDENCE = 0.1


@dataclasses.dataclass
class Turn:
    """One recognized, rejected or manually selected utterance.

    Attributes:
        id: A positive integer that is unique in the conversation.
        phrase: The phrase that was spoken, or empty if there was none.
        alternatives: Other candidate phrases, most probable first. A correction leaves them
            unchanged, so that the page's buttons do not move.
        rejection_reason: Why the recognizer rejected the utterance, or empty.
        recognized_phrase: The value of `phrase` before any correction.
        correction: What the user corrected the turn to, or None.
        recording: The name that the utterance was saved under, if it was saved.
        timestamp: The creation time, in seconds since the epoch.
    """

    id: int
    phrase: str
    alternatives: list[str] = dataclasses.field(default_factory=list)
    rejection_reason: str = ""
    recognized_phrase: str = ""
    correction: Literal["phrase", "non_speech", "unlisted"] | None = None
    recording: str = ""
    timestamp: float = dataclasses.field(default_factory=time.time)


class Conversation:
    """The most recent turns. A turn with no phrase is replaced by the next turn.

    Attributes:
        turns: The turns, oldest first.
        last_utterance: The last turn's utterance, or None if that turn cannot be corrected.
    """

    def __init__(self) -> None:
        self.turns: collections.deque[Turn] = collections.deque(maxlen=_MAX_TURN_COUNT)
        self.last_utterance: CapturedUtterance | None = None
        self._turn_ids = itertools.count(1)

    def add_transcript(
        self, transcript: Transcript, utterance: CapturedUtterance, phrases: Collection[str]
    ) -> Turn:
        """Adds a turn for `transcript`, omitting any hypothesis that is not in `phrases`.

        An utterance with no hypotheses contains no speech to train on, so it cannot be corrected.
        """
        alternatives = [other.text for other in transcript.alternatives if other.text in phrases]
        phrase = transcript.text if transcript.text in phrases else ""
        turn = Turn(
            next(self._turn_ids),
            phrase,
            alternatives[:_MAX_ALTERNATIVE_COUNT],
            transcript.reason or "",
            recognized_phrase=phrase,
        )
        return self._add_turn(
            turn, utterance if transcript.words or transcript.alternatives else None
        )

    def add_selection(self, phrase: str) -> Turn:
        """Adds a turn for a manually selected phrase."""
        return self._add_turn(Turn(next(self._turn_ids), phrase), None)

    def get_correctable_turn(self, turn_id: int | None) -> Turn | None:
        """Returns the last turn, if it has the ID `turn_id` and can be corrected."""
        return self.turns[-1] if self.last_utterance and self.turns[-1].id == turn_id else None

    def should_ignore(self, transcript: Transcript) -> bool:
        """Returns whether a rejected `transcript` is too improbable to replace the last turn."""
        is_recent = self.turns and time.time() - self.turns[-1].timestamp < _MIN_DISPLAY_SECONDS
        threshold = _MIN_INTERRUPT_CONFIDENCE if is_recent else 0
        confidences = (alternative.confidence for alternative in transcript.alternatives)
        return not transcript.words and all(confidence < threshold for confidence in confidences)

    def clear(self) -> None:
        """Deletes all turns and the last utterance's frames."""
        self.turns.clear()
        self.last_utterance = None

    def _add_turn(self, turn: Turn, utterance: CapturedUtterance | None) -> Turn:
        if self.turns and not self.turns[-1].phrase:
            self.turns.pop()
        self.turns.append(turn)
        self.last_utterance = utterance
        return turn

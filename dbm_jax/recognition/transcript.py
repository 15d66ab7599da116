"""The result of recognition, and its JSON and SRT output formats."""

import dataclasses
import datetime
import html
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from dbm_jax.hmm.hypotheses import Word
from dbm_jax.recognition.rejection import RejectionReason


class Alternative(NamedTuple):
    """A competing hypothesis, with the estimated probability that it is correct."""

    text: str
    confidence: float


@dataclasses.dataclass(frozen=True)
class Transcript:
    """The recognized text of a recording, with its word times in seconds.

    Attributes:
        words: The timed words, which are empty if the recording was rejected.
        confidence: The estimated probability that the whole text is correct, or 0 if it is empty.
        alternatives: The other hypotheses, most probable first. A rejected hypothesis comes first.
        sentences: The transcript of each accepted utterance, if the recording has several.
        display_text: The text as the user wrote it, if it consists of listed phrases.
        reason: The reason for rejection, if there are no words.
        rejected: The rejected utterances of a long recording, each with its `reason`.
        rejected_span: The start and end of such a rejected utterance.
        phones: From `Recognizer.align`, the timed phones of each word that has a pronunciation.
        nbest: The normalised hypotheses before any rejection, best first. A recording of several
            utterances has one, which joins the best hypothesis of each.
    """

    words: tuple[Word, ...] = ()
    confidence: float = 0.0
    alternatives: tuple[Alternative, ...] = ()
    sentences: tuple[Transcript, ...] = ()
    display_text: str = ""
    reason: RejectionReason | None = None
    rejected: tuple[Transcript, ...] = ()
    rejected_span: tuple[float, float] | None = None
    phones: tuple[Word, ...] = ()
    nbest: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    @classmethod
    def concatenate(cls, parts: Sequence[Transcript]) -> Transcript:
        """Combines the transcripts of one or more consecutive utterances of a recording."""
        accepted = tuple(part for part in parts if part.words)
        rejected = tuple(part for part in parts if not part.words)
        forced_text = " ".join(part.nbest[0] for part in parts if part.nbest)
        nbest = parts[0].nbest if len(parts) == 1 else (forced_text,)
        if len(accepted) == 1 or len(parts) == 1:
            return dataclasses.replace((accepted or parts)[0], rejected=rejected, nbest=nbest)
        if not accepted:
            return cls(reason=rejected[0].reason, rejected=rejected, nbest=nbest)
        return cls(
            words=tuple(word for part in accepted for word in part.words),
            confidence=math.prod(part.confidence for part in accepted),
            sentences=accepted,
            display_text=" ".join(part.text for part in accepted),
            rejected=rejected,
            nbest=nbest,
        )

    @property
    def span(self) -> tuple[float, float]:
        """The start and end of the words, or of a rejected utterance, in seconds."""
        if not self.words:
            return self.rejected_span or (0, 0)
        return self.words[0].start, self.words[-1].end

    @property
    def text(self) -> str:
        """The text for display, which is "" if the recording was rejected."""
        return self.display_text or self.normalised

    @property
    def normalised(self) -> str:
        """The text for scoring, normalised like `Utterance.text`."""
        return " ".join(word.word for word in self.words)

    def shift_times(self, seconds: float) -> Transcript:
        """Returns a copy with `seconds` added to the times of the words."""
        words = tuple(Word(word, start + seconds, end + seconds) for word, start, end in self.words)
        return dataclasses.replace(self, words=words)

    def to_json(self) -> dict[str, Any]:
        """Returns the object that `transcribe --format=json` prints, with rounded numbers."""
        times = zip(("start", "end"), self.rejected_span or (), strict=False)
        nested = {"sentences": self.sentences, "rejected": self.rejected}
        return {
            "text": self.text,
            **({"reason": self.reason} if self.reason else {}),
            **{name: round(time, 3) for name, time in times},
            "confidence": round(self.confidence, 4),
            "words": _encode_intervals(self.words, "word"),
            **({"phones": _encode_intervals(self.phones, "phone")} if self.phones else {}),
            "alternatives": [
                {"text": text, "confidence": round(confidence, 4)}
                for text, confidence in self.alternatives
            ],
            **{name: [part.to_json() for part in parts] for name, parts in nested.items() if parts},
        }

    def to_srt(self, *, by_word: bool = False) -> str:
        """Returns SRT subtitles, with a cue for each utterance, or for each word if `by_word`."""
        import srt

        cues = [Word(part.text, *part.span) for part in self.sentences or [self] if part.words]
        return srt.compose(
            srt.Subtitle(
                None, _to_timedelta(start), _to_timedelta(end), html.escape(text, quote=False)
            )
            for text, start, end in (self.words if by_word else cues)
        )


def _encode_intervals(intervals: Sequence[Word], label_key: str) -> list[dict[str, Any]]:
    return [
        {label_key: label, "start": round(start, 3), "end": round(end, 3)}
        for label, start, end in intervals
    ]


def _to_timedelta(seconds: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(seconds, 3))

"""The `Utterance` and `Corpus` records that every layout is read into."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from dbm_jax.media.intervals import WHOLE, Interval

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""Maps each accepted name of a split to its canonical name."""


@dataclasses.dataclass(frozen=True)
class Utterance:
    """One clip with its transcript. It has at least one of `video`, `audio` and `features`.

    Attributes:
        name: Unique in its corpus. It is used in messages and result files, never in recognition.
        video: A video file, a directory of numbered images, an AVLetters `.mat` file, or None.
        text: The normalised transcript: lower-case words separated by single spaces. A phrase
            whose normalised form is empty or not unique is left as it was written.
        speaker: The speaker's id, or "" if it is unknown.
        split: "train", "dev" (a subset of the training clips), "test", or "".
        audio: An audio file or HTK MFCC file, if the audio is not a stream of `video`.
        display_text: The transcript as its user wrote it, or "" if the corpus has none.
        features: The file of precomputed features, if it is not `NAME.npy` beside `path`.
        metadata: Other attributes of the clip by name, such as a manifest's extra columns.
        interval: The segment of the files that is this clip. By default they are whole.
        has_utterance_features: Whether `features` covers only `interval`, as in Kaldi's
            `feats.scp`, and not the whole recording.
    """

    name: str
    video: Path | None
    text: str
    speaker: str = ""
    split: str = ""
    audio: Path | None = None
    display_text: str = dataclasses.field(default="", compare=False)
    features: Path | None = None
    metadata: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    interval: Interval = WHOLE
    has_utterance_features: bool = False

    @property
    def path(self) -> Path:
        """The file that identifies the recording: its video, or else its audio or features."""
        path = self.video or self.audio or self.features
        assert path is not None, f"{self.name} has no video, audio or features"
        return path

    @property
    def audio_path(self) -> Path | None:
        """The file that may contain the clip's audio."""
        return self.audio or self.video

    @property
    def location(self) -> str:
        """`path` and the times of a segment, for messages."""
        return f"{self.path}{self.interval.suffix}"

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(self.text.split())


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The utterances of one source.

    Attributes:
        layout: "manifest", "folders", "kaldi", "videos", "synthetic", or the name of a registered
            layout, such as "grid".
        root: The file or directory that was read.
        cropped: Whether the clips are known to be cropped to the mouth.
        non_speech_videos: Non-speech clips of the user's face, for calibrating rejection.
        feature_rate: The frame rate of the precomputed features, if the corpus states it.
    """

    layout: str
    root: Path
    utterances: tuple[Utterance, ...]
    cropped: bool = False
    non_speech_videos: tuple[Path, ...] = ()
    feature_rate: float | None = None

    @property
    def synthetic(self) -> bool:
        return self.layout == "synthetic"

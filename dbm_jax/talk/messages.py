"""The client-to-server protocol: binary camera frames and JSON commands."""

import math
import struct
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from jaxtyping import UInt8

MAX_PIXEL_COUNT = 640 * 480
_MIN_SIDE_PIXELS = 16
_FRAME_HEADER = struct.Struct("<dHH")
"""A frame's time in seconds, width and height. One byte per greyscale pixel follows."""
MAX_MESSAGE_BYTES = _FRAME_HEADER.size + MAX_PIXEL_COUNT

type DeviceName = Annotated[str, msgspec.Meta(max_length=500)]


class CameraFrame(NamedTuple):
    """A greyscale image and its capture time, in seconds from an arbitrary origin."""

    time: float
    pixels: UInt8[np.ndarray, "height width"]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The page's settings, which are stored in `talk.json`.

    Attributes:
        camera: The camera's label, or empty for the browser's default.
        voice: The synthesis voice's name, or empty for the default.
        mouth_only: Whether frames show only the mouth, which disables face detection.
        hands_free: Whether the Talk screen recognizes continuously.
        strictness: The recognizer's rejection strictness.
        scan_seconds: The single-switch scanning interval, or 0 to disable scanning.
        debounce_seconds: The interval after a press in which the page ignores a repeated press.
    """

    camera: DeviceName = ""
    voice: DeviceName = ""
    mouth_only: bool = False
    hands_free: bool = False
    strictness: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5
    scan_seconds: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.0
    debounce_seconds: Annotated[float, msgspec.Meta(ge=0, le=5)] = 0.6


class Command(msgspec.Struct, tag=True):
    """A JSON object whose "type" is a subclass's name. An empty `phrase` means non-speech."""


class UpdateSettings(Command):
    changes: dict[str, Any]


class AddPhrases(Command):
    phrases: list[str]


class RenamePhrase(Command):
    phrase: str
    new_phrase: str


class MovePhrase(Command):
    phrase: str
    index: int


class DeletePhrase(Command):
    phrase: str


class DeleteRecording(Command):
    phrase: str
    recording: str


class Undo(Command):
    """Reverts the latest edit of the phrases or recordings."""


class RestoreDeleted(Command):
    """Restores a phrase or a recording from the trash."""

    entry_id: str


class EmptyTrash(Command):
    """Permanently deletes the content of the trash."""


class DeleteAll(Command):
    """Deletes the phrase list and every file that the page wrote."""


class SetCapture(Command):
    """Sets how the next utterance is segmented, and what it is used for.

    Attributes:
        mode: "endpoint" ends the utterance when the lips stop, "hold" at a `ReleaseHold`, and
            "timed" after a fixed duration; each then reverts to "off". "continuous" recognizes
            every utterance.
        phrase: The label to save the utterance under, or None to recognize it.
    """

    mode: Literal["endpoint", "hold", "timed", "continuous", "off"]
    phrase: str | None = None


class ReleaseHold(Command):
    """Reports that the push-to-talk button was released."""


class SelectPhrase(Command):
    """Adds a manually selected phrase to the conversation, or corrects the turn `turn_id`."""

    phrase: str
    turn_id: int | None = None


class DismissTurn(Command):
    """Reports that the turn `turn_id` was speech, but no listed phrase. Nothing is saved."""

    turn_id: int


class UndoCorrection(Command):
    """Reverts the turn `turn_id` to its recognition result, and deletes its recording."""

    turn_id: int


class ClearConversation(Command):
    """Deletes all turns."""


class StartTraining(Command):
    """Trains a model on all recordings."""


class CancelTraining(Command):
    """Stops the running training, and keeps the current model."""


class MarkRefreshed(Command):
    """Records that today's refresh round was completed or declined."""


_COMMAND_DECODER = msgspec.json.Decoder(
    UpdateSettings | AddPhrases | RenamePhrase | MovePhrase | DeletePhrase | DeleteRecording | Undo
    | DeleteAll | SetCapture | ReleaseHold | SelectPhrase | ClearConversation | StartTraining
    | CancelTraining | MarkRefreshed | RestoreDeleted | EmptyTrash | DismissTurn | UndoCorrection
)  # fmt: skip


def decode_message(message: bytes | str) -> CameraFrame | Command:
    """Decodes a binary WebSocket message as a frame, and a text message as a command.

    Raises:
        ValueError: If `message` is malformed.
    """
    if isinstance(message, str):
        try:
            return _COMMAND_DECODER.decode(message)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"invalid command: {error}") from error
    if len(message) < _FRAME_HEADER.size:
        raise ValueError(f"a frame needs at least {_FRAME_HEADER.size} bytes, got {len(message)}")
    time, width, height = _FRAME_HEADER.unpack_from(message)
    if not math.isfinite(time) or min(width, height) < _MIN_SIDE_PIXELS or width % 2 or height % 2:
        raise ValueError(
            f"a frame needs a finite time and even sides of at least {_MIN_SIDE_PIXELS} pixels, "
            f"got {time=}, {width=}, {height=}"
        )
    pixels = np.frombuffer(message, np.uint8, offset=_FRAME_HEADER.size)
    return CameraFrame(time, pixels.reshape(height, width))

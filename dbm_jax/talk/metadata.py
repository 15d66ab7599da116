"""The schema of `talk.json`, and the migration from its first format."""

import datetime
import secrets
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from dbm_jax import storage
from dbm_jax.errors import InputError
from dbm_jax.talk.messages import Settings

METADATA_NAME = "talk.json"

type RecordingNames = dict[str, list[str]]
"""Maps each phrase to the names of its recordings."""

_FORMAT_1_FIELDS = {
    "learned": "trained_recordings",
    "refreshed": "last_refresh_date",
    "seconds_to_learn": "training_seconds",
}


class TrashEntry(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A deleted phrase or recording that can be restored.

    Attributes:
        id: The name of the trash's subdirectory for the entry's owned recordings.
        phrase: The deleted phrase, or the label of the deleted recording.
        index: A deleted phrase's index in the list, or None for a recording.
        recording_count: The number of recordings that the deletion removed from use.
        excluded_recording: The entry of `Metadata.excluded_recordings`, for a foreign recording.
        timestamp: The deletion time, in seconds since the epoch.
    """

    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")] = msgspec.field(
        default_factory=lambda: secrets.token_hex(8)
    )
    phrase: str
    index: int | None = None
    recording_count: int = 1
    excluded_recording: str | None = None
    timestamp: float = msgspec.field(default_factory=time.time)


class Metadata(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The persistent state that the phrase directories do not hold.

    Attributes:
        format: 1 if the directory may hold files of version 0.2.0 that are not yet adopted, else 2.
        settings: The page's settings.
        phrases: The phrases in the user's order, including those with no recordings.
        excluded_recordings: The relative paths of foreign recordings that the user deleted on the
            page. Their files stay, but are not used.
        corrections: The names of the recordings that were saved by correcting a turn.
        trash: The deleted phrases and recordings, oldest first.
        trained_recordings: The recordings that the current model was trained on or adapted to.
        last_refresh_date: The last day on which a round was recorded or declined.
        training_seconds: The duration of the last training.
    """

    format: Literal[1, 2] = 2
    settings: Settings = msgspec.field(default_factory=Settings)
    phrases: list[str] = []
    excluded_recordings: list[str] = []
    corrections: list[str] = []
    trash: list[TrashEntry] = []
    trained_recordings: RecordingNames = {}
    last_refresh_date: datetime.date = msgspec.field(default_factory=datetime.date.today)
    training_seconds: float = 60.0


def read_metadata(path: Path) -> Metadata:
    """Reads a `talk.json` of any format.

    Raises:
        InputError: If the file is malformed or has an unknown field.
    """
    try:
        fields = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
        fields = {"format": 1} | fields
        if fields["format"] == 1:
            fields = {_FORMAT_1_FIELDS.get(name, name): value for name, value in fields.items()}
        return msgspec.convert(fields, Metadata)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path}: damaged or from a newer version ({error}); upgrade dbm_jax, or delete the "
            "file, which loses no recording"
        ) from None


def write_metadata(path: Path, metadata: Metadata) -> None:
    """Replaces `path` atomically. It is not in the ledger, because users may edit it."""
    storage.replace_file(path, msgspec.json.format(msgspec.json.encode(metadata)), private=True)

"""Identifies utterances by content and time, to detect copies and overlapping segments."""

import collections
import hashlib
from collections.abc import Iterable

from dbm_jax.corpora.corpus import Utterance
from dbm_jax.errors import InputError
from dbm_jax.formats import features as feature_files
from dbm_jax.media import cache
from dbm_jax.media.intervals import WHOLE, Interval

_HASH_DIGITS = 16


def compute_fingerprint(utterance: Utterance) -> str:
    """Returns a short hash of the content of `utterance.path`, followed by a segment's times.

    An unreadable file is identified by its path, and is reported when the clip is loaded.
    """
    path = utterance.path
    try:
        if feature_files.is_archive_entry(path):
            digest = hashlib.sha256(feature_files.read(path).tobytes()).hexdigest()
        else:
            digest = cache.compute_fingerprint(path, memoize=utterance.interval != WHOLE)
    except InputError:
        digest = hashlib.sha256(bytes(path.resolve())).hexdigest()
    return digest[:_HASH_DIGITS] + utterance.interval.suffix


class OverlapIndex:
    """Finds which of `fingerprints` covers part of the same recording as another fingerprint."""

    def __init__(self, fingerprints: Iterable[str]) -> None:
        self._entries = collections.defaultdict(list)
        for index, (digest, interval) in enumerate(map(_parse_fingerprint, fingerprints)):
            self._entries[digest].append((index, interval))

    def find_overlap(self, fingerprint: str) -> int | None:
        """Returns the index of the first entry that overlaps `fingerprint`, or None."""
        digest, interval = _parse_fingerprint(fingerprint)
        entries = self._entries.get(digest, ())
        return next((index for index, other in entries if interval.overlaps(other)), None)

    def __contains__(self, fingerprint: str) -> bool:
        return self.find_overlap(fingerprint) is not None


def _parse_fingerprint(fingerprint: str) -> tuple[str, Interval]:
    digest, _, times = fingerprint.partition("#")
    return digest, Interval(*map(float, times.split("-"))) if times else WHOLE

"""Time intervals, which select a segment of a recording."""

import math
from typing import NamedTuple

from dbm_jax.errors import InputError

_MAX_OVERSHOOT_SECONDS = 0.5
"""How far a segment may extend past the end of its recording, as in Kaldi."""


class Interval(NamedTuple):
    """The times `[start, end)` of a recording, in seconds since its first frame or sample."""

    start: float = 0.0
    end: float = math.inf

    @property
    def suffix(self) -> str:
        """`#START-END` for the name of a segment, or "" for a whole recording."""
        return "" if self == WHOLE else f"#{self.start:.10g}-{self.end:.10g}"

    def overlaps(self, other: Interval) -> bool:
        """Returns whether the intervals have more than an endpoint in common."""
        return self.start < other.end and other.start < self.end

    def clamp_to(self, seconds: float, name: object) -> Interval:
        """Returns the part within the recording `name`, whose duration is `seconds`.

        Raises:
            InputError: The interval starts after the recording, or ends over 0.5 s after it.
        """
        if self.start >= seconds or seconds + _MAX_OVERSHOOT_SECONDS < self.end < math.inf:
            raise InputError(f"{name}{self.suffix}: the recording ends at {seconds:.2f} s")
        return Interval(self.start, min(self.end, seconds))


WHOLE = Interval()
"""The interval that selects a whole recording."""

"""Word and phone alignments in Praat's TextGrid and NIST's CTM formats."""

from collections.abc import Iterable, Iterator, Mapping

from dbm_jax.formats.trn import escape_field

type Interval = tuple[str, float, float]
"""A label with its start and end times in seconds."""

_DECIMALS = 3


def format_ctm(recording: str, intervals: Iterable[Interval]) -> str:
    """Returns one CTM line per interval: `RECORDING 1 START DURATION LABEL`."""
    return "".join(
        f"{escape_field(recording)} 1 {start:.3f} {end - start:.3f} {escape_field(label)}\n"
        for label, start, end in _round_times(intervals)
    )


def format_textgrid(tiers: Mapping[str, Iterable[Interval]], seconds: float) -> str:
    """Returns a TextGrid in Praat's long text format.

    Args:
        tiers: The intervals of each named tier, in time order.
        seconds: The recording's duration. It is extended to the end of the last interval.
    """
    rounded_tiers = {name: _round_times(intervals) for name, intervals in tiers.items()}
    end_times = [end for intervals in rounded_tiers.values() for _, _, end in intervals]
    seconds = max([round(seconds, _DECIMALS), *end_times])
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += ["xmin = 0", f"xmax = {seconds}", "tiers? <exists>", f"size = {len(tiers)}"]
    lines.append("item []:")
    for index, (name, intervals) in enumerate(rounded_tiers.items(), 1):
        lines.append(f"    item [{index}]:")
        lines += (" " * 8 + line for line in _format_tier(name, intervals, seconds))
    return "\n".join(lines) + "\n"


def _format_tier(name: str, intervals: list[Interval], seconds: float) -> Iterator[str]:
    filled = [
        (label, start, end) for label, start, end in _fill_gaps(intervals, seconds) if start < end
    ]
    yield from ('class = "IntervalTier"', f"name = {_quote(name)}")
    yield from ("xmin = 0", f"xmax = {seconds}", f"intervals: size = {len(filled)}")
    for index, (label, start, end) in enumerate(filled, 1):
        yield f"intervals [{index}]:"
        yield from (f"    xmin = {start}", f"    xmax = {end}", f"    text = {_quote(label)}")


def _fill_gaps(intervals: Iterable[Interval], seconds: float) -> Iterator[Interval]:
    """Inserts unlabelled intervals, since Praat requires a tier to cover `[0, seconds]`."""
    previous_end = 0.0
    for label, start, end in intervals:
        yield from (("", previous_end, start), (label, start, end))
        previous_end = end
    yield "", previous_end, seconds


def _round_times(intervals: Iterable[Interval]) -> list[Interval]:
    return [
        (label, round(start, _DECIMALS), round(end, _DECIMALS)) for label, start, end in intervals
    ]


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'

"""Segments the recordings of names into phrase directories, as docs/data.md describes.

    python -m benchmarks.names CLONE OUT

CLONE is a clone of github.com/selrahC311/Audio-Visual-Speech-Recognition.
"""

import itertools
import math

from benchmarks import common
from dbm_jax import storage
from dbm_jax.media.frames import read_frames
from dbm_jax.talk.messages import CameraFrame
from dbm_jax.talk.video_encoding import encode_video

_VIDEO_IDS_BY_DAY = {"day1": range(1, 11), "day2": range(11, 21)}
_FRAME_SIZE, _FPS = (160, 80), 30
_MARGIN_SECONDS = 0.4  # Kept on each side of a name, up to the midpoint of the pause.
_HTK_UNITS_PER_SECOND = 10**7


def read_segments(clone, video_id):
    """Returns `(start, end, name)` in seconds for each name in a video's HTK label file."""
    path = min([*clone.rglob(f"vid{video_id}c.lab"), *clone.rglob(f"vid{video_id}.lab")])
    rows = filter(None, map(str.split, path.read_text().lower().splitlines()))
    return [
        (int(start) / _HTK_UNITS_PER_SECOND, int(end) / _HTK_UNITS_PER_SECOND, name)
        for start, end, name in rows
        if name != "sil"
    ]


def split_video(video, segments, day_directory, stem):
    """Writes one clip for each of `segments`, and the uncut video with its timings."""
    frames = [
        CameraFrame(frame.time, frame.resize(*_FRAME_SIZE))
        for frame in read_frames(video, image_fps=_FPS)
    ]
    uncut_path = day_directory.with_name(f"{day_directory.name}-whole") / stem
    storage.replace_file(uncut_path.with_suffix(".mp4"), encode_video(frames))
    lines = (f"{start:.2f} {end:.2f} {name}\n" for start, end, name in segments)
    storage.replace_file(uncut_path.with_suffix(".txt"), "".join(lines))

    midpoints = [(end + start) / 2 for (_, end, _), (start, _, _) in itertools.pairwise(segments)]
    bounds = itertools.pairwise([0, *midpoints, math.inf])
    for (start, end, name), (min_start, max_end) in zip(segments, bounds, strict=True):
        start, end = max(start - _MARGIN_SECONDS, min_start), min(end + _MARGIN_SECONDS, max_end)
        clip = frames[round(start * _FPS) : round(end * _FPS)]
        storage.replace_file(day_directory / name / f"{stem}.mp4", encode_video(clip))


def main():
    flags = common.parse_flags(__doc__, "clone", "out")
    for day, video_ids in _VIDEO_IDS_BY_DAY.items():
        for video_id in video_ids:
            video = min((flags.clone / "LipsVideoFiles").rglob(f"vid{video_id}c.mp4"))
            segments = read_segments(flags.clone, video_id)
            split_video(video, segments, flags.out / day, f"{video_id:02}")


if __name__ == "__main__":
    main()

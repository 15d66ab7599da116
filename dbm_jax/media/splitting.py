"""Lossless splitting of a long video into short segments, by remuxing."""

from pathlib import Path

import av

from dbm_jax import storage
from dbm_jax.media import cache
from dbm_jax.media.container import (
    get_header_seconds,
    open_container,
    select_audio_stream,
    select_video_stream,
)

_MAX_UNSPLIT_SECONDS = 30
_SEGMENT_OPTIONS = {"segment_time": "8", "reset_timestamps": "1"}


def split_video(video: Path, output_directory: Path) -> list[Path]:
    """Splits a video longer than 30 s at key frames, into segments of about 8 s.

    Args:
        video: The video file.
        output_directory: Gets a subdirectory named by the video's hash, which later calls reuse.

    Returns:
        The segments in order, or `[video]` if it is short or has no video stream.
    """
    with open_container(video) as source:
        video_stream = select_video_stream(source)
        if video_stream is None or get_header_seconds(source) <= _MAX_UNSPLIT_SECONDS:
            return [video]
        directory = output_directory / cache.compute_fingerprint(video)
        if not directory.exists():
            streams = tuple(filter(None, (video_stream, select_audio_stream(source))))
            with storage.create_directory_atomically(directory) as temporary_directory:
                pattern = f"{str(temporary_directory).replace('%', '%%')}/%05d{video.suffix}"
                with av.open(pattern, "w", "segment", container_options=_SEGMENT_OPTIONS) as output:
                    output_streams = {s.index: output.add_stream_from_template(s) for s in streams}
                    for packet in source.demux(streams):
                        if packet.size:
                            packet.stream = output_streams[packet.stream_index]
                            output.mux(packet)
    return sorted(directory.iterdir())

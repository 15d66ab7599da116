"""The `talk`, `transcribe` and `preview` commands."""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import logging

from dbm_jax import media
from dbm_jax.commands import common
from dbm_jax.commands.common import Arguments
from dbm_jax.errors import InputError

if TYPE_CHECKING:
    from dbm_jax import Recognizer, Transcript


def serve_page(arguments: Arguments) -> int:
    """Serve a web page that records phrases through a webcam, recognizes them and speaks them."""
    from dbm_jax.talk import server

    server.serve(Path(arguments.directory), arguments.port, open_browser=not arguments.no_browser)
    return 0


def transcribe_videos(arguments: Arguments) -> int:
    """Transcribe the speech in videos."""
    if arguments.format == "srt" and len(arguments.videos) > 1:
        raise InputError(f"--format=srt requires one video, got {len(arguments.videos)}")
    if arguments.dictionary and not arguments.phrases:
        raise InputError("--dictionary requires --phrases")
    recognizer = common.load_recognizer(arguments)
    if arguments.phrases:
        recognizer = _apply_phrase_file(recognizer, arguments.phrases, arguments.dictionary)
    strictness = 0.0 if arguments.guess else arguments.strictness
    sidecar_paths = common.get_sidecar_paths(arguments)

    def transcribe_video(video: str) -> str:
        transcript = recognizer.transcribe(video, strictness=strictness, **sidecar_paths)
        _log_rejections(video, transcript)
        if arguments.format == "json":
            return common.format_json(recognizer, video, transcript)
        if arguments.format == "srt":
            return transcript.to_srt().removesuffix("\n")
        prefix = f"{video}\t" if len(arguments.videos) > 1 else ""
        return "\n".join(prefix + part.text for part in transcript.sentences or [transcript])

    return common.process_videos(arguments, transcribe_video)


def preview_crops(arguments: Arguments) -> int:
    """Write an image of the detected mouth regions of a video, and their crops."""
    if unsupported := set(arguments.settings) - {"roi.detector"}:
        raise InputError(
            f"preview accepts only --config.roi.detector, got --config.{min(unsupported)}"
        )
    roi = media.Roi(detector=arguments.settings.get("roi.detector", "haar"))
    media.write_preview(arguments.videos[0], arguments.out, roi)
    return 0


def _apply_phrase_file(recognizer: Recognizer, path: Path, dictionary: Path | None) -> Recognizer:
    from dbm_jax.corpora.text import read_lines

    phrases = read_lines(path)
    try:
        return recognizer.with_phrases(phrases, dictionary=dictionary)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _log_rejections(video: str, transcript: Transcript) -> None:
    for segment in transcript.rejected or [transcript]:
        if reason := segment.reason:
            span = segment.rejected_span
            times = " from {:.1f} to {:.1f} s".format(*span) if span else ""
            logging.info("%s: no text%s (%s). %s", video, times, reason, reason.advice)

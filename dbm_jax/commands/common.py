"""Model loading, batch processing and JSON output for the commands that use a model."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import dbm_jax
from dbm_jax import console
from dbm_jax.errors import InputError

if TYPE_CHECKING:
    from dbm_jax import Recognizer, Transcript

type Arguments = argparse.Namespace


def load_recognizer(arguments: Arguments) -> Recognizer:
    """Loads the MODEL argument, and applies `--config` and `--fps`."""
    with console.freeze_startup_objects():
        recognizer = dbm_jax.load(arguments.model, config=arguments.config)
    if arguments.fps is None:
        return recognizer
    roi = dataclasses.replace(recognizer.roi, image_fps=arguments.fps)
    return dataclasses.replace(recognizer, roi=roi)


def get_sidecar_paths(arguments: Arguments) -> dict[str, Any]:
    """Returns `--audio` and `--features` as keyword arguments for `Recognizer` methods."""
    return {"audio": arguments.audio, "features": arguments.features}


def process_videos(
    arguments: Arguments,
    process: Callable[[str], Any],
    videos: Sequence[str] = (),
    consume: Callable[[str, Any], str | None] = lambda video, result: result,
) -> int:
    """Processes videos concurrently, and prints their results in order.

    An `InputError` is printed, and does not stop the other videos.

    Args:
        arguments: The command's arguments.
        process: Computes a video's result. It is called from several threads.
        videos: The videos. Defaults to `arguments.videos`.
        consume: Called in order with each video and its result. Returns the text to print, if any.

    Returns:
        The exit status: 1 if any video failed, and otherwise 0.
    """
    from dbm_jax import parallel

    def try_process(video: str) -> Any:
        try:
            return process(video)
        except InputError as error:
            return error

    status, videos = 0, videos or arguments.videos
    results = parallel.track_progress(
        parallel.prefetch_map(try_process, videos), "Processing videos", len(videos)
    )
    for video, result in zip(videos, results, strict=True):
        if isinstance(result, InputError):
            status = 1
            results.write(f"error: {result}", sys.stderr)
            if arguments.format == "json":
                results.write(json.dumps({"video": video, "error": str(result)}))
        elif (text := consume(video, result)) is not None:
            results.write(text)
        sys.stdout.flush()
    return status


def format_json(recognizer: Recognizer, video: str, transcript: Transcript) -> str:
    """Returns `transcript` as one JSON line, marked if the model was trained on synthetic data."""
    label = {"synthetic": True} if recognizer.synthetic else {}
    return json.dumps({"video": video, **transcript.to_json(), **label})

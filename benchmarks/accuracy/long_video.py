"""Recognition in long recordings and live streams.

    python -m benchmarks.accuracy.long_video uncut MODEL DAY
    python -m benchmarks.accuracy.long_video hour MODEL GRID [--minutes=60]

`uncut` compares the uncut videos of DAY, such as names/day1, with their segmented clips. MODEL was
trained on that day's first five recordings. `hour` streams a resting face and then speech through
a `talk` session. MODEL is `_model` in the directory that benchmarks.accuracy.talk recorded.
"""

import itertools
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

import dbm_jax
from benchmarks import common, datasets
from dbm_jax.media.frames import read_frames
from dbm_jax.talk import messages
from dbm_jax.talk.session import Session

_CAMERA_FPS, _FRAME_SIZE = 30, (738, 414)  # As the page downscales a 720p camera.
_INTERVAL_SECONDS = 600  # Between reports. The face rests throughout the first interval.
_NOISE_STD = 3  # Gray levels.


def transcribe_file(recognizer, video):
    transcript = recognizer.transcribe(video)
    return transcript.sentences or [transcript]


def transcribe_stream(recognizer, video):
    stream, transcripts = recognizer.stream(), []
    for frame in read_frames(video, image_fps=_CAMERA_FPS):
        transcripts += stream.push(frame.resize(*frame.pixels.shape[::-1]), frame.time)
    return transcripts + stream.flush()


def evaluate_uncut(model, day_directory):
    recognizer = dbm_jax.load(model)
    videos = sorted(Path(f"{day_directory}-whole").glob("*.mp4"))[datasets.ENROLLMENT_COUNT :]
    for mode, transcribe in (("file", transcribe_file), ("live", transcribe_stream)):
        outcomes, accepted_count = [], 0
        for video in videos:
            accepted = [result for result in transcribe(recognizer, video) if result.text]
            accepted_count += len(accepted)
            for line in video.with_suffix(".txt").read_text().splitlines():
                start, end, word = line.split()
                overlapping = [
                    result.text
                    for result in accepted
                    if result.span[0] < float(end) and result.span[1] > float(start)
                ]
                segmented = recognizer.transcribe(day_directory / word / video.name)
                outcomes.append((segmented.text == word, word in overlapping))
        correct_segmented, correct_uncut = np.array(outcomes).T
        print(
            f"{mode}: recognized {(correct_segmented & correct_uncut).sum()} of the "
            f"{correct_segmented.sum()} that are correct when segmented; {correct_uncut.sum()} "
            f"correct and {accepted_count - correct_uncut.sum()} incorrect of {len(outcomes)}"
        )


def simulate_head_motion(image, seconds):
    """Scales `image` to `_FRAME_SIZE`, with a slow periodic translation, zoom and rotation."""
    sway, nod, lean, tilt = np.sin(2 * np.pi * seconds / np.array([7, 11, 17, 13]))
    center, zoom = np.array(image.shape[::-1]) / 2, _FRAME_SIZE[1] / len(image)
    matrix = cv2.getRotationMatrix2D(center, 5 * tilt, zoom * (1 + 0.08 * lean))
    matrix[:, 2] += np.array(_FRAME_SIZE) / 2 - center + (40 * sway, 15 * nod)
    return cv2.warpAffine(image, matrix, _FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)


def generate_camera_frames(grid_directory):
    """Yields noisy frames forever: one interval of rest, then each phrase in turn with pauses."""
    from benchmarks.accuracy.talk import FPS, GridSpeaker  # Only this mode needs Playwright.

    speaker = GridSpeaker(grid_directory)
    pause = [speaker.rest_frame] * (2 * FPS)
    speech = [
        image
        for index in range(len(speaker.phrases))
        for image in (*speaker.pop_utterance(index, from_end=True), *pause)
    ]
    rest = [speaker.rest_frame] * (_INTERVAL_SECONDS * FPS)
    images = itertools.chain(rest, itertools.cycle(speech))
    noise = np.random.default_rng(0).normal(0, _NOISE_STD, (31, *_FRAME_SIZE[::-1]))
    noise, consumed_count = noise.round().astype(np.int16), 0
    for index in itertools.count():
        seconds = index / _CAMERA_FPS
        while consumed_count <= seconds * FPS:
            image, consumed_count = next(images), consumed_count + 1
        warped = simulate_head_motion(image, seconds)
        pixels = cv2.add(warped, noise[index % len(noise)], dtype=cv2.CV_8U)
        yield messages.CameraFrame(seconds, pixels)


def evaluate_long_session(model, grid_directory, minutes):
    frames = generate_camera_frames(grid_directory)
    with tempfile.TemporaryDirectory() as directory:
        session = Session(Path(shutil.copytree(model.parent, Path(directory, "copy"))))
        while not session.get_state()["model"]["is_ready"]:
            time.sleep(1)
        session.handle_message(messages.SetCapture("continuous"))
        for end_seconds in range(_INTERVAL_SECONDS, 60 * minutes + 1, _INTERVAL_SECONDS):
            phrase_count, cpu_seconds = 0, 0.0
            for frame in itertools.islice(frames, _INTERVAL_SECONDS * _CAMERA_FPS):
                events, duration = common.time_call(session.handle_message, frame)
                cpu_seconds += duration.cpu
                turns = [event["turn"] for event in events if event["type"] == "recognized"]
                phrase_count += sum(bool(turn.phrase) for turn in turns)
            print(
                f"To minute {end_seconds // 60}: {phrase_count} phrases, "
                f"{cpu_seconds / _INTERVAL_SECONDS:.0%} of a core, "
                f"{psutil.Process().memory_info().rss / 1e6:.0f} MB",
                flush=True,
            )
        session.close()


def main():
    flags = common.parse_flags(__doc__, "mode", "model", "data", minutes=60)
    match str(flags.mode):
        case "uncut":
            evaluate_uncut(flags.model, flags.data)
        case "hour":
            evaluate_long_session(flags.model, flags.data, flags.minutes)
        case mode:
            raise SystemExit(f"mode must be uncut or hour, got {mode!r}")


if __name__ == "__main__":
    main()

"""Accuracy and latency of `dbm-jax talk` in Chromium, with a mock 720p camera at 30 fps.

python -m benchmarks.accuracy.talk GRID DIRECTORY [--screenshots=DIR]

The nine phrases are the first two words of GRID's sentences, such as "bin blue". If DIRECTORY has
no recordings, they are first made through the page. --screenshots saves each screen, and finally
renames the phrases to everyday ones for the manual's screenshot. Use each DIRECTORY once.
"""

import collections
import contextlib
import itertools
import re
import tempfile
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

import dbm_jax
from benchmarks import browser, common, datasets
from benchmarks.browser import open_screen
from dbm_jax.media.frames import read_frames

FPS = 25
_FACE_REGION = np.s_[120:250, 105:215]  # From the eyes to the chin of speaker s1.
_LEADING_SECONDS = 0.4  # Kept before a clip's first word.
_TRAILING_SECONDS = 1.2  # Of rest after each utterance.
_DISPLAY_PHRASES = (
    *("Yes, please", "No, thank you", "I am in pain", "My mouth is dry", "I need the toilet"),
    *("Help me move", "Sit me up", "Call my family", "I want to sleep"),
)
_CORRECTION_COUNT = 5
_THROTTLE_RUN_SECONDS, _THROTTLE_SUSPEND_SECONDS = 0.02, 0.08


class GridSpeaker:
    """Serves each GRID clip once, as an utterance that starts and ends at one rest frame."""

    def __init__(self, grid_directory):
        self._grid_directory, self._clips = grid_directory, collections.defaultdict(list)
        for utterance in datasets.read_grid(grid_directory)[0].utterances:
            self._clips[utterance.words[:2]].append(utterance)
        self.prefixes = sorted(self._clips, key=lambda words: -len(self._clips[words]))
        self.phrases = [" ".join(words) for words in self.prefixes[: len(_DISPLAY_PHRASES)]]
        self.rest_frame = _read_clip(self._clips[self.prefixes[0]][0])[-1]

    def pop_utterance(self, phrase_index, *, from_end=False):
        """Returns the frames of an unused utterance of the phrase at `phrase_index`."""
        utterance = self._clips[self.prefixes[phrase_index]].pop(-1 if from_end else 0)
        first_word, second_word, *_ = datasets.read_word_timings(self._grid_directory, utterance)
        start = max(round((first_word.start - _LEADING_SECONDS) * FPS), 0)
        frames = self._register_frames(_read_clip(utterance)[start : round(second_word.end * FPS)])
        return browser.add_crossfades(self.rest_frame, frames, FPS)

    def encode_video(self, frames=(), *, trailing_seconds=_TRAILING_SECONDS):
        rest_frames = [self.rest_frame] * round(trailing_seconds * FPS)
        return browser.encode_frames([*frames, *rest_frames], FPS)

    def _register_frames(self, frames):
        """Applies the affine warp that aligns the first frame's face with the rest frame's."""
        (top, left), warp = (axis.start for axis in _FACE_REGION), np.eye(2, 3, dtype=np.float32)
        template = self.rest_frame[_FACE_REGION]
        warp[:, 2] = cv2.minMaxLoc(cv2.matchTemplate(frames[0], template, cv2.TM_CCOEFF_NORMED))[3]
        warp = cv2.findTransformECC(template, frames[0], warp, cv2.MOTION_AFFINE)[1]
        warp[:, 2] -= warp[:, :2] @ (left, top)
        options = {
            "flags": cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            "borderMode": cv2.BORDER_REPLICATE,
        }
        return np.array([cv2.warpAffine(f, warp, f.shape[::-1], **options) for f in frames])


def _read_clip(utterance):
    frames = read_frames(utterance.video, image_fps=FPS)
    return np.array([frame.resize(*frame.pixels.shape[::-1]) for frame in frames])


def click_button(page, name):
    page.get_by_role("button", name=name).first.click()


def wait_for_model(page):
    page.get_by_text("The reader is up to date.").wait_for()


def record_rounds(page, speaker, round_count, save_screenshot):
    page.get_by_text(re.compile("clear view|jerky")).wait_for()
    save_screenshot("setup")
    open_screen(page, "Phrases")
    save_screenshot("no phrases")
    for phrase in speaker.phrases:
        page.get_by_label("New phrase").fill(phrase)
        page.keyboard.press("Enter")
    save_screenshot("phrases")
    open_screen(page, "Record")
    for round_number in range(1, round_count + 1):
        save_screenshot(f"before round {round_number}")
        click_button(page, f"Start round {round_number}")
        prompt_or_summary = page.locator("#prompt-panel.active:visible, #round-summary:visible")
        while prompt_or_summary.wait_for() or page.locator("#active-round").is_visible():
            save_screenshot("record")
            phrase_index = speaker.phrases.index(page.locator("#prompt").inner_text())
            frames = speaker.pop_utterance(phrase_index)
            browser.play_video(page, speaker.encode_video(frames, trailing_seconds=0))
            page.locator("#prompt-panel.active:visible").wait_for(state="hidden")
    wait_for_model(page)
    open_screen(page, "Review")
    save_screenshot("review")


def recognize_live(page, speaker, frames, *, hold_key):
    """Returns the spoken text, and its latency in seconds from key release or the last frame."""
    page.evaluate("speechLog.length = 0")
    seconds = len(frames) / FPS
    start_time = browser.play_video(page, speaker.encode_video(frames), seconds * hold_key)
    page.get_by_text("Hold to talk").wait_for()
    speech_log, key_up_time = page.evaluate("[speechLog, window.keyUpTime]")
    if not speech_log:
        return "", np.nan
    end_time = key_up_time if hold_key else start_time + 1000 * seconds
    text = " ".join(entry["text"] for entry in speech_log)
    return text, (speech_log[0]["time"] - end_time) / 1000


def recognize_files(recognizer, speaker, utterances):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "utterance.mp4")
        for frames in utterances:
            path.write_bytes(speaker.encode_video(frames, trailing_seconds=0.3))
            yield recognizer.transcribe(path).text


def print_results(title, references, hypotheses, latencies=()):
    pairs = list(zip(references, hypotheses, strict=True))
    accuracy = np.mean([hypothesis == reference for reference, hypothesis in pairs])
    error_rate = np.mean([hypothesis not in (reference, "") for reference, hypothesis in pairs])
    line = f"{title}: {accuracy:.1%} correct and {error_rate:.1%} wrong of {len(pairs)}"
    if len(latencies):
        median, percentile_90 = np.nanpercentile(latencies, [50, 90])
        line += f"; median latency {median:.2f} s, 90th percentile {percentile_90:.2f} s"
    print(line, flush=True)


@contextlib.contextmanager
def measure_load(server, page):
    """Prints the server's CPU utilisation and the frame rate that it received during the block."""

    def read_counters():
        cpu_seconds = sum(server.cpu_times()[:2])
        return np.array([time.monotonic(), cpu_seconds, page.evaluate("sentFrameCount")])

    initial_counters = read_counters()
    yield
    seconds, cpu_seconds, frame_count = read_counters() - initial_counters
    print(
        f"  server: {cpu_seconds / seconds:.0%} of a core, {frame_count / seconds:.0f} fps",
        flush=True,
    )


@contextlib.contextmanager
def throttle_process(process):
    """Suspends `process` periodically during the block, to simulate a slow machine."""
    stop_event = threading.Event()

    def suspend_periodically():
        while not stop_event.wait(_THROTTLE_RUN_SECONDS):
            process.suspend()
            time.sleep(_THROTTLE_SUSPEND_SECONDS)
            process.resume()

    thread = threading.Thread(target=suspend_periodically)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def measure_correction_latencies(page, speaker, directory):
    """Yields the seconds from each correction until the adapted model is saved and in use."""
    model_path = directory / "_model" / "model.json"
    for index, phrase in enumerate(speaker.phrases[:_CORRECTION_COUNT]):
        recognize_live(page, speaker, speaker.pop_utterance(index), hold_key=True)
        previous_mtime = model_path.stat().st_mtime
        click_button(page, "Something else")
        start_time = time.time()
        page.get_by_role("dialog").get_by_role("button", name=phrase).click()
        page.get_by_text("Kept, to learn from").wait_for()
        wait_for_model(page)
        assert model_path.stat().st_mtime > previous_mtime
        yield model_path.stat().st_mtime - start_time


def show_example_conversation(page, speaker, utterances):
    click_button(page, "Clear…")
    click_button(page, "Clear it")
    open_screen(page, "Phrases")
    for phrase, display_phrase in zip(speaker.phrases, _DISPLAY_PHRASES, strict=True):
        click_button(page, f"Rename: {phrase}")
        page.keyboard.type(display_phrase + "\n")
        page.get_by_text(f"Renamed “{phrase}”").first.wait_for()
    open_screen(page, "Talk")
    for frames in utterances[:4]:
        recognize_live(page, speaker, frames, hold_key=True)


def main():
    flags = common.parse_flags(__doc__, "grid", "directory", rounds=5, tests=54, screenshots="")
    speaker = GridSpeaker(flags.grid)
    with (
        browser.launch_chromium() as context,
        browser.start_server(flags.directory) as (process, url),
    ):
        context.add_init_script("window.cameraSize = [1280, 720]")
        page = browser.open_page(context, url, speaker.encode_video())
        open_screen(page, "Set up")
        page.get_by_label("Ignore repeats").select_option("Off")  # The script clicks rapidly.
        server = psutil.Process(process.pid)

        def save_screenshot(name):
            if flags.screenshots:
                page.screenshot(path=Path(flags.screenshots, f"{name}.png"))

        if not any(flags.directory.glob("*/*.mp4")):
            record_rounds(page, speaker, flags.rounds, save_screenshot)
        open_screen(page, "Talk")
        page.get_by_text(re.compile("is up to date|has not learned")).wait_for()
        if page.locator("#start-training").is_visible():
            click_button(page, "Learn now")
        wait_for_model(page)
        phrase_count = len(speaker.phrases)
        indices = list(itertools.islice(itertools.cycle(range(phrase_count)), flags.tests))
        utterances = [speaker.pop_utterance(index, from_end=True) for index in indices]
        references = [speaker.phrases[index] for index in indices]
        recognizer = dbm_jax.load(flags.directory / "_model")
        print_results("As files", references, recognize_files(recognizer, speaker, utterances))

        def evaluate_live(title, count, *, hold_key):
            with measure_load(server, page):
                results = [
                    recognize_live(page, speaker, frames, hold_key=hold_key)
                    for frames in utterances[:count]
                ]
                print_results(title, references[:count], *zip(*results, strict=True))

        evaluate_live("Key held", len(utterances), hold_key=True)
        page.get_by_label("Hands-free").click()
        evaluate_live("Hands-free", len(utterances), hold_key=False)
        page.get_by_label("Hands-free").click()
        with throttle_process(server):
            evaluate_live("Key held, server throttled to 20%", phrase_count, hold_key=True)
        latencies = measure_correction_latencies(page, speaker, flags.directory)
        print("Correction latencies:", *(f"{seconds:.1f}" for seconds in latencies), "s")
        if flags.screenshots:
            show_example_conversation(page, speaker, utterances)
            save_screenshot("talk")


if __name__ == "__main__":
    main()

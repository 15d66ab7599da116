"""Runs `dbm-jax talk` and drives its page in Chromium, with video files as a mock camera."""

import base64
import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from dbm_jax.talk.messages import CameraFrame
from dbm_jax.talk.video_encoding import encode_video

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_MS = 300_000
_CHROMIUM_FLAGS = "--disable-gpu", "--disable-quic", "--disable-background-networking"
_CROSSFADE_SECONDS = 0.3


@contextlib.contextmanager
def start_server(directory):
    """Runs `dbm-jax talk` on `directory`, and yields its process and the page's URL."""
    arguments = ["talk", str(directory), "--port=0", "--no-browser"]
    command = [sys.executable, "-m", "dbm_jax", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@contextlib.contextmanager
def launch_chromium(*flags, **context_options):
    """Yields a browser context with no mocks installed."""
    with sync_playwright() as playwright:
        arguments = [*_CHROMIUM_FLAGS, *flags]
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=arguments)
        defaults = {"viewport": {"width": 1200, "height": 760}}
        context = browser.new_context(**defaults | context_options)
        context.set_default_timeout(TIMEOUT_MS)
        try:
            yield context
        finally:
            browser.close()


def open_page(context, url, idle_video):
    """Opens `url` with the mocks installed. The camera shows `idle_video` until `play_video`."""
    page = context.new_page()
    script = Path(__file__).with_name("browser_mocks.js").read_text()
    page.add_init_script(f"window.idleVideo = '{base64.b64encode(idle_video).decode()}';\n{script}")
    page.goto(url)
    return page


def open_screen(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def play_video(page, video, hold_seconds=0):
    """Plays `video` on the mock camera, and returns its start time on the page, in milliseconds."""
    arguments = [base64.b64encode(video).decode(), hold_seconds]
    return page.evaluate("(values) => playVideo(...values)", arguments)


def encode_frames(frames, fps):
    return encode_video(CameraFrame(index / fps, frame) for index, frame in enumerate(frames))


def add_crossfades(rest_frame, frames, fps):
    """Fades `frames` in from `rest_frame` and back out, so that clips concatenate with no cut."""
    weights = np.linspace(0, 1, round(_CROSSFADE_SECONDS * fps), endpoint=False)[:, None, None]
    fade_in, fade_out = (
        rest_frame + weights * (frame - rest_frame.astype(float)) for frame in frames[[0, -1]]
    )
    return np.concatenate([fade_in, frames, fade_out[::-1]]).round().astype(np.uint8)

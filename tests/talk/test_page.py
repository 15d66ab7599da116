"""Tests of the page in Chromium. Every wait is for a condition, so load only slows them down."""

import contextlib
import json
import os
import re

import av
import cv2
import pytest
import skimage.data
from playwright.sync_api import TimeoutError as BrowserTimeoutError
from playwright.sync_api import expect

from benchmarks import browser
from benchmarks.browser import open_screen
from dbm_jax import corpora, storage
from tests.talk.page_helpers import assert_accessible, click_button, disable_debounce

pytestmark = pytest.mark.skipif(not browser.CHROMIUM_PATH, reason="needs chromium on the PATH")
expect.set_options(timeout=browser.TIMEOUT_MS)

SCREENS = "Set up", "Phrases", "Record", "Review", "Talk"
TEXTS = {
    "Good morning": "good morning",
    "<b>Water</b>?": "more water please",
    "../頭が痛い": "i have a headache",
}
MAX_ATTEMPTS = 5  # A loaded machine drops frames, which rejects the utterance.


def add_phrase(page, phrase):
    page.get_by_label("New phrase").fill(phrase)
    page.keyboard.press("Enter")
    expect(page.locator("#phrase-list bdi").last).to_have_text(phrase)


def record_round(page, speaker):
    active_prompt, finished_round = (
        page.locator("#prompt-panel.active:visible"),
        page.locator("#active-round[hidden]"),
    )
    while (
        active_prompt.or_(finished_round).wait_for(state="attached") or not finished_round.count()
    ):
        assert any(try_recording(page, speaker, active_prompt) for _ in range(MAX_ATTEMPTS))


def try_recording(page, speaker, active_prompt):
    """Plays the prompted phrase, and returns whether it is captured before the page's hint."""
    browser.play_video(page, speaker.encode_video(TEXTS[page.locator("#prompt").inner_text()]))
    with contextlib.suppress(BrowserTimeoutError):
        active_prompt.wait_for(state="detached", timeout=12_000)
        return True
    return False


def play_until_recognized(page, speaker, phrase, *, hold_key):
    for _ in range(MAX_ATTEMPTS):
        if hold_key:
            page.keyboard.down("Space")
        browser.play_video(page, speaker.encode_video(TEXTS[phrase]))
        if hold_key:
            page.keyboard.up("Space")
            expect(page.locator("#hold-label")).to_have_text("Hold to talk")
        else:
            browser.play_video(page, browser.encode_frames(speaker.render_rest(2), 25))
        if page.locator("#output-text").inner_text() == phrase:
            break
    assert page.locator("#output-text").inner_text() == phrase
    assert page.evaluate("speechLog.at(-1)").items() >= {"text": phrase}.items()
    assert page.evaluate("speechLog.every(({voice}) => voice === 'Local voice')")


def test_record_train_correct_restart_and_delete(tmp_path, speaker):
    directory, (greeting, water, headache) = tmp_path / "Ann", TEXTS
    with browser.launch_chromium() as context:
        errors, requests = [], []
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: requests.append(request.url))
        with browser.start_server(directory) as (_, url):
            page = browser.open_page(context, url, speaker.encode_video())
            disable_debounce(page)
            page.get_by_label("shows only the mouth").click()
            expect(page.locator("#camera-status")).to_have_text(re.compile("clear view|jerky"))
            assert page.evaluate("cameraConstraints.audio") is False
            open_screen(page, "Phrases")
            for phrase in TEXTS:
                add_phrase(page, phrase)
            assert page.locator("main b").count() == 0

            open_screen(page, "Record")
            click_button(page, "Start round 1")
            record_round(page, speaker)
            page.reload()
            click_button(page, "Start round 2")
            assert_accessible(page)
            record_round(page, speaker)
            click_button(page, "Replay")
            page.wait_for_function("() => document.querySelector('dialog video')?.currentTime > 0")
            assert_accessible(page)
            page.get_by_role("dialog").get_by_role("button", name="Redo").click()
            record_round(page, speaker)
            expect(page.locator("#model-status")).to_have_text("The reader is up to date.")
            assert sorted(u.display_text for u in corpora.read(directory).utterances) == sorted(
                2 * [*TEXTS]
            )

            open_screen(page, "Talk")
            page.get_by_label("Always guess").click()
            play_until_recognized(page, speaker, water, hold_key=True)
            assert len(corpora.read(directory).utterances) == 6
            assert_accessible(page)
            for _ in range(MAX_ATTEMPTS):  # A recording with a frame gap is not saved.
                play_until_recognized(page, speaker, headache, hold_key=True)
                page.locator("#alternative-list").get_by_role("button", name=greeting).click()
                expect(page.locator("#output-text")).to_have_text(greeting)
                if "Kept" in page.locator("#output-note").inner_text():
                    break
            expect(page.locator("#turns bdi").first).to_have_text(greeting)
            expect(page.locator("#model-status")).to_have_text("The reader is up to date.")
            labels = [u.display_text for u in corpora.read(directory).utterances]
            assert (labels.count(headache), labels.count(greeting)) == (2, 3)
            open_screen(page, "Review")
            assert_accessible(page)
        expect(page.get_by_role("dialog")).to_contain_text("has stopped")
        assert all(url.removeprefix("blob:").startswith("http://127.0.0.1:") for url in requests)
        page.close()

        metadata = json.loads((directory / "talk.json").read_bytes()) | {
            "last_refresh_date": "2020-01-01"
        }
        (directory / "talk.json").write_text(json.dumps(metadata))
        with browser.start_server(directory) as (_, url):
            page = browser.open_page(context, url, speaker.encode_video())
            page.get_by_label("Hands-free").click()
            expect(page.locator("#output-note")).to_have_text("Mouth a phrase at any time.")
            play_until_recognized(page, speaker, water, hold_key=False)
            click_button(page, "Quick round")
            expect(page).to_have_title(re.compile("Record"))
            record_round(page, speaker)
            expect(page).to_have_title(re.compile("Talk"))
            expect(page.locator("#refresh-banner")).to_be_hidden()
            click_button(page, "Cancel learning")
            open_screen(page, "Record")
            click_button(page, "Record not speaking")
            expect(page.locator("#last-phrase")).to_have_text("Smile, then relax")
            assert corpora.read(directory).non_speech_videos
            open_screen(page, "Set up")
            click_button(page, "Delete everything…")
            click_button(page, "Delete everything")
            expect(page.locator("#notification")).to_contain_text("Everything has been deleted")
            assert [path.name for path in directory.rglob("[!.]*")] == ["talk.json"]
        assert errors == []


def test_tab_takeover_and_device_errors(tmp_path, speaker):
    with browser.launch_chromium() as context, browser.start_server(tmp_path) as (_, url):
        page = browser.open_page(context, url, speaker.encode_video())
        expect(page).to_have_title(re.compile("Set up"))
        second_page = browser.open_page(context, url, speaker.encode_video())
        expect(page.get_by_role("dialog")).to_contain_text("Open in another tab")
        expect(second_page.locator("#camera-status")).to_contain_text("No face")
        second_page.evaluate("cameraStream.getTracks()[0].dispatchEvent(new Event('ended'))")
        expect(second_page.locator("#camera-status")).to_contain_text("unplugged")
        second_page.evaluate("window.cameraErrorName = 'NotAllowedError'")
        second_page.locator("#retry-camera").click()
        expect(second_page.locator("#camera-status")).to_contain_text("The camera is blocked")


def test_delete_all_lists_the_foreign_files_that_remain(tmp_path, speaker):
    with browser.launch_chromium() as context, browser.start_server(tmp_path) as (_, url):
        storage.replace_file(tmp_path / "<b>Family videos" / "wedding.mp4", b"foreign")
        page = browser.open_page(context, url, speaker.encode_video())
        disable_debounce(page)
        click_button(page, "Delete everything…")
        click_button(page, "Delete everything")
        items = page.get_by_role("dialog").get_by_role("listitem")
        expect(items).to_have_text(["<b>Family videos/wedding.mp4"])
        expect(page.locator("#notification")).to_be_hidden()
        assert_accessible(page)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 768)])
def test_fake_capture_device_is_tracked_and_screens_are_accessible(tmp_path, scheme, width):
    if not os.environ.get("DBM_JAX_AXE"):
        pytest.skip("needs axe-core: DBM_JAX_AXE does not name its axe.min.js")
    portrait = cv2.resize(skimage.data.astronaut()[:240, 64:384], (480, 360))
    with av.open(tmp_path / "camera.y4m", "w") as container:
        stream = container.add_stream("rawvideo", 15, width=480, height=360, pix_fmt="yuv420p")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(portrait)) + stream.encode(None))
    flags = (
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={tmp_path / 'camera.y4m'}",
    )
    options = {"color_scheme": scheme, "viewport": {"width": width, "height": 900}}
    with (
        browser.launch_chromium(*flags, **options) as context,
        browser.start_server(tmp_path / "a") as (_, url),
    ):
        page = context.new_page()
        page.goto(url)
        expect(page.locator("#camera-status")).to_have_text(re.compile("clear view|jerky"))
        expect(page.locator("#mouth-box")).to_have_attribute("points", re.compile(r"^0\.4"))
        disable_debounce(page)
        open_screen(page, "Phrases")
        click_button(page, "Start with ten everyday care phrases")
        expect(page.locator("#phrase-list li")).to_have_count(10)
        for screen in SCREENS:
            open_screen(page, screen)
            expect(page).to_have_title(re.compile(screen))
            assert_accessible(page)

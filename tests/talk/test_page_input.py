"""Tests of the page with an unsteady hand, a keyboard and a single switch.

One browser serves all tests. Its requests and socket are routed to a session with a stub model, the
camera and the voice are stubs, and its clock advances only in `run_for`.
"""

import contextlib
import datetime
import re
from pathlib import Path

import msgspec
import pytest
from playwright.sync_api import expect

from benchmarks import browser
from dbm_jax import talk
from dbm_jax.talk import messages
from dbm_jax.talk.capture import CapturedUtterance
from tests.talk.page_helpers import assert_accessible, click_button, disable_debounce
from tests.talk.stubs import PHRASES, make_assessment, make_transcript

pytestmark = pytest.mark.skipif(not browser.CHROMIUM_PATH, reason="needs chromium on the PATH")
expect.set_options(timeout=browser.TIMEOUT_MS)

YES, PAIN, FAMILY, BREATHE = PHRASES
ORIGIN = "http://localhost"  # Every request is routed, so none reaches a socket.
PAGE_DIRECTORY = Path(talk.__file__).with_name("page")
SCAN_MS, DELIBERATE_DELAY_MS, MAX_SCAN_STEPS = 1000, 700, 40
MODULE_STUBS = {
    "camera.js": """
        export const isWorking = () => true, getLabel = () => "", listDevices = async () => [];
        export function open() {}
        export function close() {}""",
    "speech.js": """
        window.spokenPhrases = [];
        export const listVoices = () => [], getVoice = () => null;
        export const speak = (text) => spokenPhrases.push(text);
        export function cancel() {}""",
}


class PageDriver:
    """Operates a page whose socket is connected to `app`."""

    def __init__(self, page, app):
        self.page, self._app, self.socket, self.commands = page, app, None, []
        page.clock.install(time=datetime.datetime(2030, 1, 1))
        page.clock.pause_at(datetime.datetime(2030, 1, 2))
        page.route("**/*", self._serve_file)
        page.route_web_socket(re.compile("/socket"), self._connect)

    def open_screen(self, name):
        self.page.goto(f"{ORIGIN}/#{name}")
        expect(self.page.locator(f"#{name}-screen")).to_be_visible()
        self.flush_socket()

    def flush_socket(self):
        """Waits until the page has received the replies to all commands that it has sent."""
        self.page.evaluate(
            """async () => {
              const socket = await import("./socket.js");
              for (let round = 0; round < 2; round += 1) { // A reply may cause another command.
                socket.sendCommand("Flush");
                await new Promise((resolve) => socket.on("flushed", resolve));
              }
            }"""
        )

    def wait(self, milliseconds):
        self.page.clock.run_for(milliseconds)

    def click(self, name, scope=None):
        self.wait(DELIBERATE_DELAY_MS)
        click_button(scope or self.page, name)
        self.flush_socket()

    def press_key(self, key):
        self.wait(DELIBERATE_DELAY_MS)
        self.page.keyboard.press(key)
        self.flush_socket()

    def tap(self, position, count=1, interval_ms=0):
        for index in range(count):
            self.wait(interval_ms if index else DELIBERATE_DELAY_MS)
            self.page.mouse.click(*position)
            self.flush_socket()

    def get_center(self, name):
        box = self.page.get_by_role("button", name=name, exact=True).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def get_control_boxes(self, selector):
        script = "(nodes) => nodes.map((node) => node.getBoundingClientRect().toJSON())"
        return self.page.locator(selector).evaluate_all(script)

    def get_focused_name(self):
        return self.page.evaluate(
            """() => {
              const node = document.activeElement;
              if (node.matches("h1, body")) return "";
              return (node.ariaLabel ?? (node.labels?.[0] ?? node).textContent).trim();
            }"""
        )

    def scan_to(self, prefix):
        for _ in range(MAX_SCAN_STEPS):
            if self.get_focused_name().startswith(prefix):
                return
            self.page.clock.run_for(SCAN_MS)
        pytest.fail(f"the scan did not reach {prefix!r} in {MAX_SCAN_STEPS} steps")

    def select_by_switch(self, *prefixes):
        for prefix in prefixes:
            self.scan_to(prefix)
            self.press_key("Space")

    def _serve_file(self, route):
        name = route.request.url.removeprefix(f"{ORIGIN}/") or "index.html"
        if name in MODULE_STUBS:
            route.fulfill(body=MODULE_STUBS[name], content_type="text/javascript")
        else:
            route.fulfill(path=PAGE_DIRECTORY / name)

    def _connect(self, socket):
        def send_events(events):
            for event in events:
                socket.send(msgspec.json.encode(event).decode())

        def handle_command(text):
            if '"Flush"' in text:
                return send_events([{"type": "flushed"}])
            self.commands.append(messages.decode_message(text))
            return self._app.send(self.commands[-1])

        self.socket, self._app.on_events = socket, send_events
        socket.on_message(handle_command)
        send_events([self._app.session.get_state()])


@pytest.fixture(scope="module")
def chromium():
    with browser.launch_chromium() as context:
        yield context.browser


@pytest.fixture
def page(chromium):
    with contextlib.closing(
        chromium.new_context(viewport={"width": 744, "height": 1000})
    ) as context:
        errors = []
        context.set_default_timeout(browser.TIMEOUT_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert errors == []


@pytest.fixture
def driver(page, app):
    return PageDriver(page, app)


def test_repeated_taps_say_and_learn_one_phrase_and_move_no_control(app, page, driver):
    driver.open_screen("talk")
    app.capture_utterance()
    driver.flush_socket()
    expected_boxes = driver.get_control_boxes("#talk-screen button")
    position = driver.get_center(YES)
    driver.tap(position, count=4, interval_ms=400)
    driver.wait(250)
    page.mouse.click(*driver.get_center(FAMILY))
    driver.flush_socket()
    assert (page.evaluate("spokenPhrases"), app.count_recordings()) == ([YES], [2, 1, 1, 1])
    assert driver.get_control_boxes("#talk-screen button") == expected_boxes
    driver.tap(position)
    assert (page.evaluate("spokenPhrases"), app.count_recordings()) == ([YES, YES], [2, 1, 1, 1])

    driver.click("Undo")
    expect(page.locator("#output-text")).to_have_text("Not sure")
    assert app.count_recordings() == [1, 1, 1, 1]
    driver.click(PAIN)
    driver.click("None of these")
    expect(page.locator("#output-note")).to_have_text("Nothing was kept.")
    assert sum(map(len, app.store.list_recordings().values())) == 4
    driver.click(FAMILY)
    driver.click("Clear…")
    driver.press_key("Enter")
    expect(page.locator("#turns bdi")).to_have_text([FAMILY])
    driver.open_screen("review")
    expect(page.get_by_role("button", name="a correction")).to_have_accessible_name(
        f"Replay take 2 of {FAMILY}, a correction"
    )


def test_longest_phrase_fits_the_panel_and_moves_no_control(app, page, driver):
    driver.open_screen("talk")
    expected_boxes = driver.get_control_boxes("#talk-screen button")
    phrase = ("Many wide words " * 13)[:200]
    app.send(messages.AddPhrases([phrase]))
    app.send(messages.SelectPhrase(phrase))
    expect(page.locator("#output-text")).to_have_text(phrase)
    assert driver.get_control_boxes("#talk-screen button") == expected_boxes
    assert page.locator("#output-panel").evaluate(
        "(node) => node.scrollHeight <= node.clientHeight"
    )


def test_double_click_deletes_one_phrase_at_any_interval(app, page, driver):
    driver.open_screen("phrases")
    expected_boxes = driver.get_control_boxes("#phrase-list button")
    assert len({box["y"] for box in expected_boxes}) == len(PHRASES)  # No row wraps.
    position = driver.get_center(f"Delete: {PAIN}")
    driver.tap(position, count=2, interval_ms=250)
    assert app.store.metadata.phrases == [YES, FAMILY, BREATHE]
    assert driver.get_control_boxes("#phrase-list button") == expected_boxes
    driver.tap(position)
    assert app.store.metadata.phrases == PHRASES

    driver.open_screen("setup")
    page.get_by_label("Ignore repeats").select_option("2 seconds")
    driver.open_screen("phrases")
    driver.wait(2000)
    driver.tap(position, count=2, interval_ms=1900)
    assert app.store.metadata.phrases == [YES, FAMILY, BREATHE]


def test_undo_and_trash_outlast_a_reload_a_screen_change_and_an_error(app, page, driver):
    driver.open_screen("phrases")
    for phrase in (YES, PAIN, FAMILY):
        driver.click(f"Delete: {phrase}")
    page.reload()
    driver.open_screen("review")
    app.send(messages.AddPhrases([""]))
    expect(page.locator("#notification")).to_be_visible()
    driver.click("Undo")
    driver.click("Recently deleted (2)")
    expected_boxes = driver.get_control_boxes("#trash button")
    driver.click(f"Put back: {PAIN}")
    assert app.count_recordings() == [0, 1, 1, 1]
    assert driver.get_control_boxes("#trash button") == expected_boxes
    driver.click("Empty the list…")
    driver.click("Delete for good")
    assert not app.store.metadata.trash and not app.store.directory.trash_directory.exists()


def test_redo_drops_the_old_recording_only_after_saving_the_new_one(app, page, driver):
    (old_recording,) = app.store.list_recordings()[PAIN]
    app.assessment = make_assessment(suspects=[(f"{PAIN}/{old_recording}", "looks dark")])
    app.train_model()
    driver.open_screen("review")
    driver.click(f"Redo: {PAIN}")
    driver.click("Stop")
    assert app.store.list_recordings()[PAIN] == [old_recording]
    driver.open_screen("review")
    driver.click(f"Redo: {PAIN}")
    for expected_trash_count in (1, 2):
        expect(page.locator("#prompt-panel.active")).to_be_visible()
        driver.flush_socket()
        new_recording = app.capture_utterance(PAIN)["recording"]
        driver.click("Redo")
        assert app.store.list_recordings()[PAIN] == [new_recording]
        assert len(app.store.metadata.trash) == expected_trash_count


def test_round_starts_with_the_most_confused_phrases(app, page, driver):
    app.assessment = make_assessment([(FAMILY, BREATHE), (BREATHE, PAIN)])
    app.train_model()
    for _ in range(2):
        app.send(messages.SelectPhrase(PAIN, app.capture_utterance()["turn"].id))
    driver.open_screen("record")
    driver.click("Start round 2")
    for phrase in (PAIN, BREATHE, FAMILY, YES):
        expect(page.locator("#prompt")).to_have_text(phrase)
        driver.click("Skip")


def test_typed_text_outlasts_a_state_change_and_a_refusal(app, page, driver):
    driver.open_screen("phrases")
    app.send(messages.StartTraining())
    driver.click(f"Rename: {PAIN}")
    page.keyboard.type("yes,")
    app.store.save_recording(PAIN, b"video")
    app.finish_training()
    driver.flush_socket()
    page.keyboard.type(" please\n")
    expect(page.locator("#notification")).to_contain_text("already in the list")
    expect(page.locator("#new-name")).to_have_value("yes, please")
    expect(page.locator("#new-name")).to_be_focused()
    page.keyboard.press("Escape")
    assert driver.get_focused_name() == f"Rename: {PAIN}"

    page.get_by_label("New phrase").fill(FAMILY)
    driver.press_key("Enter")
    expect(page.get_by_label("New phrase")).to_have_value(FAMILY)
    page.keyboard.type(" now\n")
    driver.flush_socket()
    assert app.store.metadata.phrases == [*PHRASES, f"{FAMILY} now"]
    expect(page.get_by_label("New phrase")).to_be_empty()


def test_hands_free_shows_a_doubtful_attempt_and_keeps_the_last_phrase(
    app, page, driver, monkeypatch
):
    driver.open_screen("talk")
    app.send(messages.SelectPhrase(YES))
    utterance = CapturedUtterance(None, [], None, make_transcript(confidence=0.01))
    app.send_frames(1)
    monkeypatch.setattr(app.session._capture, "push_frame", lambda *_: [utterance])
    app.send_frames(1)
    expect(page.locator("#output-note")).to_contain_text("not clear")
    expect(page.locator("#output-text")).to_have_text(YES)
    driver.wait(4000)
    expect(page.locator("#output-note")).to_be_empty()


def test_keyboard_focus_stays_on_its_row_and_undo_is_one_key_away(app, page, driver):
    driver.open_screen("phrases")
    page.get_by_role("button", name=f"Down: {PAIN}").focus()
    for _ in range(3):
        driver.press_key("Enter")
        assert driver.get_focused_name() == f"Down: {PAIN}"
    assert app.store.metadata.phrases == [YES, FAMILY, BREATHE, PAIN]
    page.keyboard.press("Tab")
    driver.press_key("Enter")
    page.keyboard.type("a/b?\n")
    driver.flush_socket()
    assert driver.get_focused_name() == "Rename: a/b?"
    page.keyboard.press("Tab")
    for _ in range(3):  # The second and third are the key's auto-repeat.
        page.keyboard.down("Enter")
        driver.wait(1000)
    page.keyboard.up("Enter")
    page.keyboard.press("Enter")  # The contact bounces on release.
    driver.flush_socket()
    assert driver.get_focused_name() == "Put back: a/b?"
    for _ in range(2):
        driver.press_key("Control+z")
    assert app.store.metadata.phrases == [YES, FAMILY, BREATHE, PAIN]


def test_space_talks_and_enter_toggles_hands_free(app, page, driver):
    driver.open_screen("talk")
    page.locator("#hold-talk").focus()
    page.keyboard.press("Tab")
    assert driver.get_focused_name() == "Hands-free"
    driver.press_key("Space")
    assert driver.commands == [messages.SetCapture("hold"), messages.ReleaseHold()]
    driver.press_key("Enter")
    assert app.store.metadata.settings.hands_free


def test_escape_does_not_close_the_takeover_dialog(page, driver):
    driver.open_screen("talk")
    driver.socket.close(code=4000)
    expect(page.locator("#offline")).to_contain_text("Open in another tab")
    for _ in range(3):
        page.keyboard.press("Escape")
    page.locator("#offline").evaluate("(dialog) => dialog.close()")
    click_button(page, "Use it here")
    expect(page.locator("#offline")).to_be_hidden()


def test_switch_renames_a_phrase_and_returns_to_talk(app, page, driver):
    app.send(messages.UpdateSettings({"scan_seconds": SCAN_MS / 1000}))
    driver.open_screen("phrases")
    driver.select_by_switch(PAIN, "Rename")
    driver.scan_to("Talk")  # The open text input does not stop the scan.
    driver.select_by_switch("SaveCancel", "New wording")
    driver.select_by_switch("SpaceDelete", "Clear", "ghijkl", "h", "ghijkl", "i", "Done", "Save")
    assert app.store.metadata.phrases == [YES, "Hi", FAMILY, BREATHE]
    driver.select_by_switch("Talk", "Pick from the list", "Hi")
    assert page.evaluate("spokenPhrases") == ["Hi"]


def test_click_switch_presses_the_highlight_and_a_moved_mouse_moves_it(app, page, driver):
    app.send(messages.UpdateSettings({"scan_seconds": SCAN_MS / 1000}))
    driver.open_screen("phrases")
    position = driver.get_center(f"Delete: {PAIN}")
    driver.scan_to("Talk")
    driver.tap(position, count=2, interval_ms=300)
    expect(page.locator("#talk-screen")).to_be_visible()
    assert app.store.metadata.phrases == PHRASES

    driver.open_screen("phrases")
    page.mouse.move(0, 0)
    page.mouse.move(*position, steps=8)
    driver.wait(3 * SCAN_MS)
    driver.tap(position)
    assert app.store.metadata.phrases == [YES, FAMILY, BREATHE]
    driver.wait(8000)
    driver.scan_to("Talk")


def test_switch_cannot_turn_itself_off_by_repeated_presses(app, driver):
    app.send(messages.UpdateSettings({"scan_seconds": SCAN_MS / 1000}))
    driver.open_screen("setup")
    driver.select_by_switch("One switch", "Close", "One switch", "Off", "Keep it on")
    assert app.store.metadata.settings.scan_seconds == 1
    driver.select_by_switch("One switch", "Off", "Turn it off")
    assert app.store.metadata.settings.scan_seconds == 0


def test_scan_resumes_when_the_camera_fails_during_a_capture(app, page, driver):
    app.send(messages.UpdateSettings({"scan_seconds": SCAN_MS / 1000}))
    driver.open_screen("talk")
    driver.select_by_switch("Press to talk")
    driver.wait(5 * SCAN_MS)
    assert driver.get_focused_name().startswith("Watching")
    page.evaluate("document.dispatchEvent(new Event('cameraerror'))")
    driver.scan_to("Pick from the list")


def test_corrections_trash_and_keyboard_are_accessible(app, page, driver):
    driver.open_screen("talk")
    app.capture_utterance()
    driver.click(PAIN)
    page.clock.resume()  # axe-core uses timers.
    disable_debounce(page)
    assert_accessible(page)
    driver.open_screen("phrases")
    driver.click(f"Delete: {YES}")
    assert_accessible(page)
    driver.click("Recently deleted (1)")
    assert_accessible(page)
    driver.click("Close")
    page.evaluate(
        "import('./keyboard.js').then((m) => m.showKeyboard(document.querySelector('#new-phrase')))"
    )
    assert_accessible(page)

"""Tests of behaviour that differs between browsers, which is mocked in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

from benchmarks import browser

pytestmark = pytest.mark.skipif(not browser.CHROMIUM_PATH, reason="needs chromium on the PATH")
expect.set_options(timeout=browser.TIMEOUT_MS)
requires_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")

PENDING_CAMERA_SCRIPT = "navigator.mediaDevices.getUserMedia = () => new Promise(() => {});"
# Firefox lists camera labels only while a stream is live.
HIDDEN_LABELS_SCRIPT = """
window.tracks = [];
navigator.mediaDevices.enumerateDevices = async () =>
  tracks.some((track) => track.readyState === "live")
    ? ["Built-in", "USB"].map((label) => ({ kind: "videoinput", label, deviceId: `id:${label}` }))
    : [{ kind: "videoinput", label: "", deviceId: "" }];
navigator.mediaDevices.getUserMedia = async ({ video }) => {
  const canvas = document.createElement("canvas");
  const stream = canvas.captureStream();
  canvas.getContext("2d").fillRect(0, 0, 1, 1);
  const value = video.deviceId?.exact.replace("id:", "") ?? "Built-in";
  tracks.push(Object.defineProperty(stream.getTracks()[0], "label", { value }));
  return stream;
};
"""
# WebKit grants a document's first wake lock only during a user gesture.
GESTURE_WAKE_LOCK_SCRIPT = """
window.locks = [];
Object.defineProperty(UserActivation.prototype, "hasBeenActive", { get: () => locks.length > 0 });
navigator.wakeLock.request = async () => {
  if (!locks.length && !(window.event instanceof UIEvent)) {
    throw new DOMException("", "NotAllowedError");
  }
  locks.push({ released: false, release() { this.released = true; } });
  return locks.at(-1);
};
"""
# Logs the duration and the decoded peak amplitude of each audio file that plays to its end.
AUDIO_LOG_SCRIPT = """
window.audioLog = [];
speechSynthesis.getVoices = () => [{ name: "Remote", lang: "en-US", localService: false }];
const { createObjectURL } = URL;
const { play } = HTMLMediaElement.prototype;
let latestBlob;
URL.createObjectURL = (blob) => createObjectURL((latestBlob = blob));
HTMLAudioElement.prototype.play = function () {
  const blob = latestBlob;
  const logAudio = async () => {
    const seconds = this.played.end(0) - this.played.start(0);
    const context = new OfflineAudioContext(1, 1, 22050);
    const samples = (await context.decodeAudioData(await blob.arrayBuffer())).getChannelData(0);
    const peak = samples.reduce((a, b) => Math.max(a, b)) * (this.muted ? 0 : this.volume);
    audioLog.push({ seconds, peak });
  };
  this.addEventListener("ended", logAudio, { once: true, capture: true });
  return play.call(this);
};
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with browser.start_server(tmp_path_factory.mktemp("talk")) as (_, url):
        yield url


def open_page(context, url, *scripts):
    page = context.new_page()
    page.add_init_script("\n".join(scripts))
    page.goto(url)
    page.locator("body[data-screen]").wait_for()
    return page


def update_settings(page, **changes):
    """Sends `changes`, and waits until the server's state has them."""
    page.evaluate(
        """async (changes) => {
          const socket = await import(new URL("socket.js", location.href));
          const isApplied = ({ settings }) =>
            Object.entries(changes).every(([key, value]) => settings[key] === value);
          await new Promise((resolve) => {
            socket.on("state", (state) => isApplied(state) && resolve());
            socket.updateSettings(changes);
          });
        }""",
        changes,
    )


@pytest.fixture(scope="module")
def context():
    with browser.launch_chromium(locale="en-US") as context:
        yield context


@pytest.fixture(autouse=True)
def close_pages(context):
    yield
    for page in context.pages:
        page.close()


def test_saved_camera_opens_when_labels_are_initially_hidden(context, url):
    page = open_page(context, url + "#setup", HIDDEN_LABELS_SCRIPT)
    update_settings(page, camera="USB")
    page.reload()
    expect(page.locator("#camera-select")).to_have_value("USB")
    tracks = page.evaluate("tracks.map(({ label, readyState }) => [label, readyState])")
    assert tracks == [["Built-in", "ended"], ["USB", "live"]]


def test_reconnection_requires_a_valid_token(context, url):
    script = """
    window.sockets = [];
    window.WebSocket = class extends WebSocket {
      constructor(url) { super(url); sockets.push(this); }
    };"""
    page = open_page(context, url, PENDING_CAMERA_SCRIPT, script)
    page.evaluate("sockets[0].close()")
    page.wait_for_function("() => sockets[1]?.readyState === WebSocket.OPEN")

    page.clock.install()
    with page.expect_response(lambda response: response.status == 403):
        page.evaluate("history.replaceState(null, '', '/expired/'); sockets[1].close()")
    page.clock.run_for(10_000)
    assert page.evaluate("sockets.length") == 2
    expect(page.get_by_role("dialog")).to_contain_text("has stopped")


def test_voice_is_chosen_by_language_when_all_are_default(context, url):
    identifiers = [
        ("Maged", "ar-001", "com.apple.voice.compact"),
        ("Malformed", "not a tag", "other"),
        ("Bad News", "en-US", "com.apple.speech.synthesis.voice"),
        ("Daniel", "en-GB", "com.apple.voice.compact"),
        ("Samantha", "en-US", "com.apple.voice.compact"),
        ("Amélie", "fr-CA", "com.apple.voice.compact"),
        ("Thomas", "fr_FR", "com.apple.voice.compact"),
    ]
    voices = [
        {"name": name, "lang": tag, "voiceURI": f"{prefix}.{name}"}
        | {"default": True, "localService": True}
        for name, tag, prefix in identifiers
    ]
    page = open_page(context, url + "#setup", PENDING_CAMERA_SCRIPT)
    script = """async ([voices, value]) => {
      speechSynthesis.getVoices = () => voices;
      Object.defineProperty(navigator, "language", { value, configurable: true });
      return (await import(new URL("speech.js", location.href))).getVoice().name;
    }"""
    expected = {"en-US": "Samantha", "en-GB": "Daniel", "fr": "Thomas", "fr-CA": "Amélie"}
    assert {tag: page.evaluate(script, [voices, tag]) for tag in expected} == expected
    update_settings(page, voice="Maged")
    assert page.evaluate(script, [voices, "en-US"]) == "Maged"


def test_refused_wake_lock_is_acquired_on_a_gesture(context, url):
    page = open_page(context, url + "#talk", PENDING_CAMERA_SCRIPT, GESTURE_WAKE_LOCK_SCRIPT)
    update_settings(page, hands_free=True)
    page.reload()
    expect(page.locator("#notification")).to_contain_text("so that the screen stays on")
    count_held_locks = "locks.filter(({ released }) => !released).length"
    assert page.evaluate(count_held_locks) == 0
    page.locator("#output-panel").dblclick()
    assert page.evaluate(count_held_locks) == 1
    page.evaluate("location.hash = 'setup'")
    page.wait_for_function(f"() => {count_held_locks} === 0")


@requires_espeak
def test_server_voice_plays_without_a_local_voice(context, url):
    page = open_page(context, url + "#setup", PENDING_CAMERA_SCRIPT, AUDIO_LOG_SCRIPT)
    expect(page.locator("#voice-select")).to_have_value("English (America)")
    page.get_by_role("button", name="Try the voice").click()
    page.wait_for_function("() => audioLog.length")
    (entry,) = page.evaluate("audioLog")
    assert entry["seconds"] > 0.3 and entry["peak"] > 0.1
    expect(page.locator("#setup-screen .no-voice")).to_be_hidden()


def test_banner_is_shown_without_any_voice(context, url):
    script = "window.fetch = async () => Response.json([]);"
    page = open_page(context, url + "#setup", PENDING_CAMERA_SCRIPT, AUDIO_LOG_SCRIPT, script)
    expect(page.locator("#setup-screen .no-voice")).to_contain_text("Install eSpeak NG")

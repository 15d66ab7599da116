"""A smoke test in the system's Firefox, over WebDriver BiDi, which needs no driver program."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import time

import pytest
from websockets.sync.client import connect

from benchmarks import browser

FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
TIMEOUT_SECONDS = browser.TIMEOUT_MS / 1000
PREFERENCES = {
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtab.preload": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.navigator.permission.disabled": True,
    "media.navigator.streams.fake": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "nimbus.rollouts.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.unified": False,
}


def wait_until(get_value):
    """Returns the first truthy result of `get_value`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


class FirefoxTab:
    """A WebDriver BiDi session that controls Firefox's first tab."""

    def __init__(self, websocket):
        self._websocket, self._command_ids = websocket, itertools.count()
        self.send_command("session.new", capabilities={})
        self._context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]

    def send_command(self, method, **params):
        command = {"id": next(self._command_ids), "method": method, "params": params}
        self._websocket.send(json.dumps(command))
        response = json.loads(self._websocket.recv(TIMEOUT_SECONDS))
        assert response["type"] == "success", response
        return response["result"]

    def open_url(self, url):
        self.send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def evaluate_script(self, expression):
        """Returns the primitive value of `expression`, which runs as if in a user gesture."""
        options = {"target": {"context": self._context}, "userActivation": True}
        result = self.send_command(
            "script.evaluate", expression=expression, awaitPromise=True, **options
        )
        assert result["type"] == "success", result
        return result["result"].get("value")

    def get_text(self, selector):
        return self.evaluate_script(f"document.querySelector('{selector}')?.textContent ?? ''")


@contextlib.contextmanager
def launch_firefox(profile_directory):
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items()]
    profile_directory.mkdir()
    (profile_directory / "user.js").write_text("\n".join(lines))
    flags = "--headless", "--no-remote", "--remote-debugging-port=0", "--profile"
    address_path = profile_directory / "WebDriverBiDiServer.json"
    command = [FIREFOX_PATH, *flags, profile_directory, "about:blank"]
    # A release build ignores `services.settings.server` without this variable.
    environment = os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    with subprocess.Popen(command, env=environment) as process:
        try:
            address = json.loads(
                wait_until(lambda: address_path.exists() and address_path.read_text())
            )
            url = f"ws://127.0.0.1:{address['ws_port']}/session"
            options = {"proxy": None, "open_timeout": TIMEOUT_SECONDS, "ping_interval": None}
            with connect(url, **options) as websocket:
                yield FirefoxTab(websocket)
        finally:
            process.kill()


@pytest.mark.skipif(not FIREFOX_PATH, reason="needs firefox on the PATH")
def test_camera_frames_and_commands_reach_the_server(tmp_path):
    with (
        launch_firefox(tmp_path / "profile") as tab,
        browser.start_server(tmp_path / "talk") as (_, url),
    ):
        tab.open_url(url + "#phrases")
        wait_until(lambda: "No face" in tab.get_text("#camera-status"))
        assert tab.get_text("#camera-select") not in ("", "No camera yet")
        tab.evaluate_script("""
            document.getElementById("new-phrase").value = "<b>Water</b>?";
            document.getElementById("add-phrase").requestSubmit();
        """)
        wait_until(lambda: "<b>Water</b>?" in tab.get_text("#phrase-list"))

"""Tests of a `dbm-jax talk` subprocess on an ephemeral port."""

import json
import socket
import struct
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from benchmarks import browser
from dbm_jax import cli
from dbm_jax.talk import auth, messages


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with browser.start_server(tmp_path_factory.mktemp("talk")) as (_, url):
        yield url


def send_get(url, **headers):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, headers=headers)


def open_websocket(url, **options):
    return connect(url.replace("http", "ws", 1) + "socket", proxy=None, **options)


def get_close_code(url, *payloads):
    with open_websocket(url) as websocket, pytest.raises(ConnectionClosed) as closed:
        for message in payloads:
            websocket.send(message)
        while True:
            websocket.recv(60)
    return closed.value.rcvd and closed.value.rcvd.code


def test_page_is_served_on_loopback_with_a_content_security_policy(url):
    response = send_get(url)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert "Hold to talk" in response.text
    assert response.headers["Content-Security-Policy"].startswith("default-src 'self'")
    assert send_get(url + "main.js").headers["Content-Type"].startswith("text/javascript")
    assert send_get(url + "%2e%2e/server.py").status_code == 404
    assert send_get(url + "replay?phrase=..&recording=talk.json").status_code == 404


def test_wrong_token_host_or_origin_is_forbidden(url):
    root_url, foreign_origin = f"http://{urlsplit(url).netloc}/", "http://other.invalid"
    for path in ("", "main.js", "replay", "wrong/", "é/"):
        assert send_get(root_url + path).status_code == 403
    assert send_get(url, Host="other.invalid").status_code == 403
    assert send_get(url, Origin=foreign_origin).status_code == 403
    for target_url, origin in (
        (root_url, None),
        (root_url + "wrong/", None),
        (url, foreign_origin),
    ):
        with pytest.raises(InvalidStatus, match="403"), open_websocket(target_url, origin=origin):
            pass


def test_one_time_url_redirects_once():
    middleware = auth.TokenAuthMiddleware(None, 80)
    path = urlsplit(middleware.create_one_time_url()).path
    scope = {"type": "http", "path": path, "headers": [(b"host", b"127.0.0.1")]}
    assert middleware._select_handler(scope).headers["location"] == middleware.url
    assert middleware._select_handler(scope).status_code == 403


@pytest.mark.parametrize(
    "message",
    [
        "{",
        '{"type": "AddPhrases", "phrases": 3}',
        b"short",
        struct.pack("<dHH", 0, 16, 16) + b"too few pixels",
        struct.pack("<dHH", np.nan, 16, 16) + bytes(256),
    ],
)
def test_malformed_message_closes_the_socket(url, message):
    assert get_close_code(url, message) == 1003


def test_messages_are_limited_in_size_and_rate(url):
    assert get_close_code(url, bytes(messages.MAX_MESSAGE_BYTES + 1)) in (1009, None)
    assert get_close_code(url, *['{"type": "SetCapture", "mode": "off"}'] * 5000) in (1008, None)
    with open_websocket(url) as websocket:
        websocket.send(struct.pack("<dHH", 0.0, 640, 480) + bytes(640 * 480))
        statuses = (
            event for event in map(json.loads, websocket) if event["type"] == "frame_status"
        )
        assert next(statuses)["quality"] == "dark"


def test_port_in_use_is_reported_without_a_traceback(tmp_path, capsys):
    with socket.create_server((auth.LOOPBACK_HOST, 0)) as listener:
        port = listener.getsockname()[1]
        assert cli.main(["talk", str(tmp_path), f"--port={port}", "--no-browser"]) == 1
    assert capsys.readouterr().err.startswith(f"error: --port={port}: ")

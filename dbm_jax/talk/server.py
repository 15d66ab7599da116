"""The loopback HTTP server for the page's static files, its WebSocket, replays and speech."""

import asyncio
import contextlib
import mimetypes
import os
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Iterable
from pathlib import Path

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.status import WS_1003_UNSUPPORTED_DATA, WS_1008_POLICY_VIOLATION
from starlette.websockets import WebSocket, WebSocketDisconnect

from dbm_jax import interrupts
from dbm_jax.errors import InputError
from dbm_jax.talk import messages, speech_synthesis
from dbm_jax.talk.auth import LOOPBACK_HOST, TokenAuthMiddleware
from dbm_jax.talk.session import Event, Session

_DEFAULT_PORT = 8741  # Fixed, because browsers remember camera permission per port.
_REPLACED_CLOSE_CODE = 4000  # Sent to a tab when another tab connects.
_STATE_POLL_SECONDS = 1.0  # Training progress and the date change without a notification.
_PRIVATE_UMASK = 0o077


def serve(directory: Path, port: int | None, *, open_browser: bool) -> None:
    """Serves the page until interrupted, and prints its URL.

    Args:
        directory: The directory of one user's recordings and model. It is created if missing.
        port: The TCP port. If None, the default port is used, or any port if that one is in use.
        open_browser: Whether to open the page in the default browser.
    """
    with (
        contextlib.ExitStack() as signal_handlers,  # Exits last, after the session's cleanup.
        _bind_socket(port) as listener,
        contextlib.closing(Session(directory)) as session,
    ):
        os.umask(_PRIVATE_UMASK)
        app = TokenAuthMiddleware(_create_app(session), listener.getsockname()[1])
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_level="error",
            proxy_headers=False,
            server_header=False,
            ws_max_size=messages.MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        signal_handlers.enter_context(
            interrupts.defer_termination(lambda: setattr(server, "should_exit", True))
        )
        print(app.url, flush=True)
        print("Keep this window open while you use the page. Ctrl-C ends it.", file=sys.stderr)
        if open_browser:
            url = app.create_one_time_url()
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.run([listener])


def _create_app(session: Session) -> Starlette:
    replay_limiter = _RateLimiter(rate_per_second=2, capacity=20)
    speech_limiter = _RateLimiter(rate_per_second=5, capacity=50)

    def get_replay(request: Request) -> Response:
        if not replay_limiter.try_acquire():
            return PlainTextResponse("Too many replays at once.", 429)
        phrase, recording = (request.query_params.get(key, "") for key in ("phrase", "recording"))
        try:
            return Response(session.get_replay(phrase, recording), media_type="video/mp4")
        except InputError as error:
            return PlainTextResponse(str(error), 404)

    def get_voices(_: Request) -> Response:
        try:
            voices = speech_synthesis.list_voices()
        except InputError as error:
            return PlainTextResponse(str(error), 500)
        return JSONResponse([{"name": voice.name, "lang": voice.language} for voice in voices])

    def get_speech(request: Request) -> Response:
        if not speech_limiter.try_acquire():
            return PlainTextResponse("Too many speech requests at once.", 429)
        text, voice = (request.query_params.get(key, "") for key in ("text", "voice"))
        try:
            return Response(speech_synthesis.synthesize_speech(text, voice), media_type="audio/wav")
        except InputError as error:
            return PlainTextResponse(str(error), 400)

    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may override this type.
    return Starlette(
        routes=[
            WebSocketRoute("/socket", _ConnectionHandler(session).handle_connection),
            Route("/replay", get_replay),
            Route("/voices", get_voices),
            Route("/speech", get_speech),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True)),
        ]
    )


class _RateLimiter:
    """A token bucket."""

    def __init__(self, rate_per_second: float, capacity: float) -> None:
        self._rate, self._capacity = rate_per_second, capacity
        self._tokens, self._refill_time = capacity, time.monotonic()

    def try_acquire(self) -> bool:
        """Consumes a token if one is available, and returns whether it did."""
        now = time.monotonic()
        tokens = min(self._tokens + (now - self._refill_time) * self._rate, self._capacity)
        is_available = tokens >= 1
        self._tokens, self._refill_time = tokens - is_available, now
        return is_available


class _ConnectionHandler:
    """Serves one WebSocket at a time. A new connection closes the previous one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._websocket: WebSocket | None = None
        self._send_lock = asyncio.Lock()  # Events are sent in the order of their creation.
        self._last_state: Event | None = None

    async def handle_connection(self, websocket: WebSocket) -> None:
        await websocket.accept()
        previous_websocket, self._websocket, self._last_state = self._websocket, websocket, None
        if previous_websocket:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                await previous_websocket.close(_REPLACED_CLOSE_CODE)
        await asyncio.to_thread(self._session.reset_capture)
        publisher = asyncio.create_task(self._publish_state(websocket))
        try:
            with contextlib.suppress(WebSocketDisconnect):
                await self._receive_messages(websocket)
        finally:
            publisher.cancel()
            if self._websocket is websocket:
                self._websocket = None
                self._session.reset_capture()

    async def _receive_messages(self, websocket: WebSocket) -> None:
        frame_limiter = _RateLimiter(rate_per_second=120, capacity=600)
        command_limiter = _RateLimiter(rate_per_second=20, capacity=200)
        while self._websocket is websocket:
            received = await websocket.receive()
            if received["type"] == "websocket.disconnect" or self._websocket is not websocket:
                return
            text = received.get("text")
            if not (frame_limiter if text is None else command_limiter).try_acquire():
                return await websocket.close(WS_1008_POLICY_VIOLATION, "rate limit exceeded")
            try:
                message = messages.decode_message(received["bytes"] if text is None else text)
            except ValueError:
                return await websocket.close(WS_1003_UNSUPPORTED_DATA, "malformed message")
            async with self._send_lock:
                events = await asyncio.to_thread(self._session.handle_message, message)
                await self._send_events(websocket, events)

    async def _publish_state(self, websocket: WebSocket) -> None:
        """Sends the initial state, and then every change that no client message caused."""
        loop, state_changed = asyncio.get_running_loop(), asyncio.Event()

        def notify_loop() -> None:
            with contextlib.suppress(RuntimeError):  # The event loop is closed.
                loop.call_soon_threadsafe(state_changed.set)

        self._session.on_state_change = notify_loop
        with contextlib.suppress(WebSocketDisconnect):
            while True:
                state_changed.clear()
                async with self._send_lock:
                    state = await asyncio.to_thread(self._session.get_state)
                    if state != self._last_state:
                        await self._send_events(websocket, [state])
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(state_changed.wait(), _STATE_POLL_SECONDS)

    async def _send_events(self, websocket: WebSocket, events: Iterable[Event]) -> None:
        for event in events:
            if self._websocket is websocket:
                self._last_state = event if event["type"] == "state" else self._last_state
                await websocket.send_text(msgspec.json.encode(event).decode())


def _bind_socket(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK_HOST, _DEFAULT_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _bind_socket(0)
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise InputError(f"--port={port}: {cause}; choose another, or 0 for any") from error

"""Token authentication and security headers for the loopback server.

The token is the first segment of every URL path. Unlike a cookie, it is not sent to other ports.
"""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK_HOST = "127.0.0.1"
_TOKEN_BYTES = 24
_FORBIDDEN = "Open the address that `dbm-jax talk` printed. It changes each time that it starts.\n"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; object-src 'none'",
    "Permissions-Policy": "camera=(self), microphone=()",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class TokenAuthMiddleware:
    """ASGI middleware that rejects requests with a wrong token, Host or Origin.

    Attributes:
        url: The wrapped app's root URL, which includes the token.
    """

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app, self._token, self._one_time_token = app, secrets.token_urlsafe(_TOKEN_BYTES), ""
        self._hosts = {f"{n}:{port}".removesuffix(":80") for n in (LOOPBACK_HOST, "localhost")}
        self._origin = f"http://{LOOPBACK_HOST}:{port}"
        self.url = f"{self._origin}/{self._token}/"

    def create_one_time_url(self) -> str:
        """Returns a URL that redirects to `url` once, so that it is safe in a process listing."""
        self._one_time_token = secrets.token_urlsafe(_TOKEN_BYTES)
        return f"{self._origin}/{self._one_time_token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await self._select_handler(scope)(scope, receive, send_with_headers)

    def _select_handler(self, scope: Scope) -> ASGIApp:
        headers, is_websocket = Headers(scope=scope), scope["type"] == "websocket"
        host, (token, slash, _) = headers.get("host"), scope["path"][1:].partition("/")
        if host in self._hosts and headers.get("origin") in (None, f"http://{host}"):
            if _matches_secret(token, self._token) and slash:
                scope["root_path"] = f"/{token}"
                return self._app
            if not is_websocket and _matches_secret(token, self._token):
                return RedirectResponse(self.url)
            if not is_websocket and _matches_secret(token, self._one_time_token):
                self._one_time_token = ""
                return RedirectResponse(self.url)
        return WebSocketClose() if is_websocket else PlainTextResponse(_FORBIDDEN, 403)


def _matches_secret(token: str, secret: str) -> bool:
    """Compares in constant time. An empty `secret` matches nothing."""
    return bool(secret) and secrets.compare_digest(token.encode(errors="replace"), secret.encode())

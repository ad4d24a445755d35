"""Authorization and body size limits, which apply before a request's body is read, and security headers."""

import re
from collections.abc import Sequence

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from earedge.config.validation import parse_frame_origin
from earedge.web.authentication import Authenticator

MAX_JSON_BYTES, MAX_IMAGE_BYTES, MAX_FILE_BYTES = 100_000, 100_000_000, 200_000_000
IMAGE_PATH_PATTERN = re.compile(r"/api/(recognize|compare|verify|templates|people/[^/]+/photos)")
FILE_PATH_PATTERN = re.compile(r"/api/enrolments/[^/]+/files")
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; connect-src 'self'; script-src 'self'; style-src 'self'; "
    "img-src 'self' blob:; form-action 'none'; base-uri 'none'; frame-ancestors {}"
)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, authenticator: Authenticator, frame_origins: Sequence[str]) -> None:
        self._app, self._authenticator = app, authenticator
        ancestors = " ".join(map(parse_frame_origin, frame_origins)) or "'none'"
        self._headers = SECURITY_HEADERS | {
            "Content-Security-Policy": CONTENT_SECURITY_POLICY.format(ancestors)
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes match the percent-encoded path, so that a slash in a name is not a separator.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        request, max_bytes, received_bytes = Request(scope), _get_body_limit(path), 0
        size_error = HTTPException(413, f"over the limit of {max_bytes / 10**6:g} MB")

        async def receive_with_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > max_bytes:
                raise size_error
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        try:
            request.state.role = self._authenticator.authorize_request(request, path)
            if int(request.headers.get("content-length", 0)) > max_bytes:
                raise size_error
        except (HTTPException, ValueError) as error:
            rejection = (
                error if isinstance(error, HTTPException) else HTTPException(400, "a header is malformed")
            )
            response = JSONResponse({"detail": rejection.detail}, rejection.status_code, rejection.headers)
            await response(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive_with_limit, send_with_headers)


def _get_body_limit(path: str) -> int:
    if IMAGE_PATH_PATTERN.fullmatch(path):
        return MAX_IMAGE_BYTES
    return MAX_FILE_BYTES if FILE_PATH_PATTERN.fullmatch(path) else MAX_JSON_BYTES

"""The sink that posts events to a URL."""

from base64 import b64encode
from contextlib import closing
from http import HTTPStatus
from string import punctuation
from urllib.parse import quote

import httpx2

from earedge.errors import EarEdgeError
from earedge.events.sinks.worker import Sink
from earedge.events.types import Event
from earedge.system.urls import HttpClient, parse_endpoint, translate_http_errors

TIMEOUT_S = 10
# These statuses reject one event, which would block the queue if it were retried.
REJECTION_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


class WebhookSink(Sink[Event]):
    """Follows no redirect and uses no proxy, so that events go only to `address`."""

    def __init__(self, address: str, timeout_s: float = TIMEOUT_S) -> None:
        self._endpoint = parse_endpoint(address, ("http", "https"))
        self.name, self._client = self._endpoint.name, HttpClient(timeout_s)

    def send_item(self, event: Event) -> None:
        with translate_http_errors():
            request = self._build_request(event)
        with closing(self._client.send_request(request)) as response:
            if response.status_code in REJECTION_STATUSES:
                raise EarEdgeError(f"it refused an event with status {response.status_code}")
            if not response.is_success:
                raise OSError(f"it answered with status {response.status_code}")

    def _build_request(self, event: Event) -> httpx2.Request:
        url, login = self._endpoint.url, self._endpoint.login
        headers = {"Content-Type": "application/json", "Earedge-Age": f"{event.age:.3f}"}
        if login:
            headers["Authorization"] = "Basic " + b64encode(":".join(login).encode()).decode()
        # Sent as written, without normalization, since a signed URL must not change.
        target = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), safe=punctuation)
        return httpx2.Request(
            "POST",
            httpx2.URL(scheme=url.scheme, host=self._endpoint.host, port=url.port),
            headers=headers,
            content=event.encode(),
            extensions={"target": target.encode()},
        )

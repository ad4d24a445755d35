"""One connection to a NATS server, with a blocking interface. It never reconnects: its owner opens another."""

import asyncio
import concurrent.futures
import math
import ssl
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import nats.errors
import nats.js.errors
from msgspec import msgpack
from nats.aio.client import Client
from nats.aio.msg import Msg

from earedge.errors import EarEdgeError, UsageError
from earedge.fleet.key import NONCE_BYTES, FleetKey
from earedge.system.urls import parse_endpoint
from earedge.system.worker import Worker

DEFAULT_PORT = 4222
TICK_INTERVAL_S = 0.5
PERMISSIONS_ERROR = (
    "its permissions deny this login; allow it to publish and subscribe to earedge.>, $JS.> and _INBOX.>"
)

Result = TypeVar("Result")


class ServerError(EarEdgeError):
    """The connection is unusable. The message names the server without its login."""


class NoResponseError(EarEdgeError):
    """Another member did not respond to a request."""


@dataclass(frozen=True)
class FleetConfig:
    request_timeout_s: float = 10.0  # for the server or a member to respond
    ping_interval_s: int = 3  # the connection closes after two unanswered pings
    retry_interval_s: float = 1.0  # between two attempts to connect
    check_interval_s: float = 5.0  # between two checks of the server, while nothing changes
    gallery_poll_interval_s: float = 0.02  # on the leader
    door_poll_interval_s: float = 0.25  # of a door's gallery file and event store
    report_interval_s: float = 2.0  # between two equal reports of a door
    offline_timeout_s: float = 6.0  # without a report, after which a door counts as offline


DEFAULT_FLEET_CONFIG = FleetConfig()


class ServerAddress:
    """A validated `--fleet` URL, and its TLS context. A user name without a password is a token."""

    def __init__(self, url: str, ca_file: Path | None = None) -> None:
        if url.strip().lower().startswith("mqtt"):
            raise UsageError("a fleet needs a NATS server, as in nats://HOST:4222. See docs/fleet.md")
        endpoint = parse_endpoint(url, ("nats", "tls"))
        if endpoint.url.path.strip("/"):
            raise UsageError("the --fleet address takes no path. To name a door, pass --door-name")
        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        self.name = endpoint.name
        self.options: dict[str, Any] = {"servers": [f"nats://{host}:{endpoint.url.port or DEFAULT_PORT}"]}
        if endpoint.login:
            user, password = endpoint.login
            self.options |= {"user": user, "password": password} if password else {"token": user}
        if endpoint.url.scheme == "tls":
            try:
                self.options["tls"] = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                cause = "not a PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
                raise EarEdgeError(f"{ca_file}: {cause}") from None
        elif ca_file:
            raise UsageError("--fleet-ca needs a tls:// address; nats:// is not encrypted")


class Connection(AbstractContextManager["Connection"]):
    """Thread-safe. Its calls raise ServerError. Subjects are given without the fleet's prefix.

    `on_tick` is called on its thread every TICK_INTERVAL_S on the monotonic clock, and when it closes.
    """

    def __init__(
        self,
        address: ServerAddress,
        key: FleetKey,
        config: FleetConfig = DEFAULT_FLEET_CONFIG,
        on_tick: Callable[[], object] = lambda: None,
    ) -> None:
        self.key, self.config, self.prefix = key, config, f"earedge.{key.fleet_id}."
        self.client, self.sent_bytes, self.is_denied = Client(), 0, False
        self._address, self._on_tick = address, on_tick
        self._last_error: Exception | None = None
        self._is_closed, self._closing = False, asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)  # of a task that fails after the connection has
        self._worker = Worker("fleet-connection", self._run_loop, self._request_close).start()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_connected(self) -> bool:
        return self.client.is_connected and not self._is_closed

    def connect_client(self) -> None:
        self.run_coroutine(
            self.client.connect(
                **self._address.options,
                name="earedge",
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=math.ceil(self.config.request_timeout_s / 2),
                ping_interval=self.config.ping_interval_s,
                no_echo=True,
                error_cb=self._record_error,
                closed_cb=self._handle_close,
            )
        )

    def close(self) -> None:
        """Close the connection, which fails the calls that wait on other threads."""
        self._worker.stop()

    def create_error(self, cause: str) -> ServerError:
        """A denied operation has no response, so a denial takes precedence over the resulting timeout."""
        return ServerError(f"{self._address.name}: {PERMISSIONS_ERROR if self.is_denied else cause}")

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run `coroutine` on the connection's thread, and return its result."""
        try:
            future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        except RuntimeError:  # the loop is closed
            coroutine.close()
            raise self._convert_error(nats.errors.ConnectionClosedError()) from None
        while not concurrent.futures.wait([future], TICK_INTERVAL_S).done:
            if not self._worker.is_alive:
                future.cancel()
                break
        try:
            return future.result(0)
        except (nats.errors.Error, OSError, asyncio.TimeoutError, concurrent.futures.CancelledError) as error:
            raise self._convert_error(error) from None

    def publish_message(self, subject: str, value: object) -> None:
        """Send `value` to the current subscribers."""
        subject = self.prefix + subject
        self.run_coroutine(self.client.publish(subject, self.key.encrypt_message(subject, value)))

    def subscribe_to_subject(
        self, subject: str, value_type: Any, on_message: Callable[[Any], object]
    ) -> None:
        """Call `on_message`, which must not block, with each authentic message."""

        async def handle_message(message: Msg) -> None:
            if (value := self.key.decrypt_message(message.subject, message.data, value_type)) is not None:
                on_message(value)

        self.run_coroutine(self.client.subscribe(self.prefix + subject, cb=handle_message))

    def serve_requests(self, subject: str, request_type: Any, respond: Callable[[Any], object]) -> None:
        """Reply to each authentic request with the result of `respond`, which runs on another thread."""

        async def handle_request(message: Msg) -> None:
            if (request := self.key.decrypt_message(message.subject, message.data, request_type)) is None:
                return
            reply: tuple[str | None, bytes]
            try:
                reply = None, msgpack.encode(await asyncio.to_thread(respond, request))
            except (EarEdgeError, OSError) as error:
                reply = str(error), b""
            await message.respond(self.key.encrypt_message(_get_reply_subject(message.data), reply))

        self.run_coroutine(self.client.subscribe(self.prefix + subject, cb=handle_request))

    def send_request(self, subject: str, request: object, reply_type: Any) -> Any:
        """Return a member's reply. Raise NoResponseError without one, and EarEdgeError with its error."""
        subject = self.prefix + subject
        payload = self.key.encrypt_message(subject, request)

        async def request_reply() -> bytes:
            with suppress(nats.errors.NoRespondersError, nats.errors.TimeoutError):
                return (await self.client.request(subject, payload, self.config.request_timeout_s)).data
            return b""

        message = self.run_coroutine(request_reply())
        reply = self.key.decrypt_message(_get_reply_subject(payload), message, tuple[str | None, bytes])
        if not reply:
            raise NoResponseError("the door does not respond")
        if reply[0]:
            raise EarEdgeError(reply[0])
        return msgpack.decode(reply[1], type=reply_type)

    def _convert_error(self, error: BaseException) -> ServerError:
        if isinstance(error, nats.errors.NoServersError):
            error = self._last_error or error
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = f"its certificate is not trusted ({error.verify_message}). See --fleet-ca"
        elif isinstance(error, nats.errors.SecureConnWantedError):
            cause = "it does not offer TLS"
        elif "authorization" in str(error).lower():
            cause = "it rejects the login"
        elif isinstance(error, asyncio.TimeoutError):
            cause = "it does not respond"
        elif isinstance(error, nats.js.errors.APIError):
            cause = f"JetStream: {error.description or 'it is not enabled'}"
        elif isinstance(error, nats.js.errors.NoStreamResponseError):
            cause = "the fleet's stream was deleted"
        elif isinstance(error, nats.errors.MaxPayloadError):
            cause = "its max_payload must be at least 1 MB"
        else:
            cause = "no connection"
        return self.create_error(cause)

    async def _record_error(self, error: Exception) -> None:
        self._last_error = error
        self.is_denied |= "permissions violation" in str(error).lower()

    async def _handle_close(self) -> None:
        self._closing.set()

    def _request_close(self) -> None:
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self._closing.set)

    def _run_loop(self, _: Worker) -> None:
        try:
            self._loop.run_until_complete(self._wait_for_close())
        finally:
            self._loop.close()
            self._on_tick()

    async def _wait_for_close(self) -> None:
        while not self._closing.is_set():
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._closing.wait(), TICK_INTERVAL_S)
            self._on_tick()
        self._is_closed = True
        with suppress(Exception):  # it sends the pending messages, unless the server has stopped reading
            await asyncio.wait_for(self.client.close(), TICK_INTERVAL_S)
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=TICK_INTERVAL_S)


def _get_reply_subject(request: bytes) -> str:
    """Return the subject for which a reply is encrypted: it has the request's nonce, so no reply can be replayed."""
    return f"reply.{request[:NONCE_BYTES].hex()}"

"""`Service` and `Office`: the Python interface to `earedge run` and `earedge serve`."""

from collections import deque
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from earedge.access.claims import ClaimRequest
from earedge.config.loader import convert_options, read_config
from earedge.config.schema import RunOptions
from earedge.config.validation import SERVER_OPTIONS, resolve_options, resolve_server_options
from earedge.errors import UsageError
from earedge.events.types import Event
from earedge.service.application import Application, build_application
from earedge.service.camera_context import validate_access_rules
from earedge.service.listener import Listener


class _EventQueue(Listener):
    def __init__(self) -> None:
        self._events: deque[Event] = deque()

    def on_event(self, event: Event) -> None:
        self._events.append(event)

    def drain_events(self) -> Iterator[Event]:
        while self._events:
            yield self._events.popleft()


class ApplicationHandle:
    """Runs the application for `options` once, on the caller's thread."""

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self.application: Application | None = None  # set once it has started
        self._is_stop_requested = False

    @property
    def preview_url(self) -> str | None:
        server = self.application and self.application.web_server
        return server.url if server else None

    @property
    def secure_url(self) -> str | None:
        """The HTTPS address, for managing from other machines."""
        server = self.application and self.application.web_server
        return server.secure_url if server else None

    @property
    def delivered_all(self) -> bool:
        """Whether every event reached every sink. It is final once the run has ended."""
        return not self.application or self.application.dispatcher.has_delivered_all

    def events(self) -> Iterator[Event]:
        """Run while being iterated: until the files end, `stop` is called, or the loop is left."""
        queue = _EventQueue()
        with self._start_application(queue) as application:
            while application.run_step():
                yield from queue.drain_events()
        yield from queue.drain_events()

    def run(self, listener: Listener | None = None) -> None:
        """Run until the files end or `stop` is called."""
        with self._start_application(listener) as application:
            application.run()

    def stop(self) -> None:
        """Request the end of the run. Safe from any thread, and from a signal handler."""
        self._is_stop_requested = True

    def _start_application(self, listener: Listener | None) -> Application:
        self.application = build_application(
            self.options, listener, should_stop=lambda: self._is_stop_requested
        )
        return self.application


class Service(ApplicationHandle):
    """`earedge run`. The keywords are its options, and override those in the `config` file."""

    def __init__(
        self, *sources: str | PathLike[str] | int, config: str | PathLike[str] | None = None, **options: Any
    ) -> None:
        explicit = convert_options(options | ({"sources": list(sources)} if sources else {}), "Service")
        super().__init__(resolve_options(explicit, {}, read_config(Path(config)) if config else {}))
        validate_access_rules(self.options)

    def claim(self, name: str | None = None, *, card: str | None = None, camera: str | None = None) -> None:
        """Submit a claim by `name` or `card`, from any thread, without blocking. Events report its outcome."""
        if not (self.application and self.application.access):
            raise UsageError("a claim needs a camera run that has started")
        self.application.access.claims.submit(ClaimRequest(camera, name, card))


class Office(ApplicationHandle):
    """`earedge serve`: the web UI and the API without a camera. With `fleet`, it leads a fleet."""

    def __init__(self, *, config: str | PathLike[str] | None = None, **options: Any) -> None:
        explicit = convert_options(options, "Office")
        if unsupported := explicit.keys() - SERVER_OPTIONS:
            raise UsageError(f"an Office has no camera, so `{min(unsupported)}` does not apply")
        super().__init__(resolve_server_options((read_config(Path(config)) if config else {}) | explicit))

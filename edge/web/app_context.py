"""The components that the routes use."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from earedge.access.claims import ClaimQueue
from earedge.config.schema import RunOptions
from earedge.events.log_files import list_log_files
from earedge.monitoring.metrics import MetricsCollector
from earedge.monitoring.status import StatusMonitor
from earedge.web.authentication import Authenticator
from earedge.web.enrollment_sessions import WebSessionRegistry
from earedge.web.executor import ModelExecutor
from earedge.web.people.directory import PeopleDirectory
from earedge.web.preview_renderer import PreviewRenderer
from earedge.web.upload_reader import UploadReader

if TYPE_CHECKING:
    from earedge.fleet.member import Member


class AppContext:
    """It owns no thread: the application starts and stops the components that are passed in."""

    def __init__(
        self,
        options: RunOptions,
        status: StatusMonitor,
        metrics: MetricsCollector,
        executor: ModelExecutor,
        sessions: WebSessionRegistry,
        get_fleet_member: Callable[[], "Member | None"],
    ) -> None:
        self.options, self.status, self.metrics = options, status, metrics
        self.executor, self.sessions, self.get_fleet_member = executor, sessions, get_fleet_member
        self.authenticator = Authenticator(
            options.preview_host, options.preview_token, options.admin_token, options.claim_token
        )
        self.preview = PreviewRenderer(status.cameras, draws_landmarks=options.landmarks)
        self.people = PeopleDirectory(executor)
        self.upload_reader = UploadReader()
        self.claims: ClaimQueue | None = None  # a camera run assigns it

    def list_existing_logs(self) -> list[str]:
        """Return the event logs that have a current or a rotated file."""
        logs = self.options.event_log
        return [str(log) for log in logs if any(path.is_file() for path in list_log_files(log))]


async def _get_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


AppContextDependency = Annotated[AppContext, Depends(_get_context)]

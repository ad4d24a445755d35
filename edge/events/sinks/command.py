"""The sink that runs the user's command on a `granted` event, which is how a door opens."""

import logging
import math
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from earedge.config.schema import OPTION_FIELDS, format_envvar
from earedge.errors import EarEdgeError
from earedge.events.sinks.worker import Sink
from earedge.events.types import Event
from earedge.system.polling import sleep_until
from earedge.system.worker import Worker

SHELL_OPERATORS = frozenset({"|", "||", "&", "&&", ";", ">", ">>", "<"})
SECRET_VARIABLES = frozenset(
    format_envvar(name) for name, option in OPTION_FIELDS.items() if "secret" in option.metadata
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CommandConfig:
    max_running_count: int = 4  # of concurrent commands
    timeout_s: float = 60.0  # from the start to SIGTERM
    grace_s: float = 2.0  # from SIGTERM to SIGKILL
    shutdown_grace_s: float = 0.5  # the same, when the run ends


DEFAULT_COMMAND_CONFIG = CommandConfig()


def build_failure_event(grant: Event, cause: str) -> Event:
    """Return the `command_failed` event for a `granted` one that did not open the door."""
    return Event(
        "command_failed",
        grant.camera,
        grant.name,
        person_id=grant.person_id,
        track=grant.track,
        video_time=grant.video_time,
        cause=cause,
    )


class CommandSink(Sink[Event]):
    """Runs `command` immediately or not at all: it is never retried, and never waits for an earlier one.

    `cooldown` is in seconds, for each camera and person. `report` receives the `command_failed` events.
    """

    name = "--on-recognized"

    def __init__(
        self,
        command: str,
        cooldown: float,
        report: Callable[[Event], None],
        config: CommandConfig = DEFAULT_COMMAND_CONFIG,
    ) -> None:
        try:
            self._arguments = shlex.split(command)
        except ValueError as error:
            raise EarEdgeError(f"{self.name}: {str(error).lower()}") from None
        if SHELL_OPERATORS.intersection(self._arguments):
            raise EarEdgeError(f"{self.name} runs no shell; put pipes and redirections in a script")
        program = self._arguments[0] if self._arguments else ""
        if not shutil.which(program):
            raise EarEdgeError(f"{self.name}: {program!r} is missing or not executable")
        self._cooldown, self._report, self._config = cooldown, report, config
        self._last_run_times: dict[tuple[str, str | None], float] = {}
        self._supervisors: list[Worker] = []
        self._shutdown_deadline = math.inf

    def send_item(self, event: Event) -> None:
        if event.type != "granted":
            return
        now, cooldown_key = time.monotonic(), (event.camera, event.person_id or event.name)
        if cooldown_key in self._last_run_times and now - self._last_run_times[cooldown_key] < self._cooldown:
            return
        if event.is_stale:
            return self._report_failure(event, f"not run, since the frame is {event.age:.1f} s old")
        self._supervisors = [supervisor for supervisor in self._supervisors if supervisor.is_alive]
        if len(self._supervisors) >= self._config.max_running_count:
            return self._report_failure(
                event, f"not run, since {len(self._supervisors)} earlier ones are still running"
            )
        environment = {
            name: os.fsencode(value) for name, value in os.environ.items() if name not in SECRET_VARIABLES
        }
        for name, value in event.as_json().items():  # as bytes, whatever the locale
            environment[f"EAREDGE_{name.upper()}"] = str(value).encode(errors="replace")
        try:
            # In its own session, Ctrl-C cannot interrupt it between unlocking and locking.
            process = subprocess.Popen(
                self._arguments, stdin=subprocess.DEVNULL, stdout=2, env=environment, start_new_session=True
            )
        except (OSError, ValueError) as error:
            return self._report_failure(event, f"cannot start: {error}")
        self._last_run_times[cooldown_key] = now
        self._supervisors.append(Worker("command", lambda _: self._supervise_process(process, event)).start())

    def finish_commands(self, timeout_s: float) -> None:
        """Give the running commands `timeout_s` to exit, then terminate them and join their threads."""
        self._shutdown_deadline = time.monotonic() + timeout_s
        sleep_until(
            timeout_s + 2 * self._config.shutdown_grace_s,
            until=lambda: not any(supervisor.is_alive for supervisor in self._supervisors),
        )
        for supervisor in self._supervisors:
            supervisor.stop(timeout_s=0)

    def _supervise_process(self, process: subprocess.Popen[bytes], event: Event) -> None:
        config = self._config

        def wait_for_exit(timeout_s: float, shutdown_delay_s: float) -> None:
            sleep_until(
                timeout_s,
                lambda: (
                    process.poll() is not None
                    or time.monotonic() > self._shutdown_deadline + shutdown_delay_s
                ),
            )

        wait_for_exit(config.timeout_s, 0)
        if process.returncode is None:
            is_shutdown = time.monotonic() > self._shutdown_deadline
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # lets the command lock the door again
                wait_for_exit(config.grace_s, config.shutdown_grace_s)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._report_failure(
                event, "stopped, as the run ended" if is_shutdown else f"stopped after {config.timeout_s:g} s"
            )
        elif process.returncode:
            self._report_failure(event, f"it ended with status {process.returncode}")

    def _report_failure(self, event: Event, cause: str) -> None:
        logger.warning("%s: %s", self.name, cause)
        self._report(build_failure_event(event, cause))

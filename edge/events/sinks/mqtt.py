"""The sink that publishes events to an MQTT broker."""

import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from paho.mqtt.reasoncodes import ReasonCode

from earedge.events.sinks.device_name import get_device_name
from earedge.events.sinks.home_assistant import HomeAssistant
from earedge.events.sinks.worker import Sink
from earedge.events.types import Event
from earedge.system.broker import BrokerConnection

ACKNOWLEDGMENT_TIMEOUT_S = 2.0
# An MQTT 5 broker disconnects a client that exceeds its Receive Maximum, which paho does not observe.
MAX_IN_FLIGHT_MESSAGES = 10


class PublishRejectedError(OSError):
    """The broker acknowledged a message with a failure code. Before MQTT 5 it discards the message silently."""


class PublisherConnection(BrokerConnection):
    """A connection that records the reason code of each acknowledgment."""

    def __init__(
        self,
        address: str,
        ca_file: Path | None,
        gallery_path: Path | None,
        make_client_id: Callable[[str], str] = lambda _: "",
    ) -> None:
        device_name = partial(get_device_name, gallery_path)
        super().__init__(address, ca_file, make_client_id, get_device_name=device_name, prefers_mqtt5=True)
        self._acknowledgments: deque[tuple[int, ReasonCode]] = deque(maxlen=256)
        self.client.max_inflight_messages_set(MAX_IN_FLIGHT_MESSAGES)
        self.client.on_publish = self._on_publish

    def publish_message(self, subtopic: str, payload: bytes | str, *, retain: bool = False) -> int:
        """Publish below the prefix at QoS 1, and return the message id."""
        return self.client.publish(f"{self.prefix}/{subtopic}", payload, qos=1, retain=retain).mid

    def wait_for_acknowledgment(self, message_id: int, timeout_s: float = ACKNOWLEDGMENT_TIMEOUT_S) -> None:
        """Raise PublishRejectedError if the broker rejects the message, or OSError after `timeout_s`."""
        with self.changed:
            reason = self.changed.wait_for(lambda: dict(self._acknowledgments).get(message_id), timeout_s)
        if reason is None:
            raise OSError("the broker does not answer")
        if reason.is_failure:
            raise PublishRejectedError(
                f"the broker rejected a message ({reason}); allow this user to publish to {self.prefix}/#"
            )

    def _on_publish(
        self, _client: Any, _data: Any, message_id: int, reason: ReasonCode, _properties: Any
    ) -> None:
        with self.changed:
            self._acknowledgments.append((message_id, reason))
            self.changed.notify_all()


class MqttSink(Sink[Event]):
    """The topics are fixed, and people's names occur only in JSON payloads.

    In a container, the name in the default topic prefix is stored beside `gallery_path`.
    """

    def __init__(
        self,
        address: str,
        cameras: Sequence[str],
        ca_file: Path | None = None,
        *,
        home_assistant: bool = True,
        is_live: bool = True,
        gallery_path: Path | None = None,
    ) -> None:
        def make_client_id(prefix: str) -> str:
            """It survives a restart, so that the old session's last will cannot follow the new "online"."""
            return (
                "earedge" + sha256(ascii((uuid.getnode(), prefix, list(cameras))).encode()).hexdigest()[:16]
            )

        self._connection = connection = PublisherConnection(address, ca_file, gallery_path, make_client_id)
        self.name = connection.name
        self._in_flight: tuple[str, int] | None = None  # the event id and the message id
        self._home_assistant = (
            HomeAssistant(connection, cameras if is_live else []) if home_assistant else None
        )
        connection.client.will_set(f"{connection.prefix}/status", "offline", qos=1, retain=True)
        connection.start(self._announce_device)

    def send_item(self, event: Event) -> None:
        connection = self._connection
        # paho resends an unacknowledged message after reconnecting, so a retry only waits for it again.
        if self._in_flight is None or self._in_flight[0] != event.id:
            connection.wait_for_broker(ACKNOWLEDGMENT_TIMEOUT_S)
            self._in_flight = event.id, connection.publish_message("events", event.encode())
        try:
            connection.wait_for_acknowledgment(self._in_flight[1])
        except PublishRejectedError:
            self._in_flight = None
            raise
        # Evaluated only after the acknowledgment, and published at a QoS that is never resent.
        is_fresh = not event.is_stale and event.video_time is None
        if is_fresh:
            connection.client.publish(f"{connection.prefix}/live", event.encode(event_type=event.type), qos=0)
        if self._home_assistant:
            self._home_assistant.update_sensors(event, is_fresh=is_fresh)

    def close(self) -> None:
        connection = self._connection
        if connection.client.is_connected():
            with suppress(OSError):
                connection.wait_for_acknowledgment(
                    connection.publish_message("status", "offline", retain=True)
                )
        connection.close()

    def _announce_device(self) -> None:
        self._connection.publish_message("status", "online", retain=True)
        if self._home_assistant:
            self._home_assistant.announce_entities()

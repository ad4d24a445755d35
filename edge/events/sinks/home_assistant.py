"""Home Assistant's MQTT discovery: an event entity, and three sensors for each camera."""

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, get_args

from earedge.events.types import Event, EventType
from earedge.system.broker import BrokerConnection, slugify

DECISION_TYPES = ("granted", "denied", "unknown", "unusable", "command_failed")


class HomeAssistant:
    def __init__(self, connection: BrokerConnection, cameras: Sequence[str]) -> None:
        self._client, self._prefix = connection.client, connection.prefix
        self._device_id = _make_identifier(connection.prefix)
        self._health = dict.fromkeys(cameras, "OFF")

    def announce_entities(self) -> None:
        live_topic = f"{self._prefix}/live"
        self._publish_discovery("event", "", "Visitor", live_topic, event_types=get_args(EventType))
        for camera, health in self._health.items():
            key = _make_identifier(camera)
            for field, label in (("name", "person"), ("type", "verdict")):
                topic = self._get_topic(camera, label)
                self._publish_discovery(
                    "sensor",
                    f"{key}_{label}",
                    f"{camera} last {label}",
                    topic,
                    value_template=f"{{{{ value_json.{field} }}}}",
                    json_attributes_topic=topic,
                    force_update=True,
                )
            topic = self._get_topic(camera, "health")
            self._publish_discovery(
                "binary_sensor", f"{key}_health", f"{camera} camera", topic, device_class="connectivity"
            )
            self._client.publish(topic, health, qos=1, retain=True)

    def update_sensors(self, event: Event, *, is_fresh: bool) -> None:
        """A message with a name is never retained, so that the broker stores nothing of an erased person."""
        if event.camera not in self._health:
            return
        if event.type in ("camera_up", "camera_down"):
            health = self._health[event.camera] = "ON" if event.type == "camera_up" else "OFF"
            self._client.publish(self._get_topic(event.camera, "health"), health, qos=1, retain=True)
        elif is_fresh and event.type in ("recognized", *DECISION_TYPES):
            label = "person" if event.type == "recognized" else "verdict"
            self._client.publish(self._get_topic(event.camera, label), event.encode(), qos=0)

    def _get_topic(self, camera: str, label: str) -> str:
        return f"{self._prefix}/cameras/{_make_identifier(camera)}/{label}"

    def _publish_discovery(
        self, component: str, key: str, name: str, state_topic: str, **attributes: Any
    ) -> None:
        entity = {
            "name": name,
            "unique_id": f"{self._device_id}_{key or 'visitor'}",
            "state_topic": state_topic,
            "availability_topic": f"{self._prefix}/status",
            "device": {
                "identifiers": [self._device_id],
                "name": self._prefix.replace("/", " "),
                "model": "earedge",
            },
        }
        topic = "/".join(filter(None, ("homeassistant", component, self._device_id, key, "config")))
        self._client.publish(topic, json.dumps(entity | attributes), qos=1, retain=True)


def _make_identifier(text: str) -> str:
    return f"{slugify(text)}_{sha256(text.encode(errors='replace')).hexdigest()[:6]}"

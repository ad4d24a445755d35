"""A connection to an MQTT broker that reconnects automatically."""

import logging
import re
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from earedge.errors import EarEdgeError
from earedge.system.urls import parse_endpoint

NOT_CONNECTED = "no connection to the broker"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BrokerConfig:
    keepalive_s: int = 10
    min_reconnect_delay_s: int = 1
    max_reconnect_delay_s: int = 2


DEFAULT_BROKER_CONFIG = BrokerConfig()


class _NegotiatingClient(Client):
    uses_mqtt5 = False

    def select_protocol(self, *, uses_mqtt5: bool) -> None:
        """Set the version of the next connection. paho does the same to fall back from 3.1.1 to 3.1."""
        self.uses_mqtt5 = uses_mqtt5
        self._protocol = MQTTProtocolVersion.MQTTv5 if uses_mqtt5 else MQTTProtocolVersion.MQTTv311


class BrokerConnection:
    """`changed` is notified when the connection opens or closes, and its users may notify it too.

    `make_client_id` receives the topic prefix. `get_device_name` is called if `address` has no prefix.
    With `prefers_mqtt5`, every connection is tried with MQTT 5, and with 3.1.1 if the broker rejects that.
    """

    def __init__(
        self,
        address: str,
        ca_file: Path | None,
        make_client_id: Callable[[str], str] = lambda _: "",
        *,
        get_device_name: Callable[[], str] = socket.gethostname,
        prefers_mqtt5: bool = False,
        config: BrokerConfig = DEFAULT_BROKER_CONFIG,
    ) -> None:
        endpoint = parse_endpoint(address, ("mqtt", "mqtts"))
        uses_tls = endpoint.url.scheme == "mqtts"
        self.name, self.cause = endpoint.name, NOT_CONNECTED
        self.prefix = unquote(endpoint.url.path).strip("/") or f"earedge/{slugify(get_device_name())}"
        if re.search(r"[+#\0]|^\$", self.prefix) or endpoint.url.fragment or len(self.prefix) > 200:
            raise EarEdgeError("an MQTT topic prefix has at most 200 characters, no + or #, and no leading $")
        if ca_file and not uses_tls:
            raise EarEdgeError("--mqtt-ca needs an mqtts:// address; mqtt:// is not encrypted")
        self._host, self._port = endpoint.host, endpoint.url.port or (8883 if uses_tls else 1883)
        self._config, self._prefers_mqtt5 = config, prefers_mqtt5
        self._is_protocol_accepted = False
        self.changed = threading.Condition()
        self.client = client = _NegotiatingClient(CallbackAPIVersion.VERSION2, make_client_id(self.prefix))
        if endpoint.login:
            client.username_pw_set(*endpoint.login)
        if uses_tls:
            try:
                client.tls_set_context(ssl.create_default_context(cafile=ca_file))
            except OSError:
                raise EarEdgeError(f"{ca_file}: missing, or not a PEM certificate") from None
        self._reset_reconnection()
        client.on_connect, client.on_connect_fail = self._on_connect, self._on_connect_fail
        client.on_disconnect = self._on_disconnect

    def start(self, on_connect: Callable[[], None] = lambda: None) -> None:
        """Connect on paho's network thread, which calls `on_connect` after every successful connection."""
        self._connect_callback = on_connect
        self.client.connect_async(self._host, self._port, self._config.keepalive_s)
        self.client.loop_start()

    def wait_for_broker(self, timeout: float) -> None:
        """Raise OSError with the cause if there is no connection within `timeout` seconds."""
        with self.changed:
            if not self.changed.wait_for(self.client.is_connected, timeout):
                raise OSError(self.cause)

    def notify_waiters(self) -> None:
        with self.changed:
            self.changed.notify_all()

    def close(self) -> None:
        """Disconnect, and join paho's network thread."""
        self.client.disconnect()
        self.client.loop_stop()

    def _reset_reconnection(self) -> None:
        self.client.reconnect_delay_set(
            self._config.min_reconnect_delay_s, self._config.max_reconnect_delay_s
        )
        if self._prefers_mqtt5:
            self.client.select_protocol(uses_mqtt5=True)

    def _on_connect(
        self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        if self.client.uses_mqtt5 and reason == "Unsupported protocol version":
            return
        self._is_protocol_accepted = True
        if reason.is_failure:
            self._record_failure(f"the broker refused the connection ({reason})")
            return
        self.cause = NOT_CONNECTED
        self._connect_callback()
        self.notify_waiters()

    def _on_disconnect(
        self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        was_accepted, self._is_protocol_accepted = self._is_protocol_accepted, False
        if not self.client.uses_mqtt5:
            if self._prefers_mqtt5:
                self._reset_reconnection()
        # Some brokers reject MQTT 5 by closing the connection, as a proxy does while its broker is down.
        # Without a delay, an MQTT 5 broker is unlikely to come up between the two attempts.
        elif not was_accepted and reason != "Keep alive timeout":
            self.client.select_protocol(uses_mqtt5=False)
            self.client.reconnect_delay_set(0, 0)
        self.notify_waiters()

    def _on_connect_fail(self, _client: Client, _data: Any) -> None:
        error = sys.exc_info()[1]  # paho calls this from its `except` clause, and does not pass the error
        if self._prefers_mqtt5:
            self._reset_reconnection()
        self._record_failure(f"cannot connect ({getattr(error, 'strerror', None) or error})")

    def _record_failure(self, cause: str) -> None:
        if cause != self.cause:
            logger.warning("%s: %s", self.name, cause)
        self.cause = cause


def slugify(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]", "_", text)

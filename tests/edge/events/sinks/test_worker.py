import base64
import json
import logging
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from earedge.errors import EarEdgeError
from earedge.events.sinks.mqtt import MqttSink
from earedge.events.sinks.webhook import WebhookSink
from earedge.events.sinks.worker import RetryConfig, Sink, SinkWorker, close_workers
from earedge.events.types import Event
from tests.programs import create_certificate, find_free_port, wait_until


class BlockingSink(Sink):
    name = "blocking"

    def __init__(self):
        self.received, self.entered, self.release = [], threading.Event(), threading.Event()

    def send_item(self, item):
        self.entered.set()
        self.release.wait()
        self.received.append(item)


def test_sink_worker_counts_drops_and_does_not_block_when_its_sink_hangs(caplog):
    sink = BlockingSink()
    worker = SinkWorker(sink, limit=3)
    worker.enqueue_item(0)
    sink.entered.wait()
    for item in range(1, 10):
        worker.enqueue_item(item)
    assert (worker.waiting, worker.dropped) == (4, 6)
    sink.release.set()
    assert not close_workers([worker], 30)
    assert sink.received == [0, 7, 8, 9]
    assert "blocking: 6 not delivered" in caplog.text


class UnreachableSink(Sink):
    name, is_closed = "unreachable", False

    def send_item(self, item):
        raise OSError("unreachable")

    def close(self):
        self.is_closed = True


def test_sink_worker_stops_retrying_and_closes_its_sink_after_the_timeout():
    worker = SinkWorker(sink := UnreachableSink())
    for item in range(3):
        worker.enqueue_item(item)
    assert not close_workers([worker], 0.05)
    wait_until(lambda: sink.is_closed)
    assert worker.waiting == 3


@pytest.fixture
def webhook_server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers, body))
            status = server.statuses.pop(0) if server.statuses else 204
            self.wfile.write(f"HTTP/1.0 {status} x\r\nLocation: /elsewhere\r\n\r\n".encode())

    class Server(HTTPServer):
        tls_context = None

        def get_request(self):
            connection, address = super().get_request()
            if self.tls_context:
                connection = self.tls_context.wrap_socket(connection, server_side=True)
            return connection, address

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_webhook_is_retried_in_order_until_it_accepts(webhook_server, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{find_free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    webhook_server.statuses += [500, 302, "garbage", 401, 429, 200, 422]
    worker = SinkWorker(
        WebhookSink(f"http://me:se%2Fcret@127.0.0.1:{webhook_server.server_port}/tür?key=secret"),
        config=RetryConfig(initial_delay_s=0.001),
    )
    events = [Event("recognized", "door", name) for name in ("Zoë", "Bo", "Cy")]
    for event in events:
        worker.enqueue_item(event)
    worker.close(30)
    paths, headers, bodies = zip(*webhook_server.requests, strict=True)
    assert list(bodies) == [event.as_json() for event in [events[0]] * 5 + events]
    assert set(paths) == {"/t%C3%BCr?key=secret"}
    assert base64.b64decode(headers[0]["Authorization"].split()[1]) == b"me:se/cret"
    assert float(headers[5]["Earedge-Age"]) > float(headers[0]["Earedge-Age"])
    assert (worker.delivered, worker.dropped) == (2, 1)
    assert "trying again" in caplog.text
    assert "cret" not in caplog.text


def test_webhook_sink_verifies_the_server_certificate(webhook_server, tmp_path, monkeypatch):
    certificate, key = create_certificate(tmp_path)
    webhook_server.tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    webhook_server.tls_context.load_cert_chain(certificate, key)
    url, event = f"https://127.0.0.1:{webhook_server.server_port}/a/../b", Event("left", "door")
    with pytest.raises(OSError, match="certificate verify failed"):
        WebhookSink(url).send_item(event)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    WebhookSink(url).send_item(event)
    assert [(path, body) for path, _, body in webhook_server.requests] == [("/a/../b", event.as_json())]


def test_webhook_sink_times_out_when_the_server_does_not_respond():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(TimeoutError):
        WebhookSink(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout_s=0.05).send_item(
            Event("left", "door")
        )


@pytest.mark.parametrize(
    "address", ["", "host/x", "ftp://host", "http://", "http://host:port", "http://me:1/x@host"]
)
def test_webhook_sink_rejects_an_invalid_address(address):
    with pytest.raises(EarEdgeError, match="write the address as"):
        WebhookSink(address)


@pytest.mark.parametrize(
    ("address", "ca_file", "cause"),
    [
        ("mqtt://127.0.0.1/a/+", None, "prefix"),
        ("mqtt://127.0.0.1/a/%23", None, "prefix"),
        ("mqtt://127.0.0.1", __file__, "not encrypted"),
        ("mqtts://127.0.0.1", __file__, "not a PEM"),
    ],
)
def test_mqtt_sink_rejects_invalid_settings(address, ca_file, cause):
    with pytest.raises(EarEdgeError, match=cause):
        MqttSink(address, [], ca_file)

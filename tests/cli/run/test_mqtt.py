import json
import select
import signal
import socket
import socketserver
import threading
import time
from contextlib import closing, suppress

import pytest

from earedge.events.sinks import device_name
from earedge.events.sinks.mqtt import MqttSink
from earedge.events.sinks.worker import SinkWorker
from earedge.events.types import Event
from earedge.monitoring.diagnostics import check_config
from tests.cli.run.harness import MARKUP_NAME, PASSWORD, RUN_ARGUMENTS
from tests.commands import run_earedge
from tests.programs import create_certificate, wait_until


def test_broker_receives_every_event_after_being_absent_frozen_and_killed(camera, broker, subscribe, start):
    broker.start()
    subscriber = subscribe()

    def list_received_events():
        return list({event["id"]: event for event in subscriber.list_events()}.values())

    def wait_for_two_events():
        count = len(service.read_events())
        service.wait_for(lambda: len(service.read_events()) >= count + 2)

    def wait_for_delivery():
        count = len(service.read_events())
        service.wait_for(lambda: len(list_received_events()) >= count)

    wait_until((broker.directory / "mosquitto.db").exists)
    broker.process.terminate()
    broker.process.wait()
    camera.start()
    service = start("--camera", camera.url, "--mqtt", broker.url)
    wait_for_two_events()
    broker.start()
    wait_for_delivery()

    broker.freeze()
    wait_for_two_events()
    broker.thaw()
    wait_for_delivery()

    broker.freeze()
    wait_for_two_events()  # the first is sent, and never acknowledged
    broker.kill()
    broker.start()
    wait_for_delivery()

    service.stop()
    wait_until(
        lambda: (
            len(list_received_events()) >= len(service.read_events())
            and subscriber.list_payloads("status")[-1] == "offline"
        )
    )
    assert list_received_events() == service.read_events()
    assert MARKUP_NAME in {event.get("name") for event in list_received_events()}
    assert {
        topic
        for topic, _ in subscriber.messages
        if not topic.startswith(("homeassistant/", "site/door/cameras/"))
    } == {f"site/door/{topic}" for topic in ("status", "events", "live")}


def test_events_survive_a_kill_while_the_broker_is_down(clip, broker, subscribe, start):
    first = start("--camera", clip, "--mqtt", broker.url)
    first.wait_for_event("recognized", name=MARKUP_NAME)
    pending = first.read_events()
    first.wait_for_event("unknown")
    first.process.kill()
    first.process.wait()
    broker.start()
    subscriber = subscribe()
    start("--camera", "/dev/null", "--mqtt", broker.url)
    wait_until(lambda: len(subscriber.list_events()) > len(pending))
    assert subscriber.list_events()[: len(pending)] == pending
    assert not [event for event in subscriber.list_events("live") if "name" in event]


def test_doctor_checks_the_login_and_publishes_no_event(clip, broker, subscribe, tmp_path):
    broker.start()
    subscriber = subscribe()
    for password, status in ((PASSWORD, "ok"), ("wrong", "fault")):
        config = {"mqtt": broker.url.replace(PASSWORD, password), "on_recognized": "./absent"}
        findings = {finding.subject: finding.status for finding in check_config(config, {})}
        assert findings == {"mqtt": status, "command": "fault"}
    assert wait_until(lambda: subscriber.messages) == [("site/door/probe", "")]


@pytest.fixture
def write_acl(broker, tmp_path):
    """Return a function that allows publishing only to its `topics`."""

    def write(*topics):
        lines = ["user door", "topic read #", *(f"topic write {topic}" for topic in topics)]
        (tmp_path / "acl").write_text("\n".join(lines) + "\n")

    broker.settings.append(f"acl_file {tmp_path / 'acl'}")
    return write


def test_denied_event_is_retried_and_not_counted_until_the_acl_allows_it(
    broker, subscribe, write_acl, caplog
):
    write_acl("other/#")
    broker.start()
    subscriber, event = subscribe(), Event("left", "door")
    with SinkWorker(MqttSink(broker.url, ["door"])) as worker:
        worker.enqueue_item(event)
        wait_until(lambda: "rejected a message (Not authorized)" in caplog.text)
        assert (worker.delivered, worker.dropped, worker.waiting) == (0, 0, 1)
        write_acl("site/door/#")
        broker.process.send_signal(signal.SIGHUP)
        wait_until(lambda: worker.delivered)
    assert wait_until(subscriber.list_events) == [event.as_json()]


@pytest.mark.parametrize(
    ("topic", "status"), [("site/door/#", "ok"), ("site/door/events", "ok"), ("site/other/#", "fault")]
)
def test_doctor_checks_the_permission_to_publish(clip, broker, write_acl, topic, status):
    write_acl(topic)
    broker.start()
    (finding,) = check_config({"mqtt": broker.url}, {})
    assert (finding.status, "Not authorized" in finding.detail) == (status, status == "fault")


class Mqtt311Proxy(socketserver.BaseRequestHandler):
    """Rejects MQTT 5 with `server.rejection`, and forwards other connections to the broker."""

    def handle(self):
        connect_packet = self.request.recv(4096)
        if b"MQTT\5" in connect_packet[:12]:
            return self.request.sendall(self.server.rejection)
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as upstream, suppress(OSError):
            upstream.sendall(connect_packet)
            peers = {upstream: self.request, self.request: upstream}
            while content := (source := select.select(peers, [], [])[0][0]).recv(4096):
                peers[source].sendall(content)


@pytest.mark.parametrize("rejection", [b"\x20\2\0\1", b""], ids=["connack", "disconnect"])
def test_events_are_delivered_to_a_broker_without_mqtt_5(clip, broker, subscribe, caplog, rejection):
    broker.start()
    subscriber, event = subscribe(), Event("left", "door")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Mqtt311Proxy) as proxy:
        proxy.daemon_threads, proxy.broker_port, proxy.rejection = True, broker.port, rejection
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        url = broker.url.replace(f":{broker.port}/", f":{proxy.server_address[1]}/")
        with SinkWorker(MqttSink(url, ["door"])) as worker:
            worker.enqueue_item(event)
            wait_until(lambda: worker.delivered)
        (finding,) = check_config({"mqtt": url}, {})
        proxy.shutdown()
    assert wait_until(subscriber.list_events) == [event.as_json()]
    assert (finding.status, "without MQTT 5" in finding.detail) == ("ok", True)
    assert "refused" not in caplog.text


@pytest.mark.parametrize(
    ("runtime", "host_names", "expected_names"),
    [
        ("docker", ["0123456789ab", "ba9876543210"], {"0123456789ab"}),
        ("kubernetes", ["door-7d4b9-x2x4z", "door-5c8f6-q9w7r"], {"door-7d4b9-x2x4z"}),
        ("docker", ["0123456789ab", "front"], {"0123456789ab", "front"}),
        (None, ["0123456789ab", "ba9876543210"], {"0123456789ab", "ba9876543210"}),
    ],
)
def test_home_assistant_device_is_kept_only_when_the_host_name_is_generated(
    broker, subscribe, tmp_path, monkeypatch, runtime, host_names, expected_names
):
    monkeypatch.setattr(device_name, "CONTAINER_MARKERS", [tmp_path] if runtime == "docker" else [])
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    if runtime == "kubernetes":
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    broker.start()
    subscriber, url = subscribe(), broker.url.removesuffix("/site/door")

    def list_discovered_topics():
        return [json.loads(text)["state_topic"] for topic, text in subscriber.messages if "config" in topic]

    for count, host_name in enumerate(host_names, 1):
        monkeypatch.setattr(socket, "gethostname", lambda host_name=host_name: host_name)
        with closing(MqttSink(url, [], gallery_path=tmp_path / "gallery.db")):
            wait_until(lambda count=count: len(list_discovered_topics()) == count)
    assert set(list_discovered_topics()) == {f"earedge/{name}/live" for name in expected_names}


def test_home_assistant_receives_discovery_and_the_last_will(camera, broker, subscribe, start):
    broker.start()
    camera.start()
    subscriber = subscribe()
    service = start("--camera", camera.url, "--mqtt", broker.url)
    event = service.wait_for(lambda: subscriber.list_events("live"))[0]
    (entity,) = (
        json.loads(text) for topic, text in subscriber.messages if topic.startswith("homeassistant/event/")
    )
    assert (entity["state_topic"], entity["availability_topic"]) == ("site/door/live", "site/door/status")
    assert event["event_type"] in entity["event_types"]
    sensors = {
        (config := json.loads(text))["name"].removeprefix(f"{camera.name} "): config[
            "state_topic"
        ].removeprefix("site/door/")
        for topic, text in subscriber.messages
        if topic.startswith(("homeassistant/sensor/", "homeassistant/binary_sensor/"))
    }
    wait_until(
        lambda: MARKUP_NAME in [payload["name"] for payload in subscriber.list_events(sensors["last person"])]
    )
    wait_until(
        lambda: "unknown" in [payload["type"] for payload in subscriber.list_events(sensors["last verdict"])]
    )
    camera.kill()
    wait_until(lambda: subscriber.list_payloads(sensors["camera"])[-2:] == ["ON", "OFF"])
    service.process.kill()
    wait_until(lambda: subscriber.list_payloads("status") == ["online", "offline"])


def test_late_or_recorded_event_is_delivered_but_not_live(broker, subscribe):
    broker.start()
    subscriber = subscribe()
    worker = SinkWorker(MqttSink(broker.url, [], home_assistant=False))
    now = time.monotonic()
    worker.enqueue_item(Event("recognized", "door", "Late", taken=now - 3))
    worker.enqueue_item(Event("recognized", "door", "Recorded", video_time=0.0, taken=now + 60))
    worker.enqueue_item(Event("recognized", "door", "Fresh", taken=now + 60))
    worker.close(30)
    wait_until(lambda: "offline" in subscriber.list_payloads("status"))
    assert [event["name"] for event in subscriber.list_events()] == ["Late", "Recorded", "Fresh"]
    assert [event["name"] for event in subscriber.list_events("live")] == ["Fresh"]
    assert not any(topic.startswith("homeassistant") for topic, _ in subscriber.messages)


@pytest.fixture
def certificate(broker, tmp_path):
    certificate, key = create_certificate(tmp_path)
    broker.settings += [f"certfile {certificate}", f"keyfile {key}"]
    broker.url = broker.url.replace("mqtt:", "mqtts:")
    broker.start()
    return certificate


def test_video_run_publishes_over_tls(clip, broker, subscribe, certificate):
    subscriber = subscribe(ca_file=certificate)
    lines = run_earedge(
        *RUN_ARGUMENTS, clip, "--mqtt", broker.url, "--mqtt-ca", certificate
    ).stdout.splitlines()
    wait_until(lambda: "offline" in subscriber.list_payloads("status"))
    assert len(subscriber.list_events()) == len(lines) > 0


@pytest.mark.parametrize(
    ("trusted", "cause"), [(False, "certificate verify failed"), (True, "Not authorized")]
)
def test_mqtt_sink_logs_an_unknown_certificate_or_a_wrong_login(broker, certificate, caplog, trusted, cause):
    sink = MqttSink(broker.url.replace(PASSWORD, f"{PASSWORD}x"), [], certificate if trusted else None)
    try:
        wait_until(lambda: cause in caplog.text)
    finally:
        sink.close()
    assert PASSWORD not in caplog.text

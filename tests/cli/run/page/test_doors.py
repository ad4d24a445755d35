"""The Doors screen of a fleet's leader, with a door that watches a live stream."""

import shutil
from contextlib import closing

from earedge import Gallery
from earedge.fleet.follower import Follower
from tests.cli.run.harness import MARKUP_NAME, PASSWORD, RUN_ARGUMENTS, RUNTIME_OPTIONS, ServiceProcess
from tests.cli.run.page.harness import LONG_NAME, TOKEN
from tests.cli.run.page.mjpeg_camera import MjpegCamera
from tests.commands import EAREDGE
from tests.programs import wait_until
from tests.synthetic import draw_image


def test_doors_screen_shows_only_what_is_known_and_resolves_offers(page, door, nats_server, start, tmp_path):
    gallery = Gallery(shutil.copy(door / "gallery.db", tmp_path), **RUNTIME_OPTIONS)
    key_file = tmp_path / "fleet.key"
    fleet_options = ["--fleet", nats_server.url, "--fleet-key", key_file]
    serve_command = [*EAREDGE, "serve", *RUN_ARGUMENTS[1:3]]
    server = start(
        "--gallery", gallery.path, "--admin-token", TOKEN, "--port=0", *fleet_options, command=serve_command
    )
    front = Gallery(tmp_path / "front/gallery.db", pipeline=gallery.pipeline)
    front.enrol(LONG_NAME, [("", draw_image(5))], groups=["cleaners"])
    front.enrol("Former Temp", [("", draw_image(6))])
    page.open_screen(server.url, "doors")
    page.wait_for_text("No door follows")

    with closing(MjpegCamera()) as camera:
        service = ServiceProcess(
            front.path.parent,
            *("--camera", f"cam={camera.url}", "--gallery", front.path, "--no-liveness"),
            *("--door-name", "Front door", *fleet_options),
        )
        try:
            with Follower(
                Gallery(tmp_path / "back.db", **RUNTIME_OPTIONS), nats_server.url, key_file, name=MARKUP_NAME
            ):
                wait_until(lambda: page.text.count("Up to date") == 2)
            page.wait_for_text("5 enrolled", "2 people differ", MARKUP_NAME, "No contact", "Not known")
            assert page.text.count("Up to date") == 1
            page.check_screen("doors")

            page.click_control("Review")
            page.wait_for_text("People at Front door", "Only at this door · 1 view · groups: cleaners")
            page.check_screen("doors-offers")
            page.click_control("Reject", "main li")
            page.click_control("Reject", "dialog")
            page.wait_for_absent_text("Former Temp")
            page.click_control("Accept")
            page.wait_for_text("Nobody is left")
            wait_until(lambda: front.names() == gallery.names() and LONG_NAME in gallery.names())

            camera.show_person(1)
            page.click_control("Visits", "nav")
            page.wait_for_text("Ada", "Front door/cam")
            page.click_control("Doors", "nav")
            page.wait_for_text("Up to date", "4 enrolled", "May be behind")
            nats_server.kill()
            page.wait_for_text("Changes are not reaching the doors")
            page.wait_for_absent_text("Up to date")
            page.check_screen("doors-outage")
            service.stop()
        finally:
            service.process.kill()
    assert PASSWORD not in page.text + server.stderr
    page.click_control("Forget")
    page.click_control("Forget", "dialog")
    page.wait_for_absent_text(MARKUP_NAME)

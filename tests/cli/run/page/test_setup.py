"""The Setup screen."""

import cv2
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select

from tests.cli.run.page.harness import VIEWING_TOKEN
from tests.cli.run.page.mjpeg_camera import draw_scene

DEFAULTS = {"zone": None, "min_ear": None, "rotate": None, "allow": None}


@pytest.fixture
def back_camera(site):
    yield site.cameras["back"]
    assert site.call_api("PATCH", "api/cameras/1", DEFAULTS)[0] == 200


def read_settings(site):
    return site.call_api("GET", "api/cameras")[1][1]


def drag_pointer(page, pointer_type, start_xy, end_xy):
    """Drag across the picture. The points are in fractions of it."""
    zone = page.find_element(".zone")
    page.evaluate_expression("scrollTo(0, 0)")
    start, end = (
        (round((x - 0.5) * zone.size["width"]), round((y - 0.5) * zone.size["height"]))
        for x, y in (start_xy, end_xy)
    )
    actions = ActionChains(page.driver, duration=0, devices=[PointerInput(pointer_type, pointer_type)])
    actions.move_to_element_with_offset(zone, *start).click_and_hold()
    actions.move_to_element_with_offset(zone, *end).release().perform()


def save_settings(page):
    page.click_control("Save")
    page.wait_for_text("Saved. It applies now.")


def test_setup_screen_applies_rotation_zone_and_minimum_ear_size_at_once(page, site, back_camera):
    back_camera.show_frames([cv2.rotate(draw_scene(3, (0.3, 0.5)), cv2.ROTATE_90_COUNTERCLOCKWISE)])
    page.open_screen(site.url, "setup/1")
    page.wait_for_text("Aim: on its side")
    drag_pointer(page, "mouse", (0.1, 0.1), (0.9, 0.4))
    Select(page.find_element("[name=rotate]")).select_by_value("90")
    save_settings(page)
    expected_zone = [[0.9, 0.1], [0.9, 0.9], [0.6, 0.9], [0.6, 0.1]]  # it has turned with the picture
    assert read_settings(site)["zone"] == [pytest.approx(corner, abs=0.02) for corner in expected_zone]
    page.wait_for_text("outside the zone")

    drag_pointer(page, "touch", (0.6, 0.5), (0.1, 0.5))  # the middle of the left edge, which becomes a corner
    page.find_element(".corner").send_keys(Keys.ARROW_LEFT)
    save_settings(page)
    zone = read_settings(site)["zone"]
    assert len(zone) == 5 and zone[3] == pytest.approx([0.1, 0.5], abs=0.02)
    page.wait_for_text("Aim: good")
    site.service.wait_for_event("granted", camera="back", name="李明")

    page.fill_field("min_ear", "150")
    save_settings(page)
    page.wait_for_text("Aim: closer", "under the minimum size")


def test_setup_screen_keeps_access_rules_across_a_restart_and_shows_fixed_settings(page, site, back_camera):
    site.call_api("PATCH", "api/people/Ada", {"groups": ["office"]})
    page.open_screen(site.url, "setup/1")
    page.click_control("Draw a zone")
    page.fill_field("min_ear", "60")
    page.click_input("[name=access]:not(:checked)")
    page.click_input("[name=everyone]")
    page.click_control("Save")
    page.wait_for_text("Rule 1: choose who it is for")
    page.click_input("[name=group][value=office]")
    page.click_input("[name=day][value=sat]")
    page.click_control("Live", "nav")
    page.click_control("Cancel", "dialog")
    save_settings(page)
    rule = {"groups": ["office"], "days": ["mon", "tue", "wed", "thu", "fri", "sat"], "hours": "07:00-19:00"}
    assert read_settings(site)["allow"] == [rule]
    back_camera.show_person(2)
    denial = site.service.wait_for_event("denied", camera="back", reason="not_allowed")
    page.wait_for_text("Aim: good")
    page.evaluate_expression("scrollTo(0, 0)")
    page.check_screen("setup")

    site.call_api("PATCH", "api/cameras/1", {"min_ear": 70})
    page.fill_field("min_ear", "80")
    page.click_control("Save")
    page.wait_for_text("changed elsewhere")
    assert read_settings(site)["min_ear"] == 70

    site.service.stop()
    page.wait_for_text("No answer from the device")
    assert "Aim:" not in page.text
    site.start_service("--rotate=0")
    page.wait_for_text("Not saved yet")  # the form outlasts the restart
    site.service.wait_for_event("denied", after=denial, camera="back", reason="not_allowed")
    page.click_control("Undo")
    page.wait_for_text("Fixed by rotate")
    assert not page.find_element("[name=rotate]").is_enabled()
    assert page.find_element("[name=min_ear]").get_property("value") == "70"
    page.check_screen("setup-fixed", scroll_to="[name=rotate]")
    assert site.call_api("PATCH", "api/cameras/1", {"rotate": 90})[0] == 409

    page.click_control("Live", "nav")
    page.wait_for_text("FPS", "Not allowed")
    site.service.stop()
    page.wait_for_text("No answer from the device")
    assert not any(text in page.driver.page_source for text in ("FPS", "Aim:", "<canvas"))
    site.start_service()
    page.wait_for_text("FPS")


@pytest.mark.parametrize(
    ("path", "body", "expected_status"),
    [
        ("2", {}, 404),
        ("-1", {}, 404),
        ("0", {"rotate": 45}, 422),
        ("0", {"min_ear": -1}, 422),
        ("0", {"min_ear": float("nan")}, 422),
        ("0", {"relay": "GPIO17"}, 422),
        ("0", {"min_ear": 50, "zone": [[0, 0], [1, 1], [0.5, 0.5]]}, 422),
        ("0", {"allow": [{"hours": "25:00-26:00"}]}, 422),
        ("0", {"allow": [{"group": ["staff"]}]}, 422),
    ],
)
def test_camera_route_rejects_an_invalid_change_and_saves_nothing(site, path, body, expected_status):
    previous = site.call_api("GET", "api/cameras")
    assert site.call_api("PATCH", f"api/cameras/{path}", body)[0] == expected_status
    assert site.call_api("GET", "api/cameras") == previous


def test_camera_route_requires_the_admin_token(site):
    assert site.call_api("PATCH", "api/cameras/0", {"allow": None}, VIEWING_TOKEN)[0] == 403
    assert site.call_api("PATCH", "api/cameras/0", {"allow": None}, "")[0] == 401

"""The Live screen."""

import cv2

from tests.browser import SIZES
from tests.cli.run.harness import MARKUP_NAME
from tests.cli.run.page.mjpeg_camera import draw_scene

NAVIGATION_BAR_HEIGHT_PX = 60


def test_live_screen_shows_each_cameras_aim_and_last_visit_without_scrolling(page, site):
    site.cameras["front"].show_person(2)
    site.cameras["back"].show_person(1, ear_px=48)
    page.open_screen(site.url, "live")
    page.wait_for_text(
        "Aim: good", "Aim: closer", "px tall", "FPS", MARKUP_NAME, "Allowed", "No lock is connected"
    )
    page.wait_for_expression("document.querySelector('canvas').toDataURL().length > 20000")
    page.check_screen("live")
    bottoms = page.evaluate_expression(
        "[...document.querySelectorAll('.overview .aim')].map(badge => badge.getBoundingClientRect().bottom)"
    )
    assert len(bottoms) == 2 and all(0 < y < SIZES["phone"][1] - NAVIGATION_BAR_HEIGHT_PX for y in bottoms)

    site.cameras["front"].show_empty_room()
    site.cameras["back"].disconnect()
    page.wait_for_text("Last check: good", "An ear was last in view", "Camera down")
    assert "Aim:" not in page.text
    page.click_control("Visits")
    page.wait_for_text("No picture from back")


def test_live_screen_replaces_a_good_aim_when_the_camera_is_upside_down(page, site):
    site.cameras["front"].show_person(1)
    page.open_screen(site.url, "live")
    page.wait_for_text("Aim: good")
    site.cameras["front"].show_frames([cv2.rotate(draw_scene(1), cv2.ROTATE_180)])
    page.wait_for_text("Aim: upside down", "turn it under Setup")
    assert "Aim: good" not in page.text

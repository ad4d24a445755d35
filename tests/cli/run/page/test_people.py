"""The People and Enrol screens."""

import re
from datetime import date, timedelta

import pytest

from tests.cli.run.page.harness import LONG_NAME
from tests.programs import wait_until
from tests.synthetic import draw_image, save_image

# Holds each upload until `releaseUploads` is called, and loses the response to the first successful Save.
UNRELIABLE_NETWORK_JS = """
const realFetch = fetch, gate = new Promise(resolve => window.releaseUploads = resolve);
window.fetch = async (path, options) => {
  if (path.includes('/files')) await gate;
  const response = await realFetch(path, options);
  if (path.includes('/finish') && !window.wasLost && (await response.clone().json()).added) {
    window.wasLost = true;
    throw new TypeError('lost');
  }
  return response;
};"""


def begin_enrollment(page, name):
    page.fill_field("name", name)
    page.click_input("[name=consent]")
    page.click_control("Continue")


def select_files(page, *paths):
    page.find_element("[type=file]").send_keys("\n".join(map(str, paths)))


def wait_for_thumbnails(page, count=None):
    images = "[...document.querySelectorAll('.thumbnail')].map(box => box.firstChild?.naturalWidth)"
    wait_until(
        lambda: all(widths := page.evaluate_expression(images)) and len(widths) == (count or len(widths))
    )


def get_field_value(page, name):
    return page.find_element(f"[name={name}]").get_property("value")


@pytest.fixture
def enroll_person(site):
    """Return a function that enrolls a synthetic person, and returns their id."""

    def enroll(name, person, shot_count, **details):
        images = [("", draw_image(person, shot)) for shot in range(shot_count)]
        site.gallery.enrol(name, images, force=True, **details)
        return site.gallery.show(name)[0].person_id

    return enroll


def test_enrollment_from_live_camera_guides_and_saves_the_shown_views(page, site):
    page.open_screen(site.url, "enrol")
    page.fill_field("groups", "Staff, night")
    page.fill_field("name", "Dune")
    page.check_screen("enrol-consent")
    page.click_control("Continue")
    assert "Use the camera" not in page.text  # consent is required first
    begin_enrollment(page, "Dune")
    page.click_control("Use the camera")
    page.wait_for_text("No ear is in view")
    site.cameras["front"].show_frames([draw_image(5, 0, side="left")])
    page.wait_for_text("Slowly turn your face", "1 view to save")
    page.find_element(".yaw")
    page.check_screen("enrol-camera")
    buttons_bottom = "document.querySelector('.sources').getBoundingClientRect().bottom + scrollY"
    assert page.evaluate_expression(f"{buttons_bottom} <= document.querySelector('nav').offsetTop")

    page.click_control("People", "nav")
    page.wait_for_text("This enrolment of Dune is not saved")
    page.click_control("Cancel", "dialog")
    page.click_control("Stop the camera")
    page.wait_for_text("Use the camera")
    shown_count = page.evaluate_expression("document.querySelectorAll('.pending-views li').length")
    page.click_control("Save")
    page.wait_for_text("Dune is enrolled")
    page.check_screen("enrol-saved")
    site.service.wait_for_event("recognized", name="Dune")
    details, samples = site.gallery.show("Dune")
    assert (details.groups, len(samples)) == (("night", "staff"), shown_count) and details.consent


def test_enrollment_from_files_stores_all_or_nothing(page, site, tmp_path):
    files = [save_image(tmp_path / f"IMG_{shot}.jpg", draw_image(6, shot)) for shot in range(3)]
    stranger = save_image(tmp_path / "stranger.jpg", draw_image(8))
    wall = save_image(tmp_path / "wall.png", draw_image(6)[:40, :40])
    (notes := tmp_path / "notes.txt").write_text("These are notes, and no image.")
    page.open_screen(site.url, "enrol")
    begin_enrollment(page, " ada")
    page.wait_for_text("Ada is already enrolled")
    page.fill_field("name", LONG_NAME)
    page.click_control("Continue")
    select_files(page, files[0])
    page.wait_for_text("Save 1 view")

    page.driver.execute_script(UNRELIABLE_NETWORK_JS)
    select_files(page, files[1], wall, notes)
    select_files(page, stranger, files[2])
    page.wait_for_text("Reading file 1 of 5")
    assert not page.find_element(".save-bar .primary").is_enabled()
    page.driver.execute_script("releaseUploads()")
    page.wait_for_text("wall.png: no ear found", "notes.txt: not an image", "Save 4 views")
    wait_for_thumbnails(page, 8)
    assert page.evaluate_expression(
        "document.querySelector('.pending-views').getBoundingClientRect().top < innerHeight"
    )
    page.check_screen("enrol-review", scroll_to=".capture h2")

    page.click_control("Save")
    page.wait_for_text("Nothing was saved", "This looks like someone else")
    assert LONG_NAME not in site.gallery.names() and "stranger.jpg" in page.find_element(".marked").text
    page.check_screen("enrol-refused", scroll_to=".pending-views")
    page.click_control("×", ".marked")
    page.click_control("Save 3 views")
    page.wait_for_text("is enrolled", "3 views saved")
    assert page.evaluate_expression("wasLost") and len(site.gallery.show(LONG_NAME)[1]) == 3


def test_adding_views_keeps_details_and_reports_an_ended_session(page, site, enroll_person, tmp_path):
    person_id = enroll_person("Finn", 11, 2, groups=["lab"], consent="On paper")

    def add_view():
        page.click_input("[name=consent]")
        page.click_control("Continue")
        select_files(page, save_image(tmp_path / "new.jpg", draw_image(11, 2)))
        page.wait_for_text("Save 1 view")

    page.open_screen(site.url, f"enrol/{person_id}")
    page.driver.execute_script("performance.setResourceTimingBufferSize(100000)")
    add_view()
    requests = page.evaluate_expression(
        "performance.getEntriesByType('resource').map(one => one.name).join()"
    )
    site.call_api("DELETE", re.findall(r"api/enrolments/\w+", requests)[-1])
    page.wait_for_text("This enrolment has ended", "Nothing was saved")
    page.click_control("Start again")
    add_view()
    site.gallery.rename("Finn", "Finley")
    page.click_control("Save")
    page.wait_for_text("Finley", "1 view saved")
    details, samples = site.gallery.show("Finley")
    assert (details.groups, details.consent, len(samples)) == (("lab",), "On paper", 3)


def test_person_screen_loses_no_edit(page, site, enroll_person):
    person_id = enroll_person("Edda", 9, 3, groups=["r, d"])
    page.open_screen(site.url, f"people/{person_id}")
    page.fill_field("name", ".")
    page.fill_field("cards", "004711, 12-34")
    page.find_element("[name=groups]").send_keys(", Lab")
    site.gallery.change("Edda", until=date(2099, 1, 31), cards=["99"])
    page.click_control("×")
    page.click_control("Remove", "dialog")
    page.wait_for_text("2 views", "Someone else has changed this to “99”")
    assert [get_field_value(page, name) for name in ("name", "until")] == [".", "2099-01-31"]
    page.click_control("Save")
    page.wait_for_text("Not saved")
    assert site.gallery.show("Edda")[0].cards == ("99",)
    page.check_screen("person-conflict", scroll_to="[name=groups]")
    page.click_control("← People")
    page.click_control("Cancel", "dialog")
    page.click_control("Save")
    page.wait_for_text("Saved.")
    details, _ = site.gallery.show(".")
    assert (details.groups, details.cards, details.until) == (
        ("lab", "r, d"),
        ("4711", "12:34"),
        date(2099, 1, 31),
    )

    page.click_control("← People")
    page.click_control(".", ".list")
    page.click_control("Erase")
    page.check_screen("person-erase")
    page.click_control("Erase", "dialog")
    page.find_element(".people li")
    assert "." not in site.gallery.names()


def test_people_list_filters_searches_and_opens_person_at_top(page, site, enroll_person):
    name = "Søren O’Neill"  # noqa: RUF001
    enroll_person(name, 10, 2, groups=["staff"], until=date.today() - timedelta(2))
    page.open_screen(site.url, "people")
    page.wait_for_text("Ada", name)
    page.check_screen("people")
    page.click_control("Expired")
    page.wait_for_text("1 of ")
    page.click_control("Weak")
    page.find_element("[type=search]").send_keys("soren o'neill")
    page.wait_for_expression("document.querySelector('[aria-pressed=true]').textContent === 'Weak1'")
    page.driver.execute_script("document.body.style.minHeight = '300vh'; scrollTo(0, 100)")
    page.evaluate_expression("document.querySelector('.people .item').click()")
    page.wait_for_text("Their last day of entry was")
    page.wait_for_expression("scrollY === 0")
    page.driver.execute_script("document.body.style.minHeight = ''")
    wait_for_thumbnails(page, 2)
    page.check_screen("person")

    site.gallery.erase(name)
    page.wait_for_text("no longer enrolled")
    assert "Neill" not in page.text
    page.click_control("← People")
    page.wait_for_text("Nobody matches “soren o'neill”")

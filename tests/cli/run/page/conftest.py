from contextlib import closing

import pytest

from tests.browser import open_browser
from tests.cli.run.page.harness import DEVICES, Page, Site


@pytest.fixture(scope="package")
def shared_page(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("browser")) as browser:
        yield Page(browser.driver, browser.downloads)


@pytest.fixture(scope="package")
def shared_site(door, tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"), door / "gallery.db")) as site:
        yield site


@pytest.fixture
def page(shared_page):
    shared_page.emulate_device(*DEVICES[-1])
    yield shared_page
    shared_page.driver.get("about:blank")
    assert shared_page.get_script_errors() == []


@pytest.fixture
def site(shared_site):
    yield shared_site
    for camera in shared_site.cameras.values():
        camera.show_empty_room()
    assert "Traceback" not in shared_site.service.stderr

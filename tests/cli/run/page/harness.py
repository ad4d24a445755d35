"""The shared browser and camera service of the web UI's tests."""

import json
import shutil
import urllib.error
import urllib.request

from earedge import Gallery
from tests.browser import Browser
from tests.cli.run.harness import RUNTIME_OPTIONS, ServiceProcess
from tests.cli.run.page.mjpeg_camera import MjpegCamera
from tests.programs import find_free_port, wait_until

TOKEN = "a+b&c=d ü 0123456789"
VIEWING_TOKEN = "0123456789+abcdef"
LONG_NAME = "María de los Ángeles Fernández Wolfeschlegelstein y Castellanos"
DEVICES = (("laptop", "light"), ("phone", "dark"))
FIND_BROKEN_WORDS_JS = """[...document.querySelectorAll('strong, h1')]
  .filter(element => element.childNodes.length === 1 && element.firstChild instanceof Text)
  .flatMap(element => [...element.textContent.matchAll(/[^\\s-]+/g)].filter(word => {
    const range = new Range();
    range.setStart(element.firstChild, word.index);
    range.setEnd(element.firstChild, word.index + word[0].length);
    return range.getClientRects().length > 1;
  }).map(word => word[0]))"""


class Page(Browser):
    """It has a phone's size, except within `check_screen`."""

    def open_screen(self, url, fragment="", token=TOKEN):
        """Load the web UI at `url` afresh, signed in with `token`."""
        self.driver.get(f"{url}page/icon.svg")
        self.driver.execute_script(
            "arguments[0] ? sessionStorage.setItem('token', arguments[0]) : sessionStorage.clear()", token
        )
        self.driver.get(f"{url}#{fragment}")
        self.find_element("main > *")

    def click_input(self, selector):
        element = self.find_element(selector)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def wait_for_expression(self, expression):
        return wait_until(lambda: self.evaluate_expression(expression))

    def wait_for_absent_text(self, *phrases):
        wait_until(lambda: not any(phrase in self.text for phrase in phrases))

    def check_screen(self, screen_name, scroll_to=None):
        """Check the layout at a laptop's size in the light theme, and at a phone's in the dark one."""
        for device in DEVICES:
            self.emulate_device(*device)
            if scroll_to:
                self.driver.execute_script("arguments[0].scrollIntoView()", self.find_element(scroll_to))
            assert self.evaluate_expression(FIND_BROKEN_WORDS_JS) == []
            self.check_layout(screen_name)


class Site:
    """`earedge run` on two live streams, `front` and `back`, without the liveness check.

    The gallery starts with the harness's `PEOPLE`, and is never reset: a test changes only people that it enrolls.
    """

    def __init__(self, directory, gallery_path):
        self.directory, self._port = directory, find_free_port()
        self.gallery = Gallery(shutil.copy(gallery_path, directory), **RUNTIME_OPTIONS)
        self.cameras = {"front": MjpegCamera(), "back": MjpegCamera()}
        self.url = f"http://127.0.0.1:{self._port}/"
        self.start_service()

    def start_service(self, *extra_arguments):
        self.service = ServiceProcess(
            self.directory,
            "--camera",
            *(f"{name}={camera.url}" for name, camera in self.cameras.items()),
            *("--gallery", self.gallery.path, "--no-liveness"),
            *("--admin-token", TOKEN, "--preview-token", VIEWING_TOKEN),
            *("--preview-host=127.0.0.1", f"--preview-port={self._port}"),
            *("--frame-origin", self.cameras["front"].settings_url),
            *extra_arguments,
        )
        assert self.service.url == self.url

    def call_api(self, method, path, body=None, token=TOKEN):
        """Return the status code and the parsed body. `path` is relative to the root."""
        headers = {"Authorization": f"Bearer {token}".encode(), "Content-Type": "application/json"}
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, content, headers, method=method)
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.loads(response.read() or "null")

    def close(self):
        self.service.process.kill()
        self.service.process.wait()
        for camera in self.cameras.values():
            camera.close()

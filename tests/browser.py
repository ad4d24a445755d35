"""A Selenium driver for headless Chromium, which finds controls by their visible text."""

import os
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException

from tests.programs import find_program, wait_until

SIZES = {"phone": (390, 760), "laptop": (1280, 720)}
CHROMIUM_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    "disable-sync"
)


class Browser:
    def __init__(self, driver, downloads):
        self.driver, self.downloads, self.size = driver, downloads, "laptop"

    def emulate_device(self, size, scheme="light"):
        self.size, (width, height) = size, SIZES[size]
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": size == "phone"}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def evaluate_expression(self, expression):
        return self.driver.execute_script(f"return {expression}")

    @property
    def text(self):
        return self.evaluate_expression("document.body.innerText")

    def wait_for_text(self, *phrases):
        try:
            wait_until(lambda: all(phrase in self.text for phrase in phrases))
        except AssertionError:
            raise AssertionError(f"{phrases} not in {self.text}") from None

    def find_element(self, selector):
        return wait_until(lambda: self.driver.find_elements("css selector", selector))[0]

    def click_control(self, label, within="body"):
        """Click the first enabled link or button in `within` whose text starts with `label`, once control exists."""

        def try_click():
            try:
                for control in self.driver.find_elements("css selector", f"{within} :is(a, button)"):
                    if control.text.startswith(label) and control.is_enabled():
                        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", control)
                        control.click()
                        return True
            except StaleElementReferenceException:
                pass
            return False

        wait_until(try_click)

    def fill_field(self, name, text):
        field = self.find_element(f"[name={name}]")
        field.clear()
        field.send_keys(text)

    def check_layout(self, screen_name):
        """Assert that nothing overflows horizontally. If SCREENSHOTS names a directory, save a screenshot there."""
        assert self.evaluate_expression("document.documentElement.scrollWidth") <= SIZES[self.size][0]
        if directory := os.environ.get("SCREENSHOTS"):
            self.driver.save_screenshot(Path(directory, f"{screen_name}-{self.size}.png"))

    def get_script_errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["source"] != "network"]


@contextmanager
def open_browser(directory):
    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium")
    root_flags = ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in [*CHROMIUM_FLAGS.split(), *root_flags, f"user-data-dir={directory / 'profile'}"]:
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(directory)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver"))) as driver:
        yield Browser(driver, directory)

"""Headless Chromium, and the few ways in which the console's tests use it."""

import os
import shutil
import time

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.keys import Keys

PATIENCE_SECONDS = 30
TABS_MAX = 100

FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
    "--disable-background-networking", "--disable-component-update",
    "--disable-sync", "--no-proxy-server", "--window-size=1280,900",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not in PATH; run 'make test-deps'"
    return path


def start(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in [*FLAGS, f"--user-data-dir={profile}"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service(program("chromedriver")), options=options)


class Browser:
    def __init__(self, driver, base):
        self.driver = driver
        self.base = base

    def js(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def until(self, condition, what):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"never {what}; the page has:\n{self.text()[:2000]}"
            time.sleep(0.05)

    def open(self, address, *texts):
        self.driver.get(f"{self.base}/#/{address}")
        self.sees(*texts)

    def text(self):
        return self.js("return document.body.innerText")

    def texts(self, selector):
        return self.js("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def sees(self, *texts):
        for text in texts:
            self.until(lambda: text in self.text(), f"saw {text!r}")

    def lists(self, selector, texts):
        self.until(lambda: self.texts(selector) == texts, f"had {texts} in {selector}")

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def focused(self):
        """The name or the text of the control that has the focus."""
        return self.js("""const e = document.activeElement;
            return e.matches("a, button") ? e.textContent : e.name""")

    def tab_to(self, label):
        for _ in range(TABS_MAX):
            if self.focused() == label:
                return
            self.press(Keys.TAB)
        raise AssertionError(f"Tab never reached {label!r}")

    def choose(self, label):
        """By the keyboard alone."""
        self.tab_to(label)
        self.press(Keys.ENTER)

    def click(self, label):
        find = """return [...document.querySelectorAll("a, button")]
            .findLast(e => e.textContent === arguments[0])"""
        self.until(lambda: self.js(find, label), f"offered {label!r}")
        self.js(find, label).click()

    def fill(self, name, *keys):
        self.js("const e = document.getElementsByName(arguments[0])[0]; e.focus(); e.select()", name)
        self.press(*keys)

    def requests(self):
        return self.js("return performance.getEntriesByType('resource').map(e => e.name)")

    def complaints(self):
        """What the page has logged since the last call, but for requests that failed."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["source"] != "network"]

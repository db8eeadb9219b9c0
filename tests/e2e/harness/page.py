"""`egressctl ui`, and a headless Chromium to look at it with."""

import http.client
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from urllib.parse import urlsplit

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from .waiting import PATIENCE, wait_for


def append_requests(state, count, first=1, method="GET", path=None):
    """Adds recent records to a log that no daemon has open. They are not chained."""
    state.mkdir(mode=0o700, exist_ok=True)
    (state / "log").mkdir(mode=0o700, exist_ok=True)
    now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
    with open(state / "log/audit.jsonl", "a") as log:
        log.writelines(
            f'{{"v":1,"seq":{seq},"time":"{now}","event":"request","sandbox":"default",'
            f'"conn":{seq},"host":"api-{seq % 2000}.example.test","port":443,"mode":"intercept",'
            f'"verdict":"allow","method":"{method}","path":"{path or f"/items/{seq}"}",'
            f'"status":200,"bytes_up":{seq % 900},"bytes_down":{seq % 70000},"ms":1,'
            f'"prev":"{"0" * 64}"}}\n' for seq in range(first, first + count))


class PageServer:
    """Runs within a `with`. `wrapper` goes before the command."""

    def __init__(self, wrapper=()):
        self.process = subprocess.Popen([*wrapper, "egressctl", "ui"], stdout=subprocess.PIPE,
                                        text=True)
        self.url = self.process.stdout.readline().strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.stdout.close()
        assert self.process.wait(PATIENCE) == 0

    def fetch(self, path, body=None, token=True, **headers):
        url = urlsplit(self.url)
        if token:
            headers.setdefault("Authorization", "Bearer " + url.query.removeprefix("token="))
        connection = http.client.HTTPConnection(url.netloc, timeout=PATIENCE)
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def json(self, path):
        return json.loads(self.fetch(path).text)

    def whole(self, path):
        """Asks until the answer is no longer partial."""
        return wait_for(lambda: not (answer := self.json(path)).get("partial") and answer)


class Browser:
    """Takes CSS selectors, and waits for what they name."""

    def __init__(self):
        self.home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
                     "--disable-sync", "--disable-background-networking", "--no-proxy-server",
                     "--disable-component-update", "--disable-dev-shm-usage",
                     "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                     f"--user-data-dir={self.home.name}"] + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        service = Service(shutil.which("chromedriver"), env={**os.environ, "HOME": self.home.name})
        self.driver = webdriver.Chrome(service=service, options=options)
        self.script = self.driver.execute_script

    def close(self):
        self.driver.quit()
        self.home.cleanup()

    def open(self, url, width=1280):
        self.resize(width)
        self.point(0, 0)
        self.driver.get_log("browser")
        self.driver.get(url)
        return self

    def resize(self, width, height=1000):
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": width, "height": height, "deviceScaleFactor": 1, "mobile": False})

    def errors(self):
        return [line for line in self.driver.get_log("browser") if "favicon" not in line["message"]]

    def find(self, selector):
        return wait_for(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def texts(self, selector):
        """What can be seen of each match."""
        return self.script("return Array.from(document.querySelectorAll(arguments[0]))"
                           ".filter(e => e.checkVisibility()).map(e => e.innerText)", selector)

    def sees(self, selector, *words):
        """Waits for a match that shows all of the words, and returns its text."""
        def matches():
            return [text for text in self.texts(selector) if all(word in text for word in words)]

        try:
            return wait_for(matches)[0]
        except AssertionError:
            raise AssertionError(f"no {words} in {self.texts(selector)}") from None

    def box(self, selector):
        """Where it is in the window, once scrolled to."""
        return wait_for(lambda: self.script(
            "const found = document.querySelector(arguments[0]);"
            "found?.scrollIntoView({block: 'nearest', inline: 'nearest'});"
            "return found?.getBoundingClientRect().toJSON()", selector), selector)

    def too_wide(self, selector):
        """The matches that scroll sideways."""
        return self.script("return Array.from(document.querySelectorAll(arguments[0]))"
                           ".filter(e => e.scrollWidth > e.clientWidth)"
                           ".map(e => e.outerHTML.slice(0, 100))", selector)

    def point(self, x, y, clicks=()):
        """`clicks` numbers each within a multiple click: (1, 2) is a double click."""
        events = [("mouseMoved", 0), *((kind, count) for count in clicks
                                       for kind in ("mousePressed", "mouseReleased"))]
        for kind, count in events:
            self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", {
                "type": kind, "x": x, "y": y, "button": "left" if count else "none",
                "clickCount": count})

    def click(self, selector, clicks=(1,)):
        """Returns where the pointer is left."""
        box = self.box(selector)
        place = box["x"] + min(box["width"] / 2, 20), box["y"] + box["height"] / 2
        self.point(*place, clicks)
        return place

    def keys(self, *sequence):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*sequence).perform()

    def focus(self, selector):
        wait_for(lambda: self.script(
            "const found = document.querySelector(arguments[0]); found?.focus();"
            "return document.activeElement === found", selector), selector)

    def press(self, selector):
        self.focus(selector)
        self.keys(Keys.ENTER)

    def calls(self, name):
        """The address of each call that the page has made to this endpoint."""
        return self.script("return performance.getEntriesByType('resource').map(e => e.name)"
                           ".filter(name => name.includes(arguments[0]))", f"/api/{name}?")

    def polls(self, name, count=2):
        """Waits until the page has asked that often again."""
        self.script("performance.clearResourceTimings()")
        wait_for(lambda: len(self.calls(name)) >= count)

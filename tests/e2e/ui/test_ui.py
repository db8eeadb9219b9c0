"""`egressctl ui`: who may ask it, and the page itself in headless Chromium."""
import http.client
import json
import os
import shutil
import signal
import subprocess
from urllib.parse import urlsplit

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from harness import wait_for


@pytest.fixture
def page(proxy):
    """The address that `egressctl ui` prints."""
    with subprocess.Popen(["egressctl", "ui"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.wait(30) == 0


def fetch(page, path, body=None, token=True, **headers):
    url = urlsplit(page)
    if token:
        headers.setdefault("Authorization", "Bearer " + url.query.removeprefix("token="))
    connection = http.client.HTTPConnection(url.netloc, timeout=30)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


@pytest.fixture
def browser(scratch):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
                 "--disable-sync", "--disable-background-networking", "--disable-component-update",
                 "--disable-dev-shm-usage", "--no-proxy-server", "--window-size=1280,1000",
                 f"--user-data-dir={scratch}/profile"] + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
    yield driver
    driver.quit()


def test_it_answers_only_the_token_from_its_own_page(proxy, page):
    allow = {"sandbox": "default", "words": ["allow-host", "evil.test"]}
    for path, body in [("/", None), ("/api/log", None), ("/api/rule", allow), ("/other", None)]:
        assert fetch(page, path, body, token=False).status == 403
        assert fetch(page, path, body, Authorization="Bearer " + "0" * 48).status == 403
        assert fetch(page, path, body, Host="rebound.test").status == 403
        assert fetch(page, path, body, Origin="http://evil.test").status == 403
        assert fetch(page, path, body, Origin="null").status == 403
    proxy.ctl("check", "evil.test", status=1)

    index = fetch(page, "/?" + urlsplit(page).query, token=False)
    assert index.status == 200
    assert "default-src 'none'" in index.headers["Content-Security-Policy"]
    assert "unsafe" not in index.headers["Content-Security-Policy"]
    assert fetch(page, "/api/rule", allow, Origin="http://" + urlsplit(page).netloc).status == 200
    proxy.ctl("check", "evil.test")


def test_it_changes_nothing_but_single_rules(proxy, page):
    for words in [["policy", "allow"], ["allow-host", "--from", "/etc/hosts"], ["allow-host"],
                  ["allow-host", 7], ["allow-host", "not a host"]]:
        response = fetch(page, "/api/rule", {"words": words})
        assert response.status == 400 and json.loads(response.text)["error"]
    assert fetch(page, "/api/rule").status == 405
    assert fetch(page, "/api/decision", {"id": "1", "decision": "maybe"}).status == 400
    assert fetch(page, "/api/log?since=soon").status == 400
    assert proxy.ctl_json("export")["rules"] == []


def test_it_listens_only_on_loopback(egress):
    assert "loopback" in egress.ctl("ui", "--listen", "0.0.0.0:8642", status=2).stderr


def test_a_person_reviews_traffic_and_acts_on_it_by_keyboard(proxy, origin, page, browser):
    def text(element):
        return browser.execute_script("return document.getElementById(arguments[0]).textContent",
                                      element)

    def press(label, within="main"):
        selector = f"{within} button[aria-label^='{label}']"
        wait_for(lambda: browser.execute_script(
            "const button = document.querySelector(arguments[0]); button && button.focus();"
            "return !!button", selector))
        keys(Keys.ENTER)

    def keys(*sequence):
        webdriver.ActionChains(browser).send_keys(*sequence).perform()

    markup = "/<img/src=x/onerror=document.title='taken'>"
    proxy.ctl("allow-host", "a.test")
    proxy.ctl("limit", "--download", "1MB")
    assert proxy.get("https://a.test/bytes/500000").status == 200
    assert proxy.get("https://evil.test" + markup).reason == "not_allowed"
    browser.get(page)

    wait_for(lambda: markup in text("log") and "500" in text("hosts"))
    assert not browser.find_elements(By.TAG_NAME, "img") and browser.title == "egressd"
    wait_for(lambda: "of 1 MB" in text("budgets"))
    assert browser.find_elements(By.CSS_SELECTOR, "#chart rect.allow")
    assert browser.find_elements(By.CSS_SELECTOR, "#chart rect.block")

    keys("/", "EVIL")
    wait_for(lambda: "/bytes/" not in text("log"))
    press("Allow evil.test", within="#log")
    assert text("rule-command") == "egressctl allow-host evil.test"
    keys(Keys.TAB, Keys.ENTER)
    wait_for(lambda: "allow-host evil.test" in text("toast"))
    assert proxy.get("https://evil.test/live").status == 200
    wait_for(lambda: "/live" in text("log"))

    press("Block a.test", within="#hosts")
    keys(Keys.TAB, Keys.ENTER)
    wait_for(lambda: "block-host a.test" in text("toast"))
    assert proxy.get("https://a.test/").reason == "blocked"

    proxy.ctl("ask-host", "b.test")
    for label, status in [("Approve", "200"), ("Deny", "403")]:
        curl = proxy.spawn("curl", "-so", "/dev/null", "-w", "%{http_code}", "-d", label + " me",
                           "-x", "http://127.0.0.1:3128", "--cacert", proxy.ca_path(),
                           "https://b.test/drop")
        wait_for(lambda: label + " me" in text("pending"))
        press(label)
        assert curl.communicate(timeout=30)[0] == status
    assert [seen.body for seen in origin.requests if seen.path == "/drop"] == [b"Approve me"]

    backgrounds = set()
    for theme in "light", "dark":
        browser.find_element(By.ID, "theme").send_keys(Keys.DOWN)
        assert browser.find_element(By.TAG_NAME, "html").get_attribute("data-theme") == theme
        body = browser.find_element(By.TAG_NAME, "body")
        backgrounds.add(body.value_of_css_property("background-color"))
    assert len(backgrounds) == 2
    assert [line for line in browser.get_log("browser") if "favicon" not in line["message"]] == []

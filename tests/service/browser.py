"""Fixtures and helpers for the web page, in a real Chromium, against a server that has a key."""

import importlib.util
import shutil
import subprocess
import sys

import pytest

from tests.peers import require_peer
from tests.servers import Server, environment

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PRESENT = CHROMIUM and importlib.util.find_spec("playwright")
ABSENT = "the page's tests need chromium on PATH and the playwright package"

KEY = "key-of-the-page"


@pytest.fixture(scope="session")
def keyed(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("page"), api_key=KEY) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    require_peer(PRESENT, ABSENT)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser, keyed):
    """Every test also checks that nothing throws, breaks the policy or leaves the origin."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    urls, faults = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.set_default_timeout(60_000)
    page.goto(keyed.url)
    page.fill("#key", KEY)
    yield page
    page.close()
    assert not faults
    assert urls and all(url.startswith(f"{keyed.url}/") and KEY not in url for url in urls)


@pytest.fixture
def api(keyed):
    with keyed.http(headers={"authorization": f"Bearer {KEY}"}) as http:
        yield http


def settle(page):
    page.wait_for_selector("#results[aria-busy=false]", state="attached")


def press(page, selector):
    page.click(selector)
    settle(page)


def pick(page, *paths, then):
    """Opens files, and waits for the selector `then`."""
    page.set_input_files("#files", paths)
    page.wait_for_selector(then)


def run(page, text):
    page.fill("#editor", text)
    press(page, "#run")


def selection(page):
    return page.eval_on_selector("#editor", "e => e.value.slice(e.selectionStart, e.selectionEnd)")


def check_snippets(page, expected):
    assert KEY not in page.inner_text("#snippets")
    env = environment(api_key=KEY) | {"no_proxy": "127.0.0.1"}
    for program, snippet in (("sh", "#curl"), (sys.executable, "#python")):
        command = [program, "-c", page.text_content(snippet)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert expected in done.stdout, done.stdout + done.stderr

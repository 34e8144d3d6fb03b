"""The web page, in a real Chromium, against a server that has a key."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

from tests.servers import Server, environment

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PRESENT = CHROMIUM and importlib.util.find_spec("playwright")
ABSENT = "the page's tests need chromium on PATH and the playwright package"
pytestmark = pytest.mark.skipif(not (PRESENT or os.environ.get("REQUIRE_PEERS")), reason=ABSENT)

KEY = "key-of-the-page"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("page"), api_key=KEY) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    assert PRESENT, ABSENT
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
    page.goto(keyed.url)
    page.fill("#key", KEY)
    yield page
    page.close()
    assert not faults
    assert urls and all(url.startswith(f"{keyed.url}/") and KEY not in url for url in urls)


def press(page, selector):
    page.click(selector)
    page.wait_for_selector("#results[aria-busy=false]", state="attached")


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


def test_a_spec(page):
    press(page, "#run")
    assert "per_oc" in page.inner_text("#arguments")
    assert all(event in page.inner_text("#verbose table") for event in ("create:", "exec"))
    assert page.locator("#comparison .bar").count() == 2
    assert "misses" in page.inner_text("#server")
    check_snippets(page, "speedup")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 380


def test_a_graph(page):
    press(page, "#examples >> text=Graph")
    assert "graph" in page.inner_text("#implementation")
    assert page.locator("#comparison .bar").count() == 2


def test_a_problem_and_its_alternatives(page):
    press(page, "#examples >> text=benchdnn")
    assert page.locator("#alternatives button").count() == 3
    assert "per_mb" in page.inner_text("#arguments")
    press(page, "#alternatives button >> nth=2")
    assert "batch" in page.inner_text("#arguments")
    assert "add:f32:14" in page.inner_text("#alternatives [aria-pressed=true]")


def test_a_log(page):
    press(page, "#examples >> text=Verbose log")
    assert page.locator("#by-primitive .bar").count() == 4
    assert "convolution" in page.inner_text("#problems tbody tr >> nth=0")
    page.click("#problems button >> nth=0")
    assert selection(page).endswith(",2.91")
    page.click("#skipped button")
    assert selection(page).endswith("gemm:ji")
    check_snippets(page, "by_primitive")
    press(page, "#problems tr:has-text('softmax') >> text=Run here")
    assert "Nothing to fuse" in page.inner_text("#comparison")
    press(page, "text=Back to the log")
    assert page.is_visible("#problems")


def test_an_error_selects_its_field(page):
    run(
        page,
        """{"kind": "eltwise", "alg": "relu", "src": [4, 8], "post_ops": [
            {"kind": "binary", "alg": "add", "src1": [4, 8]},
            {"kind": "binary", "alg": "add", "src1": [3, 5]}]}""",
    )
    assert page.inner_text("#error button") == "post_ops.1.src1"
    assert selection(page) == '"src1": [3, 5]'
    run(page, '{"kind": "eltwise" "alg"}')
    assert "not valid JSON" in page.inner_text("#error")


def test_a_wrong_key_is_shown_at_the_key(page):
    page.fill("#key", "wrong")
    press(page, "#run")
    assert page.is_visible("#key-error") and not page.is_visible("#error")


def test_markup_stays_text(page):
    run(page, f'{{"kind": "eltwise", "alg": "relu", "src": [4], "{MARKUP}": 1}}')
    assert MARKUP in page.inner_text("#error")
    impl = f"{MARKUP} it's $HOME"
    line = f"onednn_verbose,v1,primitive,exec,cpu,matmul,{impl},undef,,,,2x3:3x4,1.5\n"
    run(page, 2 * line)
    assert MARKUP in page.inner_text("#problems", timeout=5000)
    assert page.locator("img").count() == 0
    check_snippets(page, "$HOME")


def test_the_page_needs_no_key_and_has_a_policy(keyed):
    with keyed.http() as http:
        assert "default-src 'none'" in http.get("/").headers["content-security-policy"]
        assert http.get("/assets/main.js").headers["content-type"].startswith("text/javascript")
        assert http.get("/assets/absent.js").json()["code"] == "not_found"

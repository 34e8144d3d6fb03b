"""The web page: specs, problems, logs, errors and the text box."""

import re

from tests.service.browser import KEY, check_snippets, press, run, selection

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_spec(page):
    press(page, "#run")
    assert "per_oc" in page.inner_text("#arguments")
    assert all(event in page.inner_text("#verbose table") for event in ("create:", "exec"))
    assert page.locator("#comparison .bar").count() == 2
    median = page.inner_text("#timing dd >> nth=0")
    assert page.inner_text("#comparison .mono >> nth=0") == median
    assert " ms" not in page.inner_text("#verbose tbody tr:has-text('exec')")
    assert "separate primitives" in page.inner_text("#comparison")
    assert not re.search(r"_[0-9a-f]{8}\b|undefined", page.inner_text("#results"))
    page.wait_for_selector("#server >> text=misses")
    check_snippets(page, "speedup")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 380


def test_a_graph(page):
    press(page, "#examples >> text=Graph")
    assert "graph" in page.inner_text("#implementation")
    assert "gelu" in page.inner_text("#steps")
    assert page.locator("#comparison .bar").count() == 2


def test_a_problem_and_its_alternatives(page):
    press(page, "#examples >> text=benchdnn")
    assert page.locator("#alternatives button").count() == 3
    assert page.locator("#alternatives b").all_inner_texts() == ["per_mb", "spatial", "batch"]
    times = page.locator("#alternatives .time").all_inner_texts()
    assert "per_mb" in page.inner_text("#arguments")
    press(page, "#alternatives button >> nth=2")
    assert "batch" in page.inner_text("#arguments")
    assert "add:f32:14" in page.inner_text("#alternatives [aria-pressed=true]")
    assert page.inner_text("#timing dd >> nth=0") == times[2]


def test_a_sweep_of_masks(page):
    run(page, '{"primitive": {"kind": "eltwise", "alg": "relu", "src": [4, 8]}, "max_ms": 5}')
    press(page, "#sweep")
    strategies = page.locator("#alternatives b").all_inner_texts()
    assert {"scalar", "per_oc", "no_broadcast"} <= set(strategies)
    assert page.locator("#alternatives .time").count() == len(strategies)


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


def test_a_wrong_key_says_so_when_entered(page):
    page.set_viewport_size({"width": 380, "height": 640})
    page.locator("#key").scroll_into_view_if_needed()
    page.fill("#key", "wrong")
    box = page.wait_for_selector("#key-error >> text=is wrong").bounding_box()
    assert box["y"] + box["height"] <= 641
    press(page, "#run")
    assert page.is_visible("#key-error") and not page.is_visible("#error")
    page.fill("#key", KEY)
    page.wait_for_selector("#server >> text=misses")
    assert not page.is_visible("#key-error")


def test_every_json_mistake_has_a_line_and_a_selection(page):
    for text, selected, cause in [
        ('{"a": 1\n"b": 2}', '"b"', "comma"),
        ('{"a":\n[1, 2,]}', ",", "remove it"),
        ("{\n'a': 1}", "'a'", "double quotes"),
        ('{"a":\nNaN}', "NaN", '"NaN"'),
        ('{"a":\n.5}', ".5", "0.5"),
        ('{\n// why\n"a": 1}', "//", "comments"),
        ('{"a":\n[1, 2', "[", "never closed"),
        ('{"a":\n"relu}', '"relu}', "closing quote"),
        ('{"a":\n"\\q"}', '"\\q"', "escape"),
        ('{"a": 1,\n"a": 2}', '"a"', "twice"),
        ('{"a": 1}\n}', "}", "the end"),
        ('{\n"a":', ":", "a value"),
        ('curl localhost/v1/execute \\\n -d "{\\"a\\": True}"', "True", "write true"),
    ]:
        run(page, text)
        error = page.inner_text("#error")
        assert "Line 2," in error and cause in error, text
        assert selection(page) == selected, text


def test_typed_text_outlives_an_error_an_example_and_a_reload(page):
    mine = '{"kind": "eltwise", "alg": "nope", "src": [4]}'
    page.fill("#editor", mine[:-1])
    page.keyboard.type("}")
    press(page, "#run")
    assert selection(page) == '"alg": "nope"'
    page.keyboard.press("Control+z")
    assert page.input_value("#editor") != mine
    page.keyboard.press("Control+Shift+z")
    press(page, "#examples >> text=Request")
    page.press("#editor", "Control+z")
    assert page.input_value("#editor") == mine
    page.reload()
    assert page.input_value("#editor") == mine
    press(page, "#examples >> text=Request")
    page.reload()
    page.select_option("#earlier", index=1)
    assert page.input_value("#editor") == mine


def test_results_are_marked_while_the_text_differs(page):
    press(page, "#examples >> text=Request")
    assert not page.is_visible("#stale")
    page.press("#editor", "x")
    assert page.is_visible("#stale")
    page.press("#editor", "Backspace")
    assert not page.is_visible("#stale")


def test_a_hung_call_is_cancelled_and_a_dropped_one_is_told(page):
    hung = []
    page.route("**/v1/execute", lambda route: hung.append(route))
    with page.expect_request("**/v1/execute"):
        page.click("#examples >> text=Request")
    with page.expect_event("requestfailed"):
        press(page, "#cancel")
    assert page.inner_text("#status") == "Cancelled." and not page.is_visible("#error")
    page.route("**/v1/execute", lambda route: route.abort("connectionreset"))
    press(page, "#run")
    assert "did not answer" in page.inner_text("#error")


def test_on_a_phone_the_result_comes_into_view(page):
    page.set_viewport_size({"width": 380, "height": 640})
    press(page, "#examples >> text=Request")
    assert 0 <= page.locator("#outputs").bounding_box()["y"] < 100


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


def test_the_api_reference_runs_its_example(page, keyed):
    with page.expect_response("**/openapi-3.0.json") as loaded:
        page.goto(f"{keyed.url}/docs")
    assert not re.search(r'"const"|"type":"null"|"prefixItems"', loaded.value.text())
    page.set_extra_http_headers({"authorization": f"Bearer {KEY}"})
    page.click('[data-path="/v1/execute"]')
    page.click("text=Try it out")
    page.click("button.execute")
    assert '"outputs"' in page.inner_text(".live-responses-table")


def test_the_examples_of_creating_and_executing_fit(api):
    paths = api.get("/openapi.json").json()["paths"]

    def example(path, method="post"):
        return paths[path][method]["requestBody"]["content"]["application/json"]["example"]

    id = api.post("/v1/primitives", json=example("/v1/primitives")).json()["id"]
    api.put("/v1/models/example", json=example("/v1/models/{name}", "put"))
    for path in ("/v1/primitives/{id}/execute", "/v1/models/{name}/execute"):
        reply = api.post(path.format(id=id, name="example"), json=example(path))
        assert reply.json()["outputs"][0]["data"] == [0, 2, 0, 4]

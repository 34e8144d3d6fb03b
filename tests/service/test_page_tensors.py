"""The web page: the user's own numbers in, and outputs of every datatype out."""

import json
import re

import numpy as np

from primd.schemas.wire import DATATYPES
from tests.servers import ROOT
from tests.service.browser import pick, press, run, selection

README = (ROOT / "README.md").read_text()
RELU = '{"kind": "eltwise", "alg": "relu"}'


def numbers(page):
    return page.locator("#outputs td").all_text_contents()


def copy_of(dtype, dims):
    md = {"dims": dims, "dtype": dtype}
    return {"kind": "reorder", "src": md, "dst": md}


def test_the_readme_request_runs_with_and_without_its_command(page):
    command = re.search(r"^curl http\S+/v1/execute.*?'$", README, re.S | re.M)[0]
    for text in (command.split("'")[1], command):
        run(page, text)
        assert numbers(page) == ["13", "0"]
    run(page, f"{command} -H 'Authorization: Bearer secret' -o y.json")
    assert "-H Authorization, -o y.json" in page.inner_text("#outputs")
    assert "secret" not in page.inner_text("#results")
    run(page, command.replace("[[1, 2]]", "[[1, 2], [3]]"))
    assert selection(page).startswith('{"name": "src"')
    run(page, command.replace("/v1/execute", "/v1/tensors"))
    assert "in a shell" in page.inner_text("#error")


def test_a_request_may_ask_for_classes(page):
    outputs = [{"name": "dst", "parameters": {"classification": 2}}]
    inputs = [{"name": "src", "data": [1.1, 3.3, 0.5, 2.4]}]
    run(page, json.dumps({"primitive": json.loads(RELU), "inputs": inputs, "outputs": outputs}))
    assert numbers(page) == ["3.3:1", "2.4:3"]


def test_outputs_are_exact(page):
    for dtype, datatype, data in [
        ("s64", "INT64", [2**63 - 1, -(2**53) - 1]),
        ("f32", "FP32", [0.1, "NaN", "Infinity", "-Infinity"]),
        ("f64", "FP64", [0.1234567890123456, 1e300]),
        ("s32", "INT32", [-(2**31)]),
        ("s8", "INT8", [-128]),
        ("u8", "UINT8", [255]),
    ]:
        inputs = [{"name": "src", "datatype": datatype, "data": data}]
        run(page, json.dumps({"primitive": copy_of(dtype, [len(data)]), "inputs": inputs}))
        assert numbers(page) == list(map(str, data)), page.inner_text("#error")


def test_every_code_of_the_narrow_floats_is_read_as_numpy_reads_it(page):
    script = """async ([datatype, size]) => {
        const { reader, spell } = await import("/assets/datatypes.js");
        const codes = (size > 256 ? Uint16Array : Uint8Array).from({ length: size }, (_, i) => i);
        const at = reader(datatype, codes.buffer);
        return Array.from(codes, (i) => spell(datatype, at(i))).join();
    }"""
    for datatype in ("BF16", "FP16", "FP8_E4M3", "FP8_E5M2"):
        dtype = DATATYPES[datatype]
        codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
        shown = np.array(page.evaluate(script, [datatype, codes.size]).split(","), "f4")
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(shown, codes.view(dtype).astype("f4"))


def test_typed_values_files_and_stored_tensors_mix(page, api, tmp_path):
    weights = np.arange(6, dtype=">f4").reshape(3, 2).T  # big-endian and column-major
    np.save(tmp_path / "weights.npy", weights)
    run(page, '{"kind": "matmul", "src": [1, 2], "weights": [2, 3]}')
    src = "#inputs textarea >> nth=0"
    page.fill(src, "1, 10")
    pick(page, tmp_path / "weights.npy", then="#inputs >> text=weights.npy")
    press(page, "#execute")
    assert numbers(page) == ["10", "32", "54"]
    stored = api.post("/v1/tensors", json={"inputs": [{"name": "x", "data": [[1, 0]]}]}).json()
    page.fill(src, stored["tensors"]["x"]["id"])
    assert page.is_visible("#stale")
    press(page, "#execute")
    assert numbers(page) == ["0", "2", "4"]
    for text, cause in [("[[1 2]]", "Line 1, column 5"), ("1, 2, 3", "src")]:
        page.fill(src, text)
        press(page, "#execute")
        assert cause in page.inner_text("#inputs .error >> nth=0")
    page.reload()
    assert page.input_value(src) == "1, 2, 3"


def test_a_spec_without_dims_asks_for_its_arguments(page):
    run(page, '{"kind": "binary", "alg": "add"}')
    for i, values in enumerate(["[1, 2]", "[10, 20]"]):
        assert page.input_value(f"#inputs [aria-label=Argument] >> nth={i}") == f"src{i}"
        page.fill(f"#inputs textarea >> nth={i}", values)
        press(page, "#execute")
    assert numbers(page) == ["11", "22"]


def test_a_bad_file_is_named(page, tmp_path):
    path = tmp_path / "src.npy"
    page.fill("#editor", RELU)
    np.save(path, np.ones(4, "c8"))
    complex_numbers = path.read_bytes()
    np.save(path, np.ones(4))
    for content, cause in [
        (path.read_bytes()[:-1], "promises 32"),
        (complex_numbers, "dtype c8"),
        (b"1, 2", "not a .npy file"),
    ]:
        path.write_bytes(content)
        pick(page, path, then="#inputs >> text=src.npy")
        press(page, "#execute")
        assert cause in page.inner_text("#inputs .error")


def test_a_large_output_is_a_summary_and_a_heat_map(page, tmp_path):
    src = np.zeros((1000, 1000), "f4")
    src[0, :3], src[-1, -2:] = [np.nan, np.inf, -2.5], [7.25, 1]
    np.save(tmp_path / "src.npy", src)
    page.fill("#editor", json.dumps(copy_of("f32", [1000, 1000])))
    pick(page, tmp_path / "src.npy", then="#inputs >> text=src.npy")
    press(page, "#execute")
    facts = dict(x.split("\n") for x in page.locator("#outputs dl div").all_inner_texts())
    assert [facts[name] for name in ("min", "max", "NaN", "infinite")] == ["-2.5", "7.25", "1", "1"]
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + box["height"] - 2)
    assert "dst[999, 998] = 7.25" in page.inner_text("#outputs")
    with page.expect_download() as download:
        page.click("text=Save as .npy")
    np.testing.assert_array_equal(np.load(download.value.path()), src)

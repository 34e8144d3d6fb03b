"""The web page: models and logs as files, and the lists of what is stored."""

import numpy as np
import onnx

from tests.service.browser import pick, press

DENSE = """<ir_version: 8, opset_import: ["": 17]>
dense (float[batch, 2] x) => (float[batch, 2] y) {
    product = MatMul(x, w)
    y = Relu(product)
}"""
LINE = "onednn_verbose,v1,primitive,exec,cpu,matmul,gemm,undef,,,,2x3:3x4,1.5\n"


def save_dense(path, **options):
    model = onnx.parser.parse_model(DENSE)
    weights = onnx.numpy_helper.from_array(np.float32([[3, -4], [5, -6]]), "w")
    model.graph.initializer.append(weights)
    onnx.save(model, path, **options)
    return path


def test_a_model_with_external_data(page, tmp_path):
    options = {"save_as_external_data": True, "location": "w.data", "size_threshold": 0}
    model = save_dense(tmp_path / "my dense.onnx", **options)
    pick(page, model, then="#error")
    assert "'w.data'; open both files together" in page.inner_text("#error")
    pick(page, model, tmp_path / "w.data", then="#steps")
    assert "[batch, 2]" in page.inner_text("#model") and "relu" in page.inner_text("#steps")
    assert "(Relu) is fused into" in page.inner_text("#fused")
    page.fill("#model [name=batch]", "2")
    press(page, "#model button")
    assert "[2, 2]" in page.inner_text("#arguments")
    page.fill("#inputs textarea", "[[1, 2], [1, 0]]")
    press(page, "#execute")
    assert page.locator("#outputs td").all_inner_texts() == ["13", "0", "3", "0"]
    press(page, "#stored .item:has-text('my_dense') button")
    assert "version 1" in page.inner_text("#model h2")


def test_a_served_model_is_not_replaced_unasked(page, api, tmp_path):
    api.put("/v1/models/taken", json={"primitive": {"kind": "eltwise", "alg": "relu", "src": [2]}})
    page.once("dialog", lambda dialog: dialog.dismiss())
    pick(page, save_dense(tmp_path / "taken.onnx"), then="#error >> text=was not stored")
    assert api.get("/v1/models/taken").json()["versions"] == [1]


def test_logs_as_files(page, tmp_path):
    typed = page.input_value("#editor")
    (tmp_path / "long.log").write_text(5000 * LINE)
    pick(page, tmp_path / "long.log", then="#summary >> text=5000")
    assert page.input_value("#editor") == typed
    (tmp_path / "windows.log").write_text(3 * LINE, "utf-16", newline="\r\n")
    pick(page, tmp_path / "windows.log", then="#summary >> text=4.5 ms")
    assert page.input_value("#editor") == 3 * LINE
    (tmp_path / "model.pt").write_bytes(b"PK\3\4\0\0")
    pick(page, tmp_path / "model.pt", then="#error >> text=model.pt is not text")


def test_a_dropped_file_is_opened(page):
    script = """(text) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], "run.log"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, 2 * LINE)
    page.wait_for_selector("#problems")
    assert "2x3:3x4" in page.inner_text("#problems")


def test_stored_things_are_listed_in_pages_and_opened(page, api):
    api.post("/v1/tensors", json={"inputs": [{"name": f"t{i}", "data": [i]} for i in range(12)]})
    ids = [item["id"] for item in api.get("/v1/tensors").json()["items"]]

    def listed(control):
        page.click(control)
        page.wait_for_selector("#stored[aria-busy=false]")
        return [text.split()[0] for text in page.locator("#stored .item").all_inner_texts()]

    page.wait_for_selector("#server >> text=misses")
    assert listed("#stores >> text=tensors") == ids[:10]
    assert listed("#stored >> text=Next") == ids[10:20]
    assert listed("#stored >> text=Previous") == ids[:10]
    press(page, "#stored >> text=Open")
    assert ids[0] in page.inner_text("#outputs") and page.locator("#outputs td").count()
    spec = {"kind": "softmax", "axis": 1, "src": [2, 3]}
    id = api.post("/v1/primitives", json=spec).json()["id"]
    assert id in listed("#stores >> text=primitives")
    press(page, f"#stored .item:has-text('{id}') button")
    assert id in page.inner_text("#implementation")


def test_a_long_pasted_log_stays_out_of_the_editor(page):
    page.context.grant_permissions(["clipboard-write"])
    typed = page.input_value("#editor")
    page.evaluate("(text) => navigator.clipboard.writeText(text)", 5000 * LINE)
    page.press("#editor", "Control+v")
    page.wait_for_selector("#summary >> text=5000")
    assert page.input_value("#editor") == typed

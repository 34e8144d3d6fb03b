"""How a model repository's folders and `config.pbtxt` are read."""

import os

import pytest

from primd.schemas.errors import InvalidArgument
from primd.service.repository.config import read_config
from primd.service.repository.layout import list_models
from tests.cases import TRITON_CONFIG


@pytest.mark.parametrize(
    ("files", "own_name", "expected", "noted"),
    [
        ("a.onnx b/1/model.onnx c/x.onnx", None, "a:1 b:1 c:1", ""),
        ("a/10/m.onnx a/9/model.onnx/model.onnx a/09/m.onnx", None, "a:9,10", "09 is ignored"),
        ("a.onnx a/1/model.onnx", None, "a:1", "another model"),
        ("a+b/2/model.onnx a_b/1/model.onnx", None, "a_b:1", "another model"),
        ("a/1/model.onnx a/config.pbtxt.txt", None, "a:1", "txt is ignored"),
        ("a/1/model.onnx a/1/config.pbtxt", None, "a:1", "pbtxt is ignored"),
        ("..data/a.onnx .hidden.onnx README.md", None, "", ""),
        ("1/model.onnx", None, "", "--model-name"),
        ("1/model.onnx 2/model.onnx", "own", "own:1,2", ""),
        ("net.onnx", "own", "own:1", ""),
        ("model.onnx model_int8.onnx", "own", "own:1", ""),
        ("a/1/model.onnx b/1/model.onnx", "own", "a:1 b:1", ""),
    ],
)
def test_layouts(tmp_path, files, own_name, expected, noted):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    models, notes = list_models(tmp_path, own_name)
    assert " ".join(f"{name}:{','.join(x.versions)}" for name, x in models.items()) == expected
    assert not any(version.fault for x in models.values() for version in x.versions.values())
    assert noted in "".join(notes) and bool(noted) == bool(notes)


def test_a_config_is_read_as_people_save_it():
    assert read_config(b"") == (None, [])
    for text in (
        TRITON_CONFIG,
        "\ufeff" + TRITON_CONFIG.replace("\n", "\r\n"),
        TRITON_CONFIG.replace("\n", "\r"),
    ):
        assert read_config(text.encode()).max_batch == 8


@pytest.mark.parametrize(
    "text",
    [
        "max_batch_size: -1",
        "max_batch_size: 1 max_batch_size: 2",
        "n\0a\0",
        "max_batch_size",
        "input [ {",
        "input [ }",
        "name: ]",
        "{}",
        'a: "b',
    ],
)
def test_a_malformed_config_is_refused(text):
    with pytest.raises(InvalidArgument, match=r"config\.pbtxt"):
        read_config(text.encode())


def test_a_numbered_folder_that_cannot_be_read_hides_no_other_model(tmp_path, monkeypatch):
    def listdir(path, real=os.listdir):
        if path == tmp_path / "7":
            raise PermissionError(13, "Permission denied")
        return real(path)

    (tmp_path / "7").mkdir()
    (tmp_path / "a.onnx").touch()
    monkeypatch.setattr(os, "listdir", listdir)
    models, notes = list_models(tmp_path, None)
    assert list(models["a"].versions) == ["1"] and "7 cannot be read" in notes[0]

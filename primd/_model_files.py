"""An ONNX file and its external data, as the body of a request. Importing this loads `onnx`."""

import secrets
from pathlib import Path

from primd._errors import from_refusal
from primd.engine.importers.onnx.files import OnnxFile
from primd.engine.limits import Limits
from primd.schemas.errors import Refusal
from primd.service.formats import external_data, foreign

_ANY_SIZE = Limits(max_nodes=1 << 30)  # the server has its own


def files_of(model: Path) -> dict[str, Path]:
    """Its external data, by location."""
    content = external_data.mapped(model)
    try:
        foreign.refuse_as_model("the file", content)
        locations = OnnxFile(content, _ANY_SIZE).external_locations()
        return {location: external_data.beside(model, location) for location in locations}
    except Refusal as refusal:
        raise from_refusal(refusal) from None


def as_body(model: Path) -> tuple[str, list[bytes | Path]]:
    """The content type, and the pieces."""
    if not (external := files_of(model)):
        return "application/octet-stream", [model]
    boundary = secrets.token_hex(16)
    pieces: list[bytes | Path] = []
    for name, path in (("model", model), *((f"./{x}", path) for x, path in external.items())):
        quoted = name.replace("\\", "/").replace('"', '\\"')
        header = f'--{boundary}\r\nContent-Disposition: form-data; name="{quoted}"\r\n\r\n'
        pieces += [header.encode(), path, b"\r\n"]
    return f"multipart/form-data; boundary={boundary}", [*pieces, f"--{boundary}--\r\n".encode()]

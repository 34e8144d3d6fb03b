"""Reads a file on this machine as the routes read it from a body."""

from functools import partial
from pathlib import Path

import numpy as np

from primd.engine.layout.dtypes import Array
from primd.engine.repository import OnnxUpload
from primd.service.formats import external_data, foreign, header, npy, npz, safetensors
from primd.service.settings import Settings


def read_file(path: Path, settings: Settings) -> tuple[dict[str, Array], list[str]]:
    """Its arrays, and the names of any tensors that it gives only by id."""
    settings.check_body_size(path.stat().st_size)
    content = path.read_bytes()
    if content.startswith(npy.MAGIC):
        return {"tensor": npy.read("tensor", content)}, []
    if safetensors.starts_like(content):
        return _read_safetensors(content, settings), []
    if not content.startswith(b"{"):
        foreign.refuse("the body", content)
    if npz.starts_like(content):
        archive = npz.Archive("the body", content)
        settings.limits.check("max_arguments", len(archive), "tensors")
        settings.check_body_size(archive.nbytes)
        return archive.read(), []
    settings.check_json_size(len(content))
    message = header.read(content, settings.max_json_depth, settings.limits, "the body")
    if size := sum(x.nbytes for x in message.pending.values()):
        raise header.wrong_size(size, 0, "each binary_data_size")
    return message.arrays, list(message.stored)


def read_model(path: Path, *, exact: bool) -> OnnxUpload:
    content = external_data.mapped(path)
    foreign.refuse_as_model("the file", content)
    return OnnxUpload(content, partial(external_data.from_folder, path), exact)


def _read_safetensors(content: bytes, settings: Settings) -> dict[str, Array]:
    length = safetensors.header_length(content)
    settings.check_json_size(length)
    start = safetensors.LENGTH_BYTES + length
    text = content[safetensors.LENGTH_BYTES : start]
    safetensors.check_header_length(text, length)
    types = safetensors.read_header(text, settings.limits)
    size = sum(x.nbytes for x in types.values())
    settings.check_body_size(size)
    if len(content) - start != size:
        raise header.wrong_size(size, len(content) - start, safetensors.IF_WRONG_SIZE)
    arrays: dict[str, Array] = {}
    for name, found in types.items():
        arrays[name] = np.ndarray(found.shape, found.dtype, content, start)
        start += found.nbytes
    return arrays

"""Files that people send by mistake, recognized by their first bytes so the error names them."""

import re

from primd.schemas.errors import Unreadable

PREFIX_BYTES = 512
_EXPORT = "save its tensors with safetensors or numpy.savez"
_UNPACK = "unpack it first"
_ONNX = rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a]"
_SAFETENSORS = rb".{4}\0{4}\{"
# What it starts with, what it is, and what to do.
_KINDS = (
    (
        rb"version https://(git-lfs|hawser)\.",
        "a Git LFS pointer, not the file itself",
        "fetch that with git lfs pull",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)",
        "an HTML page, perhaps from a download that failed",
        "fetch the raw file again",
    ),
    (rb"(\xef\xbb\xbf)?<(\?xml|Error>)", "XML, perhaps from a failed download", "fetch it again"),
    (
        rb"PK\x03\x04.{26}[^\0]*?(data\.pkl|/\.format_version)|\x80\x02\x8a\x0a\x6c\xfc\x9c\x46",
        "a PyTorch checkpoint, which is a pickle and is never loaded",
        _EXPORT,
    ),
    (rb"\x80([\x02\x03][c(\]}]|[\x04\x05]\x95)", "a pickle, which is never loaded", _EXPORT),
    (_ONNX, "an ONNX model", "load it with PUT /v1/models/NAME, or `primd serve FILE.onnx`"),
    (rb"GGUF", "a GGUF model", _EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
    (rb"\x1f\x8b\x08", "gzip data", f"{_UNPACK}, or send a body with Content-Encoding: gzip"),
    (rb"\x78[\x01\x9c\xda]", "zlib data", f"{_UNPACK}, or send it with Content-Encoding: deflate"),
    (rb"\x28\xb5\x2f\xfd|\xfd7zXZ\0|BZh[1-9]1AY", "zstd, xz or bzip2 data", _UNPACK),
    (rb".{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"\x89PNG\r\n|\xff\xd8\xff", "an image", "decode it, and save its pixels with numpy.save"),
    (
        rb"(?i)--[^\r\n]+\r?\ncontent-(disposition|type):",
        "a form without its Content-Type",
        "send multipart/form-data with the boundary, as curl -F does by itself",
    ),
    (
        rb"@[\w./~-]+\Z|[\w./~-]+\.(json|npy|npz|onnx|safetensors)\Z",
        "a file's name, not its content",
        "with curl, write --data-binary @FILE or -F NAME=@FILE",
    ),
)
_PATTERNS = [(re.compile(start, re.DOTALL), kind, advice) for start, kind, advice in _KINDS]
_TO_ONNX = "export the model as ONNX, with torch.onnx.export or the like"
_OTHER_MODELS = [
    (re.compile(start, re.DOTALL), kind, _TO_ONNX)
    for start, kind in (
        (_SAFETENSORS, "a safetensors file, which has weights but no graph"),
        (rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy", "a NumPy file, which has no graph"),
        (rb".{4}TFL3", "a TensorFlow Lite model"),
        (rb".{4}ORTM", "a model in ONNX Runtime's own format"),
        (rb"ir_version: |<\s*ir_version", "ONNX as text, not in binary"),
    )
]


def refuse(what: str, content: bytes | memoryview, field: str | None = None) -> None:
    """Raises if `content` is of a kind that we know and do not read."""
    prefix = bytes(content[:PREFIX_BYTES])
    for pattern, kind, advice in _PATTERNS:
        if pattern.match(prefix):
            raise Unreadable(f"{what} is {kind}; {advice}", field=field)


def is_onnx(content: bytes) -> bool:
    return bool(re.match(_ONNX, content))


def refuse_as_model(what: str, content: bytes | memoryview) -> None:
    """As `refuse`, where an ONNX file belongs."""
    prefix = bytes(content[:PREFIX_BYTES])
    # A safetensors file starts with a length, whose bytes can look like ONNX's.
    if is_onnx(prefix) and not re.match(_SAFETENSORS, prefix, re.DOTALL):
        return
    for pattern, kind, advice in (*_OTHER_MODELS, *_PATTERNS):
        if pattern.match(prefix):
            raise Unreadable(f"{what} is {kind}; {_TO_ONNX if advice == _EXPORT else advice}")


def refuse_shard_index(what: str, content: bytes, field: str | None = None) -> None:
    if content[:PREFIX_BYTES].lstrip().startswith(b"{") and b'"weight_map"' in content[:4096]:
        raise shard_index(what, field)


def shard_index(what: str, field: str | None = None) -> Unreadable:
    return Unreadable(
        f"{what} is the index of a sharded checkpoint, and holds no tensors; "
        "upload each .safetensors file that its weight_map names",
        field=field,
    )

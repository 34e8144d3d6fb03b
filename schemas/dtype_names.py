"""How a spec spells dtypes. Clients import this, so it needs no pydantic."""

from collections.abc import Mapping

DTYPE_SPELLINGS = {
    "f32": ("float32", "fp32"),
    "bf16": ("bfloat16",),
    "f16": ("float16", "fp16"),
    "s32": ("int32",),
    "s8": ("int8",),
    "u8": ("uint8",),
    "f64": ("float64", "fp64"),
    "s64": ("int64",),
    "bool": (),
    "f8_e4m3": ("float8_e4m3fn", "fp8_e4m3"),
    "f8_e5m2": ("float8_e5m2", "fp8_e5m2"),
    "s4": ("int4",),
    "u4": ("uint4",),
    "f4_e2m1": ("float4_e2m1fn",),
    "e8m0": ("float8_e8m0fnu",),
}
DTYPE_NAMES = {alias: name for name, more in DTYPE_SPELLINGS.items() for alias in (name, *more)}


def wide_dtype_named(spec: object, argument: str) -> str | None:
    """The f64, s64 or bool that a spec, as it was written, gives an input."""
    name = DTYPE_NAMES.get(str(descriptor_of(spec, argument).get("dtype")).lower())
    return name if name in ("f64", "s64", "bool") else None


def descriptor_of(spec: object, argument: str) -> Mapping[str, object]:
    """The part of a spec, as it was written, that names an input's dtype; or nothing."""
    is_graph = isinstance(spec, Mapping) and spec.get("kind") == "graph"
    first, *rest = ("inputs", argument) if is_graph else argument.split(".")
    path = [f"{first}s" if rest and first in ("src", "post_op") else first, *rest]
    for key in path:
        if isinstance(spec, list | tuple):
            spec = {str(index): entry for index, entry in enumerate(spec)}
        spec = spec.get(key) if isinstance(spec, Mapping) else None
        if isinstance(spec, Mapping) and spec.get("dtype") and key != "inputs":  # as a post-op may
            return spec
    return {}

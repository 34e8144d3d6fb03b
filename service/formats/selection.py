"""The outputs that a request asks for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from primd.engine.layout.dtypes import Dims
from primd.engine.layout.memory import Memory
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, OverLimit, brief
from primd.service.formats import classification, npy

_BYTES_PER_NUMBER, _NS_PER_NUMBER = 24, 50  # to write one as JSON
_BYTES_PER_CLASS, _NS_PER_CLASS = 64, 500  # to write one string of a classification
_NS_PER_RANKED = 100  # at worst, when all values tie


class Encoding(NamedTuple):
    binary: bool
    classes: int = 0  # how many of its highest values stand for the output; 0 for the output itself


class Selection:
    """Which outputs a request wants and in what form, checked before anything is computed.

    `memory` and `nanoseconds` estimate what writing the reply takes.
    """

    def __init__(
        self,
        outputs: Mapping[str, Memory],
        header: dict[str, Any],
        named: Sequence[str],
        accept: str,
    ) -> None:
        listed = header.get("outputs") or []
        binary = bool((header.get("parameters") or {}).get("binary_data_output"))
        self.as_file = npy.MEDIA_TYPE in accept
        self.encodings: dict[str, Encoding] = {}
        for index, entry in enumerate([*listed, *named] or outputs):
            name = entry.get("name") if isinstance(entry, dict) else entry
            if not isinstance(name, str) or name not in outputs:
                message = f"there is no output {brief(name)}; {suggestion(name, outputs)}"
                raise InvalidArgument(message, field="outputs")
            own = entry.get("parameters") if isinstance(entry, dict) else None
            encoding = (
                self._read_encoding(own, binary, outputs[name], index) if own else Encoding(binary)
            )
            if self.encodings.setdefault(name, encoding) != encoding and index < len(listed):
                message = f"{brief(name)} is asked for twice, in different forms; ask for it once"
                raise InvalidArgument(message, field="outputs")
        if self.as_file and len(self.encodings) > 1 and (listed or named):
            raise InvalidArgument("a .npy file holds one output; select just one", field="outputs")
        self.json_elements = self.memory = self.nanoseconds = self._strings = 0
        for name, encoding in self.encodings.items():
            self._add_costs(outputs[name].wire_shape, encoding)

    def check(self, max_json_elements: int) -> None:
        if self._strings > max_json_elements:
            raise OverLimit(
                f"the classification would hold {self._strings:,} strings, over the limit of "
                f"{max_json_elements:,}; ask for fewer, or raise PRIMD_MAX_JSON_ELEMENTS",
                field="outputs",
            )
        if self.json_elements > max_json_elements:
            raise OverLimit(
                f"the reply would hold {self.json_elements:,} numbers as JSON, over the limit of "
                f"{max_json_elements:,}; set parameters.binary_data_output, or accept .npy",
                field="outputs",
            )

    def _read_encoding(
        self, parameters: dict[str, Any], binary: bool, md: Memory, index: int
    ) -> Encoding:
        own, classes = parameters.get("binary_data"), int(parameters.get("classification") or 0)
        if classes < 0:
            fault = f"classification is {brief(classes)}; give a count of classes"
        elif classes and self.as_file:
            fault = "a classification is strings, which no .npy reply holds; leave out Accept"
        elif classes and md.dtype.is_sent_as_bytes:
            fault = f"a classification would rank the bytes that {md.dtype} travels as; use f32"
        elif classes and (md.is_blocked or md.has_gaps):
            fault = "a classification would rank this layout's padding; give the output a plain tag"
        else:
            return Encoding(binary if own is None else own, classes)
        raise InvalidArgument(fault, field=f"outputs.{index}.parameters.classification")

    def _add_costs(self, shape: Dims, encoding: Encoding) -> None:
        if encoding.classes:
            strings = math.prod(classification.result_shape(shape, encoding.classes))
            self._strings += strings
            self.memory += _BYTES_PER_CLASS * strings + classification.scratch_bytes(shape)
            self.nanoseconds += _NS_PER_CLASS * strings + _NS_PER_RANKED * math.prod(shape)
        elif not (encoding.binary or self.as_file):
            count = math.prod(shape)
            self.json_elements += count
            self.memory += _BYTES_PER_NUMBER * count
            self.nanoseconds += _NS_PER_NUMBER * count

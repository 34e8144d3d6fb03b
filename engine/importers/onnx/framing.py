"""Finds one field among a protobuf message's bytes, so that the library need not copy it.

The library would copy all weights once to parse them, holding the GIL, and again to read them.
"""

from google.protobuf.message import DecodeError, Message

from primd.engine.cancellation import checkpoint
from primd.engine.limits import Limits

_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_FIELDS_PER_NODE = 4  # a graph has its nodes, and for each perhaps a weight and a note


def merge_except(
    message: Message, content: memoryview, field: str, limits: Limits
) -> list[memoryview]:
    """Parses `content` into `message`, but returns the bytes of each `field` instead."""
    wanted = message.DESCRIPTOR.fields_by_name[field].number << 3 | _DELIMITED
    found, position, merged = [], 0, 0
    for _ in range(_FIELDS_PER_NODE * limits.max_nodes + 100):
        checkpoint()
        if position >= len(content):
            break
        key, start = _varint(content, position)
        if (wire_type := key & 7) in (_VARINT, _DELIMITED):
            number, start = _varint(content, start)
            end = start + (number if wire_type == _DELIMITED else 0)
        else:
            end = start + _FIXED_SIZES.get(wire_type, len(content))
        if end > len(content):
            raise DecodeError
        if key == wanted:
            message.MergeFromString(bytes(content[merged:position]))
            found.append(content[start:end])
            merged = end
        position = end
    else:
        if field != "raw_data":  # a tensor's numbers may each be a field
            limits.check("max_nodes", limits.max_nodes + 1, "nodes and initializers, at least")
    message.MergeFromString(bytes(content[merged:]))
    return found


def _varint(content: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index, byte in enumerate(content[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise DecodeError

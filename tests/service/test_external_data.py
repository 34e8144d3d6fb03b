"""Which part of a form holds each file of an ONNX model's external data."""

import time

import pytest

from primd.schemas.errors import InvalidArgument
from primd.service.formats.external_data import from_parts
from primd.service.formats.multipart import Part


def uploaded(filename):
    return Part("data", filename, memoryview(filename.encode()))


def test_the_last_piece_of_a_location_will_do_only_if_it_is_unique():
    found = from_parts([uploaded("w"), uploaded("b/v")], ["a/w", "b/v"])
    assert found == {"a/w": b"w", "b/v": b"b/v"}
    with pytest.raises(InvalidArgument, match="'a/w', which the form lacks"):
        from_parts([uploaded("w"), uploaded("b/w")], ["a/w", "b/w"])


def test_a_file_for_each_weight_takes_linear_time():
    names = [f"layer{index}.weight" for index in range(2000)]
    start = time.process_time()
    assert list(from_parts(list(map(uploaded, names)), names)) == names
    assert time.process_time() - start < 2

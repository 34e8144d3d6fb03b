"""The protocol's messages, and those of Triton's extensions that primd has.

They are built in a pool of their own, so no generated code is needed and no client's copy clashes.
A field is "type name number". `*` marks a repeated one, and `?` one of a choice.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_NAMED = "string name 1, string version 2"
_TENSOR = "string name 1, string datatype 2, *int64 shape 3"
_CALL = "string model_name 1, string model_version 2, string id 3, *Parameter parameters 4"
_MESSAGES = {
    "Empty": "",
    "Live": "bool live 1",
    "Ready": "bool ready 1",
    "Named": _NAMED,
    "ServerMetadata": f"{_NAMED}, *string extensions 3",
    "TensorMetadata": _TENSOR,
    "ModelMetadata": "string name 1, *string versions 2, string platform 3, "
    "*TensorMetadata inputs 4, *TensorMetadata outputs 5",
    "Value": "?bool bool_param 1, ?int64 int64_param 2, ?string string_param 3, "
    "?double double_param 4, ?uint64 uint64_param 5",
    "Parameter": "string key 1, Value value 2",  # on the wire, a map is a list of these
    "Contents": "*bool bool_contents 1, *int32 int_contents 2, *int64 int64_contents 3, "
    "*uint32 uint_contents 4, *uint64 uint64_contents 5, *float fp32_contents 6, "
    "*double fp64_contents 7, *bytes bytes_contents 8",
    "Tensor": f"{_TENSOR}, *Parameter parameters 4, Contents contents 5",
    "RequestedOutput": "string name 1, *Parameter parameters 2",
    "InferRequest": f"{_CALL}, *Tensor inputs 5, *RequestedOutput outputs 6, "
    "*bytes raw_input_contents 7",
    "InferResponse": f"{_CALL}, *Tensor outputs 5, *bytes raw_output_contents 6",
    # Triton's
    "StreamResponse": "string error_message 1, InferResponse infer_response 2",
    "IndexRequest": "string repository_name 1, bool ready 2",
    "IndexEntry": f"{_NAMED}, string state 3, string reason 4",
    "Index": "*IndexEntry models 1",
    "ConfigInput": "string name 1, int32 data_type 2, *int64 dims 4",
    "ConfigOutput": "string name 1, int32 data_type 2, *int64 dims 3",
    "SequenceBatching": "uint64 max_sequence_idle_microseconds 1",
    "Config": "string name 1, string platform 2, int32 max_batch_size 4, *ConfigInput input 5, "
    "*ConfigOutput output 6, Empty dynamic_batching 11, SequenceBatching sequence_batching 13, "
    "string backend 17",
    "ConfigResponse": "Config config 1",
    "Duration": "uint64 count 1, uint64 ns 2",
    "CallStatistics": "Duration success 1, Duration fail 2, Duration queue 3, "
    "Duration compute_input 4, Duration compute_infer 5, Duration compute_output 6, "
    "Duration cache_hit 7, Duration cache_miss 8",
    "BatchStatistics": "uint64 batch_size 1, Duration compute_input 2, Duration compute_infer 3, "
    "Duration compute_output 4",
    "ModelStatistics": f"{_NAMED}, uint64 last_inference 3, uint64 inference_count 4, "
    "uint64 execution_count 5, CallStatistics inference_stats 6, *BatchStatistics batch_stats 7",
    "Statistics": "*ModelStatistics model_stats 1",
    # grpc.health.v1's
    "HealthRequest": "string service 1",
    "Health": "int32 status 1",
}
# Triton's DataType. It has no 8-bit floats, which are left as 0, TYPE_INVALID.
DATA_TYPES = {
    "TYPE_BOOL": 1,
    "TYPE_UINT8": 2,
    "TYPE_INT8": 6,
    "TYPE_INT32": 8,
    "TYPE_INT64": 9,
    "TYPE_FP16": 10,
    "TYPE_FP32": 11,
    "TYPE_FP64": 12,
    "TYPE_BF16": 14,
}
SERVING, NOT_SERVING = 1, 2


def _add_field(message: descriptor_pb2.DescriptorProto, text: str) -> None:
    marked, name, number = text.split()
    kind = marked.lstrip("*?")
    label = _Field.LABEL_REPEATED if marked.startswith("*") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if kind in _MESSAGES:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    if marked.startswith("?"):
        field.oneof_index = 0
        if not message.oneof_decl:
            message.oneof_decl.add(name="choice")


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="primd.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for text in filter(None, fields.split(", ")):
            _add_field(message, text)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


CLASSES = _build()

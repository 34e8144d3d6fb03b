"""Finds everything in a model that primd lacks, before any of it runs."""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import lru_cache

from onnx import FunctionProto, ModelProto, TypeProto, ValueInfoProto, defs

from primd.engine.cancellation import checkpoint
from primd.engine.importers.onnx.bodies import Body, Node, opsets_of
from primd.engine.importers.onnx.elements import DTYPES, WEIGHT_DTYPES, type_name
from primd.engine.importers.onnx.operators import LOWERINGS
from primd.engine.importers.onnx.registry import Lowering
from primd.schemas.errors import InvalidArgument, Unsupported, brief

FIRST_OPSET, LAST_OPSET = 7, 29  # 7 brought NumPy's broadcasting; none past 29 is tested
_TYPE_ATTRIBUTES = ("dtype", "output_datatype", "output_dtype", "precision", "to")


@lru_cache(4096)
def schema_of(operator: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(operator, opset)
    except (defs.SchemaError, TypeError):
        return None


def function_version(schema: defs.OpSchema, opset: int) -> int | None:
    """The opset in which ONNX spells the operator out of others, if it does."""
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    return max((x for x in versions if x <= opset), default=min(versions, default=None))


def function_of(node: Node, types: Iterable[TypeProto]) -> Body:
    """ONNX's own definition of an operator that has no lowering, for inputs of these types."""
    schema = schema_of(node.operator, node.opset)
    assert schema
    version = function_version(schema, node.opset)
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        text = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        text = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.as_proto().SerializeToString(), [x.SerializeToString() for x in types]
        )
    function = FunctionProto.FromString(text)
    if not function.node:
        raise Unsupported("ONNX does not spell the operator out for these attributes")
    for index in range(len(function.output)):  # it defines only those that the node asks for
        if not any(node.outputs[index : index + 1]):
            function.output[index] = ""
    defaults = {name: x.default_value for name, x in schema.attributes.items()}
    given = {name: x for name, x in defaults.items() if x.type} | node.attributes
    body = Body.of_function(function, node.opsets, given)
    refuse(lacking_in(body, set()))
    return body


def check(model: ModelProto, body: Body) -> None:
    """`body` is that of the model's graph."""
    opsets = opsets_of(model.opset_import)
    if opsets.get("", 0) > LAST_OPSET:
        raise Unsupported(
            f"the model has opset {opsets['']}, and primd reads {FIRST_OPSET} to {LAST_OPSET}; "
            "export it with one of those"
        )
    own = {(x.domain, x.name, x.overload) for x in model.functions}
    inputs = [x for x in model.graph.input if x.name not in body.initializers]
    lacking = [*_lacking_types([*inputs, *model.graph.output]), *lacking_in(body, own)]
    lacking += ["sparse initializers"] * bool(model.graph.sparse_initializer)
    for function in model.functions:
        lacking += lacking_in(Body.of_function(function, opsets, {}), own, is_complete=False)
    refuse(lacking)


def refuse(lacking: Iterable[str]) -> None:
    if listed := "; ".join(sorted(set(lacking))):
        is_quantized = any(f"com.microsoft.{x}" in listed for x in ("QLinear", "QGemm"))
        advice = "; quantize it with quant_format=QuantFormat.QDQ instead" * is_quantized
        raise Unsupported(f"primd lacks what this model uses: {listed}{advice}")


def lacking_in(
    body: Body, own: Container[object], outer: Mapping[str, int] = {}, *, is_complete: bool = True
) -> Iterator[str]:
    """What `body` uses and primd lacks. `own` has the keys of the model's own functions.

    `outer` has the types of the narrow initializers around a branch. A function's body is not
    complete until a call gives it its attributes.
    """
    types = {name: x.data_type for name, x in body.initializers.items()}
    yield from _lacking_elements(x for x in types.values() if x not in WEIGHT_DTYPES)
    narrow = {**outer, **{name: x for name, x in types.items() if x in WEIGHT_DTYPES}}
    yield from _lacking_elements(narrow[name] for name in body.outputs if name in narrow)
    for node in body.nodes:
        checkpoint()
        for branch in node.branches.values():
            yield from lacking_in(branch, own, narrow, is_complete=is_complete)
        for name in node.inputs if node.qualified_name != "DequantizeLinear" else ():
            if name in narrow:
                yield f"{type_name(narrow[name])} other than in DequantizeLinear"
        tensors = [x.t for x in node.attributes.values() if x.HasField("t")]
        yield from _lacking_elements(tensor.data_type for tensor in tensors)
        if node.function_key not in own:
            yield from _lacking_for(node, is_complete)


def _lacking_for(node: Node, is_complete: bool) -> Iterator[str]:
    name = brief(node.qualified_name)[1:-1] or "an operator without a name"
    if node.domain and (lowering := LOWERINGS.get(node.qualified_name)):
        yield from _lacking_attributes(node, name, lowering, lowering.attributes)
        return
    schema = None if node.domain else schema_of(node.operator, node.opset)
    if schema is None:
        exists = not node.domain and schema_of(node.operator, LAST_OPSET)
        yield f"{name} in opset {node.opset}" if exists else name
        return
    oldest = schema_of(node.operator, FIRST_OPSET)
    if node.opset < FIRST_OPSET and oldest and oldest.since_version != schema.since_version:
        yield f"{name} of opset {node.opset} (primd reads opsets {FIRST_OPSET} to {LAST_OPSET})"
        return
    lowering = LOWERINGS.get(node.operator)
    if lowering is None and function_version(schema, node.opset) is None:
        yield name
        return
    _check_form(node, schema, is_complete)
    yield from _lacking_attributes(node, name, lowering, schema.attributes)


def _lacking_attributes(
    node: Node, name: str, lowering: Lowering | None, defined: Container[str]
) -> Iterator[str]:
    for attribute, value in node.options.items():
        if attribute not in defined or (lowering and attribute not in lowering.attributes):
            yield f"{name} with the attribute {brief(attribute)}"
        elif lowering and value not in (lowering.attributes[attribute] or [value]):
            yield f"{name} with {attribute} = {brief(value)}"
        elif attribute in _TYPE_ATTRIBUTES and value:
            yield from _lacking_elements([value])
    if lowering and len(node.outputs) > (lowering.most_outputs or len(node.outputs)):
        yield f"{name} with {len(node.outputs)} outputs"


def _check_form(node: Node, schema: defs.OpSchema, is_complete: bool) -> None:
    faults = [
        f"its attribute {name} has the wrong type"
        for name, x in node.attributes.items()
        if name in schema.attributes and x.type != schema.attributes[name].type.value  # type: ignore[attr-defined]
    ]
    faults += [
        f"it has no attribute {name}"
        for name, x in schema.attributes.items()
        if x.required and is_complete and name not in node.attributes
    ]
    for noun, names, least, most in (
        ("inputs", node.inputs, schema.min_input, schema.max_input),
        ("outputs", node.outputs, schema.min_output, schema.max_output),
    ):
        faults += [f"it has {len(names)} {noun}"] * (not least <= len(names) <= most)
    if faults:
        raise InvalidArgument(f"{node.label} is malformed: {faults[0]}; export the model again")


def _lacking_types(declared: Iterable[ValueInfoProto]) -> Iterator[str]:
    for info in declared:
        kind = info.type.WhichOneof("value")
        if kind not in ("tensor_type", None):
            yield f"{str(kind).removesuffix('_type').replace('_', ' ')} values"
        elif info.type.tensor_type.elem_type:
            yield from _lacking_elements([info.type.tensor_type.elem_type])


def _lacking_elements(codes: Iterable[int]) -> Iterator[str]:
    return (f"the element type {type_name(code)}" for code in codes if code not in DTYPES)

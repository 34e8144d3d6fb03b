"""An ONNX model whose weights are in a store, as the source of a primd model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import zip_longest

from onnx import FunctionProto, ModelProto, ValueInfoProto

from primd.engine.cache import Cache
from primd.engine.importers.onnx import support
from primd.engine.importers.onnx.bodies import Body, opsets_of
from primd.engine.importers.onnx.elements import dtype_of
from primd.engine.importers.onnx.graph import GRAPH, Graph
from primd.engine.importers.onnx.interpreter import Interpreter
from primd.engine.importers.onnx.values import Value
from primd.engine.importers.source import Evaluate, NeedsValues, Reading
from primd.engine.importers.steps import Json
from primd.engine.ir.dims import is_named, named
from primd.engine.ir.payloads import check_dtype
from primd.engine.ir.problem import ADDEND, Problem
from primd.engine.ir.sizes import Inputs
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Dims
from primd.engine.layout.memory import Memory
from primd.engine.limits import Limits
from primd.engine.sample_calls import TOKENS, usual_size
from primd.schemas.base import MAX_RANK, suggestion
from primd.schemas.errors import Damaged, InvalidArgument, Unsupported, brief

_KEPT_SIZES = 256
_LENGTHS = (7, 11, 23, 43, 77)  # each of which needs other kernels


def checked_body(model: ModelProto, limits: Limits) -> Body:
    """Refuses a model that is malformed, or that has anything that primd lacks."""
    graph = model.graph
    count = len(graph.node) + len(graph.initializer) + sum(len(x.node) for x in model.functions)
    limits.check("max_nodes", count, "nodes and initializers")
    body = Body.of_graph(graph, opsets_of(model.opset_import), {})
    limits.check("max_arguments", len(body.inputs) + len(body.outputs), "inputs and outputs")
    support.check(model, body)
    body.closed()
    names = [*body.inputs, *body.outputs]
    for name in names:
        if name in ("", ADDEND) or not isinstance(name, str) or names.count(name) > 1:
            message = f"{brief(name)} cannot name an input or an output, or names two; rename one"
            raise Unsupported(message)
    if not body.outputs:
        raise InvalidArgument("the model has no outputs; export it again")
    return body


class Network:
    def __init__(
        self,
        model: ModelProto,
        id: str,
        load: Callable[[str], Constant],
        limits: Limits,
        *,
        exact: bool,
    ) -> None:
        """`load` gives a weight by its id. With `exact`, convolutions are direct."""
        self._body = body = checked_body(model, limits)
        self._load, self._limits, self._exact = load, limits, exact
        self._sizes: Cache[Dims] = Cache(_KEPT_SIZES)  # by the inputs' dtypes and shapes
        self._functions: dict[Hashable, FunctionProto] = {
            (x.domain, x.name, x.overload): x for x in model.functions
        }
        inputs = {x.name: _input(x) for x in model.graph.input if x.name not in body.initializers}
        outputs = {x.name: _declared(x) for x in model.graph.output}
        self._ranked = {x.name for x in model.graph.output if x.type.tensor_type.HasField("shape")}
        nodes = [*model.graph.node, *(node for x in model.functions for node in x.node)]
        self.quantizes_dynamically = any(x.op_type == "DynamicQuantizeLinear" for x in nodes)
        self.problem = Problem(GRAPH, inputs, outputs)
        vars(self.problem).update(id=id)
        self._free_dims = [
            (name, axis)
            for name, md in inputs.items()
            for axis, n in enumerate(md.dims)
            if not isinstance(n, int)
        ]
        self.size_names = [str(inputs[name].dims[axis]) for name, axis in self._free_dims]
        usual: dict[str, int] = {}
        for size_name, (name, axis) in zip(self.size_names, self._free_dims, strict=True):
            md = inputs[name]
            usual.setdefault(size_name, usual_size(md.dims, md.dtype.numpy, axis))
        # A size of 1 is traced apart from all the others.
        trials = [tuple(max(usual[x], least) for x in self.size_names) for least in (1, 2)]
        # So that few calls have to compile a kernel.
        for length in _LENGTHS if TOKENS in usual.values() else ():
            sizes = {1: 3, TOKENS: length}  # the batch, and the sequence
            trials.append(tuple(sizes.get(usual[x], usual[x]) for x in self.size_names))
        self.trial_sizes = list(dict.fromkeys(trials))

    def sizes(self, inputs: Inputs) -> Dims:
        types = tuple([(name, x.dtype, x.shape) for name, x in inputs.items()])
        if (sizes := self._sizes.get(types)) is None:
            self._sizes.put(types, sizes := self._checked_sizes(inputs))
        return sizes

    def _checked_sizes(self, inputs: Inputs) -> Dims:
        declared = self.problem.inputs
        for name in inputs:
            if name not in declared:
                hint = suggestion(name, declared) if declared else "it takes none"
                raise InvalidArgument(f"this model has no input {brief(name)}; {hint}", field=name)
        for name, md in declared.items():
            if name not in inputs:
                message = f"{name} is missing; send it as {md.dtype} of shape {list(md.dims)}"
                raise InvalidArgument(message, field=name)
            check_dtype(name, md, inputs[name].dtype)
            _check_shape(name, md.dims, inputs[name].shape)
        return tuple([inputs[name].shape[axis] for name, axis in self._free_dims])

    def forgives(self, refusal: InvalidArgument) -> bool:
        is_lasting = isinstance(refusal, Unsupported | Damaged) or not self.size_names
        return isinstance(refusal, NeedsValues) or not is_lasting

    def read(self, sizes: Sequence[int], evaluate: Evaluate) -> Reading:
        graph, outputs = self._interpreted(sizes, evaluate)
        return graph.reading(outputs)

    def as_spec(self, sizes: Dims, evaluate: Evaluate) -> tuple[Json, Reading]:
        """A graph's spec at these sizes, and the same as `read` gives it."""
        graph, outputs = self._interpreted(sizes, evaluate)
        return graph.document(outputs)

    def outputs(self, planned: Mapping[str, Memory]) -> dict[str, Memory]:
        """As declared, unless a plan's outputs show that to be vague or wrong."""
        outputs = dict(self.problem.outputs)
        for name, md in outputs.items():
            dims = planned[name].dims
            if self.size_names:
                declared = md.dims if md.rank == len(dims) and name in self._ranked else ()
                pairs = enumerate(zip_longest(dims, declared))
                dims = tuple(
                    given if is_named([given]) or given == n else named(f"{name}[{axis}]")
                    for axis, (n, given) in pairs
                )
            outputs[name] = Memory.dense(dims, md.dtype)
        return outputs

    def constant(self, name: str) -> Constant:
        return self._load(name)

    def _interpreted(
        self, sizes: Sequence[int], evaluate: Evaluate
    ) -> tuple[Graph, dict[str, Value]]:
        inputs, declared = self.problem.inputs, self.problem.outputs
        graph = Graph([*inputs, *declared], self._limits, evaluate, exact=self._exact)
        given = dict(zip(self._free_dims, sizes, strict=True))
        scope: dict[str, Value | None] = {
            name: graph.input(
                name, tuple(given.get((name, axis), n) for axis, n in enumerate(md.dims)), md.dtype
            )
            for name, md in inputs.items()
        }
        outputs = {}
        values = Interpreter(graph, self._functions).run(self._body, scope)
        for (name, md), value in zip(declared.items(), values, strict=True):
            if value is None or value.dtype != md.dtype:
                found = value.dtype if value else "nothing"
                message = f"the output {brief(name)} is declared {md.dtype} but gets {found}"
                raise Unsupported(f"{message}; export the model again")
            outputs[name] = value
        graph.label = "a copy into an output"
        return graph, outputs


def _input(info: ValueInfoProto) -> Memory:
    if not info.type.tensor_type.HasField("shape"):
        raise Unsupported(f"the input {brief(info.name)} has no rank; export it with a shape")
    return _declared(info)


def _declared(info: ValueInfoProto) -> Memory:
    """A tensor of no declared rank is described as flat."""
    tensor = info.type.tensor_type
    if not tensor.elem_type or len(tensor.shape.dim) > MAX_RANK:
        message = f"{brief(info.name)} has no element type, or over {MAX_RANK} dims"
        raise Unsupported(f"{message}; export the model with its types")
    dims = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else named(str(dim.dim_param or f"{info.name}[{axis}]"))
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return Memory.dense(
        dims if tensor.HasField("shape") else (named("?"),), dtype_of(tensor.elem_type)
    )


def _check_shape(name: str, declared: Dims, shape: Dims) -> None:
    if len(shape) != len(declared):
        if not declared and shape == (1,):  # many clients cannot send a scalar
            return
        fault = f"rank {len(shape)}, not {len(declared)}"
    elif all(n == size or not isinstance(n, int) for n, size in zip(declared, shape, strict=True)):
        return
    else:
        fault = "another size where the model fixes one"
    message = f"{name} has shape {list(shape)}, so {fault}; send it as {list(declared)}"
    raise InvalidArgument(message, field=name)

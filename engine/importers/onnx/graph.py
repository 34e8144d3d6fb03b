"""Collects the steps that lowerings add, and makes a problem of those that some values need."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from primd.engine.importers.onnx import arithmetic
from primd.engine.importers.onnx.values import Origin, Value
from primd.engine.importers.source import Evaluate, Reading
from primd.engine.importers.steps import Json, StepReader
from primd.engine.ir.problem import Problem
from primd.engine.ir.substitution import traced_in
from primd.engine.ir.tracing import Traced
from primd.engine.layout.buffers import Buffer, Constant, Deferred, Sizes
from primd.engine.layout.dtypes import Array, Dims, DType
from primd.engine.layout.memory import Memory
from primd.engine.limits import Limits
from primd.engine.stores import tensor_id
from primd.schemas.ops.graph import GraphSpec

GRAPH = GraphSpec.model_construct(kind="graph", steps=(), outputs=())
_MOST_NUMBERS = 1 << 16  # that may decide a shape


class Graph:
    """Equal steps on equal values are added once, which lets patterns compare by identity."""

    def __init__(
        self, names: Iterable[str], limits: Limits, evaluate: Evaluate, *, exact: bool
    ) -> None:
        """`names` are those of the model's inputs and outputs. `exact` rules Winograd out."""
        # These three describe the node that is being lowered.
        self.label, self.opset, self.output_count = "", 0, 1
        self.limits, self.exact, self._evaluate = limits, exact, evaluate
        self._prefix = "%" + max((re.findall("^%*", name)[0] for name in names), default="")
        self._symbols: dict[str, Any] = {}  # traced sizes, as the steps' options name them
        self._reader = StepReader({}, self._symbols, limits)
        self._documents: list[Json] = []
        self._writers: dict[str, int] = {}
        self._inputs: dict[str, Memory] = {}
        self._constants: dict[str, Buffer] = {}
        self._constant_names: dict[Hashable, str] = {}
        self._results: dict[Hashable, list[Value]] = {}

    def input(self, name: str, dims: Dims, dtype: DType) -> Value:
        self._inputs[name] = self._reader.values[name] = Memory.dense(dims, dtype)
        return Value(self, dims, dtype, name)

    def weight(self, id: str, dims: Dims, dtype: DType) -> Value:
        value = Value(self, dims, dtype)
        self._declare(value, (id, dims, dtype), Deferred(id, id))  # equal bytes may be s4 and u4
        return value

    def constant(self, data: Any, dtype: DType) -> Value:
        """`data` is numbers or traced sizes: one, a list, or an array."""
        is_array = isinstance(data, np.ndarray)
        array = data if is_array else np.array(data, object if dtype.is_integer else np.float64)
        if array.dtype != dtype.numpy:
            array = arithmetic.converted(array, dtype)
        assert array is not None
        return Value(self, array.shape, dtype, known=array)

    def full(self, dims: Iterable[int], number: float, dtype: DType) -> Value:
        return self.constant(number, dtype).broadcast_to(dims)

    def iota(self, length: int, dtype: DType = DType.s64) -> Value:
        if isinstance(length, int) and length <= arithmetic.MAX_ELEMENTS:
            return self.constant(np.arange(length), dtype)
        return self.step("iota", {}, dst={"dims": (length,), "dtype": str(dtype)})

    def step(self, kind: str, inputs: Mapping[str, Value | None], **options: Any) -> Value:
        """The option `dtype` is that of dst."""
        return self.step_giving(["dst"], kind, inputs, **options)[0]

    def step_giving(
        self, outputs: Sequence[str], kind: str, inputs: Mapping[str, Value | None], **options: Any
    ) -> list[Value]:
        given = {argument: x for argument, x in inputs.items() if x is not None}
        origin = Origin(kind, given, dict(options))
        if dtype := options.pop("dtype", None):
            options["dst"] = {"dtype": str(dtype)}
        document = {"kind": kind, **self._spelled(options)}
        names = {argument: self._name(x) for argument, x in given.items()}
        key = (repr(document), *names.items(), *outputs)
        if key not in self._results:
            index = len(self._documents)
            written = {x: f"{self._prefix}{index}.{x}".removesuffix(".dst") for x in outputs}
            document["args"] = names | written
            self._reader.append(document, self.label)
            self._documents.append(document)
            self._writers |= dict.fromkeys(written.values(), index)
            mds = {name: self._reader.values[name] for name in written.values()}
            self._results[key] = [
                Value(self, md.dims, md.dtype, name, origin=origin) for name, md in mds.items()
            ]
        return self._results[key]

    def numbers(self, value: Value) -> list[Any]:
        """The elements of a value that decides a shape. They may be traced sizes."""
        source = value.origin.inputs.get("src")
        # A traced size that was cast to a float is still that size, and need not be computed.
        if value.origin.kind == "reorder" and len(value.origin.inputs) == 1 and source:
            is_size = source.known is not None and arithmetic.is_traced(source.known)
            value = source if is_size and value.dtype in (DType.f32, DType.f64) else value
        if value.known is None:
            if value.count > _MOST_NUMBERS:
                raise ValueError(f"{value.count:,} numbers are too many to give a shape")
            value.known = self._computed(value)
        return list(value.known.reshape(-1).tolist())

    def number(self, value: Value) -> Any:
        (number,) = self.numbers(value)
        return number

    def reading(self, outputs: Mapping[str, Value]) -> Reading:
        """The steps that give `outputs`. Its problem has all of the model's inputs."""
        return self._reading(*self._needed(outputs), self._inputs)

    def document(self, outputs: Mapping[str, Value]) -> tuple[Json, Reading]:
        """`reading`, and the same as a graph's spec. No size may be traced."""
        indices, renamed = self._needed(outputs)
        problem, constants = reading = self._reading(indices, renamed, self._inputs)
        steps = zip(indices, problem.steps, strict=True)
        return {
            "kind": "graph",
            "inputs": {name: md.to_json() for name, md in problem.inputs.items()},
            "constants": {name: buffer.key for name, buffer in constants.items()},
            "steps": [{**self._documents[index], "args": step.args} for index, step in steps],
            "outputs": list(outputs),
        }, reading

    def _computed(self, value: Value) -> Array:
        """Has the engine run its steps. The trace then holds only at the sizes that they used."""
        part = self._reading(*self._needed({f"{self._prefix}result": value}), {})
        sizes = tuple(x.values for x in part.constants.values() if isinstance(x, Sizes))
        for size in traced_in((*part.problem.parts, sizes)):
            int(size)  # which leaves a guard
        return self._evaluate(part)

    def _needed(self, outputs: Mapping[str, Value]) -> tuple[list[int], dict[str, str]]:
        """The steps that the outputs depend on, and a map from a value's name to its output's.

        An output that no step writes, or whose value is another output too, gets a copy.
        """
        renamed: dict[str, str] = {}
        for name, value in outputs.items():
            while value.name not in self._writers or value.name in renamed:
                value = self.step("reorder", {"src": value})
            renamed[value.name] = name
        pending, needed = [self._writers[name] for name in renamed], set()
        while pending:
            if (index := pending.pop()) not in needed:
                needed.add(index)
                names = self._reader.steps[index].args.values()
                pending += [self._writers[name] for name in names if name in self._writers]
        return sorted(needed), renamed

    def _reading(
        self, indices: list[int], renamed: Mapping[str, str], inputs: Mapping[str, Memory]
    ) -> Reading:
        mds, steps = self._reader.values, [self._reader.steps[index] for index in indices]
        read = {x: mds[x] for step in steps for x in step.args.values() if x not in self._writers}
        steps = [
            step._replace(args={x: renamed.get(name, name) for x, name in step.args.items()})
            for step in steps
        ]
        outputs = {output: mds[name] for name, output in renamed.items()}
        constants = {name: self._constants[name] for name in read if name in self._constants}
        return Reading(Problem(GRAPH, {**inputs, **read}, outputs, steps=steps), constants)

    def _name(self, value: Value) -> str:
        if not value.name:
            assert value.known is not None
            if arithmetic.is_traced(value.known):
                sizes = tuple(value.known.flat)
                self._declare(value, (sizes, value.dims, value.dtype), Sizes(sizes, value.dtype))
            else:
                id = tensor_id(array := value.known.copy())
                self._declare(value, id, Constant(array, id))
        return value.name

    def _declare(self, value: Value, content: Hashable, buffer: Buffer) -> None:
        new = f"{self._prefix}constant{len(self._constants)}"
        value.name = self._constant_names.setdefault(content, new)
        self._constants.setdefault(value.name, buffer)
        self._reader.values[value.name] = Memory.dense(value.dims, value.dtype)

    def _spelled(self, found: Any) -> Any:
        if isinstance(found, Traced):
            symbol = f"size{id(found)}"
            self._symbols[symbol] = found
            return symbol
        if isinstance(found, dict):
            return {name: self._spelled(x) for name, x in found.items() if x is not None}
        return [self._spelled(x) for x in found] if isinstance(found, list | tuple) else found

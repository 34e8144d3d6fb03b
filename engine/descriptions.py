"""What a caller is told of a primitive, as JSON."""

from collections.abc import Mapping
from typing import Any

from primd.engine.catalog import operations
from primd.engine.engine import Creation
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.memory import Memory
from primd.engine.resolved import ResolvedSpec
from primd.engine.workbench import explain
from primd.schemas.wire import DATATYPE_OF, Array, Json, TensorType, literal


def description(spec: ResolvedSpec, creation: Creation, lines: list[str]) -> Json:
    problem = spec.problem
    alternatives = {"alternatives": problem.alternatives} if problem.alternatives else {}
    return {
        "id": problem.id,
        "kind": problem.spec.kind,
        "impl": creation.created.impl,
        "cache": "hit" if creation.hit else "miss",
        **signature(problem),
        "spec": problem.document,
        "verbose": lines,
        # These describe a spelling, and an id has only that of whoever created it.
        **({} if spec.by_id else alternatives | assumptions(problem)),
    }


def explanation(spec: ResolvedSpec, creation: Creation, lines: list[str]) -> Json:
    primitive = creation.primitive
    return description(spec, creation, lines) | {
        "spec": spec.reference or _with_literals(spec),
        "dispatch": explain.decisions(primitive),
        "flops": operations(spec.problem),
        "bytes": explain.bytes_touched(primitive.problem),
        "scratch_bytes": primitive.program.scratch_bytes,
    }


def _with_literals(spec: ResolvedSpec) -> Mapping[str, Any]:
    """The canonical spec with its literals written out, since they are not stored under ids."""
    document, literals = spec.problem.document, spec.literals
    if not literals:
        return document
    constants = {
        name: literal(literals[id].array) if id in literals else id
        for name, id in document["constants"].items()
    }
    return {**document, "constants": constants}


def assumptions(problem: Problem[Any]) -> Json:
    """What a problem string left open. Every reply to one includes this."""
    return {"assumed": list(problem.assumed)} if problem.assumed else {}


def signature(problem: Problem[Any]) -> dict[str, list[Json]]:
    return {
        "inputs": _arguments(problem, problem.free_inputs),
        "outputs": _arguments(problem, problem.outputs),
        **({"state": _arguments(problem, problem.state)} if problem.state else {}),
    }


def _arguments(problem: Problem[Any], mds: Mapping[str, Memory]) -> list[Json]:
    return [
        {
            **tensor_metadata(name, md),
            "md": md.to_json(),
            **({"broadcast": problem.broadcasts[name]} if name in problem.broadcasts else {}),
        }
        for name, md in mds.items()
    ]


def tensor_metadata(name: str, md: Memory) -> Json:
    """As KServe describes an input or an output, with -1 for a free dim."""
    shape = [n if isinstance(n, int) else -1 for n in md.wire_shape]
    return {"name": wire_name(name), "datatype": DATATYPE_OF[md.dtype.numpy], "shape": shape}


def stored_tensor(id: str, tensor: TensorType | Array) -> Json:
    return {"id": id, "datatype": DATATYPE_OF[tensor.dtype], "shape": tensor.shape}

"""The rules of a graph's `state`."""

from collections.abc import Mapping

from primd.engine.ir.dims import differ
from primd.engine.ir.problem import NEXT
from primd.engine.layout.memory import Memory
from primd.engine.layout.tags import Tag
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.ops.graph import GraphSpec


def check_state(
    spec: GraphSpec, inputs: Mapping[str, Memory], values: Mapping[str, Memory]
) -> None:
    sent = [md for name, md in spec.inputs.items() if name not in spec.state]
    told = {dim for md in sent for dim in md.names} | spec.dims.keys()
    for name, following in spec.state.items():
        if name not in spec.inputs or name in spec.constants:
            hint = suggestion(name, spec.inputs.keys() - spec.constants.keys())
            fault = f"state names {brief(name)}, which is no declared input; {hint}"
        elif following not in values:
            fault = f"there is no value {brief(following)}; {suggestion(following, values)}"
        elif NEXT + name in values:
            fault = f"{brief(NEXT + name)} names a buffer of the state; call the value otherwise"
        elif untold := [dim for dim in spec.inputs[name].names if dim not in told]:
            fault = (
                f"no input that is sent gives the size of {untold[0]} in {brief(name)}; give the "
                "state a fixed size, and keep how much of it is filled in another state"
            )
        elif not _is_same_buffer(inputs[name], values[following]):
            now, then = (md.to_json() for md in (inputs[name], values[following]))
            fault = f"{brief(name)} is {now} but {brief(following)} is {then}; make them alike"
        else:
            continue
        raise InvalidArgument(fault, field=f"state.{name}")


def _is_same_buffer(a: Memory, b: Memory) -> bool:
    have_tags = isinstance(a.layout, Tag) and isinstance(b.layout, Tag) and a.rank == b.rank
    if a.dtype != b.dtype or (have_tags and a.layout != b.layout):
        return False
    shapes = [x.shape if a.rank == b.rank else [n for n in x.shape if n != 1] for x in (a, b)]
    return len(shapes[0]) == len(shapes[1]) and not any(map(differ, *shapes))

"""The rules of a graph's `state`."""

from collections.abc import Mapping

from primd.engine.ir.dims import differ
from primd.engine.ir.problem import NEXT
from primd.engine.layout.memory import Level, Memory
from primd.engine.layout.tags import Tag
from primd.schemas.base import suggestion
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.ops.graph import GraphSpec


def check_state(
    spec: GraphSpec, inputs: Mapping[str, Memory], values: Mapping[str, Memory]
) -> None:
    sent = [md for name, md in spec.inputs.items() if name not in spec.state]
    sized = {dim for md in sent for dim in md.names} | spec.dims.keys()
    for name, next_value in spec.state.items():
        if name not in spec.inputs or name in spec.constants:
            hint = suggestion(name, spec.inputs.keys() - spec.constants.keys())
            fault = f"state names {brief(name)}, which is no declared input; {hint}"
        elif next_value not in values:
            fault = f"there is no value {brief(next_value)}; {suggestion(next_value, values)}"
        elif NEXT + name in values:
            fault = f"{brief(NEXT + name)} names a buffer of the state; call the value otherwise"
        elif unsized := [dim for dim in spec.inputs[name].names if dim not in sized]:
            fault = (
                f"no input that is sent gives the size of {unsized[0]} in {brief(name)}; give the "
                "state a fixed size, and keep how much of it is filled in another state"
            )
        elif not _is_same_buffer(inputs[name], values[next_value]):
            now, then = map(_described, (inputs[name], values[next_value]))
            fault = f"{brief(name)} is {now} but {brief(next_value)} is {then}; make them alike"
        else:
            continue
        raise InvalidArgument(fault, field=f"state.{name}")


def _is_same_buffer(a: Memory, b: Memory) -> bool:
    (dims, levels), (other_dims, other_levels) = map(_squeezed, (a, b))
    is_laid_out_otherwise = dims == other_dims and (levels, a.offset) != (other_levels, b.offset)
    if a.dtype != b.dtype or is_laid_out_otherwise:
        return False
    shapes = [x.shape if a.rank == b.rank else [n for n in x.shape if n != 1] for x in (a, b)]
    return len(shapes[0]) == len(shapes[1]) and not any(map(differ, *shapes))


def _squeezed(md: Memory) -> tuple[list[int], list[tuple[Level, ...]]]:
    """The dims other than 1, and their levels."""
    kept = [dim for dim, n in enumerate(md.parent) if n != 1]
    return [md.parent[dim] for dim in kept], [md.levels[dim] for dim in kept]


def _described(md: Memory) -> str:
    layout = f"tag {md.layout}" if isinstance(md.layout, Tag) else f"strides {list(md.layout)}"
    return f"{md.dtype} {list(md.parent)} with {layout}"

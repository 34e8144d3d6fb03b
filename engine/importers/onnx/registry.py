"""The operators that have a lowering.

A lowering is a function of the graph, and then of the node's inputs. Its keyword-only parameters
are the attributes that it obeys, and a `Literal` annotation lists the values that it takes.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from primd.engine.importers.onnx.bodies import Body
from primd.engine.importers.onnx.values import Value

# `If` gives the branch to run.
Function = Callable[..., Value | Sequence[Value] | Body]
F = TypeVar("F", bound=Function)
_LITERAL: object = Literal


class NotLowered(Exception):
    """Raised by a lowering for a form that it leaves to ONNX's function body."""


class Lowering(NamedTuple):
    function: Function
    attributes: dict[str, tuple[Any, ...]]  # the values that each may have; empty for any
    most_outputs: int | None


LOWERINGS: dict[str, Lowering] = {}


def operator(
    name: str, *, attributes: type | None = None, most_outputs: int | None = None
) -> Callable[[F], F]:
    """`attributes` is a named tuple of further ones, which the lowering takes as `**given`.

    `most_outputs` is for an operator with optional outputs that primd does not give.
    """

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        types = inspect.get_annotations(attributes) if attributes else {}
        types |= {x.name: x.annotation for x in parameters if x.kind == x.KEYWORD_ONLY}
        values = {key: get_args(x) if get_origin(x) is _LITERAL else () for key, x in types.items()}
        LOWERINGS[name] = Lowering(function, values, most_outputs)
        return function

    return register

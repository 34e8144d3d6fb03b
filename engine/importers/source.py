"""What a model is made from: something that gives a graph's steps at any sizes of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from primd.engine.ir.problem import Problem
from primd.engine.ir.sizes import Inputs
from primd.engine.layout.buffers import Buffer, Constant
from primd.engine.layout.dtypes import Array, Dims
from primd.schemas.errors import InvalidArgument, brief
from primd.schemas.ops.graph import GraphSpec


class Reading(NamedTuple):
    """A graph at one set of sizes, which may be traced."""

    problem: Problem[GraphSpec]
    constants: Mapping[str, Buffer]  # by the name of their value


# Runs a part of a graph, with one output, on the inputs of the call.
Evaluate = Callable[[Reading], Array]


class NeedsValues(InvalidArgument):
    """The values of an input decide a shape, and there is no call to take them from."""


def needs_values(name: str) -> NeedsValues:
    return NeedsValues(f"the values of {brief(name)} decide a shape; send them in a call")


class Source(Protocol):
    @property
    def problem(self) -> Problem[GraphSpec]:
        """As declared, with named dims."""

    @property
    def size_names(self) -> Sequence[str]:
        """The name of each free dim. A name may repeat."""

    @property
    def trial_sizes(self) -> Sequence[Dims]:
        """Sizes to plan at before any call, which packs the weights and traces the graph."""

    def sizes(self, inputs: Inputs) -> Dims:
        """The size of each free dim in a call. Refuses inputs that do not suit."""

    def forgives(self, refusal: InvalidArgument) -> bool:
        """Whether calls may still succeed after this refusal of the trial sizes."""

    def read(self, sizes: Sequence[int], evaluate: Evaluate) -> Reading: ...

    def constant(self, name: str) -> Constant:
        """Loads a constant that a reading left deferred."""

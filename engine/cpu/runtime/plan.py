"""Plans: kernel launches over buffers that get their addresses only when a call runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

from primd.engine.cpu.jit.kernel import Kernel
from primd.engine.ir.plan_lines import PlanLines
from primd.engine.layout.buffers import Buffer, Scratch
from primd.schemas.errors import Refusal


class Launch(NamedTuple):
    """One kernel over one loop nest, encoded for the driver except for its buffers."""

    kernel: Kernel  # keeps the code loaded
    words: bytes  # an `abi.LaunchHeader`, and what follows it up to the bindings
    # Launches share this tuple where they can: a full garbage collection visits each one.
    buffers: tuple[Buffer, ...]
    thread_bytes: int  # of scratch, for each thread that runs it
    nanoseconds: float  # an estimate, on one core


_new_launch = partial(tuple.__new__, Launch)  # which runs no Python code


@dataclass(frozen=True)
class Check:
    """A kernel that meets a bad value writes it to `slot`. The call raises `explain(value)`."""

    slot: Scratch
    explain: Callable[[int], Refusal]


@dataclass
class Plan:
    impl: str = ""
    launches: list[Launch] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    nbytes: int = 0  # as its budget counted them
    lines: PlanLines = field(init=False, repr=False)  # which the planner adds last

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(chain.from_iterable([x.buffers for x in self.launches])))

    def launches_on(self, replacement: Callable[[Buffer], Buffer]) -> list[Launch]:
        """The launches, with each buffer replaced."""
        new: dict[int, tuple[Buffer, ...]] = {}
        launches = []
        for kernel, words, buffers, thread_bytes, nanoseconds in self.launches:
            if (own := new.get(id(buffers))) is None:
                own = new[id(buffers)] = tuple(map(replacement, buffers))
            launches.append(_new_launch((kernel, words, own, thread_bytes, nanoseconds)))
        return launches

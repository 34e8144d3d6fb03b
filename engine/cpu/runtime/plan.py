"""Plans: kernel launches over buffers that get their addresses only when a call runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from primd.engine.cpu.jit.kernel import Kernel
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


class Section(NamedTuple):
    """The launches that a nested primitive contributed, for its verbose line."""

    line: str
    start: int
    stop: int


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
    line: str = ""  # the body of its verbose lines; empty if only its sections are logged
    sections: list[Section] = field(default_factory=list)
    created: list[str] = field(default_factory=list)  # the `create` lines of nested primitives
    dispatch: list[str] = field(default_factory=list)  # the `create:dispatch` lines

    def buffers(self) -> list[Buffer]:
        return list({buffer: None for launch in self.launches for buffer in launch.buffers})

    def launches_on(self, replacement: Callable[[Buffer], Buffer]) -> list[Launch]:
        """The launches, with each buffer replaced."""
        new: dict[int, tuple[Buffer, ...]] = {}
        launches = []
        for kernel, words, buffers, thread_bytes, nanoseconds in self.launches:
            if (own := new.get(id(buffers))) is None:
                own = new[id(buffers)] = tuple(map(replacement, buffers))
            launches.append(Launch(kernel, words, own, thread_bytes, nanoseconds))
        return launches

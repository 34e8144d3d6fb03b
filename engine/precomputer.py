"""Computes the constants that plans derive from others, within the limits on memory."""

import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from primd.engine.cache import Cache
from primd.engine.cancellation import checkpoint
from primd.engine.cpu.runtime.plan import Plan
from primd.engine.cpu.runtime.pool import Pool
from primd.engine.cpu.runtime.precomputed import Precomputation, Precomputed
from primd.engine.cpu.runtime.program import Program
from primd.engine.layout.buffers import Buffer, Constant, Deferred
from primd.engine.layout.dtypes import aligned_empty
from primd.engine.limits import Limits

Load = Callable[[str], Constant]  # a deferred constant, by its name
_REMEMBERED_MAGNITUDES = 4096


class Precomputer:
    """It keeps no result: one belongs to the plans that read it, and is shared among them."""

    def __init__(self, pool: Pool, limits: Limits) -> None:
        self._pool, self._limits = pool, limits
        self._alive: weakref.WeakValueDictionary[str, Constant] = weakref.WeakValueDictionary()
        self._magnitudes: Cache[int] = Cache(_REMEMBERED_MAGNITUDES)

    def largest_byte(self, buffer: Constant | Deferred, load: Load) -> int:
        """The largest magnitude among its bytes, read as s8."""

        def scan() -> int:
            constant = _loaded([buffer], load)[buffer]
            values = constant.array.reshape(-1).view(np.int8)
            largest = max(-int(values.min(initial=0)), int(values.max(initial=0)))
            constant.release_pages()
            return largest

        return self._magnitudes.get_or_build(buffer.key, scan)[0] if buffer.key else scan()

    def evaluate(self, buffers: Collection[Buffer], load: Load) -> dict[Buffer, Constant]:
        """Each of these constants, ready to read. If they would not fit, nothing is computed."""
        ready = _loaded(buffers, load)
        wanted = {x.key: x for x in buffers if isinstance(x, Precomputed)}
        held = sum(x.array.nbytes for x in set(ready.values()) if not x.is_mapped)
        held += sum(x.result.nbytes for x in wanted.values())
        self._limits.check("max_packed_bytes", held, "bytes of packed weights and other constants")
        found: dict[str, Constant] = {}
        order = self._missing(wanted.values(), found)
        last_reads = _last_reads(order, wanted)
        self._limits.check("max_scratch_bytes", _peak(order, last_reads), "bytes to fold constants")
        for computation, finished in zip(order, last_reads, strict=True):
            self._run(computation, found, load)
            for buffer in finished:
                del found[buffer.key]
        return {x: ready.get(x) or found[x.key] for x in buffers}

    def _missing(
        self, wanted: Iterable[Precomputed], found: dict[str, Constant]
    ) -> list[Precomputation]:
        """What must run, each after those that it reads. `found` gains what is alive already."""
        order: dict[str, Precomputation] = {}
        stack = [(buffer, False) for buffer in reversed(list(wanted))]  # chains can be long
        while stack:
            buffer, has_sources = stack.pop()
            computation = buffer.computation
            if computation.key in order:
                continue
            if has_sources:
                order[computation.key] = computation
            elif constant := self._alive.get(buffer.key):
                found[buffer.key] = constant
            else:
                stack += [(buffer, True), *((x, False) for x in computation.dependencies[::-1])]
        return list(order.values())

    def _run(self, computation: Precomputation, found: dict[str, Constant], load: Load) -> None:
        plan, outputs = computation.plan, computation.outputs()
        checkpoint(sum(launch.nanoseconds for launch in plan.launches) / 1e9)
        sources = _loaded(plan.buffers(), load)
        actual = sources | {x: found[x.key] for x in computation.dependencies}
        for output in outputs:
            md = computation.results[output.result]
            array = aligned_empty(md.wire_shape, md.dtype.numpy)
            if md.has_gaps:
                array.fill(0)
            actual[output.result] = Constant(array, output.key)
        linked = Plan(launches=plan.launches_on(lambda x: actual.get(x, x)), checks=plan.checks)
        program = Program(linked, [], self._pool)
        self._limits.check("max_scratch_bytes", program.scratch_bytes, "bytes of scratch")
        program.run([])
        for output in outputs:
            found[output.key] = self._alive.setdefault(output.key, actual[output.result])
        for source in sources.values():
            source.release_pages()


def _loaded(buffers: Iterable[Buffer], load: Load) -> dict[Buffer, Constant]:
    return {
        x: x if isinstance(x, Constant) else load(x.name)
        for x in buffers
        if isinstance(x, Constant | Deferred)
    }


def _last_reads(
    order: list[Precomputation], kept: Mapping[str, Precomputed]
) -> list[list[Precomputed]]:
    """For each computation, the intermediate results that can be freed once it has run."""
    last = {
        buffer.key: (position, buffer)
        for position, computation in enumerate(order)
        for buffer in (*computation.dependencies, *computation.outputs())
        if buffer.key not in kept
    }
    finished: list[list[Precomputed]] = [[] for _ in order]
    for position, buffer in last.values():
        finished[position].append(buffer)
    return finished


def _peak(order: list[Precomputation], last_reads: list[list[Precomputed]]) -> int:
    """The most bytes that new intermediate results take at once."""
    intermediate = {buffer.key for finished in last_reads for buffer in finished}
    live, total, peak = Counter[str](), 0, 0
    for computation, finished in zip(order, last_reads, strict=True):
        for output in computation.outputs():
            if output.key in intermediate:
                live[output.key] = output.result.nbytes
                total += output.result.nbytes
        peak = max(peak, total)
        total -= sum(live[buffer.key] for buffer in finished)
    return peak

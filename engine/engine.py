"""The engine: from a spec to a cached primitive."""

import itertools
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from primd.engine.cache import Cache
from primd.engine.cancellation import checkpoint
from primd.engine.catalog import KINDS, describe, operations
from primd.engine.cpu.jit.isa import Isa, best_isa
from primd.engine.cpu.jit.kernel import Kernel
from primd.engine.cpu.microkernels.registry import entry_points, microkernel_for
from primd.engine.cpu.runtime.budget import PlanBudget
from primd.engine.cpu.runtime.cpus import usable_cpus
from primd.engine.cpu.runtime.driver_cache import load_driver
from primd.engine.cpu.runtime.launch import Machine
from primd.engine.cpu.runtime.plan import Launch, Plan
from primd.engine.cpu.runtime.pool import pool_of
from primd.engine.cpu.runtime.program import Program
from primd.engine.ir import verbose
from primd.engine.ir.payloads import check_payload
from primd.engine.ir.problem import Problem, wire_name
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import aligned_empty
from primd.engine.layout.memory import Memory
from primd.engine.limits import DEFAULT_LIMITS, Limits
from primd.engine.ops.builder import Builder
from primd.engine.ops.kind import Declined
from primd.engine.primitive import Primitive
from primd.schemas.errors import Unsupported


@dataclass(frozen=True)
class Creation:
    primitive: Primitive
    hit: bool
    lines: list[str]  # those of nested primitives come first


class Engine:
    def __init__(
        self,
        isa: Isa | None = None,
        threads: int | None = None,
        *,
        capacity: int = 1024,
        max_packed_bytes: int = 4 << 30,
        limits: Limits = DEFAULT_LIMITS,
        cache_dir: Path | None = None,
        flush_subnormals: bool = False,
    ) -> None:
        self.machine = Machine(isa or best_isa(), threads or usable_cpus(), PlanBudget(limits))
        self.limits = limits
        self.cache: Cache[Primitive] = Cache(capacity, max_packed_bytes, lambda p: p.holdings)
        self._precomputed: weakref.WeakValueDictionary[str, Constant] = (
            weakref.WeakValueDictionary()
        )
        self._warm: list[Primitive] = []
        load_driver(cache_dir)
        self.pool = pool_of(self.machine.threads, flush_subnormals)
        entry_points(microkernel_for(self.machine.isa), self.machine.isa)

    def close(self) -> None:
        """Frees what is cached, and stops the workers unless another engine shares them.

        Calls that are still running finish, on their own threads.
        """
        self.cache.discard_if(lambda _: True)
        self._warm.clear()
        self.pool.release()

    def warm(self) -> None:
        """Compiles the kernels that pack f32 weights of any width, so no new shape waits."""
        panel = microkernel_for(self.machine.isa).nr
        for tag, columns in itertools.product(("ab", "ba"), range(panel, 2 * panel)):
            weights = {"dims": [panel, columns], "tag": tag}
            problem = describe({"kind": "matmul", "src": [panel, panel], "weights": weights})
            self._warm.append(self.build(problem, {}, []))

    def cached(self, key: str) -> Creation | None:
        """A cache hit, if there is one. This never compiles, and never waits."""
        start = time.perf_counter()
        primitive = self.cache.get(key)
        return Creation(primitive, True, _created(primitive, "hit", start)) if primitive else None

    def create(self, problem: Problem[Any], constants: Mapping[str, Constant] = {}) -> Creation:
        """`constants` has the tensor for each argument that the spec binds."""
        start = time.perf_counter()
        lines: list[str] = []
        self.check(problem)
        primitive, hit = self.cache.get_or_build(
            problem.id, lambda: self.build(problem, constants, lines)
        )
        return Creation(
            primitive, hit, lines + _created(primitive, "hit" if hit else "miss", start)
        )

    def check(self, problem: Problem[Any]) -> None:
        limits, outputs = self.limits, problem.outputs
        limits.check("max_arguments", len(problem.free_inputs) + len(outputs), "arguments")
        size = sum(md.nbytes for md in outputs.values())
        limits.check("max_output_bytes", size, "bytes of output", next(iter(outputs), None))
        limits.check("max_work", operations(problem), "operations")

    def build(
        self,
        problem: Problem[Any],
        constants: Mapping[str, Constant],
        lines: list[str],
        strategies: Mapping[str, Callable[[Builder[Any]], None]] | None = None,
    ) -> Primitive:
        """A new primitive, outside the cache. `lines` gets those of nested creations."""
        kind, isa = KINDS[problem.spec.kind], self.machine.isa.name
        summary = kind.summarize(problem)
        _check_constants(problem, constants)
        build = Builder(self, problem, constants)
        for name in problem.outputs:
            build.zero_padding(build[name])
        notes: list[tuple[str, str]] = []
        for name, strategy in (strategies or kind.strategies).items():
            build.plan.impl = f"{name}:{isa}"
            try:
                if any(md.count for md in problem.outputs.values()):
                    strategy(build)
                break
            except Declined as reason:
                notes.append((build.plan.impl, str(reason)))
        else:
            reasons = "; ".join(f"{impl}: {reason}" for impl, reason in notes)
            raise Unsupported(f"no implementation takes this problem ({reasons})")
        plan = build.plan
        plan.nbytes = build.machine.budget.spent
        kernels = {x.kernel.name: None for x in plan.launches if isinstance(x.kernel, Kernel)}
        notes += [(plan.impl, note) for note in build.notes]
        notes.append((plan.impl, f"chosen: runs {' '.join(kernels) or 'no kernel'}"))
        plan.dispatch += [
            verbose.dispatch(problem.spec.kind, verbose.body(problem, impl, summary), reason)
            for impl, reason in notes
        ]
        line = verbose.body(problem, plan.impl, summary) if summary.has_line else ""
        if line:  # its time includes that of its sections
            plan.sections = [replace(s, line=verbose.nested(s.line)) for s in plan.sections]
        primitive = Primitive(problem, plan, line, self.pool)
        self.limits.check("max_scratch_bytes", primitive.program.scratch_bytes, "bytes of scratch")
        lines += build.created
        return primitive

    def nested(
        self, document: Mapping[str, Any], constants: Mapping[str, Constant], lines: list[str]
    ) -> Primitive:
        creation = self.create(describe(document, {}, self.limits), constants)
        lines += creation.lines
        return creation.primitive

    def evaluated(
        self, document: Mapping[str, Any], constants: Mapping[str, Constant]
    ) -> dict[str, Constant]:
        """The outputs of a primitive whose inputs are all bound."""
        keys = {name: constant.key for name, constant in constants.items()}
        problem = describe({**document, "constants": keys}, {}, self.limits)
        names = {name: f"{problem.id}:{name}" for name in problem.outputs}
        known = {name: x for name, key in names.items() if (x := self._precomputed.get(key))}
        if len(known) == len(names):
            return known
        self.check(problem)
        primitive = self.build(problem, constants, [])
        checkpoint(primitive.nanoseconds / 1e9)
        outputs = primitive.execute({}).outputs
        return {
            n: self._precomputed.setdefault(names[n], Constant(x, names[n]))
            for n, x in outputs.items()
        }

    def precomputed(self, key: str, md: Memory, launches: list[Launch]) -> Constant:
        """What `launches` write into the argument "dst", shared while any primitive holds it."""
        constant = self._precomputed.get(key)
        if constant is None:
            self.limits.check("max_scratch_bytes", md.nbytes, "bytes of packed constants")
            checkpoint(sum(launch.nanoseconds for launch in launches) / 1e9)
            array = aligned_empty(md.shape, md.dtype.numpy)
            Program(Plan(launches=launches), ["dst"], self.pool).run([array])
            constant = self._precomputed.setdefault(key, Constant(array, key))
            for source in {buffer for launch in launches for buffer in launch.buffers}:
                if isinstance(source, Constant):
                    source.release_pages()
        return constant


def _check_constants(problem: Problem[Any], constants: Mapping[str, Constant]) -> None:
    """Only their extents: a graph may reshape one. Shapes are checked where a user binds them."""
    for name, md in problem.inputs.items():
        if name not in problem.free_inputs:
            array = constants[wire_name(name)].array
            check_payload(f"constants.{wire_name(name)}", md, array.dtype, (array.size,))
            assert array.flags.c_contiguous and array.dtype == md.dtype.numpy


def _created(primitive: Primitive, outcome: str, start: float) -> list[str]:
    milliseconds = 1e3 * (time.perf_counter() - start)
    line = primitive.line
    return [verbose.timed(f"create:cache_{outcome}", line, milliseconds)] if line else []

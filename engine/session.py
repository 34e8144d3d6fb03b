"""An engine and its stores, as every transport uses them. Any thread may call any method.

A call resolves its spec (`resolver`), prepares a primitive, and executes it. A method named
`find...` never compiles, reads a file or waits, so an event loop may call it. When it gives None,
the method after it does the work, and stops at the calling thread's `Cancellation`.
"""

import math
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from primd.engine import batching, descriptions, jobs
from primd.engine.cpu.jit.isa import named_isa
from primd.engine.cpu.jit.kernel import loaded_kernels
from primd.engine.engine import Creation, Engine
from primd.engine.ir import verbose
from primd.engine.ir.payloads import check_mask, check_payload, converted, expected_inputs
from primd.engine.ir.sizes import Inputs, needs_sizes, sizes_of
from primd.engine.layout.buffers import Constant
from primd.engine.layout.dtypes import Array, DType
from primd.engine.primitive import Execution, State
from primd.engine.repository import Repository
from primd.engine.resolved import ModelVersion, ResolvedSpec
from primd.engine.resolver import Resolver
from primd.engine.sequences import Key, Request, Sequences
from primd.engine.stores import Models, Stores, Tensors
from primd.engine.verbosity import Verbosity
from primd.engine.workbench import explain
from primd.schemas.base import validated
from primd.schemas.errors import Damaged, InvalidArgument, NotFound, OverLimit, Refusal, Unsupported
from primd.schemas.replies import ExplainRequest, Measurement
from primd.schemas.sequences import SequenceCall
from primd.schemas.wire import Json

_RECENT_INPUTS = 32  # stored tensors that stay mapped after a call


class Session:
    def __init__(
        self,
        engine: Engine,
        stores: Stores,
        *,
        version: str,
        limits: Mapping[str, float],
        logged: Verbosity,
    ) -> None:
        """`limits` has the `max_...` settings. The `logged` lines go to standard output."""
        self.engine, self.resolver = engine, Resolver(engine, stores)
        self.repository = Repository(engine, self.resolver, stores.models)
        idle_seconds = limits.get("max_sequence_idle_seconds", math.inf)
        self.sequences = Sequences(
            engine.limits.max_state_bytes, idle_seconds, self.repository.exists
        )
        self._tensors, self._specs, self._models = stores
        self._version, self._limits = version, limits
        self._logged = logged if any(logged) else None
        self._recent_inputs: deque[Constant] = deque(maxlen=_RECENT_INPUTS)

    def find_primitive(self, spec: ResolvedSpec, inputs: Inputs | None = None) -> Creation | None:
        """The cached primitive that runs `spec` on such `inputs`. Without any, as declared."""
        # Executing by id is no creation, so a hit has no line.
        creation = self.engine.find(spec.problem, inputs, lines=not spec.by_id or inputs is None)
        if creation and creation.created.mapped:
            # Asking a store for what it lacks is slow, so the likelier one comes first.
            stores = (self._models, self._tensors)[:: 1 if spec.model else -1]
            if stale := {x for x in creation.created.mapped if not _is_unchanged(x, stores)}:
                self.engine.discard_readers(stale)
                return None
        return creation

    def prepare(self, spec: ResolvedSpec, inputs: Inputs | None = None) -> Creation:
        """For an ONNX model `inputs` are arrays, as their values may decide a shape."""
        return self.resolver.create(spec, inputs)

    def check_inputs(self, creation: Creation, inputs: Inputs) -> None:
        """What `execute` would refuse, as far as dtypes and shapes show it."""
        for name, md in expected_inputs(creation.primitive.problem, inputs).items():
            check_payload(name, md, inputs[name].dtype, inputs[name].shape)

    def execute(
        self,
        spec: ResolvedSpec,
        creation: Creation,
        inputs: Mapping[str, Array],
        wanted: Verbosity,
        sequence: SequenceCall | None = None,
        stored: Mapping[str, str] = {},
    ) -> Execution:
        """Its `lines` are the `wanted` ones, of the creation too. `stored` has inputs' ids."""
        if sequence is None and not spec.problem.state:
            return self._execute(spec, creation, inputs, wanted, None)
        check_sequence(spec, sequence)
        assert sequence
        version = spec.model.version if spec.model else None
        request = Request(sequence_key(spec, sequence.id), sequence, version, {**inputs, **stored})
        execute = partial(self._execute, spec, creation, inputs, wanted)
        return self.sequences.run(request, creation.primitive, execute)

    def execute_together(
        self, spec: ResolvedSpec, calls: Sequence[batching.Call]
    ) -> list[Execution]:
        """Calls of equal `batching.likeness`. A refusal does not say which of them is at fault."""
        assert spec.model
        inputs = batching.joined([call.inputs for call in calls])
        creation = self.find_primitive(spec, inputs) or self.prepare(spec, inputs)
        wanted = [call.wanted for call in calls]
        whole, lines = self._execute_model(spec.model, creation, inputs, wanted, None)
        parts = batching.parted(whole.outputs, [call.output_shapes for call in calls])
        return [
            Execution(outputs, whole.milliseconds, own, len(calls))
            for outputs, own in zip(parts, lines, strict=True)
        ]

    def _execute(
        self,
        spec: ResolvedSpec,
        creation: Creation,
        inputs: Mapping[str, Array],
        wanted: Verbosity,
        state: State | None,
    ) -> Execution:
        if "mask" in inputs:
            check_mask(spec.problem, inputs)
        if spec.model:
            execution, (lines,) = self._execute_model(spec.model, creation, inputs, [wanted], state)
            execution.lines, execution.batch_size = lines, min(spec.max_batch, 1)
            return execution
        timed = wanted.execute or (self._logged is not None and self._logged.execute)
        execution = creation.primitive.execute(inputs, state, lines=timed)
        # Executing by id is no creation, unless the primitive had to be compiled again.
        created = [] if spec.by_id and creation.hit else creation.lines
        execution.lines = self._report(wanted, creation, created, execution.lines)
        return execution

    def _execute_model(
        self,
        model: ModelVersion,
        creation: Creation,
        inputs: Mapping[str, Array],
        wanted: Sequence[Verbosity],
        state: State | None,
    ) -> tuple[Execution, list[list[str]]]:
        """With the lines for each level that is `wanted`."""
        primitive, logged = creation.primitive, self._logged or Verbosity()
        timed = any(x.execute and x.dispatch for x in (*wanted, logged))
        execution = primitive.execute(inputs, state, lines=timed)
        body = verbose.model_body(*model, primitive.impl, primitive.model_shape)
        whole = [verbose.timed("exec", body, execution.milliseconds)]

        def selected(level: Verbosity, *, with_dispatch: bool) -> list[str]:
            if level.execute and not level.dispatch:
                return whole
            created = creation.lines if level.create and not creation.hit else []
            dispatch = creation.dispatch if level.dispatch and with_dispatch else []
            steps = list(map(verbose.nested_line, execution.lines))
            return level.select(created, dispatch, steps + whole)

        if self._logged:
            _log(selected(logged, with_dispatch=not creation.hit))
        return execution, [selected(level, with_dispatch=True) for level in wanted]

    def describe(self, spec: ResolvedSpec, creation: Creation, wanted: Verbosity) -> Json:
        lines = self._report(wanted, creation, creation.lines, [])
        return descriptions.description(spec, creation, lines)

    def prepare_for(self, spec: ResolvedSpec, isa: str) -> Creation:
        """As a CPU with that ISA would, outside the cache."""
        engine = self.engine.emulating(named_isa(isa))
        if spec.problem.dim_names:
            raise needs_sizes(spec.problem)
        engine.check(spec.problem)
        return Creation(engine.build(spec.problem, self.resolver.constants(spec)), False, [])

    def explain(
        self, spec: ResolvedSpec, creation: Creation, wanted: Verbosity, request: ExplainRequest
    ) -> Json:
        lines = self._report(wanted, creation, creation.lines, [])
        report = descriptions.explanation(spec, creation, lines)
        if request.sweep_masks:
            report["mask_sweep"] = explain.mask_sweep(spec.problem, report["spec"])
        return report

    def assembly(self, creation: Creation, isa: str | None) -> dict[str, str]:
        return explain.listings(creation.primitive, named_isa(isa) if isa else None)

    def read_measurement(self, document: object) -> Measurement:
        request, limit = validated(Measurement, document), self._limits["max_benchmark_ms"]
        if request.max_ms > limit:
            raise OverLimit(
                f"max_ms is {request.max_ms:g}, over the limit of {limit:g}; "
                "ask for less, or raise PRIMD_MAX_BENCHMARK_MS",
                field="max_ms",
            )
        return request

    def benchmark(self, spec: ResolvedSpec, request: Measurement) -> jobs.Benchmark:
        return jobs.Benchmark(self.engine, self.resolver, spec, request)

    def compare(self, spec: ResolvedSpec, request: Measurement) -> jobs.Benchmark:
        if request.by_step:
            raise InvalidArgument("by_step is for a benchmark; remove it", field="by_step")
        return jobs.Comparison(self.engine, self.resolver, spec, request)

    def verify(self, spec: ResolvedSpec, inputs: Inputs) -> jobs.Verification:
        if spec.model and not spec.reference:
            spec = self.resolver.versions.with_dims(spec, {}, inputs)
        if spec.problem.dim_names:
            sizes = sizes_of(spec.problem, inputs)
            spec = replace(spec, problem=self.engine.sized(spec.problem, sizes))
        return jobs.Verification(self.engine, self.resolver, spec)

    def store_primitive(self, spec: ResolvedSpec) -> None:
        self._specs.put(spec.problem.document, {id: x.array for id, x in spec.literals.items()})

    def list_primitives(self, limit: int, after: str) -> Json:
        def summary(id: str) -> Json:
            document = self._specs.get(id)
            return {"id": id, "kind": document["kind"], "spec": document}

        return _page(self._specs.ids(), limit, after, summary)

    def delete_primitive(self, id: str) -> None:
        """Calls that are running finish."""
        self._specs.delete(id)
        self.engine.cache.discard(id)
        self.sequences.end_all(id)

    def list_models(self, limit: int, after: str) -> Json:
        return _page(self._models.names(), limit, after, self.repository.describe, key="name")

    def delete_model(self, name: str, version: str | None) -> None:
        """Calls that are running finish."""
        self._models.delete(name, version)
        self.sequences.end_all(name, version)
        self.release_deleted()

    def upload(
        self, arrays: Mapping[str, Array], references: Sequence[str] = (), keep_dtypes: bool = False
    ) -> Json:
        """`references` names what the caller sent by id, and so cannot upload."""
        if references or not arrays:
            raise InvalidArgument(
                "an upload needs tensors with data of their own; add some", field="inputs"
            )
        if not keep_dtypes:
            arrays = {name: converted(name, x, DType.of(x.dtype)) for name, x in arrays.items()}
        ids = self._tensors.put(arrays)
        return {"tensors": {n: descriptions.stored_tensor(ids[n], x) for n, x in arrays.items()}}

    def list_tensors(self, limit: int, after: str) -> Json:
        def summary(id: str) -> Json:
            return descriptions.stored_tensor(id, self._tensors.type_of(id))

        return _page(self._tensors.ids(), limit, after, summary)

    def tensor(self, id: str) -> Array:
        return self._tensors.load(id).array

    def find_input(self, name: str, id: str) -> Constant | None:
        """The stored tensor that a call passes as its input `name`."""
        try:
            return self._tensors.opened(id)
        except Refusal as refusal:
            raise refusal.within(name) from None

    def load_input(self, name: str, id: str) -> Constant:
        try:
            constant = self._tensors.load(id)
        except Refusal as refusal:
            raise refusal.within(name) from None
        self._recent_inputs.append(constant)
        return constant

    def delete_tensor(self, id: str) -> None:
        self._specs.delete_tensor(id)
        self._forget_inputs(lambda constant: constant.key == id)
        self.engine.cache.discard_if(lambda x: id in x.problem.spec.constants.values())
        self.release_deleted()

    def release_deleted(self) -> None:
        """Frees idle sequences, and unmaps tensors that any server has deleted."""
        self.sequences.expire()
        self.sequences.end_orphans()
        self.resolver.versions.release_deleted()
        if deleted := self._tensors.deleted_while_mapped() | self._models.deleted_while_mapped():
            self._forget_inputs(deleted.__contains__)
            self.engine.discard_readers(deleted)

    def info(self) -> Json:
        machine, cache = self.engine.machine, self.engine.cache
        counters = ("capacity", "hits", "misses", "evictions", "bytes")
        return {
            "version": self._version,
            "isa": machine.isa.name,
            "threads": machine.threads,
            "limits": dict(self._limits),
            "cache": {
                "size": len(cache),
                **{name: getattr(cache, name) for name in counters},
                "kernels": loaded_kernels(),
            },
            "sequences": {"count": len(self.sequences), "bytes": self.sequences.bytes},
        }

    def close(self) -> None:
        """Frees what is cached. Calls that are running finish."""
        self._recent_inputs.clear()
        self.sequences.end_all()
        self.resolver.clear()
        self.engine.close()

    def _report(
        self, wanted: Verbosity, creation: Creation, created: list[str], executed: list[str]
    ) -> list[str]:
        if logged := self._logged:
            is_new = logged.dispatch and not creation.hit
            _log(logged.select(created, creation.dispatch if is_new else [], executed))
        return wanted.select(created, creation.dispatch if wanted.dispatch else [], executed)

    def _forget_inputs(self, unwanted: Callable[[Constant], bool]) -> None:
        kept = [x for x in self._recent_inputs.copy() if not unwanted(x)]
        self._recent_inputs = deque(kept, _RECENT_INPUTS)


def _is_unchanged(mapped: Constant, stores: Sequence[Models | Tensors]) -> bool:
    for store in stores:
        with suppress(NotFound):
            if store.opened(mapped.key) is mapped:
                return True
    return False


def sequence_key(spec: ResolvedSpec, id: str) -> Key:
    return Key(spec.model.name if spec.model else spec.problem.id, id)


def check_sequence(spec: ResolvedSpec, sequence: SequenceCall | None) -> None:
    field = "parameters.sequence_id"
    if sequence and not spec.problem.state:
        raise Unsupported(
            "sequence_id is not supported here, as this keeps no state; leave it out", field=field
        )
    if spec.problem.state and not sequence:
        raise InvalidArgument(
            "this graph keeps state, so a call needs parameters.sequence_id, and the first also "
            "sequence_start; in Python, use `with model.sequence() as s`",
            field=field,
        )


def _log(lines: list[str]) -> None:
    sys.stdout.write("".join(f"{line}\n" for line in lines))
    sys.stdout.flush()


def _page(
    every_id: list[str], limit: int, after: str, summary: Callable[[str], Json], key: str = "id"
) -> Json:
    ids = [id for id in every_id if id > after]
    items = []
    for id in ids[:limit]:
        try:
            items.append(summary(id))
        except Damaged as damage:
            items.append({key: id, "error": damage.message})
        except NotFound:  # deleted meanwhile
            continue
    return {"items": items, "next": ids[limit - 1] if len(ids) > limit else None}

"""Each call as steps of a session in this process. Importing this loads Numba."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from primd._calls import Call, Reply
from primd._results import StoredTensor
from primd.engine import jobs
from primd.engine.cancellation import checkpoint
from primd.engine.descriptions import assumptions
from primd.engine.engine import Creation
from primd.engine.ir.sizes import Inputs
from primd.engine.literals import read_shape
from primd.engine.repository import OnnxUpload, SpecUpload
from primd.engine.resolved import ResolvedSpec
from primd.engine.resolver import NO_INPUTS, spec_text
from primd.engine.sequences import Key
from primd.engine.verbosity import Verbosity
from primd.engine.workbench.logs import LogAnalysis
from primd.schemas.base import validated
from primd.schemas.errors import InvalidArgument
from primd.schemas.json_values import dumps
from primd.schemas.replies import ExplainRequest, Measurement
from primd.schemas.wire import Array, Json
from primd.service.formats import json_text, uploads
from primd.service.settings import Settings
from primd.service.stores.memory import open_memory

_QUICK_NS = 150_000  # shorter work needs no deadline, and no other thread
_NS_PER_BYTE = 0.5  # of an input, should it need converting
_LOG_STEP = 1 << 18


@dataclass(slots=True)
class Work:
    run: Callable[[], Reply]
    nanoseconds: float = math.inf  # an estimate, if there is one


class Operations:
    def __init__(self, settings: Settings, verbose: str) -> None:
        on_disk = "data_dir" in settings.model_fields_set
        self._session = settings.session(
            settings.stores() if on_disk else open_memory(settings.max_store_bytes)
        )
        self._resolver, self._settings, self._verbose = self._session.resolver, settings, verbose
        self._max_bytes, self._max_tensors = settings.max_body_bytes, settings.max_arguments

    def close(self) -> None:
        self._session.close()

    def start(self, call: Call) -> Reply | Work:
        """The reply, if that is quick. Otherwise the work that remains."""
        text, tensors = call.text, call.tensors
        if call.operation not in ("execute_stored", "execute", "execute_model"):
            return Work(partial(self._document, call))
        inputs, size = {}, 0
        for name, tensor in tensors.items():
            if not isinstance(tensor, StoredTensor):
                inputs[name] = tensor
                size += tensor.nbytes
            elif constant := self._session.find_input(name, tensor.id):
                inputs[name] = constant.array
        spec = None
        if len(inputs) == len(tensors) <= self._max_tensors and size <= self._max_bytes:
            spec = self._resolver.find(text, inputs) if text else self._find_named(call)
        creation = self._session.find_primitive(spec, inputs) if spec else None
        if spec is None or creation is None:
            return Work(partial(self._create_and_execute, call))
        nanoseconds = creation.primitive.nanoseconds + _NS_PER_BYTE * size
        if nanoseconds > _QUICK_NS or call.sequence:  # which may have to wait for its turn
            return Work(partial(self._execute, call, spec, creation, inputs), nanoseconds)
        return self._execute(call, spec, creation, inputs)

    def _find_named(self, call: Call) -> ResolvedSpec | None:
        if call.operation == "execute_model":
            return self._resolver.versions.find(call.id, self._version(call))
        return self._resolver.find_stored(call.id)

    def _version(self, call: Call) -> str | None:
        if call.version or not call.sequence:
            return call.version
        return self._session.sequences.version_of(Key(call.id, call.sequence.id), call.sequence)

    def _execute(
        self, call: Call, spec: ResolvedSpec, creation: Creation, inputs: dict[str, Array]
    ) -> Reply:
        verbosity = Verbosity.parse(self._verbose)
        tensors = call.tensors.items() if call.sequence else ()
        stored = {name: x.id for name, x in tensors if isinstance(x, StoredTensor)}
        try:
            execution = self._session.execute(
                spec, creation, inputs, verbosity, call.sequence, stored
            )
        except InvalidArgument:
            self._session.check_inputs(creation, inputs)  # so that the error is the server's
            raise
        document = {"verbose": execution.lines}
        if spec.problem.assumed and not spec.by_id:
            document |= assumptions(spec.problem)
        return document, execution.outputs

    def _create_and_execute(self, call: Call) -> Reply:
        if call.text:
            inputs = self._inputs(call)
            spec = self._resolve(call.text, inputs)
        elif call.operation == "execute_model":
            spec = self._resolver.versions.load(call.id, self._version(call))
            inputs = self._inputs(call)
        else:
            spec, inputs = self._stored(call.id), self._inputs(call)
        return self._execute(call, spec, self._prepare(spec, inputs), inputs)

    def _document(self, call: Call) -> Reply:
        """Through JSON, so that it shares nothing with the session."""
        return json.loads(dumps(self._perform(call))), {}

    def _perform(self, call: Call) -> Json:
        session = self._session
        match call.operation:
            case "create":
                verbosity, spec = Verbosity.parse(self._verbose), self._resolve(call.text)
                creation = self._prepare(spec)
                session.store_primitive(spec)
                return session.describe(spec, creation, verbosity)
            case "describe":
                verbosity, spec = Verbosity.parse(self._verbose), self._stored(call.id)
                return session.describe(spec, self._prepare(spec), verbosity)
            case "delete":
                session.delete_primitive(call.id)
            case "upload":
                return self._upload(call)
            case "delete_tensor":
                session.delete_tensor(call.id)
            case "benchmark":
                return self._measure(call, session.benchmark)
            case "compare":
                return self._measure(call, session.compare)
            case "verify":
                tensors = self._inputs(call)
                inputs = jobs.without_results(tensors)
                return session.verify(self._resolve(call.text, inputs), inputs).run(tensors)
            case "explain":
                return self._explain(call)
            case "analyze_log":
                analysis = LogAnalysis()
                for piece in self._log_pieces(call):
                    checkpoint()
                    analysis.feed(piece)
                return analysis.report()
            case "info":
                return session.info()
            case "load_model":
                return session.repository.add(call.id, self._model(call))[0]
            case "describe_model":
                return session.repository.describe(call.id, call.version)
            case "list_models":
                return session.list_models(100, dict(call.query)["after"])
            case "delete_model":
                session.delete_model(call.id, call.version)
            case "end_sequence" | "end_model_sequence":
                assert call.sequence
                session.sequences.end(Key(call.id, call.sequence.id), "it was deleted")
        return {}

    def _model(self, call: Call) -> OnnxUpload | SpecUpload:
        options = dict(call.query)
        exact, max_batch = "exact" in options, int(options.get("max_batch", 0))
        if call.file is None:
            return SpecUpload(self._parsed(call.text), self._arrays(call.tensors), exact, max_batch)
        upload = uploads.read_model(call.file, exact=exact)
        upload.max_batch = max_batch
        self._settings.check_body_size(len(upload.content))
        if call.progress:
            call.progress(len(upload.content))
        return upload

    def _upload(self, call: Call) -> Json:
        if call.file:
            arrays, references = uploads.read_file(call.file, self._settings)
        else:
            arrays = self._arrays(call.tensors)
            references = [name for name in call.tensors if name not in arrays]
        return self._session.upload(arrays, references, "keep_dtypes" in dict(call.query))

    def _measure(
        self, call: Call, start: Callable[[ResolvedSpec, Measurement], jobs.Benchmark]
    ) -> Json:
        request = self._session.read_measurement(self._parsed(call.text))
        job = start(self._resolve_document(request.primitive), request)
        trial = job.generate()
        return job.run(trial, job.compile(trial))

    def _explain(self, call: Call) -> Json:
        verbosity = Verbosity.parse(self._verbose)
        request = validated(ExplainRequest, self._parsed(call.text))
        spec = self._resolve_document(request.primitive)
        session, isa = self._session, request.isa
        creation = self._prepare(spec) if isa is None else session.prepare_for(spec, isa)
        report = session.explain(spec, creation, verbosity, request)
        return report | ({"asm": session.assembly(creation, isa)} if request.asm else {})

    def _log_pieces(self, call: Call) -> Iterator[bytes]:
        self._settings.check_body_size(call.file.stat().st_size if call.file else len(call.text))
        if call.file is None:
            yield from (call.text[i : i + _LOG_STEP] for i in range(0, len(call.text), _LOG_STEP))
            return
        with call.file.open("rb") as stream:
            while piece := stream.read(_LOG_STEP):
                yield piece
                if call.progress:
                    call.progress(stream.tell())

    def _parsed(self, text: bytes) -> Any:
        self._settings.check_json_size(len(text))
        return json_text.structure(text, self._settings.max_json_depth, "the body")

    def _resolve(self, text: bytes, inputs: Inputs = NO_INPUTS) -> ResolvedSpec:
        if spec := self._resolver.find(text, inputs):
            return spec
        document = self._parsed(text)
        spec_text(document)  # which refuses one that is too large
        return self._resolver.resolve(document, text, inputs)

    def _resolve_document(self, document: object) -> ResolvedSpec:
        resolver, text = self._resolver, spec_text(document)
        return resolver.find(text, NO_INPUTS) or resolver.resolve(document, text, NO_INPUTS)

    def _stored(self, id: str) -> ResolvedSpec:
        return self._resolver.find_stored(id) or self._resolver.load_stored(id)

    def _prepare(self, spec: ResolvedSpec, inputs: Inputs | None = None) -> Creation:
        return self._session.find_primitive(spec, inputs) or self._session.prepare(spec, inputs)

    def _arrays(self, tensors: Mapping[str, Array | StoredTensor]) -> dict[str, Array]:
        """Those that are not stored, within the limits of a message."""
        arrays = {name: x for name, x in tensors.items() if not isinstance(x, StoredTensor)}
        self._settings.check_body_size(sum(x.nbytes for x in arrays.values()))
        self._settings.limits.check("max_arguments", len(tensors), "inputs", "inputs")
        for name, x in arrays.items():
            read_shape(name, list(x.shape))
        return arrays

    def _inputs(self, call: Call) -> dict[str, Array]:
        arrays, session = self._arrays(call.tensors), self._session
        return {
            name: (session.find_input(name, x.id) or session.load_input(name, x.id)).array
            if isinstance(x, StoredTensor)
            else arrays[name]
            for name, x in call.tensors.items()
        }

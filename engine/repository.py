"""Adds, describes and deletes the versions of models."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from primd.engine import batching
from primd.engine.descriptions import tensor_metadata
from primd.engine.engine import Creation, Engine
from primd.engine.layout.dtypes import Array
from primd.engine.layout.memory import Memory
from primd.engine.model import Model
from primd.engine.resolved import ModelVersion, ResolvedSpec
from primd.engine.resolver import Resolver, spec_text
from primd.engine.sample_calls import Sampler, Tensors, usual_types
from primd.engine.stores import Models
from primd.schemas.dims import spelled
from primd.schemas.errors import Damaged, InvalidArgument, NotFound, OverLimit, Unsupported, brief
from primd.schemas.names import check_name
from primd.schemas.wire import Json

_DESCRIBED = ("exact", "inputs", "outputs", "state", "max_batch")
ExternalFiles = Callable[[list[str]], dict[str, memoryview]]


def no_files(locations: list[str]) -> dict[str, memoryview]:
    for location in locations:
        raise InvalidArgument(
            f"the model keeps weights in the file {brief(location)}; send a form with both, as in "
            "curl -X PUT -F model=@model.onnx -F data=@model.onnx.data"
        )
    return {}


@dataclass
class OnnxUpload:
    """`add` empties it, so that the file's memory is free before weights are packed."""

    content: memoryview
    external: ExternalFiles = no_files  # the content at each location that the model names
    exact: bool = False
    max_batch: int = 0
    # If given, a model that cannot be batched is still added, and this is called with the reason.
    unbatched: Callable[[str], object] | None = None


@dataclass
class SpecUpload:
    document: object
    constants: Mapping[str, Array] = field(default_factory=dict)  # to bind, by name
    exact: bool = False  # only an ONNX file may ask for it, so True is refused
    max_batch: int = 0


class Repository:
    def __init__(self, engine: Engine, resolver: Resolver, models: Models) -> None:
        self._engine, self._resolver, self._models = engine, resolver, models

    def add(self, name: str, upload: OnnxUpload | SpecUpload) -> tuple[Json, bool]:
        """The latest version's description, and whether it is new. Its weights are then packed."""
        check_name(name)
        version, is_new = self.add_to(self._models, name, upload)
        return self.describe(name, version), is_new

    def add_to(
        self, models: Models, name: str, upload: OnnxUpload | SpecUpload, *, warm: bool = False
    ) -> tuple[str, bool]:
        """As `Models.publish`. `models` is the session's store, or one that it reads through."""
        max_batch = batching.checked_max_batch(upload.max_batch)
        with models.adding(name):
            if isinstance(upload, OnnxUpload):
                definition = self._stored_onnx(models, upload)
            else:
                definition = self._stored_spec(models, upload)
            spec = self._resolver.versions.read(definition)
            creation = self._resolver.create(spec, None)
            definition |= {
                "inputs": _tensors(spec.problem.free_inputs),
                "outputs": _tensors(_outputs(spec, creation)),
                **({"state": _tensors(spec.problem.state)} if spec.problem.state else {}),
            }
            try:
                if max_batch and self._can_batch(spec, creation, definition, upload):
                    spec.max_batch = definition["max_batch"] = max_batch
                elif warm:  # the check of batching has run samples already
                    self._run_samples(spec, definition)
                version, is_new = models.publish(name, definition)
            except BaseException:
                if not creation.hit:  # or else another version uses it
                    self._engine.cache.discard(spec.problem.id)
                raise
            self._resolver.versions.keep(definition, spec, ModelVersion(name, version))
            return version, is_new

    def warm(self, name: str) -> None:
        """Packs the latest version's weights and runs it, so that its first call is not slow."""
        spec = self._resolver.versions.load(name)
        self._resolver.create(spec, None)
        self._run_samples(spec, self.describe(name))

    def describe(self, name: str, version: str | None = None) -> Json:
        model, definition = self._resolver.versions.definition(name, version)
        return {
            "name": name,
            "version": int(model.version),
            "versions": list(map(int, self._models.versions(name))),
            "format": "onnx" if "onnx" in definition else "spec",
            **{key: definition[key] for key in _DESCRIBED if key in definition},
        }

    def exists(self, model: ModelVersion) -> bool:
        with suppress(NotFound, Damaged):
            return model.version in self._models.versions(model.name)
        return False

    def index(self) -> list[Json]:
        """As Triton's model repository extension lists them."""
        entries: list[Json] = []
        for name in self._models.names():
            try:
                versions = self._models.versions(name)
                entries += [{"name": name, "version": x, "state": "READY"} for x in versions]
            except Damaged as damage:
                entries.append({"name": name, "state": "UNAVAILABLE", "reason": damage.message})
            except NotFound:  # deleted meanwhile
                continue
        return entries

    def _run_samples(self, spec: ResolvedSpec, description: Json) -> None:
        with suppress(InvalidArgument, OverLimit):  # the samples are only a guess
            Sampler(usual_types(description["inputs"]), partial(self._run, spec))

    def _run(self, spec: ResolvedSpec, inputs: Tensors) -> Tensors:
        return self._resolver.create(spec, inputs).primitive.execute(inputs).outputs

    def _can_batch(
        self,
        spec: ResolvedSpec,
        creation: Creation,
        definition: Json,
        upload: OnnxUpload | SpecUpload,
    ) -> bool:
        try:
            batching.check(spec, definition["inputs"], upload.max_batch, partial(self._run, spec))
            if isinstance(model := creation.created, Model) and model.deciding_inputs:
                name = brief(model.deciding_inputs[0])
                raise batching.CannotBatch.because(f"the values of its input {name} decide a shape")
        except batching.CannotBatch as refusal:
            if not (isinstance(upload, OnnxUpload) and upload.unbatched):
                message = f"{refusal.message}; leave out max_batch"
                raise Unsupported(message, field="max_batch") from None
            upload.unbatched(refusal.message)
            return False
        return True

    def _stored_onnx(self, models: Models, upload: OnnxUpload) -> Json:
        from primd.engine.importers.onnx import files, network  # late, as `onnx` is slow to load

        file, external = files.OnnxFile(upload.content, self._engine.limits), upload.external
        upload.content, upload.external = memoryview(b""), no_files
        network.checked_body(file.model, self._engine.limits)
        weights = file.move_weights(external(file.external_locations()), models.put_weight)
        graph = models.put_weight(file.without_notes())
        return {"onnx": graph, "exact": upload.exact, "weights": sorted({graph, *weights})}

    def _stored_spec(self, models: Models, upload: SpecUpload) -> Json:
        if upload.exact:
            message = "exact is for ONNX files; in a spec, each convolution has its own alg"
            raise InvalidArgument(message, field="exact")
        spec_text(upload.document)  # which refuses one that is too large
        spec = self._resolver.read(upload.document, {}, upload.constants)
        bound = set(spec.problem.spec.constants.values())
        weights = {models.put_weight(spec.literals[id].array) for id in spec.literals}
        upload.constants = {}
        return {
            "primitive": spec.problem.document,
            "weights": sorted(weights),
            "tensors": sorted(bound - weights),
        }


def _outputs(spec: ResolvedSpec, creation: Creation) -> Mapping[str, Memory]:
    model = creation.created
    if spec.network and isinstance(model, Model):
        for _, planned in model.plans.items():
            return spec.network.outputs(planned.problem.outputs)
    return spec.problem.outputs


def _tensors(mds: Mapping[str, Memory]) -> list[Json]:
    return [
        {
            **tensor_metadata(name, md),
            "dims": list(map(spelled, md.wire_shape)),
            **({"md": md.to_json()} if md.dtype.is_sent_as_bytes else {}),
        }
        for name, md in mds.items()
    ]

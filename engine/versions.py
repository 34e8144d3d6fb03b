"""From a model's name to a version that is ready to plan."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from primd.engine.cache import Cache
from primd.engine.cancellation import checkpoint
from primd.engine.catalog import describe
from primd.engine.engine import Engine
from primd.engine.ir.problem import id_of
from primd.engine.ir.sizes import Inputs, sizes_of
from primd.engine.layout.buffers import Constant, Deferred
from primd.engine.layout.dtypes import Dims
from primd.engine.resolved import LazyConstants, ModelVersion, ResolvedSpec
from primd.engine.stores import Models, no_version
from primd.schemas.base import suggestion
from primd.schemas.errors import Damaged, InvalidArgument, NotFound, brief
from primd.schemas.models import ModelReference
from primd.schemas.wire import Json, raw

_KEPT_DEFINITIONS, _KEPT_SIZINGS = 256, 8
_SECONDS_TO_READ = 1  # a guess, as a graph's size is not known until it is read


class Versions:
    def __init__(self, engine: Engine, models: Models) -> None:
        self._engine, self._models = engine, models
        self._read: Cache[ResolvedSpec] = Cache(_KEPT_DEFINITIONS)  # by the definition's id
        self._sized: Cache[ResolvedSpec] = Cache(_KEPT_SIZINGS)

    def find(self, name: str, version: str | None = None) -> ResolvedSpec | None:
        """Without a `version`, the latest. None unless its definition has been read."""
        model, id = self._look_up(name, version)
        spec = self._read.get(id)
        return spec if spec is None or spec.model == model else replace(spec, model=model)

    def load(self, name: str, version: str | None = None) -> ResolvedSpec:
        model, id = self._look_up(name, version)
        with self._reading(model):
            spec, _ = self._read.get_or_build(
                id, lambda: replace(self.read(self._models.definition(id)), model=model)
            )
        return replace(spec, model=model)

    def definition(self, name: str, version: str | None) -> tuple[ModelVersion, Json]:
        model, id = self._look_up(name, version)
        with self._reading(model):
            return model, self._models.definition(id)

    def read(self, definition: Json) -> ResolvedSpec:
        checkpoint(_SECONDS_TO_READ)
        limits, load = self._engine.limits, self._weight
        max_batch = definition.get("max_batch", 0)
        if "primitive" in definition:
            problem = describe(definition["primitive"], {}, limits)
            weights = LazyConstants(set(definition["weights"]), load)
            return ResolvedSpec(problem, weights, by_id=True, max_batch=max_batch)
        from primd.engine.importers.onnx import files, network  # late, as `onnx` is slow to load

        identity = {key: definition[key] for key in ("onnx", "exact")}
        proto = files.parse_stored(raw(load(definition["onnx"]).array))
        found = network.Network(proto, id_of(identity), load, limits, exact=definition["exact"])
        return ResolvedSpec(found.problem, by_id=True, network=found, max_batch=max_batch)

    def keep(self, definition: Json, spec: ResolvedSpec, model: ModelVersion) -> None:
        """Remembers what `read` gave for a definition that is now published."""
        self._read.put(id_of(definition), replace(spec, model=model))

    def with_dims(
        self, spec: ResolvedSpec, given: Mapping[str, int], inputs: Inputs
    ) -> ResolvedSpec:
        """The model as a spec of fixed dims. A dim that nothing gives a size is 1."""
        assert spec.model
        names = spec.network.size_names if spec.network else spec.problem.dim_names
        for name in given:
            if name not in names:
                hint = suggestion(name, dict.fromkeys(names)) if names else "remove it"
                message = f"the model has no free dim {brief(name)}; {hint}"
                raise InvalidArgument(message, field=f"dims.{name}")
        sent = [1] * len(names)
        if inputs:
            sent = list(
                spec.network.sizes(inputs) if spec.network else sizes_of(spec.problem, inputs)
            )
        sizes = tuple(given.get(name, n) for name, n in zip(names, sent, strict=True))
        dims = dict(zip(names, sizes, strict=True))
        fixed, _ = self._sized.get_or_build(
            (spec.problem.id, *spec.model, sizes), lambda: self._fixed(spec, dims, sizes)
        )
        left = [name for name in dims if name not in given and not inputs]
        assumed = [f'{name} = 1, as "dims" gives it no size' for name in left]
        problem = replace(fixed.problem, assumed=assumed)
        # These two cached properties are slow to work out again.
        vars(problem).update(document=fixed.problem.document, id=fixed.problem.id)
        reference = ModelReference(model=spec.model.name, version=spec.model.version, dims=dims)
        return ResolvedSpec(
            problem, fixed.literals, model=spec.model, reference=reference.model_dump()
        )

    def release_deleted(self) -> None:
        """Frees what was made for versions that any server has deleted."""
        read = dict(self._read.items())
        gone = {id: spec for id, spec in read.items() if not self._exists(str(id))}
        if gone:
            held = {spec.problem.id for id, spec in read.items() if id not in gone}
            sized = [spec for _, spec in self._sized.items()]
            for spec in (*gone.values(), *sized):
                if spec.problem.id not in held:
                    self._engine.cache.discard(spec.problem.id)
            self._sized.clear()
            for id in gone:
                self._read.discard(id)

    def clear(self) -> None:
        self._read.clear()
        self._sized.clear()

    def _look_up(self, name: str, version: str | None) -> tuple[ModelVersion, str]:
        """The version, and the id of its definition."""
        versions = self._models.versions(name)
        version = next(reversed(versions)) if version is None else version
        if version not in versions:
            raise no_version(name, version, versions)
        return ModelVersion(name, version), versions[version]

    @contextmanager
    def _reading(self, model: ModelVersion) -> Iterator[None]:
        """A file that is missing means damage, unless the version was deleted meanwhile."""
        try:
            yield
        except NotFound:
            self._look_up(*model)
            raise _lost_file() from None

    def _fixed(self, spec: ResolvedSpec, dims: dict[str, int], sizes: Dims) -> ResolvedSpec:
        checkpoint(_SECONDS_TO_READ)
        engine, network = self._engine, spec.network
        if network is None:
            document = {**spec.problem.document, "dims": dims} if dims else spec.problem.document
            problem = describe(document, {}, engine.limits)
            engine.check(problem)
            return ResolvedSpec(problem, spec.literals)
        document, reading = network.as_spec(sizes, partial(engine.evaluate, network.constant))
        problem = describe(document, {}, engine.limits)
        engine.check(problem)
        pairs = zip(problem.steps, reading.problem.steps, strict=True)
        problem = replace(problem, steps=[a._replace(origin=b.origin) for a, b in pairs])
        buffers = {buffer.key: buffer for buffer in reading.constants.values()}

        def load(id: str) -> Constant:
            buffer = buffers[id]
            assert isinstance(buffer, Constant | Deferred)
            return buffer if isinstance(buffer, Constant) else network.constant(buffer.name)

        return ResolvedSpec(problem, LazyConstants(buffers, load))

    def _weight(self, id: str) -> Constant:
        try:
            return self._models.load_weight(id)
        except NotFound:
            message = "the model was deleted meanwhile, or has lost a file; load it again"
            raise NotFound(message) from None
        except Damaged:
            raise _lost_file() from None

    def _exists(self, definition: str) -> bool:
        with suppress(NotFound):
            self._models.require(definition)
            return True
        return False


def _lost_file() -> Damaged:
    return Damaged("a file of this model is missing or damaged; load the model again to mend it")

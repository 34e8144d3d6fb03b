"""Every setting: each is a flag of `primd serve` and a `PRIMD_*` variable."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    DirectoryPath,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

import primd
from primd.engine.limits import Limits
from primd.engine.verbosity import Verbosity
from primd.schemas.errors import InvalidArgument, OverLimit, brief
from primd.schemas.models import MAX_BATCH
from primd.schemas.names import check_name

if TYPE_CHECKING:
    from primd.engine.engine import Engine
    from primd.engine.session import Session
    from primd.engine.stores import Stores

_NEEDS = {"tls_key": "tls_cert", "inference_key": "api_key", "model_name": "model_repository"}
_NOT_LIMITS = ("max_isa", "max_batch")  # every other max_* is reported as a limit


def key_bytes(key: str | None) -> bytes:
    """A key as it is compared. One from a file, such as a secret, often ends in a newline."""
    return (key or "").strip().encode()


def _user_folder(variable: str, fallback: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(fallback)) / "primd"


def _checked_by(check: Callable[[str], object]) -> AfterValidator:
    """A validator from a function that refuses bad text."""

    def validate(text: str) -> str:
        try:
            check(text)
        except InvalidArgument as refusal:
            raise ValueError(refusal.message) from None
        return text

    return AfterValidator(validate)


def _origins(found: object) -> object:
    """As browsers send them: in lower case, with no closing slash and no default port."""
    if not isinstance(found, str):
        return found
    origins = [word.lower().rstrip("/") for word in found.replace(",", " ").split()]
    for origin in origins:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*]+", origin):
            raise ValueError(f"{brief(origin)} is no origin; write it like https://app.example")
    return [x.removesuffix(":443" if x.startswith("https:") else ":80") for x in origins]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PRIMD_", env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", description="Address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="Port to listen on; 0 takes a free one.")
    grpc_port: int | None = Field(
        None, ge=0, le=65535, description="Also serve gRPC, on this port; 0 takes a free one."
    )
    tls_cert: FilePath | None = Field(
        None, description="Serve TLS with this PEM certificate chain."
    )
    tls_key: FilePath | None = Field(
        None, description="Its private key, unless the certificate's file has that too."
    )
    api_key: str | None = Field(None, description="Require `Authorization: Bearer` with this key.")
    inference_key: str | None = Field(
        None, description="A second key, which can only call models and stored primitives."
    )
    allowed_origins: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_origins)] = Field(
        (), description="Other sites whose pages may call: https://app.example,... or *."
    )
    verbose: Annotated[str, _checked_by(Verbosity.parse)] = Field(
        "none", description="Verbose lines on standard output: none, profile, dispatch, all, ..."
    )
    access_log: bool = Field(
        False, description="A line of JSON on standard output for each request."
    )
    model_repository: DirectoryPath | None = Field(
        None, description="Serve DIR/NAME/VERSION/model.onnx and DIR/NAME.onnx, read-only."
    )
    model_name: Annotated[str, _checked_by(check_name)] | None = Field(
        None, description="The name of a repository that is itself one model, as KServe mounts it."
    )
    repository_poll_seconds: float = Field(
        2, ge=0, allow_inf_nan=False, description="Between looks at the repository; 0 for never."
    )
    max_batch: int = Field(
        0,
        ge=0,
        le=MAX_BATCH,
        description="Batch served files, unless a config.pbtxt says otherwise.",
    )
    warm_stored_models: bool = Field(
        True, description="Warm the data folder's models at the start."
    )
    data_dir: Path = Field(
        default_factory=lambda: _user_folder("XDG_DATA_HOME", "~/.local/share"),
        description="Stored models, specs and tensors. Default: ~/.local/share/primd.",
    )
    cache_dir: Path = Field(
        default_factory=lambda: _user_folder("XDG_CACHE_HOME", "~/.cache"),
        description="Compiled code, safe to delete. Default: ~/.cache/primd.",
    )
    num_threads: int | None = Field(
        None, ge=1, le=1024, description="Compute threads. Default: the CPUs that may be used."
    )
    max_isa: str | None = Field(None, description="Cap the ISA: avx512, avx2, neon or baseline.")
    flush_subnormals: bool = Field(
        False, description="Compute with zero in place of subnormal numbers, which are slow."
    )
    cache_capacity: int = Field(1024, ge=0, description="Primitives kept compiled.")
    max_packed_bytes: PositiveInt = Field(4 << 30, description="Packed weights in the cache.")

    max_state_bytes: PositiveInt = Field(
        Limits.max_state_bytes, description="The state of all sequences."
    )
    max_sequence_idle_seconds: PositiveFloat = Field(
        600, allow_inf_nan=False, description="A sequence with no call for this long ends."
    )
    max_body_bytes: PositiveInt = Field(1 << 30, description="A request body, once decompressed.")
    max_json_bytes: PositiveInt = Field(64 << 20, description="The JSON part of a request.")
    max_json_depth: PositiveInt = Field(32, description="Nesting in a request's JSON.")
    max_json_elements: PositiveInt = Field(1 << 23, description="Elements in a reply as JSON.")
    max_output_bytes: PositiveInt = Field(
        Limits.max_output_bytes, description="One call's outputs."
    )
    max_scratch_bytes: PositiveInt = Field(
        Limits.max_scratch_bytes, description="One call's scratch."
    )
    max_plan_bytes: PositiveInt = Field(
        Limits.max_plan_bytes, description="One primitive's launches and tables."
    )
    max_call_seconds: PositiveFloat = Field(
        600, allow_inf_nan=False, description="One call or creation; then it gets a 504."
    )
    max_work: PositiveInt = Field(Limits.max_work, description="Operations in one call.")
    max_arguments: PositiveInt = Field(Limits.max_arguments, description="Tensors in one call.")
    max_steps: PositiveInt = Field(Limits.max_steps, description="Steps in a graph.")
    max_nodes: PositiveInt = Field(Limits.max_nodes, description="Nodes of an ONNX model.")
    max_benchmark_ms: PositiveFloat = Field(10_000, description="`max_ms` of a benchmark.")
    max_store_bytes: PositiveInt = Field(64 << 30, description="The data folder.")
    max_queue: PositiveInt = Field(256, description="Requests in flight; more get a 503.")
    max_bytes_in_flight: PositiveInt = Field(
        4 << 30, description="Their inputs, outputs and scratch."
    )
    read_timeout_seconds: PositiveFloat = Field(30, description="How long a connection may stall.")
    drain_seconds: PositiveInt = Field(
        30, description="How long SIGTERM waits for running requests."
    )

    @field_validator(*_NEEDS)
    @classmethod
    def _has_what_it_needs(cls, value: object, info: ValidationInfo) -> object:
        needed = _NEEDS[str(info.field_name)]
        if value and not info.data.get(needed):
            raise ValueError(f"it needs --{needed.replace('_', '-')} too")
        return value

    @field_validator("inference_key")
    @classmethod
    def _differs_from_api_key(cls, key: str | None, info: ValidationInfo) -> str | None:
        if key and key_bytes(key) == key_bytes(info.data.get("api_key")):
            raise ValueError("it equals the API key, which can do everything; choose another")
        return key

    @cached_property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.__dataclass_fields__})

    def check_body_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise OverLimit(
                f"the body needs {size:,} bytes, over the limit of "
                f"{self.max_body_bytes:,}; send less, or raise PRIMD_MAX_BODY_BYTES"
            )

    def check_json_size(self, size: int) -> None:
        if size > self.max_json_bytes:
            raise OverLimit(
                f"the JSON is over {self.max_json_bytes:,} bytes; send tensors in "
                "binary, or raise PRIMD_MAX_JSON_BYTES"
            )

    def engine(self) -> "Engine":
        # Imported here, so that commands that only talk to a server never load Numba.
        from primd.engine.cpu.jit.isa import best_isa
        from primd.engine.engine import Engine

        return Engine(
            best_isa(self.max_isa),
            self.num_threads,
            capacity=self.cache_capacity,
            limits=self.limits,
            cache_dir=self.cache_dir,
            flush_subnormals=self.flush_subnormals,
        )

    def stores(self) -> "Stores":
        from primd.service.stores.specs import open_folder

        return open_folder(self.data_dir, self.max_store_bytes)

    def session(self, stores: "Stores") -> "Session":
        from primd.engine.session import Session

        limits = {
            name: x for name, x in self if name.startswith("max_") and name not in _NOT_LIMITS
        }
        logged = Verbosity.parse(self.verbose)
        return Session(
            self.engine(), stores, version=primd.__version__, limits=limits, logged=logged
        )


def settings_from_environment() -> Settings:
    """For an engine in the caller's own process, which has no flags."""
    try:
        return Settings()  # type: ignore[call-arg]
    except ValidationError as error:
        name, reason = first_error(error)
        raise InvalidArgument(f"PRIMD_{name.upper()}: {reason}") from None


def first_error(error: ValidationError) -> tuple[str, str]:
    """The name of a setting that was refused, and why."""
    first = error.errors()[0]
    return str(first["loc"][0]), first["msg"]

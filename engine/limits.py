"""Bounds on what one primitive may ask for, checked before anything is allocated."""

from dataclasses import dataclass

from primd.schemas.errors import OverLimit


@dataclass(frozen=True)
class Limits:
    max_output_bytes: int = 2 << 30
    max_scratch_bytes: int = 4 << 30
    max_plan_bytes: int = 256 << 20
    max_packed_bytes: int = 4 << 30
    max_state_bytes: int = 4 << 30  # of all sequences together
    max_work: int = 4 * 10**12  # floating-point operations
    max_arguments: int = 1024
    max_steps: int = 4096
    max_nodes: int = 65536  # of an ONNX model

    def check(self, limit: str, found: int, what: str, field: str | None = None) -> None:
        allowed = getattr(self, limit)
        if found > allowed:
            raise OverLimit(
                f"{what}: {found:,}, over the limit of {allowed:,}; "
                f"split the work, or raise PRIMD_{limit.upper()}",
                field=field,
            )


DEFAULT_LIMITS = Limits()

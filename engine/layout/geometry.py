"""Windows that slide over spatial dims, as in convolution and pooling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from primd.engine.layout.dtypes import Dims
from primd.engine.layout.memory import Memory
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.base import WindowSpec


class Window1d(NamedTuple):
    """A sliding window along one spatial dim.

    Output o reads `o * stride - before + tap * dilation`, for each tap of the kernel.
    """

    extent: int  # of the input
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding at the start
    after: int = 0  # padding at the end

    @property
    def reach(self) -> int:
        """The input indices that one window spans, from its first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def room(self) -> int:
        """How far the window can move."""
        return self.extent + self.before + self.after - self.reach

    @property
    def is_global(self) -> bool:
        """Whether there is one window, whose taps are exactly the input's indices."""
        return self.reach == self.kernel == self.extent and not (self.before or self.after)

    def span_of(self, outputs: int) -> int:
        """The input indices, padding included, from the first window's start to the last's end."""
        return (outputs - 1) * self.stride + self.reach

    def needed_after(self, outputs: int) -> int:
        """The padding at the end that gives this many outputs."""
        return self.canonical_after(self.span_of(outputs) - self.before - self.extent)

    def canonical_after(self, exact: int) -> int:
        """Negative padding of less than a stride gives the same outputs as none."""
        return 0 if -self.stride < exact < 0 else exact


def spatial_dims(kind: str, src: Memory) -> Dims:
    if not 3 <= src.rank <= 5:
        raise InvalidArgument(
            f"{kind} takes src as [N, C] and 1 to 3 spatial dims, found {list(src.dims)}; "
            "add dims of size 1 for a missing batch or channels",
            field="src.dims",
        )
    return src.dims[2:]


def per_dim(values: Sequence[int], rank: int, field: str) -> Dims:
    if len(values) not in (1, rank):
        message = (
            f"{field} has {len(values)} entries for {rank} spatial dims; give one, or one for each"
        )
        raise InvalidArgument(message, field=field)
    return tuple(values) * (rank // len(values))


def windows_of(spec: WindowSpec, extents: Dims, kernel: Dims) -> list[Window1d]:
    options = {
        "strides": spec.strides,
        "dilations": spec.dilations,
        "padding_l": spec.padding_l,
        "padding_r": spec.padding_l if spec.padding_r is None else spec.padding_r,
    }
    columns = [per_dim(values, len(extents), field) for field, values in options.items()]
    return [Window1d(*row) for row in zip(extents, kernel, *columns, strict=True)]


def require_fit(windows: Sequence[Window1d], field: str) -> None:
    for dim, window in enumerate(windows):
        if window.room < 0:
            raise InvalidArgument(
                f"the window spans {window.reach} along spatial dim {dim}, but src has only "
                f"{window.room + window.reach} with padding; pad more (dims are always N, C, H, W)",
                field=field,
            )


def canonical_options(windows: Sequence[Window1d]) -> dict[str, Any]:
    """One number where all dims agree, which is how the defaults are spelled."""

    def shortest(values: list[int]) -> Dims:
        return tuple(values[:1] if len(set(values)) == 1 else values)

    before, after = shortest([w.before for w in windows]), shortest([w.after for w in windows])
    return {
        "strides": shortest([w.stride for w in windows]),
        "dilations": shortest([w.dilation for w in windows]),
        "padding_l": before,
        "padding_r": None if after == before else after,
    }

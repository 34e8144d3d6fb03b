"""Windows that slide over spatial dims, as in convolution and pooling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from primd.engine.layout.dtypes import Dims
from primd.engine.layout.memory import Memory
from primd.schemas.errors import InvalidArgument
from primd.schemas.ops.base import WindowSpec


class Slide(NamedTuple):
    """Along one spatial dim: output o reads `o * stride - before + tap * dilation`."""

    extent: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def room(self) -> int:
        """How far the window can move."""
        return self.extent + self.before + self.after - self.reach

    def needed_after(self, outputs: int) -> int:
        last_read = (outputs - 1) * self.stride + self.reach - self.before
        return self.canonical_after(last_read - self.extent)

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


def slides_of(spec: WindowSpec, extents: Dims, kernel: Dims) -> list[Slide]:
    options = {
        "strides": spec.strides,
        "dilations": spec.dilations,
        "padding_l": spec.padding_l,
        "padding_r": spec.padding_l if spec.padding_r is None else spec.padding_r,
    }
    columns = [per_dim(values, len(extents), field) for field, values in options.items()]
    return [Slide(*row) for row in zip(extents, kernel, *columns, strict=True)]


def require_fit(slides: Sequence[Slide], field: str) -> None:
    for dim, slide in enumerate(slides):
        if slide.room < 0:
            raise InvalidArgument(
                f"the window spans {slide.reach} along spatial dim {dim}, but src has only "
                f"{slide.room + slide.reach} with padding; pad more (dims are always N, C, H, W)",
                field=field,
            )


def canonical_options(slides: Sequence[Slide]) -> dict[str, Any]:
    """One number where all dims agree, which is how the defaults are spelled."""

    def shortest(values: list[int]) -> Dims:
        return tuple(values[:1] if len(set(values)) == 1 else values)

    before, after = shortest([s.before for s in slides]), shortest([s.after for s in slides])
    return {
        "strides": shortest([s.stride for s in slides]),
        "dilations": shortest([s.dilation for s in slides]),
        "padding_l": before,
        "padding_r": None if after == before else after,
    }


def benchdnn_window(slides: Sequence[Slide], outputs: Dims) -> str:
    return "_".join(
        f"i{x}{s.extent}o{x}{o}k{x}{s.kernel}s{x}{s.stride}d{x}{s.dilation - 1}p{x}{s.before}"
        for x, s, o in zip("dhw"[-len(slides) :], slides, outputs, strict=True)
    )


def benchdnn_shape(dims: Dims) -> str:
    """As in mb2ic16ih7iw7. That notation ends at five dims."""
    if len(dims) > 5:
        return "x".join(map(str, dims))
    names = ("mb", "ic", *("id", "ih", "iw")[5 - len(dims) :])
    return "".join(f"{name}{n}" for name, n in zip(names, dims, strict=True))

"""Binds the attention kernels to a problem: their tiles, their scratch and their params."""

import itertools
import math
from dataclasses import dataclass

from primd.engine.cpu.injectors.access import Pattern, lanes_for
from primd.engine.cpu.injectors.injector import Epilogue, Injector
from primd.engine.cpu.kernels.attention import few_queries, many_queries
from primd.engine.cpu.kernels.attention.blocks import EmptyRows, Source
from primd.engine.cpu.kernels.attention.few_queries import FewQueries, MergeParts
from primd.engine.cpu.kernels.attention.many_queries import ManyQueries
from primd.engine.cpu.runtime.launch import Loop, Machine, even_step
from primd.engine.cpu.runtime.plan import Launch
from primd.engine.ir.expression import Expr
from primd.engine.layout.buffers import Tensor
from primd.engine.layout.dtypes import CACHE_LINE, F32_BYTES, Dims, DType, ceil_div, round_up
from primd.engine.layout.space import Space

AXES = ("batch", "key_heads", "heads", "parts", "queries", "keys", "depth", "width")
_, _KEY_HEADS, _HEADS, _PARTS, _QUERIES, _KEYS, _DEPTH, _WIDTH = range(len(AXES))
_MOST_QUERIES, _TILES_PER_THREAD = 128, 8  # for a tile of many queries
_MOST_HEADS = 8  # that share a copy of the keys


@dataclass(frozen=True)
class Attention:
    """Every tensor is lined up with `AXES`. `others` has "dst", and "lengths" with its "fault"."""

    machine: Machine
    dims: Dims
    query: Expr
    key: Expr
    value: Expr
    scores: Expr
    finish: Expr
    others: dict[str, Tensor]
    scale: float
    causal: str
    empty_rows: EmptyRows

    def for_many_queries(self) -> Launch:
        isa, space, block = self.machine.isa, self._space(), many_queries.BLOCK
        most_vectors = 4 if isa.registers == 32 and isa.lanes > 4 else 2
        strip = even_step(self.dims[_QUERIES], most_vectors * isa.lanes, isa.lanes)
        step = self._queries_of_tile(strip)
        query, key, value = self._sources(space)
        by_query = tuple(bool(space.stride(x, _QUERIES)) for x in self.scores.named_tensors("s"))
        scores, epilogue = Injector.of(self.scores, space, _KEYS, "s"), self._epilogue(space)
        recipe = ManyQueries(
            query,
            key,
            value,
            scores,
            by_query,
            self._lengths,
            self.empty_rows,
            epilogue,
            strip // isa.lanes,
        )
        result_rows = round_up(self.dims[_WIDTH], isa.lanes)
        rows = {"queries": self.dims[_DEPTH], "results": result_rows, "peaks": 1, "totals": 1}
        params, scratch = self._params(
            key,
            block,
            scores=F32_BYTES * strip * block * (1 + sum(by_query)),
            **{name: F32_BYTES * step * count for name, count in rows.items()},
        )
        params |= {f"{name}_bytes": F32_BYTES * count for name, count in rows.items()}
        params |= {"result_rows": result_rows, "all_queries": self.dims[_QUERIES]}
        heads = _HEADS if self.dims[_HEADS] > 1 else _KEY_HEADS
        for name in (query.operand, key.operand, value.operand):
            params[f"{name}.next_head"] = F32_BYTES * space.stride(name, heads)
        loops = [Loop(_QUERIES, step, "queries"), *self._whole(_KEYS, _DEPTH, _WIDTH)]
        nanoseconds = self._products * round_up(self.dims[_QUERIES], strip) / (4 * isa.lanes)
        return self.machine.launch(recipe, space, loops, params, nanoseconds, scratch)

    def _queries_of_tile(self, strip: int) -> int:
        """Its strips share each block of keys while that is in cache."""
        queries = math.prod(self.dims[:_PARTS]) * self.dims[_QUERIES]
        most = min(_MOST_QUERIES, queries // (_TILES_PER_THREAD * self.machine.threads))
        return even_step(self.dims[_QUERIES], most - most % strip, strip)

    def partial_dims(self) -> Dims:
        """Of the f32 tensor that `for_few_queries` needs."""
        parts = min(ceil_div(self.dims[_KEYS], few_queries.LEAST_PART), few_queries.MAX_PARTS)
        record = (self._pitch(_WIDTH) + CACHE_LINE) // F32_BYTES
        return (*self.dims[:_PARTS], parts, self.dims[_QUERIES], 1, 1, record)

    def for_few_queries(self, partial: Tensor) -> list[Launch]:
        lanes, block, parts = self.machine.isa.lanes, few_queries.BLOCK, partial.md.dims[_PARTS]
        dims = (*self.dims[:_PARTS], parts, *self.dims[_QUERIES:])
        space = self._space(dims, partial=partial)
        query, key, value = self._sources(space)
        heads = even_step(dims[_HEADS], _MOST_HEADS)
        params, scratch = self._params(
            key,
            block,
            queries=heads * dims[_QUERIES] * self._pitch(_DEPTH),
            scores=F32_BYTES * block * (1 + len(self.scores.tensors)),
        )
        params["query_pitch"] = self._pitch(_DEPTH)
        vectors = next(n for n in (4, 3, 2, 1) if ceil_div(dims[_WIDTH], lanes) % n == 0)
        scores = Injector.of(self.scores, space, _KEYS, "s")
        recipe = FewQueries(query, key, value, scores, self._lengths, vectors)
        rows = [Loop(_HEADS, heads, "heads"), *self._whole(_QUERIES, _KEYS, _DEPTH, _WIDTH)]
        nanoseconds = self._products * (1 + dims[_QUERIES]) / (2 * lanes)
        merge = MergeParts(self._lengths, self.empty_rows, self._epilogue(space))
        merging = math.prod(partial.md.dims) / lanes
        return [
            self.machine.launch(
                recipe, space, [Loop(_PARTS, 1, "parts"), *rows], params, nanoseconds, scratch
            ),
            self.machine.launch(
                merge, space, [Loop(_PARTS, parts, "parts"), *rows], params, merging, CACHE_LINE
            ),
        ]

    @property
    def _lengths(self) -> DType | None:
        return self.others["lengths"].md.dtype if "lengths" in self.others else None

    @property
    def _products(self) -> int:
        """Over all heads, for one query."""
        return math.prod(self.dims[:_PARTS]) * self.dims[_KEYS] * sum(self.dims[_DEPTH:])

    @property
    def _expressions(self) -> dict[str, Expr]:
        return {"q": self.query, "k": self.key, "v": self.value, "s": self.scores, "x": self.finish}

    def _space(self, dims: Dims | None = None, **tensors: Tensor) -> Space:
        for prefix, expr in self._expressions.items():
            tensors |= expr.named_tensors(prefix)
        return Space.of(dims or self.dims, tensors | self.others)

    def _whole(self, *axes: int) -> list[Loop]:
        return [Loop(axis, self.dims[axis], AXES[axis]) for axis in axes]

    def _sources(self, space: Space) -> list[Source]:
        def source(prefix: str, axis: int) -> Source:
            injector = Injector.of(self._expressions[prefix], space, axis, prefix)
            return Source(injector, AXES[axis], lanes_for(self.dims[axis], self.machine.isa))

        key = source("k", _DEPTH)
        if key.injector.accesses[0].pattern == Pattern.strided and space.stride("k0", _KEYS) == 1:
            key = source("k", _KEYS)
        return [source("q", _DEPTH), key, source("v", _WIDTH)]

    def _epilogue(self, space: Space) -> Epilogue:
        return Epilogue.of(self.finish, space, _WIDTH, self.machine.isa)

    def _pitch(self, axis: int) -> int:
        return F32_BYTES * round_up(self.dims[axis], self.machine.isa.lanes)

    def _params(self, key: Source, block: int, **nbytes: int) -> tuple[dict[str, int | float], int]:
        """With the bytes of scratch: the areas in `nbytes`, and a block's keys and values."""
        is_transposed = key.along == "keys"
        key_pitch = F32_BYTES * block if is_transposed else self._pitch(_DEPTH)
        nbytes["keys"] = key_pitch * (self.dims[_DEPTH] if is_transposed else block)
        nbytes["values"] = self._pitch(_WIDTH) * block
        *starts, total = itertools.accumulate(
            (round_up(n, CACHE_LINE) for n in nbytes.values()), initial=0
        )
        first_visible = {
            "none": self.dims[_KEYS],
            "top_left": 1,
            "bottom_right": 1 - self.dims[_QUERIES],
        }
        params: dict[str, int | float] = {
            **{f"{name}_at": start for name, start in zip(nbytes, starts, strict=True)},
            "key_pitch": key_pitch,
            "value_pitch": self._pitch(_WIDTH),
            "scale": self.scale,
            "first_visible": first_visible[self.causal],
            "aligns_to_length": self.causal == "bottom_right",
        }
        for prefix, expr in self._expressions.items():
            params |= expr.named_scalars(prefix)
        return params, total

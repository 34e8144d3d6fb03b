"""Real oneDNN through its C API, created from one of primd's problems."""

import ctypes
from collections.abc import Collection, Mapping, Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_void_p
from functools import cache
from typing import Any

from benchmarks import ONEDNN_LIBRARY as LIBRARY
from primd.engine.catalog import describe
from primd.engine.ir.problem import Problem
from primd.engine.layout.broadcast import mask_of_dims
from primd.engine.layout.dtypes import Array, DType, address, aligned_empty
from primd.engine.layout.geometry import Window1d, windows_of
from primd.engine.layout.memory import Memory
from primd.engine.ops.convolution.shape_rules import grouped
from primd.engine.ops.convolution.shape_rules import windows as convolution_windows

ABSENT = f"oneDNN is not at {LIBRARY}; run `make peers`, or set ONEDNN_LIBRARY"

# Constants of oneDNN's C API.
_DTYPES = {DType.f16: 1, DType.bf16: 2, DType.f32: 3, DType.s32: 4, DType.s8: 5, DType.u8: 6}
ARGUMENTS = {
    "src": 1,
    "src0": 1,
    "src1": 2,
    "src2": 3,
    "dst": 17,
    "weights": 33,
    "bias": 41,
    "mean": 49,
    "variance": 50,
    "scale": 51,
    "shift": 52,
    "workspace": 64,
    "src_layer": 1,
    "src_iter": 2,
    "src_iter_c": 3,
    "src_layer_attention": 4,
    "dst_layer": 17,
    "dst_iter": 18,
    "dst_iter_c": 19,
    "weights_layer": 33,
    "weights_iter": 34,
    "weights_peephole": 35,
    "weights_projection": 36,
}
ARGUMENTS |= {f"diff_{name}": index + 128 for name, index in ARGUMENTS.items()}
ARGUMENTS |= {"diff_scale": 255, "diff_shift": 256}
RNN_MATRICES = ("weights_layer", "weights_iter", "weights_projection")
_DIRECTIONS = {"left2right": 1, "right2left": 2, "concat": 3, "sum": 4}
_MANY_SOURCES, _POST_OP = 1024, 32768
_QUANTIZATION = {"scales": 4096, "zero_points": 8192}
_ALGS = (range(0x100), range(0x1FF, 0xC00, 0x100), range(0x1FFF0, 0x1FFFD), range(0x2FFF0, 0x30002))
_INFERENCE, TRAINING = 96, 64
_QUERY_IMPL, _QUERY_ARGUMENT = 8, 255


class Refused(Exception):
    """oneDNN has no implementation for the problem."""


class _Argument(ctypes.Structure):
    _fields_ = (("index", c_int), ("memory", c_void_p))


class _Library:
    def __init__(self) -> None:
        self.c = ctypes.CDLL(str(LIBRARY))
        self.c.dnnl_fmt_tag2str.restype = self.c.dnnl_alg_kind2str.restype = c_char_p
        self.c.dnnl_primitive_desc_query_md.restype = c_void_p
        self.c.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
        self.c.dnnl_version.restype = ctypes.POINTER(c_int * 3)
        self.version = ".".join(map(str, self.c.dnnl_version().contents))
        self.tags = {self.c.dnnl_fmt_tag2str(n).decode(): n for n in range(900, 0, -1)}
        self.algs = {self.c.dnnl_alg_kind2str(n).decode(): n for span in _ALGS for n in span}
        self.engine = self.create("engine_create", 1, ctypes.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, 1)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.c, f"dnnl_{name}")(*arguments):
            raise Refused(f"dnnl_{name} returned {status}")

    def create(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle

    def descriptor(self, md: Memory, tag: str | None = None) -> c_void_p:
        head = (md.rank, _dims(md.dims if tag else md.parent), _DTYPES[md.dtype])
        if md.offset:
            raise Refused("the C API has no offsets")
        if tag or md.is_blocked:
            if (tag or str(md.layout)) not in self.tags:
                raise Refused(f"no tag {md.layout}")
            whole = self.create(
                "memory_desc_create_with_tag", *head, self.tags[tag or str(md.layout)]
            )
        else:
            strides = _dims([levels[0].stride for levels in md.levels])
            whole = self.create("memory_desc_create_with_strides", *head, strides)
        if tag or not md.is_view:
            return whole
        return self.create("memory_desc_create_submemory", whole, _dims(md.dims), _dims(md.origin))


library = cache(_Library)


def _dims(values: Sequence[int]) -> Any:
    return (c_int64 * 12)(*values)


def window_arguments(windows: Sequence[Window1d]) -> list[Any]:
    """Strides, kernel, dilations and the two paddings."""
    rows = ((w.stride, w.kernel, w.dilation - 1, w.before, w.after) for w in windows)
    return [_dims(column) for column in zip(*rows, strict=True)]


def normalization_arguments(spec: Any) -> list[object]:
    """A normalization's arguments that follow its descriptors."""
    flags = spec.use_global_stats + 2 * spec.use_scale + 4 * spec.use_shift
    extra = {"group": [c_int64(getattr(spec, "groups", 0))], "layer": [None]}.get(spec.kind[:5], [])
    return [*extra, c_float(spec.epsilon), flags + 32 * getattr(spec, "rms", 0)]


def cell_of(spec: Any) -> str:
    return spec.alg if spec.alg == "vanilla_rnn" else spec.alg.removeprefix("vanilla_")


def rnn_arguments(spec: Any) -> tuple[list[object], list[str], list[object]]:
    """An rnn's arguments before its descriptors, the names of those, and the arguments after."""
    of_lstm = ("src_iter_c", "weights_peephole", "weights_projection", "dst_iter_c")
    names = [
        *("src_layer", "src_iter", "src_iter_c", *["src_layer_attention"] * ("augru" in spec.alg)),
        *("weights_layer", "weights_iter", "weights_peephole", "weights_projection", "bias"),
        *("dst_layer", "dst_iter", "dst_iter_c"),
    ]
    names = [name for name in names if spec.alg == "vanilla_lstm" or name not in of_lstm]
    if spec.alg != "vanilla_rnn":
        return [_DIRECTIONS[spec.direction]], names, [0]
    activation = library().algs[f"eltwise_{spec.activation}"]
    return [activation, _DIRECTIONS[spec.direction]], names, [0, c_float(0), c_float(0)]


def _argument(name: str) -> int:
    head, _, rest = name.partition(".")
    if head in _QUANTIZATION:
        return _QUANTIZATION[head] | _argument(rest)
    if head == "post_op":
        index, _, role = rest.partition(".")
        return _POST_OP * (int(index) + 1) | ARGUMENTS[role]
    return _MANY_SOURCES + int(rest) if rest else ARGUMENTS[head]


class _Step:
    def __init__(self, descriptor: c_void_p, memories: Mapping[int, c_void_p]) -> None:
        dnnl = library()
        arguments = (_Argument * len(memories))(*map(tuple, memories.items()))
        primitive = dnnl.create("primitive_create", descriptor)
        self._execute = dnnl.c.dnnl_primitive_execute
        self._arguments = (primitive, dnnl.stream, len(memories), arguments)

    def __call__(self) -> None:
        if self._execute(*self._arguments):
            raise Refused("dnnl_primitive_execute failed")


class OneDnn:
    """oneDNN chooses the layout of each argument in `free`.

    Inputs that are also in `bound` are reordered once, here, and such outputs only when they are
    read. The others are reordered on every run.
    """

    propagation = _INFERENCE

    def __init__(
        self,
        problem: Problem[Any],
        inputs: Mapping[str, Array],
        bound: Collection[str] = (),
        free: Collection[str] = (),
    ) -> None:
        self._dnnl = dnnl = library()
        self._problem = problem
        self._kept: list[object] = [inputs]  # oneDNN holds only their addresses
        self._outputs = {
            n: aligned_empty(md.shape, md.dtype.numpy) for n, md in problem.outputs.items()
        }
        for name, output in self._outputs.items():
            output[...] = inputs.get(name, 0)
        mds = {n: md for n, md in (problem.inputs | problem.outputs).items() if n != "dst.in"}
        if "convolution" in problem.spec.kind:
            weights = grouped(problem.forward or problem).values()
            mds |= {name: md for md in weights for name in mds if name.endswith("weights")}
        self._mds = mds
        self._free = {*bound, *free}
        self.descriptor = descriptor = self._describe()
        impl = c_char_p()
        dnnl.call("primitive_desc_query", descriptor, _QUERY_IMPL, 0, byref(impl))
        self.impl = (impl.value or b"").decode()
        before, after, self._on_reading = [], [], []
        self.memories = memories = self._more_memories()
        for name, md in mds.items():
            data = self._outputs[name] if name in self._outputs else inputs[name]
            given = dnnl.descriptor(md)
            memory = memories[_argument(name)] = self._memory(given, data)
            if name not in self._free:
                continue
            query = dnnl.c.dnnl_primitive_desc_query_md(
                descriptor, _QUERY_ARGUMENT, _argument(name)
            )
            chosen = c_void_p(query)
            if name in problem.unneeded or dnnl.c.dnnl_memory_desc_equal(chosen, given):
                continue
            buffer = aligned_empty((max(dnnl.c.dnnl_memory_desc_get_size(chosen), 4096),), "u1")
            own = memories[_argument(name)] = self._memory(chosen, buffer)
            if name in bound and name in inputs:
                self._reorder(given, memory, chosen, own)()
            elif name in inputs:
                before.append(self._reorder(given, memory, chosen, own))
            if name in self._outputs:
                steps = self._on_reading if name in bound else after
                steps.append(self._reorder(chosen, own, given, memory))
        self._steps = [*before, _Step(descriptor, memories), *after]

    @property
    def outputs(self) -> dict[str, Array]:
        for step in self._on_reading:
            step()
        return self._outputs

    def _more_memories(self) -> dict[int, c_void_p]:
        """The workspace, which only a forward pass for training has."""
        workspace = ARGUMENTS["workspace"]
        found = self._dnnl.c.dnnl_primitive_desc_query_md(
            self.descriptor, _QUERY_ARGUMENT, workspace
        )
        size = found and self._dnnl.c.dnnl_memory_desc_get_size(c_void_p(found))
        return (
            {workspace: self._memory(c_void_p(found), aligned_empty((size,), "u1"))} if size else {}
        )

    def run(self) -> None:
        """On a CPU, execution is synchronous. A sum post-op accumulates in place, as it must."""
        for step in self._steps:
            step()

    def _memory(self, descriptor: c_void_p, data: Array) -> c_void_p:
        self._kept.append(data)
        return self._dnnl.create(
            "memory_create", descriptor, self._dnnl.engine, c_void_p(address(data))
        )

    def _reorder(self, src_md: c_void_p, src: c_void_p, dst_md: c_void_p, dst: c_void_p) -> _Step:
        engine = self._dnnl.engine
        descriptor = self._dnnl.create(
            "reorder_primitive_desc_create", src_md, engine, dst_md, engine, None
        )
        return _Step(descriptor, {ARGUMENTS["src"]: src, ARGUMENTS["dst"]: dst})

    def _md(self, name: str) -> c_void_p | None:
        if name not in self._mds:
            return None
        return self._dnnl.descriptor(self._mds[name], "any" if name in self._free else None)

    def _describe(self) -> c_void_p:
        dnnl, problem, md = self._dnnl, self._problem, self._md
        spec, src, dst = problem.spec, md("src"), md("dst")
        alg = dnnl.algs.get(f"{spec.kind}_{getattr(spec, 'alg', '')}")

        def create(name: str, *arguments: object, version: str = "") -> c_void_p:
            function = f"{name}_primitive_desc_create{version}"
            return dnnl.create(function, dnnl.engine, *arguments, self._attributes())

        def forward(*arguments: object) -> c_void_p:
            return create(f"{spec.kind}_forward", self.propagation, *arguments)

        match spec.kind:
            case "reorder":
                ends = (src, dnnl.engine, dst, dnnl.engine)
                return dnnl.create("reorder_primitive_desc_create", *ends, self._attributes())
            case "sum" | "concat":
                count = len(problem.sources)
                sources = (c_void_p * count)(*map(md, problem.sources))
                if spec.kind == "concat":
                    return create("concat", dst, count, spec.axis, sources)
                coefficients = (c_float * count)(*spec.coefficients or [1] * count)
                return create("sum", dst, count, coefficients, sources)
            case "eltwise":
                return forward(alg, src, dst, *map(c_float, spec.parameters))
            case "binary":
                return create("binary", alg, md("src0"), md("src1"), md("src2"), dst, version="_v2")
            case "prelu":
                return forward(src, md("weights"), dst)
            case "matmul":
                return create("matmul", src, md("weights"), md("bias"), dst)
            case "inner_product":
                return forward(src, md("weights"), md("bias"), dst)
            case "convolution" | "deconvolution":
                strides, _, *rest = window_arguments(convolution_windows(problem))
                direct = dnnl.algs[f"{spec.kind}_direct"]
                return forward(direct, src, md("weights"), md("bias"), dst, strides, *rest)
            case "pooling":
                if spec.ceil_mode:
                    raise Refused("oneDNN has no ceil_mode")
                windows = windows_of(spec, problem["src"].dims[2:], spec.kernel)
                return forward(alg, src, dst, *window_arguments(windows))
            case "batch_normalization" | "group_normalization" | "layer_normalization":
                propagation = self.propagation if spec.use_global_stats else TRAINING
                arguments = (src, dst, *normalization_arguments(spec))
                return create(f"{spec.kind}_forward", propagation, *arguments)
            case "rnn":
                head, names, tail = rnn_arguments(spec)
                arguments = (*head, *map(md, names), *tail)
                return create(f"{cell_of(spec)}_forward", self.propagation, *arguments)
            case "softmax":
                alg = dnnl.algs["softmax_log" if spec.alg == "logsoftmax" else "softmax_accurate"]
                return forward(alg, src, dst, spec.axis % problem["src"].rank)
            case "reduction":
                return create("reduction", alg, src, dst, c_float(spec.p), c_float(spec.eps))
            case "resampling":
                return forward(alg, None, src, dst)
            case "shuffle":
                return forward(src, dst, spec.axis, c_int64(spec.group_size))
            case "lrn":
                scalars = map(c_float, (spec.alpha, spec.beta, spec.k))
                return forward(alg, src, dst, c_int64(spec.local_size), *scalars)
            case _:
                raise Refused(f"oneDNN has no {spec.kind}")

    def _attributes(self) -> c_void_p:
        dnnl, problem = self._dnnl, self._problem
        attributes, chain = dnnl.create("primitive_attr_create"), dnnl.create("post_ops_create")
        for index, op in enumerate(problem.spec.post_ops):
            name = f"post_op.{index}"
            if op.kind == "eltwise":
                alg = dnnl.algs[f"eltwise_{op.alg}"]
                dnnl.call("post_ops_append_eltwise", chain, alg, *map(c_float, op.parameters))
            elif op.kind == "binary":
                operands = (self._md(f"{name}.src1"), self._md(f"{name}.src2"))
                dnnl.call(
                    "post_ops_append_binary_v2", chain, dnnl.algs[f"binary_{op.alg}"], *operands
                )
            elif op.kind == "prelu":
                dnnl.call(
                    "post_ops_append_prelu", chain, mask_of_dims(problem[f"{name}.weights"].dims)
                )
            else:
                dnnl.call("post_ops_append_sum", chain, c_float(op.scale), op.zero_point, 0)
        dnnl.call("primitive_attr_set_post_ops", attributes, chain)
        for field in _QUANTIZATION:
            for name, mask in problem.document.get(field, {}).items():
                dnnl.call(f"primitive_attr_set_{field}_mask", attributes, _argument(name), mask)
        return attributes


class OneDnnSplit:
    """oneDNN has no split; its users reorder each piece out of a view."""

    def __init__(self, problem: Problem[Any], inputs: Mapping[str, Array]) -> None:
        self._pieces, start = {}, 0
        for (name, md), size in zip(problem.outputs.items(), problem.spec.sizes, strict=True):
            view = problem["src"].slice(problem.spec.axis, start, size)
            reorder = describe({"kind": "reorder", "src": view.to_json(), "dst": md.to_json()})
            self._pieces[name], start = OneDnn(reorder, inputs), start + size
        self.outputs = {name: piece.outputs["dst"] for name, piece in self._pieces.items()}
        self.impl = self._pieces["dst.0"].impl

    def run(self) -> None:
        for piece in self._pieces.values():
            piece.run()

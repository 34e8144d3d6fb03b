"""oneDNN's backward passes. Its forward pass runs once beforehand, and is not timed."""

from collections.abc import Collection, Mapping
from ctypes import c_float, c_int64, c_void_p
from typing import Any

from benchmarks.onednn import (
    ARGUMENTS,
    RNN_MATRICES,
    TRAINING,
    OneDnn,
    Refused,
    cell_of,
    normalization_arguments,
    rnn_arguments,
    window_arguments,
)
from primd.engine.catalog import describe
from primd.engine.ir.problem import Problem
from primd.engine.layout.dtypes import Array
from primd.engine.layout.geometry import windows_of
from primd.engine.ops.convolution.shape_rules import windows
from primd.engine.workbench.samples import sample_inputs

_BACKWARD, _BACKWARD_DATA = 128, 160


class _Training(OneDnn):
    propagation = TRAINING


class OneDnnBackward(OneDnn):
    """It gets the forward pass's workspace, statistics and dst, where primd computes them again."""

    def __init__(
        self,
        problem: Problem[Any],
        inputs: Mapping[str, Array],
        bound: Collection[str] = (),
        free: Collection[str] = (),
    ) -> None:
        assert problem.forward
        inputs = {**sample_inputs(problem.forward), **inputs}
        matrices = [x for x in problem.forward.inputs if x in RNN_MATRICES]
        self._forward = _Training(problem.forward, inputs, matrices)
        self._forward.run()
        super().__init__(problem, inputs, [*bound, *matrices], free)

    def _more_memories(self) -> dict[int, c_void_p]:
        kept = {ARGUMENTS[name] for name in (*self._forward.outputs, "workspace")}
        return {index: x for index, x in self._forward.memories.items() if index in kept}

    def _describe(self) -> c_void_p:
        dnnl, spec, md, forward = self._dnnl, self._problem.spec, self._md, self._problem.forward
        assert forward
        src, diffs = md("src"), (md("diff_src"), md("diff_dst"))
        alg = dnnl.algs.get(f"{spec.kind}_{getattr(spec, 'alg', '')}")
        name = f"{spec.kind}_backward"
        arguments: tuple[object, ...]
        match spec.kind:
            case "convolution" | "deconvolution" | "inner_product":
                if "src" in spec.gradients:
                    name, arguments = (
                        f"{name}_data",
                        (md("diff_src"), md("weights"), md("diff_dst")),
                    )
                else:
                    names = ("src", "diff_weights", "diff_bias", "diff_dst")
                    name, arguments = f"{name}_weights", tuple(map(md, names))
                if spec.kind != "inner_product":
                    strides, _, *rest = window_arguments(windows(forward))
                    arguments = (alg, *arguments, strides, *rest)
            case "eltwise":
                arguments = (alg, *diffs, src, *map(c_float, spec.parameters))
            case "prelu":
                arguments = (src, *map(md, ("weights", "diff_src", "diff_weights", "diff_dst")))
            case "pooling":
                along = windows_of(spec, forward["src"].dims[2:], spec.kernel)
                arguments = (alg, *diffs, *window_arguments(along))
            case "batch_normalization" | "group_normalization" | "layer_normalization":
                propagation = _BACKWARD if len(spec.gradients) > 1 else _BACKWARD_DATA
                arguments = (propagation, *diffs, src, *normalization_arguments(spec))
            case "softmax":
                alg = dnnl.algs["softmax_log" if spec.alg == "logsoftmax" else "softmax_accurate"]
                arguments = (alg, *diffs, md("diff_dst"), spec.axis % forward["src"].rank)
            case "resampling":
                arguments = (alg, None, *diffs)
            case "shuffle":
                arguments = (*diffs, spec.axis, c_int64(spec.group_size))
            case "lrn":
                scalars = map(c_float, (spec.alpha, spec.beta, spec.k))
                arguments = (alg, *diffs, src, c_int64(spec.local_size), *scalars)
            case "rnn":
                head, names, tail = rnn_arguments(spec)
                own = (md(x) or md(f"diff_{x}") for x in names)
                name = f"{cell_of(spec)}_backward"
                arguments = (_BACKWARD, *head, *own, *(md(f"diff_{x}") for x in names), *tail)
            case _:
                raise Refused(f"oneDNN has no backward {spec.kind}")
        hint = self._forward.descriptor
        return dnnl.create(f"{name}_primitive_desc_create", dnnl.engine, *arguments, hint, None)


class OneDnnMatmulBackward:
    """oneDNN has none. Its users multiply by a transposed view, as this does."""

    def __init__(self, problem: Problem[Any], inputs: Mapping[str, Array]) -> None:
        def matrices(name: str, *, transposed: bool = False) -> dict[str, Any]:
            dims, strides = (list(x) for x in (problem[name].dims, problem[name].strides))
            if transposed:
                dims[-2:], strides[-2:] = dims[:-3:-1], strides[:-3:-1]
            return {"dims": dims, "strides": strides}

        (output,) = problem.outputs
        a, b = ("diff_dst", "weights") if output == "diff_src" else ("src", "diff_dst")
        factors = {
            "src": matrices(a, transposed=a == "src"),
            "weights": matrices(b, transposed=b == "weights"),
        }
        product = describe({"kind": "matmul", **factors, "dst": problem[output].to_json()})
        peer = OneDnn(product, {"src": inputs[a], "weights": inputs[b]})
        self.run, self.impl, self.outputs = peer.run, peer.impl, {output: peer.outputs["dst"]}

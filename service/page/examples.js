// What the example buttons put in the editor.

import { pretty } from "./format.js";

const md = (name, tag) => `${name}:f32::blocked:${tag}::f0`;
const exec = (kind, impl, mds, attributes, auxiliary, shape, ms) => {
  const prop = kind === "reorder" || kind === "matmul" ? "undef" : "forward_inference";
  const fields = [kind, impl, prop, mds.join(" "), attributes, auxiliary, shape, ms];
  return `onednn_verbose,v1,primitive,exec,cpu,${fields.join(",")}`;
};
const convolution = (ms) =>
  exec("convolution", "jit:avx2", [md("src", "aBcd8b"), md("wei", "ABcd8b8a"), md("dst", "aBcd8b")],
    "attr-post-ops:eltwise_relu", "alg:convolution_direct",
    "mb1_ic64oc64_ih56oh56kh3sh1dh0ph1_iw56ow56kw3sw1dw0pw1", ms);

export const EXAMPLES = {
  "Fused matmul": pretty({
    kind: "matmul",
    src: [512, 64],
    weights: [64, 1024],
    post_ops: [
      { kind: "binary", alg: "add", mask: 2 },
      { kind: "eltwise", alg: "relu" },
      { kind: "binary", alg: "mul", mask: 3 },
    ],
  }),
  Request: pretty({
    primitive: { kind: "matmul", post_ops: [{ kind: "eltwise", alg: "relu" }] },
    inputs: [{ name: "src", data: [[1, 2]] }, { name: "weights", data: [[3, -4], [5, -6]] }],
  }),
  Graph: pretty({
    kind: "graph",
    inputs: { x: [128, 64], w: [64, 512], b: [1, 512] },
    steps: [
      { kind: "matmul", args: { src: "x", weights: "w", dst: "h" } },
      { kind: "binary", alg: "add", args: { src0: "h", src1: "b", dst: "g" } },
      { kind: "eltwise", alg: "gelu_erf", args: { src: "g", dst: "y" } },
    ],
    outputs: ["y"],
  }),
  benchdnn:
    "benchdnn --conv --attr-post-ops=add:f32:1,add:f32:3,add:f32:14 " +
    "ic3oc64_ih224oh112kh7sh2dh0ph3_iw224ow112kw7sw2dw0pw3",
  // The times are made up, and the last line is cut short to show a skipped one.
  "Verbose log": [
    exec("reorder", "jit:uni", [md("src", "abcd"), md("dst", "aBcd8b")], "", "", "1x64x56x56", 0.41),
    convolution(2.91),
    convolution(2.64),
    exec("reorder", "jit:uni", [md("src", "aBcd8b"), md("dst", "abcd")], "", "", "1x64x56x56", 0.38),
    exec("matmul", "gemm:jit:f32", [md("src", "ab"), md("wei", "ab"), md("dst", "ab")], "", "",
      "64x3136:3136x256", 1.32),
    exec("softmax", "ref:any", [md("src", "ab"), md("dst", "ab")], "",
      "alg:softmax_accurate axis:1", "64x256", 0.87),
    "onednn_verbose,v1,primitive,exec,cpu,matmul,gemm:ji",
  ].join("\n"),
};

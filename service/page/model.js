// What the page shows of a model, and of a graph's steps.

import { bar, el, note, section, table } from "./dom.js";
import { count, figure, list, ms, percent } from "./format.js";

/** `sizes` are those that the text gives to free dims; `resize` runs it with others. */
export function modelView({ name, version, format, inputs, outputs, state }, sizes, resize) {
  const free = [...new Set(inputs.flatMap((x) => x.dims).filter((dim) => typeof dim === "string"))];
  const fields = free.map((dim) => el("input", { name: dim, type: "number", min: 0, placeholder: "1", value: sizes?.[dim] ?? "" }));
  function onsubmit(event) {
    event.preventDefault();
    resize(Object.fromEntries(fields.filter((field) => field.value).map((field) => [field.name, field.valueAsNumber])));
  }
  const rows = (role, tensors) => (tensors ?? []).map((x) => [x.name, role, x.datatype, list(x.dims)]);
  return section("model", `Model ${name}, version ${version} (${format})`,
    table({ name: "", role: "", datatype: "", dims: "" }, [...rows("input", inputs), ...rows("output", outputs), ...rows("state", state)]),
    free.length > 0 && el("form", { className: "row dims", onsubmit },
      fields.map((field) => el("label", {}, field.name, field)), el("button", {}, "Run at these sizes")));
}

export function stepChart({ steps, peak }) {
  const costliest = steps.map((step, i) => ({ ...step, number: i + 1 })).sort((a, b) => b.share - a.share);
  return section("steps", `Time by step: ${count(steps.length, "step")}, costliest first`,
    table({ "#": "number", step: "step", time: "chart", "of peak": "" }, costliest.map((x) => [
      x.number,
      [el("b", {}, x.kind), x.fused && ` + ${x.fused}`, el("div", { className: "muted" }, `${x.shape} ${x.impl}`)],
      [`${ms(x.median_ms)}, ${percent(x.share)}`, bar(x.share / (costliest[0].share || 1))],
      `${percent(x.peak_share)}\n${x.bound}`,
    ])),
    note(`What follows a + is fused into its step. The peak of compute is ${figure(peak.gflops)} GFLOP/s. That of memory is a copy of as many bytes; a large one moves ${
      figure(peak.gb_per_second)} GB/s. The steps' times leave out the cost of the call itself.`));
}

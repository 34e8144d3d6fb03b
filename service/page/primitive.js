// What the page shows of one primitive.

import { bars, el, facts, note, section, table } from "./dom.js";
import { count, figure, ms, pretty, scaled } from "./format.js";

export function implementation({ kind, impl, cache, flops, bytes, dispatch, id, spec, assumed = [] }) {
  return section("implementation", "Implementation",
    facts({ kind, implementation: impl, cache, work: scaled(flops, "FLOP"), memory: scaled(bytes, "B"), id }),
    assumed.map((text) => note(`Assumed: ${text}`)),
    dispatch.length
      ? [el("h3", {}, "What was chosen, and why others declined"),
        table({ kind: "", implementation: "", reason: "prose" },
          dispatch.map((entry) => [entry.kind, entry.impl, entry.reason]))]
      : note("No faster implementation was passed over."),
    el("details", {}, el("summary", { className: "muted" }, "Canonical spec"), el("pre", {}, pretty(spec))));
}

const list = (numbers) => `[${numbers.join(", ")}]`;

function layout({ tag, strides, offset, view }) {
  return [
    tag ?? (strides ? `strides ${list(strides)}` : "row-major"),
    offset && `offset ${offset}`,
    view && `view ${list(view.dims)}${view.offsets ? ` at ${list(view.offsets)}` : ""}`,
  ].filter(Boolean).join(", ");
}

export function argumentTable({ inputs, outputs }) {
  const row = (role) => (x) => [x.name, role, x.datatype, list(x.shape), layout(x.md), x.broadcast];
  return section("arguments", "Arguments",
    table({ name: "", role: "", datatype: "", "wire shape": "", layout: "", broadcast: "" },
      [...inputs.map(row("input")), ...outputs.map(row("output"))]));
}

export function timing({ min_ms, median_ms, runs }, { flops, bytes }) {
  const rate = (amount, unit) => (median_ms ? scaled((1e3 * amount) / median_ms, unit) : "-");
  return section("timing", "Time, on generated data", facts({
    median: ms(median_ms), best: ms(min_ms), runs,
    compute: rate(flops, "FLOP/s"), traffic: rate(bytes, "B/s"),
  }));
}

export function comparison({ fused, chained, speedup, max_abs_diff }) {
  const bar = (label, { median_ms, runs }) => ({
    label, value: median_ms, second: label === "chained",
    text: `${ms(median_ms)}, ${count(runs, "run")}`,
  });
  return section("comparison", "Fused against chained",
    bars([bar("fused", fused), bar("chained", chained)]),
    note(`Medians. Speedup ${figure(speedup)}×; the results differ by at most ${figure(max_abs_diff)}.`));
}

export const noComparison = (why) => section("comparison", "Fused against chained", note(why));

export function verboseTable(lines) {
  const rows = lines.map((line) => line.split(","))
    .filter((fields) => fields.length >= 13 && fields[3] !== "create:dispatch")
    .map(([, , , event, , kind, impl, , mds, attributes, auxiliary, shape, time]) => [
      event, `${kind}\n${impl}`, time, mds.replaceAll(" ", "\n"),
      [shape, attributes.replaceAll("+", "\n+"), auxiliary].filter(Boolean).join("\n"),
    ]);
  return section("verbose", "Verbose lines",
    table({ event: "", primitive: "", ms: "number", descriptors: "", "problem and attributes": "prose" }, rows),
    el("details", {}, el("summary", { className: "muted" }, "As text"), el("pre", {}, lines.join("\n"))));
}

export function alternatives(problems, chosen, pick) {
  return section("choices", `${problems.length} alternatives`, problems.map((problem, i) =>
    el("button", { ariaPressed: String(i === chosen), onclick: () => pick(i) }, problem)));
}

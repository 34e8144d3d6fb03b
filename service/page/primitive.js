// What the page shows of one primitive.

import { bars, details, el, facts, folded, note, section, table } from "./dom.js";
import { figure, list, ms, pretty, scaled } from "./format.js";

export const assumptions = ({ assumed }) => (assumed ?? []).map((text) => note(`Assumed: ${text}`));

export function implementation(description) {
  const { kind, impl, cache, flops, bytes, dispatch, id, spec, asm } = description;
  return section("implementation", "Implementation",
    facts({ kind, implementation: impl, cache, work: scaled(flops, "FLOP"), memory: scaled(bytes, "B"), id }),
    assumptions(description),
    kind === "graph" ? fusions(dispatch) : choices(dispatch),
    folded("Canonical spec", () => pretty(spec)),
    Object.entries(asm ?? {}).map(([name, text]) => folded(`Assembly of ${name}`, () => text)));
}

const reasons = (dispatch) => table({ primitive: "", reason: "prose" },
  dispatch.map(({ kind, impl, reason }) => [`${kind}\n${impl}`, reason.startsWith("chosen") ? reason : `declined: ${reason}`]));

const choices = (dispatch) => (dispatch.length
  ? [el("h3", {}, "What was chosen, and why others declined"), reasons(dispatch)]
  : note("No faster implementation was passed over."));

function fusions(dispatch) {
  const isFusion = ({ kind, reason }) => kind === "graph" && !reason.startsWith("chosen");
  const fused = dispatch.filter(isFusion).map((entry) => el("li", {}, entry.reason));
  return [
    el("h3", {}, "What was fused"),
    fused.length ? el("ul", { id: "fused", className: "mono", tabIndex: 0 }, fused) : note("Nothing."),
    details("What runs each step", reasons(dispatch.filter((entry) => !isFusion(entry)))),
  ];
}

function layout({ tag, strides, offset, view }) {
  return [
    tag ?? (strides ? `strides ${list(strides)}` : "row-major"),
    offset && `offset ${offset}`,
    view && `view ${list(view.dims)}${view.offsets ? ` at ${list(view.offsets)}` : ""}`,
  ].filter(Boolean).join(", ");
}

export function argumentTable({ inputs, outputs }, ...more) {
  const row = (role) => (x) => [x.name, role, x.datatype, list(x.shape), layout(x.md), x.broadcast];
  return section("arguments", "Arguments",
    table({ name: "", role: "", datatype: "", "wire shape": "", layout: "", broadcast: "" },
      [...inputs.map(row("input")), ...outputs.map(row("output"))]), ...more);
}

export function timing({ median_ms, low_ms, high_ms, runs }, { flops, bytes }) {
  const rate = (amount, unit) => (median_ms ? scaled((1e3 * amount) / median_ms, unit) : "-");
  return section("timing", "Time, on generated data", facts({
    median: ms(median_ms), spread: `${figure(low_ms)} to ${ms(high_ms)}`, runs,
    compute: rate(flops, "FLOP/s"), traffic: rate(bytes, "B/s"),
  }));
}

function verdict({ speedup, speedup_low, speedup_high, within_spread }) {
  const range = `${figure(speedup_low)}× to ${figure(speedup_high)}×`;
  if (within_spread) return `The difference cannot be told from noise (${range}).`;
  return `Fused is ${figure(speedup)}× as fast as chained (${range}).`;
}

/** `compared` is the server's comparison, or the reason that there is none. */
export function comparison(compared, { kind }) {
  const titled = (...children) => section("comparison", "Fused against chained", ...children);
  if (typeof compared === "string") return titled(note(compared));
  const { fused, chained, max_abs_diff } = compared;
  const bar = (label, { median_ms }) => ({ label, value: median_ms, second: label === "chained", text: ms(median_ms) });
  return titled(bars([bar("fused", fused), bar("chained", chained)]),
    el("p", {}, verdict(compared), max_abs_diff === 0 ? " The results are equal." : ` The results differ by at most ${figure(max_abs_diff)}.`),
    note(kind === "graph"
      ? "Chained is the same graph with fusing turned off: each step runs alone, and writes its result to memory for the next."
      : "Chained is the same work as separate primitives, one for each post-op, with an f32 tensor in memory between them."));
}

/** One execution's time would contradict a benchmark's median, so it is shown only where there is no median. */
export function verboseTable(lines, { isOneCall } = {}) {
  const rows = lines.map((line) => line.split(","))
    .filter((fields) => fields.length >= 13 && fields[3] !== "create:dispatch")
    .map(([, , , event, , kind, impl, , mds, attributes, auxiliary, shape, time]) => [
      event === "exec" && !isOneCall ? event : `${event}\n${ms(Number(time))}`, `${kind}\n${impl}`, mds.replaceAll(" ", "\n"),
      [shape, attributes.replaceAll("+", "\n+"), auxiliary].filter(Boolean).join("\n"),
    ]);
  return section("verbose", "Verbose lines",
    table({ event: "", primitive: "", descriptors: "", "problem and attributes": "prose" }, rows),
    folded(isOneCall ? "As text" : "As text, with the time of a single execution", () => lines.join("\n")));
}

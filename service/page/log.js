// What the page shows of a verbose log.

import { bars, button, facts, note, section, table } from "./dom.js";
import { count, figure, ms, percent } from "./format.js";

/** `open` runs a problem's spec; `reveal` selects a line in the editor, if the log is there. */
export function logReport(report, { title, open, reveal }) {
  const { executions, total_ms, problems, skipped } = report;
  const share = (time) => percent(total_ms ? time / total_ms : 0);
  const line = (number) => (reveal ? button(number, () => reveal(number), { title: "Show this line" }) : number);
  const assumed = problems.filter((problem) => problem.assumed.length);
  return [
    section("summary", title, facts({
      executions, "distinct problems": problems.length, time: ms(total_ms),
      "in reorders": percent(report.reorder_share),
      "in reference code": percent(report.reference_share),
    }), !executions && note("No line records an execution; run with ONEDNN_VERBOSE=profile_exec.")),
    executions && section("by-primitive", "Time by primitive", bars(report.by_primitive.map((x) => ({
      label: x.kind, value: x.total_ms,
      text: `${ms(x.total_ms)}, ${share(x.total_ms)}, ${count(x.count, "call")}`,
    })))),
    report.external.length && section("external", "Another library's kernels, within those times", table(
      { kernel: "", calls: "number", ms: "number", share: "number" },
      report.external.map((x) => [x.kind, x.count, figure(x.total_ms), share(x.total_ms)]))),
    executions && section("problems", "Costliest problems", table(
      { line: "", primitive: "step", shape: "prose", calls: "number", ms: "number", share: "number", "": "" },
      problems.map((x) => [
        line(x.line), `${x.kind}\n${x.impl}${x.is_reference ? " (reference)" : ""}`,
        [x.shape, x.why_no_spec && note(x.why_no_spec)],
        x.count, figure(x.total_ms), share(x.total_ms),
        x.spec ? button("Run here", () => open(x.spec)) : "no spec",
      ]))),
    assumed.length && section("assumed", "Assumptions", table({ line: "", primitive: "", assumed: "prose" },
      assumed.map((x) => [line(x.line), x.kind, x.assumed.join("\n")]))),
    skipped.length && section("skipped", count(report.skipped_count, "skipped line"), table({ line: "", why: "prose" },
      skipped.map((x) => [line(x.line), x.why]))),
  ].filter(Boolean);
}

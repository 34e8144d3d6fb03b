// A problem's alternatives, or a sweep of masks, side by side.

import { bar, button, el, note, section } from "./dom.js";
import { figure, list, ms } from "./format.js";

/** Each problem's words that not all the others have. */
export function differences(problems) {
  const words = problems.map((problem) => problem.split(/\s+/));
  const common = new Set(words[0].filter((word) => words.every((other) => other.includes(word))));
  return words.map((own, i) => own.filter((word) => !common.has(word)).join(" ") || (common.size ? "the defaults" : problems[i]));
}

export function variantsView(title, variants, chosen, pick) {
  const longest = Math.max(...variants.map((x) => x.timing?.median_ms ?? 0)) || 1;
  function card({ label, strategy, description, timing, failure }, i) {
    const broadcast = description?.inputs.filter((x) => x.broadcast) ?? [];
    return button([
      el("b", {}, strategy ?? (broadcast.map((x) => x.broadcast).join(", ") || description?.impl || "…")),
      el("span", { className: "mono muted" }, label, broadcast.length === 1 && el("div", {}, list(broadcast[0].shape))),
      ...(timing
        ? [el("span", { className: "time" }, ms(timing.median_ms)), bar(timing.median_ms / longest),
          el("small", { className: "muted" }, `${figure(timing.low_ms)} to ${ms(timing.high_ms)}`)]
        : [el("span", {}, failure ?? "not timed yet")]),
    ], () => pick(i), { ariaPressed: String(i === chosen) });
  }
  return section("choices", title, el("div", { className: "variants" }, variants.map(card)),
    note("Each has its broadcast strategy, its median and the spread of its runs. Choose one to see it below."));
}

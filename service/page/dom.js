// Building blocks. Strings only ever become text nodes, so pasted markup stays text.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const note = (text) => el("p", { className: "muted" }, text);

export const section = (id, title, ...children) =>
  el("section", { id }, el("h2", {}, title), ...children);

export const facts = (pairs) =>
  el("dl", {}, Object.entries(pairs).map(([name, value]) =>
    el("div", {}, el("dt", {}, name), el("dd", {}, value))));

export const button = (label, onclick, properties) => el("button", { onclick, ...properties }, label);

export const details = (title, ...children) => el("details", {}, el("summary", { className: "muted" }, title), ...children);

/** Text that is made only when it is opened, as a model's spec can be megabytes. */
export function folded(title, text) {
  const code = el("pre", { tabIndex: 0 });
  return Object.assign(details(title, code), { ontoggle: () => (code.textContent ||= text()) });
}

export function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** Lets the browser paint and take input in the middle of long work. */
export async function yieldToBrowser(signal) {
  await (globalThis.scheduler?.yield?.() ?? new Promise((resume) => setTimeout(resume)));
  signal.throwIfAborted();
}

const MAX_ROWS = 200;

/** `columns` maps each heading to the class of its cells. */
export function table(columns, rows) {
  const classes = Object.values(columns);
  const line = (tag, cells) =>
    el("tr", {}, cells.map((cell, i) => el(tag, { className: classes[i] }, cell)));
  const head = el("thead", {}, line("th", Object.keys(columns)));
  const body = el("tbody", {}, rows.slice(0, MAX_ROWS).map((row) => line("td", row)));
  return el("div", {},
    el("div", { className: "scroll" }, el("table", {}, head, body)),
    rows.length > MAX_ROWS && note(`The first ${MAX_ROWS} of ${rows.length}; the API gives all.`));
}

export const bar = (share, second) =>
  styled(el("div", { className: second ? "bar second" : "bar" }), { width: `${100 * share}%` });

export function bars(items) {
  const longest = Math.max(...items.map((item) => item.value)) || 1;
  return el("div", { className: "bars" }, items.flatMap(({ label, value, text, second }) =>
    [el("span", {}, label), bar(value / longest, second), el("span", { className: "mono" }, text)]));
}

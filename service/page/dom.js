// Building blocks. Strings only ever become text nodes, so pasted markup stays text.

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

export function bars(items) {
  const longest = Math.max(...items.map((item) => item.value)) || 1;
  return el("div", { className: "bars" }, items.flatMap(({ label, value, text, second }) => {
    const bar = el("div", { className: second ? "bar second" : "bar" });
    bar.style.width = `${(100 * value) / longest}%`;
    return [el("span", {}, label), bar, el("span", { className: "mono" }, text)];
  }));
}

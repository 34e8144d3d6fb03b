// Numbers and JSON, as people read them.

export const figure = (x) => (typeof x === "number" ? String(Number(x.toPrecision(3))) : x);
export const ms = (x) => `${figure(x)} ms`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const list = (items) => `[${items.join(", ")}]`;
export const product = (dims) => dims.reduce((a, b) => a * b, 1);

export function scaled(x, unit) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(x || 1) / 3)));
  return `${figure(x / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

/** JSON that keeps short values on one line. `atom` spells strings, numbers and the like. */
export function pretty(value, atom = JSON.stringify, indent = "") {
  if (JSON.isRawJSON?.(value)) return value.rawJSON;
  if (value === null || typeof value !== "object") return atom(value);
  const inner = `${indent}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const parts = Object.entries(value).map(([key, item]) =>
    (open === "{" ? `${atom(key)}: ` : "") + pretty(item, atom, inner));
  const flat = open + parts.join(", ") + close;
  const isRow = open === "[" && value.every((item) => typeof item !== "object" || JSON.isRawJSON?.(item));
  if (isRow || indent.length + flat.length <= 52) return flat;
  return `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${indent}${close}`;
}

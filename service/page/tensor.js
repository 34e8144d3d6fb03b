// What the page shows of a tensor: all its numbers if it is small, and otherwise a summary and a heat map.

import { reader, spell } from "./datatypes.js";
import { button, details, el, facts, note } from "./dom.js";
import { figure, list, product } from "./format.js";
import { heatmap, summarize } from "./heatmap.js";
import { writeNpy } from "./npy.js";

const MAX_NUMBERS = 256;
const MAX_COLUMNS = 16;
const range = (length) => Array.from({ length }, (_, i) => i);
const coordinates = (index, shape) => shape.map((n, axis) => Math.floor(index / product(shape.slice(axis + 1))) % n);

export async function tensorView(tensor, signal) {
  const { name, datatype, shape, bytes } = tensor;
  const at = reader(datatype, await bytes.arrayBuffer());
  const text = (value) => spell(datatype, value);
  const [size, columns] = [product(shape), shape.at(-1) ?? 1];
  const grid = (height, width) => el("div", { className: "scroll" }, el("table", { className: "values" },
    range(height).flatMap((row) => range(Math.ceil(width / MAX_COLUMNS)).map((part) => {
      const start = row * columns + part * MAX_COLUMNS;
      return el("tr", {}, el("th", {}, list(coordinates(start, shape))),
        range(Math.min(MAX_COLUMNS, width - part * MAX_COLUMNS)).map((i) => el("td", { className: "number" }, text(at(start + i)))));
    }))));
  const view = el("div", { className: "tensor" }, el("div", { className: "row spread" },
    el("h3", {}, `${name}: ${datatype} ${list(shape)}`), datatype !== "BYTES" && button("Save as .npy", () => download(tensor))));
  if (!size) view.append(note("It has no elements."));
  else if (size <= MAX_NUMBERS) view.append(grid(size / columns, columns));
  else if (datatype === "BYTES") view.append(el("pre", {}, range(Math.min(size, 10_000)).map(at).join(" ")), note("Up to 10,000 are shown."));
  else {
    const found = await summarize(at, shape, signal);
    const { min, max, mean, finite, zeros, nans, infinities } = found;
    const counts = Object.entries({ elements: size, zeros, NaN: nans, infinite: infinities }).map(([what, n]) => [what, n.toLocaleString("en")]);
    view.append(
      facts({ ...(finite && { min: text(min), max: text(max), mean: figure(mean) }), ...Object.fromEntries(counts) }),
      ...heatmap(found, { at, text, label: (index) => name + list(coordinates(index, shape)) }),
      details("The first numbers", grid(Math.min(size / columns, 8), Math.min(columns, 8))));
  }
  signal.throwIfAborted();
  return view;
}

function download(tensor) {
  const href = URL.createObjectURL(writeNpy(tensor));
  el("a", { href, download: `${tensor.name}.npy` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

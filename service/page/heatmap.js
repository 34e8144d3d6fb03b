// A large tensor's summary and heat map, from one pass that leaves the tab responsive.

import { el, note, styled, yieldToBrowser } from "./dom.js";
import { count, product } from "./format.js";

const [MAX_ROWS, MAX_COLUMNS, STEP] = [128, 256, 1 << 17];
const [BLUE, WHITE, RED, NAN, INFINITE] = [[33, 102, 172], [247, 247, 247], [178, 24, 43], [0, 160, 70], [255, 190, 0]];
const css = (color) => `rgb(${color})`;

/** `peaks` has the index of the element that each cell shows: a NaN, or else the largest in magnitude. */
export async function summarize(at, shape, signal) {
  const size = product(shape);
  const dims = shape.filter((n) => n > 1);
  const columns = dims.length > 1 ? dims.at(-1) : Math.ceil(Math.sqrt(2 * size));
  const rows = Math.ceil(size / columns);
  const [height, width] = [Math.min(rows, MAX_ROWS), Math.min(columns, MAX_COLUMNS)];
  const peaks = new Float64Array(height * width).fill(-1);
  const magnitudes = new Float64Array(height * width).fill(-1);
  const found = { min: Infinity, max: -Infinity, mean: 0, nans: 0, infinities: 0, zeros: 0 };
  function scan(start, end) {
    for (let i = start; i < end; i++) {
      const value = at(i), x = Number(value), row = Math.floor(i / columns);
      const cell = Math.floor((row * height) / rows) * width + Math.floor(((i - row * columns) * width) / columns);
      if (Number.isNaN(x) || Math.abs(x) > magnitudes[cell]) {
        magnitudes[cell] = Math.abs(x);
        peaks[cell] = i;
      }
      if (Number.isFinite(x)) {
        if (value < found.min) found.min = value;
        if (value > found.max) found.max = value;
        if (x === 0) found.zeros++;
        found.mean += x / size; // divided first, so that it cannot overflow
      } else if (Number.isNaN(x)) found.nans++;
      else found.infinities++;
    }
  }
  for (let start = 0; start < size; start += STEP) {
    scan(start, Math.min(size, start + STEP));
    await yieldToBrowser(signal);
  }
  const finite = size - found.nans - found.infinities;
  return { ...found, finite, mean: found.mean * (size / finite), rows, columns, height, width, peaks };
}

/** `text` spells a value; `label` names the element at an index. */
export function heatmap({ min, max, finite, nans, infinities, rows, columns, height, width, peaks }, { at, text, label }) {
  const [low, high] = [Number(min), Number(max)];
  const isSigned = low < 0 && high > 0;
  function color(x) {
    if (!Number.isFinite(x)) return Number.isNaN(x) ? NAN : INFINITE;
    const level = isSigned ? x / Math.max(high, -low) : (x - (low < 0 ? high : low)) / (high - low || 1);
    return WHITE.map((white, i) => Math.round(white + Math.abs(level) * ((level < 0 ? BLUE : RED)[i] - white)));
  }
  const image = new ImageData(width, height);
  peaks.forEach((index, cell) => index >= 0 && image.data.set([...color(Number(at(index))), 255], 4 * cell));
  const readout = el("p", { className: "mono" }, "Point at a cell to read it.");
  function point({ offsetX, offsetY }) {
    const index = peaks[Math.floor((offsetY * height) / canvas.clientHeight) * width + Math.floor((offsetX * width) / canvas.clientWidth)];
    if (index >= 0) readout.textContent = `${label(index)} = ${text(at(index))}`;
  }
  const canvas = el("canvas", { width, height, role: "img", ariaLabel: "Heat map", onpointermove: point, onpointerdown: point });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const swatch = (background, more = "") => styled(el("span", { className: `swatch ${more}` }), { background });
  const scale = `linear-gradient(to right, ${css(color(low))}, ${isSigned ? `${css(WHITE)} ${(100 * low) / (low - high)}%, ` : ""}${css(color(high))})`;
  return [
    styled(canvas, { height: `${Math.min(256, Math.max(48, 12 * height))}px` }),
    el("div", { className: "row legend mono" },
      finite > 0 && [text(min), swatch(scale, "scale"), text(max)],
      nans > 0 && el("span", {}, swatch(css(NAN)), " NaN"), infinities > 0 && el("span", {}, swatch(css(INFINITE)), " infinite")),
    readout,
    note(`Drawn as ${count(rows, "row")} of ${columns.toLocaleString("en")}.${
      height < rows || width < columns ? " A cell shows the element of largest magnitude that it covers." : ""}`),
  ];
}

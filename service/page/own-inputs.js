// The form with a row for each argument. What it shows is what is sent.

import { $, button, el } from "./dom.js";
import { clearError, lineAndColumn, revealError } from "./errors.js";
import { list, scaled } from "./format.js";
import { parse } from "./json.js";
import { readNpy } from "./npy.js";
import { Refusal } from "./refusal.js";
import { load, save } from "./saved.js";

const TENSOR_ID = /^[0-9a-f]{32}$/;
// A row that the current spec has no use for is put away with its values, until its name comes again.
let rows = [];
let version = 0, serial = 0;
const visible = () => rows.filter((row) => !row.node.hidden);
const isFilled = (row) => Boolean(row.file || row.values.value.trim());
const named = (name) => rows.find((row) => row.name.value === name);

export const inputsVersion = () => version;

function store() {
  save("inputs", rows.map(({ name, values, node, argument }) =>
    ({ name: name.value, text: values.value, hidden: node.hidden, argument })));
}

function changed() {
  version++;
  store();
  $("inputs").dispatchEvent(new Event("change", { bubbles: true }));
}

export function addInput({ name = "", text = "", hidden = false, argument } = {}) {
  const error = el("p", { id: `input-error-${serial++}`, className: "error", role: "alert", hidden: true });
  const picker = el("input", { type: "file", accept: ".npy", hidden: true, onchange() {
    attach(row, picker.files[0]);
    picker.value = "";
  } });
  const row = {
    name: el("input", { value: name, placeholder: "name, such as src", ariaLabel: "Argument", autocapitalize: "off", oninput() {
      describe(row, undefined);
      changed();
    } }),
    values: el("textarea", { value: text, rows: 2, placeholder: "[[1, 2], [3, 4]]", spellcheck: false, oninput() {
      clearError(row.values);
      changed();
    } }),
    hint: el("span", { className: "muted mono" }),
    chip: el("p", { className: "mono", hidden: true }),
  };
  function remove() {
    if (isFilled(row)) row.node.hidden = true;
    else discard(row);
    changed();
  }
  row.values.setAttribute("aria-describedby", error.id);
  row.node = el("div", { className: "input", hidden },
    el("div", { className: "row" }, row.name, row.hint, button(".npy", () => picker.click(), { title: "Pick a .npy file" }),
      button("×", remove, { ariaLabel: "Leave this input out" })),
    picker, row.values, row.chip, error);
  describe(row, argument);
  rows.push(row);
  $("inputs").append(row.node);
  return row;
}

function discard(row) {
  row.node.remove();
  rows = rows.filter((other) => other !== row);
}

function describe(row, argument) {
  row.argument = argument && { datatype: argument.datatype, shape: argument.shape };
  row.hint.textContent = argument ? `${argument.datatype} ${list(argument.shape)}` : "";
  row.values.ariaLabel = `Values of ${row.name.value}`;
}

function attach(row, file) {
  row.file = file;
  row.node.hidden = false;
  row.values.hidden = Boolean(file);
  row.chip.hidden = !file;
  if (file) row.chip.replaceChildren(`${file.name}, ${scaled(file.size, "B")} `, button("Remove", () => attach(row, undefined)));
  clearError(row.values);
  changed();
}

/** Shows a row for each of these arguments, and for no other. */
export function offerInputs(inputs) {
  const before = visible().filter(isFilled).length;
  for (const row of rows) isFilled(row) ? (row.node.hidden = true) : discard(row);
  for (const argument of inputs) {
    const row = named(argument.name) ?? addInput({ name: argument.name });
    row.node.hidden = false;
    describe(row, argument);
    $("inputs").append(row.node);
  }
  if (before !== visible().filter(isFilled).length) version++;
  store();
}

/** Empty rows are offers for the last spec, and would mislead beside another. */
export function withdrawOffers() {
  for (const row of rows) isFilled(row) ? describe(row, undefined) : discard(row);
  store();
}

/** A spec without dims cannot list its arguments, so they are offered as the server misses them. */
export function offerMissing({ message }) {
  const name = /there is no tensor '([^']+)' to take/.exec(message)?.[1];
  if (name) (named(name) ?? addInput({ name })).node.hidden = false;
}

/** A file goes to the argument that it is named after. A lone file may take the only empty row. */
export function attachFiles(files) {
  for (const file of files) {
    const name = file.name.replace(/\.npy$/i, "");
    const empty = visible().filter((row) => !isFilled(row));
    const row = named(name) ?? (files.length === 1 && empty.length === 1 ? empty[0] : addInput({ name }));
    row.name.value ||= name;
    attach(row, file);
    row.node.scrollIntoView({ block: "nearest" });
  }
}

/** A message's entries for the filled rows, and the bytes that follow it. */
export async function readInputs(signal) {
  const [entries, payloads] = [[], []];
  for (const row of visible()) clearError(row.values);
  for (const row of visible().filter(isFilled)) {
    const name = row.name.value.trim();
    try {
      if (!name) throw new Error("name the argument that these values are for");
      if (row.file) {
        const { bytes, ...type } = await readNpy(row.file, signal);
        entries.push({ name, ...type, parameters: { binary_data_size: bytes.size } });
        payloads.push(bytes);
      } else entries.push({ name, ...readTyped(row) });
    } catch (error) {
      throw new Refusal(error.message, { input: row, span: error.span });
    }
  }
  return { entries, payloads };
}

function readTyped({ values: { value: text }, argument }) {
  if (TENSOR_ID.test(text.trim())) return { parameters: { tensor_id: text.trim() } };
  const isBare = !/^\s*[[{]/.test(text); // numbers such as "1, 2, 3", which are a list
  let found;
  try {
    found = parse(isBare ? `[${text}]` : text);
  } catch (error) {
    if (isBare) error.span &&= [Math.max(0, error.span[0] - 1), Math.max(1, error.span[1] - 1)];
    throw error;
  }
  if (!Array.isArray(found)) return found;
  // Numbers without a datatype are FP64, which would round a long integer.
  const isLong = argument ? argument.datatype === "INT64" : /\d{16}/.test(text) && !/[.a-z]/i.test(text);
  return { data: found, datatype: isLong ? "INT64" : undefined };
}

/** Whether the error belongs to a row, and so was shown there. */
export function showAtInput({ input, field, span, message }) {
  const row = input ?? visible().find((x) => x.name.value.trim() === field);
  if (!row) return false;
  revealError(row.values, span && lineAndColumn(row.values.value, span[0]), message);
  row.values.focus();
  if (span) row.values.setSelectionRange(...span);
  return true;
}

for (const row of load("inputs") ?? []) addInput(row);

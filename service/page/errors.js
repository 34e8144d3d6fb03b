// Shows a refusal beside what caused it.

import { el } from "./dom.js";
import { kindOf } from "./input.js";
import { locate } from "./locate.js";

export function clearError(input) {
  input.ariaInvalid = "false";
  boxOf(input).hidden = true;
}

export function showError(input, ...content) {
  input.ariaInvalid = "true";
  boxOf(input).replaceChildren(...content);
  boxOf(input).hidden = false;
}

/** `text` is what was sent; if the editor has moved on, nothing in it is selected. */
export function showInEditor(editor, text, error) {
  const field = error.field?.replace(/^primitive(\.|$)/, "");
  const span = editor.value === text && spanOf(text, field, error);
  const point = () => span && select(editor, ...span);
  const label = field && el("button", { onclick: point, disabled: !span }, field);
  showError(editor, label || "", error.message);
  point();
}

export function select(editor, start, end) {
  // Browsers do not all scroll to a selection: measure the text before it.
  const text = editor.value;
  editor.value = text.slice(0, start);
  const below = editor.scrollHeight > editor.clientHeight ? editor.scrollHeight : 0;
  editor.value = text;
  editor.focus();
  editor.setSelectionRange(start, end);
  editor.scrollTop = below - editor.clientHeight / 2;
}

const boxOf = (input) => document.getElementById(input.getAttribute("aria-describedby"));

function spanOf(text, field, { offset, message }) {
  if (offset !== undefined) return [Number(offset), Number(offset) + 1];
  if (kindOf(text) === "spec") return field && locate(text, field);
  // A problem string has no fields, but the message quotes the part at fault.
  const quoted = /'([^']{2,})'/.exec(message)?.[1];
  const start = quoted ? text.indexOf(quoted) : -1;
  return start >= 0 && [start, start + quoted.length];
}

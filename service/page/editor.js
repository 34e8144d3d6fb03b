// The text box. Whatever replaces its text leaves the old text in a list and, unless it is long, can be undone.

import { $, el, styled } from "./dom.js";
import { clearError } from "./errors.js";
import { EXAMPLES } from "./examples.js";
import { kindOf } from "./input.js";
import { load, save, SHARED } from "./saved.js";

const READINGS = { empty: "", json: "Read as JSON", curl: "Read as a curl command", problem: "Read as a problem string", log: "Read as a verbose log" };
const MAX_EARLIER = 30;
const MAX_UNDOABLE = 1e6; // lines times characters, as insertText lays the box out again for each line
export const editor = $("editor");
let earlier = [];
let placed; // the text that the page last put in; unlike typed text, it is not listed as an earlier one

function edited() {
  const kind = kindOf(editor.value);
  $("reading").textContent = READINGS[kind];
  editor.wrap = kind === "log" ? "off" : "soft";
  clearError(editor);
  save("text", editor.value);
}

function listEarlier(...texts) {
  earlier = [...new Set([...texts, ...earlier, ...(load("earlier", SHARED) ?? [])])].slice(0, MAX_EARLIER);
  $("earlier").hidden = !earlier.length;
  $("earlier").replaceChildren(el("option", { hidden: true }, "Earlier texts"),
    ...earlier.map((text) => el("option", {}, text.slice(0, 400).replace(/\s+/g, " ").slice(0, 80))));
}

export function replaceText(text) {
  if (text === editor.value) return;
  if (editor.value.trim() && ![placed, ...Object.values(EXAMPLES)].includes(editor.value)) {
    listEarlier(editor.value);
    save("earlier", earlier, SHARED);
  }
  placed = text;
  const focused = document.activeElement;
  editor.inputMode = "none"; // or a phone opens its keyboard
  editor.focus({ preventScroll: true });
  editor.select();
  // Only insertText keeps the browser's own undo.
  if (text.split("\n").length * text.length > MAX_UNDOABLE || !document.execCommand("insertText", false, text)) {
    editor.value = text;
    editor.dispatchEvent(new Event("input", { bubbles: true }));
  }
  editor.scrollTo(0, 0);
  editor.blur();
  editor.inputMode = "";
  focused?.focus({ preventScroll: true });
}

export function select(start, end) {
  // Browsers do not all scroll to a selection. It is measured in a copy, as setting the value clears the undo.
  const copy = styled(el("textarea", { value: editor.value.slice(0, start), wrap: editor.wrap }),
    { position: "fixed", visibility: "hidden", height: "0", width: `${editor.offsetWidth}px` });
  editor.after(copy);
  editor.focus();
  editor.setSelectionRange(start, end);
  editor.scrollTop = copy.scrollHeight - editor.clientHeight / 2;
  copy.remove();
}

export function selectLine(number) {
  const lines = editor.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
  select(start, start + (lines[number - 1]?.length ?? 0));
}

editor.addEventListener("input", edited);
$("earlier").onchange = ({ target }) => {
  replaceText(earlier[target.selectedIndex - 1]);
  target.selectedIndex = 0;
};
editor.value = load("text") ?? EXAMPLES["Fused matmul"];
edited();
listEarlier();

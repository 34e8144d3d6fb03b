// One piece of work at a time: its progress, its cancelling, its error, and whether its results are stale.

import { request } from "./api.js";
import { $, button } from "./dom.js";
import { editor, select } from "./editor.js";
import { clearError, lineAndColumn, revealError } from "./errors.js";
import { inputsVersion, offerMissing, showAtInput } from "./own-inputs.js";
import { keyError, showServer } from "./server.js";

const [results, status] = [$("results"), $("status")];
let running = new AbortController();
let shown = {};

/**
 * Runs `work` in place of whatever is running, so that a late reply never overwrites a newer one.
 * `source` has the `text` and the version of the `inputs` that it depends on, and can `locate` an error.
 */
export async function attempt(source, work) {
  running.abort();
  const { signal } = (running = new AbortController());
  const start = Date.now();
  const clock = setInterval(() => ($("elapsed").textContent = `${Math.round((Date.now() - start) / 1000)} s`), 1000);
  signal.addEventListener("abort", () => clearInterval(clock));
  shown = source;
  clearError(editor);
  results.replaceChildren();
  if (!source.keepsAlternatives) $("alternatives").replaceChildren();
  setBusy(true, "Running…");
  let outcome = "";
  try {
    await work({
      signal,
      request: (path, options) => request(path, { ...options, signal }),
      post: (path, message) => request(path, { body: JSON.stringify(message), signal }),
      say: (text) => (status.textContent = text),
      show,
    });
  } catch (error) {
    if (signal.aborted) return;
    outcome = results.childElementCount ? "This stopped early; see the error." : "Nothing ran; see the error.";
    report(error, source);
  }
  if (signal.aborted) return;
  clearInterval(clock);
  setBusy(false, outcome);
  showServer();
}

export function cancel() {
  if (results.ariaBusy !== "true") return;
  running.abort();
  setBusy(false, "Cancelled.");
}

export function markStale() {
  const { text = editor.value, inputs = inputsVersion() } = shown;
  $("stale").hidden = !results.childElementCount || (text === editor.value && inputs === inputsVersion());
}

function setBusy(busy, text) {
  results.ariaBusy = String(busy);
  status.textContent = text;
  $("cancel").hidden = !busy;
  $("elapsed").textContent = "";
  markStale();
}

function show(...sections) {
  const isFirst = !results.childElementCount;
  results.append(...sections.filter(Boolean));
  markStale();
  const { top } = $("output").getBoundingClientRect();
  if (isFirst && !shown.keepsAlternatives && (top < 0 || top > innerHeight / 3)) $("output").scrollIntoView();
}

function report(error, { text, locate, inputs }) {
  if (error.code === "unauthorized") {
    revealError($("key"), keyError());
    return $("key").focus();
  }
  offerMissing(error);
  if (inputs !== undefined && showAtInput(error)) return;
  const span = editor.value === text && (error.span ?? locate?.(error));
  const field = error.field?.replace(/^primitive(\.|$)/, "");
  const point = () => span && select(...span);
  point();
  revealError(editor, field && button(field, point, { disabled: !span }), span && lineAndColumn(text, span[0]), error.message);
}

// Tells a spec, a problem string and a log apart.

import { Refusal } from "./api.js";

const VERBOSE = /(onednn|dnnl|mkldnn)_verbose,/;
const CONTINUATION = /\\\r?\n/g;

export function kindOf(text) {
  const trimmed = text.trim();
  if (!trimmed) return "empty";
  const severalLines = trimmed.replace(CONTINUATION, " ").includes("\n");
  // A log may open with a line of JSON, but no spec has a line that starts as a verbose one.
  if (trimmed.startsWith("{") && !/^\w+_verbose,/m.test(trimmed)) return "spec";
  return severalLines && VERBOSE.test(trimmed) ? "log" : "problem";
}

/** The JSON text of the primitive. A spec goes as typed: JavaScript would round its numbers. */
export function primitiveOf(text) {
  if (kindOf(text) !== "spec") {
    const problem = text.replace(CONTINUATION, " ").replace(/\s*\n\s*/g, " ").trim();
    return JSON.stringify({ problem });
  }
  try {
    JSON.parse(text);
  } catch (error) {
    const position = /position (\d+)/.exec(error.message);
    throw new Refusal(`this is not valid JSON: ${error.message}`, { offset: position?.[1] });
  }
  return text.trim();
}

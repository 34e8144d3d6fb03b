// Reads the editor's text as a spec, a request, a curl command, a problem string or a log.

import { CURL, readCurl } from "./curl.js";
import { parse, spans } from "./json.js";
import { Refusal } from "./refusal.js";

const VERBOSE = /(onednn|dnnl|mkldnn)_verbose,/;
const CONTINUATION = /\\\r?\n/g;
const EXECUTES = /^\/v[12](\/execute|\/(primitives|models)\/\w[\w.-]*(\/versions\/\d+)?\/(execute|infer))(\?.*)?$/;
const DESCRIBES = /^\/v1\/(primitives|explain|benchmark|compare)(\?.*)?$/;

export function kindOf(text) {
  const trimmed = text.trim();
  if (!trimmed) return "empty";
  if (CURL.test(trimmed)) return "curl";
  const severalLines = trimmed.replace(CONTINUATION, " ").includes("\n");
  // A log may open with a line of JSON, but no spec has a line that starts as a verbose one.
  if (/^(\{|\[\s*[{["]|"\w+"\s*:|\/[/*])/.test(trimmed) && !/^\w+_verbose,/m.test(trimmed)) return "json";
  return severalLines && VERBOSE.test(trimmed) ? "log" : "problem";
}

/**
 * Gives `{log}`, or `{message}`, with the `path` to execute it at if it brings inputs of its own.
 * `locate` finds the span of an error's field in the text.
 */
export function read(text) {
  const kind = kindOf(text);
  if (kind === "empty") throw new Refusal("Paste something to run, or choose an example.");
  if (kind === "log") return { log: text };
  if (kind === "json") return readJson(text.replace(/^\uFEFF/, " "), (span) => span);
  if (kind === "curl") return readCommand(readCurl(text));
  const problem = text.replace(CONTINUATION, " ").replace(/\s*\n\s*/g, " ").trim();
  return { message: { primitive: { problem } }, locate: (error) => quotedIn(text, error) };
}

function readCommand({ path, urlSpan, body, unused }) {
  if (path === "/v1/logs/analyze") return { log: body.text, unused, isQuoted: true };
  if (!EXECUTES.test(path) && !DESCRIBES.test(path)) {
    throw new Refusal(`the page executes, explains and times; run ${path} in a shell`, { span: urlSpan });
  }
  const place = ([start, end]) => (end ? [body.places[start], body.places[end - 1] + 1] : body.span);
  if (EXECUTES.test(path)) return { ...readJson(body.text, place, path), unused };
  return { ...readJson(body.text, place), unused: [...unused, ...(path.match(/\?.*/) ?? [])] };
}

function readJson(text, place, path) {
  let found;
  try {
    found = parse(text);
    if (found?.constructor !== Object) {
      throw new Refusal("a spec or a request is one JSON object, in { }", { span: [0, text.length] });
    }
  } catch (error) {
    throw Object.assign(error, { span: error.span && place(error.span) });
  }
  const isMessage = path || "primitive" in found || (!("kind" in found) && Array.isArray(found.inputs));
  if (isMessage && "inputs" in found) path ??= "/v1/execute";
  function locate(error) {
    const span = (error.field && spanOfField(text, found, error.field)) || quotedIn(text, error);
    return span && place(span);
  }
  return { message: isMessage ? found : { primitive: found }, path, locate };
}

/** The field's span or, if it was left out, that of its nearest parent. */
function spanOfField(text, { inputs }, field) {
  const known = spans(text);
  for (const path = field.replace(/^primitive\./, "").split("."); path.length; path.pop()) {
    const name = path.join(".");
    const input = Array.isArray(inputs) ? inputs.findIndex((entry) => entry?.name === name) : -1;
    const span = known.get(`primitive.${name}`) ?? known.get(`inputs.${input}`) ?? known.get(name);
    if (span) return span;
  }
}

/** A problem string has no fields, but the message quotes the part at fault. */
function quotedIn(text, { message }) {
  const quoted = /'([^']{2,})'/.exec(message)?.[1];
  const start = quoted ? text.indexOf(quoted) : -1;
  return start >= 0 && [start, start + quoted.length];
}

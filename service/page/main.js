// Wires the editor to the server and the views.

import { request } from "./api.js";
import { el, facts, note } from "./dom.js";
import { clearError, select, showError, showInEditor } from "./errors.js";
import { EXAMPLES } from "./examples.js";
import { pretty } from "./format.js";
import { kindOf, primitiveOf } from "./input.js";
import { logReport } from "./log.js";
import * as view from "./primitive.js";
import { logSnippets, primitiveSnippets } from "./snippets.js";

const $ = (id) => document.getElementById(id);
const [editor, results, status] = ["editor", "results", "status"].map($);
const key = () => $("key").value.trim();
const READINGS = { empty: "", spec: "Read as a JSON spec", problem: "Read as a problem string", log: "Read as a verbose log" };
let running = new AbortController();

/** Runs `work` in place of whatever is running, so that a late reply never overwrites a newer one. */
async function attempt(work) {
  running.abort();
  const { signal } = (running = new AbortController());
  const text = editor.value;
  clearError(editor);
  results.replaceChildren();
  results.ariaBusy = "true";
  status.textContent = "Running…";
  try {
    await work((path, body, type) => request(path, { key: key(), body, type, signal }));
  } catch (error) {
    if (signal.aborted) return;
    if (error.code === "unauthorized") {
      showError($("key"), "The API key is missing or wrong; enter it here.");
      $("key").focus();
    } else showInEditor(editor, text, error);
  }
  status.textContent = results.childElementCount ? "" : "Nothing ran; see the error.";
  await showServer();
  if (!signal.aborted) results.ariaBusy = "false";
}

async function runPrimitive(post, primitive) {
  const body = `{"primitive": ${primitive}}`;
  const description = await post("/v1/explain", body);
  if (description.alternatives?.length > 1) offer(description.alternatives, 0);
  const fusible = description.kind === "graph" || description.spec.post_ops?.length > 0;
  const described = view.implementation(description);
  const snippets = primitiveSnippets(primitive, fusible ? "compare" : "benchmark", Boolean(key()));
  results.append(described, view.argumentTable(description), snippets);

  status.textContent = "Timing…";
  const timed = await post("/v1/benchmark", body);
  const timing = view.timing(timed, description);
  described.after(timing);
  snippets.before(view.verboseTable([...description.verbose, ...timed.verbose]));
  timing.after(fusible
    ? view.comparison(await post("/v1/compare", body))
    : view.noComparison("Nothing to fuse: add post-ops, or run a graph."));
}

function offer(problems, chosen) {
  $("alternatives").replaceChildren(view.alternatives(problems, chosen, (i) => {
    offer(problems, i);
    attempt((post) => runPrimitive(post, JSON.stringify({ problem: problems[i] })));
  }));
}

async function runLog(post, log) {
  const report = await post("/v1/logs/analyze", log, "text/plain");
  function reveal(number) {
    const lines = log.split("\n");
    const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
    edit(log);
    select(editor, start, start + (lines[number - 1]?.length ?? 0));
  }
  function open(spec) {
    edit(pretty(spec));
    run();
    $("alternatives").append(el("section", {},
      el("button", { onclick: () => (edit(log), run()) }, "Back to the log")));
  }
  results.append(...logReport(report, { open, reveal }), logSnippets(log, Boolean(key())));
}

function run() {
  const text = editor.value;
  const kind = kindOf(text);
  if (kind === "empty") return showError(editor, "Paste something to run, or choose an example.");
  $("alternatives").replaceChildren();
  attempt((post) => (kind === "log" ? runLog(post, text) : runPrimitive(post, primitiveOf(text))));
}

function edited() {
  $("reading").textContent = READINGS[kindOf(editor.value)];
  editor.wrap = kindOf(editor.value) === "log" ? "off" : "soft";
  clearError(editor);
}

function edit(text) {
  editor.value = text;
  edited();
}

async function showServer() {
  const sent = key();
  try {
    const { version, isa, threads, cache } = await request("/v1/info", { key: sent });
    clearError($("key"));
    $("server").replaceChildren(facts({ version, ISA: isa, threads }), el("h3", {}, "Primitive cache"),
      facts({ size: `${cache.size} of ${cache.capacity}`, hits: cache.hits, misses: cache.misses, evictions: cache.evictions }));
  } catch (error) {
    if (sent !== key()) return;
    const needsKey = error.code === "unauthorized";
    $("server").replaceChildren(note(needsKey ? "This server needs its API key." : error.message));
  }
}

$("examples").append(...Object.entries(EXAMPLES).map(([name, text]) =>
  el("button", { onclick: () => (edit(text), run()) }, name)));
$("run").onclick = run;
$("key").onchange = showServer;
editor.oninput = edited;
editor.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
};
edit(editor.value || EXAMPLES["Fused matmul"]);
showServer();

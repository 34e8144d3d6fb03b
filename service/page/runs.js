// What running the editor's text, or a log, does.

import { key } from "./api.js";
import { attempt } from "./attempt.js";
import { $, button, el, note } from "./dom.js";
import { editor, replaceText, selectLine } from "./editor.js";
import { execute } from "./execution.js";
import { pretty } from "./format.js";
import { read } from "./input.js";
import { logReport } from "./log.js";
import { inputsVersion, readInputs, withdrawOffers } from "./own-inputs.js";
import { Refusal } from "./refusal.js";
import { logSnippets } from "./snippets.js";
import { explainAndTime } from "./workbench.js";

export function runText(text) {
  replaceText(text);
  return runEditor();
}

export const openSpec = (spec) => runText(pretty(spec));

function withText(source, work) {
  source.text = editor.value;
  return attempt(source, async (run) => {
    Object.assign(source, read(source.text));
    await work(run, source);
    if (source.unused?.length) $("results").firstChild.append(note(`Not used from the command: ${source.unused.join(", ")}.`));
  });
}

export const runEditor = () => withText({}, (run, source) => {
  withdrawOffers();
  if (source.log !== undefined) return analyze(run, source);
  return source.path ? execute(run, source.path, source.message) : explainAndTime(run, source, openSpec);
});

export const runOnInputs = () => withText({ inputs: inputsVersion() }, async (run, { message, path = "/v1/execute" }) => {
  if (!message) throw new Refusal('a log takes no inputs; choose "Run here" on one of its problems first');
  const { entries, payloads } = await readInputs(run.signal);
  if (!entries.length) throw new Refusal('give an input some numbers or a .npy file first; "Run" lists the arguments');
  await execute(run, path, { ...message, inputs: [message.inputs ?? [], entries].flat() }, payloads);
});

/** A file that is too long for the editor goes straight to the server. */
export function runLogFile(file) {
  const source = { log: file };
  return attempt(source, (run) => analyze(run, source));
}

async function analyze(run, source) {
  const { log, text, isQuoted } = source;
  run.say("Reading the log…");
  const report = (source.report ??= await run.request("/v1/logs/analyze", { body: log }));
  run.signal.throwIfAborted();
  function back() {
    if (text) replaceText(text);
    attempt(source, (next) => analyze(next, source));
  }
  function open(spec) {
    openSpec(spec);
    $("alternatives").append(el("section", {}, button("Back to the log", back)));
  }
  const reveal = text && !isQuoted && ((number) => (replaceText(text), selectLine(number)));
  run.show(...logReport(report, { title: log.name ? `Log: ${log.name}` : "Log", open, reveal }), logSnippets(log, Boolean(key())));
}

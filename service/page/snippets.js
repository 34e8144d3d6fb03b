// The page's calls as curl and as Python. The key itself never enters them.

import { el, note, section } from "./dom.js";
import { pretty } from "./format.js";

const MAX_INLINE_LOG = 20_000;
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const python = (x) => new Map([[true, "True"], [false, "False"], [null, "None"]]).get(x) ?? JSON.stringify(x);
const connect = (keyed) =>
  `with primd.Client(${python(location.origin)}) as client:${keyed ? "  # reads $PRIMD_API_KEY" : ""}`;

function curl(path, type, data, keyed) {
  return [
    `curl -sS ${quoted(location.origin + path)}`,
    keyed && '-H "Authorization: Bearer $PRIMD_API_KEY"',
    `-H 'Content-Type: ${type}'`,
    data,
  ].filter(Boolean).join(" \\\n  ");
}

/** `call` is "benchmark" or "compare": a route, and the client's method. */
export function primitiveSnippets(spec, call, keyed) {
  const data = `--data-raw ${quoted(pretty({ primitive: spec }))}`;
  return shown(curl(`/v1/${call}`, "application/json", data, keyed), [
    "import primd",
    "",
    `spec = ${pretty(spec, python)}`,
    connect(keyed),
    `    print(client.${call}(spec))`,
  ]);
}

export const requestSnippet = (path, message, keyed) => section("snippets", "The same call",
  block("curl", curl(path, "application/json", `--data-raw ${quoted(pretty(message))}`, keyed)));

/** `log` is text or a file. */
export function logSnippets(log, keyed) {
  const inline = typeof log === "string" && log.length <= MAX_INLINE_LOG;
  const data = inline ? `--data-raw ${quoted(log)}` : "--data-binary @onednn.log";
  const lines = inline && log.split("\n").map((line) => `    ${python(line)},`);
  return shown(curl("/v1/logs/analyze", "text/plain", data, keyed), [
    ...(inline ? [] : ["from pathlib import Path", ""]),
    "import primd",
    "",
    inline ? `log = "\\n".join([\n${lines.join("\n")}\n])` : 'log = Path("onednn.log")',
    connect(keyed),
    "    print(client.analyze_log(log))",
  ], !inline && note("This log is long: save it as onednn.log first."));
}

function shown(shell, pythonLines, remark) {
  return section("snippets", "The same call", remark,
    block("curl", shell), block("Python", pythonLines.join("\n")));
}

function block(title, text) {
  const code = el("pre", { id: title.toLowerCase(), tabIndex: 0 }, text);
  async function copy({ target }) {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // there is no clipboard over plain HTTP
    }
    setTimeout(() => (target.textContent = "Copy"), 1500);
  }
  const bar = el("div", { className: "row spread" },
    el("h3", {}, title), el("button", { onclick: copy }, "Copy"));
  return el("div", {}, bar, code);
}

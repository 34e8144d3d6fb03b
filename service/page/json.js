// JSON with exact numbers, and with the place of each member and mistake, which JSON.parse does not give.

import { Refusal } from "./refusal.js";

const TOKEN = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|[{}[\],:]|[^ \t\r\n{}[\],:"]+/g;
const LITERAL = /^(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|true|false|null)$/;
const MAX_DEPTH = 200;
const HINTS = [
  [/^['“”‘’]/, "use straight double quotes"],
  [/^(\/[/*]|#)/, "JSON has no comments"],
  [/^(True|False|None)$/, "write true, false or null"],
  [/^[+-]?(nan|inf|infinity)$/i, 'write "NaN", "Infinity" or "-Infinity", with the quotes'],
  [/^[+-]?\.?\d/, "write numbers as in 0.5, 1.0 or -2e3"],
  [/^\s/, "this is a special space; type an ordinary one"],
  [/^[a-z_]/i, "text needs double quotes"],
];

/** Each member's [start, end] by dotted path, but for numbers in lists. Throws at the first mistake. */
export function spans(text) {
  const tokens = text.matchAll(TOKEN);
  const found = new Map();
  let last, token = tokens.next().value;
  const take = () => ([last, token] = [token, tokens.next().value])[0];
  const skip = (mark) => token?.[0] === mark && take();
  const end = (of) => of.index + of[0].length;
  function fail(why, at) {
    throw new Refusal(`this is not valid JSON: ${why}`, { span: at ? [at.index, end(at)] : [0, text.length] });
  }
  function expected(what, opener) {
    if (!token) fail(opener ? `this ${opener[0]} is never closed` : `the text ends where ${what} should be`, opener ?? last);
    const hint = !LITERAL.test(token[0]) && HINTS.find(([pattern]) => pattern.test(token[0]))?.[1];
    fail(`expected ${what} before ${token[0].slice(0, 30)}${hint ? `; ${hint}` : ""}`, token);
  }
  function string() {
    try {
      return JSON.parse(take()[0]);
    } catch {
      fail(/."$/.test(last[0]) ? "this string has a tab or a bad escape" : "this string has no closing quote", last);
    }
  }
  function members(path, opener) {
    const closer = opener[0] === "{" ? "}" : "]";
    const names = new Set();
    if (path.length > MAX_DEPTH) fail("it is nested too deeply", opener);
    for (let i = 0; !skip(closer); i++) {
      if (i && !skip(",")) expected(`a comma or ${closer}`, opener);
      if (i && token?.[0] === closer) fail("nothing follows this comma; remove it", last);
      const start = token?.index;
      let name = i;
      if (closer === "}") {
        if (!token?.[0].startsWith('"')) expected("a name", opener);
        if (names.has((name = string()))) fail(`${last[0]} is given twice; keep one`, last);
        names.add(name);
        if (!skip(":")) expected("a colon");
      }
      value([...path, name]);
      if (closer === "}" || !LITERAL.test(last[0])) found.set([...path, name].join("."), [start, end(last)]);
    }
  }
  function value(path) {
    if (skip("{") || skip("[")) members(path, last);
    else if (token?.[0].startsWith('"')) string();
    else if (token && LITERAL.test(token[0])) take();
    else expected("a value");
  }
  value([]);
  if (token) expected("the end of the text");
  return found;
}

/** A number that JavaScript would respell stays as it was typed. */
export function parse(text) {
  spans(text);
  return JSON.parse(text, (_, value, { source } = {}) => {
    if (typeof value !== "number") return value;
    if (source) return source === String(value) ? value : JSON.rawJSON(source);
    if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    throw new Refusal(`this browser would round ${value}; use a newer one, or a .npy file`);
  });
}

export const parseReply = (text) => JSON.parse(text, /[[:,]-?\d{16,}[,\]}]/.test(text)
  ? (_, value, { source } = {}) => (/^-?\d{16,}$/.test(source) ? JSON.rawJSON(source) : value)
  : undefined);

// Takes the path and the body out of a pasted curl command.

import { Refusal } from "./refusal.js";

const PIECE = /(\\\r?\n)|(\s+)|'([^']*)'|"((?:[^"\\]|\\[^])*)"|\\([^])|([^\s'"\\]+)|[^]/g;
const DATA = /^(-[sSfvikL]*d|--data(-raw|-binary|-ascii)?|--json)$/;
const QUIET = /^(-[sSfvikL]+|--(silent|show-error|fail|compressed|url)|-XPOST)$/;
const WITH_VALUE = /^(-[HXomuwAe]|--(header|request|output|max-time|user|write-out|retry))$/;
export const CURL = /^\s*(\$\s+)?curl\s/;

/** The shell's words. `places` has the index in `text` of each character of a word. */
function words(text) {
  const found = [];
  let word;
  for (const { 0: piece, 1: continued, 2: space, 3: single, 4: double, 5: escaped, 6: bare, index } of text.matchAll(PIECE)) {
    if (space) word = null;
    if (space || continued) continue;
    const content = single ?? double ?? escaped ?? bare;
    if (content === undefined) throw new Refusal(`this ${piece} is never closed`, { span: [index, index + 1] });
    if (!word) found.push((word = { text: "", places: [], span: [index] }));
    word.span[1] = index + piece.length;
    for (let i = 0; i < content.length; i++) {
      if (double && content[i] === "\\" && '"\\$`'.includes(content[i + 1])) i++;
      word.text += content[i];
      word.places.push(index + i + (bare ? 0 : 1));
    }
  }
  return found;
}

/** `unused` lists what the command says and the page does not do. */
export function readCurl(text) {
  const rest = words(text);
  rest.splice(0, rest.findIndex((word) => word.text === "curl") + 1);
  const refuse = (message, word) => {
    throw new Refusal(message, { span: word?.span });
  };
  const unused = [];
  let url, body;
  while (rest.length) {
    const word = rest.shift();
    if (/^-d./s.test(word.text)) {
      rest.unshift({ ...word, text: "-d" }, { ...word, text: word.text.slice(2), places: word.places.slice(2) });
    } else if (DATA.test(word.text)) {
      if (body) refuse("the command has two bodies; keep one", word);
      body = rest.shift() ?? refuse(`${word.text} has no body after it`, word);
      if (body.text.startsWith("@")) refuse("the page cannot read that file; drop it here, or paste its text", body);
    } else if (/^(-F|-T|--form|--upload-file)$/.test(word.text)) {
      refuse("the page cannot read the command's files; paste the spec alone, and drop the files here", word);
    } else if (WITH_VALUE.test(word.text)) {
      const value = rest.shift()?.text ?? "";
      // A header goes by its name alone, as its value may be a key.
      if (!/^(POST$|content-type:)/i.test(value)) unused.push(`${word.text} ${value.split(":")[0]}`);
    } else if (!url && /\/v[12]\//.test(word.text)) url = word;
    else if (!QUIET.test(word.text)) unused.push(word.text);
  }
  if (!url) refuse("the command has no URL of primd's, such as /v1/execute");
  if (!body) refuse("the command has no body; the page runs commands that have -d", url);
  const [, host, path] = /^(.*?)(\/v[12]\/.*)$/s.exec(url.text);
  if (![location.origin, location.host].includes(host)) unused.unshift(`${host} (it ran on this page's server)`);
  return { path, urlSpan: url.span, body, unused };
}

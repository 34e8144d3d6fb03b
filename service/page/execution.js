// Executes a message, and shows its outputs.

import { HEADER_LENGTH, key } from "./api.js";
import { note, section } from "./dom.js";
import { assumptions, verboseTable } from "./primitive.js";
import { requestSnippet } from "./snippets.js";
import { tensorView } from "./tensor.js";

const isObject = (x) => x?.constructor === Object;
// Anything malformed is left for the server to name.
const withParameter = (owner, name) => (isObject(owner) && isObject(owner.parameters ?? {})
  ? { ...owner, parameters: { ...owner.parameters, [name]: true } } : owner);

/** `payloads` are the bytes of the message's binary inputs. */
export async function execute({ request, say, show, signal }, path, message, payloads = []) {
  // Outputs always come as bytes, which are exact and have no limit on their number.
  const sent = withParameter(message, "binary_data_output");
  if (Array.isArray(message.outputs)) sent.outputs = message.outputs.map((x) => withParameter(x, "binary_data"));
  const header = new Blob([JSON.stringify(sent)]);
  const reply = await request(path, { body: new Blob([header, ...payloads]), headers: { [HEADER_LENGTH]: header.size } });
  say("Reading the outputs…");
  const views = [];
  let offset = 0;
  for (const output of reply.outputs) {
    const bytes = reply.payload.slice(offset, (offset += output.parameters.binary_data_size));
    views.push(await tensorView({ ...output, bytes }, signal));
  }
  show(section("outputs", "Outputs", assumptions(reply), views.length ? views : note("There are none.")),
    reply.verbose?.length && verboseTable(reply.verbose, { isOneCall: true }),
    !payloads.length && header.size < 20_000 && requestSnippet(path, message, Boolean(key())));
}

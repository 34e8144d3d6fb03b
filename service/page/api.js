// Requests to the server that served the page.

import { $ } from "./dom.js";
import { parseReply } from "./json.js";
import { Refusal } from "./refusal.js";

export const HEADER_LENGTH = "Inference-Header-Content-Length";
export const key = () => $("key").value.trim();

/** A GET, or a POST of `body`. The tensors that follow a reply's JSON are its `payload`. */
export async function request(path, { body, method = body === undefined ? "GET" : "POST", headers, signal } = {}) {
  // Headers hold bytes, and the server compares the key's UTF-8.
  if (key()) headers = { ...headers, Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key()))}` };
  const failure = (message) => () => {
    signal?.throwIfAborted();
    throw new Refusal(message, { code: "connection" });
  };
  const response = await fetch(path, { method, headers, body, signal })
    .catch(failure("the server did not answer; check that it is running"));
  const content = await response.blob().catch(failure("the connection dropped during the reply; run again"));
  if (response.status === 204) return {};
  if (response.headers.get("Content-Type") === "application/x-npy") return { payload: content };
  const length = Number(response.headers.get(HEADER_LENGTH) ?? content.size);
  const reply = await content.slice(0, length).text().then(parseReply).catch(() => null);
  signal?.throwIfAborted();
  if (response.ok && reply) return { ...reply, payload: content.slice(length) };
  throw new Refusal(reply?.error ?? `the server answered ${response.status}, but not in JSON`, reply ?? {});
}

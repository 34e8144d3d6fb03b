// Requests to the server that served the page.

export class Refusal extends Error {
  constructor(message, { code, field, offset } = {}) {
    super(message);
    Object.assign(this, { code, field, offset });
  }
}

/** A GET, or a POST of the text `body`. */
export async function request(path, { key, body, type = "application/json", signal }) {
  const headers = body === undefined ? {} : { "Content-Type": type };
  // Headers hold bytes, and the server compares the key's UTF-8.
  if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const method = body === undefined ? "GET" : "POST";
  const response = await fetch(path, { method, headers, body, signal }).catch(() => {
    throw new Refusal("the server did not answer; check that it is running");
  });
  const reply = await response.json().catch(() => null);
  signal?.throwIfAborted();
  if (response.ok && reply) return reply;
  throw new Refusal(reply?.error ?? `the server answered ${response.status}`, reply ?? {});
}

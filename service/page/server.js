// The server's facts, and whether it takes the key.

import { key, request } from "./api.js";
import { $, el, facts, note } from "./dom.js";
import { clearError, revealError, showError } from "./errors.js";

let asking = new AbortController();

export const keyError = () => (key() ? "This API key is wrong." : "This server needs its API key; enter it here.");

export async function showServer() {
  asking.abort();
  const { signal } = (asking = new AbortController());
  try {
    const { version, isa, threads, cache } = await request("/v1/info", { signal });
    clearError($("key"));
    $("server").replaceChildren(facts({ version, ISA: isa, threads }), el("h3", {}, "Primitive cache"),
      facts({ size: `${cache.size} of ${cache.capacity}`, hits: cache.hits, misses: cache.misses, evictions: cache.evictions }));
  } catch (error) {
    if (signal.aborted) return;
    const needsKey = error.code === "unauthorized";
    $("server").replaceChildren(note(needsKey ? "This server needs its API key." : error.message));
    if (needsKey && key()) (document.activeElement === $("key") ? revealError : showError)($("key"), keyError());
  }
}

// The server's stored models, primitives and tensors, a page at a time.

import { request } from "./api.js";
import { attempt } from "./attempt.js";
import { $, button, el, note, section } from "./dom.js";
import { list } from "./format.js";
import { dataOf } from "./npy.js";
import { openSpec } from "./runs.js";
import { tensorView } from "./tensor.js";

const PAGE_SIZE = 10;
const STORES = {
  models: {
    detail: (x) => `version ${x.version}; ${x.inputs.map((input) => input.name + list(input.dims)).join(", ")}`,
    open: (x) => openSpec({ model: x.name }),
  },
  primitives: {
    detail: ({ kind, spec }) => [kind, spec.alg, (spec.src ?? spec.src0)?.dims && list((spec.src ?? spec.src0).dims)].filter(Boolean).join(" "),
    open: (x) => openSpec(x.spec),
  },
  tensors: { detail: (x) => `${x.datatype} ${list(x.shape)}`, open: openTensor },
};
let listing = new AbortController();
let current = "models";

function openTensor(tensor) {
  attempt({}, async (run) => {
    const { payload } = await run.request(`/v1/tensors/${tensor.id}`, { headers: { Accept: "application/x-npy" } });
    run.show(section("outputs", "Stored tensor", await tensorView({ ...tensor, name: tensor.id, bytes: await dataOf(payload) }, run.signal)));
  });
}

/** `trail` has the `after` of each page up to this one. */
export async function listStored(store = current, trail = [""]) {
  listing.abort();
  const { signal } = (listing = new AbortController());
  current = store;
  for (const tab of $("stores").children) tab.ariaPressed = String(tab.textContent === store);
  $("stored").ariaBusy = "true";
  let content;
  try {
    const { items, next } = await request(`/v1/${store}?${new URLSearchParams({ limit: PAGE_SIZE, after: trail.at(-1) })}`, { signal });
    content = [
      items.length ? el("div", { className: "list" }, items.map((item) => row(STORES[store], item))) : note(`There are no stored ${store}.`),
      (next || trail.length > 1) && el("div", { className: "row spread" },
        button("Previous", () => listStored(store, trail.slice(0, -1)), { disabled: trail.length === 1 }),
        el("span", { className: "muted" }, `Page ${trail.length}`),
        button("Next", () => listStored(store, [...trail, next]), { disabled: !next })),
    ];
  } catch (error) {
    if (signal.aborted) return;
    content = [note(error.code === "unauthorized" ? "Enter the API key to list them." : error.message)];
  }
  $("stored").replaceChildren(...content.filter(Boolean));
  $("stored").ariaBusy = "false";
}

const row = ({ detail, open }, item) => el("div", { className: "row item" },
  el("div", {}, item.name ?? item.id, el("div", { className: "muted" }, item.error ?? detail(item))),
  !item.error && button("Open", () => open(item)));

$("stores").append(...Object.keys(STORES).map((store) => button(store, () => listStored(store))));

// What was typed, kept in the browser. A tab's own copy wins, so that two tabs do not overwrite each other.

import { $ } from "./dom.js";

const unsaved = new Set();
export const TAB = ["sessionStorage"];
export const SHARED = ["localStorage"];
const BOTH = [...TAB, ...SHARED];

export function load(name, stores = BOTH) {
  try {
    return stores.map((store) => JSON.parse(window[store].getItem(`primd.${name}`))).find((value) => value !== null);
  } catch {
    return undefined; // storage is turned off
  }
}

export function save(name, value, stores = BOTH) {
  try {
    for (const store of stores) window[store].setItem(`primd.${name}`, JSON.stringify(value));
    unsaved.delete(name);
  } catch {
    unsaved.add(name); // storage is full, or turned off
  }
  $("unsaved").hidden = !unsaved.size;
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());

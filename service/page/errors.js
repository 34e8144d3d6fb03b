// Shows a refusal beside what caused it.

import { $ } from "./dom.js";

const boxOf = (input) => $(input.getAttribute("aria-describedby"));

export function clearError(input) {
  input.ariaInvalid = "false";
  boxOf(input).hidden = true;
}

export function showError(input, ...content) {
  input.ariaInvalid = "true";
  boxOf(input).replaceChildren(...content.filter(Boolean));
  boxOf(input).hidden = false;
}

export function revealError(input, ...content) {
  showError(input, ...content);
  boxOf(input).scrollIntoView({ block: "nearest" });
}

export function lineAndColumn(text, offset) {
  const lines = text.slice(0, offset).split("\n");
  return `Line ${lines.length}, column ${lines.at(-1).length + 1}: `;
}

// Files that are dropped or picked: a model with its external data, .npy files, a spec or a log.

import { attempt } from "./attempt.js";
import { editor } from "./editor.js";
import { revealError } from "./errors.js";
import { scaled } from "./format.js";
import { kindOf } from "./input.js";
import { attachFiles } from "./own-inputs.js";
import { Refusal } from "./refusal.js";
import { openSpec, runLogFile, runText } from "./runs.js";
import { listStored } from "./stored.js";

// The text box is slow with more than these.
export const MAX_EDITED_LOG = 200_000;
const MAX_EDITED_JSON = 2 << 20;

export async function openFiles(files) {
  const ending = (pattern) => files.filter((file) => pattern.test(file.name));
  const [arrays, models] = [ending(/\.npy$/i), ending(/\.onnx$/i)];
  const others = files.filter((file) => !arrays.includes(file) && !models.includes(file));
  try {
    if (models.length > 1 || (!models.length && others.length > 1)) {
      throw new Refusal(`open one model or log at a time, not ${(models.length ? models : others).map((file) => file.name).join(", ")}`);
    }
    attachFiles(arrays);
    if (models.length) await storeModel(models[0], others);
    else if (others.length) await openText(others[0]);
  } catch (error) {
    revealError(editor, error instanceof Refusal ? error.message : `${others[0].name} cannot be read; if it is a folder, open the files in it`);
  }
}

function storeModel(file, externalData) {
  const name = file.name.replace(/\.onnx$/i, "").replace(/[^\w.-]/g, "_").replace(/^[_.-]+/, "").slice(0, 128) || "model";
  const body = new FormData();
  body.append("model", file);
  for (const part of externalData) body.append("data", part);
  return attempt({}, async ({ request, say }) => {
    const path = `/v1/models/${name}`;
    const existing = await request(path).catch((error) => (error.code === "not_found" ? null : Promise.reject(error)));
    // Callers that name no version would get the new one.
    if (existing && !confirm(`The server already has a model named ${name}. Make this file its latest version?`)) {
      throw new Refusal(`${file.name} was not stored; rename it to keep both models`);
    }
    say(`Storing ${file.name} (${scaled([file, ...externalData].reduce((sum, x) => sum + x.size, 0), "B")})…`);
    await request(path, { method: "PUT", body }).catch((error) => {
      const advice = /which the form lacks/.test(error.message) && error.message.replace(/, which the form lacks.*/, "; open both files together");
      throw new Refusal(`${file.name}: ${advice || error.message}`, { code: error.code });
    });
    listStored("models");
    openSpec({ model: name });
  });
}

async function openText(file) {
  const start = new Uint8Array(await file.slice(0, MAX_EDITED_LOG).arrayBuffer());
  const decoder = new TextDecoder({ "255,254": "utf-16le", "254,255": "utf-16be" }[start.subarray(0, 2)] ?? "utf-8");
  const text = decoder.decode(start);
  if (!file.size) throw new Refusal(`${file.name} is empty`);
  if (text.includes("\0") && !text.includes("_verbose,")) {
    throw new Refusal(`${file.name} is not text; the page opens a log, a spec, .npy files, or an .onnx file together with its external data`);
  }
  const isWhole = file.size <= MAX_EDITED_LOG;
  if (kindOf(text) !== "json") {
    const fits = isWhole && (kindOf(text) === "log" || !/\.log$/i.test(file.name));
    return fits ? runText(text.replaceAll("\r\n", "\n")) : runLogFile(file);
  }
  if (file.size <= MAX_EDITED_JSON) return runText(decoder.decode(await file.arrayBuffer()));
  throw new Refusal(`${file.name} is over 2 MiB of JSON; give its tensors as .npy files`);
}

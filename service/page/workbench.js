// Explains and times a spec, and its alternatives or its sweep of masks.

import { key } from "./api.js";
import { attempt } from "./attempt.js";
import { $, button, el } from "./dom.js";
import { modelView, stepChart } from "./model.js";
import { offerInputs } from "./own-inputs.js";
import * as view from "./primitive.js";
import { primitiveSnippets } from "./snippets.js";
import { differences, variantsView } from "./variants.js";

const isFusible = ({ kind, spec }) => kind === "graph" || spec.post_ops?.length > 0;
const isRefused = (error) => ["invalid_argument", "unsupported", "over_limit"].includes(error.code);

/** `open` puts another spec in the editor and runs it. */
export async function explainAndTime(run, source, open) {
  const { primitive, asm, isa, sweep_masks, ...measuring } = source.message;
  const context = { source, explaining: { asm, isa }, measuring };
  if (primitive?.model && typeof primitive.model === "string") {
    const version = primitive.version ? `/versions/${encodeURIComponent(primitive.version)}` : "";
    const model = await run.request(`/v1/models/${encodeURIComponent(primitive.model)}${version}`);
    run.show(modelView(model, primitive.dims, (dims) => open({ ...primitive, dims })));
  }
  if (sweep_masks) return sweep(run, context, primitive);
  const first = { primitive };
  const { alternatives } = await describe(run, context, first);
  if (!(alternatives?.length > 1)) return showOne(run, context, first);
  const labels = differences(alternatives);
  const variants = alternatives.map((problem, i) => ({ ...(i ? {} : first), label: labels[i], primitive: { problem } }));
  await showMany(run, context, `${variants.length} alternatives`, variants, 0);
}

async function describe({ post }, { explaining }, variant) {
  return (variant.description ??= await post("/v1/explain", { primitive: variant.primitive, ...explaining }));
}

/** A variant is timed once, and every section shows that one timing. */
async function measure({ post }, { measuring: { by_step, ...options } }, variant) {
  if (variant.timing) return;
  const body = { primitive: variant.primitive, ...options };
  variant.compared = isFusible(variant.description)
    ? await post("/v1/compare", body).catch((error) => (isRefused(error) ? error.message : Promise.reject(error)))
    : "Nothing to fuse: add post-ops, or run a graph.";
  variant.timing = variant.compared.fused ?? (variant.benchmark = await post("/v1/benchmark", { ...body, by_step }));
}

async function showOne(run, context, variant, onTimed) {
  const description = await describe(run, context, variant);
  const { primitive } = variant;
  const isGraph = description.kind === "graph";
  const canSweep = !isGraph && description.outputs.some((x) => x.name === "dst");
  const described = view.implementation(description);
  const snippets = primitiveSnippets(primitive, isFusible(description) ? "compare" : "benchmark", Boolean(key()));
  offerInputs(description.inputs);
  run.show(described, view.argumentTable(description, canSweep && el("p", {},
    button("Sweep masks", () => attempt(context.source, (next) => sweep(next, context, primitive)), { id: "sweep" }),
    el("span", { className: "muted" }, " times a binary post-op with each broadcast strategy."))), snippets);

  run.say("Timing…");
  await measure(run, context, variant);
  onTimed?.();
  const compared = view.comparison(variant.compared, description);
  described.after(view.timing(variant.timing, description), compared);
  // A comparison has neither steps nor verbose lines.
  const { by_step = isGraph, max_ms } = context.measuring;
  if (!variant.benchmark || (by_step && !variant.benchmark.steps)) {
    variant.benchmark = await run.post("/v1/benchmark", by_step ? { primitive, by_step, max_ms } : { primitive, max_ms: 1 });
  }
  if (variant.benchmark.steps) compared.before(stepChart(variant.benchmark));
  snippets.before(view.verboseTable([...description.verbose, ...variant.benchmark.verbose]));
}

async function showMany(run, context, title, variants, chosen) {
  const pick = (i) => attempt({ ...context.source, keepsAlternatives: true }, (next) => showMany(next, context, title, variants, i));
  function draw() {
    const cards = () => [...$("alternatives").querySelectorAll("button")];
    const focused = cards().indexOf(document.activeElement);
    $("alternatives").replaceChildren(variantsView(title, variants, chosen, pick));
    cards()[focused]?.focus({ preventScroll: true });
  }
  draw();
  await showOne(run, context, variants[chosen], draw);
  for (const [i, variant] of variants.entries()) {
    if (variant.timing || variant.failure) continue;
    run.say(`Timing ${i + 1} of ${variants.length}…`);
    try {
      await describe(run, context, variant);
      await measure(run, context, variant);
    } catch (error) {
      if (!isRefused(error)) throw error;
      variant.failure = error.message;
    }
    draw();
  }
}

async function sweep(run, context, primitive) {
  const { mask_sweep } = await run.post("/v1/explain", { primitive, sweep_masks: true });
  const variants = mask_sweep.map(({ strategy, mask, spec }) => ({ strategy, label: `mask ${mask}`, primitive: spec }));
  await showMany(run, context, `${variants.length} masks`, variants, 0);
}

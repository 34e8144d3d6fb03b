// Wires the page's controls.

import { cancel, markStale } from "./attempt.js";
import { $, button } from "./dom.js";
import { editor } from "./editor.js";
import { clearError } from "./errors.js";
import { EXAMPLES } from "./examples.js";
import { MAX_EDITED_LOG, openFiles } from "./files.js";
import { kindOf } from "./input.js";
import { addInput } from "./own-inputs.js";
import { runEditor, runLogFile, runOnInputs, runText } from "./runs.js";
import { load, save, TAB } from "./saved.js";
import { showServer } from "./server.js";
import { listStored } from "./stored.js";

const connect = () => (showServer(), listStored());
const hasFiles = (event) => event.dataTransfer.types.includes("Files");
let typingKey;

$("examples").append(...Object.entries(EXAMPLES).map(([name, text]) => button(name, () => runText(text))));
$("run").onclick = runEditor;
$("execute").onclick = runOnInputs;
$("cancel").onclick = cancel;
$("add-input").onclick = () => addInput().name.focus();
$("side").oninput = $("side").onchange = markStale;
document.onkeydown = ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Escape") cancel();
  if (key === "Enter" && (ctrlKey || metaKey)) (target.closest("#inputs") ? runOnInputs : runEditor)();
};

$("open").onclick = () => $("files").click();
$("files").onchange = ({ target }) => {
  openFiles([...target.files]);
  target.value = "";
};
document.ondragover = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  document.documentElement.classList.add("dropping");
};
document.ondragleave = () => document.documentElement.classList.remove("dropping");
document.ondrop = (event) => {
  document.ondragleave();
  if (!hasFiles(event)) return;
  event.preventDefault();
  openFiles([...event.dataTransfer.files]);
};
editor.onpaste = (event) => {
  const text = event.clipboardData.getData("text");
  if (text.length <= MAX_EDITED_LOG || kindOf(text.slice(0, MAX_EDITED_LOG)) !== "log") return;
  event.preventDefault();
  runLogFile(new File([text], "pasted text, too long for the editor"));
};

$("key").value = load("key", TAB) ?? "";
$("key").oninput = ({ target }) => {
  save("key", target.value, TAB);
  clearError(target);
  clearTimeout(typingKey);
  typingKey = setTimeout(connect, 300);
};
connect();

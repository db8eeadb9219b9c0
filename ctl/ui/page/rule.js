// The dialog that shows a change to the rules, as a command, before it is made.

import { ask, explain, find, onPress, toast } from "./common.js";

const dialog = find("rule", HTMLDialogElement);
const sandbox = find("rule-sandbox", HTMLSelectElement);
const period = find("rule-for", HTMLSelectElement);
const apply = find("rule-apply", HTMLButtonElement);
const error = find("rule-error", HTMLElement);

/** @type {string[]} */
let proposed = [];
/** @type {string[]} */
let sandboxes = [];

/** @param {string[]} names those that exist */
export function offerSandboxes(names) {
  sandboxes = names;
}

/**
 * A record's `fix_args`, as a sandbox and a command; null if that is no change to the rules.
 * @param {string[]} args
 * @returns {{sandbox: string, words: string[]} | null}
 */
export function readFix(args) {
  const words = [...args];
  const name = words[0] === "-s" ? words.splice(0, 2)[1] : "default";
  return /^(allow-|bypass-|remove$)/.test(words[0] || "") ? { sandbox: name, words } : null;
}

function chosenWords() {
  return period.value ? [...proposed, "--for", period.value] : proposed;
}

function showCommand() {
  const where = sandbox.value === "default" ? [] : ["-s", sandbox.value || "SANDBOX"];
  const quote = (/** @type {string} */ word) =>
    /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replace(/'/g, "'\\''")}'`;
  find("rule-command", HTMLElement).textContent =
    ["egressctl", ...where, ...chosenWords()].map(quote).join(" ");
  apply.disabled = !sandbox.value;
}

/**
 * @param {string[]} words
 * @param {string} where the sandbox whose traffic it is about
 */
export function proposeRule(words, where) {
  proposed = words;
  sandbox.replaceChildren(...sandboxes.map((name) => new Option(name)));
  sandbox.value = where;
  period.value = "";
  find("rule-timed", HTMLElement).hidden = words[0] === "remove" || words.includes("--for");
  error.textContent = sandbox.value ? "" : `The sandbox ${where} is gone. Choose another.`;
  showCommand();
  dialog.showModal();
}

async function applyRule() {
  try {
    const { message } = await ask("rule", {}, { sandbox: sandbox.value, words: chosenWords() });
    toast(`In ${sandbox.value}: ${message}`);
    dialog.close();
  } catch (failure) {
    error.textContent = explain(failure);
  }
}

dialog.addEventListener("change", showCommand);
onPress(find("rule-cancel", HTMLElement), () => dialog.close());
onPress(apply, applyRule);

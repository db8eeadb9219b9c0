// The dialog that shows a change to the rules, as a command, before it is made.

import { ask, explain, find, toast } from "./common.js";

const dialog = find("rule", HTMLDialogElement);
const sandbox = find("rule-sandbox", HTMLSelectElement);
const period = find("rule-for", HTMLSelectElement);
const error = find("rule-error", HTMLElement);

/** @type {string[]} */
let proposed = [];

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
  const where = sandbox.value === "default" ? [] : ["-s", sandbox.value];
  const quote = (/** @type {string} */ word) =>
    /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replace(/'/g, "'\\''")}'`;
  find("rule-command", HTMLElement).textContent =
    ["egressctl", ...where, ...chosenWords()].map(quote).join(" ");
}

/**
 * @param {string[]} words
 * @param {string} preferred the sandbox, if it still exists
 * @param {string[]} sandboxes
 */
export function proposeRule(words, preferred, sandboxes) {
  proposed = words;
  sandbox.replaceChildren(...sandboxes.map((name) => new Option(name)));
  sandbox.value = sandboxes.includes(preferred) ? preferred : "default";
  period.value = "";
  find("rule-timed", HTMLElement).hidden = words[0] === "remove";
  error.textContent = "";
  showCommand();
  dialog.showModal();
}

async function apply() {
  try {
    toast((await ask("rule", {}, { sandbox: sandbox.value, words: chosenWords() })).message);
    dialog.close();
  } catch (failure) {
    error.textContent = explain(failure);
  }
}

dialog.addEventListener("change", showCommand);
find("rule-cancel", HTMLElement).addEventListener("click", () => dialog.close());
find("rule-apply", HTMLElement).addEventListener("click", apply);

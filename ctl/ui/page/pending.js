// The requests that wait for a person. No click may decide a request that it was not aimed at.

import { ask, button, explain, find, make, size, time, toast, visible } from "./common.js";

/**
 * @typedef {{id: string, sandbox: string, extends: string[], method: string, url: string,
 *   preview: string, length: number | null, websocket: boolean, expires: string, summary?: string,
 *   grant_text?: string}} Pending
 * @typedef {{element: HTMLElement, top: number, movedAt: number, settledAt: number}} Item
 */

const PREVIEW_BYTES = 2048;
const AIM_MS = 500; // a request that has just come or moved takes no decision
const LINGER_MS = 4000;
const CHOICES = [
  ["Deny", "deny", "Denied"],
  ["Always allow", "always", "Always allowed"],
  ["Approve", "approve", "Approved"],
];

const section = find("approvals", HTMLElement);
const list = find("pending", HTMLElement);
/** @type {Map<string, Item>} */
const items = new Map();
let isPointedAt = false;

/**
 * @param {Item} item
 * @param {string} selector
 * @param {string} text
 */
function setText({ element }, selector, text) {
  const part = element.querySelector(selector);
  if (part && part.textContent !== text) part.textContent = text;
}

/** @param {Pending} request */
function describeBody({ preview, length, websocket }) {
  // Each U+FFFD stands for a byte that was no text. `length` is from before any decompression.
  const shown = new TextEncoder().encode(preview.replace(/\ufffd/g, "?")).length;
  if (websocket) {
    return preview ? "A message on a WebSocket." : "Opens a WebSocket, whose messages will not be held.";
  }
  if (length === null) return `The body is streamed, and may go on past the ${size(shown)} shown.`;
  if (length === 0) return "No body.";
  if (shown === 0) return `The body is ${size(length)}, and none of it can be shown yet.`;
  return shown < length || (shown >= PREVIEW_BYTES && shown !== length)
    ? `The body is ${size(length)}, and only its first ${size(shown)} is shown.`
    : `The whole body, ${size(length)}:`;
}

function markButtons() {
  for (const item of items.values()) {
    const top = item.element.getBoundingClientRect().top + scrollY;
    if (Math.abs(top - item.top) > 1) {
      Object.assign(item, { top, movedAt: performance.now() });
      setTimeout(markButtons, AIM_MS + 10);
    }
    const waits = item.settledAt > 0 || performance.now() - item.movedAt < AIM_MS;
    item.element.querySelectorAll("button").forEach((b) => b.setAttribute("aria-disabled", `${waits}`));
  }
}

/**
 * It keeps its place and its size for now.
 * @param {Item} item
 * @param {string} outcome
 */
function settle(item, outcome) {
  item.settledAt = performance.now();
  item.element.classList.add("settled");
  setText(item, ".outcome", outcome);
  markButtons();
}

/**
 * @param {Pending} request
 * @param {string[]} choice
 */
async function decide({ id, method, url, summary }, [, decision, outcome]) {
  const item = items.get(id);
  markButtons();
  if (!item || item.element.querySelector("[aria-disabled=true]")) return;
  settle(item, "\u2026");
  try {
    await ask("decision", {}, { id, decision });
    settle(item, outcome);
    toast(visible(`${outcome}: ${summary ? `${summary}\n` : ""}${method} ${url}`.slice(0, 400)));
  } catch (error) {
    item.settledAt = 0;
    item.element.classList.remove("settled");
    setText(item, ".outcome", "");
    toast(explain(error));
  }
}

/** @param {Pending} request */
function addItem(request) {
  const { id, sandbox, method, url, expires, summary, grant_text } = request;
  const buttons = CHOICES.map((choice) => button(choice[0], `request ${id}`, () => decide(request, choice)));
  const preview = make("pre", "");
  const element = make("li", "",
    make("div", "",
      summary ? make("p", "summary", visible(summary)) : "",
      make("p", summary ? "name faint" : "name", visible(`${method} ${url}`)),
      make("small", "", `From ${sandbox}. Denied at ${time(expires)} unless you decide.`),
      make("small", "", grant_text ? visible(` Always allow stores ${grant_text}.`) : "")),
    make("p", "buttons", ...buttons, make("b", "outcome")),
    make("small", "amount"),
    preview);
  const item = { element, top: -Infinity, movedAt: 0, settledAt: 0 };

  buttons[2].className = "primary";
  preview.tabIndex = 0;
  items.set(id, item);
  list.append(element);
  return item;
}

/**
 * @param {Pending[]} all
 * @param {string} sandbox the chosen one, or ""
 */
export function showPending(all, sandbox) {
  const waiting = all.filter((r) => !sandbox || r.sandbox === sandbox || r.extends.includes(sandbox));
  const elsewhere = all.length - waiting.length;

  for (const request of waiting) {
    const item = items.get(request.id) || addItem(request);
    setText(item, ".amount", describeBody(request));
    setText(item, "pre", visible(request.preview));
  }
  for (const [id, item] of items) {
    if (waiting.some((request) => request.id === id)) continue;
    const isFiltered = all.some((request) => request.id === id);
    if (!item.settledAt) settle(item, "No longer waits");
    if (isFiltered || (!isPointedAt && performance.now() - item.settledAt > LINGER_MS)) {
      if (item.element.contains(document.activeElement)) section.focus({ preventScroll: true });
      item.element.remove();
      items.delete(id);
    }
  }
  find("elsewhere", HTMLElement).textContent = elsewhere ? `${elsewhere} in other sandboxes` : "";
  section.hidden = items.size + elsewhere === 0;
  document.title = all.length ? `(${all.length}) egressd` : "egressd";
  markButtons();
}

section.addEventListener("pointerenter", () => (isPointedAt = true));
section.addEventListener("pointerleave", () => (isPointedAt = false));

// Asking the server, and building elements. Text from the log only ever becomes text nodes.

export const opening = new URLSearchParams(location.search);

/**
 * @param {string} name
 * @param {Record<string, string>} query
 * @param {object} [body] makes it a POST
 * @returns {Promise<any>}
 */
export async function ask(name, query, body) {
  const response = await fetch(`api/${name}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${opening.get("token")}` },
    body: JSON.stringify(body),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof TypeError) return "egressctl ui is no longer running.";
  return error instanceof Error ? error.message : String(error);
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(string | Node)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} text
 * @param {string} subject what it acts on, for a screen reader
 * @param {() => void} action
 */
export function button(text, subject, action) {
  const element = make("button", "", text);
  element.setAttribute("aria-label", `${text} ${subject}`);
  element.addEventListener("click", action);
  return element;
}

/**
 * Replaces the children, keeping those that have not changed so that focus and selection stay.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} children each with a `data-key`, if it has buttons
 */
export function update(parent, children) {
  const old = new Map(Array.from(parent.children, (child) => [child.outerHTML, child]));
  const focused = document.activeElement;
  const label = focused && parent.contains(focused) ? focused.getAttribute("aria-label") : null;
  const wanted = children.map((child) => {
    const same = old.get(child.outerHTML);
    old.delete(child.outerHTML);
    return same || child;
  });
  const staying = new Set(wanted);

  Array.from(parent.children).forEach((child) => staying.has(child) || child.remove());
  wanted.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] || null);
  });
  if (label && document.activeElement !== focused) {
    const buttons = Array.from(parent.querySelectorAll("button"));
    const successor = buttons.find((other) => other.getAttribute("aria-label") === label);
    if (successor) successor.focus({ preventScroll: true });
  }
}

/**
 * Spells out the characters that could hide or reorder what is around them.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[^\P{C}\n]/gu, (c) => `\\u{${(c.codePointAt(0) || 0).toString(16)}}`);
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  return `${Number((bytes / 1000 ** power).toFixed(1))} ${units[power]}`;
}

/** @param {number | string} moment */
export function time(moment) {
  const date = new Date(moment);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? "" : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  return day + date.toLocaleTimeString([], { hour12: false });
}

let toastTimer = 0;

/** @param {string} message */
export function toast(message) {
  const element = find("toast", HTMLElement);
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 8000);
}

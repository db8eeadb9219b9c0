// Asking the server, and building elements. Text from the log only ever becomes text nodes.

export const token = new URLSearchParams(location.search).get("token") || "";

/**
 * @param {string} name
 * @param {Record<string, string>} query
 * @param {object} [body] makes it a POST
 * @returns {Promise<any>}
 */
export async function ask(name, query, body) {
  const response = await fetch(`api/${name}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token}` },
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
 * The second half of a double click is ignored: it may land on what the first half brought there.
 * @param {HTMLElement} element
 * @param {() => void} action
 */
export function onPress(element, action) {
  element.addEventListener("click", (event) => event.detail > 1 || action());
}

/**
 * @param {string} text
 * @param {string} subject what it acts on, for a screen reader
 * @param {() => void} action
 */
export function button(text, subject, action) {
  const element = make("button", "", text);
  element.setAttribute("aria-label", visible(`${text} ${subject}`));
  onPress(element, action);
  return element;
}

/**
 * Replaces the children, keeping those that have not changed so that focus and selection stay.
 * Focus follows its control to a new child with the same `data-key`, or else goes to the section.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} children
 */
export function update(parent, children) {
  const old = new Map(Array.from(parent.children, (child) => [child.outerHTML, child]));
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const key = focused && focused.closest("[data-key]")?.getAttribute("data-key");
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
  if (focused && document.activeElement !== focused) {
    const row = wanted.find((child) => key && child.getAttribute("data-key") === key);
    const same = Array.from(row?.querySelectorAll("button, a") || [])
      .find((other) => other.getAttribute("aria-label") === focused.getAttribute("aria-label"));
    (same instanceof HTMLElement ? same : parent.closest("section"))?.focus({ preventScroll: true });
  }
}

/** @param {[string, string | Node, string?][]} facts each a name, a value and a class */
export function definitions(facts) {
  return facts.map(([name, value, colour]) =>
    make("div", "", make("dt", "", name), make("dd", colour || "", value)));
}

/**
 * Text that loses its start if it is too long, since the end of a host or a path says whose it is.
 * @param {string} text
 * @param {string} [className]
 */
export function tail(text, className = "") {
  const inner = make("bdi", "", oneLine(text));
  const element = make("span", `tail ${className}`, inner);
  inner.dir = "ltr";
  element.title = oneLine(text);
  return element;
}

/**
 * Spells out the characters that could hide or reorder what is around them.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[^\P{C}\n\t]/gu, (c) => `\\u{${(c.codePointAt(0) || 0).toString(16)}}`);
}

/**
 * The same for a name, in which a new line could pass for another fact.
 * @param {string} text
 */
export function oneLine(text) {
  return visible(text).replace(/\n/g, "\\u{a}");
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1) / 0.99995) / 3), units.length - 1);
  return `${Number((bytes / 1000 ** power).toFixed(1))} ${units[power]}`;
}

/** @param {number} amount */
export function dollars(amount) {
  return `$${amount.toFixed(!amount || amount >= 0.1 ? 2 : amount >= 0.001 ? 4 : 6)}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (ms < 1000) return `${ms} ms`;
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/**
 * Local time, spelled as the server's search spells it.
 * @param {number | string} moment
 */
export function time(moment) {
  const local = (/** @type {Date} */ date) =>
    new Date(date.getTime() - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19).split("T");
  const [day, clock] = local(new Date(moment));
  return day === local(new Date())[0] ? clock : `${day} ${clock}`;
}

let toastTimer = 0;

/** @param {string} message */
export function toast(message) {
  const element = find("toast", HTMLElement);
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 8000);
}

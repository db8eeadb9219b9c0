// What the page shows is in its address, so that a reload, Back and a second tab all keep it.

import { make, token } from "./common.js";

const TYPING_MS = 300;

/** @type {(HTMLInputElement | HTMLSelectElement)[]} each is named after its parameter */
const controls = Array.from(document.querySelectorAll("input[name], select[name]"));

/** @param {string} name */
export function chosen(name) {
  return new URLSearchParams(location.search).get(name) || "";
}

/** @param {HTMLInputElement | HTMLSelectElement} control */
function fillControl(control) {
  const value = chosen(control.name);
  if (control instanceof HTMLSelectElement) {
    if (!Array.from(control.options).some((option) => option.value === value)) {
      control.add(new Option(value));
    }
  } else {
    control.checked = value !== "";
  }
  if (control.type !== "checkbox") control.value = value;
}

/**
 * @param {Record<string, string>} changes "" takes a parameter out
 * @param {boolean} [isStep] whether Back undoes it
 */
export function choose(changes, isStep = false) {
  const query = new URLSearchParams(location.search);
  Object.entries(changes).forEach(([name, value]) => (value ? query.set(name, value) : query.delete(name)));
  history[isStep ? "pushState" : "replaceState"](null, "", `?${query}`);
  controls.filter((control) => control.name in changes).forEach(fillControl);
  dispatchEvent(new Event("addresschange"));
}

/**
 * @param {Record<string, string>} changes
 * @param {string} label for a screen reader
 * @param {...(string | Node)} children
 */
export function link(changes, label, ...children) {
  const element = make("a", "", ...children);
  const kept = Object.entries({ token, ...changes }).filter(([, value]) => value);
  element.setAttribute("href", `?${new URLSearchParams(kept)}`);
  element.setAttribute("aria-label", label);
  element.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(changes, true);
  });
  return element;
}

for (const control of controls) {
  let timer = 0;
  const store = () => {
    const unticked = control instanceof HTMLInputElement && control.type === "checkbox" && !control.checked;
    const elsewhere = control.name === "sandbox" && { run: "" };
    choose({ [control.name]: unticked ? "" : control.value, before: "", ...elsewhere });
  };
  fillControl(control);
  control.addEventListener(control.type === "search" ? "input" : "change", () => {
    clearTimeout(timer);
    timer = setTimeout(store, control.type === "search" ? TYPING_MS : 0);
  });
}

addEventListener("popstate", () => {
  controls.forEach(fillControl);
  dispatchEvent(new Event("addresschange"));
});

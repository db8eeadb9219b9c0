// Keeps one part of the page in step with the server.

import { ask, explain } from "./common.js";

const PARTIAL_MS = 500;
const REST_MAX_MS = 10000; // a call may seem slow only because the machine slept
const AIMING_MS = 4000;

/** @type {Element | null} the section in whose rows the pointer is */
let aimedAt = null;
let aimTimer = 0;

/** @param {Element | null} section */
function aimAt(section) {
  clearTimeout(aimTimer);
  if (section === aimedAt) return;
  aimedAt?.classList.remove("held");
  aimedAt = section;
  aimedAt?.classList.add("held");
}

addEventListener("pointermove", ({ target, pointerType }) => {
  if (!(target instanceof Element) || pointerType === "touch") return;
  aimAt(target.closest("tr[data-key]") && target.closest("section"));
  if (!target.closest("button")) aimTimer = setTimeout(() => aimAt(null), AIMING_MS);
});
document.documentElement.addEventListener("pointerleave", () => aimAt(null));

/** Every part holds still while a row is aimed at, since one that grows moves those below it. */
export function isResting() {
  return document.hidden || aimedAt !== null;
}

/**
 * @typedef {object} Part
 * @property {string} name of the endpoint
 * @property {() => Record<string, string> | null} query null while the part is not wanted
 * @property {(answer: any) => void} show
 * @property {number} pauseMs
 * @property {() => boolean} [rests] whether to leave it as it is until the query changes
 * @property {HTMLElement[]} sections which say when they are out of date, in their `.problem`
 */

/**
 * At most one call is under way for a part, however often its query changes.
 * @param {Part} part
 * @returns {() => void} looks whether the query has changed
 */
export function keepShowing({ name, query, show, pauseMs, rests = isResting, sections }) {
  let timer = 0;
  let asking = false;
  let shownKey = "";
  let shownAt = 0;
  const currentKey = () => JSON.stringify(query());

  const report = (/** @type {string} */ problem, /** @type {boolean} */ isBusy) => {
    for (const section of sections) {
      const line = section.querySelector(".problem");
      section.setAttribute("aria-busy", `${isBusy}`);
      section.classList.toggle("stale", problem !== "");
      if (line && line.textContent !== problem) line.textContent = problem;
    }
  };

  /**
   * @param {any} answer
   * @param {string} key of the query that it answers
   * @param {number} began
   * @returns {number} how long to wait
   */
  const take = (answer, key, began) => {
    if (key !== currentKey()) return 0;
    if (key === shownKey && rests()) return pauseMs;
    if (!answer.partial || (answer.rows && began - shownAt > PARTIAL_MS)) {
      show(answer);
      shownAt = began;
    }
    report("", answer.partial === true && key !== shownKey);
    if (answer.partial) return 0;
    shownKey = key;
    return Math.max(pauseMs, Math.min(2 * (performance.now() - began), REST_MAX_MS));
  };

  const wait = (/** @type {number} */ ms) => {
    asking = false;
    timer = setTimeout(poll, ms);
  };

  const fail = (/** @type {unknown} */ error) => {
    report(explain(error), false);
    return pauseMs;
  };

  const poll = () => {
    const parameters = query();
    const key = currentKey();
    const began = performance.now();

    clearTimeout(timer);
    if (!parameters || (key === shownKey && rests())) return wait(pauseMs);
    asking = true;
    ask(name, parameters).then((answer) => take(answer, key, began)).catch(fail).then(wait);
  };

  poll();
  return () => asking || currentKey() === shownKey || poll();
}

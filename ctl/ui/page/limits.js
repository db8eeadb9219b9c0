// Budgets, what models cost, and the rules that end or return by themselves.

import { dollars, duration, find, make, size, time, update, visible } from "./common.js";

/**
 * @typedef {{sandbox: string, kind: string, limit: number, used?: number, host?: string,
 *   per?: string, resets?: string}} Budget
 * @typedef {{sandbox: string, rule: string, ends?: string, returns?: string}} TemporaryRule
 * @typedef {{budgets: Budget[], rules: TemporaryRule[],
 *   errors: {sandbox: string, error: string}[]}} Limits
 * @typedef {{fix_args?: string[], detail: string}} Shortfall
 * @typedef {{model: string, cost: number, tokens: number, requests: number, input: number,
 *   output: number, cache_read: number, cache_write: number, estimated: number,
 *   unpriced: number}} Model
 */

const ITEMS_MAX = 200;
const NEARLY = 0.8;
const BYTE_KINDS = ["bytes", "upload", "download"];
const SMALLEST_MESSAGE = 64;

/** @param {Budget} budget */
function shareOf({ used, limit }) {
  if (used === undefined) return -1;
  return used >= limit ? 1 : used / limit;
}

/**
 * A budget of bytes seldom reaches its limit, since what does not fit is refused whole.
 * @param {Budget} budget
 * @param {Shortfall[]} shortfalls
 */
function isUsedUp(budget, shortfalls) {
  const left = budget.limit - (budget.used || 0);
  const refused = (/** @type {Shortfall} */ { fix_args: args = [], detail }) => {
    const option = (/** @type {string} */ flag) =>
      (args.includes(flag) ? args[args.indexOf(flag) + 1] : undefined);
    return (option("-s") || "default") === budget.sandbox && args.includes(`--${budget.kind}`) &&
      option("--per") === budget.per && option("--host") === budget.host &&
      left <= Number(/ leaves (\d+) bytes/.exec(detail)?.[1]);
  };
  if (shareOf(budget) < NEARLY) return false;
  return left <= 0 ||
    (BYTE_KINDS.includes(budget.kind) && (left < SMALLEST_MESSAGE || shortfalls.some(refused)));
}

/**
 * @param {string} kind
 * @param {number} amount
 */
function format(kind, amount) {
  if (kind === "duration") return duration(amount);
  if (kind === "cost") return dollars(amount);
  if (kind === "rate") return `${size(amount)}/s`;
  return BYTE_KINDS.includes(kind) ? size(amount) : amount.toLocaleString();
}

/**
 * @param {string} name
 * @param {string} value
 */
function line(name, value) {
  return make("p", "pair", make("span", "", visible(name)), make("span", "faint", value));
}

/** @param {Budget & {usedUp: boolean}} budget */
function budgetItem(budget) {
  const { sandbox, kind, limit, used, host, per, resets, usedUp } = budget;
  const name = `${sandbox}: ${kind}${host ? ` for ${host}` : ""}${per ? ` per ${per}` : ""}`;
  if (used === undefined) return make("li", "", line(name, format(kind, limit)));

  const fill = make("div", usedUp ? "block" : shareOf(budget) >= NEARLY ? "would_block" : "allow");
  fill.style.width = `${100 * shareOf(budget)}%`;
  return make("li", "",
    line(name, `${format(kind, used)} of ${format(kind, limit)}`),
    make("div", "bar", fill),
    make("small", "", usedUp ? make("b", "block", "Used up. ") : "",
      `${format(kind, Math.max(limit - used, 0))} left`,
      resets ? `; resets at ${time(resets)}` : usedUp ? "; does not reset by itself" : ""));
}

/** @param {HTMLElement[]} items */
function bounded(items) {
  const rest = items.length - ITEMS_MAX;
  return rest > 0
    ? [...items.slice(0, ITEMS_MAX), make("li", "faint", `${rest} more. Choose a sandbox to see them.`)]
    : items;
}

/**
 * @param {Limits} limits
 * @param {Shortfall[]} shortfalls
 */
export function showLimits({ budgets, rules, errors }, shortfalls) {
  const items = [
    ...errors.map(({ sandbox, error }) => make("li", "block", visible(`${sandbox}: ${error}`))),
    ...budgets.map((budget) => ({ ...budget, usedUp: isUsedUp(budget, shortfalls) }))
      .sort((a, b) => Number(b.usedUp) - Number(a.usedUp) || shareOf(b) - shareOf(a))
      .map(budgetItem),
  ];

  update(find("budgets", HTMLElement),
    items.length ? bounded(items) : [make("li", "faint none", "No limits. Set one with egressctl limit.")]);
  update(find("temporary", HTMLElement), bounded(rules.map(({ sandbox, rule, ends, returns }) =>
    make("li", "", line(`${sandbox}: ${rule}`,
      returns ? `returns at ${time(returns)}` : `ends at ${time(ends || 0)}`)))));
  find("temporary-section", HTMLElement).hidden = rules.length === 0;
}

/** @param {Model[]} models */
export function showModels(models) {
  const number = (/** @type {number} */ count) => count.toLocaleString();
  const items = models.sort((a, b) => b.cost - a.cost || b.tokens - a.tokens).map((m) => make("li", "",
    line(m.model, m.unpriced === m.requests ? "no price" : dollars(m.cost)),
    make("small", "", `${number(m.tokens)} tokens: ${number(m.input)} in, ${number(m.output)} out, ` +
      `${number(m.cache_read + m.cache_write)} cached. Requests: ${number(m.requests)}` +
      `${m.estimated ? `, ${m.estimated} estimated` : ""}` +
      `${m.unpriced ? `, ${m.unpriced} with no price` : ""}.`)));

  update(find("models", HTMLElement), items);
  find("models-section", HTMLElement).hidden = models.length === 0;
}

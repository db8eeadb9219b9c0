// Keeps each part of the page in step with the server.

import { drawChart } from "./chart.js";
import {
  ask, button, explain, find, make, opening, size, time, toast, update, visible,
} from "./common.js";
import { proposeRule, readFix } from "./rule.js";

/**
 * @typedef {{host: string, allowed: number, blocked: number, would_block: number,
 *   bytes_up: number, bytes_down: number, last_seen: string, reason?: string}} HostRow
 * @typedef {{seq: number, time: string, event: string, sandbox?: string, host?: string,
 *   port?: number, mode?: string, verdict?: string, reason?: string, method?: string,
 *   path?: string, kind?: string, detail?: string, fix_args?: string[], status?: number,
 *   bytes_up?: number, bytes_down?: number, count?: number}} LogRecord
 * @typedef {{sandbox: string, kind: string, limit: number, used?: number, host?: string,
 *   per?: string}} Budget
 * @typedef {{id: string, sandbox: string, method: string, url: string, preview: string, grant_text?: string,
 *   expires: string}} Pending
 */

const BUDGETED_SANDBOXES_MAX = 8;
const sandbox = find("sandbox", HTMLSelectElement);
const since = find("since", HTMLSelectElement);
const search = find("search", HTMLInputElement);
const blocked = find("blocked", HTMLInputElement);
const live = find("live", HTMLInputElement);
const measure = find("measure", HTMLSelectElement);
const theme = find("theme", HTMLSelectElement);

let sandboxes = ["default"];

/** @param {string} text */
function emptyRow(text) {
  const cell = make("td", "faint", text);
  cell.setAttribute("colspan", "9");
  return make("tr", "", cell);
}

/**
 * @param {string} verb "Allow" or "Block"
 * @param {string} host
 * @param {string} where the sandbox
 */
function hostButton(verb, host, where) {
  const words = [`${verb.toLowerCase()}-host`, host];
  return button(verb, host, () => proposeRule(words, where || sandbox.value, sandboxes));
}

/** @param {HostRow} row */
function hostRow(row) {
  const actions = row.host.startsWith("(") ? [] : ["Allow", "Block"];
  return make("tr", "",
    make("td", "name", visible(row.host)),
    make("td", "number", (row.allowed + row.would_block).toLocaleString()),
    make("td", row.blocked ? "number block" : "number faint", row.blocked.toLocaleString()),
    make("td", "number", size(row.bytes_up)),
    make("td", "number", size(row.bytes_down)),
    make("td", "faint", time(row.last_seen)),
    make("td", "faint", row.reason || ""),
    make("td", "", ...actions.map((verb) => hostButton(verb, row.host, ""))));
}

/** @param {string[]} names */
function listSandboxes(names) {
  const chosen = sandbox.value;
  const all = ["", ...new Set([...names, chosen].filter(Boolean))];
  sandboxes = names;
  if (all.join() !== Array.from(sandbox.options, (option) => option.value).join()) {
    sandbox.replaceChildren(...all.map((name) => new Option(name || "All", name)));
    sandbox.value = chosen;
  }
}

async function showOverview() {
  const overview = await ask("overview", { sandbox: sandbox.value, since: since.value });
  const { total, hosts, host_count } = overview;
  const figures = [
    ["Allowed", (total.allowed + total.would_block).toLocaleString(), ""],
    ["Blocked", total.blocked.toLocaleString(), total.blocked ? "block" : ""],
    ["Sent", size(total.bytes_up), ""],
    ["Received", size(total.bytes_down), ""],
    ["Hosts", host_count.toLocaleString(), ""],
  ];

  listSandboxes(overview.sandboxes);
  update(find("totals", HTMLElement), figures.map(([name, value, colour]) =>
    make("div", "", make("dt", "", name), make("dd", colour, value))));
  drawChart(find("chart", HTMLElement), overview, measure.value === "bytes");
  update(find("hosts", HTMLElement), hosts.length ? hosts.map(hostRow) : [emptyRow("No traffic yet")]);
  find("hosts-note", HTMLElement).textContent =
    hosts.length < host_count ? `the ${hosts.length} busiest` : "";
}

/** @param {LogRecord} record */
function recordActions({ fix_args = [], host, verdict, sandbox: where = "" }) {
  const rule = readFix(fix_args);
  if (rule) return [button("Allow", host || "", () => proposeRule(rule.words, rule.sandbox, sandboxes))];
  if (!host || verdict === "block") return [];
  return (verdict === "would_block" ? ["Allow", "Block"] : ["Block"])
    .map((verb) => hostButton(verb, host, where));
}

/** @param {LogRecord} record */
function recordRow(record) {
  const port = record.port && record.port !== 80 && record.port !== 443 ? `:${record.port}` : "";
  const act = record.method ? `${record.method} ${record.path || ""}` : record.kind || record.mode;
  const words = [record.event === "request" ? "" : record.event, act].filter(Boolean).join(" ");
  const note = [record.count ? `\u00d7${record.count}` : "", record.detail || record.reason];
  const what = make("td", "what", visible(words), " ", make("span", "faint", visible(note.join(" "))));
  const verdict = record.verdict || "";
  const row = make("tr", "",
    make("td", "faint", time(record.time)),
    make("td", "", verdict ? make("span", `pill ${verdict}`, verdict.replace("_", " ")) : ""),
    make("td", "", visible(record.sandbox || "")),
    make("td", "name", visible(record.host || "") + port),
    what,
    make("td", "number", `${record.status || ""}`),
    make("td", "number", record.bytes_up ? size(record.bytes_up) : ""),
    make("td", "number", record.bytes_down ? size(record.bytes_down) : ""),
    make("td", "", ...recordActions(record)));

  what.title = what.textContent || "";
  row.dataset.key = `${record.seq}`;
  return row;
}

async function showLog() {
  const records = await ask("log", {
    sandbox: sandbox.value,
    since: since.value,
    search: search.value,
    blocked: blocked.checked ? "1" : "",
  });
  update(find("log", HTMLElement), records.length ? records.map(recordRow) : [emptyRow("No records")]);
}

/** @param {Budget} budget */
function budgetItem({ sandbox: owner, kind, limit, used, host, per }) {
  /** @param {number} amount */
  const format = (amount) => {
    if (kind === "duration") return `${Math.round(amount / 1000).toLocaleString()} s`;
    if (kind === "requests" || kind === "connections") return amount.toLocaleString();
    return size(amount) + (kind === "rate" ? "/s" : "");
  };
  const name = `${owner}: ${kind}${host ? ` for ${host}` : ""}${per ? ` per ${per}` : ""}`;
  const amounts = used === undefined ? format(limit) : `${format(used)} of ${format(limit)}`;
  const item = make("li", "", make("p", "", make("span", "", name), make("span", "faint", amounts)));

  if (used !== undefined) {
    const share = used >= limit ? 1 : used / limit;
    const fill = make("div", share === 1 ? "block" : share >= 0.8 ? "would_block" : "allow");
    fill.style.width = `${100 * share}%`;
    item.append(make("div", "bar", fill));
  }
  return item;
}

async function showBudgets() {
  const names = sandbox.value ? sandboxes.filter((name) => name === sandbox.value) : sandboxes;
  /** @type {Map<string, Budget>} */
  const budgets = new Map();

  for (const name of names.slice(0, BUDGETED_SANDBOXES_MAX)) {
    // A temporary sandbox may have ended since it was listed.
    const usage = await ask("budgets", { sandbox: name }).catch(() => ({ budgets: [] }));
    for (const b of usage.budgets) budgets.set([b.sandbox, b.kind, b.host, b.per].join(), b);
  }
  const items = Array.from(budgets.values(), budgetItem);
  if (names.length > BUDGETED_SANDBOXES_MAX) {
    items.push(make("li", "faint", "Choose a sandbox to see others."));
  }
  update(find("budgets", HTMLElement),
    items.length ? items : [make("li", "faint", "No limits. Set one with egressctl limit.")]);
}

/** @param {Pending} request */
function pendingItem({ id, sandbox: where, method, url, preview, expires, grant_text }) {
  const choices = [["Deny", "deny"], ["Always allow", "always"], ["Approve", "approve"]];
  const buttons = choices.map(([text, decision]) => button(text, `request ${id}`, () => {
    ask("decision", {}, { id, decision }).then(showPending).catch((error) => toast(explain(error)));
  }));

  buttons[2].className = "primary";
  return make("li", "",
    make("div", "", make("p", "name", visible(`${method} ${url}`)),
      make("small", "", `From ${where}. Denied at ${time(expires)} unless you decide.`),
      make("small", "", grant_text ? visible(` Always allow stores ${grant_text}.`) : "")),
    make("p", "buttons", ...buttons),
    preview ? make("pre", "", visible(preview)) : "");
}

async function showPending() {
  const pending = await ask("pending", { sandbox: sandbox.value });
  update(find("pending", HTMLElement), pending.map(pendingItem));
  find("approvals", HTMLElement).hidden = pending.length === 0;
  document.title = pending.length ? `(${pending.length}) egressd` : "egressd";
}

/**
 * Shows a part now and from then on, never spending more than a tenth of the time on it.
 * @param {() => Promise<void>} show
 * @param {number} pauseMs
 * @param {() => boolean} wanted whether to show it again by itself
 * @returns {() => Promise<void>} shows it at once
 */
function keepShowing(show, pauseMs, wanted) {
  let timer = 0;
  let turn = Promise.resolve();

  const wait = (/** @type {number} */ delayMs) => {
    clearTimeout(timer);
    timer = setTimeout(() => (wanted() ? refresh() : wait(pauseMs)), delayMs);
  };
  const once = async () => {
    const began = performance.now();
    find("connection", HTMLElement).textContent = await show().then(() => "", explain);
    wait(Math.max(pauseMs, 9 * (performance.now() - began)));
  };
  const refresh = () => (turn = turn.then(once));

  refresh();
  return refresh;
}

function applyTheme() {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem("theme", theme.value);
}

const first = opening.get("sandbox");
if (first) sandbox.add(new Option(first, first, true, true));
theme.value = localStorage.getItem("theme") || "";
applyTheme();

const refreshOverview = keepShowing(showOverview, 2000, () => !document.hidden);
const refreshLog = keepShowing(showLog, 1000, () => live.checked && !document.hidden);
const refreshBudgets = keepShowing(showBudgets, 2000, () => !document.hidden);
const refreshPending = keepShowing(showPending, 1000, () => true);
const refreshAll = () => [refreshOverview, refreshLog, refreshBudgets, refreshPending].forEach((f) => f());

[sandbox, since].forEach((control) => control.addEventListener("change", refreshAll));
[search, blocked, live].forEach((control) => control.addEventListener("input", refreshLog));
measure.addEventListener("change", refreshOverview);
theme.addEventListener("change", applyTheme);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && document.activeElement !== search) {
    event.preventDefault();
    search.focus();
  }
});

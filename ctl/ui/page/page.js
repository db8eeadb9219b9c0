// Puts the parts of the page together: all traffic, or one run's if the address names one.

import { choose, chosen, link } from "./address.js";
import { drawChart } from "./chart.js";
import { definitions, dollars, find, make, size, time, update, visible } from "./common.js";
import { showDetail } from "./detail.js";
import { showLimits, showModels } from "./limits.js";
import { showPending } from "./pending.js";
import { isResting, keepShowing } from "./polling.js";
import { offerSandboxes } from "./rule.js";
import { destinationRow, recordRow, runOutcome, runRow, showRows } from "./tables.js";

const element = (/** @type {string} */ id) => find(id, HTMLElement);
const theme = find("theme", HTMLSelectElement);

/** @type {import("./tables.js").Run | null} */
let run = null;
/** @type {import("./limits.js").Shortfall[]} */
let shortfalls = [];
let earliestSeq = 0;

/** @returns {Record<string, string> | null} null until the chosen run is known */
function selection() {
  if (!chosen("run")) return { sandbox: chosen("sandbox"), since: chosen("since") };
  if (!run || `${run.seq}` !== chosen("run")) return null;
  const last = run.state === "running" ? "" : `${run.last_seq}`;
  return { sandbox: run.sandbox, first: `${run.seq}`, last };
}

/** @param {Record<string, string>} more */
function selectionWith(more) {
  const base = selection();
  return base && { ...base, ...more };
}

/** @param {string[]} names */
function listSandboxes(names) {
  const select = find("sandbox", HTMLSelectElement);
  const all = [...new Set(["", ...names, select.value])];
  const value = select.value;

  offerSandboxes(names);
  if (all.join() !== Array.from(select.options, (option) => option.value).join()) {
    select.replaceChildren(...all.map((name) => new Option(name || "All", name)));
    select.value = value;
  }
}

/** @param {any} status */
function showStatus({ running, diverted, sandboxes, pending }) {
  const notices = [
    !running && "egressd is not running, so no traffic passes through it. What you see is history.",
    diverted && `egressd sends its records to ${diverted}, so they are not here. Start it without --log.`,
  ];

  update(element("notices"), notices.filter(Boolean).map((text) => make("p", "", visible(text))));
  document.body.classList.toggle("diverted", Boolean(diverted));
  listSandboxes(sandboxes);
  showPending(pending, chosen("sandbox"));
}

/** @param {any} overview */
function showOverview(overview) {
  const { total, rest, destinations, destination_count: count } = overview;
  /** @type {import("./limits.js").Model[]} */
  const models = overview.models;
  const sum = (/** @type {"cost" | "tokens"} */ key) => models.reduce((all, model) => all + model[key], 0);
  const sort = chosen("sort") || "sent";

  update(element("totals"), definitions([
    ["Allowed", (total.allowed + total.would_block).toLocaleString()],
    ["Blocked", total.blocked.toLocaleString(), total.blocked ? "block" : ""],
    ["Sent", size(total.bytes_up)],
    ["Received", size(total.bytes_down)],
    ["Tokens", sum("tokens").toLocaleString()],
    ["Cost", dollars(sum("cost")) + (models.some((model) => model.unpriced) ? " or more" : "")],
  ]).slice(0, models.length ? 6 : 4));
  drawChart(element("chart"), overview, chosen("measure") === "bytes");
  showModels(models);
  shortfalls = Object.values(overview.shortfalls);

  showRows("hosts", destinations.map(destinationRow), "No traffic in this time");
  for (const heading of document.querySelectorAll("button[data-sort]")) {
    const direction = sort === "host" ? "ascending" : "descending";
    heading.parentElement?.setAttribute("aria-sort",
      heading.getAttribute("data-sort") === sort ? direction : "none");
  }
  element("hosts-note").textContent = destinations.length === count ? "" :
    `The first ${destinations.length} of ${count.toLocaleString()}. The rest had ` +
    `${(rest.allowed + rest.would_block).toLocaleString()} allowed, ${rest.blocked.toLocaleString()} ` +
    `blocked, ${size(rest.bytes_up)} sent and ${size(rest.bytes_down)} received.`;
}

/** @param {{rows: import("./tables.js").Row[], more: boolean, partial: boolean}} log */
function showLog({ rows, more, partial }) {
  const ifEmpty = chosen("search") || chosen("blocked") ? "No record matches" : "No records in this time";
  const shown = rows.map(recordRow);

  earliestSeq = rows.length ? rows[rows.length - 1].record.seq : 0;
  showRows("log", chosen("run") ? shown.reverse() : shown, partial ? "" : ifEmpty);
  element("earlier").hidden = !more;
  element("latest").hidden = !chosen("before");
  element("log-note").textContent = more ? `The last ${rows.length}; there are earlier ones.` : "";
}

/** @param {{runs: import("./tables.js").Run[], count: number}} list */
function showRuns({ runs, count }) {
  if (chosen("run")) return showRun(runs[0]);
  showRows("runs", runs.reverse().map(runRow),
    chosen("runs") ? "No run matches" : "No runs. Start one with egressctl run -- COMMAND.");
  element("runs-note").textContent =
    runs.length < count ? `The last ${runs.length} of ${count.toLocaleString()}. Search for others.` : "";
}

/** @param {import("./tables.js").Run | undefined} found */
function showRun(found) {
  if (!found) throw new Error("The log has no such run.");
  run = found;
  element("run-title").textContent = visible(run.command || run.sandbox);
  update(element("run-facts"), definitions([
    ["Started", time(run.started)],
    ["Outcome", runOutcome(run), run.exit_status ? "block" : ""],
    ["Folder", visible(run.cwd || "")],
    ["Sandbox", visible(run.run_of ? `${run.sandbox}, made from ${run.run_of}` : run.sandbox)],
    ["User", visible(run.user || "")],
  ]));
  refreshAll();
}

const parts = [
  keepShowing({
    name: "status", show: showStatus, pauseMs: 400, rests: () => false, sections: [element("connection")],
    query: () => ({ sandbox: chosen("sandbox") }),
  }),
  keepShowing({
    name: "log", show: showLog, pauseMs: 1000, sections: [element("log-section")],
    rests: () => isResting() || chosen("paused") !== "",
    query: () => selectionWith({
      search: chosen("search"), blocked: chosen("blocked"), before: chosen("before"),
      zone: `${-new Date().getTimezoneOffset()}`,
    }),
  }),
  keepShowing({
    name: "overview", show: showOverview, pauseMs: 1500,
    sections: [element("traffic-section"), element("hosts-section")],
    query: () => selectionWith({ sort: chosen("sort"), measure: chosen("measure") }),
  }),
  keepShowing({
    name: "runs", show: showRuns, pauseMs: 1500, sections: [element("runs-section"), element("run-section")],
    query: () => ({ seq: chosen("run"), sandbox: chosen("sandbox"), search: chosen("runs") }),
  }),
  keepShowing({
    name: "limits", show: (limits) => showLimits(limits, shortfalls), pauseMs: 1500,
    sections: [element("budgets-section")],
    query: () => selection() && { sandbox: selection()?.sandbox || "" },
  }),
];

function refreshAll() {
  const isRun = chosen("run") !== "";
  const hasMoved = isRun !== document.body.classList.contains("of-run");

  document.body.classList.toggle("of-run", isRun);
  element("budgets-section").hidden = isRun && run?.state !== "running";
  if (hasMoved) {
    scrollTo(0, 0);
    element(isRun ? "run-section" : "runs-section").focus();
  }
  parts.forEach((refresh) => refresh());
  showDetail();
}

function applyTheme() {
  document.documentElement.dataset.theme = theme.value;
  localStorage.setItem("theme", theme.value);
}

theme.value = localStorage.getItem("theme") || "";
applyTheme();
refreshAll();

element("back").append(link({ run: "", search: "", before: "" }, "All traffic", "\u2190 All traffic"));
element("earlier").addEventListener("click", () => choose({ before: `${earliestSeq}` }, true));
element("latest").addEventListener("click", () => choose({ before: "" }, true));
theme.addEventListener("change", applyTheme);
addEventListener("addresschange", refreshAll);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !document.activeElement?.matches("[type=search]")) {
    event.preventDefault();
    element("search").focus();
  }
});

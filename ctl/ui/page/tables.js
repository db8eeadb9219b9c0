// The rows of runs, hosts and records.

import { choose, link } from "./address.js";
import { button, dollars, duration, find, make, size, tail, time, update, visible } from "./common.js";
import { proposeRule, readFix } from "./rule.js";

/**
 * @typedef {{sandbox: string, run_of: string | null, user: string | null, seq: number,
 *   last_seq: number, started: string, ended: string | null, state: string, command: string | null,
 *   cwd: string | null, exit_status: number | null, requests: number, upload: number,
 *   download: number, tokens: number, cost: number, blocked: number}} Run
 * @typedef {{allowed: number, blocked: number, would_block: number, bytes_up: number,
 *   bytes_down: number, last_seen: string, reason?: string}} Counts
 * @typedef {{destination: string, sandbox: string, program?: string, cwd?: string, tcp: boolean,
 *   fix_args: string[], counts: Counts}} Destination
 * @typedef {{seq: number, time: string, sandbox?: string, run_of?: string, program?: string,
 *   cwd?: string, mode?: string, verdict?: string}} LogRecord
 * @typedef {{record: LogRecord, verdict: string, destination: string, action: string, what: string,
 *   note: string, status: string, sent: string, received: string, cost: string,
 *   fix_args: string[]}} Row
 */

/**
 * @param {string} id of a tbody
 * @param {HTMLElement[]} rows
 * @param {string} ifEmpty
 */
export function showRows(id, rows, ifEmpty) {
  const body = find(id, HTMLElement);
  const headings = Array.from(body.parentElement?.querySelectorAll("th") || []);
  const nothing = make("td", "faint none", ifEmpty);

  // A narrow window has no row of headings, so each number gets its own.
  for (const row of rows) {
    Array.from(row.children).forEach((cell, index) => {
      cell.classList.add(...headings[index].classList);
      cell.setAttribute("data-label", headings[index].textContent || "");
    });
  }
  nothing.setAttribute("colspan", `${headings.length}`);
  update(body, rows.length ? rows : [make("tr", "", nothing)]);
}

/**
 * A click anywhere on the row does what its first link does.
 * @param {string} key
 * @param {...(string | Node | (string | Node)[])} cells
 */
function tableRow(key, ...cells) {
  const row = make("tr", "", ...cells.map((cell) => make("td", "", ...[cell].flat().filter(Boolean))));
  row.dataset.key = key;
  row.addEventListener("click", ({ target }) => {
    if (target instanceof Element && !target.closest("a, button") && getSelection()?.isCollapsed) {
      row.querySelector("a")?.click();
    }
  });
  return row;
}

/** @param {number} count */
function blockedCount(count) {
  return make("span", count ? "block" : "faint", count.toLocaleString());
}

/**
 * The folder tells one package's script from another's, when the program is the same.
 * @param {{program?: string, cwd?: string}} source
 */
function programCell({ program, cwd }) {
  return program ? [tail(program), cwd ? tail(cwd, "faint folder") : ""] : [];
}

/** @param {Run} run */
export function runOutcome({ state, exit_status, started, ended }) {
  const took = ended ? ` after ${duration(Date.parse(ended) - Date.parse(started))}` : "";
  if (state === "running") return "running";
  if (exit_status === null) return ended ? `killed${took}` : "no end recorded";
  return `exit ${exit_status}${took}`;
}

/** @param {Run} run */
export function runRow(run) {
  const command = visible(run.command || run.sandbox);
  return tableRow(`${run.seq}`,
    time(run.started),
    link({ run: `${run.seq}`, search: "", blocked: "", before: "" }, `Run ${command}`, command),
    tail(run.cwd || ""),
    make("span", run.exit_status ? "block" : "", runOutcome(run)),
    run.requests.toLocaleString(), blockedCount(run.blocked), size(run.upload), size(run.download),
    run.cost ? dollars(run.cost) : "");
}

/**
 * @param {string[]} verbs "Allow", "Block" or both
 * @param {string} destination
 * @param {string} sandbox
 * @param {{sandbox: string, words: string[]} | null} fix
 * @param {boolean} isTcp
 */
function ruleButtons(verbs, destination, sandbox, fix, isTcp) {
  // Anything else is no host, and might be read as a pattern that covers more.
  const isHost = /^[\w[:][\w.:[\]-]*$/.test(destination);
  const allow = [isTcp && /:\d+$/.test(destination) ? "allow-tcp" : "allow-host", destination];

  return verbs.map((verb) => {
    const plain = { sandbox, words: verb === "Allow" ? allow : ["block-host", destination] };
    const rule = (verb === "Allow" && fix) || (isHost && plain);
    if (!rule) return "";
    const element = button(verb, destination, () => proposeRule(rule.words, rule.sandbox));
    element.title = visible(`${rule.sandbox}: ${rule.words.join(" ")}`);
    return element;
  });
}

/** @param {Destination} row */
export function destinationRow(row) {
  const { destination, sandbox, program, cwd, counts } = row;
  const search = [destination, program, cwd].filter(Boolean).join(" ");
  const records = link({ search, before: "" }, visible(`Records of ${destination}`), tail(destination));

  records.addEventListener("click", () => find("log-section", HTMLElement).focus());
  return tableRow(JSON.stringify([destination, sandbox, program, cwd]),
    destination.startsWith("(") ? destination : records, visible(sandbox), programCell(row),
    (counts.allowed + counts.would_block).toLocaleString(), blockedCount(counts.blocked),
    size(counts.bytes_up), size(counts.bytes_down), time(counts.last_seen), counts.reason || "",
    ruleButtons(["Allow", "Block"], destination, sandbox, readFix(row.fix_args), row.tcp));
}

/** @param {Row} row */
function recordButtons({ record, destination, fix_args }) {
  const { sandbox = "", run_of, verdict, mode } = record;
  const fix = readFix(fix_args);
  const verbs = [fix || verdict === "would_block" ? ["Allow"] : [], verdict === "block" ? [] : ["Block"]];

  return ruleButtons(verbs.flat(), destination, run_of || sandbox, fix, mode === "tcp");
}

/** @param {Row} row */
export function recordRow(row) {
  const { record, action, what, note } = row;
  const words = make("span", "", action ? make("b", "", visible(`${action} `)) : "",
    make("span", action ? "faint" : "", visible(`${what} `)), make("span", "faint", visible(note)));

  words.title = words.textContent || "";
  return tableRow(`${record.seq}`,
    link({ record: `${record.seq}` }, `Record ${record.seq}`, time(record.time)),
    row.verdict ? make("span", `pill ${row.verdict.replace(" ", "_")}`, row.verdict) : [],
    visible(record.sandbox || ""), programCell(record), row.destination ? tail(row.destination) : [],
    words, row.status, row.sent, row.received, row.cost, recordButtons(row));
}

for (const heading of document.querySelectorAll("button[data-sort]")) {
  heading.addEventListener("click", () => choose({ sort: heading.getAttribute("data-sort") || "" }));
}

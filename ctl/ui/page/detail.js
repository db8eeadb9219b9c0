// One record in full, with what was captured of it. A body is only ever text.

import { choose, chosen } from "./address.js";
import { ask, definitions, explain, find, make, oneLine, onPress, size, visible } from "./common.js";

/**
 * @typedef {{size: number, text?: string, base64?: string, truncated?: boolean,
 *   incomplete?: boolean, unreadable?: string}} Body
 * @typedef {{headers: string[][], body?: Body, trailers?: string[][]}} Message
 * @typedef {{url: string, request: Message & {method: string, version: string},
 *   response?: Message & {status: number, phrase?: string, version: string},
 *   messages?: (Body & {from: string, ms: number})[], messages_omitted?: number}} Capture
 */

const TEXT_MAX = 200000;
const HEX_BYTES = 1024;
const FIRST = ["program", "cwd", "pid", "host", "port", "actions", "method", "path", "verdict", "reason"];
const UNSHOWN = ["v", "seq", "prev", "fix_args", "capture", "captured", "capture_missing"];

const dialog = find("detail", HTMLDialogElement);
const content = find("detail-content", HTMLElement);
let shownSeq = "";

/** @param {string} text */
function block(text) {
  const element = make("pre", "", visible(text.replace(/\r\n/g, "\n")));
  element.tabIndex = 0;
  return element;
}

/** @param {Body | undefined} body */
function bodyParts(body) {
  if (!body || !(body.size || body.unreadable || body.incomplete)) return [];

  const bytes = atob(body.base64 || "");
  const hex = Array.from(bytes.slice(0, HEX_BYTES), (c) => c.charCodeAt(0).toString(16).padStart(2, "0"));
  const text = body.text || hex.join(" ");
  const remarks = [
    `Body of ${size(body.size)}.`,
    bytes && "It is binary, and is shown in hex.",
    body.truncated && "Only its start was captured.",
    body.incomplete && "It did not end.",
    body.unreadable && `It could not be decoded: ${body.unreadable}.`,
    (text.length > TEXT_MAX || bytes.length > HEX_BYTES) &&
      `Only its start is shown; egressctl log show ${shownSeq} --json has the rest.`,
  ];
  return [make("small", "", visible(remarks.filter(Boolean).join(" "))), block(text.slice(0, TEXT_MAX))];
}

/**
 * @param {string} title
 * @param {string} firstLine
 * @param {Message} message
 */
function messageParts(title, firstLine, { headers, body, trailers = [] }) {
  const lines = (/** @type {string[][]} */ fields) => fields.map((field) => field.join(": "));
  return [make("h3", "", title), block([firstLine, ...lines(headers)].join("\n")), ...bodyParts(body),
    ...(trailers.length ? [make("small", "", "Trailers"), block(lines(trailers).join("\n"))] : [])];
}

/** @param {Capture} capture */
function captureParts({ url, request, response, messages = [], messages_omitted }) {
  const status = response && `${response.version} ${response.status} ${response.phrase || ""}`;
  return [
    ...messageParts("Request", `${request.method} ${url} ${request.version}`, request),
    ...(response && status ? messageParts("Response", status, response) : []),
    ...messages.flatMap((message) =>
      [make("h3", "", visible(`Message from the ${message.from}, after ${message.ms} ms`)),
        ...bodyParts(message)]),
    messages_omitted ? make("p", "faint", `${messages_omitted} more messages were not captured.`) : "",
  ];
}

/**
 * @param {any} value
 * @returns {string}
 */
function spell(value) {
  if (Array.isArray(value)) return value.map(spell).join("\n");
  if (value === null || typeof value !== "object") return oneLine(`${value}`);
  return Object.entries(value).map(([name, inner]) => `${name} ${spell(inner)}`).join(", ");
}

/** @param {Record<string, any>} record */
function recordParts(record) {
  const names = [...new Set([...FIRST, ...Object.keys(record)])]
    .filter((name) => name in record && !UNSHOWN.includes(name));
  const facts = make("dl", "facts",
    ...definitions(names.map((name) => [visible(name), visible(spell(record[name]))])));
  const advice = record.verdict === "block" && !record.bytes_up
    ? "A request that is blocked by its host, method or path never is."
    : "To have them, use run --capture or egressctl capture on.";
  const absence = record.capture_missing ||
    (record.event === "request" && `Headers and bodies were not captured. ${advice}`);

  if (record.captured) return [facts, ...captureParts(record.captured)];
  return [facts, absence ? make("p", "faint", visible(absence)) : ""];
}

/** Opens or closes the dialog, as the address says. */
export async function showDetail() {
  const seq = chosen("record");
  if (seq === shownSeq) return;
  shownSeq = seq;
  if (!seq) return dialog.close();
  find("detail-title", HTMLElement).textContent = visible(`Record ${seq}`);
  content.replaceChildren(make("p", "faint", "Reading the log\u2026"));
  if (!dialog.open) dialog.showModal();

  const parts = await ask("record", { seq }).then(recordParts)
    .catch((error) => [make("p", "block", explain(error))]);
  if (seq === shownSeq) content.replaceChildren(...parts);
}

dialog.addEventListener("close", () => dialog.open || choose({ record: "" }));
onPress(find("detail-close", HTMLElement), () => dialog.close());

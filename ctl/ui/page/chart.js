// Traffic over time, as stacked bars.

import { make, size, time } from "./common.js";

/** @typedef {{allowed: number, blocked: number, up: number, down: number}} Bucket */
/** @typedef {{start_ms: number, bucket_ms: number, buckets: Bucket[]}} Timeline */
/** @typedef {{key: keyof Bucket, label: string, colour: string}} Series */

/** @type {Series[]} */
const requests = [
  { key: "allowed", label: "allowed", colour: "allow" },
  { key: "blocked", label: "blocked", colour: "block" },
];

/** @type {Series[]} */
const bytes = [
  { key: "down", label: "received", colour: "down" },
  { key: "up", label: "sent", colour: "up" },
];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(string | Node)} children
 */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, `${value}`));
  element.append(...children);
  return element;
}

/**
 * @param {HTMLElement} figure
 * @param {Timeline} timeline
 * @param {boolean} inBytes
 */
export function drawChart(figure, { start_ms, bucket_ms, buckets }, inBytes) {
  const series = inBytes ? bytes : requests;
  const format = inBytes ? size : (/** @type {number} */ count) => count.toLocaleString();
  const peak = Math.max(...buckets.map((b) => series.reduce((sum, s) => sum + b[s.key], 0)));

  const bars = buckets.map((bucket, index) => {
    const amounts = series.map((s) => `${format(bucket[s.key])} ${s.label}`).join(", ");
    const bar = shape("g", {}, shape("title", {}, `${time(start_ms + index * bucket_ms)}: ${amounts}`));
    let top = 100;
    for (const { key, colour } of series.filter((s) => bucket[s.key] > 0)) {
      const height = Math.max((97 * bucket[key]) / peak, 1.5);
      top -= height;
      bar.append(shape("rect", { class: colour, x: index + 0.12, y: top, width: 0.76, height }));
    }
    return bar;
  });
  const peakText = `tallest bar: ${format(peak)}`;
  const attributes = {
    viewBox: `0 0 ${buckets.length} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Traffic over time; ${peakText}`,
  };
  const legend = series.map((s) => make("span", s.colour, `\u25a0 ${s.label}\u2003`));

  figure.replaceChildren(
    shape("svg", attributes, ...bars),
    make("figcaption", "", make("span", "", time(start_ms)), make("span", "", ...legend, peakText),
      make("span", "", "now")),
  );
}

// The top of the Deliveries page: plots of rate, failures and latency, and the gauges.

import { hasSelection, html, setText, svg } from "./dom.js";
import { duration, moment, number } from "./format.js";
import { quantile, rate, recent, sampler, total, WINDOW_MS } from "./metrics.js";
import { link } from "./widgets.js";

/** @import { Interval } from "./metrics.js" */
/**
 * @typedef {{ label: string, tone: string, read: (interval: Interval) => number | null }} Series
 * @typedef {{ title: string, format: (value: number) => string, floor: number, series: Series[] }} Plot
 *   `floor` is the least that the top of the axis may be.
 */

const WIDTH = 360;
const HEIGHT = 100;
const LATENCY = "mcp_events_delivery_latency_seconds";

/** @param {number} value */
const perSecond = (value) => `${number(Number(value.toFixed(2)))}/s`;
/** @param {string} status @returns {Series["read"]} */
const attempts = (status) => (interval) => rate(interval, `mcp_events_attempts_total{status="${status}"}`);

/** @type {Plot[]} */
const PLOTS = [
  {
    title: "Rate",
    format: perSecond,
    floor: 1,
    series: [
      { label: "Published", tone: "plain", read: (interval) => rate(interval, "mcp_events_published_total") },
      { label: "Delivered", tone: "good", read: attempts("delivered") },
    ],
  },
  {
    title: "Failures",
    format: perSecond,
    floor: 1,
    series: [
      { label: "Failed", tone: "warn", read: attempts("failed") },
      { label: "Given up", tone: "bad", read: attempts("given_up") },
    ],
  },
  {
    title: "Latency",
    format: duration,
    floor: 0.01,
    series: [
      { label: "p95", tone: "plain", read: (interval) => quantile(interval, LATENCY, 0.95) },
      { label: "Median", tone: "accent", read: (interval) => quantile(interval, LATENCY, 0.5) },
    ],
  },
];

/** @param {AbortSignal} signal */
export function overview(signal) {
  const plots = PLOTS.map(plot);
  /** @param {string} label @param {string} state */
  const listOf = (label, state) => link(label, "subscriptions", { state, tenant: "" });
  const gauges = [
    gauge(listOf("Subscriptions", ""), "mcp_events_subscriptions", number),
    // The metric leaves out a callback that refuses everything, so it is not all that the list calls failing.
    gauge(listOf("Being retried", "failing"), "mcp_events_failing_subscriptions", number),
    gauge(listOf("Paused", "paused"), "mcp_events_paused_subscriptions", number),
    gauge("Streams", "mcp_events_streams", number),
    gauge("Oldest waiting delivery", "mcp_events_oldest_waiting_delivery_age_seconds", (age) =>
      age ? duration(age) : "None",
    ),
  ];
  const draw = () => {
    for (const part of [...plots, ...gauges]) if (!hasSelection(part.element)) part.draw();
  };
  draw();
  sampler.addEventListener("sample", draw, { signal });
  return html(
    "section",
    { class: "card overview", "aria-label": "Overview" },
    html("p", { class: "note if-in-tenant" }, "These figures are of all tenants."),
    html("div", { class: "plots" }, ...plots.map(({ element }) => element)),
    html("dl", { class: "gauges" }, ...gauges.map(({ element }) => element)),
  );
}

/** Shows the sum of a metric's series. @param {Node | string} label @param {string} metric @param {(value: number) => string} format */
function gauge(label, metric, format) {
  const figure = html("dd");
  const draw = () => {
    const found = [...(recent.latest ?? [])].filter(([series]) => series.split("{")[0] === metric);
    setText(figure, found.length ? format(found.reduce((sum, [, value]) => sum + value, 0)) : "–");
  };
  return { element: html("div", {}, html("dt", {}, label), figure), draw };
}

/** The legend gives the figures of the whole window, or of the second under the pointer. @param {Plot} plot */
function plot({ title, format, floor, series }) {
  const lines = series.map((each) => ({ ...each, path: svg("path", { class: each.tone }), figure: html("b") }));
  const marker = svg("path", { class: "marker" });
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" },
    svg("path", { class: "grid", d: `M0 0H${WIDTH}M0 ${HEIGHT / 2}H${WIDTH}M0 ${HEIGHT}H${WIDTH}` }),
    marker,
    ...lines.map(({ path }) => path),
  );
  const [scale, period] = [html("span", { class: "scale" }), html("span")];
  /** How far across the pointer is, from 0 to 1. @type {number | null} */
  let pointer = null;

  function draw() {
    const now = recent.intervals.at(-1)?.end ?? Date.now();
    const x = (/** @type {Interval} */ { end }) => WIDTH * (1 - (now - end) / WINDOW_MS);
    const known = recent.intervals.filter((interval) => interval !== null);
    const peak = Math.max(0, ...known.flatMap((interval) => lines.map(({ read }) => read(interval) ?? 0)));
    const top = roundUp(Math.max(peak, floor));
    const pointed = known.find((interval) => pointer !== null && x(interval) >= pointer * WIDTH);
    const summary = pointed ?? total(known);

    for (const { read, path, figure } of lines) {
      const points = recent.intervals.map((interval) => {
        const value = interval && read(interval);
        return interval && value !== null
          ? `${x(interval).toFixed(1)} ${(HEIGHT * (1 - value / top)).toFixed(1)}`
          : null;
      });
      // A stroke of no length shows a lone point as a dot.
      path.setAttribute(
        "d",
        points.map((point, at) => (point ? (points[at - 1] ? `L${point}` : `M${point}h0`) : "")).join(""),
      );
      const value = read(summary);
      setText(figure, value === null ? "–" : format(value));
    }
    marker.setAttribute("d", pointed ? `M${x(pointed)} 0V${HEIGHT}` : "");
    picture.ariaLabel = `${title} over the last two minutes, with a peak of ${format(peak)}`;
    setText(scale, format(top));
    setText(period, pointed ? moment(new Date(pointed.end)) : "now");
  }

  picture.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = picture.getBoundingClientRect();
    pointer = (clientX - left) / width;
    draw();
  });
  picture.addEventListener("pointerleave", () => {
    pointer = null;
    draw();
  });
  const legend = lines.map(({ label, tone, figure }) => html("span", { class: `key ${tone}` }, `${label} `, figure));
  const element = html(
    "figure",
    { class: "plot" },
    html("figcaption", {}, html("h2", {}, title), ...legend),
    scale,
    picture,
    html("div", { class: "axis" }, html("span", {}, "2 min ago"), period),
  );
  return { element, draw };
}

/** The next round number, for the top of an axis. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.5, 2, 3, 5].find((step) => step * power >= value) ?? 10);
}

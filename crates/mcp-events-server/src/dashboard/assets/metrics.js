// Samples /metrics each second, and turns its counters into what happened between samples.

import { metrics } from "./api.js";
import { repeat } from "./timer.js";

/**
 * @typedef {Map<string, number>} Values By series, written as Prometheus does: `name{label="value"}`.
 * @typedef {{ end: number, seconds: number, growth: Values }} Interval `end` is in Unix milliseconds.
 */

export const WINDOW_MS = 120_000;
const SAMPLE_MS = 1000;
const IS_COUNTER = /_(total|bucket)(\{|$)/;

/** Fires `sample` after each try. */
export const sampler = new EventTarget();

export const recent = {
  /** Null while the server is away. @type {Values | null} */
  latest: null,
  /** Oldest first, with null where samples are missing. @type {(Interval | null)[]} */
  intervals: [],
};

/** Goes on whichever page is shown, so that the plots have a past when they are opened. @param {AbortSignal} signal */
export function startSampling(signal) {
  recent.latest = null;
  recent.intervals = [];
  let start = 0;
  repeat(SAMPLE_MS, signal, async () => {
    const values = await metrics().then(parse, () => null);
    if (signal.aborted) return;
    const end = Date.now();
    const growth = values && recent.latest && end > start && difference(recent.latest, values);
    recent.intervals.push(growth ? { end, seconds: (end - start) / 1000, growth } : null);
    const first = recent.intervals.findIndex((interval) => interval && interval.end > end - WINDOW_MS);
    recent.intervals = first < 0 ? [] : recent.intervals.slice(first);
    recent.latest = values;
    start = end;
    sampler.dispatchEvent(new Event("sample"));
  });
}

/** Several intervals as one. @param {Interval[]} intervals @returns {Interval} */
export function total(intervals) {
  const sum = { end: 0, seconds: 0, growth: new Map() };
  for (const { end, seconds, growth } of intervals) {
    sum.end = end;
    sum.seconds += seconds;
    for (const [series, value] of growth) sum.growth.set(series, value + (sum.growth.get(series) ?? 0));
  }
  return sum;
}

/** @param {Interval} interval @param {string} series */
export function rate({ growth, seconds }, series) {
  return seconds ? (growth.get(series) ?? 0) / seconds : null;
}

/**
 * Estimates a quantile as Prometheus does, along a straight line within its bucket.
 * @param {Interval} interval @param {string} histogram @param {number} fraction
 */
export function quantile({ growth }, histogram, fraction) {
  const prefix = `${histogram}_bucket{le="`;
  const rank = fraction * (growth.get(`${prefix}+Inf"}`) ?? 0);
  if (!rank) return null;
  let below = { bound: 0, count: 0 };
  for (const [series, count] of growth) {
    const bound = series.startsWith(prefix) ? Number.parseFloat(series.slice(prefix.length)) : Number.NaN;
    if (Number.isNaN(bound)) continue;
    if (count >= rank) return below.bound + ((bound - below.bound) * (rank - below.count)) / (count - below.count);
    below = { bound, count };
  }
  return below.bound;
}

/** @param {string} text @returns {Values} */
function parse(text) {
  return new Map([...text.matchAll(/^([^#\s].*) (\S+)$/gm)].map(([, series = "", value]) => [series, Number(value)]));
}

/** Null if a counter fell, which means that the server restarted. @param {Values} before @param {Values} after */
function difference(before, after) {
  /** @type {Values} */
  const growth = new Map();
  for (const [series, value] of after)
    if (IS_COUNTER.test(series)) growth.set(series, value - (before.get(series) ?? 0));
  return [...growth.values()].some((value) => value < 0) ? null : growth;
}

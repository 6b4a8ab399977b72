// Numbers, times and names as people read them.

const NUMBER = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "long", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

export const ZONE = CLOCK.resolvedOptions().timeZone;

/** Codes whose own letters make no words. @type {Record<string, string>} */
const MEANINGS = {
  http_4xx: "The callback refused the request",
  http_5xx: "The callback answered with a server error",
  connection_refused: "The callback could not be reached",
  timeout: "The callback did not answer in time",
  tls_error: "The TLS handshake failed",
  challenge_failed: "The callback did not echo the challenge",
  chatgpt: "ChatGPT",
  "sep-3415": "SEP-3415",
  sign_in: "Sign-in",
  hook_refused: "The hook does not allow it",
  not_allowed: "The config does not allow it",
};

/** @param {number} value */
export function number(value) {
  return NUMBER.format(value);
}

/** A count with all its digits. @param {number} value */
export function whole(value) {
  return value.toLocaleString("en");
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** Local time and its zone, with the day unless it is today. Unlike "5 s ago", it need not be redrawn. @param {Date} date */
export function moment(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)}, ${CLOCK.format(date)}`;
}

/** @param {number} amount @param {string} one @param {string} many */
export function count(amount, one, many) {
  return `${whole(amount)} ${amount === 1 ? one : many}`;
}

/** `given_up` as "Given up". @param {string} name */
export function words(name) {
  return MEANINGS[name] ?? name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/** A callback without its path, which can be a secret. @param {string} url */
export function origin(url) {
  return URL.canParse(url) ? new URL(url).origin : "";
}

/** Where a subscriber's events go. @param {string} mode @param {string} url */
export function destination(mode, url) {
  return { push: "A stream", poll: "A poller" }[mode] ?? origin(url);
}

/** @param {unknown} error */
export function message(error) {
  return error instanceof Error ? error.message : String(error);
}

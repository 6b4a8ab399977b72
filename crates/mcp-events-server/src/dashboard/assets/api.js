// The admin API: the token, requests, and the shapes of the answers. /openapi.json describes them in full.

/**
 * @template T
 * @typedef {{ items: T[], next: string | null }} Page
 */
/**
 * @typedef {{ name: string, description: string, access: "authenticated" | "audience" | "hook", scopes: string[],
 *   replay: boolean, inputSchema: unknown, payloadSchema: unknown, digestOf: string | null, tenant: string | null,
 *   onlyTenant: string | null, example: unknown }} EventType
 * @typedef {"webhook" | "push" | "poll"} Mode
 * @typedef {{ principal: string, tenant: string | null, name: string, arguments: object }} Subscriber
 * @typedef {Subscriber & { id: string, checkedAt: string | null, error: string | null }} Watch
 * @typedef {Subscriber & { id: string, mode: Mode, url: string, dialect: string, state: string, createdAt: string,
 *   lastSeenAt: string | null,
 *   expiresAt: string | null, endedAt: string | null, ending: string | null, pauseReason: string | null,
 *   lastDeliveryAt: string | null, lastEventId: string | null, deliveries: number, failures: number,
 *   lastError: string | null, lastHttpStatus: number | null, failedSince: string | null, watches?: Watch[] }} Subscription
 * @typedef {{ url: string, headers: Record<string, string>, body: string, curl: string }} SentRequest
 * @typedef {Subscriber & { id: string, subscription: string, origin: string, eventId: string, status: string,
 *   laterOutcome: string | null, at: string, attempt: number | null, durationMs: number | null,
 *   httpStatus: number | null, cause: string | null, retryAt: string | null, request: SentRequest | null }} Attempt
 * @typedef {{ eventId: string, name: string, tenant: string | null, timestamp: string, receivedAt: string,
 *   audience: string[] | null, traceparent: string | null, data: unknown }} KeptEvent
 * @typedef {Page<KeptEvent> & { incomplete: boolean, searchedBackTo: string | null }} EventPage
 * @typedef {Subscriber & { subscription: string, mode: Mode, origin: string, outcome: string, cause: string | null,
 *   detail: string, argument: string | null, until: string | null, digest: string | null,
 *   watches?: Watch[] }} Finding
 * @typedef {Page<Finding> & { counts: Record<string, number>, omitted: number, incomplete: boolean,
 *   events: KeptEvent[] }} Explanation
 * @typedef {{ id: string, at: string, firstAt: string, kind: string, cause: string, count: number,
 *   source: string | null, connection: string | null, principal: string | null, tenant: string | null,
 *   name: string | null }} Refusal
 * @typedef {{ name: string, provider: string, url: string | null, setup: string[], eventTypes: string[],
 *   polls: string | null, polledAt: string | null, pollError: string | null, expects: string | null,
 *   silentSince: string | null, watchCount: number | null, watches: Watch[], connections: number | null,
 *   heardAt: string | null, storedAt: string | null, stored: number, ignored: number, refused: number }} Source
 * @typedef {{ id: string, tenant: string, url: string, createdAt: string, heardAt: string | null, failing: boolean,
 *   stored: number, ignored: number, refused: number }} Connection
 * @typedef {{ tenant: string | null, day: string, events: number, deliveries: number, failures: number }} Usage
 * @typedef {Record<string, string | null | undefined>} Query
 */

const TOKEN_KEY = `mcp-events token for ${location.pathname}`;
const TIMEOUT_MS = 15_000;

/** Fires `away` and `back` as the server stops and starts answering, and `refused` when the token is no good. */
export const connection = new EventTarget();

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** The server gave no answer. */
export class Away extends Error {}

/** The server answered with a problem document. */
export class Problem extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {string} path @param {Query} [query] @returns {Promise<unknown>} */
export function get(path, query = {}) {
  return call(path + search(query), {});
}

/** @param {string} path @param {object | string} body A string is JSON already. @returns {Promise<unknown>} */
export function post(path, body) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return call(path, { method: "POST", body: text, headers: { "content-type": "application/json" } });
}

export async function metrics() {
  const { response, text } = await exchange("metrics", {});
  if (!response.ok) throw problem(response, text);
  return text;
}

/** A query string without the empty values. @param {Query} query */
export function search(query) {
  const parameters = new URLSearchParams();
  for (const [key, value] of Object.entries(query)) if (value) parameters.set(key, value);
  return parameters.size ? `?${parameters}` : "";
}

/** @param {string} path @param {RequestInit} init */
async function call(path, init) {
  const sent = token.get() ?? "";
  // fetch would throw on such a header, which would look like a server that is away.
  if (!/^[ -~]+$/.test(sent)) throw refuse(sent, 401);
  const headers = { ...init.headers, authorization: `Bearer ${sent}` };
  const { response, text } = await exchange(path, { ...init, headers });
  // The read token is refused a change, and stays good for reading.
  if (response.status === 401 || (response.status === 403 && !init.method)) throw refuse(sent, response.status);
  if (!response.ok) throw problem(response, text);
  return JSON.parse(text, keepDigits);
}

/** @param {string} path @param {RequestInit} init */
async function exchange(path, init) {
  try {
    const response = await fetch(path, { ...init, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const text = await response.text();
    // A proxy answers for a server that is away, but not with a problem document.
    if (response.status < 502 || isProblem(response)) {
      connection.dispatchEvent(new Event("back"));
      return { response, text };
    }
  } catch {
    // A browser does not say why a request failed.
  }
  connection.dispatchEvent(new Event("away"));
  throw new Away("The server is not answering.");
}

/** @param {string} sent @param {number} status */
function refuse(sent, status) {
  const detail =
    status === 403
      ? "The publish token is not enough: it can only publish. Use admin.token."
      : "The server does not accept that token. Use admin.token from its config.";
  // A late answer about an earlier token must not sign out the present one.
  if (sent === token.get()) connection.dispatchEvent(new CustomEvent("refused", { detail }));
  return new Problem(status, detail);
}

/** @param {Response} response @param {string} text */
function problem(response, text) {
  const detail = isProblem(response) ? JSON.parse(text).detail : `The server answered ${response.status}.`;
  return new Problem(response.status, detail);
}

/** @param {Response} response */
function isProblem(response) {
  return response.headers.get("content-type")?.startsWith("application/problem+json");
}

/**
 * Keeps the text of a number that a double would round or write another way. Two subscriptions can differ in the last
 * digit of an argument, and a search finds 19.90 only as it was written. An attempt's duration stays a number, since
 * it is computed with.
 * @param {string} key @param {unknown} value @param {{ source?: string }} [context]
 */
function keepDigits(key, value, { source = "" } = {}) {
  const isChanged = typeof value === "number" && key !== "durationMs" && source !== String(value);
  return isChanged && "rawJSON" in JSON && typeof JSON.rawJSON === "function" ? JSON.rawJSON(source) : value;
}

// Addresses such as #/deliveries?status=failed. A page's filters, its place and its drafts live there,
// so that any view can be linked to, and Back returns to it.

import { search } from "./api.js";

/** @import { Query } from "./api.js" */

/** Fires `change` when a page changes the address itself, which the browser does not announce. */
export const address = new EventTarget();

export function current() {
  const [, page = "", query = ""] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { page, query: /** @type {Query} */ (Object.fromEntries(new URLSearchParams(query))) };
}

/** @param {string} page @param {Query} [query] */
export function href(page, query = {}) {
  return `#/${page}${search(query)}`;
}

/**
 * Like `href`, and keeps the chosen tenant unless the query names another. An empty tenant means all of them.
 * @param {string} page @param {Query} [query]
 */
export function hrefInTenant(page, query = {}) {
  return href(page, { ...query, tenant: query.tenant ?? current().query.tenant });
}

/** Changes the address without drawing the page again. @param {Query} query */
export function setQuery(query) {
  const next = href(current().page, query);
  if (next === location.hash) return;
  history.pushState(null, "", next);
  address.dispatchEvent(new Event("change"));
}

/** Like `setQuery`, for a change too small to be a step of Back. @param {Query} changes */
export function amendQuery(changes) {
  const { page, query } = current();
  history.replaceState(null, "", href(page, { ...query, ...changes }));
}

/** A parameter that holds several texts. @param {string} name */
export function listIn(name) {
  return [...new URLSearchParams(current().query[name]?.replaceAll(",", "&") ?? "").keys()];
}

/** The value of such a parameter. @param {Iterable<string>} texts */
export function asList(texts) {
  return [...texts].map(encodeURIComponent).join();
}

/** Takes the token out of an address such as /#token=..., and out of the tab's history. */
export function takeToken() {
  const [, token] = /^#token=(.*)/.exec(location.hash) ?? [];
  if (token === undefined) return null;
  history.replaceState(null, "", location.pathname + location.search);
  // In a token, + is not a space.
  return new URLSearchParams(`token=${token.replaceAll("+", "%2B")}`).get("token");
}

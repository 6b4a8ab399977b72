// The small parts that the pages share.

import { byId, codePoint, html } from "./dom.js";
import { message, moment, words } from "./format.js";
import { hrefInTenant } from "./route.js";

/** @import { Query, Subscriber } from "./api.js" */
/** @import { Child } from "./dom.js" */

const TOAST_MS = 8000;
const TIMESTAMP = /(\d{4}-\d\d-\d\dT[\d:.]+Z)/;
const QUOTED = /("(?:[^"\\]|\\.)*")/;
const BLANK = /([\s\u00ad\u200b-\u200d\u2060])/;

/** @type {Record<string, string>} */
const TONES = {
  healthy: "good",
  delivered: "good",
  failing: "warn",
  failed: "warn",
  waiting: "warn",
  paused: "warn",
  suspended: "bad",
  given_up: "bad",
};

/** @param {string} title @param {string} summary */
export function heading(title, summary) {
  return html("header", { class: "heading" }, html("h1", { tabindex: -1 }, title), html("p", {}, summary));
}

/** A state, status or outcome. @param {string} name @param {string} [label] */
export function badge(name, label = words(name)) {
  return html("span", { class: `badge ${TONES[name] ?? ""}` }, label);
}

/** @param {string | null} timestamp */
export function time(timestamp) {
  return timestamp ? html("time", { datetime: timestamp, title: timestamp }, moment(new Date(timestamp))) : null;
}

/** One of the server's sentences, with its times shown like every other. @param {string} text */
export function sentence(text) {
  return html("span", {}, ...text.split(TIMESTAMP).map((part, index) => (index % 2 ? time(part) : part)));
}

/** A sentence that compares quoted values. Each blank in a value is marked, since it may be all that differs. @param {string} text */
export function comparison(text) {
  /** @param {string} part @param {number} index */
  const marked = (part, index) =>
    index % 2 ? html("span", { class: "blank", "data-shown": part === " " ? "·" : codePoint(part) }, part) : part;
  const parts = text
    .split(QUOTED)
    .map((part, index) => (index % 2 ? html("code", {}, ...part.split(BLANK).map(marked)) : part));
  return html("span", {}, ...parts);
}

/** A principal or an event type, with its tenant if it has one. @param {Child} name @param {string | null} tenant */
export function inTenant(name, tenant) {
  return html("span", {}, html("bdi", {}, name), tenant && " in ", tenant && html("bdi", {}, tenant));
}

/** What tells one principal's subscriptions apart. @param {Subscriber} subscriber @param {string} origin */
export function terms({ name, arguments: values }, origin) {
  const filter = JSON.stringify(values ?? {});
  return html("div", { class: "terms" }, code(name), filter !== "{}" && code(filter), html("small", {}, origin));
}

/** A watch's latest check. @param {import("./api.js").Watch} watch */
export function lastCheck({ checkedAt, error }) {
  const when = checkedAt ? ["Last checked at ", time(checkedAt)] : ["Not checked yet"];
  return html("small", {}, ...when, error && " ", error && badge("given_up", "Failed"), error && ` ${error}`);
}

/** What a subscription has asked to be watched. @param {import("./api.js").Watch[]} [watches] */
export function watched(watches = []) {
  const items = watches.map((it) => html("div", { class: "terms" }, code(JSON.stringify(it.arguments)), lastCheck(it)));
  return items.length > 0 && html("div", { class: "stack" }, ...items);
}

/** @param {string} text */
export function code(text) {
  return html("code", {}, text);
}

/** Text that may scroll, and so must take focus. @param {string} label @param {string} text */
export function block(label, text) {
  return html("figure", {}, html("figcaption", {}, label), html("pre", { tabindex: 0 }, text));
}

/** A link to a page, in the tenant that is chosen. @param {Child} label @param {string} page @param {Query} [query] */
export function link(label, page, query) {
  return html("a", { href: hrefInTenant(page, query) }, label);
}

/** @param {string} page @param {Query} [kept] What the page needs that is no filter. */
export function clearFilters(page, kept = {}) {
  return link("Clear the filters", page, { ...kept, tenant: "" });
}

/** Names and values, less those with no value. @param {Record<string, Child>} values */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return html(
    "dl",
    { class: "facts" },
    ...known.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
}

/** @param {string} title @param {Child[]} advice */
export function emptyState(title, ...advice) {
  return html("div", { class: "empty" }, html("h2", {}, title), ...advice);
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${control.getAttribute("name")}`;
  const note = hint && html("small", { id: `${control.id}-hint` }, hint);
  if (note) control.setAttribute("aria-describedby", note.id);
  return html("div", { class: "field" }, html("label", { for: control.id }, label), control, note);
}

/**
 * A button that does one thing at a time, and reports how it went.
 * @param {string} label @param {() => Promise<string | null>} act Resolves to what to tell the user.
 */
export function action(label, act) {
  const button = html("button", { type: "button" }, label);
  let isBusy = false;
  button.addEventListener("click", async (event) => {
    if (isBusy || isSecondClick(event)) return;
    isBusy = true;
    try {
      const result = await act();
      if (result) toast(result, false);
    } catch (error) {
      toast(message(error), true);
    }
    isBusy = false;
  });
  return button;
}

/** An action that the read token may not take, and so is not offered. @type {typeof action} */
export function change(label, act) {
  const button = action(label, act);
  button.classList.add("if-admin");
  return button;
}

/**
 * Asks before something that cannot be undone. Focus starts on Cancel.
 * @param {string} question @param {string} verb @param {Child[]} consequences @returns {Promise<boolean>}
 */
export function confirmed(question, verb, ...consequences) {
  // The second half of the double click that opened the dialog may land on either button.
  const close = (/** @type {string} */ answer) => (/** @type {Event} */ event) =>
    isSecondClick(event) || dialog.close(answer);
  const cancel = html("button", { type: "button", autofocus: true, onclick: close("") }, "Cancel");
  const accept = html("button", { type: "button", class: "danger", onclick: close(verb) }, verb);
  /** @type {HTMLDialogElement} */
  const dialog = html(
    "dialog",
    { "aria-labelledby": "question" },
    html("h2", { id: "question" }, question),
    ...consequences,
    html("div", { class: "actions" }, cancel, accept),
  );
  byId("page").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === verb);
    });
  });
}

/** @param {Event} event */
export function isSecondClick(event) {
  return event instanceof MouseEvent && event.detail > 1;
}

/** An error stays until it is dismissed. @param {string} text @param {boolean} isError */
function toast(text, isError) {
  const note = html("p", { class: isError ? "toast bad" : "toast" }, text);
  if (isError) note.append(html("button", { type: "button", class: "quiet", onclick: () => note.remove() }, "Dismiss"));
  else setTimeout(() => note.remove(), TOAST_MS);
  byId("toast").replaceChildren(note);
}

// The forms that narrow a list. They keep their fields in the address.

import { byId, html, setText } from "./dom.js";
import { current, setQuery } from "./route.js";
import { field } from "./widgets.js";

/** @import { Query } from "./api.js" */

const EXAMPLES = "Write 1h for an hour ago, a time such as 15:00, or 2026-10-01 15:00.";
/** @type {Record<string, number>} */
const SECONDS = { s: 1, m: 60, min: 60, h: 3600, d: 86_400 };

/** A filter on the query parameter `name`. @param {string} label @param {string} name @param {string} [value] */
export function textFilter(label, name, value = current().query[name] ?? "") {
  const list = name === "name" ? "event-types" : null;
  const placeholder = { since: "1h, or 15:00", principal: "Any part" }[name];
  const attributes = { name, list, placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return field(label, html("input", { ...attributes, value }));
}

/** The address holds exact times, so that a link means the same later and elsewhere. */
export function timeFilters() {
  const { since, until } = current().query;
  return [textFilter("Since", "since", local(since)), textFilter("Until", "until", local(until))];
}

/** @param {string} label @param {string} name @param {Record<string, string>} choices Labels by value. */
export function choiceFilter(label, name, choices) {
  const chosen = current().query[name];
  const options = Object.entries(choices).map(([value, text]) =>
    html("option", { value, selected: value === chosen }, text),
  );
  return field(label, html("select", { name }, ...options));
}

/** @param {string} verb @param {Node[]} fields @param {() => void} onChange */
export function filters(verb, fields, onChange) {
  const error = html("p", { class: "error", role: "alert" });

  /** Makes the list show what the fields say. False if one cannot be read. */
  function apply() {
    /** @type {Query} */
    const query = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    if (query.name) query.name = show("name", eventType(query.name));
    for (const end of ["since", "until"]) {
      const [typed, before] = [query[end], current().query[end]];
      if (!typed) continue;
      query[end] = typed === local(before) ? before : parse(typed, end === "until", query.since)?.toISOString();
      if (!query[end]) {
        setText(error, `“${typed}” is no time. ${EXAMPLES}`);
        return false;
      }
      show(end, local(query[end]));
    }
    setText(error, "");
    const shown = current().query;
    const isSame = Object.entries(query).every(([name, value]) => (value ?? "") === (shown[name] ?? ""));
    if (!isSame && setQuery(query)) onChange();
    return true;
  }

  /** @param {string} name @param {string} text */
  function show(name, text) {
    const input = form.elements.namedItem(name);
    if (input instanceof HTMLInputElement) input.value = text;
    return text;
  }

  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    apply();
  };
  const onchange = (/** @type {Event} */ event) => event.target instanceof HTMLSelectElement && apply();
  const form = html("form", { class: "filters", onsubmit, onchange }, ...fields, html("button", {}, verb));
  return { element: html("search", {}, form, error), apply };
}

/** The address's values for these filters, as the API takes them. @param {string[]} names @returns {Query} */
export function chosen(...names) {
  const { query } = current();
  return Object.fromEntries(names.map((name) => [name === "principal" ? "principalContains" : name, query[name]]));
}

/** The event type that the start of its name stands for, or else any part, if only one does. @param {string} typed */
function eventType(typed) {
  const names = [...byId("event-types").querySelectorAll("option")].map(({ value }) => value);
  const having = names.filter((name) => name.toLowerCase().includes(typed.toLowerCase()));
  const starting = having.filter((name) => name.toLowerCase().startsWith(typed.toLowerCase()));
  const alike = starting.length ? starting : having;
  const [only, another] = alike.filter((name) => !alike.some((other) => name === `${other}.digest`));
  return only && !another && !names.includes(typed) ? only : typed;
}

/** As "2026-10-01 15:00:00" in this browser's zone. @param {string | null | undefined} timestamp */
function local(timestamp) {
  const date = new Date(timestamp ?? "");
  return Number.isNaN(date.getTime()) ? (timestamp ?? "") : date.toLocaleString("sv");
}

/** @param {string} text @param {boolean} isEnd @param {string | null | undefined} since */
function parse(text, isEnd, since) {
  const [, amount, unit = ""] = /^(\d{1,6}) ?(s|min|m|h|d)(?: ago)?$/.exec(text) ?? [];
  if (amount) return new Date(Date.now() - Number(amount) * (SECONDS[unit] ?? 0) * 1000);

  // A bare time is the latest such, or for the end of a period, the first after its start.
  const [, hour, minute, second = 0] = /^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?$/.exec(text) ?? [];
  if (hour) {
    const start = isEnd && since ? new Date(since) : null;
    const date = new Date(start ?? Date.now());
    date.setHours(Number(hour), Number(minute), Number(second), 0);
    if (start ? date < start : date > new Date()) date.setDate(date.getDate() + (start ? 1 : -1));
    return date;
  }
  const [, day, clock = isEnd ? "23:59:59.999" : "00:00"] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:.+))?$/.exec(text) ?? [];
  const date = new Date(day ? `${day}T${clock}` : Number.NaN);
  return Number.isNaN(date.getTime()) ? null : date;
}

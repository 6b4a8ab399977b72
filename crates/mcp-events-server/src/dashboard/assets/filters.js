// The forms that narrow a list. They keep their fields in the address.

import { get } from "./api.js";
import { byId, html, setText } from "./dom.js";
import { current, setQuery } from "./route.js";
import { field } from "./widgets.js";

/** @import { Query } from "./api.js" */

/** A filter on the query parameter `name`. @param {string} label @param {string} name @param {string} [value] */
export function textFilter(label, name, value = current().query[name] ?? "") {
  const list = name === "name" ? "event-types" : null;
  const placeholder = name === "since" ? "1h, or 15:00" : null;
  const attributes = { name, list, placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return field(label, html("input", { ...attributes, value }));
}

/** A principal's exact name, unless a part is asked for. Otherwise what is done for `alice` would reach `malice`. */
export function principalFilter() {
  const filter = textFilter("Principal", "principal");
  const box = html("input", {
    type: "checkbox",
    name: "match",
    value: "part",
    checked: current().query.match === "part",
  });
  filter.append(html("label", { class: "option" }, box, "Any part"));
  return filter;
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

/** @param {string} verb @param {Node[]} fields @param {() => unknown} onApply */
export function filters(verb, fields, onApply) {
  const error = html("p", { class: "error", role: "alert" });

  /** Makes the list show what the fields say. False if one cannot be read. */
  async function apply() {
    /** @type {Query} */
    const query = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    if (query.name) query.name = show("name", eventType(query.name));
    try {
      for (const [end, time] of Object.entries(await exactTimes(query))) {
        if (!time) continue;
        query[end] = time;
        show(end, local(time));
      }
    } catch (problem) {
      setText(error, problem instanceof Error ? problem.message : String(problem));
      return false;
    }
    setText(error, "");
    setQuery(query);
    await onApply();
    return true;
  }

  /** @param {string} name @param {string} text */
  function show(name, text) {
    const input = form.elements.namedItem(name);
    if (input instanceof HTMLInputElement || input instanceof HTMLSelectElement) input.value = text;
    return text;
  }

  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    apply();
  };
  const onchange = (/** @type {Event} */ event) => event.target instanceof HTMLSelectElement && apply();
  const form = html("form", { class: "filters", onsubmit, onchange }, ...fields, html("button", {}, verb));
  return { element: html("search", {}, form, error), apply, show };
}

/** The address's values for these filters, as the API takes them. @param {string[]} names @returns {Query} */
export function chosen(...names) {
  const { query } = current();
  const principal = query.match === "part" ? "principalContains" : "principal";
  return Object.fromEntries(names.map((name) => [name === "principal" ? principal : name, query[name]]));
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
  // A browser reads much that is no time, such as February 31. Such a text is left for the server to refuse.
  const isExact = timestamp && date.toJSON()?.slice(0, 19) === timestamp.slice(0, 19) && timestamp.endsWith("Z");
  return isExact ? date.toLocaleString("sv") : (timestamp ?? "");
}

/**
 * Has the server read the times that were typed, so that they mean what they mean to the commands.
 * @param {Query} query
 */
async function exactTimes(query) {
  const shown = current().query;
  const isKept = (/** @type {string} */ end) => !query[end] || query[end] === local(shown[end]);
  const [since, until] = ["since", "until"].map((end) => (query[end] && isKept(end) ? shown[end] : query[end]));
  if (isKept("since") && isKept("until")) return { since, until };
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  const offset = String(-60 * new Date().getTimezoneOffset());
  return /** @type {Query} */ (await get("v1/period", { since, until, timeZone, offset }));
}

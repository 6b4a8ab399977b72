// The Events page: the log by time, type, tenant and text. Each event is one step from its explanation.

import { get } from "./api.js";
import { html } from "./dom.js";
import { chosen, filters, textFilter, timeFilters } from "./filters.js";
import { LiveTable } from "./table.js";
import { block, clearFilters, code, emptyState, facts, heading, inTenant, link, time } from "./widgets.js";

/** @import { EventPage, KeptEvent } from "./api.js" */

/** Of an event's data in its row, in characters. */
const SHOWN = 140;

/** @param {AbortSignal} signal */
export function events(signal) {
  const budget = html("p", { class: "note", role: "status" });

  /** @param {string | null} after */
  async function load(after) {
    const page = /** @type {EventPage} */ (await get("v1/events", { ...query(), after }));
    budget.replaceChildren();
    if (page.incomplete) {
      const advice = ". Next goes on from there. A shorter period or an event type is quicker.";
      budget.append("The search ran out of its budget at ", time(page.searchedBackTo) ?? "an event", advice);
    }
    return page;
  }

  /** @type {LiveTable<KeptEvent>} */
  const table = new LiveTable({
    title: "Newest first",
    columns: {
      Stored: ({ receivedAt }) => time(receivedAt),
      "Event type": ({ name, tenant }) => inTenant(code(name), tenant),
      Event: ({ eventId, name, tenant }) => link(code(eventId), "explain", { eventId, name, tenant }),
      Data: ({ data }) => excerpt(JSON.stringify(data), query().contains ?? ""),
      "Next step": ({ eventId, name, tenant }) => link("See who got it", "explain", { eventId, name, tenant }),
    },
    key: ({ eventId, name, tenant }) => [name, eventId, tenant].join("/"),
    load,
    details: describe,
    isCostly: () => Boolean(query().contains || query().tenant),
    empty: () => (budget.hasChildNodes() ? emptyState("None so far") : empty()),
    signal,
  });
  const fields = [
    ...timeFilters(),
    textFilter("Contains", "contains"),
    textFilter("Event type", "name"),
    textFilter("Tenant", "tenant"),
  ];
  return [
    heading("Events", "What was stored. Find one by a rough time and a word, and see who got it."),
    filters("Search", fields, () => table.restart()).element,
    budget,
    table.element,
  ];
}

function query() {
  return chosen("since", "until", "contains", "name", "tenant");
}

/** The part of the data where the text that was searched for is. @param {string} data @param {string} text */
function excerpt(data, text) {
  const found = data.toLowerCase().indexOf(text.toLowerCase());
  const start = found + text.length > SHOWN ? Math.max(0, found - SHOWN / 2) : 0;
  // The style sheet draws the ellipses, so that what is copied from here can be searched for.
  const cuts = { "data-cut-before": start > 0, "data-cut-after": data.length > start + SHOWN };
  return html("code", cuts, data.slice(start, start + SHOWN));
}

/** @param {KeptEvent} event */
export function describe({ eventId, name, tenant, timestamp, receivedAt, audience, traceparent, data }) {
  const about = facts({
    "Event id": code(eventId),
    "Event type": link(code(name), "catalog", { name }),
    Tenant: tenant,
    Happened: time(timestamp),
    Stored: time(receivedAt),
    Audience: audience && code(JSON.stringify(audience)),
    Traceparent: traceparent && code(traceparent),
  });
  return html("div", { class: "pair" }, about, block("Data", JSON.stringify(data, null, 2)));
}

function empty() {
  const { since, until } = query();
  const refused = ["If one was sent, it may be among the ", link("refusals", "refusals", { since, until }), ". "];
  if (Object.values(query()).some(Boolean)) {
    return emptyState("No event matches", html("p", {}, ...refused, clearFilters("events")));
  }
  return emptyState("No events yet", html("p", {}, ...refused, link("Publish a test event", "catalog")));
}

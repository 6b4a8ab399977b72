// The Refusals page: what never became an event or a subscription.

import { get } from "./api.js";
import { html } from "./dom.js";
import { choiceFilter, chosen, filters, principalFilter, textFilter, timeFilters } from "./filters.js";
import { whole, words } from "./format.js";
import { LiveTable } from "./table.js";
import { badge, clearFilters, code, emptyState, heading, inTenant, link, time } from "./widgets.js";

/** @import { Page, Refusal } from "./api.js" */

const KINDS = ["source", "ignored", "held_back", "publish", "subscribe", "sign_in"];

/** @param {AbortSignal} signal */
export function refusals(signal) {
  /** @type {LiveTable<Refusal>} */
  const table = new LiveTable({
    title: "Latest first",
    columns: {
      Kind: ({ kind }) => badge(kind),
      Latest: ({ at }) => time(at),
      First: ({ firstAt, count }) => count > 1 && time(firstAt),
      Count: ({ count }) => whole(count),
      From: sender,
      Cause: ({ name, cause }) => html("span", {}, name && code(name), name && ": ", cause),
    },
    key: ({ id }) => id,
    load: async (after) => /** @type {Page<Refusal>} */ (await get("v1/refusals", { ...query(), after })),
    empty,
    signal,
  });
  const fields = [
    choiceFilter("Kind", "kind", { "": "Any", ...Object.fromEntries(KINDS.map((kind) => [kind, words(kind)])) }),
    principalFilter(),
    textFilter("Tenant", "tenant"),
    textFilter("Source", "source"),
    textFilter("Connection", "connection"),
    ...timeFilters(),
  ];
  return [
    heading("Refusals", "What never became an event or a subscription. Those that are alike share a row."),
    filters("Filter", fields, () => table.restart()).element,
    table.element,
  ];
}

/** @param {Refusal} refusal */
function sender({ source, connection, principal, tenant }) {
  if (!source) return principal !== null && inTenant(principal, tenant);
  const through = connection && link(code(connection), "refusals", { source, connection });
  return html("div", { class: "terms" }, inTenant(link(source, "sources"), tenant), through);
}

function query() {
  return chosen("kind", "principal", "tenant", "source", "connection", "since", "until");
}

function empty() {
  if (Object.values(query()).some(Boolean)) {
    return emptyState("No refusal matches", html("p", {}, clearFilters("refusals")));
  }
  const advice = "A wrong signature, a refused publish, a failed challenge or a bad token would show here.";
  return emptyState("Nothing has been refused", html("p", {}, advice));
}

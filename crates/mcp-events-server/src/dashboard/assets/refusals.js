// The Refusals page: what never became an event or a subscription.

import { get } from "./api.js";
import { html } from "./dom.js";
import { choiceFilter, chosen, filters, textFilter, timeFilters } from "./filters.js";
import { words } from "./format.js";
import { LiveTable } from "./table.js";
import { badge, code, emptyState, heading, inTenant, link, time } from "./widgets.js";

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
      Count: ({ count }) => count.toLocaleString("en"),
      From: ({ source, principal, tenant }) =>
        source ? link(source, "sources") : principal !== null && inTenant(principal, tenant),
      Cause: ({ name, cause }) => html("span", {}, name && code(name), name && ": ", cause),
    },
    key: ({ id }) => id,
    load: async (after) => /** @type {Page<Refusal>} */ (await get("v1/refusals", { ...query(), after })),
    empty,
    signal,
  });
  const fields = [
    choiceFilter("Kind", "kind", { "": "Any", ...Object.fromEntries(KINDS.map((kind) => [kind, words(kind)])) }),
    textFilter("Principal", "principal"),
    textFilter("Tenant", "tenant"),
    textFilter("Source", "source"),
    ...timeFilters(),
  ];
  return [
    heading("Refusals", "What never became an event or a subscription. Those that are alike share a row."),
    filters("Filter", fields, () => table.restart()).element,
    table.element,
  ];
}

function query() {
  return chosen("kind", "principal", "tenant", "source", "since", "until");
}

function empty() {
  if (Object.values(query()).some(Boolean)) {
    return emptyState("No refusal matches", html("p", {}, link("Clear the filters", "refusals")));
  }
  const advice = "A wrong signature, a refused publish, a failed challenge or a bad token would show here.";
  return emptyState("Nothing has been refused", html("p", {}, advice));
}

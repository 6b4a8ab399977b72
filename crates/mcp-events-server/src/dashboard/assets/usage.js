// The Usage page: each tenant's events, deliveries and failures, by day.

import { get } from "./api.js";
import { html } from "./dom.js";
import { filters, textFilter } from "./filters.js";
import { whole } from "./format.js";
import { current } from "./route.js";
import { LiveTable } from "./table.js";
import { emptyState, field, heading, link } from "./widgets.js";

/** @import { Usage } from "./api.js" */

/** How many days are shown until the reader chooses a first day. */
const DAYS = 7;
const DAY_MS = 86_400_000;
/** Without a limit, a page of usage has up to 100,000 rows. */
const ROWS = "50";

/** @param {AbortSignal} signal */
export function usage(signal) {
  /** @param {string | null} after */
  async function load(after) {
    const answer = await get("v1/usage", { ...query(), limit: ROWS, after });
    const { usage: items, next } = /** @type {{ usage: Usage[], next: string | null }} */ (answer);
    return { items, next };
  }

  /** @type {LiveTable<Usage>} */
  const table = new LiveTable({
    title: "Oldest first",
    columns: {
      Day: ({ day }) => day,
      Tenant: ({ tenant }) =>
        tenant === null
          ? html("small", {}, "No tenant")
          : link(tenant, "usage", { ...current().query, tenant, pages: "" }),
      Events: ({ events }) => whole(events),
      Deliveries: ({ deliveries }) => whole(deliveries),
      "Failed attempts": ({ failures }) => whole(failures),
    },
    key: ({ day, tenant }) => `${day}/${tenant}`,
    load,
    // Each request has the store count the newest events, which is a write.
    isCostly: () => true,
    empty: () => emptyState("Nothing was used", html("p", {}, "No event was stored or sent on these days.")),
    signal,
  });
  const fields = [
    textFilter("Tenant", "tenant"),
    field("First day", html("input", { type: "date", name: "first", value: query().since })),
    field("Last day", html("input", { type: "date", name: "last", value: query().until })),
  ];
  return [
    heading("Usage", "What each tenant has used. These days are in UTC, and a digest counts as one delivery."),
    filters("Filter", fields, () => table.restart()).element,
    table.element,
  ];
}

function query() {
  const { tenant, first, last } = current().query;
  const end = (last && Date.parse(last)) || Date.now();
  return { tenant, since: first ?? new Date(end - (DAYS - 1) * DAY_MS).toISOString().slice(0, 10), until: last };
}

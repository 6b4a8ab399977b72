// The Connections page: each tenant's own way into one source, and what has come through it.

import { get } from "./api.js";
import { html } from "./dom.js";
import { chosen, filters, textFilter } from "./filters.js";
import { whole } from "./format.js";
import { current } from "./route.js";
import { LiveTable } from "./table.js";
import { badge, block, code, emptyState, facts, heading, link, time } from "./widgets.js";

/** @import { Connection, Page } from "./api.js" */

/** @param {AbortSignal} signal */
export function connections(signal) {
  const source = () => current().query.source ?? "";

  /** @param {string | null} after */
  async function load(after) {
    if (!source()) return { items: [], next: null };
    const path = `v1/sources/${encodeURIComponent(source())}/connections`;
    return /** @type {Page<Connection>} */ (await get(path, { ...chosen("tenant"), after }));
  }

  /** @type {LiveTable<Connection>} */
  const table = new LiveTable({
    title: "Newest first",
    columns: {
      State: ({ failing, heardAt }) => badge(failing ? "failing" : heardAt ? "healthy" : "unused"),
      Tenant: ({ tenant }) => html("bdi", {}, tenant),
      Connection: ({ id }) => code(id),
      "Last heard": ({ heardAt }) => time(heardAt) ?? "Never",
      Events: ({ stored }) => whole(stored),
      Ignored: ({ ignored }) => whole(ignored),
      Refused: ({ refused }) => whole(refused),
    },
    key: ({ id }) => id,
    load,
    details: (connection) => details(source(), connection),
    empty,
    signal,
  });
  const fields = [textFilter("Source", "source"), textFilter("Tenant", "tenant")];
  return [
    heading("Connections", "Each tenant's own URL for a source. One is failing if its latest request was refused."),
    filters("Filter", fields, () => table.restart()).element,
    table.element,
  ];
}

/** @param {string} source @param {Connection} connection */
function details(source, { id, tenant, url, createdAt }) {
  return html(
    "div",
    { class: "stack" },
    facts({ Created: time(createdAt) }),
    block("URL", url),
    html(
      "div",
      { class: "actions" },
      link("Its refusals", "refusals", { source, connection: id }),
      link("Its tenant's events", "events", { tenant }),
    ),
  );
}

function empty() {
  const advice = ["Your app makes one with ", code("POST /v1/sources/{name}/connections"), ". "];
  return emptyState("No connections", html("p", {}, ...advice, link("See the sources", "sources")));
}

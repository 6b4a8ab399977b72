// The Sources page: how to set each source up, and what it has sent.

import { Away, get } from "./api.js";
import { hasSelection, html, setText } from "./dom.js";
import { count, message } from "./format.js";
import { current } from "./route.js";
import { repeat } from "./timer.js";
import { badge, block, code, emptyState, facts, heading, inTenant, lastCheck, link, time } from "./widgets.js";

/** @import { Page, Refusal, Source, Watch } from "./api.js" */

const REFRESH_MS = 2000;
const REASONS = "5";

/** @param {AbortSignal} signal */
export function sources(signal) {
  const error = html("p", { class: "error", role: "alert" });
  const held = html("p", { class: "held", role: "status" });
  const cards = html("div", { class: "stack" });
  let shown = "";
  repeat(REFRESH_MS, signal, async () => {
    try {
      const { items } = /** @type {Page<Source>} */ (await get("v1/sources"));
      setText(error, "");
      if (JSON.stringify(items) === shown) return;
      const drawn = await Promise.all(items.map(async (source) => card(source, await reasons(source))));
      const isBeingRead = hasSelection(cards) || cards.querySelector(":focus-visible");
      setText(held, isBeingRead ? "Held while you read" : "");
      if (isBeingRead) return;
      shown = JSON.stringify(items);
      cards.replaceChildren(...(drawn.length ? drawn : [empty()]));
    } catch (failure) {
      setText(error, failure instanceof Away ? "" : message(failure));
    }
  });
  return [
    heading("Sources", "Other services that send events here, and what is polled for them."),
    html("p", { class: "note if-in-tenant" }, "The sources and their counts are of all tenants."),
    error,
    held,
    cards,
  ];
}

/** Only the refusals of connections are sure to name their tenant. @param {Source} source */
function refusalsOf({ name, connections }) {
  return { source: name, tenant: connections === null ? "" : current().query.tenant };
}

/** The latest refusals of each kind, errors first. Asking by kind keeps one kind from crowding out another. @param {Source} source */
async function reasons(source) {
  const mayHave = { source: source.refused, held_back: source.heardAt, ignored: source.ignored };
  const kinds = Object.entries(mayHave).filter(([, sign]) => sign);
  const pages = kinds.map(([kind]) => get("v1/refusals", { ...refusalsOf(source), kind, limit: REASONS }));
  return /** @type {Page<Refusal>[]} */ (await Promise.all(pages)).flatMap(({ items }) => items);
}

/** @param {Source} source @param {Refusal[]} refusals */
function card(source, refusals) {
  const { name, heardAt, storedAt, stored, ignored, refused, connections } = source;
  const types = source.eventTypes.map((type) => link(code(type), "events", { name: type }));
  const eventTypes = html("div", { class: "actions" }, ...types);
  if (source.watchCount !== null) return watchesCard(source, source.watchCount, eventTypes);
  const takesWebhooks = source.url !== null || connections !== null;
  const activity = facts({
    Provider: source.provider,
    Connections:
      connections !== null && link(count(connections, "connection", "connections"), "connections", { source: name }),
    Expected: source.expects,
    "Silent since": time(source.silentSince),
    [takesWebhooks ? "Last heard" : "Last good poll"]: time(heardAt) ?? "Never",
    Stored: html("span", {}, count(stored, "event", "events"), storedAt && ", the latest at ", time(storedAt)),
    Ignored: count(ignored, "body that no event type takes", "bodies that no event type takes"),
    Refused: takesWebhooks ? count(refused, "request", "requests") : count(refused, "poll or item", "polls or items"),
    "Event types": eventTypes,
  });
  const hasHeldBack = refusals.some(({ kind }) => kind === "held_back");
  const lists = html(
    "div",
    { class: "actions" },
    link("All its refusals", "refusals", refusalsOf(source)),
    hasHeldBack && link("All that was held back", "refusals", { ...refusalsOf(source), kind: "held_back" }),
  );
  return html(
    "section",
    { class: "card stack", "aria-label": name },
    html("h2", {}, code(name)),
    html("div", { class: "pair" }, activity, takesWebhooks ? setup(source) : polling(source)),
    refusals.length > 0 && html("ul", { class: "reasons" }, ...refusals.map(reason)),
    refusals.length > 0 && lists,
  );
}

/** A source whose subscribers say what to watch. @param {Source} source @param {number} total @param {Node} types */
function watchesCard({ name, provider, watches }, total, types) {
  const listed = watches.length < total ? `, of which ${watches.length} are shown` : "";
  return html(
    "section",
    { class: "card stack", "aria-label": name },
    html("h2", {}, code(name)),
    facts({ Provider: provider, Watching: count(total, "watch", "watches") + listed, "Event types": types }),
    watches.length > 0 && html("ul", { class: "reasons" }, ...watches.map(watch)),
  );
}

/** @param {Watch} it */
function watch(it) {
  const what = [code(it.name), code(JSON.stringify(it.arguments)), html("small", {}, `Watch ${it.id}`)];
  return html("li", {}, html("div", { class: "terms" }, inTenant(it.principal, it.tenant), ...what, lastCheck(it)));
}

/** @param {Source} source */
function polling({ polls, polledAt, pollError }) {
  const outcome = pollError ? html("span", {}, badge("given_up", "Failed"), " ", pollError) : "It worked";
  return facts({ Polls: polls, "Last poll": time(polledAt) ?? "None yet", Outcome: polledAt && outcome });
}

/** @param {Source} source */
function setup({ url, setup: steps }) {
  const isLocal = url && /^http:\/\/(127\.|localhost|\[::1\])/.test(url);
  return html(
    "div",
    { class: "stack" },
    url ? block("URL", url) : html("p", {}, "Each connection has a URL and a secret of its own."),
    isLocal && html("small", {}, "Only this machine reaches that. For a hosted service, set public_url."),
    html("ol", {}, ...steps.map((step) => html("li", {}, step))),
  );
}

/** @param {Refusal} refusal */
function reason({ kind, cause, count: times, at, source, connection, tenant }) {
  const label = kind === "source" ? badge("given_up", "Refused") : badge(kind);
  const through = connection && inTenant(link(code(connection), "refusals", { source, connection }), tenant);
  const when = html("small", {}, ` ${count(times, "time", "times")}, last at `, time(at));
  return html("li", {}, label, " ", through, through && ": ", cause, when);
}

function empty() {
  const advice = html("p", {}, "Run ", code("mcp-events source add"), ", and send the server SIGHUP.");
  return html("div", { class: "card" }, emptyState("No sources", advice));
}

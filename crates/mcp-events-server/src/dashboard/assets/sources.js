// The Sources page: how to set each source up, and what it has sent.

import { Away, get } from "./api.js";
import { hasSelection, html, setText } from "./dom.js";
import { count, message } from "./format.js";
import { repeat } from "./timer.js";
import { badge, block, code, emptyState, facts, heading, inTenant, lastCheck, link, time } from "./widgets.js";

/** @import { Page, Refusal, Source, Watch } from "./api.js" */

const REFRESH_MS = 2000;
const REASONS = "5";

/** @param {AbortSignal} signal */
export function sources(signal) {
  const error = html("p", { class: "error", role: "alert" });
  const cards = html("div", { class: "stack" });
  let shown = "";
  repeat(REFRESH_MS, signal, async () => {
    try {
      const { items } = /** @type {Page<Source>} */ (await get("v1/sources"));
      setText(error, "");
      if (JSON.stringify(items) === shown) return;
      const drawn = await Promise.all(items.map(async (source) => card(source, ...(await reasons(source)))));
      if (hasSelection(cards) || cards.querySelector(":focus-visible")) return;
      shown = JSON.stringify(items);
      cards.replaceChildren(...(drawn.length ? drawn : [empty()]));
    } catch (failure) {
      setText(error, failure instanceof Away ? "" : message(failure));
    }
  });
  return [heading("Sources", "Other services that send events here, and what is polled for them."), error, cards];
}

/** The latest refusals, and the latest of strangers' items.
 * @param {Source} source @returns {Promise<[Refusal[], Refusal[]]>} */
async function reasons({ name, heardAt, ignored, refused }) {
  const latest = async (/** @type {string | null} */ kind) =>
    /** @type {Page<Refusal>} */ (await get("v1/refusals", { source: name, kind, limit: REASONS })).items;
  const refusals = ignored || refused ? await latest(null) : [];
  return [refusals.filter(({ kind }) => kind !== "held_back"), heardAt ? await latest("held_back") : []];
}

/** @param {Source} source @param {Refusal[]} refusals @param {Refusal[]} heldBack */
function card(source, refusals, heldBack) {
  const { name, heardAt, storedAt, stored, ignored, refused } = source;
  const types = source.eventTypes.map((type) => link(code(type), "events", { name: type }));
  const eventTypes = html("div", { class: "actions" }, ...types);
  if (source.watchCount !== null) return watchesCard(source, source.watchCount, eventTypes);
  const activity = facts({
    Provider: source.provider,
    Expected: source.expects,
    "Silent since": time(source.silentSince),
    [source.url ? "Last heard" : "Last good poll"]: time(heardAt) ?? "Never",
    Stored: html("span", {}, count(stored, "event", "events"), storedAt && ", the latest at ", time(storedAt)),
    Ignored: count(ignored, "body that no event type takes", "bodies that no event type takes"),
    Refused: count(refused, "request", "requests"),
    "Event types": eventTypes,
  });
  return html(
    "section",
    { class: "card stack", "aria-label": name },
    html("h2", {}, code(name)),
    html("div", { class: "pair" }, activity, source.url ? setup(source.url, source.setup) : polling(source)),
    heldBack.length > 0 && html("ul", { class: "reasons" }, ...heldBack.map(reason)),
    heldBack.length > 0 && link("All that was held back", "refusals", { source: name, kind: "held_back" }),
    refusals.length > 0 && html("ul", { class: "reasons" }, ...refusals.map(reason)),
    refusals.length > 0 && link("All its refusals", "refusals", { source: name }),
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

/** @param {string} url @param {string[]} steps */
function setup(url, steps) {
  const isLocal = /^http:\/\/(127\.|localhost|\[::1\])/.test(url);
  return html(
    "div",
    { class: "stack" },
    block("URL", url),
    isLocal && html("small", {}, "Only this machine reaches that. For a hosted service, set public_url."),
    html("ol", {}, ...steps.map((step) => html("li", {}, step))),
  );
}

/** @param {Refusal} refusal */
function reason({ kind, cause, count: times, at }) {
  const label = kind === "source" ? badge("given_up", "Refused") : badge(kind);
  return html("li", {}, label, " ", cause, html("small", {}, ` ${count(times, "time", "times")}, last at `, time(at)));
}

function empty() {
  const advice = html("p", {}, "Run ", code("mcp-events source add"), ", and send the server SIGHUP.");
  return html("div", { class: "card" }, emptyState("No sources", advice));
}

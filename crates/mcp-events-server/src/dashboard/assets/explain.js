// The Explain page: what became of one event, for each subscription of its type.

import { get, Problem } from "./api.js";
import { html } from "./dom.js";
import { describe } from "./events.js";
import { chosen, filters, principalFilter, textFilter } from "./filters.js";
import { destination, words } from "./format.js";
import { resendOne } from "./resend.js";
import { current } from "./route.js";
import { LiveTable } from "./table.js";
import {
  badge,
  change,
  code,
  comparison,
  emptyState,
  heading,
  inTenant,
  link,
  sentence,
  terms,
  watched,
} from "./widgets.js";

/** @import { Explanation, Finding, KeptEvent } from "./api.js" */

/** In the order of the findings. */
const OUTCOMES = [
  "given_up",
  "waiting",
  "expired",
  "unknown",
  "not_visible",
  "filtered_out",
  "subscribed_later",
  "delivered",
];

/** @param {AbortSignal} signal */
export function explain(signal) {
  const answer = html("div", { class: "stack" });
  let question = new AbortController();
  function ask() {
    question.abort();
    question = new AbortController();
    const { eventId } = current().query;
    answer.replaceChildren(
      ...(eventId ? explanation(eventId, AbortSignal.any([signal, question.signal])) : [prompt()]),
    );
  }
  ask();
  const fields = [
    textFilter("Event id", "eventId"),
    textFilter("Event type", "name"),
    principalFilter(),
    textFilter("Tenant", "tenant"),
  ];
  return [
    heading("Explain", "Why did an agent wake up, or not? See what became of an event, for each subscription."),
    filters("Explain", fields, ask).element,
    answer,
  ];
}

/** @param {string} eventId @param {AbortSignal} signal */
function explanation(eventId, signal) {
  const query = chosen("name", "principal", "tenant", "outcome", "state");
  const counts = html("nav", { class: "actions", "aria-label": "Counts" });
  const cards = html("div", { class: "stack" });
  /** Why there is no such event, in the server's words. @type {string | null} */
  let absence = null;

  /** @param {string | null} after */
  async function load(after) {
    try {
      const answer = await get(`v1/explanations/${encodeURIComponent(eventId)}`, { ...query, after });
      const page = /** @type {Explanation} */ (answer);
      absence = null;
      if (cards.childElementCount !== page.events.length) cards.replaceChildren(...page.events.map(card));
      const parts = summary(page);
      if (parts.map((part) => part.textContent).join("") !== counts.textContent) counts.replaceChildren(...parts);
      return page;
    } catch (error) {
      if (!(error instanceof Problem && error.status === 404)) throw error;
      absence = error.message;
      cards.replaceChildren();
      counts.replaceChildren();
      return { items: [], next: null };
    }
  }

  /** @type {LiveTable<Finding>} */
  const table = new LiveTable({
    title: "Outcomes",
    columns: {
      Outcome: (item) => badge(item.outcome, label(item)),
      Principal: ({ principal, tenant }) =>
        inTenant(link(principal, "subscriptions", { principal, tenant, state: "all" }), tenant),
      Subscription: (item) => terms(item, destination(item.mode, item.origin)),
      // A time in the sentence on a filter is the event's own data.
      Why: ({ outcome, detail, watches }) =>
        html("div", {}, outcome === "filtered_out" ? comparison(detail) : sentence(detail), watched(watches)),
      "Next step": (item) => nextStep(eventId, item, () => table.refresh()),
    },
    key: ({ subscription }) => subscription,
    load,
    empty() {
      if (absence !== null) return noEvent(absence);
      return query.outcome
        ? emptyState("None has that outcome now")
        : noSubscriptions(Boolean(current().query.principal));
    },
    signal,
  });
  return [counts, table.element, cards];
}

/** @param {Finding} finding */
function label({ outcome, cause }) {
  if (!cause) return words(outcome);
  if (outcome === "waiting") return "Paused";
  return cause.includes("_") ? "Ended" : words(cause);
}

/** Each count leads to its subscriptions. @param {Explanation} explanation */
function summary({ counts, omitted, incomplete }) {
  const { pages: _, outcome: shown, ...query } = current().query;
  /** @type {HTMLElement[]} */
  const parts = OUTCOMES.filter((outcome) => counts[outcome]).map((outcome) => {
    const text = `${counts[outcome]} ${outcome === "expired" ? "ended" : words(outcome).toLowerCase()}`;
    return link(badge(outcome, text), "explain", { ...query, outcome });
  });
  if (shown) parts.push(link("Show all", "explain", query));
  if (omitted) parts.push(link(`Show ${omitted} that had ended long before`, "explain", { ...query, state: "all" }));
  if (incomplete) parts.push(html("small", {}, "These are of 10,000 subscriptions at a time."));
  return parts;
}

/** @param {string} askedId @param {Finding} item @param {() => Promise<void>} refresh */
function nextStep(askedId, { subscription, mode, name, outcome, digest }, refresh) {
  const eventId = digest ?? askedId;
  if (mode !== "webhook" || !["delivered", "waiting", "given_up"].includes(outcome)) return null;
  return html(
    "div",
    { class: "actions" },
    link("Attempts", "deliveries", { eventId, subscription }),
    outcome === "given_up" && change("Send again", () => resendOne({ subscription, name, eventId }, refresh)),
  );
}

/** @param {KeptEvent} event */
function card(event) {
  return html("section", { class: "card stack" }, html("h2", {}, "The event"), describe(event));
}

function prompt() {
  const advice = html(
    "p",
    {},
    "Publishing answers with an ",
    code("eventId"),
    ". With no id, ",
    link("find the event by a time and a word", "events"),
    ", or ",
    link("publish a test event", "catalog"),
    ".",
  );
  return html("div", { class: "card" }, emptyState("Enter an event's id", advice));
}

/** @param {string} detail */
function noEvent(detail) {
  const advice = ["Look for it among the ", link("events", "events"), " or the ", link("refusals", "refusals"), "."];
  return emptyState("No such event", html("p", {}, `${words(detail)}.`), html("p", {}, ...advice));
}

/** @param {boolean} isFiltered */
function noSubscriptions(isFiltered) {
  return emptyState(
    `${isFiltered ? "That principal has no" : "There is no"} subscription to this event type`,
    html(
      "p",
      {},
      "If a client tried to subscribe, ",
      link("see why it was refused", "refusals", { kind: "subscribe" }),
      ".",
    ),
    html("p", {}, "A stream or a poller that has not been seen since the server started is not listed."),
  );
}

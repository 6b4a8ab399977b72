// The Explain page: what became of one event, for each subscription of its type.

import { get, Problem } from "./api.js";
import { resend } from "./deliveries.js";
import { html } from "./dom.js";
import { words } from "./format.js";
import { current } from "./route.js";
import { LiveTable } from "./table.js";
import { action, badge, block, code, emptyState, facts, filters, heading, link, textFilter, time } from "./widgets.js";

/** @import { Finding, KeptEvent, Page } from "./api.js" */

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
    textFilter("Principal", "principal"),
  ];
  return [
    heading("Explain", "Why did an agent wake up, or not? See what became of an event, for each subscription."),
    filters("Explain", fields, ask),
    answer,
  ];
}

/** @param {string} eventId @param {AbortSignal} signal */
function explanation(eventId, signal) {
  const { name, principal } = current().query;
  const cards = html("div", { class: "stack" });
  /** Why there is no such event, in the server's words. @type {string | null} */
  let absence = null;

  /** @param {string | null} after */
  async function load(after) {
    try {
      const answer = await get(`v1/explanations/${encodeURIComponent(eventId)}`, { name, principal, after });
      const page = /** @type {Page<Finding> & { events: KeptEvent[] }} */ (answer);
      absence = null;
      if (cards.childElementCount !== page.events.length) cards.replaceChildren(...page.events.map(card));
      return page;
    } catch (error) {
      if (!(error instanceof Problem && error.status === 404)) throw error;
      absence = error.message;
      cards.replaceChildren();
      return { items: [], next: null };
    }
  }

  /** @type {LiveTable<Finding>} */
  const table = new LiveTable({
    title: "Outcomes",
    columns: {
      Outcome: ({ outcome }) => badge(outcome),
      Principal: ({ principal }) => link(principal, "subscriptions", { principal, state: "all" }),
      Arguments: (item) => code(JSON.stringify(item.arguments)),
      Why: ({ detail }) => detail,
      "Next step": (item) => nextStep(eventId, item, () => table.refresh()),
    },
    key: ({ subscription }) => subscription,
    load,
    empty: () => (absence === null ? noSubscriptions(Boolean(principal)) : noEvent(absence)),
    signal,
  });
  return [table.element, cards];
}

/** @param {string} askedId @param {Finding} item @param {() => Promise<void>} refresh */
function nextStep(askedId, { subscription, name, outcome, digest }, refresh) {
  const eventId = digest ?? askedId;
  if (!["delivered", "waiting", "given_up"].includes(outcome)) return null;
  const sendAgain = async () => {
    const result = await resend({ subscription, name, eventId });
    await refresh();
    return result;
  };
  return html(
    "div",
    { class: "actions" },
    link("Attempts", "deliveries", { eventId, subscription }),
    outcome === "given_up" && action("Send again", sendAgain),
  );
}

/** @param {KeptEvent} event */
function card({ eventId, name, timestamp, receivedAt, audience, data }) {
  const about = facts({
    "Event id": code(eventId),
    "Event type": link(code(name), "catalog", { name }),
    Happened: time(timestamp),
    Received: time(receivedAt),
    Audience: audience && code(JSON.stringify(audience)),
  });
  return html(
    "section",
    { class: "card stack" },
    html("h2", {}, "The event"),
    html("div", { class: "pair" }, about, block("Data", JSON.stringify(data, null, 2))),
  );
}

function prompt() {
  const advice = html(
    "p",
    {},
    "Publishing answers with an ",
    code("eventId"),
    ". You can also follow an event from ",
    link("recent deliveries", "deliveries"),
    ", or ",
    link("publish a test event", "catalog"),
    ".",
  );
  return html("div", { class: "card" }, emptyState("Enter an event's id", advice));
}

/** @param {string} detail */
function noEvent(detail) {
  const advice = "Check the id, and that the publisher got a 202 for it.";
  return emptyState("No such event", html("p", {}, `${words(detail)}.`), html("p", {}, advice));
}

/** @param {boolean} isFiltered */
function noSubscriptions(isFiltered) {
  return emptyState(
    `${isFiltered ? "That principal has no" : "There is no"} webhook subscription to this event type`,
    html("p", {}, "If a client tried to subscribe, look in the server's log for ", code("a challenge failed"), "."),
    html("p", {}, "Polls and streams leave no record, so a client that uses them may still have got the event."),
  );
}

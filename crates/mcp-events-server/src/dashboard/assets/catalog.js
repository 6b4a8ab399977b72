// The Catalog page: the event types, and a form that publishes a test event.

import { Away, get, post } from "./api.js";
import { html, setText } from "./dom.js";
import { message } from "./format.js";
import { amendQuery, current, hrefInTenant, setQuery } from "./route.js";
import { repeat } from "./timer.js";
import { block, code, emptyState, facts, field, heading, link } from "./widgets.js";

/** @import { EventType, Page, Query } from "./api.js" */

const RETRY_MS = 1000;
/** The same event again within this time is a double click, or a key that bounced. */
const BOUNCE_MS = 1000;

/** By event type, for a visit whose address has none. @type {Map<string, Query>} */
export const drafts = new Map();

const ACCESS = {
  authenticated: "Any signed-in caller",
  audience: "Only the principals that each event names",
  hook: "Whoever the authorization hook allows",
};

/** @param {AbortSignal} signal */
export function catalog(signal) {
  const error = html("p", { class: "error", role: "alert" });
  const content = html("div");
  const loaded = new AbortController();
  repeat(RETRY_MS, AbortSignal.any([signal, loaded.signal]), async () => {
    try {
      const { items } = /** @type {Page<EventType>} */ (await get("v1/event-types"));
      loaded.abort();
      setText(error, "");
      content.append(browser(items));
    } catch (failure) {
      setText(error, failure instanceof Away ? "" : message(failure));
    }
  });
  return [heading("Catalog", "The event types that an agent can subscribe to."), error, content];
}

/** @param {EventType[]} types */
function browser(types) {
  const first = types.find(({ name }) => name === current().query.name) ?? types[0];
  if (!first) {
    const advice = html(
      "p",
      {},
      "Run ",
      code("mcp-events source add"),
      " or add an ",
      code("[[events]]"),
      " table to the config. Then restart the server.",
    );
    return emptyState("No event types", advice);
  }
  const chosen = html("div", { class: "event-type" });
  const links = types.map((type) => {
    // Following the link would draw the whole page again, and lose the place in a long list.
    const onclick = (/** @type {Event} */ event) => {
      if (event instanceof MouseEvent && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
      event.preventDefault();
      setQuery({ name: type.name, tenant: current().query.tenant });
      choose(type);
    };
    return html("a", { class: "choice", href: hrefInTenant("catalog", { name: type.name }), onclick }, type.name);
  });
  /** @param {EventType} type */
  function choose(type) {
    for (const each of links) each.ariaCurrent = each.textContent === type.name ? "true" : null;
    chosen.replaceChildren(description(type), type.digestOf ? source(type.digestOf) : publisher(type));
  }
  choose(first);
  return html("div", { class: "catalog" }, html("nav", { "aria-label": "Event types" }, ...links), chosen);
}

/** @param {EventType} type */
function description(type) {
  const { name } = type;
  /** @param {string} title @param {string} caption @param {unknown} schema */
  const disclosure = (title, caption, schema) =>
    html("details", {}, html("summary", {}, title), block(caption, JSON.stringify(schema, null, 2)));
  return html(
    "section",
    { class: "card stack" },
    html("h2", {}, code(name)),
    html("p", {}, type.description),
    facts({
      Access: ACCESS[type.access],
      Scopes: type.scopes.length ? code(type.scopes.join(" ")) : "None needed",
      Tenant: type.tenant ? html("span", {}, "Named by ", code(type.tenant)) : type.onlyTenant,
      Replay: type.replay ? "A subscriber can resume from a cursor" : "Off",
    }),
    html(
      "div",
      { class: "actions" },
      link("Its events", "events", { name }),
      link("Its subscriptions", "subscriptions", { name }),
      link("Its deliveries", "deliveries", { name }),
    ),
    disclosure("Input schema", "A subscriber's arguments", type.inputSchema),
    disclosure("Payload schema", "An event's data", type.payloadSchema),
  );
}

/** @param {string} name The event type that a digest sums up. */
function source(name) {
  const advice = html(
    "p",
    {},
    "A digest is made from ",
    link(code(name), "catalog", { name }),
    " events. Publish those.",
  );
  return html("section", { class: "card stack" }, html("h2", {}, "Try it"), advice);
}

/** @param {EventType} type */
function publisher({ name, access, example }) {
  const { query } = current();
  const draft = query.name === name && query.data ? query : (drafts.get(name) ?? {});
  const text = draft.data ?? JSON.stringify(example ?? {}, null, 2);
  const rows = Math.min(Math.max(text.split("\n").length + 1, 6), 20);
  const data = html("textarea", { name: "data", rows, required: true, spellcheck: "false" }, text);
  const audience = html("textarea", { name: "audience", rows: 2, required: true, spellcheck: "false" }, draft.audience);
  const eventId = html("input", { name: "eventId", value: draft.eventId, autocomplete: "off", spellcheck: "false" });
  const error = html("p", { class: "error", role: "alert" });
  const result = html("p", { role: "status" });
  const button = html("button", { class: "primary if-admin" }, "Publish");
  const unable = html("p", { class: "note if-read-only" }, "The read token cannot publish.");

  let published = { draft: "", at: 0 };
  /** The id that this draft was sent under with no answer. Sending it again under the same id makes no second event. */
  let unanswered = draft.unanswered ?? "";

  /** @param {string} id */
  function saveDraft(id) {
    unanswered = id;
    const typed = { name, data: data.value, audience: audience.value, eventId: eventId.value, unanswered };
    drafts.set(name, typed);
    // The reader may have gone elsewhere while the request was under way.
    if (data.isConnected) amendQuery(typed);
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    const typed = JSON.stringify([data.value, audience.value, eventId.value]);
    if (button.ariaDisabled || (typed === published.draft && Date.now() - published.at < BOUNCE_MS)) return;
    button.ariaDisabled = "true";
    error.replaceChildren();
    result.replaceChildren();
    const madeUp = unanswered || newEventId();
    saveDraft(madeUp);
    try {
      const principals = audience.value
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
      const fields = {
        name,
        eventId: eventId.value.trim() || madeUp,
        audience: access === "audience" ? principals : undefined,
      };
      const answer = /** @type {{ eventId: string, duplicate: boolean }} */ (
        await post("v1/events", withData(fields, data.value))
      );
      published = { draft: typed, at: Date.now() };
      saveDraft("");
      const isRepeat = answer.duplicate && answer.eventId !== madeUp;
      const verdict = isRepeat ? "Not delivered again, since it is a duplicate of " : "Published ";
      result.append(
        verdict,
        code(answer.eventId),
        ". ",
        link("See who got it", "explain", { eventId: answer.eventId, name, tenant: "" }),
      );
    } catch (failure) {
      const advice =
        failure instanceof Away ? " The event may have been stored. Publishing again makes no second one." : "";
      setText(error, message(failure) + advice);
    }
    button.ariaDisabled = null;
  }

  return html(
    "form",
    { class: "card stack", "aria-labelledby": "publish", onsubmit, oninput: () => saveDraft("") },
    html("h2", { id: "publish" }, "Publish a test event"),
    field("Data", data, "JSON, sent as typed. It is a real event: matching subscribers get it."),
    access === "audience" && field("Audience", audience, "The principals who may see it, one on each line."),
    field("Event id", eventId, "Optional. Without it, one is made up."),
    error,
    html("div", { class: "actions" }, button, unable, result),
  );
}

/** `crypto.randomUUID` is missing on plain HTTP, unless the page is on loopback. */
function newEventId() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  return `evt_${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

/** Splices the data in as text, since parsing it would round long numbers. @param {object} fields @param {string} data */
function withData(fields, data) {
  try {
    JSON.parse(data);
  } catch (error) {
    throw new Error(`The data is not JSON: ${message(error)}`);
  }
  return `${JSON.stringify(fields).slice(0, -1)},"data":${data}}`;
}

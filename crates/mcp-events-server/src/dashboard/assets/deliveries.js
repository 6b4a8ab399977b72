// The Deliveries page: the plots, and recent attempts with the exact requests that they made.

import { get } from "./api.js";
import { html } from "./dom.js";
import { choiceFilter, chosen, filters, principalFilter, textFilter, timeFilters } from "./filters.js";
import { duration } from "./format.js";
import { overview } from "./plot.js";
import { resendAll, resendOne } from "./resend.js";
import { LiveTable } from "./table.js";
import {
  action,
  badge,
  block,
  change,
  clearFilters,
  code,
  emptyState,
  facts,
  heading,
  inTenant,
  link,
  terms,
  time,
} from "./widgets.js";

/** @import { Attempt, Page, SentRequest } from "./api.js" */

/** What became of a delivery that was sent again. @type {Record<string, string>} */
const LATER_OUTCOMES = {
  waiting: "Sent again",
  delivered: "Delivered later",
  expired: "Ended first",
  not_visible: "Withheld later",
  unknown: "Outcome unknown",
};

/** @param {AbortSignal} signal */
export function deliveries(signal) {
  /** The rows that were sent again from here, which the list of those given up no longer has. @type {Attempt[]} */
  let sentAgain = [];

  /** @param {string | null} after */
  async function load(after) {
    const page = /** @type {Page<Attempt>} */ (await get("v1/deliveries", { ...query(), after }));
    if (query().status !== "given_up") return page;
    const gone = sentAgain.filter(({ id }) => !page.items.some((item) => item.id === id));
    for (const attempt of gone) if (attempt.laterOutcome !== "delivered") attempt.laterOutcome = await outcome(attempt);
    const items = [...page.items, ...gone.map((attempt) => ({ ...attempt }))];
    return { ...page, items: items.sort((one, other) => other.id.localeCompare(one.id, "en", { numeric: true })) };
  }

  /** @param {Attempt} attempt */
  function sendAgain(attempt) {
    const { subscription, name, eventId } = attempt;
    return resendOne({ subscription, name, eventId }, () => {
      sentAgain = [...sentAgain.filter(({ id }) => id !== attempt.id), { ...attempt }];
      return table.refresh();
    });
  }

  /** @type {LiveTable<Attempt>} */
  const table = new LiveTable({
    title: "Attempts",
    columns: {
      Status: status,
      Time: ({ at }) => time(at),
      Principal: ({ principal, tenant }) => inTenant(principal, tenant),
      Subscription: (attempt) => terms(attempt, attempt.origin),
      Event: ({ eventId, name, tenant }) => link(code(eventId), "explain", { eventId, name, tenant }),
      Attempt: ({ attempt }) => attempt?.toString(),
      Took: ({ durationMs }) => durationMs !== null && duration(durationMs / 1000),
      Result: ({ cause, httpStatus }) => cause ?? (httpStatus !== null && `the callback answered ${httpStatus}`),
    },
    key: ({ id }) => id,
    load,
    details: (attempt) => details(attempt, () => sendAgain(attempt)),
    followsHeldRows: true,
    isTheAnswer: Boolean(query().eventId || query().subscription),
    empty,
    signal,
  });
  const fields = [
    choiceFilter("Status", "status", { "": "Any", delivered: "Delivered", failed: "Failed", given_up: "Given up" }),
    principalFilter(),
    textFilter("Tenant", "tenant"),
    textFilter("Event type", "name"),
    textFilter("Event id", "eventId"),
    textFilter("Subscription", "subscription"),
    ...timeFilters(),
  ];
  const sendAll = change("Send all again…", async () => {
    // What was typed and not applied is what the user means, so it is shown first.
    if (!(await search.apply())) return null;
    return resendAll(query(), async () => {
      // What was sent has left the list of those given up, and the whole list shows how it fares.
      search.show("status", "");
      await search.apply();
      table.reveal();
    });
  });
  const offerResend = () => sendAll.toggleAttribute("hidden", query().status !== "given_up");
  offerResend();
  const search = filters("Filter", fields, () => {
    sentAgain = [];
    offerResend();
    return table.restart();
  });
  search.element.firstChild?.appendChild(sendAll);
  return [
    heading("Deliveries", "Webhooks as they go out. A failed attempt is retried until its delivery is given up."),
    overview(signal),
    search.element,
    table.element,
  ];
}

function query() {
  return chosen("status", "principal", "tenant", "name", "eventId", "subscription", "since", "until");
}

/** Of a delivery that was sent again. @param {Attempt} attempt */
async function outcome({ subscription, name, eventId }) {
  const { items } = /** @type {Page<Attempt>} */ (await get("v1/deliveries", { subscription, name, eventId }));
  if (items.some(({ status }) => status === "delivered")) return "delivered";
  return items.find(({ laterOutcome }) => laterOutcome)?.laterOutcome ?? "waiting";
}

/** @param {Attempt} attempt */
function status({ status, laterOutcome }) {
  if (!laterOutcome) return badge(status);
  return badge(laterOutcome, LATER_OUTCOMES[laterOutcome]);
}

/** @param {Attempt} attempt @param {() => Promise<string>} sendAgain */
function details(attempt, sendAgain) {
  const { subscription, name, tenant, eventId, at, cause, httpStatus, retryAt, request } = attempt;
  const actions = html("div", { class: "actions" });
  if (request) actions.append(action("Copy as curl", () => copy(request.curl, actions)));
  if (attempt.status === "given_up" && !attempt.laterOutcome) actions.append(change("Send again", sendAgain));
  actions.append(link("Explain this event", "explain", { eventId, name, tenant }));
  return html(
    "div",
    { class: "stack" },
    facts({
      Subscription: link(code(subscription), "deliveries", { subscription }),
      At: time(at),
      "HTTP status": httpStatus?.toString(),
      Cause: cause,
      "Next attempt": time(retryAt),
      "Sent again": attempt.laterOutcome === "expired" && "Its subscription ended before the callback accepted it.",
    }),
    request ? sent(request) : html("p", {}, "Its request is no longer kept."),
    actions,
  );
}

/** @param {SentRequest} request */
function sent({ url, headers, body }) {
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}`);
  return html("div", { class: "pair" }, block("Headers", [`POST ${url}`, ...lines].join("\n")), block("Body", body));
}

/** @param {string} command @param {Element} actions */
async function copy(command, actions) {
  try {
    await navigator.clipboard.writeText(command);
    return "Copied. A receiver refuses the signature once its timestamp is a few minutes old.";
  } catch {
    // Browsers keep the clipboard from a page on plain HTTP, unless it is on loopback.
    const shown = block("As curl", command);
    actions.nextElementSibling?.remove();
    actions.after(shown);
    getSelection()?.selectAllChildren(shown.lastElementChild ?? shown);
    return "The browser keeps the clipboard from this page. The command is selected for you to copy.";
  }
}

function empty() {
  if (Object.values(query()).some(Boolean)) {
    const advice = "Only recent successes are kept, so an older event is better found under Events. ";
    return emptyState("No attempt matches", html("p", {}, advice, clearFilters("deliveries")));
  }
  return emptyState(
    "No attempts yet",
    html(
      "p",
      {},
      "Check that there is a ",
      link("subscription", "subscriptions"),
      ", then ",
      link("publish a test event", "catalog"),
      ". If you expected a delivery, ",
      link("find its event", "events"),
      ", or look among those ",
      link("given up", "deliveries", { status: "given_up" }),
      ".",
    ),
  );
}

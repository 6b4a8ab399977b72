// The Subscriptions page: who listens to what, how healthy each callback is, and revocation.

import { get, post } from "./api.js";
import { html } from "./dom.js";
import { choiceFilter, chosen, filters, principalFilter, textFilter } from "./filters.js";
import { count, destination, whole, words } from "./format.js";
import { LiveTable } from "./table.js";
import {
  badge,
  block,
  change,
  clearFilters,
  code,
  confirmed,
  emptyState,
  facts,
  heading,
  inTenant,
  link,
  time,
  watched,
} from "./widgets.js";

/** @import { Page, Subscription } from "./api.js" */

/** @param {AbortSignal} signal */
export function subscriptions(signal) {
  /** @type {LiveTable<Subscription>} */
  const table = new LiveTable({
    title: "Newest first",
    columns: {
      State: ({ state }) => badge(state),
      Principal: ({ principal, tenant }) => inTenant(principal, tenant),
      "Event type": ({ name }) => code(name),
      Arguments: (subscription) => code(JSON.stringify(subscription.arguments)),
      Callback: ({ mode, url }) => destination(mode, url),
      "Last delivery": ({ lastDeliveryAt }) => time(lastDeliveryAt) ?? "None known",
      Cause: cause,
    },
    key: ({ id, createdAt }) => `${id}.${Date.parse(createdAt)}`,
    load: async (after) => /** @type {Page<Subscription>} */ (await get("v1/subscriptions", { ...query(), after })),
    details: (subscription) => details(subscription, () => table.refresh()),
    empty,
    signal,
  });
  const fields = [
    choiceFilter("State", "state", { "": "Live", failing: "Failing", paused: "Paused", ended: "Ended", all: "All" }),
    choiceFilter("Mode", "mode", { "": "Any", webhook: "Webhook", push: "Stream", poll: "Poller" }),
    principalFilter(),
    textFilter("Tenant", "tenant"),
    textFilter("Event type", "name"),
  ];
  return [
    heading("Subscriptions", "Who gets events by webhook, stream or poll, and whether their callbacks answer."),
    filters("Filter", fields, () => table.restart()).element,
    table.element,
  ];
}

function query() {
  return chosen("state", "mode", "principal", "tenant", "name");
}

/** @param {Subscription} subscription */
function cause({ state, ending, pauseReason, lastError, lastHttpStatus }) {
  if (state === "healthy") return null;
  const status = !ending && !pauseReason && lastHttpStatus ? ` (${lastHttpStatus})` : "";
  return words(ending ?? pauseReason ?? lastError ?? "") + status;
}

/** @param {Subscription} subscription @param {() => Promise<void>} refresh */
function details(subscription, refresh) {
  const { id, state, name, tenant, lastEventId: eventId } = subscription;
  const isWebhook = subscription.mode === "webhook";
  return html(
    "div",
    { class: "stack" },
    facts({
      Subscription: code(id),
      Dialect: isWebhook && words(subscription.dialect),
      Created: time(subscription.createdAt),
      "Last seen": time(subscription.lastSeenAt),
      Expires: isWebhook && state !== "ended" && (time(subscription.expiresAt) ?? "Never"),
      Ended: time(subscription.endedAt),
      Paused: state === "paused" && "It keeps its place, and goes on once it is allowed again.",
      Deliveries: whole(subscription.deliveries),
      "Failed attempts": isWebhook && whole(subscription.failures),
      "Last event": eventId && link(code(eventId), "explain", { eventId, name, tenant }),
      "Failing since": time(subscription.failedSince),
      "Last error": subscription.lastError && words(subscription.lastError),
      Watches: watched(subscription.watches),
    }),
    html(
      "div",
      { class: "actions" },
      state !== "ended" && change("Revoke…", () => revoke(subscription, refresh)),
      isWebhook && link("Its deliveries", "deliveries", { subscription: id }),
    ),
  );
}

/** @param {Subscription} subscription @param {() => Promise<void>} refresh */
async function revoke({ id, principal, tenant, name, arguments: values, mode, url }, refresh) {
  const isSure = await confirmed(
    "Revoke this subscription?",
    "Revoke",
    facts({
      Principal: inTenant(principal, tenant),
      "Event type": code(name),
      Arguments: code(JSON.stringify(values)),
      Callback: destination(mode, url),
    }),
    html("p", {}, "This is not a ban. Withdraw the access first, or the client can subscribe again."),
  );
  if (!isSure) return null;
  const { ended } = /** @type {{ ended: number }} */ (await post("v1/revocations", { principal, subscription: id }));
  await refresh();
  return `Ended ${count(ended, "subscription", "subscriptions")}.`;
}

function empty() {
  if (Object.values(query()).some(Boolean)) {
    const advice = "One that has ended is listed only if State says so. ";
    return emptyState("No subscription matches", html("p", {}, advice, clearFilters("subscriptions")));
  }
  return emptyState(
    "No live subscriptions",
    html(
      "p",
      {},
      "Connect an MCP client to this server's ",
      code("/mcp"),
      " URL and ask it to watch an event type from the ",
      link("catalog", "catalog"),
      ". If one was here before, ",
      link("see why it ended", "subscriptions", { state: "ended" }),
      ".",
    ),
    block("Or play the client yourself", "mcp-events watch EVENT_TYPE --arguments JSON"),
  );
}

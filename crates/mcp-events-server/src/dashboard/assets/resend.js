// Sending given-up deliveries again, and saying what will come of it.

import { get, post } from "./api.js";
import { html } from "./dom.js";
import { count } from "./format.js";
import { confirmed } from "./widgets.js";

/** @import { Query } from "./api.js" */
/** @typedef {{ ready: number, suspended: number, ended: number, more: boolean }} Resendable */

const SUSPENDED =
  "suspended, since the callback kept failing. Mend the callback. Delivery goes on once the client refreshes the subscription.";
const ENDED = "ended. The client must subscribe again, and can then read what it missed with recent_events.";

/**
 * Resolves to what to tell the user. It rejects if nothing will arrive now, so that the reason stays on the screen.
 * @param {Query} filter Chooses one delivery. @param {() => Promise<void>} onSent
 */
export async function resendOne(filter, onSent) {
  const { ready, suspended, ended } = await resendable(filter);
  if (ended && !ready && !suspended) throw new Error(`Not sent: its subscription has ${ENDED}`);
  const result = await send(filter);
  await onSent();
  if (suspended) throw new Error(`It waits: its subscription is ${SUSPENDED}`);
  return result;
}

/** Says how many there are, and asks first. @param {Query} filter @param {() => Promise<void>} onSent */
export async function resendAll(filter, onSent) {
  const { ready, suspended, ended, more } = await resendable(filter);
  if (!ready && !suspended && !more) {
    if (ended) throw new Error(`Not sent: the subscriptions of all ${ended} have ${ENDED}`);
    return "Nothing that was given up matches these filters.";
  }
  const isSure = await confirmed(
    `Send ${more ? "at least " : ""}${count(ready + suspended, "delivery", "deliveries")} again?`,
    "Send again",
    html("p", {}, "This covers every given-up delivery that matches the filters, on every page."),
    suspended > 0 && html("p", {}, `${suspended} of them will wait, for a subscription that is ${SUSPENDED}`),
    ended > 0 && html("p", {}, `${ended} more cannot be sent, to a subscription that has ${ENDED}`),
  );
  if (!isSure) return null;
  const result = await send(filter);
  await onSent();
  return result;
}

/** @param {Query} filter */
async function resendable(filter) {
  return /** @type {Resendable} */ (await get("v1/resends", filter));
}

/** @param {Query} filter */
async function send(filter) {
  const given = Object.fromEntries(Object.entries(filter).filter(([, value]) => value));
  const { resent, more } = /** @type {{ resent: number, more: boolean }} */ (await post("v1/resends", given));
  if (!resent && !more) return "Nothing to send: it was sent again already, or its event is no longer kept.";
  return `Sending ${count(resent, "delivery", "deliveries")} again.${more ? " More remain, so repeat this." : ""}`;
}

// Chooses the page from the address, and keeps the frame around it: navigation, sign-out and the server's absence.

import { connection, get, token } from "./api.js";
import { catalog, drafts } from "./catalog.js";
import { deliveries } from "./deliveries.js";
import { byId, html, setText } from "./dom.js";
import { events } from "./events.js";
import { explain } from "./explain.js";
import { ZONE } from "./format.js";
import { startSampling } from "./metrics.js";
import { refusals } from "./refusals.js";
import { current, href, takeToken } from "./route.js";
import { signIn } from "./sign-in.js";
import { sources } from "./sources.js";
import { subscriptions } from "./subscriptions.js";

/** @import { EventType, Page } from "./api.js" */

/** Each page draws itself, and stops its work when the signal aborts. */
const PAGES = new Map(Object.entries({ catalog, sources, events, subscriptions, deliveries, refusals, explain }));

let visit = new AbortController();
/** Lasts from sign-in to sign-out. @type {AbortController | null} */
let signedIn = null;

connection.addEventListener("away", () => {
  setText(byId("away"), "The server is not answering, so what is shown may be out of date. Trying again…");
});
connection.addEventListener("back", () => setText(byId("away"), ""));
connection.addEventListener("refused", (event) => {
  if (signedIn && event instanceof CustomEvent) signOut(event.detail);
});
byId("sign-out").addEventListener("click", () => signOut(""));
setText(byId("zone"), `Times are in ${ZONE}, the zone of this browser.`);
addEventListener("hashchange", navigate);
navigate();

function navigate() {
  const given = takeToken();
  if (given) token.set(given);
  if (!token.get()) return signOut("");

  const page = PAGES.get(current().page);
  if (!page) {
    history.replaceState(null, "", href("catalog"));
    return navigate();
  }
  if (!signedIn) {
    signedIn = new AbortController();
    startSampling(signedIn.signal);
    suggestEventTypes();
  }
  show(page);
}

/** @param {string} reason */
function signOut(reason) {
  token.forget();
  signedIn?.abort();
  signedIn = null;
  drafts.clear();
  byId("event-types").replaceChildren();
  show(() => signIn(reason, navigate));
}

/** @param {(signal: AbortSignal) => Node[]} page */
function show(page) {
  visit.abort();
  visit = new AbortController();
  const main = byId("page");
  main.replaceChildren(...page(visit.signal));
  byId("toast").replaceChildren();
  byId("pages").hidden = byId("zone").hidden = byId("sign-out").hidden = !signedIn;
  for (const link of byId("pages").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === href(current().page) ? "page" : null;
  }
  const title = main.querySelector("h1");
  document.title = `${title?.textContent} · mcp-events`;
  scrollTo(0, 0);
  // This is how a screen reader learns that the page changed.
  const first = /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]")) ?? title;
  first?.focus({ preventScroll: true });
}

async function suggestEventTypes() {
  // The filters work without suggestions, and the page reports any failure of its own.
  const page = /** @type {Page<EventType> | null} */ (await get("v1/event-types").catch(() => null));
  byId("event-types").replaceChildren(...(page?.items ?? []).map(({ name }) => html("option", { value: name })));
  document.body.classList.toggle("no-tenants", Boolean(page?.items.every(({ tenant }) => !tenant)));
}

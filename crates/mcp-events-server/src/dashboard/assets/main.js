// Chooses the page from the address, and keeps the frame around it: navigation, sign-out and the server's absence.

import { connection, get, token } from "./api.js";
import { catalog, drafts } from "./catalog.js";
import { connections } from "./connections.js";
import { deliveries } from "./deliveries.js";
import { byId, html, setText } from "./dom.js";
import { events } from "./events.js";
import { explain } from "./explain.js";
import { ZONE } from "./format.js";
import { startSampling } from "./metrics.js";
import { refusals } from "./refusals.js";
import { address, current, href, hrefInTenant, takeToken } from "./route.js";
import { signIn } from "./sign-in.js";
import { sources } from "./sources.js";
import { subscriptions } from "./subscriptions.js";
import { repeat } from "./timer.js";
import { usage } from "./usage.js";
import { link } from "./widgets.js";

/** @import { EventType, Page } from "./api.js" */

/** Each page draws itself, and stops its work when the signal aborts. */
const PAGES = new Map(
  Object.entries({ catalog, sources, connections, events, subscriptions, deliveries, refusals, explain, usage }),
);
const RETRY_MS = 1000;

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
address.addEventListener("change", followAddress);
addEventListener("hashchange", navigate);
navigate();

function navigate() {
  const given = takeToken();
  if (given) {
    endSession();
    token.set(given);
  }
  if (!token.get()) return signOut("");

  const page = PAGES.get(current().page);
  if (!page) {
    history.replaceState(null, "", href("catalog"));
    return navigate();
  }
  if (!signedIn) {
    signedIn = new AbortController();
    startSampling(signedIn.signal);
    learnRole(signedIn.signal);
    suggestEventTypes();
  }
  show(page);
}

/** @param {string} reason */
function signOut(reason) {
  endSession();
  show(() => signIn(reason, navigate));
}

function endSession() {
  token.forget();
  signedIn?.abort();
  signedIn = null;
  drafts.clear();
  delete document.body.dataset.role;
  byId("event-types").replaceChildren();
}

/** @param {(signal: AbortSignal) => Node[]} page */
function show(page) {
  visit.abort();
  visit = new AbortController();
  const main = byId("page");
  main.replaceChildren(...page(visit.signal));
  byId("toast").replaceChildren();
  byId("pages").hidden = byId("zone").hidden = byId("sign-out").hidden = !signedIn;
  followAddress();
  const title = main.querySelector("h1");
  document.title = `${title?.textContent} · mcp-events`;
  scrollTo(0, 0);
  // This is how a screen reader learns that the page changed.
  const first = /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]")) ?? title;
  first?.focus({ preventScroll: true });
}

/** Marks the page that is shown and the tenant that is chosen, and has the other pages keep that tenant. */
function followAddress() {
  const { page, query } = current();
  for (const tab of byId("pages").querySelectorAll("a")) {
    const [name = ""] = tab.hash.slice("#/".length).split("?");
    tab.href = hrefInTenant(name);
    tab.ariaCurrent = name === page ? "page" : null;
  }
  const everyone = link("Show all tenants", page, { ...query, tenant: "", pages: "", open: "" });
  byId("tenant").replaceChildren("Tenant: ", html("b", {}, html("bdi", {}, query.tenant)), ". ", everyone);
  byId("tenant").hidden = !signedIn || !query.tenant;
  document.body.classList.toggle("in-tenant", Boolean(query.tenant));
}

/**
 * Asks what the token may do, until the server answers. The style sheet offers changes only to the admin token. The
 * publish token is refused here, even on a page that it could read.
 * @param {AbortSignal} signal
 */
function learnRole(signal) {
  const known = new AbortController();
  repeat(RETRY_MS, AbortSignal.any([signal, known.signal]), async () => {
    const answer = /** @type {{ readOnly: boolean } | null} */ (await get("v1/token").catch(() => null));
    if (!answer || signal.aborted) return;
    known.abort();
    document.body.dataset.role = answer.readOnly ? "reader" : "admin";
  });
}

async function suggestEventTypes() {
  // The filters work without suggestions, and the page reports any failure of its own.
  const page = /** @type {Page<EventType> | null} */ (await get("v1/event-types").catch(() => null));
  byId("event-types").replaceChildren(...(page?.items ?? []).map(({ name }) => html("option", { value: name })));
  document.body.classList.toggle("no-tenants", Boolean(page?.items.every(({ tenant }) => !tenant)));
}

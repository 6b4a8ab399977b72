// Plays a scenario in the dashboard on SQLite, and on two PostgreSQL nodes. There one node takes the requests, and the
// browser is on the other. SCREENSHOTS names a folder for pictures of each page.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { join } from "node:path";
import { after, type TestContext, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import type { Page } from "playwright-core";
import { open } from "./browser.ts";
import { ADMIN_TOKEN, listen, PATIENCE_MS, postgres, serve, TOKEN } from "./harness.ts";

const SOURCES = `sources = [
  { name = "code", provider = "github", secret = "key", access = "authenticated" },
  { name = "repos", provider = "github", connections = true, types = ["issue.opened"], access = "authenticated" },
]`;
const TICKETS = `[[events]]
  name = "ticket.opened"
  access = "authenticated"
  tenant = "org"`;

const databases = postgres();
after(databases.stop);

type World = Awaited<ReturnType<typeof start>>;

export function scenario(name: string, play: (world: World) => Promise<void>, delivery = 'retry = ["1h"]') {
  for (const store of ["SQLite", "two PostgreSQL nodes"]) {
    test(`${name}, on ${store}`, async (t) => play(await start(t, store !== "SQLite", delivery)));
  }
}

async function start(t: TestContext, isShared: boolean, delivery: string) {
  /** The callbacks answer events with `status`, once `released` has resolved. */
  const hook = { status: 200, ids: [] as string[], released: Promise.resolve() };
  const callback = () =>
    listen(t, async (request, response) => {
      const { challenge, eventId } = JSON.parse(Buffer.concat(await request.toArray()).toString());
      if (eventId && hook.status === 200) hook.ids.push(eventId);
      if (eventId) await hook.released;
      response.writeHead(challenge ? 200 : hook.status).end(JSON.stringify({ challenge }));
    });
  const origins = [(await callback()).origin, (await callback()).origin] as const;
  const config = `${isShared ? databases.database() : ""}
    delivery = { trusted_origins = ${JSON.stringify(origins)}, ${delivery} }\n${SOURCES}\n${TICKETS}`;
  const server = await serve(t, config);
  const { adminUrl } = isShared ? await serve(t, config) : server;

  async function subscribe(token = TOKEN, document_id = "d1", origin = origins[0]) {
    const delivery = { mode: "webhook", url: `${origin}/secret-path`, secret: `whsec_${"A".repeat(32)}` };
    const params = { name: "comment.created", arguments: { document_id }, delivery };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "events/subscribe", params });
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    return (await fetch(server.url, { method: "POST", headers, body })).text();
  }

  /** Waits until a list has so many items. */
  async function listed(path: string, count: number) {
    const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
    for (const deadline = Date.now() + PATIENCE_MS; ; await setTimeout(50)) {
      const { items } = (await (await fetch(`${adminUrl}/v1/${path}`, { headers })).json()) as { items: unknown[] };
      if (items.length === count) return;
      assert(Date.now() < deadline, `${path} has ${items.length} items, and not ${count}`);
    }
  }

  async function visit(route: string, token = ADMIN_TOKEN) {
    const page = await open(t, adminUrl, `#token=${token}`);
    await page.goto(`${adminUrl}/#/${route}`);
    return page;
  }

  async function github(kind: string, secret: string, more = {}, url = "/sources/code") {
    const body = JSON.stringify({ action: "opened", issue: { number: 1, title: "It broke" }, ...more });
    const signature = `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`;
    const headers = { "x-github-event": kind, "x-hub-signature-256": signature };
    await fetch(new URL(url, server.url), { method: "POST", headers, body });
  }
  return { server, hook, origins, subscribe, listed, visit, github };
}

export const route = (page: Page) => page.evaluate(() => location.hash.slice("#/".length));
export const main = (page: Page) => page.getByRole("main").innerText();

export async function hasRows(page: Page, count: number) {
  await page.waitForFunction((count) => document.querySelectorAll("tbody").length === count, count);
}

/** Checks that nothing on the page is wider than a desktop's screen or a phone's. `name` is for the screenshots. */
export async function fitsEveryScreen(page: Page, name: string) {
  for (const [width, colorScheme] of [
    [1280, "light"],
    [360, "dark"],
  ] as const) {
    await page.setViewportSize({ width, height: 700 });
    await page.emulateMedia({ colorScheme });
    const path = process.env.SCREENSHOTS && join(process.env.SCREENSHOTS, `${name}-${width}.png`);
    if (path) await page.screenshot({ path, fullPage: true });
    const edges = await page
      .locator("a, td, button, input")
      .evaluateAll((all) => all.map((it) => it.getBoundingClientRect().right));
    assert(Math.max(...edges) <= width, name);
  }
}

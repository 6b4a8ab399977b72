// The dashboard's answers are true, are about whom the reader asked, and are where the reader looks.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Locator, Page } from "playwright-core";
import { button, follow, open, rows, sees } from "./browser.ts";
import { BOB_TOKEN, READ_TOKEN, serve, TOKEN } from "./harness.ts";
import { fitsEveryScreen, hasRows, main, scenario } from "./scenario.ts";

async function search(page: Page, label: string, text: string) {
  await page.getByLabel(label, { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/** Waits until the top of an element is on the screen. */
async function comesIntoView(page: Page, target: Locator) {
  await target.waitFor();
  await page.waitForFunction(
    (element) => {
      const top = element?.getBoundingClientRect().top ?? -1;
      return top >= 0 && top < innerHeight;
    },
    await target.elementHandle(),
  );
}

scenario("a principal is exact unless a part is asked for, and send all again shows its result", async (world) => {
  const { server, hook, subscribe, listed, visit } = world;
  await subscribe();
  await subscribe(BOB_TOKEN);
  hook.status = 410;
  await server.publish("One");
  await listed("deliveries?status=given_up", 2);
  hook.status = 200;
  const page = await visit("deliveries?status=given_up");
  await page.setViewportSize({ width: 360, height: 600 });
  await page.getByLabel("Principal").fill("al");
  await button(page, "Send all again…").click();
  await sees(page, "Nothing that was given up matches");
  await page.getByLabel("Any part").check();
  await button(page, "Send all again…").click();
  await sees(page.getByRole("dialog"), "Send 2 deliveries again?");
  await button(page, "Cancel").click();

  await page.getByLabel("Any part").uncheck();
  await page.getByLabel("Principal").fill("alice");
  await button(page, "Send all again…").click();
  await button(page, "Send again").click();
  await sees(rows(page), "Delivered later");
  await comesIntoView(page, rows(page).first());
  await listed("deliveries?status=given_up", 1);
  assert.equal(hook.ids.length, 1);
});

scenario("a callback that answers 410 to everything is shown as failing, with the cause", async (world) => {
  await world.subscribe();
  world.hook.status = 410;
  const page = await world.visit("subscriptions?state=failing");
  await world.server.publish("One");
  await sees(rows(page).filter({ hasText: "Failing" }), "The callback refused the request (410)");
});

scenario("a poller with a typo in its filter is listed, explained and revoked", async ({ server, visit }) => {
  const poll = async (cursor?: string) => {
    const params = { name: "comment.created", arguments: { document_id: "dl" }, cursor };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "events/poll", params });
    const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
    const reply = await fetch(server.url, { method: "POST", headers, body });
    return (await reply.json()) as { result?: { cursor: string }; error?: { message: string } };
  };
  const cursor = (await poll()).result?.cursor;
  const page = await visit(`explain?eventId=${await server.publish("One")}`);
  await sees(rows(page).filter({ hasText: "Filtered out" }), "A poller");
  await follow(page, "Subscriptions");
  await sees(rows(page), "A poller");
  await button(page, "Healthy").click();
  await button(page, "Revoke…").click();
  await button(page, "Revoke").click();
  await sees(page, "Ended 1 subscription.");
  assert.match((await poll(cursor)).error?.message ?? "", /revoked/);
});

scenario("a row that was sent again says that its subscription ended first", async (world) => {
  const { server, hook, subscribe, listed, visit } = world;
  await subscribe();
  hook.status = 410;
  await server.publish("One");
  await listed("deliveries?status=given_up", 1);
  hook.released = new Promise(() => {});
  const page = await visit("deliveries?status=given_up");
  await button(page, "Given up").click();
  await button(page, "Send again").click();
  await sees(rows(page), "Sent again");
  await server.admin("/v1/revocations", { principal: "alice" });
  await sees(rows(page), "Ended first");
  await follow(page, "Explain this event");
  await sees(rows(page).filter({ hasText: "Revoked" }), "the callback has not accepted it");
});

scenario("the same search runs again, and finds an id or what was copied from the Data column", async (world) => {
  const page = await world.visit("events?contains=invoice");
  await sees(page, "No event matches");
  const eventId = await world.server.publish(`The "invoice"\nis ${"long ".repeat(40)}overdue`);
  await world.server.publish("Lunch?");
  await button(page, "Search").click();
  await hasRows(page, 1);
  await page.locator("td[data-label=Data] code").selectText();
  const copied = await page.evaluate(() => String(getSelection()));
  assert.match(copied, /^\{"document_id":"d1","text":"The \\"invoice/);
  for (const text of [copied, eventId]) {
    await search(page, "Contains", "nothing has this");
    await sees(page, "No event matches");
    await search(page, "Contains", text);
    await sees(rows(page), eventId);
  }
});

test("times are read as the commands read them, and a day that does not exist is refused", async (t) => {
  const page = await open(t, (await serve(t)).adminUrl);
  await follow(page, "Events");
  const shows = (name: string, pattern: RegExp) =>
    page.waitForFunction(
      ({ name, pattern }) => pattern.test(document.querySelector<HTMLInputElement>(`[name=${name}]`)?.value ?? ""),
      { name, pattern },
    );
  await search(page, "Since", "yesterday 15:00");
  await shows("since", /^\d{4}-\d\d-\d\d 15:00:00$/);
  await search(page, "Since", "2026-02-31");
  await sees(page.getByRole("alert"), 'Since "2026-02-31" is no time');

  const today = () => page.evaluate(() => new Date().toLocaleDateString("sv"));
  const before = await today();
  await page.getByLabel("Since").fill("");
  await search(page, "Until", "23:59:59");
  await shows("until", /^\d{4}/);
  const until = await page.getByLabel("Until").inputValue();
  assert([before, await today()].includes(until.replace(" 23:59:59", "")), until);

  await page.goto(page.url().replace(/\?.*/, "?since=2026-02-31"));
  await shows("since", /^2026-02-31$/);
});

scenario("a tenant that is chosen stays chosen, and totals of all tenants say so", async ({ server, visit }) => {
  for (const org of ["acme", "acme", "globex"])
    await server.admin("/v1/events", { name: "ticket.opened", data: { org } });
  const page = await visit("events");
  await search(page, "Tenant", "acme");
  await hasRows(page, 2);
  await follow(page, "Catalog");
  await follow(page, "ticket.opened");
  await follow(page, "Sources");
  await sees(page, "The sources and their counts are of all tenants");
  await follow(page, "Deliveries");
  await sees(page, "These figures are of all tenants");
  assert.equal(await page.getByLabel("Tenant").inputValue(), "acme");
  await fitsEveryScreen(page, "tenant");

  await follow(page, "Usage");
  await sees(page, "Tenant: acme");
  await hasRows(page, 1);
  assert.match(await rows(page).innerText(), /acme\s+2\s+0\s+0/);
  await follow(page, "Show all tenants");
  await sees(rows(page), "globex");
  await fitsEveryScreen(page, "usage");
  await follow(page, "Deliveries");
  await sees(page, "No attempts yet");
  assert.doesNotMatch(await page.locator("body").innerText(), /acme|all tenants/);
});

scenario("publishing again after a lost reply makes no second event", async ({ listed, visit }) => {
  const page = await visit("catalog?name=comment.created");
  await page.route("**/v1/events", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await button(page, "Publish").click();
  await sees(page.getByRole("alert"), "The event may have been stored");
  await page.reload();
  await button(page, "Publish").click();
  await sees(page.getByRole("status"), /^Published evt_/);
  await listed("events", 1);
  await page.getByLabel("Data").fill('{"document_id":"d1","text":"Another"}');
  await button(page, "Publish").click();
  await listed("events", 2);
});

scenario("a source's card keeps an error above what was ignored, and says when it holds still", async (world) => {
  await world.github("issues", "wrong");
  for (const kind of ["star", "fork", "watch", "gollum", "member"]) await world.github(kind, "key");
  await world.listed("refusals", 6);
  const page = await world.visit("sources");
  const card = page.getByRole("region", { name: "code" });
  await sees(card.locator(".reasons li").first(), "signature does not match");

  await card.locator("pre").selectText();
  await world.github("issues", "key");
  await sees(page, "Held while you read");
  assert.match(await page.evaluate(() => String(getSelection())), /\/sources\/code$/);
  await page.getByRole("heading", { name: "Sources" }).click();
  await sees(card, "1 event, the latest at");
  assert.doesNotMatch(await main(page), /Held while/);
});

scenario("the Sources, Connections and Refusals pages tell connections apart", async (world) => {
  const { server, github, listed, visit } = world;
  const connect = (tenant: string) =>
    server.admin("/v1/sources/repos/connections", { tenant, secret: "its-own-secret-0123456789" });
  const [good, bad] = [await connect("acme"), await connect("acme")];
  for (let count = 0; count < 50; count++) await connect(`tenant ${count}`);
  await github("issues", "its-own-secret-0123456789", {}, String(good.url));
  await github("star", "its-own-secret-0123456789", {}, String(good.url));
  await github("issues", "wrong", {}, String(bad.url));
  await listed("refusals", 2);

  const page = await visit("sources");
  const card = page.getByRole("region", { name: "repos" });
  await sees(card, `${bad.id} in acme: `);
  assert.match(await card.innerText(), /Last heard/);
  assert.doesNotMatch(await card.innerText(), /poll/i);
  await fitsEveryScreen(page, "sources-with-connections");
  await follow(page, "52 connections");
  await hasRows(page, 50);
  await search(page, "Tenant", "acme");
  await hasRows(page, 2);
  await sees(rows(page).filter({ hasText: String(good.id) }), "Healthy");
  await button(page, "Failing").click();
  await sees(rows(page), `/sources/repos/${bad.id}`);
  await fitsEveryScreen(page, "connections");
  await follow(page, "Its refusals");
  await sees(rows(page).filter({ hasText: String(bad.id) }), "repos in acme");
  await hasRows(page, 1);
  await fitsEveryScreen(page, "refusals-of-a-connection");
});

scenario("on a phone, the next page and an event's attempts begin in view", async (world) => {
  const { server, subscribe, listed, visit } = world;
  await subscribe(TOKEN, "d2");
  const comment = { name: "comment.created", data: { document_id: "d1", text: "Hi" } };
  await server.admin("/v1/events", Array(100).fill(comment));
  const page = await visit("events");
  await page.setViewportSize({ width: 360, height: 500 });
  await button(page, "Next").click();
  await sees(page, "Page 2");
  await comesIntoView(page, rows(page).first());

  const eventId = await server.publish("", { data: { document_id: "d2", text: "Hi" } });
  await listed("deliveries", 1);
  await page.goto(page.url().replace(/#.*/, `#/explain?eventId=${eventId}`));
  await follow(page, "Attempts");
  await comesIntoView(page, button(page, "Delivered"));
  const [list, plots] = [await rows(page).boundingBox(), await page.getByLabel("Overview").boundingBox()];
  assert(list && plots && list.y < plots.y);
});

scenario("an explanation shows the blank by which two values differ, and the event's trace", async (world) => {
  await world.subscribe(TOKEN, "a b");
  const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
  for (const [document_id, marks] of [
    ["a b ", ['"·"', '"·"', '"·"']],
    ["a\u00a0b", ['"·"', '"U+00A0"']],
  ] as const) {
    const eventId = await world.server.publish("", { data: { document_id, text: "Hi" }, traceparent });
    const page = await world.visit(`explain?eventId=${eventId}`);
    await sees(page, traceparent);
    await sees(rows(page), "Filtered out");
    const shown = await page
      .locator(".blank")
      .evaluateAll((all) => all.map((it) => getComputedStyle(it, "::before").content));
    assert.deepEqual(shown, marks);
    await fitsEveryScreen(page, "blanks");
  }
});

scenario("the read token is offered no change", async ({ server, hook, subscribe, listed, visit }) => {
  await subscribe();
  hook.status = 410;
  const eventId = await server.publish("One");
  await listed("deliveries?status=given_up", 1);
  const page = await visit("catalog?name=comment.created", READ_TOKEN);
  await sees(page, "The read token cannot publish");
  const changes = page.getByRole("button", { name: /^(Publish|Revoke|Send)/ });
  assert.equal(await changes.count(), 0);
  for (const [route, link] of [
    ["subscriptions", "Its deliveries"],
    ["deliveries?status=given_up", "Explain this event"],
    [`explain?eventId=${eventId}`, "Attempts"],
  ]) {
    await page.goto(page.url().replace(/#.*/, `#/${route}`));
    if (link !== "Attempts") await page.getByRole("button", { name: /^(Failing|Given up)$/ }).click();
    await page.getByRole("link", { name: link, exact: true }).waitFor();
    assert.equal(await changes.count(), 0, route);
  }
  await sees(page.getByRole("banner"), "Read only");
});

scenario("a paused subscription is shown as paused, with its counts, and so is what waits for it", async (world) => {
  const { server, subscribe, listed, visit } = world;
  await subscribe();
  const first = await server.publish("One");
  await listed("deliveries", 1);
  server.reload((config) => config.replace('name = "comment.created"', '$&\nscopes = ["comments:read"]'));
  await listed("subscriptions?state=paused", 1);
  const second = await server.publish("Two");

  const page = await visit("subscriptions?state=paused");
  await sees(rows(page), "The config does not allow it");
  await button(page, "Paused").click();
  await sees(rows(page), first);
  assert.match(await rows(page).innerText(), /Deliveries\s+1\s+Failed attempts\s+0/);
  await fitsEveryScreen(page, "paused");
  await page.goto(page.url().replace(/#.*/, `#/explain?eventId=${second}`));
  await sees(rows(page).locator(".badge"), "Paused");
});

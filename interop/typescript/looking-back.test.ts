// Looking back in the dashboard: finding an event, a refusal or an attempt, and sending it again.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { button, follow, keyboard, open, rows, sees, ZONE } from "./browser.ts";
import { BOB_TOKEN, listen, officialClient, serve, TOKEN, WATCHING, withToken } from "./harness.ts";
import { fitsEveryScreen, hasRows, main, route, scenario } from "./scenario.ts";

scenario("a time and a word lead to the event and to why it did not wake, by keyboard", async (world) => {
  const { server, subscribe, visit } = world;
  await subscribe(TOKEN, "d2");
  await server.publish("The INVOICE is late");
  await server.publish("Lunch?");
  await server.admin("/v1/events", { name: "ticket.opened", data: { org: "acme", title: "An invoice" } });
  const page = await visit("catalog");
  const { tabTo, press, tab } = keyboard(page);
  await press(tab("Events"), "Shift+Tab");
  await hasRows(page, 3);
  await tabTo(page.getByLabel("Since"));
  await page.keyboard.type("three\n");
  await sees(page.getByRole("alert"), 'Since "three" is no time; write 1h');
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.type("1h");
  await tabTo(page.getByLabel("Contains"));
  await page.keyboard.type("invoice\n");
  await hasRows(page, 2);
  await tabTo(page.getByLabel("Tenant"));
  await page.keyboard.type("acme\n");
  await hasRows(page, 1);
  await sees(rows(page), "ticket.opened in acme");
  await page.goBack();
  await hasRows(page, 2);
  await tabTo(page.getByLabel("Event type"));
  await page.keyboard.type("Comment\n");
  await hasRows(page, 1);
  await press(page.getByRole("link", { name: "See who got it" }));
  await sees(page.getByRole("navigation", { name: "Counts" }), "1 filtered out");
  await sees(rows(page), 'needs /document_id to be "d2"');
  await page.goBack();
  await page.getByLabel("Until").fill("30m");
  await button(page, "Search").click();
  await sees(page, "No event matches");
});

test("the Sources page shows a polled source's last poll, and its error as text", async (t) => {
  const poll = `poll = { command = ["sh", "-c", "test -e works || { echo '<b>down</b>' >&2; exit 1; }"], every = "200ms" }`;
  const server = await serve(t, `sources = [{ name = "job", provider = "poll", access = "authenticated", ${poll} }]`);
  const page = await open(t, server.adminUrl);
  await follow(page, "Sources");
  const card = page.getByRole("region", { name: "job" });
  await sees(card, "the command sh, every 200ms");
  await sees(card, /Failed sh ended with exit status: 1; it last said: <b>down<\/b>/);
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, "polled.png") });
  writeFileSync(join(server.folder, "works"), "");
  await sees(card, "It worked");
});

test("the Sources page shows each watch with its last check and error, and its arguments as text", async (t) => {
  const markup = "<img src=x onerror=alert(1)><a href=/>&amp;</a>";
  let status = 200;
  const site = await listen(t, (_, response) => response.writeHead(status).end("In stock"));
  const server = await serve(t, `delivery.trusted_origins = ["${site.origin}"]\n${WATCHING}`);
  const { client, events } = await officialClient(t);
  await client.connect(withToken(server.url));
  const url = `${site.origin}/${"long".repeat(40)}?q=${markup}`;
  await events.subscribe({ name: "web.page.changed", arguments: { url }, delivery: "push" });
  await events.subscribe({ name: "clock.due", arguments: { cron: "0 * * * *", note: markup }, delivery: "push" });

  const page = await open(t, server.adminUrl);
  await follow(page, "Sources");
  const watches = (name: string) => page.getByRole("region", { name }).getByRole("listitem");
  await sees(watches("clock"), markup);
  await sees(watches("web"), url);
  await sees(watches("web"), /^Last checked at [^F]+$/);
  status = 404;
  await sees(watches("web"), /Last checked at .* Failed it answered 404 Not Found/);
  assert.equal(await page.getByRole("listitem").locator("img, a[href='/']").count(), 0);

  for (const width of [1000, 320]) {
    await page.setViewportSize({ width, height: 700 });
    const path = process.env.SCREENSHOTS && join(process.env.SCREENSHOTS, `watches-${width}.png`);
    if (path) await page.screenshot({ path, fullPage: true });
    assert.equal(await page.locator("html").evaluate((it) => it.scrollWidth), width);
  }
});

scenario("the Sources and Refusals pages say what came and why it was not taken", async (world) => {
  const { github, subscribe, visit } = world;
  const page = await visit("catalog");
  const { press, tab, tabTo } = keyboard(page);
  await press(tab("Sources"), "Shift+Tab");
  const card = page.getByRole("region", { name: "code" });
  await sees(card, "Never");
  await sees(card, /Payload URL: http.*\/sources\/code/);
  for (const [kind, secret] of [
    ["issues", "key"],
    ["star", "key"],
    ["issues", "wrong"],
    ["issues", "wrong"],
  ] as const) {
    await github(kind, secret);
  }
  await subscribe("not-a-token");
  await sees(card, /signature does not match.* 2 times/);
  await sees(card, /of the kind "star"/);
  await sees(card, "1 event, the latest at");
  await press(page.getByRole("link", { name: "All its refusals" }));
  await hasRows(page, 2);
  await tabTo(page.getByLabel("Source"));
  await page.keyboard.press("Backspace");
  await page.keyboard.press("Enter");
  await sees(rows(page).filter({ hasText: "Sign-in" }), "it is not one of auth.tokens");
});

scenario("the Sources page shows whose item was held back, and the line that admits them", async (world) => {
  const page = await world.visit("sources");
  const issue = { user: { login: "outsider" }, author_association: "NONE" };
  await world.github("issues", "key", { issue, repository: { private: false } });
  await sees(page.getByRole("region", { name: "code" }), 'trusted = ["outsider"]');
  await page.getByRole("link", { name: "All that was held back" }).click();
  await hasRows(page, 1);
});

scenario("send all again goes by a filter that was only typed, and says how many first", async (world) => {
  const { server, hook, subscribe, listed, visit } = world;
  await subscribe();
  await subscribe(BOB_TOKEN);
  hook.status = 410;
  for (const text of ["One", "Two"]) await server.publish(text);
  await listed("deliveries?status=given_up", 4);
  hook.status = 200;
  const page = await visit("deliveries?status=given_up");
  await hasRows(page, 4);
  await page.getByLabel("Principal").fill("b üN");
  await page.getByLabel("Any part").check();
  await button(page, "Send all again…").dblclick();
  await sees(page.getByRole("dialog"), "Send 2 deliveries again?");
  assert.equal(await rows(page).filter({ hasText: "alice" }).count(), 0);
  await button(page, "Send again").click();
  await listed("deliveries?status=delivered", 2);
  await listed("deliveries?status=given_up&principal=alice", 2);
});

scenario("a row that was sent again comes to say that it was delivered", async (world) => {
  const { server, hook, subscribe, listed, visit } = world;
  await subscribe();
  for (const route of ["deliveries?status=given_up&", "deliveries?"]) {
    hook.status = 410;
    const eventId = await server.publish("Again");
    await listed("deliveries?status=given_up", 1);
    hook.status = 200;
    const page = await visit(`${route}eventId=${eventId}`);
    await button(page, "Given up").click();
    await button(page, "Send again").dblclick();
    await sees(rows(page), "Delivered later");
    assert.equal(await rows(page).getByText("Given up").count(), 0);
  }
  assert.equal(hook.ids.length, 2);
});

scenario(
  "send again says why nothing arrives at a suspended or an ended subscription",
  async ({ server, hook, subscribe, listed, visit }) => {
    await subscribe();
    hook.status = 410;
    const [first, second] = [await server.publish("One"), await server.publish("Two")];
    await listed("deliveries?status=given_up", 2);
    hook.status = 500;
    for (let count = 0; count < 4; count++) await server.publish("More");
    const page = await visit("subscriptions");
    await sees(rows(page).filter({ hasText: "Suspended" }), "The callback answered with a server error");

    await page.goto(page.url().replace("subscriptions", `deliveries?status=given_up&eventId=${first}`));
    await button(page, "Given up").click();
    await button(page, "Send again").click();
    await sees(page, /its subscription is suspended.*once the client refreshes/);
    await server.admin("/v1/revocations", { principal: "alice" });
    await page.goto(page.url().replace(/deliveries.*/, `explain?eventId=${second}`));
    await button(page, "Send again").click();
    await sees(page, /Not sent: its subscription has ended. The client must subscribe again/);
  },
  'retry = ["50ms", "50ms", "1h"], suspend_after = "1ms"',
);

scenario("a double click publishes once", async ({ listed, visit }) => {
  const page = await visit("catalog?name=comment.created");
  await button(page, "Publish").dblclick({ delay: 150 });
  await follow(page, "See who got it");
  await sees(page, "There is no subscription");
  await listed("events", 1);
});

scenario("an explanation names a revocation and one zone, and tells subscriptions apart", async (world) => {
  const { server, origins, subscribe, listed, visit } = world;
  await subscribe(BOB_TOKEN);
  await server.admin("/v1/revocations", { principal: "Bob Ünal" });
  await subscribe(TOKEN, "d1", origins[0]);
  await subscribe(TOKEN, "d1", origins[1]);
  await subscribe(TOKEN, "d2");
  const eventId = await server.publish("Hello");
  await listed("deliveries", 2);
  const page = await visit(`explain?eventId=${eventId}`);
  await sees(page.getByRole("navigation", { name: "Counts" }), "2 delivered");
  assert.match(await rows(page).first().innerText(), /^\s*Revoked\s+Bob Ünal.*was revoked at \d\d:\d\d:\d\d GMT\+9,/s);
  assert.equal(new Set(await page.locator(".terms").allInnerTexts()).size, 3);
  await sees(page, `Times are in ${ZONE}`);
  assert.doesNotMatch(await main(page), /\dT\d\d:|secret-path|Expired/);
  await follow(page, "1 filtered out");
  await hasRows(page, 1);

  for (const [name, count] of [
    ["Deliveries", 2],
    ["Subscriptions", 3],
  ] as const) {
    await follow(page, name);
    await page.getByLabel("Principal").fill("LIC");
    await page.getByLabel("Any part").check();
    await button(page, "Filter").click();
    await hasRows(page, count);
    for (const origin of origins) await sees(rows(page), origin);
    await sees(rows(page), '{"document_id":"d1"}');
  }
});

scenario("Back keeps the page, the filter, the open row and the draft, and the address has them", async (world) => {
  const { server, visit } = world;
  const comment = (number: number) => ({ name: "comment.created", data: { document_id: "d1", text: `No ${number}.` } });
  await server.admin("/v1/events", [...Array(52).keys()].map(comment));
  const page = await visit("events?name=comment.created");
  await button(page, "Next").click();
  await hasRows(page, 2);
  await rows(page).last().getByRole("button").click();
  const shared = await route(page);
  await follow(page, "See who got it");
  await sees(page, "Outcomes");
  await page.goBack();
  for (const tab of [page, await visit(shared)]) {
    await sees(tab, '"text": "No 0."');
    await sees(tab, "Page 2");
    assert.equal(await tab.getByLabel("Event type").inputValue(), "comment.created");
  }
  await page.goBack();
  await page.getByRole("button", { expanded: true }).waitFor({ state: "detached" });
  await sees(page, "Page 2");

  await follow(page, "Catalog");
  await follow(page, "comment.created");
  const draft = '{"document_id":"d1","text":"Half & #1"}';
  await page.getByLabel("Data").fill(draft);
  const other = await visit(await route(page));
  await page.goBack();
  await follow(page, "Refusals");
  await follow(page, "Catalog");
  await follow(page, "comment.created");
  for (const tab of [page, other]) assert.equal(await tab.getByLabel("Data").inputValue(), draft);
});

scenario("a direction control in an event turns nothing round", async ({ server, subscribe, visit }) => {
  await subscribe(TOKEN, "d2");
  const eventId = await server.publish("", { data: { document_id: "\u202eleft", text: "right" } });
  for (const route of ["events", `explain?eventId=${eventId}`]) {
    const page = await visit(route);
    await sees(rows(page), "left");
    const areInOrder = await page.evaluate(() => {
      const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
      const orders = [];
      while (walker.nextNode()) {
        const at = walker.currentNode.textContent?.indexOf("left") ?? -1;
        const x = (offset: number) => {
          const range = document.createRange();
          range.setStart(walker.currentNode, at + offset);
          range.setEnd(walker.currentNode, at + offset + 1);
          return range.getBoundingClientRect().x;
        };
        if (at >= 0) orders.push(x(0) < x(1));
      }
      return orders;
    });
    assert(areInOrder.length > 0 && areInOrder.every(Boolean), route);
  }
});

scenario("every table fits a phone, in plain words", async ({ server, hook, subscribe, listed, visit, github }) => {
  await subscribe();
  await subscribe(BOB_TOKEN, "d2");
  await subscribe("not-a-token");
  await github("star", "key");
  await github("issues", "wrong");
  await server.publish("Looks good to me");
  await listed("deliveries", 1);
  hook.status = 503;
  const eventId = await server.publish(`The invoice is late: ${"long".repeat(60)}`);
  await listed("deliveries", 2);
  const page = await visit("catalog");
  const base = page.url().split("#")[0];
  for (const route of ["sources", "events", "subscriptions", "deliveries", "refusals", `explain?eventId=${eventId}`]) {
    await page.goto(`${base}#/${route}`);
    await (route === "sources" ? page.getByRole("listitem") : rows(page)).first().waitFor();
    if (await page.locator(".opener").count()) await page.locator(".opener").first().click();
    await fitsEveryScreen(page, route.replace(/\?.*/, ""));
    assert.doesNotMatch(await main(page), /http_5xx|sign_in|given_up|filtered_out|chatgpt/, route);
  }
});

// The dashboard of the real binary, in headless Chromium.

import assert from "node:assert/strict";
import { request as forward } from "node:http";
import { type TestContext, test } from "node:test";
import type { Page } from "playwright-core";
import { button, focus, follow, keyboard, open, rows, sees } from "./browser.ts";
import { ADMIN_TOKEN, listen, NOTES, PUBLISH_TOKEN, type Server, serve, TOKEN } from "./harness.ts";

const ORDERS = `[[events]]
  name = "order.paid"
  description = "An order was paid."
  access = "audience"
  input_schema = { type = "object", properties.order = { type = "integer" } }
  payload_schema = { type = "object", required = ["order"], properties.order = { type = "integer" } }`;

/** A server, and a callback that answers events with `hook.status`. */
async function start(t: TestContext, principal?: string) {
  const hook = { status: 200, bodies: [] as string[] };
  const { origin } = await listen(t, async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    const { challenge } = JSON.parse(body);
    if (!challenge) hook.bodies.push(body);
    response.writeHead(challenge ? 200 : hook.status).end(JSON.stringify({ challenge }));
  });
  const retry = JSON.stringify(Array(60).fill("1s"));
  const config = `delivery = { trusted_origins = ["${origin}"], retry = ${retry} }\n${ORDERS}${NOTES}`;
  const server = await serve(t, config, { principal });

  /** `values` is JSON text, so that it can hold any number. */
  async function subscribe(values = '{"document_id":"d1"}', name = "comment.created") {
    const delivery = JSON.stringify({
      mode: "webhook",
      url: `${origin}/secret-path`,
      secret: `whsec_${"A".repeat(32)}`,
    });
    const params = `{"name":"${name}","arguments":${values},"delivery":${delivery}}`;
    const body = `{"jsonrpc":"2.0","id":1,"method":"events/subscribe","params":${params}}`;
    const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
    assert.match(await (await fetch(server.url, { method: "POST", headers, body })).text(), /"result"/);
  }
  return { server, config, hook, subscribe };
}

async function signIn(page: Page, token: string) {
  await page.getByLabel("Admin token").fill(token);
  await button(page, "Sign in").click();
}

async function statusOf(server: Server, eventId: string) {
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
  return (await fetch(`${server.adminUrl}/v1/explanations/${eventId}`, { headers })).status;
}

test("only the admin token signs in, to the page that was linked, and no cookie holds it", async (t) => {
  const page = await open(t, (await serve(t)).adminUrl, "#/subscriptions");
  await signIn(page, "wrong-token-0123456789abcdef");
  await sees(page.getByRole("alert"), "does not accept that token");
  await signIn(page, PUBLISH_TOKEN);
  await sees(page.getByRole("alert"), "publish token is not enough");
  await signIn(page, "令牌");
  await sees(page.getByRole("alert"), "does not accept that token");
  await signIn(page, ADMIN_TOKEN);
  await sees(page, "No live subscriptions");
  await page.reload();
  await sees(page, "No live subscriptions");
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  await button(page, "Sign out").click();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("a token in the address is removed at once, and a wrong one leads to sign-in", async (t) => {
  const { adminUrl } = await serve(t);
  assert.equal((await open(t, adminUrl)).url(), `${adminUrl}/#/catalog`);
  const page = await open(t, adminUrl, "#token=wrong");
  await sees(page.getByRole("alert"), "does not accept that token");
  await page.getByLabel("Admin token").waitFor();
});

test("the publish token in the address is refused, though it could read the catalog", async (t) => {
  const page = await open(t, (await serve(t)).adminUrl, `#token=${PUBLISH_TOKEN}`);
  await sees(page.getByRole("alert"), "publish token is not enough");
  await page.getByLabel("Admin token").waitFor();
});

test("each empty page says what to do next, under a proxy's path prefix too", async (t) => {
  const { adminUrl } = await serve(t);
  const proxy = await listen(t, (request, response) => {
    const { method, headers, url = "" } = request;
    const inner = forward(adminUrl + url.replace("/events/", "/"), { method, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers)),
    );
    request.pipe(inner.on("error", () => response.destroy()));
  });
  const page = await open(t, `${proxy.origin}/events`);
  await follow(page, "Subscriptions");
  await sees(page, "mcp-events watch");
  await follow(page, "Deliveries");
  await sees(page, "Check that there is a subscription, then publish a test event");
  await follow(page, "Explain");
  await sees(page, "Enter an event's id");
  await page.getByLabel("Event id").fill("never/published?");
  await button(page, "Explain").click();
  await sees(page, "either it was never accepted");
});

test("an event from the form fails, is delivered, and is explained", async (t) => {
  const { server, hook, subscribe } = await start(t);
  await subscribe();
  await subscribe('{"document_id":"d2"}');
  hook.status = 503;
  const page = await open(t, server.adminUrl);
  await follow(page, "comment.created");
  const data = page.getByLabel("Data");
  assert.deepEqual(Object.keys(JSON.parse(await data.inputValue())), ["document_id", "text"]);
  for (const [text, cause] of [
    ["{", /not JSON/],
    ['{"document_id":"d1"}', /"text" is a required/],
  ] as const) {
    await data.fill(text);
    await button(page, "Publish").click();
    await sees(page.getByRole("alert"), cause);
  }
  await data.fill('{"document_id":"d1","text":"Hi"}');
  await button(page, "Publish").click();
  await follow(page, "See who got it");
  await sees(rows(page).filter({ hasText: "Waiting" }), "503");
  await sees(rows(page).filter({ hasText: "Filtered out" }), "The argument document_id");

  await follow(page, "Subscriptions");
  await sees(rows(page), "Failing");
  assert.doesNotMatch(await page.getByRole("main").innerText(), /secret-path/);
  await follow(page, "Deliveries");
  await sees(rows(page).filter({ hasText: "Failed" }), "503");
  await sees(page, /Failed [\d.]*[1-9]\d*\/s/);
  hook.status = 200;
  await sees(page, /Median [\d.]+ m?s/);
  await button(page, "Delivered").click();
  await sees(rows(page), "webhook-signature: v1,");
  assert.equal(await page.getByRole("figure", { name: "Body" }).locator("pre").textContent(), hook.bodies.at(-1));
  await button(page, "Copy as curl").click();
  await sees(page, "Copied");
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /^curl .*secret-path/);
  await follow(page, "Explain this event");
  await sees(rows(page).filter({ hasText: "Delivered" }), "The callback accepted it");
});

test("a delivery that was given up is sent again", async (t) => {
  const { server, hook, subscribe } = await start(t);
  await subscribe();
  hook.status = 410;
  const eventId = await server.publish("Again");
  const page = await open(t, server.adminUrl);
  await follow(page, "Deliveries");
  await page.getByLabel("Status").selectOption("Given up");
  await button(page, "Given up").click();
  hook.status = 200;
  await button(page, "Send again").click();
  await sees(page, "Sending 1 delivery again");
  await page.getByLabel("Status").selectOption("Delivered");
  await sees(rows(page).filter({ hasText: "Delivered" }), eventId);
  assert.deepEqual(
    hook.bodies.map((body) => JSON.parse(body).eventId),
    [eventId, eventId],
  );
});

test("a digest leads to its event type, and one that was given up is explained and sent again", async (t) => {
  const { server, hook, subscribe } = await start(t);
  await subscribe('{"wait_seconds":0}', "note.added.digest");
  hook.status = 410;
  const page = await open(t, server.adminUrl, `#token=${ADMIN_TOKEN}`);
  await follow(page, "note.added.digest");
  await sees(page, "A digest is made from");
  assert.equal(await button(page, "Publish").count(), 0);

  await server.publishNotes("a", "b");
  await follow(page, "Explain");
  await page.getByLabel("Event id").fill("a");
  await button(page, "Explain").click();
  await sees(rows(page), /It is in digest dig_\w+\. Given up/);
  hook.status = 200;
  await button(page, "Send again").click();
  await sees(rows(page), "delivered in digest");
  await follow(page, "Attempts");
  await sees(rows(page), "note.added.digest");
});

test("all that match the filters are sent again at once", async (t) => {
  const { server, hook, subscribe } = await start(t);
  await subscribe();
  await subscribe("{}", "order.paid");
  hook.status = 410;
  for (const text of ["One", "Two"]) await server.publish(text);
  await server.publish("", { name: "order.paid", data: { order: 1 }, audience: ["alice"] });
  const page = await open(t, server.adminUrl);
  await page.goto(`${server.adminUrl}/#/deliveries?status=given_up`);
  await rows(page).nth(2).waitFor();
  await page.getByLabel("Event type").fill("comment.created");
  await button(page, "Filter").click();
  await button(page, "Send all again…").click();
  await button(page, "Send again").click();
  await sees(page, "Sending 2 deliveries again");
});

test("long numbers keep their digits when published, shown and revoked", async (t) => {
  const { server, hook, subscribe } = await start(t);
  await subscribe('{"order":9007199254740992}', "order.paid");
  await subscribe('{"order":9007199254740993}', "order.paid");
  const page = await open(t, server.adminUrl);
  await follow(page, "order.paid");
  await page.getByLabel("Data").fill('{"order":9007199254740993}');
  await page.getByLabel("Audience").fill("bob\nalice");
  await button(page, "Publish").click();
  await follow(page, "See who got it");
  await sees(rows(page).filter({ hasText: "Delivered" }), '{"order":9007199254740993}');
  assert.match(hook.bodies.join(), /"data":\{"order":9007199254740993\}/);

  await follow(page, "Subscriptions");
  await rows(page).filter({ hasText: "9007199254740993" }).getByRole("button", { name: "Healthy" }).click();
  for (const answer of ["Cancel", "Revoke"]) {
    await button(page, "Revoke…").click();
    await button(page, answer).click();
  }
  await sees(page, "Ended 1 subscription.");
  assert.match((await rows(page).allInnerTexts()).join(), /^[^,]*9007199254740992[^,]*$/);
  await page.getByLabel("State").selectOption("Ended");
  await sees(rows(page).filter({ hasText: "9007199254740993" }), "Revoked");
});

test("markup in an event, in arguments and in a principal stays text", async (t) => {
  const markup = (where: string) => `<script>alert('${where}')</script><img src=x onerror=alert(1)>`;
  const { server, subscribe } = await start(t, markup("principal"));
  await subscribe(JSON.stringify({ document_id: markup("argument") }));
  await server.publish("", { data: { document_id: markup("argument"), text: markup("event") } });
  const page = await open(t, server.adminUrl);
  async function showsAsText(...places: string[]) {
    for (const where of places) await sees(page, markup(where));
    assert.equal(await page.locator("body script, img").count(), 0);
  }
  await follow(page, "Deliveries");
  await button(page, "Delivered").click();
  await showsAsText("principal", "event");
  await follow(page, "Explain this event");
  await sees(page, "Outcomes");
  await showsAsText("principal", "argument", "event");
  await follow(page, "Subscriptions");
  await button(page, "Healthy").click();
  await button(page, "Revoke…").click();
  await showsAsText("principal", "argument");
});

test("new attempts wait while a row is open or text is selected, and lists have pages", async (t) => {
  const { server, subscribe } = await start(t);
  await subscribe();
  const first = await server.publish("First");
  const page = await open(t, server.adminUrl);
  await follow(page, "Deliveries");
  await button(page, "Delivered").click();
  const second = await server.publish("Second");
  await sees(page, "Held while you read");
  assert.deepEqual([await rows(page).count(), await focus(page)], [1, "Delivered"]);
  await button(page, "Refresh").click();
  await sees(rows(page), second);
  await sees(rows(page), '"text":"First"');
  await page.getByRole("button", { expanded: true }).click();

  await rows(page).getByText("alice").last().selectText();
  for (let count = 0; count < 49; count++) await server.publish("More");
  await sees(page, "Held while you read");
  assert.equal(await page.evaluate(() => String(getSelection())), "alice");
  await page.getByRole("heading", { name: "Deliveries" }).click();
  await button(page, "Next").click();
  await sees(page, "Page 2");
  await sees(rows(page), first);
  await button(page, "Previous").click();
  await sees(page, "Page 1");
  assert.equal(await rows(page).count(), 50);
});

test("the keyboard alone signs in, publishes, reads an attempt and revokes", async (t) => {
  const { server, subscribe } = await start(t);
  await subscribe();
  const page = await open(t, server.adminUrl, "#/catalog?name=comment.created");
  const { tabTo, press, tab } = keyboard(page);

  await page.keyboard.type(`${ADMIN_TOKEN}\n`);
  await tabTo(page.getByLabel("Data"));
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.type('{"document_id":"d1","text":"Typed"}');
  await press(button(page, "Publish"));
  await press(page.getByRole("link", { name: "See who got it" }));
  await sees(rows(page), "Delivered");
  await press(tab("Deliveries"), "Shift+Tab");
  await press(button(page, "Delivered"));
  await sees(rows(page), '"text":"Typed"');
  await press(tab("Subscriptions"), "Shift+Tab");
  await press(button(page, "Healthy"));
  await press(button(page, "Revoke…"));
  assert.equal(await focus(page), "Cancel");
  await press(button(page, "Revoke"));
  await sees(page, "No live subscriptions");
});

test("the colours follow the system, and no page overflows a phone", async (t) => {
  const { server, subscribe } = await start(t);
  await subscribe();
  const eventId = await server.publish("long".repeat(100));
  const page = await open(t, server.adminUrl);
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    const [ground, text] = await page.evaluate(() =>
      [getComputedStyle(document.documentElement).backgroundColor, getComputedStyle(document.body).color].map(
        (colour) => (Number(/\d+/.exec(colour)) > 127 ? "light" : "dark"),
      ),
    );
    assert.deepEqual([ground, text], [colorScheme, colorScheme === "dark" ? "light" : "dark"]);
  }
  await page.setViewportSize({ width: 360, height: 700 });
  for (const route of ["subscriptions", "catalog", "deliveries", `explain?eventId=${eventId}`]) {
    await page.goto(`${server.adminUrl}/#/${route}`);
    await sees(page.getByRole("main"), route === "catalog" ? "Publish a test event" : "alice");
    assert((await page.evaluate(() => document.documentElement.scrollWidth)) <= 360, route);
  }
});

test("a server that is away is shown as such, until it is back", async (t) => {
  const { server, config } = await start(t);
  const page = await open(t, server.adminUrl);
  await follow(page, "Deliveries");
  await sees(page, "No attempts");
  await server.kill();
  await sees(page.getByRole("alert"), "The server is not answering");
  await serve(t, config, { folder: server.folder, adminPort: Number(new URL(server.adminUrl).port) });
  await page.getByText("The server is not answering").waitFor({ state: "hidden" });
  await sees(page, /^Live$/);
});

test("a page of another origin can neither frame the dashboard nor publish", async (t) => {
  const server = await serve(t);
  const { headers } = await fetch(server.adminUrl);
  assert.match(headers.get("content-security-policy") ?? "", /^default-src 'none';.*require-trusted-types-for/);
  assert.deepEqual([headers.get("x-content-type-options"), headers.get("referrer-policy")], ["nosniff", "no-referrer"]);
  const dashboard = await open(t, server.adminUrl);
  await sees(dashboard, "Publish a test event");
  const other = await listen(t, (_, response) =>
    response.setHeader("content-type", "text/html").end(`<iframe src="${server.adminUrl}/"></iframe>`),
  );
  const page = await dashboard.context().newPage();
  const refusal = page.waitForEvent("console", (line) => line.text().includes("frame-ancestors"));
  await page.goto(other.origin);
  await refusal;
  assert.equal(await page.frameLocator("iframe").getByLabel("Admin token").count(), 0);

  const event = { name: "task.created", eventId: "forged", data: {} };
  const outcomes = await page.evaluate(
    async ({ url, body, authorization }) => {
      const blind = fetch(url, { method: "POST", body, mode: "no-cors", credentials: "include" });
      const withToken = fetch(url, { method: "POST", body, headers: { authorization } });
      return (await Promise.allSettled([blind, withToken])).map(({ status }) => status);
    },
    { url: `${server.adminUrl}/v1/events`, body: JSON.stringify(event), authorization: `Bearer ${ADMIN_TOKEN}` },
  );
  assert.deepEqual([outcomes, await statusOf(server, "forged")], [["fulfilled", "rejected"], 404]);
  await server.admin("/v1/events", event);
  assert.equal(await statusOf(server, "forged"), 200);
});

// Mastra's client, in each delivery mode. It knows only SEP-3415, but neither declares the extension nor sends
// `Mcp-Name`, so it gets ChatGPT's dialect until the config has the line that the manual gives.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import type { MCPClientOptions, MCPEventSubscribeOptions } from "@mastra/mcp";
import { COMMENTS, callback, DIGEST, NOTES, serve, TOKEN, take } from "./harness.ts";
import { eventually, openStreams, publishElsewhere, webhooks } from "./observe.ts";

process.env.MASTRA_TELEMETRY_DISABLED = "1";
const { MCPClient } = await import("@mastra/mcp");
const { noopLogger } = await import("@mastra/core/logger");

const manual = readFileSync(join(import.meta.dirname, "../../docs/reference/protocol.md"), "utf8");
const advice = /^## Dialects$.*?^(Mastra .*?)\n\n/ms.exec(manual)?.[1] ?? "";
const LINE = /`(client_dialects = .*?)`/.exec(advice)?.[1];
const NAME = /`clientInfo: { name: "(.*?)" }`/.exec(advice)?.[1];
assert(LINE && NAME, "protocol.md's section Dialects must give Mastra's config line and its clientInfo");

type Options = Pick<MCPClientOptions, "clientInfo"> & { refreshMarginMs?: number; protocolVersion?: "legacy" };

/** A server with `settings` in its config, and a Mastra client whose callback it can reach. */
async function start(t: TestContext, settings: string, { refreshMarginMs, protocolVersion, ...rest }: Options = {}) {
  const posts: { headers: Headers; body: string }[] = [];
  const { url, config } = await callback(t, async (request) => {
    posts.push({ headers: request.headers, body: await request.clone().text() });
    return client.events.handleWebhook(request);
  });
  // Hooks run in the order they are added, and the client needs the server to unsubscribe.
  t.after(() => client.disconnect());
  const server = await serve(t, `${config}\n${settings}`);
  const requestInit = { headers: { authorization: `Bearer ${TOKEN}` } };
  const client: InstanceType<typeof MCPClient> = new MCPClient({
    id: server.url,
    clientInfo: { name: NAME },
    servers: { documents: { url: new URL(server.url), requestInit, protocolVersion } },
    webhook: { url, refreshMarginMs },
    ...rest,
  });
  client.__setLogger(noopLogger);
  const subscribe = (
    options?: MCPEventSubscribeOptions,
    what: { name: string; arguments: Record<string, unknown> } = COMMENTS,
  ) => client.events.subscribe("documents", what.name, what.arguments, options);
  return { server, client, subscribe, posts, url, config };
}

/** Checks that an error, or one of its causes, has this id and JSON-RPC code. */
const failure = (id: string, code: number) => (error: unknown) => {
  type Failure = { id?: string; details?: { code?: number }; cause?: Failure };
  const found = [];
  for (let link: Failure | undefined = error as Failure; link; link = link.cause)
    found.push(`${link.id} ${link.details?.code}`);
  assert(found.includes(`${id} ${code}`), `${id} ${code} is not among: ${found.join(", ")}`);
  return true;
};

for (const [label, line, dialect] of [
  ["without the line", "", "chatgpt"],
  ["with the line", LINE, "sep-3415"],
] as const) {
  test(`${label}: it lists the event types, and subscribes by webhook in the dialect ${dialect}`, async (t) => {
    const { server, client, subscribe } = await start(t, line);
    const listed = (await client.events.list("documents")).map(({ name, delivery }) => [name, delivery]);
    assert.deepEqual(listed, [[COMMENTS.name, ["webhook", "push", "poll"]]]);
    assert.equal((await subscribe()).mode, "webhook");
    assert.deepEqual(
      (await webhooks(server)).map((webhook) => webhook.dialect),
      [dialect],
    );
  });

  for (const delivery of ["webhook", "push", "poll"] as const) {
    test(`${label}, ${delivery}: a matching event arrives, another document's does not, and a cursor replays`, async (t) => {
      const { server, subscribe } = await start(t, line);
      const subscription = await subscribe({ delivery });
      assert.equal(subscription.mode, delivery);
      const { cursor } = subscription;

      await publishElsewhere(server);
      const eventId = await server.publish("Zoë 🚴");
      const { value } = await subscription[Symbol.asyncIterator]().next();
      assert.deepEqual([value.eventId, value.data], [eventId, { document_id: "d1", text: "Zoë 🚴" }]);

      const held = async () => (await webhooks(server)).length + (await openStreams(server));
      assert.equal(await held(), delivery === "poll" ? 0 : 1);
      await subscription.cancel();
      await eventually("the server to let go", async () => (await held()) === 0);

      const missed = await server.publish("While it was away");
      const resumed = await subscribe({ delivery, cursor });
      // Webhooks promise no order.
      assert.deepEqual(new Set(await take(resumed[Symbol.asyncIterator](), 2)), new Set([eventId, missed]));
    });
  }

  test(`${label}: it accepts our signature, and not with a byte changed`, async (t) => {
    const { server, client, subscribe, posts, url } = await start(t, line);
    const subscription = await subscribe();
    const eventId = await server.publish("Hi");
    assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);

    const { headers, body } = posts.at(-1) ?? assert.fail();
    assert.equal(headers.get("webhook-id") === eventId, dialect === "chatgpt");
    const status = async (body: string) =>
      (await client.events.handleWebhook(new Request(url, { method: "POST", headers, body }))).status;
    assert.deepEqual([await status(body), await status(body.replace('"Hi"', '"Ho"'))], [200, 401]);
  });

  test(`${label}: it refreshes by itself, and delivery goes on`, async (t) => {
    // A margin as long as the lifetime makes it refresh every second.
    const { server, subscribe } = await start(t, line, { refreshMarginMs: 24 * 3600_000 });
    const subscription = await subscribe();
    const { id, expiresAt } = (await webhooks(server))[0] ?? assert.fail();
    const isExtended = (webhook: { id: string; expiresAt: string }) =>
      webhook.id === id && webhook.expiresAt > expiresAt;
    await eventually("a later expiry", async () => (await webhooks(server)).some(isExtended));
    await eventually("the refresh's answer", () => subscription.deliveryStatus?.active === true);

    const eventId = await server.publish("Hi");
    assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
  });

  test(`${label}: a revocation ends a stream`, async (t) => {
    const { server, subscribe } = await start(t, line);
    const subscription = await subscribe({ delivery: "push" });
    assert.deepEqual(await server.admin("/v1/revocations", { principal: "alice" }), { ended: 1 });
    const forbidden = failure("MCP_EVENTS_SUBSCRIPTION_TERMINATED", dialect === "chatgpt" ? -32012 : -32024);
    await assert.rejects(take(subscription[Symbol.asyncIterator](), 1), forbidden);
  });

  test(`${label}: a digest comes with all the events of a burst`, async (t) => {
    const { server, subscribe } = await start(t, line + NOTES);
    const subscription = await subscribe({}, DIGEST);
    const notes = await server.publishNotes("a", "b", "c");
    const { value } = await subscription[Symbol.asyncIterator]().next();
    assert.deepEqual([value.name, value.data.count, value.data.events], [DIGEST.name, 3, notes]);
  });
}

test("with the line: a revocation ends a webhook subscription's loop", async (t) => {
  const { server, subscribe } = await start(t, LINE);
  const subscription = await subscribe();
  assert.deepEqual(await server.admin("/v1/revocations", { principal: "alice" }), { ended: 1 });
  const forbidden = failure("MCP_EVENTS_SUBSCRIPTION_TERMINATED", -32024);
  await assert.rejects(take(subscription[Symbol.asyncIterator](), 1), forbidden);
});

test("without the line: it is not told that a webhook subscription was revoked", async (t) => {
  const { server, subscribe, posts } = await start(t, "");
  await subscribe();
  assert.deepEqual(await server.admin("/v1/revocations", { principal: "alice" }), { ended: 1 });

  // A later delivery to the same callback shows that nothing was on its way.
  const later = await subscribe({}, { ...COMMENTS, arguments: { document_id: "d2" } });
  await server.publish("For the revoked one");
  const eventId = await publishElsewhere(server);
  assert.deepEqual(await take(later[Symbol.asyncIterator](), 1), [eventId]);
  const bodies = posts.map(({ body }) => JSON.parse(body)).filter(({ type }) => type !== "verification");
  assert.deepEqual(
    bodies.map((body) => body.eventId),
    [eventId],
  );
});

/** Takes the one webhook subscription that the server allows, and asks for another. */
async function passTheCap(t: TestContext, line: string) {
  const { server, subscribe } = await start(t, `${line}\nlimits.subscriptions_per_principal = 1`);
  await subscribe({}, { ...COMMENTS, arguments: { document_id: "d2" } });
  return { server, subscription: await subscribe() };
}

test("with the line: at the cap on subscriptions, it falls back to push", async (t) => {
  const { server, subscription } = await passTheCap(t, LINE);
  assert.equal(subscription.mode, "push");
  const eventId = await server.publish("Hi");
  assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
});

test("without the line: at the cap on subscriptions, it fails", async (t) => {
  await assert.rejects(passTheCap(t, ""), failure("MCP_EVENTS_SUBSCRIPTION_FAILED", -32013));
});

/** Polls an event type, and restarts the server without it. */
async function pollWhatIsRemoved(t: TestContext, line: string) {
  const { server, subscribe, config } = await start(t, line + NOTES);
  const retry = { initialDelayMs: 50, maxDelayMs: 50 };
  const subscription = await subscribe({ delivery: "poll", retry }, { name: "note.added", arguments: {} });
  const errors: unknown[] = [];
  subscription.onError((error) => errors.push((error.cause as { code?: number } | undefined)?.code));
  await server.kill();
  await serve(t, `${config}\n${line}`, server);
  return { subscription, errors };
}

test("with the line: it stops polling an event type that was removed", async (t) => {
  const { subscription } = await pollWhatIsRemoved(t, LINE);
  const notFound = failure("MCP_EVENTS_SUBSCRIPTION_FAILED", -32023);
  await assert.rejects(take(subscription[Symbol.asyncIterator](), 1), notFound);
});

test("without the line: it keeps polling an event type that was removed", async (t) => {
  const { errors } = await pollWhatIsRemoved(t, "");
  await eventually("three refused polls", () => errors.filter((code) => code === -32011).length >= 3);
});

test("with the line but no clientInfo: it is named after its key for the server, and not matched", async (t) => {
  for (const [line, dialect] of [
    [LINE, "chatgpt"],
    [LINE.replace(NAME, "documents"), "sep-3415"],
  ] as const) {
    const { server, subscribe } = await start(t, line, { clientInfo: undefined });
    await subscribe();
    assert.equal((await webhooks(server))[0]?.dialect, dialect);
  }
});

test("with the dialect forced in place of the line: it is refused for a missing header", async (t) => {
  const { subscribe } = await start(t, 'dialect = "sep-3415"');
  await assert.rejects(subscribe(), /Mcp-Name/i);
});

// In that era its name comes only with `initialize`, and the server keeps no session.
test("with the line, pinned to the initialize era: events arrive, but in ChatGPT's dialect", async (t) => {
  const { server, subscribe } = await start(t, LINE, { protocolVersion: "legacy" });
  const subscription = await subscribe();
  assert.equal((await webhooks(server))[0]?.dialect, "chatgpt");
  const eventId = await server.publish("Hi");
  assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
});

// The official TypeScript client, with its Events extension, in each delivery mode.

import assert from "node:assert/strict";
import { test } from "node:test";
import { COMMENTS, DIGEST, NOTES, officialClient, type Server, serve, take, upstream, withToken } from "./harness.ts";

async function publishTen(server: Server): Promise<string[]> {
  const ids = [];
  while (ids.length < 10) ids.push(await server.publish("One of ten"));
  return ids;
}

for (const delivery of ["webhook", "push", "poll"] as const) {
  test(`${delivery}: a matching event arrives, and another document's does not`, async (t) => {
    const { client, events, config } = await officialClient(t);
    const server = await serve(t, config);
    await client.connect(withToken(server.url));
    const subscription = await events.subscribe({ ...COMMENTS, delivery });
    assert.equal(subscription.deliveryMode, delivery);

    await server.publish("", { data: { document_id: "d2", text: "Elsewhere" } });
    const eventId = await server.publish("Zoë 🚴");
    const { value } = await subscription[Symbol.asyncIterator]().next();
    assert.deepEqual([value.eventId, value.data], [eventId, { document_id: "d1", text: "Zoë 🚴" }]);
    await subscription.cancel();
  });

  test(`${delivery}: no event is missed across kill -9`, async (t) => {
    const { client, events, config, state } = await officialClient(t);
    const server = await serve(t, config);
    await client.connect(withToken(server.url));
    const onGap = t.mock.fn();
    const subscription = (await events.subscribe({ ...COMMENTS, delivery, onGap }))[Symbol.asyncIterator]();
    const first = await server.publish("Before");
    assert.deepEqual(await take(subscription, 1), [first]);

    state.isCallbackDown = true;
    const expected = await publishTen(server);
    await server.kill();
    // On another port, and with the callback down, these can reach the client only from the store.
    const hidden = await serve(t, config, { folder: server.folder });
    expected.push(...(await publishTen(hidden)));
    await hidden.kill();
    state.isCallbackDown = false;
    expected.push(...(await publishTen(await serve(t, config, server))));

    const received = await take(subscription, expected.length);
    // Webhooks promise no order.
    if (delivery === "webhook") assert.deepEqual(new Set(received), new Set(expected));
    else assert.deepEqual(received, expected);
    assert.equal(onGap.mock.callCount(), 0);
  });

  test(`${delivery}: a new subscription replays from a saved cursor`, async (t) => {
    const { client, events, config } = await officialClient(t);
    const server = await serve(t, config);
    await client.connect(withToken(server.url));
    await server.publish("Before the cursor");
    const earlier = await events.subscribe({ ...COMMENTS, delivery });
    await earlier.cancel();

    const expected = await publishTen(server);
    const resumed = await events.subscribe({ ...COMMENTS, delivery, cursor: earlier.cursor });
    assert.deepEqual(new Set(await take(resumed[Symbol.asyncIterator](), 10)), new Set(expected));
  });

  test(`${delivery}: a cursor from another store is reported as a gap, and delivery goes on`, async (t) => {
    const [old, { client, events, config }] = [await officialClient(t), await officialClient(t)];
    await old.client.connect(withToken((await serve(t, old.config)).url));
    const { cursor } = await old.events.subscribe({ ...COMMENTS, delivery });

    const server = await serve(t, config);
    await client.connect(withToken(server.url));
    const onGap = t.mock.fn();
    const subscription = await events.subscribe({ ...COMMENTS, delivery, cursor, onGap });
    const eventId = await server.publish("Hi");
    assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
    assert.equal(onGap.mock.callCount(), 1);
  });

  test(`${delivery}: arguments that do not fit are refused as invalidParams`, async (t) => {
    const { client, events, config } = await officialClient(t);
    await client.connect(withToken((await serve(t, config)).url));
    await assert.rejects(events.subscribe({ name: COMMENTS.name, delivery }), { kind: "invalidParams" });
  });
}

// A poll holds nothing on the server that a revocation could end.
for (const delivery of ["webhook", "push"] as const) {
  test(`${delivery}: a revocation ends the client's loop as forbidden`, async (t) => {
    const { client, events, config } = await officialClient(t);
    const server = await serve(t, config);
    await client.connect(withToken(server.url));
    const subscription = await events.subscribe({ ...COMMENTS, delivery });
    assert.deepEqual(await server.admin("/v1/revocations", { principal: "alice" }), { ended: 1 });
    await assert.rejects(take(subscription[Symbol.asyncIterator](), 1), { kind: "forbidden" });
  });
}

test("through the gateway, one connection has the upstream's tools and our events", async (t) => {
  const { client, events, config } = await officialClient(t);
  const server = await serve(t, (await upstream(t)).config + config);
  await client.connect(withToken(server.url));

  const sum = await client.callTool({ name: "add", arguments: { a: 2, b: 3 } });
  assert.deepEqual(sum.content, [{ type: "text", text: "5" }]);
  const subscription = await events.subscribe(COMMENTS);
  const eventId = await server.publish("Hi");
  assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
});

test("a digest comes by webhook, with all the events of a burst", async (t) => {
  const { client, events, config } = await officialClient(t);
  const server = await serve(t, config + NOTES);
  await client.connect(withToken(server.url));
  const subscription = await events.subscribe(DIGEST);
  assert.equal(subscription.deliveryMode, "webhook");

  const notes = await server.publishNotes("a", "b", "c");
  const { value } = await subscription[Symbol.asyncIterator]().next();
  assert.deepEqual([value.name, value.data.count, value.data.events], [DIGEST.name, 3, notes]);
  await subscription.cancel();
});

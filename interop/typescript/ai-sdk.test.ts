// Vercel's AI SDK, which takes events by webhook only.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { test } from "node:test";
import {
  createMCPClient,
  experimental_createMCPEventWebhook as createWebhook,
  type Experimental_MCPEventStore as Store,
  type Experimental_MCPEventSubscription as Subscription,
} from "@ai-sdk/mcp";
import { COMMENTS, callback, DIGEST, NOTES, PATIENCE_MS, serve, TOKEN } from "./harness.ts";

function memoryStore(): Store {
  const saved = new Map<string, Subscription>();
  return {
    get: async (key) => saved.get(key),
    getById: async (id) => [...saved.values()].find((subscription) => subscription.id === id),
    set: async (subscription) => void saved.set(subscription.key, subscription),
    update: async (key, patch) => void Object.assign(saved.get(key) ?? {}, patch),
    delete: async (key) => void saved.delete(key),
  };
}

for (const protocolVersionDiscovery of [true, false]) {
  const era = protocolVersionDiscovery ? "stateless" : "initialize";

  test(`${era} era: it lists, subscribes, receives, refreshes and unsubscribes`, async (t) => {
    const [store, inbox] = [memoryStore(), new EventEmitter()];
    const webhook = createWebhook({ store, onEvent: async (delivery) => void inbox.emit("delivery", delivery) });
    const { url, config } = await callback(t, webhook);
    const server = await serve(t, config);
    const client = await createMCPClient({
      transport: { type: "http", url: server.url, headers: { authorization: `Bearer ${TOKEN}` } },
      protocolVersionDiscovery,
      experimental_events: { store },
    });
    t.after(() => client.close());
    const events = client.experimental_events;

    const names = (await events.list()).events.map(({ name }) => name);
    assert.deepEqual(names, [COMMENTS.name]);
    const delivery = { mode: "webhook", url, allowInsecureLocalhost: true } as const;
    const { id } = await events.subscribe({ ...COMMENTS, delivery });

    const delivered = once(inbox, "delivery", { signal: AbortSignal.timeout(PATIENCE_MS) });
    const [[{ event, subscription }], eventId] = await Promise.all([delivered, server.publish("Hi")]);
    assert.deepEqual([subscription.id, event.eventId, event.data.text], [id, eventId, "Hi"]);
    assert.equal((await events.refresh({ id })).id, id);
    await events.unsubscribe({ id });
    assert.equal(await store.getById(id), undefined);
  });
}

test("it subscribes to a digest, and verifies it", async (t) => {
  const [store, inbox] = [memoryStore(), new EventEmitter()];
  const webhook = createWebhook({ store, onEvent: async (delivery) => void inbox.emit("delivery", delivery) });
  const { url, config } = await callback(t, webhook);
  const server = await serve(t, config + NOTES);
  const client = await createMCPClient({
    transport: { type: "http", url: server.url, headers: { authorization: `Bearer ${TOKEN}` } },
    experimental_events: { store },
  });
  t.after(() => client.close());
  const delivery = { mode: "webhook", url, allowInsecureLocalhost: true } as const;
  await client.experimental_events.subscribe({ ...DIGEST, delivery });

  const delivered = once(inbox, "delivery", { signal: AbortSignal.timeout(PATIENCE_MS) });
  const [[{ event }], notes] = await Promise.all([delivered, server.publishNotes("a", "b", "c")]);
  assert.deepEqual([event.name, event.data.count, event.data.events], [DIGEST.name, 3, notes]);
});

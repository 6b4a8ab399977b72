// What the suites of Mastra and the Inspector share: waiting for a state, and the server's own view of a subscription.

import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { PATIENCE_MS, READ_TOKEN, type Server } from "./harness.ts";

export async function eventually(what: string, holds: () => boolean | Promise<boolean>) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert(Date.now() < deadline, `waited in vain for ${what}`);
    await setTimeout(25);
  }
}

async function read(server: Server, path: string): Promise<Response> {
  const reply = await fetch(`${server.adminUrl}${path}`, { headers: { authorization: `Bearer ${READ_TOKEN}` } });
  assert(reply.ok, `${path} answered ${reply.status}`);
  return reply;
}

/** The live webhook subscriptions. */
export async function webhooks(server: Server) {
  type Subscription = { id: string; dialect: string; expiresAt: string; endedAt: string | null };
  const { items } = (await (await read(server, "/v1/subscriptions?mode=webhook")).json()) as { items: Subscription[] };
  return items.filter(({ endedAt }) => endedAt === null);
}

export async function openStreams(server: Server): Promise<number> {
  return Number(/^mcp_events_streams (\d+)/m.exec(await (await read(server, "/metrics")).text())?.[1]);
}

/** Publishes a comment that `COMMENTS` does not match, and returns the event's id. */
export function publishElsewhere(server: Server): Promise<string> {
  return server.publish("", { data: { document_id: "d2", text: "Elsewhere" } });
}

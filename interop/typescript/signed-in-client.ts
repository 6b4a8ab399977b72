// The official client, for `python/test_sign_in.py`. It signs in through `person.ts`, subscribes, waits for an event,
// refreshes its token, and prints each step. It is a program of its own because NODE_EXTRA_CA_CERTS is read at the start.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import dns from "node:dns";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { mock } from "node:test";
import { auth, Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { oauthProvider, take } from "./harness.ts";

const [serverUrl = "", origin = "", document_id, clientMetadataUrl] = process.argv.slice(2);

const lookup = dns.lookup;
mock.method(dns, "lookup", (name: string, ...rest: unknown[]) => {
  assert([process.env.SERVER_NAME, "127.0.0.1"].includes(name), name);
  Reflect.apply(lookup, dns, ["127.0.0.1", ...rest]);
});

const events = new EventsClientExtension({ webhook: { url: `${origin}/hook` } });
// This handler checks each signature.
const receive = events.createWebhookHandler();
const answer = Promise.withResolvers<URLSearchParams>();
async function route(request: Request) {
  const { pathname, searchParams } = new URL(request.url);
  if (pathname !== "/back") return receive(request);
  answer.resolve(searchParams);
  return new Response("Signed in");
}
await once(
  createServer(toNodeHandler({ fetch: route })).listen(Number(new URL(origin).port), "127.0.0.1"),
  "listening",
);

const { authProvider, saved } = oauthProvider(`${origin}/back`, {
  client_name: "TypeScript",
  grant_types: ["authorization_code", "refresh_token"],
});
authProvider.clientMetadataUrl = clientMetadataUrl;
let sent: string | null = null;
function transport() {
  const recording = (url: string | URL, init?: RequestInit) => {
    sent = new Headers(init?.headers).get("authorization");
    return fetch(url, init);
  };
  return new StreamableHTTPClientTransport(new URL(serverUrl), { authProvider, fetch: recording });
}
const [info, options] = [{ name: "interop", version: "1.0.0" }, { versionNegotiation: { mode: "auto" as const } }];

const refused = transport();
await assert.rejects(new Client(info, options).connect(refused), UnauthorizedError);
const person = spawn(process.execPath, [join(import.meta.dirname, "person.ts"), `${saved.request}`], {
  stdio: "inherit",
});
assert.deepEqual(await once(person, "close"), [0, null]);
await refused.finishAuth(await answer.promise);

const client = new Client(info, { ...options, extensions: [events] });
await client.connect(transport());
const subscription = await events.subscribe({
  name: "comment.created",
  arguments: { document_id },
  delivery: "webhook",
});
console.log("subscribed as", saved.clientInformation?.client_id);
console.log("verified", ...(await take(subscription[Symbol.asyncIterator](), 1)));

const before = saved.tokens;
assert.equal(await auth(authProvider, { serverUrl }), "AUTHORIZED");
const listed = (await events.list()).events.map(({ name }) => name);
console.log("refreshed", JSON.stringify({ before, after: saved.tokens, sent, listed }));

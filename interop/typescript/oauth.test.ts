// The official client signs in at a real authorization server. It is told only our URL, and finds the rest
// through our 401 and metadata.

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { COMMENTS, oauthProvider, officialClient, serve, take, upstream, withToken } from "./harness.ts";
import { type Format, REDIRECT_URL, SCOPES, signIn, startIssuer } from "./issuer.ts";

/** Registers a client and runs the code flow for the server at `url`. The user grants `scope`, or all that is asked. */
async function authorize(t: TestContext, url: string, scope?: string) {
  const { authProvider, saved } = oauthProvider(REDIRECT_URL, { grant_types: ["authorization_code"] });
  const transport = new StreamableHTTPClientTransport(new URL(url), { authProvider });
  await assert.rejects((await officialClient(t)).client.connect(transport), UnauthorizedError);
  const { request } = saved;
  assert(request);
  if (scope) request.searchParams.set("scope", scope);
  await transport.finishAuth(await signIn(request, "carol"));
  assert(saved.tokens && saved.clientInformation);
  return { request, token: saved.tokens.access_token, clientId: saved.clientInformation.client_id };
}

async function start(t: TestContext, format: Format, config = "") {
  const issuer = await startIssuer(t, format);
  return { issuer, server: await serve(t, `${issuer.config}\n${config}`) };
}

/** The status that a token gets, with the `error` of the challenge if there is one. */
async function verdict(url: string, token: string): Promise<string> {
  const reply = await fetch(url, {
    method: "POST",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" }),
  });
  const error = /error="(\w+)"/.exec(reply.headers.get("www-authenticate") ?? "")?.[1];
  return error ? `${reply.status} ${error}` : `${reply.status}`;
}

for (const format of ["jwt", "opaque"] as const) {
  test(`${format}: a token from the code flow, with PKCE and resource, subscribes as its user`, async (t) => {
    const { client, events, config } = await officialClient(t);
    const { server } = await start(t, format, config);
    const { request, token } = await authorize(t, server.url);
    const asked = ["code_challenge_method", "resource", "scope"].map((name) => request.searchParams.get(name));
    assert.deepEqual(asked, ["S256", server.url, SCOPES.join(" ")]);
    assert.equal(token.split(".").length, format === "jwt" ? 3 : 1);

    await client.connect(withToken(server.url, token));
    const subscription = await events.subscribe({ ...COMMENTS, delivery: "webhook" });
    await server.publish("For another", { audience: ["alice"] });
    const eventId = await server.publish("For her", { audience: ["carol"] });
    assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
    assert(!server.log.join().includes(token));
  });

  test(`${format}: the token's scopes decide what is listed, and a required one is required`, async (t) => {
    const { server } = await start(t, format);
    const listed = async (scope: string) => {
      const { client, events } = await officialClient(t);
      await client.connect(withToken(server.url, (await authorize(t, server.url, scope)).token));
      return (await events.list()).events.map(({ name }) => name);
    };
    assert.deepEqual(await listed("events:read tasks:read"), ["comment.created", "task.created"]);
    assert.deepEqual(await listed("events:read"), ["comment.created"]);
    const { token } = await authorize(t, server.url, "tasks:read");
    assert.equal(await verdict(server.url, token), "403 insufficient_scope");
  });

  test(`${format}: a token for another resource, or with a changed character, gets 401`, async (t) => {
    const { issuer, server } = await start(t, format);
    const other = await serve(t, issuer.config);
    const { token } = await authorize(t, server.url);
    assert.equal(await verdict(server.url, token), "200");
    assert.equal(await verdict(other.url, token), "401 invalid_token");
    const changed = token.slice(0, -9) + (token.at(-9) === "A" ? "B" : "A") + token.slice(-8);
    assert.equal(await verdict(server.url, changed), "401 invalid_token");
  });

  test(`${format}: an issuer that is down gives 503, not a 401 that would sign the user out`, async (t) => {
    const { issuer, server } = await start(t, format);
    const { token } = await authorize(t, server.url);
    issuer.close();
    assert.equal(await verdict(server.url, token), "503");
  });
}

test("a token that is revoked at the issuer stops at once, and its subscription goes on", async (t) => {
  const { client, events, config } = await officialClient(t);
  const { issuer, server } = await start(t, "opaque", config);
  const { token, clientId } = await authorize(t, server.url);
  await client.connect(withToken(server.url, token));
  const subscription = await events.subscribe({ ...COMMENTS, delivery: "webhook" });

  const body = new URLSearchParams({ token, client_id: clientId });
  await fetch(`${issuer.origin}/token/revocation`, { method: "POST", body });
  assert.equal(await verdict(server.url, token), "401 invalid_token");
  const eventId = await server.publish("Hi");
  assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
});

test("the official client opens another stream when its sign-in runs out, and misses nothing", async (t) => {
  const { client, events } = await officialClient(t);
  const { server } = await start(t, "jwt", 'auth.oauth.max_ttl = "500ms"');
  await client.connect(withToken(server.url, (await authorize(t, server.url)).token));
  const subscription = await events.subscribe({ ...COMMENTS, delivery: "push" });
  await setTimeout(600);
  const eventId = await server.publish("Hi");
  assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
});

test("an upstream gets the token's subject, and the token only with forward_authorization", async (t) => {
  const { config } = await upstream(t);
  for (const forward of [false, true]) {
    const { server } = await start(t, "jwt", `${config}forward_authorization = ${forward}`);
    const [{ token }, { client }] = [await authorize(t, server.url), await officialClient(t)];
    await client.connect(withToken(server.url, token));
    const text = `carol, ${forward ? `Bearer ${token}` : "no token"}`;
    assert.deepEqual((await client.callTool({ name: "whoami" })).content, [{ type: "text", text }]);
  }
});

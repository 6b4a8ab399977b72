// What the TypeScript suites share: the binary under test, loopback listeners, and the official client.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import {
  Client,
  type OAuthClientMetadata,
  type OAuthClientProvider,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import { toNodeHandler } from "@modelcontextprotocol/node";

export const TOKEN = "alice-token-0123456789abcdef";
export const COMMENTS = { name: "comment.created", arguments: { document_id: "d1" } };
/** A further event type for `serve`'s config, and a subscription to its digest. */
export const NOTES = `
  [[events]]
  name = "note.added"
  access = "authenticated"
  digest = true
  payload_schema = { type = "object", properties.text.type = "string" }`;
export const DIGEST = { name: "note.added.digest", arguments: { wait_seconds: 0 } };
/** The sources whose subscribers say what to watch, for `serve`'s config. A page is checked ten times a second. */
export const WATCHING = `sources = [
  { name = "web", provider = "web", min_every = "20ms", access = "authenticated" },
  { name = "clock", provider = "clock", access = "authenticated" },
]`;
export const ADMIN_TOKEN = "admin-token-0123456789abcdef";
export const READ_TOKEN = "read-token-0123456789abcdef";
export const BOB_TOKEN = "bob-token-0123456789abcdef";
export const PUBLISH_TOKEN = "publish-token-0123456789abcdef";
/** How long to wait for what should come at once. Only a failing test waits that long. */
export const PATIENCE_MS = 30_000;
export const BINARY = process.env.MCP_EVENTS ?? join(import.meta.dirname, "../../target/debug/mcp-events");

export function scratch(t: TestContext): string {
  const folder = mkdtempSync(join(tmpdir(), "mcp-events-"));
  t.after(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Runs a program until the test ends, and resolves at the line of its stderr that matches `ready`. */
export async function run(t: TestContext, program: string, args: string[], ready: RegExp) {
  const child = spawn(program, args, { stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(child, "close");
  const log: string[] = [];
  const kill = async () => {
    child.kill("SIGKILL");
    await closed;
  };
  t.after(kill);
  const match = await new Promise<string[]>((resolve, reject) => {
    createInterface(child.stderr).on("line", (line) => {
      log.push(line);
      const match = ready.exec(line);
      if (match) resolve(match.slice(1));
    });
    closed.then(() => reject(new Error(`${program} ended before it was ready:\n${log.join("\n")}`)), reject);
  });
  return { match, kill, log, child };
}

/** Starts an upstream of this folder, and gives its URL and the config that puts the server in front of it. */
export async function upstream(t: TestContext, file = "upstream.ts") {
  const { match } = await run(t, process.execPath, [join(import.meta.dirname, file)], /running on (\S+)/);
  return { url: `${match[0]}/mcp`, config: `upstream = "${match[0]}/mcp"\n` };
}

/** Starts a PostgreSQL until `stop`. `database` makes a database in it, and gives the config that selects that. */
export function postgres() {
  const [script, folder] = [join(import.meta.dirname, "../../.ci/postgres"), mkdtempSync(join(tmpdir(), "postgres-"))];
  const run = (...args: string[]) => execFileSync(script, args, { encoding: "utf8" }).trim();
  run("start", folder);
  let made = 0;
  const key = `${"A".repeat(43)}=`;
  return {
    database: () => `store = "${run("create", folder, `dashboard_${made++}`)}"\nsecret_key = "${key}"\n`,
    stop: () => run("stop", folder),
  };
}

export type Server = Awaited<ReturnType<typeof serve>>;

/** Starts the binary. `config` is TOML with dotted keys; a second server given the same `folder` has the same store. */
export async function serve(
  t: TestContext,
  config = "",
  { folder = scratch(t), port = 0, adminPort = 0, principal = "alice", signIn = false } = {},
) {
  const file = join(folder, "mcp-events.toml");
  writeFileSync(
    file,
    `listen = "127.0.0.1:${port}"
    admin = { listen = "127.0.0.1:${adminPort}", token = "${ADMIN_TOKEN}", publish_token = "${PUBLISH_TOKEN}", read_token = "${READ_TOKEN}" }
    auth.tokens = [{ token = "${TOKEN}", principal = ${JSON.stringify(principal)}, link = true, sign_in = ${signIn} }, { token = "${BOB_TOKEN}", principal = "Bob Ünal" }]
    ${config}
    ${readFileSync(join(import.meta.dirname, "../events.toml"))}`,
  );
  const ready = /MCP at (\S+), and the admin API at (\S+)/;
  const { match, kill, log, child } = await run(t, BINARY, ["serve", "--config", file], ready);
  const [url = "", adminUrl = ""] = match;

  async function admin(path: string, body: object) {
    const headers = { authorization: `Bearer ${ADMIN_TOKEN}`, "content-type": "application/json" };
    const reply = await fetch(`${adminUrl}${path}`, { method: "POST", headers, body: JSON.stringify(body) });
    assert(reply.ok, `${path} answered ${reply.status}`);
    return (await reply.json()) as Record<string, unknown>;
  }

  /** Edits the config, and has the server read it again. */
  function reload(edit: (config: string) => string) {
    writeFileSync(file, edit(readFileSync(file, "utf8")));
    child.kill("SIGHUP");
  }

  /** Publishes a comment, and returns the event's id. */
  async function publish(text: string, fields: object = {}): Promise<string> {
    const event = { name: COMMENTS.name, data: { ...COMMENTS.arguments, text }, ...fields };
    return String((await admin("/v1/events", event)).eventId);
  }

  /** Publishes notes in one batch, and returns what a digest of them lists. */
  async function publishNotes(...texts: string[]) {
    const notes = texts.map((text) => ({ eventId: text, timestamp: "2026-10-01T12:00:00Z", data: { text } }));
    await admin(
      "/v1/events",
      notes.map((note) => ({ name: "note.added", ...note })),
    );
    return notes;
  }
  return {
    publishNotes,
    url,
    link: `${url}/${TOKEN}`,
    folder,
    port: Number(new URL(url).port),
    adminUrl,
    admin,
    publish,
    reload,
    kill,
    log,
  };
}

/** Serves HTTP on a free loopback port until the test ends. */
export async function listen(t: TestContext, listener?: RequestListener) {
  const http = createServer(listener).listen(0, "127.0.0.1");
  const close = () => http.close().closeAllConnections();
  t.after(close);
  await once(http, "listening");
  return { http, close, origin: `http://127.0.0.1:${(http.address() as AddressInfo).port}` };
}

/** A callback served by `handler`, with the config that lets the server reach it and retry soon. */
export async function callback(t: TestContext, handler: (request: Request) => Promise<Response>) {
  const { origin } = await listen(t, toNodeHandler({ fetch: handler }));
  const retry = JSON.stringify(Array(20).fill("500ms"));
  return { url: `${origin}/hook`, config: `delivery = { trusted_origins = ["${origin}"], retry = ${retry} }` };
}

/** The official client with its Events extension, not yet connected, and a callback that feeds it. */
export async function officialClient(t: TestContext) {
  const state = { isCallbackDown: false };
  const { url, config } = await callback(t, async (request) =>
    state.isCallbackDown ? new Response(null, { status: 503 }) : receive(request),
  );
  const events = new EventsClientExtension({ webhook: { url } });
  const receive = events.createWebhookHandler();
  const options = { versionNegotiation: { mode: "auto" as const }, extensions: [events] };
  const client = new Client({ name: "interop", version: "1.0.0" }, options);
  t.after(() => client.close());
  return { client, events, config, state };
}

type Saved<Key extends keyof OAuthClientProvider> =
  NonNullable<OAuthClientProvider[Key]> extends (...args: never[]) => infer Value ? Awaited<Value> : never;

/** The official client's OAuth for a public client. It keeps all in `saved`, with the `request` that a user must open. */
export function oauthProvider(redirectUrl: string, metadata: Partial<OAuthClientMetadata>) {
  const saved: { [Key in "clientInformation" | "tokens" | "discoveryState"]?: Saved<Key> } & { request?: URL } = {};
  let verifier = "";
  const authProvider: OAuthClientProvider = {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none", ...metadata },
    clientInformation: () => saved.clientInformation,
    saveClientInformation: (clientInformation) => void Object.assign(saved, { clientInformation }),
    discoveryState: () => saved.discoveryState,
    saveDiscoveryState: (discoveryState) => void Object.assign(saved, { discoveryState }),
    tokens: () => saved.tokens,
    saveTokens: (tokens) => void Object.assign(saved, { tokens }),
    codeVerifier: () => verifier,
    saveCodeVerifier: (value) => {
      verifier = value;
    },
    redirectToAuthorization: (request) => void Object.assign(saved, { request }),
  };
  return { authProvider, saved };
}

export function withToken(url: string, token = TOKEN): StreamableHTTPClientTransport {
  return new StreamableHTTPClientTransport(new URL(url), { authProvider: { token: async () => token } });
}

/** The ids of a subscription's next events. Unlike `break` in a loop, it leaves the subscription open. */
export async function take(events: AsyncIterator<{ eventId: string }>, count: number): Promise<string[]> {
  const ids = [];
  while (ids.length < count) {
    const next = await Promise.race([events.next(), setTimeout(PATIENCE_MS, null, { ref: false })]);
    assert(next && !next.done, `only ${ids.length} of ${count} events arrived`);
    ids.push(next.value.eventId);
  }
  return ids;
}

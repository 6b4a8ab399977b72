// A real authorization server, `oidc-provider`, and a person who signs in at its pages.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import type { TestContext } from "node:test";
import Provider from "oidc-provider";
import { listen } from "./harness.ts";

export type Format = "jwt" | "opaque";

export const SCOPES = ["events:read", "tasks:read"];
/** Never dialled: `signIn` stops at the redirect to it. */
export const REDIRECT_URL = "https://client.example/callback";

/** Starts the issuer, and gives the config that makes the server trust it. */
export async function startIssuer(t: TestContext, format: Format) {
  const { http, origin, close } = await listen(t);
  const introspector = { client_id: "mcp-events", client_secret: "needs form+encoding: 100%" };
  // It warns that its store and its sign-in pages are for development only.
  t.mock.method(console, "warn", () => {});
  const provider = new Provider(origin, {
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    clients: [{ ...introspector, grant_types: [], response_types: [], redirect_uris: [] }],
    scopes: ["openid", ...SCOPES],
    pkce: { required: () => true },
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    ttl: { AccessToken: 600, Grant: 600, Interaction: 600, Session: 600 },
    features: {
      registration: { enabled: true },
      revocation: { enabled: true, allowedPolicy: (_, client, token) => client.clientId === token.clientId },
      introspection: { enabled: true, allowedPolicy: (_, client) => client.clientId === introspector.client_id },
      // There is no default resource, so a token names the server only if the client asked for that.
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({ audience, scope: SCOPES.join(" "), accessTokenFormat: format }),
      },
    },
  });
  http.on("request", provider.callback());

  const introspection = { introspection_url: `${origin}/token/introspection`, ...introspector };
  const keys = {
    issuer: origin,
    allow: "everyone",
    required_scopes: ["events:read"],
    ...(format === "opaque" && introspection),
  };
  const lines = Object.entries(keys).map(([key, value]) => `auth.oauth.${key} = ${JSON.stringify(value)}`);
  return { origin, close, config: lines.join("\n") };
}

/** Plays the browser through the sign-in and consent forms, and returns the query of the last redirect. */
export async function signIn(start: URL, login: string): Promise<URLSearchParams> {
  const cookies = new Map<string, string>();
  let url = start;
  let body: URLSearchParams | undefined;
  while (!url.href.startsWith(REDIRECT_URL)) {
    assert.equal(url.origin, start.origin);
    const headers = { cookie: [...cookies.values()].join("; ") };
    const reply = await fetch(url, { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const [pair = ""] of reply.headers.getSetCookie().map((cookie) => cookie.split(";"))) {
      cookies.set(pair.slice(0, pair.indexOf("=")), pair);
    }
    const [page, location] = [await reply.text(), reply.headers.get("location")];
    const prompt = /name="prompt" value="(\w+)"/.exec(page)?.[1];
    assert(location || prompt, page);
    url = new URL(location ?? url, url);
    body = prompt ? new URLSearchParams({ prompt, login, password: "any" }) : undefined;
  }
  assert(url.searchParams.has("code"), url.search);
  return url.searchParams;
}

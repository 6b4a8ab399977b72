// Sources, beside their vendors' own signer and verifier.

import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { test } from "node:test";
import { LinearWebhookClient } from "@linear/sdk/webhooks";
import { Webhook } from "svix";
import { ADMIN_TOKEN, serve } from "./harness.ts";

const [OLD, NEW, OTHER] = ["A", "B", "C"].map((letter) => `whsec_${letter.repeat(32)}`) as [string, string, string];

const source = (provider: string, secrets: string[]) =>
  `sources = [{ name = "it", provider = "${provider}", secret = ${JSON.stringify(secrets)}, access = "authenticated" }]`;

test("what svix signs with either of two secrets is taken, and nothing else", async (t) => {
  const server = await serve(t, source("standard-webhooks", [OLD, NEW]));
  const body = JSON.stringify({ type: "user.created", name: "Zoë" });
  for (const [id, secret, age, sent, status] of [
    ["old", OLD, 0, body, 200],
    ["new", NEW, 0, body, 200],
    ["other", OTHER, 0, body, 401],
    ["stale", NEW, 600, body, 401],
    ["changed", NEW, 0, `${body} `, 401],
  ] as const) {
    const seconds = Math.floor(Date.now() / 1000) - age;
    const signature = new Webhook(secret).sign(id, new Date(seconds * 1000), body);
    const headers = { "svix-id": id, "svix-timestamp": `${seconds}`, "svix-signature": signature };
    const reply = await fetch(new URL("/sources/it", server.url), { method: "POST", headers, body: sent });
    assert.equal(reply.status, status, id);
    if (reply.ok) assert.deepEqual(await reply.json(), { events: [{ eventId: id, duplicate: false }] });
  }
});

test("we take a Linear request when Linear's own verifier does, and also a late retry", async (t) => {
  const server = await serve(t, source("linear", ["lin_wh_secret"]));
  const listed = await fetch(`${server.adminUrl}/v1/event-types`, {
    headers: { authorization: `Bearer ${ADMIN_TOKEN}` },
  });
  const { items } = (await listed.json()) as { items: { name: string; exampleRecord: object }[] };
  const example = items.find(({ name }) => name === "it.issue.created")?.exampleRecord;
  const verify = new LinearWebhookClient("lin_wh_secret").createHandler();
  for (const [secret, age, ending, isTaken] of [
    ["lin_wh_secret", 0, "", true],
    ["lin_wh_secret", 30_000, "", true],
    ["lin_wh_secret", 90_000, "", true],
    ["lin_wh_secret", 9 * 3_600_000, "", false],
    ["lin_wh_secret", 0, " ", false],
    ["lin_wh_other", 0, "", false],
  ] as const) {
    const body = JSON.stringify({ ...example, webhookTimestamp: Date.now() - age });
    const headers = {
      "linear-signature": createHmac("sha256", secret).update(body).digest("hex"),
      "linear-delivery": "d1",
    };
    const request = () =>
      new Request(new URL("/sources/it", server.url), { method: "POST", headers, body: body + ending });
    const [theirs, ours] = [await verify(request()), await fetch(request())];
    assert.deepEqual([theirs.ok, ours.ok], [isTaken && age < 60_000, isTaken], `${secret}, ${age} ms old`);
    if (ours.ok) assert.match(await ours.text(), /"eventId":"d1"/);
  }
});

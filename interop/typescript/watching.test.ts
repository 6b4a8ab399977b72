// The recipes of docs/watching.md that need no config of their own, through the official TypeScript client.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { listen, officialClient, PATIENCE_MS, serve, WATCHING, withToken } from "./harness.ts";

const MANUAL = readFileSync(join(import.meta.dirname, "../../docs/watching.md"), "utf8");
const PRICE = "Tell me when this price falls below 100";
const BLOGS = ["a", "b", "c"];

const shop = (price: string) => `<h1>Kettle, 2 litres</h1><p id="price">${price}</p>`;
const item = (title: string) => `<item><guid>${title}</guid><title>${title}</title></item>`;
const feed = (...titles: string[]) => `<rss version="2.0"><channel>${titles.map(item).join("")}</channel></rss>`;

/** Connects the client to a server that may fetch a loopback site, which has the text of `pages` at each path. */
async function connect(t: TestContext, pages: Record<string, string> = {}) {
  const { origin } = await listen(t, (request, response) => response.end(pages[request.url ?? ""]));
  const { client, events, config } = await officialClient(t);
  const server = await serve(t, `${config.replace("trusted_origins = [", `$&"${origin}", `)}\n${WATCHING}`);
  await client.connect(withToken(server.url));

  /** Returns the event type and the arguments that a sentence's recipe gives to `watch`, with stand-ins. */
  function recipe(sentence: string, standIns: Record<string, string> = {}) {
    let text = MANUAL.split(`## "${sentence}"`)[1] ?? "";
    for (const [written, standIn] of Object.entries(standIns)) text = text.replace(written, standIn);
    const [, name = "", json = ""] = /mcp-events watch (\S+)[^']*'(.*)'\n/.exec(text) ?? [];
    return { name, arguments: JSON.parse(json.replaceAll(/https:\/\/(\w+)\.example\.com/g, `${origin}/$1`)) };
  }
  return { events, recipe };
}

async function nextData(subscription: AsyncIterable<{ data: unknown }>) {
  const patience = setTimeout(PATIENCE_MS, null, { ref: false });
  const next = await Promise.race([subscription[Symbol.asyncIterator]().next(), patience]);
  assert(next && !next.done, "no event arrived");
  return next.value.data as Record<string, unknown>;
}

for (const delivery of ["webhook", "push", "poll"] as const) {
  test(`${delivery}: a price that falls below 100 wakes`, async (t) => {
    const pages = { "/shop/kettle": shop("$120.00") };
    const { events, recipe } = await connect(t, pages);
    const subscription = await events.subscribe({ ...recipe(PRICE), delivery });
    pages["/shop/kettle"] = shop("$95.00");
    const { text, previous, number } = await nextData(subscription);
    assert.deepEqual([text, previous, number], ["$95.00", "$120.00", 95]);
  });

  test(`${delivery}: a price that could be two numbers is refused, with the reason`, async (t) => {
    const { events, recipe } = await connect(t, { "/shop/kettle": shop("1,120") });
    const refusal = { kind: "invalidParams", message: /1,120 could be read in more than one way/ };
    await assert.rejects(events.subscribe({ ...recipe(PRICE), delivery }), refusal);
  });

  test(`${delivery}: a reminder comes at its time, with its note`, async (t) => {
    const { events, recipe } = await connect(t);
    const at = new Date(Date.now() + 2000);
    const reminder = recipe("Wake me in twenty minutes", { "'\"$AT\"'": at.toISOString() });
    const { due_at, late, note } = await nextData(await events.subscribe({ ...reminder, delivery }));
    assert(new Date() >= at, "it came early");
    assert.deepEqual([new Date(String(due_at)), late, note], [at, false, "Check the oven"]);
  });
}

test("three blogs come in one digest at the time of day", async (t) => {
  const pages = Object.fromEntries(BLOGS.map((blog) => [`/${blog}/feed`, feed("Old")]));
  const { events, recipe } = await connect(t, pages);
  const eight = new Date(Date.now() + 5000);
  eight.setMilliseconds(0);
  const standIns = { "08:00 Europe/Paris": `${eight.toISOString().slice(11, 19)} UTC` };
  const subscription = await events.subscribe(recipe("Send me these three blogs at eight each morning", standIns));
  for (const blog of BLOGS) pages[`/${blog}/feed`] = feed(blog, "Old");

  const entries = (await nextData(subscription)).events as { data: { title: string } }[];
  assert(new Date() >= eight, "it came early");
  assert.deepEqual(entries.map(({ data }) => data.title).sort(), BLOGS);
});

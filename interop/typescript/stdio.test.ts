// The official client, through the gateway, to a stdio server that others wrote.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/client";
import { BOB_TOKEN, COMMENTS, officialClient, serve, TOKEN, take, withToken } from "./harness.ts";

const EVERYTHING = join(import.meta.dirname, "../node_modules/@modelcontextprotocol/server-everything/dist/index.js");
const CONFIG = `upstream_command = ${JSON.stringify([process.execPath, EVERYTHING, "stdio"])}
upstream_tools = "all"
`;

for (const mode of ["auto", "legacy"] as const) {
  test(`tools, resources, prompts and progress work, with the negotiation ${mode}`, async (t) => {
    const server = await serve(t, CONFIG);
    async function connect(token: string) {
      const client = new Client({ name: "interop", version: "1.0.0" }, { versionNegotiation: { mode } });
      t.after(() => client.close());
      await client.connect(withToken(server.url, token));
      return client;
    }
    const [client, other] = [await connect(TOKEN), await connect(BOB_TOKEN)];
    assert.match(client.getServerVersion()?.name ?? "", /everything/);
    const names = (await client.listTools()).tools.map(({ name }) => name);
    assert(names.includes("echo") && names.includes("recent_events"), `${names}`);
    const echo = await client.callTool({ name: "echo", arguments: { message: "Zoë\n🚴" } });
    assert.deepEqual(echo.content, [{ type: "text", text: "Echo: Zoë\n🚴" }]);

    const [resource] = (await client.listResources()).resources;
    assert(resource);
    assert.equal((await client.readResource({ uri: resource.uri })).contents[0]?.uri, resource.uri);
    assert.notEqual((await client.listResourceTemplates()).resourceTemplates.length, 0);
    assert((await client.listPrompts()).prompts.some(({ name }) => name === "args-prompt"));
    assert.match(JSON.stringify(await client.getPrompt({ name: "args-prompt", arguments: { city: "Oslo" } })), /Oslo/);

    async function progressOf(caller: Client, steps: number) {
      const totals: unknown[] = [];
      const params = { name: "trigger-long-running-operation", arguments: { duration: 0.5, steps } };
      const result = await caller.callTool(params, { onprogress: ({ total }) => totals.push(total) });
      assert.match(JSON.stringify(result.content), new RegExp(`Steps: ${steps}`));
      return new Set(totals);
    }
    assert.deepEqual(await Promise.all([progressOf(client, 3), progressOf(other, 5)]), [new Set([3]), new Set([5])]);
  });
}

test("a client that takes events only in the stateless era gets them in front of an older child", async (t) => {
  const { client, events, config } = await officialClient(t);
  const server = await serve(t, CONFIG + config);
  await client.connect(withToken(server.url));
  const subscription = await events.subscribe({ ...COMMENTS, delivery: "webhook" });
  const eventId = await server.publish("Hi");
  assert.deepEqual(await take(subscription[Symbol.asyncIterator](), 1), [eventId]);
});

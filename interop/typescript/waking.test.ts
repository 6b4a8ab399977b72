// `watch --exec` against the official SDK's server, and `channel` under the official client.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { BINARY, COMMENTS, PATIENCE_MS, run, scratch, serve, TOKEN } from "./harness.ts";

const ARGUMENTS = ["--arguments", JSON.stringify(COMMENTS.arguments), "--token", TOKEN];

async function eventually(what: string, holds: () => boolean) {
  for (const deadline = Date.now() + PATIENCE_MS; !holds(); await setTimeout(20)) {
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

for (const mode of ["push", "poll"]) {
  test(`by ${mode}, a command gets the SDK server's events, and those from while it was not watching`, async (t) => {
    const script = join(import.meta.dirname, "../grade/typescript-server.ts");
    const [origin] = (await run(t, process.execPath, [script, TOKEN], /running on (\S+)/)).match;
    const folder = scratch(t);
    const [heard, state] = [join(folder, "heard"), join(folder, "state")];
    const flags = [...ARGUMENTS, "--mode", mode, "--state", state, "--exec", `cat >> '${heard}'`];
    const watch = () => run(t, BINARY, ["watch", `${origin}/mcp`, "comment.*", ...flags], /watching/);
    async function publish(text: string, document_id = "d1") {
      const [headers, body] = [{ authorization: `Bearer ${TOKEN}` }, JSON.stringify({ data: { document_id, text } })];
      assert((await fetch(`${origin}/publish`, { method: "POST", headers, body })).ok);
    }
    const texts = () =>
      (existsSync(heard) ? readFileSync(heard, "utf8").split("\n").slice(0, -1) : []).map(
        (line) => JSON.parse(line).data.text,
      );

    await (await watch()).kill();
    await publish("Elsewhere", "d2");
    await publish("Meanwhile");
    const watcher = await watch();
    await eventually("the missed event", () => texts().includes("Meanwhile"));
    // That server asks to be polled only every 30 seconds.
    if (mode === "push") {
      await publish("Live");
      await eventually("the live event", () => texts().includes("Live"));
    }
    await watcher.kill();
    assert.deepEqual(texts(), mode === "push" ? ["Meanwhile", "Live"] : ["Meanwhile"]);
  });
}

for (const mode of ["auto", "legacy"] as const) {
  test(`a channel passes a burst to the official client as one message, with the negotiation ${mode}`, async (t) => {
    const server = await serve(t);
    const args = ["channel", server.url, COMMENTS.name, ...ARGUMENTS, "--wait", "1s"];
    const env = { XDG_STATE_HOME: scratch(t) };
    const transport = new StdioClientTransport({ command: BINARY, args, env, stderr: "pipe" });
    let log = "";
    transport.stderr?.on("data", (chunk) => {
      log += chunk;
    });
    const client = new Client({ name: "interop", version: "1.0.0" }, { versionNegotiation: { mode } });
    const heard: { method: string; params?: Record<string, unknown> | undefined }[] = [];
    client.fallbackNotificationHandler = async (notification) => void heard.push(notification);
    t.after(() => client.close());
    await client.connect(transport);
    assert.deepEqual(client.getServerCapabilities(), { experimental: { "claude/channel": {} } });
    assert.match(client.getInstructions() ?? "", /data from outside/);

    await eventually("the watch", () => log.includes("watching"));
    const event = (text: string) => ({ name: COMMENTS.name, data: { ...COMMENTS.arguments, text } });
    await server.admin("/v1/events", [event("One"), event("Two")]);
    await eventually("the message", () => heard.length > 0);
    const lines = String(heard[0]?.params?.content).split("\n");
    assert.deepEqual([heard[0]?.method, heard[0]?.params?.meta], ["notifications/claude/channel", { count: "2" }]);
    assert.deepEqual(
      lines.map((line) => JSON.parse(line).data.text),
      ["One", "Two"],
    );
  });
}

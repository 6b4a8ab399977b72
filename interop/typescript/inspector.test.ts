// The MCP Inspector: its CLI lists and polls, `mcpdo` streams, and its web UI streams and polls.
//
// The UI also has webhooks, but takes only an HTTPS callback at a public host, so no delivery to it is tested here.
// It has no telemetry to turn off, and `open` fails a test whose page asks for anything but the Inspector's own server.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { type TestContext, test } from "node:test";
import { promisify } from "node:util";
import { button, open, sees } from "./browser.ts";
import { COMMENTS, listen, PATIENCE_MS, type Server, scratch, serve, TOKEN } from "./harness.ts";
import { eventually, openStreams, publishElsewhere } from "./observe.ts";

const HEADER = ["--header", `Authorization: Bearer ${TOKEN}`];
/** It has events only in the stateless era, which is not its default. */
const target = (server: Server, eraFlag = "--protocol-era") => [
  "--server-url",
  server.url,
  "--transport",
  "http",
  ...HEADER,
  eraFlag,
  "modern",
];

/** One of the package's programs, kept away from the user's home, keychain and browser. */
function program(t: TestContext, name: string, variables: Record<string, string> = {}) {
  const script = join(import.meta.dirname, "../node_modules/.bin", name);
  const home = scratch(t);
  const env = {
    HOME: home,
    MCP_INSPECTOR_DAEMON_DIR: home,
    MCP_INSPECTOR_SECRET_STORE: "memory",
    MCP_AUTO_OPEN_ENABLED: "false",
    ...variables,
  };

  async function json(...args: string[]) {
    const options = { env, timeout: PATIENCE_MS };
    const { stdout } = await promisify(execFile)(process.execPath, [script, ...args, "--format", "json"], options);
    return JSON.parse(stdout);
  }

  /** Runs it until the test ends, and gives the lines of its stdout so far. */
  function start(...args: string[]) {
    const child = spawn(process.execPath, [script, ...args], { env, stdio: ["ignore", "pipe", "pipe"] });
    const [lines, log]: [string[], string[]] = [[], []];
    createInterface(child.stdout).on("line", (line) => lines.push(line));
    createInterface(child.stderr).on("line", (line) => log.push(line));
    let hasEnded = false;
    const closed = once(child, "close").then(() => {
      hasEnded = true;
    });
    t.after(async () => {
      child.kill("SIGKILL");
      await closed;
    });
    const prints = (text: string) =>
      eventually(`${name} to print ${text}`, () => {
        if (lines.some((line) => line.includes(text))) return true;
        assert(!hasEnded, `${name} ended before it printed ${text}:\n${[...lines, ...log].join("\n")}`);
        return false;
      });
    return { lines, prints };
  }
  return { json, start };
}

/** Starts the web UI, connects it to the server, and fills in the form for `COMMENTS`. */
async function eventsTab(t: TestContext, server: Server, mode: "Webhook" | "Push" | "Poll") {
  // It refuses port 0 for the UI, so a free one is found for it.
  const { origin, close } = await listen(t);
  close();
  const ports = { CLIENT_PORT: new URL(origin).port, MCP_SANDBOX_PORT: "0", MCP_APP_ORIGIN_PORT: "0" };
  const inspector = program(t, "mcp-inspector", { HOST: "127.0.0.1", ...ports });
  await inspector.start("--web", ...target(server)).prints("up and running");

  const page = await open(t, origin, "");
  await page.getByRole("switch", { name: "Connect or disconnect" }).press("Space");
  await page.getByRole("banner").getByText("Events", { exact: true }).click();
  await page.getByRole("button", { name: COMMENTS.name }).click();
  await page.getByRole("textbox", { name: "document_id" }).fill(COMMENTS.arguments.document_id);
  await page.getByRole("radiogroup", { name: "Delivery mode" }).getByText(mode).click();
  const screen = page.getByTestId("events-screen");
  const becomes = (status: string) =>
    screen.locator(`[data-testid=event-subscription][data-status=${status}]`).waitFor();
  return { page, screen, becomes, origin };
}

test("CLI: it lists, and a poll has the matching event and not another document's", async (t) => {
  const [server, inspector] = [await serve(t), program(t, "mcp-inspector")];
  const call = async (...args: string[]) =>
    (await inspector.json("--cli", ...target(server), "--stored-auth-only", "--method", ...args)).result;

  const { events, excluded } = await call("events/list");
  assert.deepEqual(
    [events.length, events[0].name, events[0].delivery, excluded],
    [1, COMMENTS.name, ["webhook", "push", "poll"], []],
  );

  const poll = ["events/poll", "--event-name", COMMENTS.name, "--event-arg", "document_id=d1"];
  const first = await call(...poll);
  assert.deepEqual(first.events, []);
  await publishElsewhere(server);
  const eventId = await server.publish("Zoë 🚴");
  const [event, ...others] = (await call(...poll, `--cursor=${first.cursor}`)).events;
  assert.deepEqual([event.eventId, event.data, others], [eventId, { document_id: "d1", text: "Zoë 🚴" }, []]);
});

test("mcpdo: a stream has the matching event and not another document's, and a revocation ends it", async (t) => {
  // The first hook, since the daemon is found through a folder that a later one removes.
  t.after(() => mcpdo.json("daemon", "stop"));
  const mcpdo = program(t, "mcpdo");
  const server = await serve(t);
  await mcpdo.json("connect", ...target(server, "--era"), "--stored-auth-only", "--connection", "ours");
  const stream = mcpdo.start("@ours", "events/stream", COMMENTS.name, "document_id:=d1", "--format", "json");
  await stream.prints('"active"');

  await publishElsewhere(server);
  const eventId = await server.publish("Zoë 🚴");
  await stream.prints(eventId);
  assert.deepEqual(await server.admin("/v1/revocations", { principal: "alice" }), { ended: 1 });
  await stream.prints('"terminated"');
  await eventually("the end of the last object", () => stream.lines.at(-1) === "}");

  // It prints one indented object after another.
  const [subscribed, active, event, terminated, ...others] = JSON.parse(
    `[${stream.lines.join("\n").replaceAll("}\n{", "},{")}]`,
  );
  assert.deepEqual([subscribed.type, active.type, terminated.type, others], ["subscribed", "active", "terminated", []]);
  assert.deepEqual(
    [event.eventId, event.data, event.payloadError],
    [eventId, { document_id: "d1", text: "Zoë 🚴" }, undefined],
  );
  // SEP-3415's Forbidden: it gets that dialect with no line in the config.
  assert.equal(terminated.error.code, -32024);
});

for (const mode of ["Push", "Poll"] as const) {
  test(`UI, ${mode}: a matching event is shown and not another document's, and Resume gets what Stop missed`, async (t) => {
    const server = await serve(t);
    const { page, screen, becomes } = await eventsTab(t, server, mode);
    await button(page, "Subscribe").click();
    await becomes("active");
    assert.equal(await openStreams(server), mode === "Push" ? 1 : 0);

    const elsewhere = await publishElsewhere(server);
    await sees(screen, await server.publish("Hi"));
    await button(page, "Stop").click();
    await becomes("stopped");
    await eventually("no open stream", async () => (await openStreams(server)) === 0);

    const missed = await server.publish("While it was stopped");
    await button(page, "Resume").click();
    await sees(screen, missed);
    assert.equal(await screen.getAttribute("data-log-count"), "2");
    assert.equal(await screen.getByText(elsewhere).count(), 0);
  });
}

// If a later version takes such a callback, test its webhooks here.
test("UI, Webhook: it is offered, but the Inspector refuses a callback on loopback", async (t) => {
  const { page, screen, origin } = await eventsTab(t, await serve(t), "Webhook");
  const receiver = `${origin}/webhooks/events`;
  for (const [url, refusal] of [
    [receiver, "must use https://"],
    [receiver.replace("http:", "https:"), "host must be public"],
  ] as const) {
    await page.getByRole("textbox", { name: "Callback URL" }).fill(url);
    await sees(screen, refusal);
    assert(await button(page, "Subscribe").isDisabled());
  }
});

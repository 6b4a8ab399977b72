// The server's own sign-in page in Chromium. SCREENSHOTS names a folder for pictures of it.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import type { Page } from "playwright-core";
import { button, follow, keyboard, open, sees } from "./browser.ts";
import { listen, serve, TOKEN } from "./harness.ts";

const VERIFIER = "v".repeat(43);

/** Registers a client, and opens the page that asks to sign it in. `query` replaces parts of the request. */
async function visit(t: TestContext, { name = "ChatGPT", redirect = "", query = {} } = {}) {
  const base = new URL((await serve(t, "", { signIn: true })).url).origin;
  const client = await listen(t, (_, response) => response.end("Back at the client"));
  const redirect_uri = redirect || `${client.origin}/back`;
  const body = JSON.stringify({ client_name: name, redirect_uris: [redirect_uri] });
  const { client_id } = await (await fetch(`${base}/oauth/register`, { method: "POST", body })).json();
  const request = new URLSearchParams({
    response_type: "code",
    client_id,
    redirect_uri,
    state: "the state",
    code_challenge: createHash("sha256").update(VERIFIER).digest("base64url"),
    code_challenge_method: "S256",
    ...query,
  });
  const page = await open(t, base, `oauth/authorize?${request}`, client.origin);

  /** Waits until the browser is back at the client, and returns what the client was told. */
  async function answer() {
    await page.waitForURL(`${redirect_uri}?*`);
    const { state, iss, ...rest } = Object.fromEntries(new URL(page.url()).searchParams);
    assert.deepEqual([state, iss], ["the state", base]);
    return rest;
  }

  async function assertSignedIn() {
    const { code = "" } = await answer();
    const body = new URLSearchParams({ grant_type: "authorization_code", code, client_id, code_verifier: VERIFIER });
    assert.equal((await fetch(`${base}/oauth/token`, { method: "POST", body })).status, 200);
  }
  return { page, answer, assertSignedIn };
}

const field = (page: Page) => page.getByLabel("Your token");
const hasFocus = (page: Page) => field(page).and(page.locator(":focus")).waitFor();

async function submit(page: Page, token: string) {
  await field(page).fill(token);
  await button(page, "Sign in").click();
}

async function assertFits(page: Page, picture: string) {
  for (const [width, colorScheme] of [
    [1000, "light"],
    [1000, "dark"],
    [320, "light"],
  ] as const) {
    await page.setViewportSize({ width, height: 568 });
    await page.emulateMedia({ colorScheme });
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${picture}-${width}-${colorScheme}.png`), fullPage: true });
    // The heading hides what overflows it, so it is measured too.
    const overflows = await page
      .locator("html, h1")
      .evaluateAll((all) => all.map((it) => it.scrollWidth - it.clientWidth));
    assert.deepEqual(overflows, [0, 0], `${picture} at ${width} px`);
  }
}

test("the keyboard alone signs in, and reaches Cancel", async (t) => {
  const { page, assertSignedIn } = await visit(t);
  const { tabTo, press } = keyboard(page);
  await hasFocus(page);
  await page.keyboard.type(TOKEN);
  await tabTo(page.getByRole("link", { name: "Cancel" }));
  await press(button(page, "Sign in"), "Shift+Tab");
  await assertSignedIn();
});

test("a wrong token shows the error and is not shown back, and a second try works", async (t) => {
  const { page, assertSignedIn } = await visit(t);
  assert.equal(await page.getByRole("alert").count(), 0);
  await submit(page, "not-the-token");
  await sees(page.getByRole("alert"), "That token cannot sign in");
  assert(!`${page.url()}${await page.content()}`.includes("not-the-token"));
  await assertFits(page, "sign-in-wrong-token");
  await hasFocus(page);
  await page.keyboard.type(TOKEN);
  await page.keyboard.press("Enter");
  await assertSignedIn();
});

test("Cancel tells the client access_denied, and gives it no code", async (t) => {
  const { page, answer } = await visit(t);
  await follow(page, "Cancel");
  assert.deepEqual(await answer(), { error: "access_denied", error_description: "the sign-in was cancelled" });
});

test("it fits a phone, with a very long name and host too", async (t) => {
  const usual = await visit(t, { redirect: "https://client.test/back" });
  await sees(usual.page, "Signing in gives that access to client.test.");
  await sees(usual.page, "Whoever runs the server can print it with mcp-events token.");
  await assertFits(usual.page, "sign-in");

  const host = `${"w".repeat(60)}.${"w".repeat(60)}.test`;
  const { page } = await visit(t, { name: "W".repeat(500), redirect: `https://${host}/back` });
  await sees(page, /^W{80} wants to connect$/);
  await sees(page, host);
  await assertFits(page, "sign-in-long");
});

test("a bad request gets a page that fits a phone, and leads back to the client", async (t) => {
  const { page, answer } = await visit(t, { query: { code_challenge_method: "plain" } });
  await sees(page, "This sign-in cannot go on");
  await sees(page, "The app's request was refused: code_challenge_method must be S256");
  await assertFits(page, "sign-in-refused");
  await page.getByRole("link", { name: "Go back to" }).click();
  assert.equal((await answer()).error, "invalid_request");
});

test("a name with markup stays text, within its quotation marks", async (t) => {
  const name = `</bdi></q><img src=x onerror="alert(1)"><a href='/'>&amp;</a>`;
  const { page } = await visit(t, { name });
  assert.equal(await page.getByRole("heading").innerText(), `${name} wants to connect`);
  assert.equal(await page.locator("h1 q").innerText(), name);
  assert.equal(await page.locator("img, h1 a").count(), 0);
});

test("another site cannot frame it", async (t) => {
  const { page } = await visit(t);
  await field(page).waitFor();
  const other = await listen(t, (_, response) =>
    response.setHeader("content-type", "text/html").end(`<iframe src="${page.url()}"></iframe>`),
  );
  const framing = await page.context().newPage();
  const refusal = framing.waitForEvent("console", (line) => line.text().includes("frame-ancestors"));
  await framing.goto(other.origin);
  await refusal;
  assert.equal(await framing.frameLocator("iframe").getByLabel("Your token").count(), 0);
});

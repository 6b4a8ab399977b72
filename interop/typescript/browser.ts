// What the dashboard's suites share: headless Chromium. CHROMIUM names the browser, if it is not on PATH.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, type TestContext } from "node:test";
import { chromium, type Locator, type Page } from "playwright-core";
import { ADMIN_TOKEN, PATIENCE_MS } from "./harness.ts";

/** Not the server's, and with no summer time. */
export const ZONE = "Asia/Tokyo";

const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
const executablePath = process.env.CHROMIUM ?? onPath.find((file) => existsSync(file));
assert(executablePath, "install chromium, or name it in CHROMIUM");
const quiet = ["gpu", "quic", "background-networking", "component-update", "sync"].map((name) => `--disable-${name}`);
const browser = await chromium.launch({ executablePath, args: ["--no-first-run", ...quiet] });
after(() => browser.close());

/** Opens a tab. The test fails if it throws, breaks the content security policy, or asks for anything outside `base`. */
export async function open(t: TestContext, base: string, fragment = `#token=${ADMIN_TOKEN}`) {
  const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"], timezoneId: ZONE });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("request", (request) => request.url().startsWith(`${base}/`) || faults.push(request.url()));
  page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${base}/${fragment}`);
  return page;
}

export const sees = (within: Page | Locator, text: string | RegExp) => within.getByText(text).first().waitFor();
export const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).first();
export const follow = (page: Page, name: string) => page.getByRole("link", { name, exact: true }).first().click();
export const rows = (page: Page) => page.locator("tbody");
export const focus = (page: Page) => page.evaluate(() => document.activeElement?.textContent);

export function keyboard(page: Page) {
  async function tabTo(target: Locator, key = "Tab") {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
      assert(presses < 40, `${key} does not reach ${target}`);
      await page.keyboard.press(key);
    }
    assert.notEqual(await target.evaluate((element) => getComputedStyle(element).outlineStyle), "none");
  }
  async function press(target: Locator, key?: string) {
    await tabTo(target, key);
    await page.keyboard.press("Enter");
  }
  const tab = (name: string) => page.getByRole("navigation", { name: "Pages" }).getByText(name);

  return { tabTo, press, tab };
}

// What the suites that open our pages share: one browser, and ways to use it.

import assert from "node:assert/strict";
import { after, type TestContext } from "node:test";
import type { Locator, Page } from "playwright-core";
import { launch } from "./chromium.ts";
import { ADMIN_TOKEN, PATIENCE_MS } from "./harness.ts";

/** Not the server's, and with no summer time. */
export const ZONE = "Asia/Tokyo";

const browser = await launch();
after(() => browser.close());

/** Opens a tab. The test fails if it throws, breaks the content security policy, or asks beyond `base` and `other`. */
export async function open(t: TestContext, base: string, fragment = `#token=${ADMIN_TOKEN}`, other = base) {
  const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"], timezoneId: ZONE });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(String(error)));
  const isAllowed = (url: string) => [base, other].some((start) => url.startsWith(`${start}/`));
  page.on("request", (request) => isAllowed(request.url()) || faults.push(request.url()));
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

// A person who opens the URL that is this program's argument, and signs in with TOKEN. It prints the page's text.
//
// The browser finds SERVER_NAME on loopback, and no other name at all. It accepts a chain that has the key of the
// certificate in the file PINNED.

import { createHash, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { launch } from "./chromium.ts";

const { TOKEN = "", SERVER_NAME, PINNED = "" } = process.env;
const key = new X509Certificate(readFileSync(PINNED)).publicKey.export({ type: "spki", format: "der" });
const browser = await launch(
  `--ignore-certificate-errors-spki-list=${createHash("sha256").update(key).digest("base64")}`,
  `--host-resolver-rules=MAP ${SERVER_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
  "--no-proxy-server",
);
try {
  const page = await browser.newPage();
  await page.goto(process.argv[2] ?? "");
  console.log((await page.getByRole("main").innerText()).replace(/\s+/g, " "));
  await page.getByLabel("Your token").fill(TOKEN);
  await page.getByRole("button", { name: "Sign in" }).click();
  await page.waitForURL((url) => url.searchParams.has("code"));
} finally {
  await browser.close();
}

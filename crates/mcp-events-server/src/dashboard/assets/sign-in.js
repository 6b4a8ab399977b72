// The sign-in page.

import { get, token } from "./api.js";
import { html, setText } from "./dom.js";
import { message } from "./format.js";
import { code, field } from "./widgets.js";

/** @param {string} reason Why the last token was dropped, if it was. @param {() => void} onSignedIn */
export function signIn(reason, onSignedIn) {
  const input = html("input", {
    name: "token",
    type: "password",
    autocomplete: "off",
    required: true,
    autofocus: true,
  });
  const error = html("p", { class: "error", role: "alert" }, reason);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    setText(error, "");
    token.set(input.value.trim());
    try {
      await get("v1/token");
      onSignedIn();
    } catch (failure) {
      token.forget();
      setText(error, message(failure));
      input.select();
    }
  }

  return [
    html(
      "form",
      { class: "card stack sign-in", onsubmit },
      html("h1", {}, "Sign in"),
      html("p", {}, "The token is ", code("admin.token"), " or ", code("admin.read_token"), " in the server's config."),
      field("Admin token", input, "It is kept for this tab only."),
      error,
      html("button", { class: "primary" }, "Sign in"),
    ),
  ];
}

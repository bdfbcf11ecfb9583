// The form that asks for the server's token.
import { getToken, setToken } from "./api.js";
import { createErrorMessage } from "./async_region.js";
import { createElement, createField, createNote } from "./dom.js";

/** `onToken` is called after a token was entered. A token that is set already has just been refused. */
export function createTokenView(onToken) {
  const input = createElement("input", { type: "password", required: true, autocomplete: "off" });

  function onsubmit(event) {
    event.preventDefault();
    setToken(input.value);
    onToken();
  }

  return createElement(
    "form",
    { class: "card narrow", onsubmit },
    createElement("h1", {}, "This server needs a token"),
    createNote("It is the value of GRAPHSAGE_TOKEN. This tab keeps it until it is closed."),
    createField("Token", input),
    getToken() && createErrorMessage("That token is wrong."),
    createElement("div", { class: "actions" }, createElement("button", { class: "primary" }, "Continue")),
  );
}

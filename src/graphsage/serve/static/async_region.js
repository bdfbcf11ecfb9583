// Parts of the page whose content is loaded. Each load has its own element, so a late reply cannot replace a newer one.
import { createButton, createElement } from "./dom.js";

export const createErrorMessage = (text) => createElement("p", { class: "error", role: "alert" }, text);

/** Return an element that shows a loading state, and then the result of `loadContent`, or its error and a retry. */
export function createAsyncRegion(loadContent) {
  const region = createElement("div");

  async function load() {
    region.setAttribute("aria-busy", "true");
    region.replaceChildren(createElement("p", { class: "loading", role: "status" }, "Loading…"));
    try {
      region.replaceChildren(createElement("div", {}, await loadContent()));
    } catch (error) {
      region.replaceChildren(createErrorMessage(error.message), createButton("Try again", load));
    }
    region.removeAttribute("aria-busy");
  }

  load();
  return region;
}

export function createCard(title, ...content) {
  return createElement("section", { class: "card", "aria-label": title }, createElement("h2", {}, title), content);
}

export const createAsyncCard = (title, loadContent) => createCard(title, createAsyncRegion(loadContent));

export function createColumns(leftCards, rightCards) {
  const columns = [leftCards, rightCards].map((cards) => createElement("div", {}, cards));
  return createElement("div", { class: "columns" }, columns);
}

// A list that is loaded one page at a time, and always states how much of it is shown.
import { createErrorMessage } from "./async_region.js";
import { createButton, createElement } from "./dom.js";

/**
 * Load the first page, and return the list.
 * `fetchPage` takes an offset and returns `{results, total}`. `createItem` returns the content of a result's <li>.
 * `onPage` is called with the results of each page.
 */
export async function loadPagedList({ fetchPage, createItem, pluralNoun, onPage = () => {} }) {
  const list = createElement("ul", { class: "node-list" });
  const count = createElement("span", { class: "muted count", role: "status" });
  const errorMessage = createErrorMessage("");
  const moreButton = createButton("Show more", showMore);
  let isLoading = false;

  async function appendPage() {
    const { results, total } = await fetchPage(list.children.length);
    list.append(...results.map((result) => createElement("li", {}, createItem(result))));
    const shownCount = list.children.length;
    count.textContent = `${shownCount.toLocaleString("en")} of ${total.toLocaleString("en")} ${pluralNoun}`;
    moreButton.hidden = shownCount >= total;
    onPage(results);
  }

  async function showMore() {
    if (isLoading) return;
    isLoading = true;
    const firstNewIndex = list.children.length;
    errorMessage.textContent = "";
    moreButton.textContent = "Loading…";
    try {
      await appendPage();
      list.children[firstNewIndex]?.querySelector("a").focus();
    } catch (error) {
      errorMessage.textContent = error.message;
    }
    moreButton.textContent = "Show more";
    isLoading = false;
  }

  await appendPage();
  return createElement("div", {}, createElement("div", { class: "actions" }, count, moreButton), errorMessage, list);
}

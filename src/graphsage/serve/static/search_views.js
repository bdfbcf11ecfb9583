// The search box, its results, and the start view, which lists all nodes beside the model's description.
import { callRoute } from "./api.js";
import { createAsyncCard, createCard, createColumns } from "./async_region.js";
import { createElement, createNote } from "./dom.js";
import { buildNodeHash, createNodeLink } from "./nodes.js";
import { loadPagedList } from "./paged_list.js";
import { NodePicker } from "./picker.js";
import { buildHash, navigateTo } from "./router.js";
import { getEntityName, schema } from "./schema.js";

const RESULT_PAGE_SIZE = 50;
const START_PAGE_SIZE = 15;

function loadMatches(body, pluralNoun) {
  const fetchPage = (offset) => callRoute("search", { ...body, offset });
  return loadPagedList({ fetchPage, pluralNoun, createItem: createNodeLink });
}

export function createSearchForm() {
  const picker = new NodePicker({
    label: "Search",
    isLabelVisible: false,
    onPick(node) {
      picker.setNode(null);
      navigateTo(buildNodeHash(node));
    },
  });

  function onsubmit(event) {
    event.preventDefault();
    navigateTo(buildHash("search", { query: picker.text }));
  }

  return createElement("form", { role: "search", onsubmit }, picker.element, createElement("button", {}, "Search"));
}

export function createSearchView({ query = "" }) {
  return [
    createElement("h1", {}, `Search for “${query}”`),
    createAsyncCard("Matches", () => loadMatches({ query, top: RESULT_PAGE_SIZE }, "matches")),
  ];
}

export function createStartView() {
  const [summary, ...details] = schema.description.split("\n");
  const pluralNoun = `${getEntityName()}s`;
  const types = schema.is_graph_level ? [""] : schema.node_types.map(({ name }) => name);
  const listCards = types.map((type) => {
    const body = { query: "", type: type || undefined, top: Math.ceil(START_PAGE_SIZE / types.length) };
    return createAsyncCard(type || `All ${pluralNoun}`, () => loadMatches(body, pluralNoun));
  });
  return [
    createElement("h1", {}, summary.replace(/\.$/, "")),
    createNote(`Search for a ${getEntityName()}, or choose one below.`),
    createColumns(listCards, createCard("Model", createElement("pre", {}, details.join("\n")))),
  ];
}

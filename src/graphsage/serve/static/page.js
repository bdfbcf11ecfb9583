// The explorer's entry point: it loads the schema, and shows the view that the URL names.
import { abortPendingRequests } from "./api.js";
import { createAsyncRegion } from "./async_region.js";
import { createNewGraphView } from "./new_graph_view.js";
import { createNewNodeView } from "./new_node_view.js";
import { createPairView } from "./pair_view.js";
import { parseHash } from "./router.js";
import { getEntityName, loadSchema, schema } from "./schema.js";
import { createSearchForm, createSearchView, createStartView } from "./search_views.js";
import { createGraphView, createNodeView } from "./stored_views.js";
import { createTokenView } from "./token_view.js";

const main = document.querySelector("main");

let formView; // It is kept, so that Back returns to what was typed.
const getFormView = () => (formView ??= schema.is_graph_level ? createNewGraphView() : createNewNodeView());

const VIEWS = new Map([
  ["search", createSearchView],
  ["node", createNodeView],
  ["graph", createGraphView],
  ["pair", createPairView],
  ["new", getFormView],
]);

async function initializeHeader() {
  await loadSchema();
  document.getElementById("search").replaceChildren(createSearchForm());
  document.getElementById("new-link").textContent = `New ${getEntityName()}`;
  document.getElementById("new-link").hidden = false;
  document.getElementById("pair-link").hidden = schema.scored_relation === null;
}

function showCurrentView() {
  abortPendingRequests();
  const { view, parameters } = parseHash();
  const subject = parameters.id ?? parameters.query;
  document.title = subject ? `${subject} · graphsage` : "graphsage";
  const createView = VIEWS.get(view) ?? createStartView;
  main.replaceChildren(
    createAsyncRegion(async () => {
      if (!schema) await initializeHeader();
      return createView(parameters);
    }),
  );
}

addEventListener("hashchange", () => {
  showCurrentView();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("unauthorized", () => {
  abortPendingRequests();
  main.replaceChildren(createTokenView(showCurrentView));
  main.querySelector("input").focus();
});
showCurrentView();

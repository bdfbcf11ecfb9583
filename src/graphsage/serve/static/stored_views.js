// The views of a stored node and of a stored graph.
import { createAsyncCard, createAsyncRegion, createCard, createColumns } from "./async_region.js";
import { createElement } from "./dom.js";
import { createGraphMembers, loadNeighborhood } from "./neighborhood.js";
import { createNodeLabel, getRow } from "./nodes.js";
import { createNodeResultCards, createPredictionCards } from "./result_cards.js";
import { buildHash } from "./router.js";
import { findScoredRelation, toReference } from "./schema.js";
import { createValueTable } from "./values.js";

function createPairLink(node) {
  const relation = findScoredRelation();
  const endpoint = ["source", "target"].find((name) => relation?.[`${name}_type`] === (node.type ?? ""));
  if (!endpoint) return null;
  const href = buildHash("pair", { [endpoint]: node.id, graph: node.graph });
  return createElement("a", { href }, "Score a pair with this node");
}

export function createNodeView({ id = "", type, graph }) {
  return createAsyncRegion(async () => {
    const node = await getRow({ id, type, graph });
    const neighborhoodCard = createAsyncCard("Neighborhood", () => loadNeighborhood(node));
    const resultCards = createNodeResultCards(node, { ids: [toReference(node)] });
    return [
      createElement("h1", {}, createNodeLabel(node)),
      createPairLink(node),
      createColumns(resultCards, [createCard("Columns", createValueTable(node.values)), neighborhoodCard]),
    ];
  });
}

export function createGraphView({ id = "" }) {
  return createAsyncRegion(async () => {
    const graph = await getRow({ id });
    const rowCards = [
      createCard("Columns", createValueTable(graph.values)),
      createCard("Nodes", createGraphMembers(graph)),
    ];
    return [
      createElement("h1", {}, createNodeLabel(graph)),
      createColumns(createPredictionCards({ ids: [toReference(graph)] }), rowCards),
    ];
  });
}

// The score of a link, or the label of an edge, between two stored nodes.
import { fetchResults } from "./api.js";
import { createAsyncCard, createAsyncRegion, createCard, createColumns } from "./async_region.js";
import { createColumnFields } from "./column_fields.js";
import { createElement } from "./dom.js";
import { loadExplanation } from "./explanation.js";
import { createFieldGrid, createQueryForm } from "./forms.js";
import { parseJson } from "./json.js";
import { createNodeLink, getRow } from "./nodes.js";
import { NodePicker } from "./picker.js";
import { buildHash, navigateTo } from "./router.js";
import { buildEdgeRow, findScoredRelation, schema } from "./schema.js";
import { createPrediction, createValueTable } from "./values.js";

async function loadResult(relation, endpoints, values) {
  // /score takes an unknown id for a new node, so a typing error would otherwise get a score.
  const [source, target] = await Promise.all(endpoints.map(getRow));
  const query = { pairs: [buildEdgeRow(relation, source, target, values)] };
  const loadScore = async () => createPrediction((await fetchResults("score", query))[0], schema.label);
  const isExplainable = Object.keys(values).length === 0; // /explain takes no columns of the edge.
  const createEndpointCard = (title, node) => createCard(title, createNodeLink(node), createValueTable(node.values));
  return createColumns(
    [
      createAsyncCard("Prediction", loadScore),
      isExplainable && createAsyncCard("Why", () => loadExplanation(query, source.graph)),
    ],
    [createEndpointCard("Source", source), createEndpointCard("Target", target)],
  );
}

/** `source` and `target` are ids, and `values` is the JSON of the edge's columns. */
export function createPairView({ source, target, graph, values = "{}" }) {
  const relation = findScoredRelation();
  if (!relation) throw new Error("This model does not score pairs.");
  const endpoints = [
    { id: source, type: relation.source_type, graph },
    { id: target, type: relation.target_type, graph },
  ];
  const pickers = ["Source", "Target"].map((label, index) => new NodePicker({ label, type: endpoints[index].type }));
  pickers.forEach((picker, index) => picker.setNode(endpoints[index].id ? endpoints[index] : null));
  // The score of a link does not depend on columns, because the edge does not exist yet.
  const columnFields = createColumnFields(schema.label === null ? [] : relation.columns, parseJson(values));

  async function openPair() {
    if (pickers.some((picker) => !picker.text)) throw new Error("Choose a source and a target.");
    const nodes = await Promise.all(pickers.map((picker) => picker.resolveNode(graph)));
    const parameters = { source: nodes[0].id, target: nodes[1].id, graph: nodes[0].graph };
    if (columnFields.elements.length > 0) parameters.values = JSON.stringify(columnFields.readValues());
    navigateTo(buildHash("pair", parameters));
  }

  const content = createFieldGrid(
    pickers.map((picker) => picker.element),
    columnFields.elements,
  );
  content.classList.add("wide");
  const [form, output] = createQueryForm({ content, submitLabel: "Score", loadResult: openPair });
  if (source && target)
    output.append(createAsyncRegion(() => loadResult(relation, endpoints, columnFields.readValues())));
  return [createElement("h1", {}, "Score a pair"), form, output];
}

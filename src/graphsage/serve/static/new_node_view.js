// The form that tries a node which is not stored. Its edges are built at submission, from its id at that time.
import { createCard, createColumns } from "./async_region.js";
import { createColumnFields } from "./column_fields.js";
import { createElement, createField, createNote } from "./dom.js";
import { createChoiceFields, createQueryForm, createRowList } from "./forms.js";
import { createUnstoredNeighborhood } from "./neighborhood.js";
import { createNodeLabel, findRow } from "./nodes.js";
import { NodePicker } from "./picker.js";
import { createNodeResultCards } from "./result_cards.js";
import { buildEdgeRow, buildNodeKey, findScoredRelation, hasScopedIds, schema } from "./schema.js";

/** Return each relation and direction in which a node of `type` can have an edge. */
function listEdgeTypes(type) {
  return schema.relations.flatMap((relation) => {
    const edgeTypes = [];
    if (relation.source_type === type) edgeTypes.push({ relation, isOutgoing: true, otherType: relation.target_type });
    if (relation.target_type === type && relation.is_directed) {
      edgeTypes.push({ relation, isOutgoing: false, otherType: relation.source_type });
    }
    return edgeTypes;
  });
}

function formatEdgeType({ relation, isOutgoing, otherType }) {
  const direction = `${isOutgoing ? "to" : "from"} ${otherType || "the neighbor"}`;
  return relation.source_type ? `${relation.name.split(":")[1]}: ${direction}` : direction;
}

function createEdgeFields({ relation, isOutgoing, otherType }) {
  const picker = new NodePicker({ label: "Neighbor", type: otherType });
  const columnFields = createColumnFields(relation.columns);

  async function readEdge(node) {
    const neighbor = await picker.resolveNode(node.graph);
    const [source, target] = isOutgoing ? [node, neighbor] : [neighbor, node];
    return { neighbor, row: buildEdgeRow(relation, source, target, columnFields.readValues()) };
  }

  return { elements: [picker.element, ...columnFields.elements], isBlank: () => !picker.text, readEdge };
}

function createEdgeList(type) {
  const choices = listEdgeTypes(type);
  const createRow = () =>
    createChoiceFields({ label: "Edge", choices, formatChoice: formatEdgeType, createFields: createEdgeFields });
  const list = createRowList({ noun: "edge", createRow, initialCount: Math.min(choices.length, 1) });
  list.element.hidden = choices.length === 0;
  return list;
}

function createNodeFields(nodeType, edgeSection) {
  const idInput = createElement("input", { name: "id", value: "new", required: true, pattern: ".*\\S.*" });
  const graphInput = schema.graph_column && createElement("input", { required: true });
  const columnFields = createColumnFields(nodeType.columns);
  const edgeList = createEdgeList(nodeType.name);
  edgeSection.replaceChildren(edgeList.element);
  const elements = [createField(nodeType.id_column, idInput), ...columnFields.elements];
  if (graphInput) elements.push(createField(schema.graph_column, graphInput));
  return {
    elements,
    readNode: () => ({ id: idInput.value.trim(), type: nodeType.name || undefined, graph: graphInput?.value.trim() }),
    readValues: columnFields.readValues,
    listEdgeFields: () => [...edgeList.rows].map((row) => row.getFields()).filter((fields) => !fields.isBlank()),
  };
}

async function loadResult(fields) {
  const node = fields.readNode();
  const reference = hasScopedIds() ? node : { ...node, graph: undefined };
  // The server would apply the row to a stored node with this id, and that node's edges would count too.
  if (await findRow(reference)) throw new Error(`A node with the id ${node.id} exists already. Choose another id.`);
  const edges = await Promise.all(fields.listEdgeFields().map((edgeFields) => edgeFields.readEdge(reference)));
  const query = { nodes: [{ ...fields.readValues(), ...buildNodeKey(node) }], edges: edges.map(({ row }) => row) };
  const neighborhood = createUnstoredNeighborhood(
    node,
    edges.map(({ neighbor }) => neighbor),
  );
  const resultCards = createNodeResultCards(reference, query);
  return [
    createElement("h2", { class: "result-title" }, "Results for ", createNodeLabel(node)),
    createColumns(resultCards, createCard("Neighborhood", neighborhood)),
  ];
}

export function createNewNodeView() {
  const mainType = schema.labeled_type ?? findScoredRelation()?.source_type;
  const edgeSection = createElement("div");
  const nodeSection = createChoiceFields({
    label: "Node type",
    choices: schema.node_types.toSorted((first, second) => (second.name === mainType) - (first.name === mainType)),
    formatChoice: ({ name }) => name,
    createFields: (nodeType) => createNodeFields(nodeType, edgeSection),
  });
  const content = [
    createElement("h2", {}, "Columns"),
    nodeSection.element,
    createElement("h2", {}, "Edges"),
    edgeSection,
  ];
  return [
    createElement("h1", {}, "Try a new node"),
    createNote("Nothing is stored. A blank column counts as missing."),
    createQueryForm({ content, submitLabel: "Try it", loadResult: () => loadResult(nodeSection.getFields()) }),
  ];
}

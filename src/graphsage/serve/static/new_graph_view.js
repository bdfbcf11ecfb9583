// The form that tries a graph which is not stored, for a model of whole graphs.
import { createCard, createColumns } from "./async_region.js";
import { createColumnFields } from "./column_fields.js";
import { createElement, createField, createNote } from "./dom.js";
import { createChoiceFields, createQueryForm, createRowList } from "./forms.js";
import { createGraphMembers } from "./neighborhood.js";
import { createPredictionCards } from "./result_cards.js";
import { buildEdgeRow, buildNodeKey, schema } from "./schema.js";

// The ids of the graph and its nodes must differ from the stored ones, which the user never has to know.
const GRAPH_ID = "new graph";
const NODE_ID_PREFIX = "new node ";

function createNodeRow(number) {
  const row = createChoiceFields({
    label: "Node type",
    choices: schema.node_types,
    formatChoice: ({ name }) => name,
    createFields: ({ name, columns }) => ({ ...createColumnFields(columns), type: name }),
  });
  row.element.prepend(createField("Number", createElement("input", { value: number, readonly: true })));
  return { ...row, number };
}

function createEdgeFields(relation) {
  const inputs = [1, 2].map((value) => createElement("input", { type: "number", min: 1, required: true, value }));
  const columnFields = createColumnFields(relation.columns);
  const elements = [createField("From node", inputs[0]), createField("To node", inputs[1]), ...columnFields.elements];
  return { ...columnFields, elements, relation, readEndpoints: () => inputs.map((input) => input.valueAsNumber) };
}

function createEdgeRow() {
  const formatChoice = ({ name }) => name;
  return createChoiceFields({
    label: "Relation",
    choices: schema.relations,
    formatChoice,
    createFields: createEdgeFields,
  });
}

function createResult(nodeRows, edgeRows) {
  if (nodeRows.length === 0) throw new Error("Add at least one node.");
  const nodes = nodeRows.map((row) => ({
    id: NODE_ID_PREFIX + row.number,
    type: row.getFields().type,
    graph: GRAPH_ID,
  }));

  function findPosition(number, type) {
    const position = nodeRows.findIndex((row) => row.number === number && row.getFields().type === type);
    if (position < 0) throw new Error(`No such ${type || "node"}: ${number}`);
    return position;
  }

  const query = {
    nodes: nodeRows.map((row, index) => ({ ...row.getFields().readValues(), ...buildNodeKey(nodes[index]) })),
    edges: [],
  };
  const edges = [];
  for (const { relation, readEndpoints, readValues } of edgeRows.map((row) => row.getFields())) {
    const [sourceNumber, targetNumber] = readEndpoints();
    const source = findPosition(sourceNumber, relation.source_type);
    const target = findPosition(targetNumber, relation.target_type);
    edges.push([source, target]);
    query.edges.push(buildEdgeRow(relation, nodes[source], nodes[target], readValues()));
  }
  const members = createGraphMembers({ nodes, edges, node_count: nodes.length });
  return createColumns(createPredictionCards(query), createCard("Nodes", members));
}

export function createNewGraphView() {
  let nodeCount = 0;
  const nodeList = createRowList({ noun: "node", createRow: () => createNodeRow(++nodeCount), initialCount: 2 });
  const edgeList = createRowList({ noun: "edge", createRow: createEdgeRow, initialCount: 1 });
  const content = [
    createElement("h2", {}, "Nodes"),
    nodeList.element,
    createElement("h2", {}, "Edges"),
    edgeList.element,
  ];
  const loadResult = () => createResult([...nodeList.rows], [...edgeList.rows]);
  return [
    createElement("h1", {}, "Try a new graph"),
    createNote("Nothing is stored. A blank column counts as missing."),
    createQueryForm({ content, submitLabel: "Try it", loadResult }),
  ];
}

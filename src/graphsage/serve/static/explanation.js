// The table of the causes of a result, with the largest first.
import { fetchResults } from "./api.js";
import { createBar, createButton, createChip, createElement, createNote, createTable } from "./dom.js";
import { addTitles, createNodeLabel, createNodeLink } from "./nodes.js";
import { schema } from "./schema.js";

const REQUESTED_COUNT = 10; // Of neighbors, and of columns.
const INITIAL_ROW_COUNT = 8;
const EFFECT_DIGITS = 3;

function describeNeighbor(node) {
  if (schema.is_graph_level) return { label: createNodeLabel(node), origin: "node", effect: node.effect };
  const origin = node.hops === 1 ? "neighbor, 1 hop" : `node, ${node.hops} hops`;
  return { label: createNodeLink(node), origin, effect: node.effect };
}

function describeColumn({ column, effect, own, neighbours }) {
  if (schema.is_graph_level) return [{ label: column, origin: "column", effect }];
  return [
    { label: column, origin: "own column", effect: own },
    { label: column, origin: "neighbors’ column", effect: neighbours },
  ];
}

function createCauseRow({ label, origin, effect }, largestEffect) {
  const signedEffect = (effect > 0 ? "+" : "") + effect.toFixed(EFFECT_DIGITS);
  return createElement(
    "tr",
    {},
    createElement("td", {}, label),
    createElement("td", { class: "origin" }, createChip(origin)),
    createElement("td", { class: "number effect" }, signedEffect, createBar(effect / largestEffect)),
  );
}

/** `query` is a body for /explain about one result. `graph` is that of its nodes, if their ids are scoped by it. */
export async function loadExplanation(query, graph) {
  const [explanation] = await fetchResults("explain", { ...query, top: REQUESTED_COUNT });
  const neighbors = await addTitles(explanation.neighbours.map((node) => ({ ...node, graph })));
  const causes = [...neighbors.map(describeNeighbor), ...explanation.columns.flatMap(describeColumn)]
    .filter(({ effect }) => effect !== 0)
    .sort((first, second) => Math.abs(second.effect) - Math.abs(first.effect));
  if (causes.length === 0) return createNote("No single column or neighbor changes the result.");

  const rows = causes.map((cause) => createCauseRow(cause, Math.abs(causes[0].effect)));
  const table = createTable(["Cause", "Origin", "Effect"], rows.slice(0, INITIAL_ROW_COUNT), { isLastNumeric: true });
  const moreButton = createButton(`Show all ${rows.length}`, () => {
    table.tBodies[0].replaceChildren(...rows);
    moreButton.remove();
  });
  return [
    createNote(`The effect is how far ${explanation.measure} without the cause.`),
    explanation.sampled && createNote("It was measured on a sample of the neighborhood."),
    table,
    rows.length > INITIAL_ROW_COUNT && moreButton,
  ];
}

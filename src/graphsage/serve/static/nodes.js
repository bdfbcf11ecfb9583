// Looking up and displaying a node: an object with an `id`, and optionally a `type`, a `title` and a `graph`.
import { fetchResults, UNPROCESSABLE } from "./api.js";
import { createChip, createElement } from "./dom.js";
import { buildHash } from "./router.js";
import { getEntityName, schema, toReference } from "./schema.js";

/** Return text that is equal for two objects if they are the same node. */
export const getNodeKey = ({ id, type, graph }) => JSON.stringify([String(id), type ?? "", graph ?? ""]);

export const buildNodeHash = ({ id, type, graph }) => buildHash(getEntityName(), { id, type, graph });

/** Return the stored row of `node`, or null if there is no such node. */
export async function findRow(node) {
  try {
    return (await fetchResults("rows", { ids: [toReference(node)] }))[0];
  } catch (error) {
    if (error.status === UNPROCESSABLE) return null;
    throw error;
  }
}

export async function getRow(node) {
  const row = await findRow(node);
  if (!row) throw new Error(`No such ${getEntityName()}: ${node.id}`);
  return row;
}

/** Return copies of the stored `nodes` with their titles. */
export async function addTitles(nodes) {
  if (schema.is_graph_level || nodes.length === 0) return nodes;
  const rows = await fetchResults("rows", { ids: nodes.map(toReference) });
  return nodes.map((node, index) => ({ ...node, title: rows[index].title }));
}

/** Return the title and the complete id of `node`, as inline elements. */
export function createNodeLabel({ id, type, title, graph }) {
  const name = title
    ? [createElement("bdi", {}, title), " ", createElement("span", { class: "id" }, String(id))]
    : createElement("bdi", {}, String(id));
  return [name, [type, graph].filter(Boolean).map((text) => [" ", createChip(text)])];
}

export const createNodeLink = (node) => createElement("a", { href: buildNodeHash(node) }, createNodeLabel(node));

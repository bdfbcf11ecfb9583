// The reply of /schema, and the request rows that follow from it.
import { callRoute } from "./api.js";

export let schema;

export async function loadSchema() {
  schema = await callRoute("schema");
}

export const findNodeType = (name) => schema.node_types.find((nodeType) => nodeType.name === (name ?? ""));

export const findScoredRelation = () => schema.relations.find(({ name }) => name === schema.scored_relation);

/** Return what the model answers for: "graph" or "node". */
export const getEntityName = () => (schema.is_graph_level ? "graph" : "node");

/** Return whether a node's id is unique only within its graph. */
export const hasScopedIds = () => schema.relations.every((relation) => relation.has_graph_column);

/** Return the columns that identify `node`, which has an `id`, and may have a `type` and a `graph`. */
export function buildNodeKey({ id, type, graph }) {
  const key = { [findNodeType(type)?.id_column ?? "id"]: String(id) };
  if (type) key.node_type = type;
  if (graph != null) key[schema.graph_column] = graph;
  return key;
}

/** Return `node` as an item of a request's `ids`. */
export const toReference = (node) => (node.type || node.graph != null ? buildNodeKey(node) : String(node.id));

export function buildEdgeRow(relation, source, target, values) {
  const row = { ...values, [relation.source_column]: String(source.id), [relation.target_column]: String(target.id) };
  if (relation.source_type) row.relation = relation.name;
  if (relation.has_graph_column) {
    if (source.graph !== target.graph) throw new Error(`${source.id} and ${target.id} are in different graphs.`);
    row[schema.graph_column] = source.graph;
  }
  return row;
}

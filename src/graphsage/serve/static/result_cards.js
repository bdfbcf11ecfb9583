// The cards with the model's results for one node or graph. `query` is a request body: `ids`, or `nodes` and `edges`.
import { fetchResults } from "./api.js";
import { createAsyncCard } from "./async_region.js";
import { createElement, createNote, createTable } from "./dom.js";
import { loadExplanation } from "./explanation.js";
import { addTitles, createNodeLink } from "./nodes.js";
import { buildHash } from "./router.js";
import { findScoredRelation, hasScopedIds, schema } from "./schema.js";
import { createPrediction } from "./values.js";

const RANKING_LENGTH = 8;
const SCORE_DIGITS = 3;

/** `buildPairHash` returns the address of the explanation of a target, if there is one. */
async function loadRanking(route, query, buildPairHash) {
  const results = await fetchResults(route, { ...query, top: RANKING_LENGTH });
  if (results.length === 0) return createNote("There are none.");
  const targets = await addTitles(results.map(({ target, target_type: type }) => ({ id: target, type })));
  const rows = targets.map((target, index) => {
    const pairLink = buildPairHash && [" ", createElement("a", { href: buildPairHash(target), class: "chip" }, "why?")];
    return createElement(
      "tr",
      {},
      createElement("td", {}, createNodeLink(target), pairLink),
      createElement("td", { class: "number" }, results[index].score.toFixed(SCORE_DIGITS)),
    );
  });
  return createTable(["Node", route === "similar" ? "Cosine" : "Score"], rows, { isLastNumeric: true });
}

export function createPredictionCards(query, graph) {
  const loadPrediction = async () => createPrediction((await fetchResults("predict", query))[0], schema.label);
  return [createAsyncCard("Prediction", loadPrediction), createAsyncCard("Why", () => loadExplanation(query, graph))];
}

/** Return the cards that the model supports for `node`. */
export function createNodeResultCards(node, query) {
  const type = node.type ?? "";
  const canRank = !hasScopedIds(); // A ranking does not name the graph of each target.
  const buildPairHash = query.ids && ((target) => buildHash("pair", { source: node.id, target: target.id }));
  const cards = [];
  if (schema.labeled_type === type) cards.push(...createPredictionCards(query, node.graph));
  if (canRank && schema.recommends && findScoredRelation().source_type === type) {
    cards.push(createAsyncCard("Recommendations", () => loadRanking("recommend", query, buildPairHash)));
  }
  if (canRank) cards.push(createAsyncCard("Similar nodes", () => loadRanking("similar", query)));
  if (schema.recommends) cards.push(createAsyncCard("Why this embedding", () => loadExplanation(query, node.graph)));
  return cards;
}

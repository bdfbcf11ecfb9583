// A node's neighbors as a drawing and a list. Each neighbor in the list can be expanded to its own neighbors.
import { callRoute } from "./api.js";
import { createAsyncRegion } from "./async_region.js";
import { createElement, createNote } from "./dom.js";
import { drawGraph } from "./drawing.js";
import { buildNodeHash, createNodeLabel, createNodeLink, getNodeKey } from "./nodes.js";
import { loadPagedList } from "./paged_list.js";
import { toReference } from "./schema.js";

const PAGE_SIZE = 50;
const MAX_DRAWN_NODES = 300;
const ARROWS = { out: "→", in: "←", both: "↔" };

/** A node in the list. `children` are the branches of its loaded neighbors. */
const createBranch = (node) => ({ node, children: [], isExpanded: false });

/** Return the distinct nodes of the expanded branches, with `root` first, and their edges as index pairs. */
function collectGraph(root) {
  const nodes = [root.node];
  const indices = new Map([[getNodeKey(root.node), 0]]);
  const edges = [];
  const queue = [root];
  for (const parent of queue) {
    for (const child of parent.children) {
      const key = getNodeKey(child.node);
      if (!indices.has(key)) indices.set(key, nodes.push(child.node) - 1);
      edges.push([indices.get(getNodeKey(parent.node)), indices.get(key)]);
      if (child.isExpanded) queue.push(child);
    }
  }
  return { nodes, edges };
}

function describeEdges({ edges = [] }) {
  const descriptions = edges.map(({ direction, relation }) => `${ARROWS[direction]} ${relation?.split(":")[1] ?? ""}`);
  return createElement("span", { class: "muted" }, ` ${descriptions.join(", ")}`);
}

function createExpandableItem(branch, redraw) {
  const sublist = createElement("div", { class: "sublist", hidden: true });
  const toggle = createElement("button", { type: "button", class: "toggle", "aria-expanded": "false" }, "+");
  toggle.setAttribute("aria-label", `Neighbors of ${branch.node.id}`);
  toggle.onclick = () => {
    branch.isExpanded = !branch.isExpanded;
    toggle.textContent = branch.isExpanded ? "−" : "+";
    toggle.setAttribute("aria-expanded", String(branch.isExpanded));
    sublist.hidden = !branch.isExpanded;
    if (!sublist.hasChildNodes()) sublist.append(createAsyncRegion(() => loadNeighborList(branch, redraw)));
    redraw();
  };
  return [toggle, createNodeLink(branch.node), describeEdges(branch.node), sublist];
}

function loadNeighborList(parent, redraw) {
  return loadPagedList({
    pluralNoun: "neighbors",
    fetchPage: (offset) => callRoute("neighbours", { ids: [toReference(parent.node)], top: PAGE_SIZE, offset }),
    createItem(node) {
      const branch = createBranch(node);
      parent.children.push(branch);
      return createExpandableItem(branch, redraw);
    },
    onPage: redraw,
  });
}

export async function loadNeighborhood(node) {
  const root = createBranch(node);
  const figure = createElement("div");

  function redraw() {
    const { nodes, edges } = collectGraph(root);
    const drawnEdges = edges.filter((edge) => Math.max(...edge) < MAX_DRAWN_NODES);
    figure.replaceChildren(drawGraph(nodes.slice(0, MAX_DRAWN_NODES), drawnEdges, buildNodeHash));
    if (nodes.length > MAX_DRAWN_NODES) figure.append(createNote(`${MAX_DRAWN_NODES} of ${nodes.length} are drawn.`));
  }

  const list = await loadNeighborList(root, redraw);
  list.querySelector("ul").classList.add("neighbors");
  return root.children.length > 0 ? [figure, list] : createNote("It has no neighbors.");
}

/** Return the drawing and the list of a node that is not stored, whose `neighbors` are. */
export function createUnstoredNeighborhood(node, neighbors) {
  if (neighbors.length === 0) return createNote("It has no neighbors.");
  const distinctNeighbors = [...new Map(neighbors.map((neighbor) => [getNodeKey(neighbor), neighbor])).values()];
  const edges = distinctNeighbors.map((_, index) => [0, index + 1]);
  const items = distinctNeighbors.map((neighbor) => createElement("li", {}, createNodeLink(neighbor)));
  return [
    drawGraph([node, ...distinctNeighbors], edges, (drawn) => (drawn === node ? null : buildNodeHash(drawn))),
    createElement("ul", { class: "node-list" }, items),
  ];
}

/** Return the drawing and the list of the first `nodes` of a graph that has `node_count`. */
export function createGraphMembers({ nodes, edges, node_count: nodeCount }) {
  const items = nodes.map(({ id, type, title }) => createElement("li", {}, createNodeLabel({ id, type, title })));
  return [
    nodes.length > 0 && drawGraph(nodes, edges),
    createNote(`${nodes.length} of ${nodeCount.toLocaleString("en")} nodes`),
    createElement("ul", { class: "node-list neighbors" }, items),
  ];
}

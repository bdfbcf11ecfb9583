// Positions for a graph: a breadth-first tree from node 0, with each depth on a ring and the leaves evenly spaced.
const START_ANGLE = -Math.PI / 2;

/** Return each node's children and depth. Another connected component hangs off node 0, without an edge. */
function buildSpanningTree(nodeCount, edges) {
  const adjacency = Array.from({ length: nodeCount }, () => []);
  for (const [source, target] of edges) {
    adjacency[source].push(target);
    adjacency[target].push(source);
  }
  const tree = new Array(nodeCount);
  for (let root = 0; root < nodeCount; root++) {
    if (tree[root]) continue;
    tree[root] = { depth: root === 0 ? 0 : 1, children: [] };
    if (root > 0) tree[0].children.push(root);
    const queue = [root];
    for (const parent of queue) {
      for (const child of adjacency[parent]) {
        if (tree[child]) continue;
        tree[child] = { depth: tree[parent].depth + 1, children: [] };
        tree[parent].children.push(child);
        queue.push(child);
      }
    }
  }
  return tree;
}

/** Return `{depth, isLeaf, angle, radius}` for each node. `edges` are index pairs, and `radius` is at most 1. */
export function computeRadialLayout(nodeCount, edges) {
  const tree = buildSpanningTree(nodeCount, edges);
  const leafCount = tree.filter(({ children }) => children.length === 0).length;
  const maxDepth = Math.max(1, ...tree.map(({ depth }) => depth));
  const layout = new Array(nodeCount);
  let placedLeafCount = 0;

  function placeSubtree(index) {
    const { depth, children } = tree[index];
    const isLeaf = children.length === 0;
    const firstLeaf = placedLeafCount;
    if (isLeaf) placedLeafCount += 1;
    children.forEach(placeSubtree);
    const angle = START_ANGLE + (Math.PI * (firstLeaf + placedLeafCount)) / leafCount;
    layout[index] = { depth, isLeaf, angle, radius: depth / maxDepth };
  }

  placeSubtree(0);
  return layout;
}

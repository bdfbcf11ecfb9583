// The SVG drawing of a small graph. Lengths are in SVG units.
import { createSvgElement } from "./dom.js";
import { computeRadialLayout } from "./radial_layout.js";

const OUTER_RADIUS = 130;
const LABEL_MARGIN = 150;
const NODE_MARGIN = 14;
const LABEL_OFFSET = 11;
const NODE_RADII = [10, 7, 5]; // By depth. The last one applies to all deeper nodes.
const MAX_LABEL_LENGTH = 21; // In characters. A 64-bit integer fits.
const MAX_LABELED_NODES = 64;
const MAX_HORIZONTAL_LABELS = 14; // More labels than this would overlap unless they point outward.
const NARROW_SCREEN = matchMedia("(max-width: 32rem)");

function elideMiddle(text) {
  const characters = [...text];
  const sideLength = Math.floor(MAX_LABEL_LENGTH / 2);
  if (characters.length <= MAX_LABEL_LENGTH) return text;
  return [...characters.slice(0, sideLength), "…", ...characters.slice(-sideLength)].join("");
}

/** Return a distinct label for each node: its title, else its id, else that with a number. */
function chooseLabels(nodes) {
  const isUnique = (labels, index) => labels.indexOf(labels[index]) === labels.lastIndexOf(labels[index]);
  const titles = nodes.map(({ id, title }) => elideMiddle(title ?? String(id)));
  const labels = nodes.map(({ id, type }, index) =>
    isUnique(titles, index) ? titles[index] : elideMiddle(type ? `${type} ${id}` : String(id)),
  );
  return labels.map((label, index) => (isUnique(labels, index) ? label : `${label} (${index + 1})`));
}

function createLabel(text, { depth, angle }, isRadial) {
  if (depth === 0) return createSvgElement("text", { y: 2 * LABEL_OFFSET, "text-anchor": "middle" }, text);
  const side = Math.cos(angle) < 0 ? -1 : 1;
  const degrees = (angle * 180) / Math.PI + (side < 0 ? 180 : 0);
  const position = isRadial
    ? { x: side * LABEL_OFFSET, transform: `rotate(${degrees})` }
    : { x: side * LABEL_OFFSET, y: LABEL_OFFSET * Math.sin(angle) };
  return createSvgElement("text", { ...position, "text-anchor": side < 0 ? "end" : "start" }, text);
}

/** Draw `nodes` around the first one. `edges` are index pairs. `buildHref` returns a node's link, if it has one. */
export function drawGraph(nodes, edges, buildHref = () => null) {
  const layout = computeRadialLayout(nodes.length, edges);
  const points = layout.map(({ angle, radius }) => ({
    x: OUTER_RADIUS * radius * Math.cos(angle),
    y: OUTER_RADIUS * radius * Math.sin(angle),
  }));
  const hasLabels = nodes.length <= MAX_LABELED_NODES && !NARROW_SCREEN.matches;
  const isRadial = nodes.length > MAX_HORIZONTAL_LABELS;
  const labels = hasLabels ? chooseLabels(nodes) : [];

  const lines = edges.map(([source, target]) =>
    createSvgElement("line", {
      x1: points[source].x,
      y1: points[source].y,
      x2: points[target].x,
      y2: points[target].y,
    }),
  );
  const markers = nodes.map((node, index) => {
    const { depth, isLeaf } = layout[index];
    const styleIndex = Math.min(depth, NODE_RADII.length - 1);
    const isLabeled = hasLabels && (isLeaf || depth === 0 || !isRadial);
    const marker = createSvgElement(
      "g",
      { class: `depth-${styleIndex}`, transform: `translate(${points[index].x} ${points[index].y})` },
      createSvgElement("title", {}, [node.title, node.type, node.id].filter((part) => part != null).join(" · ")),
      createSvgElement("circle", { r: NODE_RADII[styleIndex] }),
      isLabeled && createLabel(labels[index], layout[index], isRadial),
    );
    // The keyboard reaches the same nodes in the list beside the drawing.
    return createSvgElement("a", { href: buildHref(node), tabindex: -1 }, marker);
  });

  const halfWidth = OUTER_RADIUS + (hasLabels ? LABEL_MARGIN : NODE_MARGIN);
  const halfHeight = isRadial ? halfWidth : OUTER_RADIUS + 2 * NODE_MARGIN;
  const viewBox = [-halfWidth, -halfHeight, 2 * halfWidth, 2 * halfHeight].join(" ");
  const attributes = { class: "drawing", viewBox, role: "img", "aria-label": `A graph of ${nodes.length} nodes` };
  return createSvgElement("svg", attributes, lines, markers);
}

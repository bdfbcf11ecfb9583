// Element construction. Strings become text nodes, so user data is never parsed as HTML.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

/** A function in `attributes` is an event handler. Attributes and children that are false or nullish are omitted. */
export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

export const createNote = (...children) => createElement("p", { class: "muted" }, children);

export const createChip = (text) => createElement("span", { class: "chip" }, text);

export const createButton = (text, onclick) => createElement("button", { type: "button", onclick }, text);

export const createField = (label, control) => createElement("label", { class: "field" }, label, control);

export function createSelect(labels) {
  return createElement(
    "select",
    {},
    labels.map((label) => createElement("option", {}, label)),
  );
}

/** `rows` are <tr> elements. `isLastNumeric` aligns the last header to the right. */
export function createTable(headers, rows, { isLastNumeric = false } = {}) {
  const headerCells = headers.map((header) => createElement("th", { scope: "col" }, header));
  headerCells.at(-1).classList.toggle("number", isLastNumeric);
  const head = createElement("thead", {}, createElement("tr", {}, headerCells));
  return createElement("table", {}, head, createElement("tbody", {}, rows));
}

/** Return a horizontal bar whose length is `fraction` of its container. A negative one has another color. */
export function createBar(fraction) {
  const bar = createElement("span", { class: fraction < 0 ? "bar negative" : "bar" });
  bar.style.width = `${100 * Math.abs(fraction)}%`;
  return bar;
}

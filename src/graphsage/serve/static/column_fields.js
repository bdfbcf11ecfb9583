// Form controls for the input columns in /schema.
import { createElement, createField, createSelect } from "./dom.js";
import { formatValue } from "./values.js";

const PLAIN_NUMBER_PATTERN = /^-?\d+(\.\d+)?$/;
const MAX_EXAMPLE_LENGTH = 60;
const BOOLEANS = { true: true, false: false };

let datalistCount = 0;

function parseVector(text, name) {
  const numbers = text
    .split(/[\s,;[\]]+/)
    .filter(Boolean)
    .map(Number);
  if (!numbers.every(Number.isFinite)) throw new Error(`${name} must be a list of numbers.`);
  return numbers;
}

/** Return the JSON value of a control's `text`. Anything else stays text, which the server parses like a cell. */
function parseCell(text, { name, type }) {
  if (text === "") return null;
  if (type === "boolean") return BOOLEANS[text];
  if (type.endsWith("vector")) return parseVector(text, name);
  return type === "number" && PLAIN_NUMBER_PATTERN.test(text) ? Number(text) : text;
}

function createControl(column) {
  if (column.type === "boolean") return createSelect(["", ...Object.keys(BOOLEANS)]);
  const isTagList = column.type === "tags" && Array.isArray(column.example);
  const example = isTagList ? column.example.join("|") : formatValue(column.example);
  return createElement("input", {
    placeholder: example && `e.g. ${example.slice(0, MAX_EXAMPLE_LENGTH)}`,
    list: column.choices && `choices-${++datalistCount}`,
    autocomplete: "off",
  });
}

function createDatalist(control, choices) {
  const options = choices.map((value) => createElement("option", { value }));
  return createElement("datalist", { id: control.getAttribute("list") }, options);
}

/** Return the `elements` for `columns`, and `readValues`, which returns their row. A blank control gives null. */
export function createColumnFields(columns, initialValues = {}) {
  const controls = columns.map(createControl);
  const elements = columns.map((column, index) => {
    const control = controls[index];
    control.name = column.name;
    control.value = formatValue(
      Object.hasOwn(initialValues, column.name) ? initialValues[column.name] : column.default,
    );
    const field = createField(`${column.name} (${column.type})`, control);
    return createElement("div", {}, field, column.choices && createDatalist(control, column.choices));
  });
  const readCell = (column, index) => [column.name, parseCell(controls[index].value.trim(), column)];
  return { elements, readValues: () => Object.fromEntries(columns.map(readCell)) };
}

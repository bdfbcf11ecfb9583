// The parts that the forms share: lists of removable rows, fields that depend on a choice, and the submit logic.
import { createErrorMessage } from "./async_region.js";
import { createButton, createElement, createField, createSelect } from "./dom.js";

export const createFieldGrid = (...fields) => createElement("div", { class: "fields" }, fields);

/**
 * Return an `element` with the fields of one of `choices`, and `getFields`, which returns those fields.
 * `createFields` takes a choice and returns an object with `elements`. With a single choice, there is no selector.
 */
export function createChoiceFields({ label, choices, formatChoice, createFields }) {
  const select = createSelect(choices.map(formatChoice));
  const selectField = createField(label, select);
  selectField.hidden = choices.length === 1;
  const element = createFieldGrid(selectField);
  let fields;

  select.onchange = () => {
    fields?.elements.forEach((field) => field.remove());
    fields = createFields(choices[select.selectedIndex]);
    element.append(...fields.elements);
  };
  select.onchange();
  return { element, getFields: () => fields };
}

/** Return an `element` with rows that can be added and removed, and the Set of those `rows`. Each has an `element`. */
export function createRowList({ noun, createRow, initialCount }) {
  const rows = new Set();
  const container = createElement("div");
  const addButton = createButton(`Add ${noun}`, () => addRow().element.querySelector("input").focus());

  function addRow() {
    const row = createRow();
    const removeButton = createButton("Remove", () => {
      rows.delete(row);
      removeButton.parentElement.remove();
      addButton.focus();
    });
    container.append(createElement("div", { class: "removable" }, row.element, removeButton));
    rows.add(row);
    return row;
  }

  for (let count = 0; count < initialCount; count++) addRow();
  return { element: createElement("div", {}, container, addButton), rows };
}

/** Return a form, followed by the elements that `loadResult` returns after each submission, or by its error. */
export function createQueryForm({ content, submitLabel, loadResult }) {
  const output = createElement("div", { class: "output" });

  async function onsubmit(event) {
    event.preventDefault();
    const result = createElement("div", {}, createElement("p", { class: "loading", role: "status" }, "Loading…"));
    output.replaceChildren(result);
    try {
      result.replaceChildren(createElement("div", {}, await loadResult()));
    } catch (error) {
      result.replaceChildren(createErrorMessage(error.message));
    }
    result.scrollIntoView({ block: "nearest" });
  }

  const actions = createElement(
    "div",
    { class: "actions" },
    createElement("button", { class: "primary" }, submitLabel),
  );
  return [createElement("form", { class: "card", onsubmit }, content, actions), output];
}

// The display of a row's cells and of a prediction.
import { createBar, createElement, createNote } from "./dom.js";

const SIGNIFICANT_DIGITS = 6;

export function formatValue(value) {
  if (Array.isArray(value)) return value.map(formatValue).join(", ");
  if (value == null) return "";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** Round an output of the model. Integers stay exact, because they may be class names. */
export function formatOutput(value) {
  const isFraction = typeof value === "number" && !Number.isInteger(value);
  return formatValue(isFraction ? Number(value.toPrecision(SIGNIFICANT_DIGITS)) : value);
}

export function createValueTable(values) {
  const rows = Object.entries(values).map(([name, value]) => {
    const text = formatValue(value);
    const content = createElement("div", { class: !text && "muted" }, text || "blank");
    return createElement("tr", {}, createElement("th", { scope: "row" }, name), createElement("td", {}, content));
  });
  if (rows.length === 0) return createNote("It has no other columns.");
  return createElement("table", { class: "values" }, createElement("tbody", {}, rows));
}

/** `result` is a row from /predict or /score. `label` names the predicted column, or is null for a link's score. */
export function createPrediction({ prediction, confidence, score }, label) {
  const hasConfidence = typeof confidence === "number";
  const confidenceText = hasConfidence ? `, with confidence ${(100 * confidence).toFixed(1)}%` : "";
  return [
    createElement("p", { class: "prediction" }, formatOutput(prediction ?? score) || "none"),
    createNote(label === null ? "The score of a link. Higher is more likely." : `Predicted ${label}${confidenceText}`),
    hasConfidence && createBar(confidence),
  ];
}

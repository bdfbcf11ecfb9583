// The documentation of one OpenAPI operation, with a form that sends a request and shows the reply.
import { getToken, isJsonResponse, sendRequest, UNAUTHORIZED } from "./api.js";
import { createErrorMessage } from "./async_region.js";
import { createChip, createElement, createField, createTable } from "./dom.js";
import { createQueryForm } from "./forms.js";
import { indentJson } from "./json.js";

const MAX_SHOWN_CHARACTERS = 200_000;

function createFieldTable(fields) {
  const rows = Object.entries(fields).map(([name, field]) => {
    const description = "default" in field ? `${field.description} Default: ${field.default}.` : field.description;
    const cells = [createElement("code", {}, name), field.type, description];
    return createElement(
      "tr",
      {},
      cells.map((cell) => createElement("td", {}, cell)),
    );
  });
  return rows.length > 0 && createTable(["Field", "Type", "Description"], rows);
}

/** The body is sent and the reply is shown as text, so their numbers stay exact. */
async function loadReply(path, bodyText) {
  const startTime = performance.now();
  const { response, text } = await sendRequest(`.${path}`, bodyText);
  const milliseconds = Math.round(performance.now() - startTime);
  const isTruncated = text.length > MAX_SHOWN_CHARACTERS;
  const shownText = isJsonResponse(response) && !isTruncated ? indentJson(text) : text.slice(0, MAX_SHOWN_CHARACTERS);
  const statusAttributes = { class: !response.ok && "error", role: "status" };
  return [
    createElement("p", statusAttributes, `${response.status} ${response.statusText}, in ${milliseconds} ms`),
    response.status === UNAUTHORIZED &&
      createErrorMessage(getToken() ? "That token is wrong." : "Enter the token above."),
    createElement("pre", { tabindex: 0 }, shownText, isTruncated && "…"),
  ];
}

export function createOperationForm(path, method, { summary, requestBody }) {
  const request = requestBody?.content["application/json"];
  const exampleText = request && JSON.stringify(request.example, null, 1).replace(/\n\s*/g, " ");
  const bodyInput = request && createElement("textarea", { rows: 3, spellcheck: "false" }, exampleText);
  const content = request && [createFieldTable(request.schema.properties), createField("Body", bodyInput)];
  const [form, output] = createQueryForm({
    content,
    submitLabel: "Send",
    loadResult: () => loadReply(path, bodyInput?.value),
  });
  form.classList.remove("card");
  const heading = [createChip(method.toUpperCase()), " ", createElement("code", {}, path), " "];
  const summaryElement = createElement("summary", {}, heading, createElement("span", { class: "muted" }, summary));
  return createElement("details", { class: "card", id: path.slice(1) }, summaryElement, form, output);
}

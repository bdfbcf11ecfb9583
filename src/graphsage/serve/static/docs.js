// The API page's entry point: one form for each operation in the OpenAPI document.
import { callRoute, getToken, setToken } from "./api.js";
import { createAsyncRegion } from "./async_region.js";
import { createOperationForm } from "./operation_form.js";

async function loadOperations() {
  const { paths } = await callRoute("openapi.json");
  return Object.entries(paths).map(([path, operations]) =>
    Object.entries(operations).map(([method, operation]) => createOperationForm(path, method, operation)),
  );
}

const tokenInput = document.getElementById("token");
tokenInput.value = getToken();
tokenInput.oninput = () => setToken(tokenInput.value);
document.getElementById("operations").append(createAsyncRegion(loadOperations));

// Requests to the server, with the bearer token. Every failure becomes an error with a plain message.
import { parseJson } from "./json.js";

export const UNAUTHORIZED = 401;
export const UNPROCESSABLE = 422;
const TOKEN_KEY = "graphsage-token";

let abortController = new AbortController();

export class RequestError extends Error {
  /** `status` is the HTTP status, or undefined if there was no reply. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const getToken = () => sessionStorage.getItem(TOKEN_KEY) ?? "";

export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token.trim());

/** A browser has few connections to one server, so requests for a previous view would delay those of the next. */
export function abortPendingRequests() {
  abortController.abort();
  abortController = new AbortController();
}

function buildHeaders() {
  // A header value is a string of bytes, and the server compares them with the token's UTF-8.
  const tokenBytes = String.fromCharCode(...new TextEncoder().encode(getToken()));
  return tokenBytes ? { Authorization: `Bearer ${tokenBytes}` } : {};
}

/** Send `bodyText` by POST, or without it a GET. Return the response and its text, whatever the status. */
export async function sendRequest(route, bodyText) {
  const method = bodyText === undefined ? "GET" : "POST";
  const { signal } = abortController;
  try {
    const response = await fetch(route, { method, headers: buildHeaders(), body: bodyText, signal });
    return { response, text: await response.text() };
  } catch {
    const message = "The server cannot be reached. Check that it is still running.";
    throw new RequestError(signal.aborted ? "The request was canceled." : message);
  }
}

export const isJsonResponse = (response) => response.headers.get("content-type")?.startsWith("application/json");

/** Return the parsed reply of `route`, or throw a RequestError. A 401 also fires "unauthorized" on the window. */
export async function callRoute(route, body) {
  const { response, text } = await sendRequest(route, JSON.stringify(body));
  const reply = isJsonResponse(response) ? parseJson(text) : undefined;
  if (response.ok && reply) return reply;
  if (response.status === UNAUTHORIZED) dispatchEvent(new Event("unauthorized"));
  throw new RequestError(reply?.detail ?? `The server failed with status ${response.status}.`, response.status);
}

export const fetchResults = async (route, body) => (await callRoute(route, body)).results;

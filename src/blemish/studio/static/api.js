// The API client, and the project state that it polls.

import { askConfirmation } from "./dialog.js";
import { t, translateError } from "./messages.js";

const POLL_INTERVAL_MS = 600;

export const state = {};
export const stateEvents = new EventTarget();
const contextByStep = new Map();
let serializedState = "";
let requestCount = 0;
let appliedRequest = 0;
let lastEdit = Promise.resolve();

export async function callApi(path, body, method = body === undefined ? "GET" : "POST", signal) {
  const isFile = body instanceof Blob;
  const headers = isFile ? {} : { "Content-Type": "application/json" };
  const response = await fetch(`api/${path}`, { method, headers, signal, body: isFile ? body : JSON.stringify(body) }).catch(
    (error) => Promise.reject(error.name === "AbortError" ? error : new Error(t("offline"))),
  );
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? translateError(detail) : t("requestFailed", { status: response.status }));
}

// If the state has changed, dispatches a "change" event whose detail is the previous state.
export async function refreshState() {
  const request = ++requestCount;
  const nextState = await callApi("state").then(
    (response) => ({ ...response, offline: false }),
    () => ({ ...state, offline: true }),
  );
  if (request < appliedRequest) return;
  appliedRequest = request;
  if (JSON.stringify(nextState) === serializedState) return;
  serializedState = JSON.stringify(nextState);
  const previous = { ...state };
  Object.assign(state, nextState);
  stateEvents.dispatchEvent(new CustomEvent("change", { detail: previous }));
}

export async function pollState() {
  await refreshState();
  setTimeout(pollState, POLL_INTERVAL_MS);
}

// Runs `task` after all earlier tasks have settled, so that edits reach the server in input order.
export function enqueueEdit(task) {
  const result = lastEdit.then(task);
  lastEdit = result.catch(() => {});
  return result.then((value) => value); // `result` counts as handled, so its failure would not be reported
}

// Posts an edit, and asks the user first if the server responds with a question.
// Resolves to the response once `state` reflects it, or to false if the user declined.
export async function postEdit(path, body = {}) {
  const response = await sendEdit(path, body);
  await refreshState();
  return response;
}

// Like `postEdit`, without waiting for `state`. `getStepContext` returns `context` for the new step.
export async function sendEdit(path, body, context) {
  let response = await callApi(path, body);
  if (response?.question) {
    if (!(await askConfirmation(response.question, response.values))) return false;
    response = await callApi(path, { ...body, confirmed: true });
  }
  if (response && context) contextByStep.set(response.id, context);
  return response;
}

export const isTeaching = () => state.labelled > 0 && !state.current;

export const getStepContext = (step) => contextByStep.get(step.id);

export const getPreviewUrl = (image, side) => `api/previews/${image.id}/${image.hash}${side ? `?side=${side}` : ""}`;

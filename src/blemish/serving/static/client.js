// Requests to the station.

import { showToast } from "./dom.js";
import { messages } from "./messages.js";

const COMMAND_TIMEOUT_MILLISECONDS = 60000;

// Parameters that are null, undefined or empty are omitted. Throws unless the status is 2xx.
export async function sendRequest(method, path, parameters, timeoutMilliseconds) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  const response = await fetch(`${path}?${query}`, { method, signal: AbortSignal.timeout(timeoutMilliseconds) });
  const body = response.status === 204 ? {} : await response.json();
  if (!response.ok) throw new Error(body.detail, { cause: response });
  return body;
}

// Returns undefined after showing the error.
export async function sendCommand(method, path, parameters = {}) {
  try {
    return await sendRequest(method, path, parameters, COMMAND_TIMEOUT_MILLISECONDS);
  } catch (error) {
    showToast(error.cause instanceof Response ? error.message : messages.offline, true);
  }
}

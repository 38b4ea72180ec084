// DOM helpers. String children become text nodes, so user input is never parsed as markup.

const TOAST_MILLISECONDS = 3500;
const ERROR_TOAST_MILLISECONDS = 9000;

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

// Nested arrays are flattened. Falsy children other than 0 are omitted.
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Creates an HTML element, as in hyperscript. `selector` is a tag with optional classes: "div.card.wide".
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return initializeElement(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export function svg(tag, attributes = {}, ...children) {
  return initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function showToast(text, isError = false) {
  const toast = h(isError ? "div.toast.error" : "div.toast", {}, text);
  document.getElementById("toasts").append(toast);
  setTimeout(() => toast.remove(), isError ? ERROR_TOAST_MILLISECONDS : TOAST_MILLISECONDS);
}

// Wraps `sendRequest` so that `onResponse` receives only the response to the most recent call.
export function takeLatest(sendRequest, onResponse) {
  let latestId = 0;
  return async (...args) => {
    const requestId = ++latestId;
    const response = await sendRequest(...args);
    if (requestId === latestId) onResponse(response);
  };
}

export const formatPercent = (fraction, digits = 0) => (fraction == null ? "–" : `${(100 * fraction).toFixed(digits)}%`);

export const isTyping = (event) => event.target.matches("input[type=text], input[type=search], input[type=number], select");

// Element factories that several views share.

import { getPreviewUrl, isTeaching, state } from "./api.js";
import { formatPercent, h, svg } from "./dom.js";
import { t, translateReason } from "./messages.js";

const CLASS_COLORS = ["#2563c9", "#d9730d", "#8250df", "#0e8a8a", "#c2367f", "#6b7a13", "#8a5a2b", "#4b5d78", "#1f9bd1", "#a83a3a"];
const MAX_MEASURED_FINDINGS = 3;
export const CLASS_KEYS = "1234567890qwrtyuiopadfghjklxcvbnm";

export function getClassColor(name) {
  const index = state.classes.findIndex((entry) => entry.name === name);
  return CLASS_COLORS[Math.max(index, 0) % CLASS_COLORS.length];
}

export const getClassForKey = (key) => state.classes[CLASS_KEYS.indexOf(key.toLowerCase())]?.name;

export const createSwatch = (name) => h("i.swatch", { style: { background: getClassColor(name) } });

export const createChip = (name, note) => h("span.chip", { title: name }, createSwatch(name), h("span", {}, name), note && h("small", {}, note));

// `classSelector` is a list of CSS classes such as ".primary.wide".
export const createButton = (content, onclick, classSelector = "", attributes = {}) =>
  h(`button${classSelector}`, { type: "button", onclick, ...attributes }, content);

export const createCard = (title, ...content) => h("section.card", {}, title && h("h2", {}, title), content);

export const createHint = (...text) => h("p.hint", {}, text);

// `options` are pairs of a value and its text.
export function createSelect(options, selectedValue, onSelect, label) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === selectedValue }, text));
  return h("select", { "aria-label": label, onchange: (event) => onSelect(event.target.value) }, items);
}

export function createEmptyState(title, text, linkedView) {
  return h("div.empty", {}, h("h2", {}, title), createHint(text), linkedView && h("a.button.primary", { href: `#${linkedView}` }, t(`go.${linkedView}`)));
}

// Returns the empty state of a view that requires a model, or null if there is a model.
export function createModelPlaceholder() {
  if (state.model) return null;
  if (!state.images) return createEmptyState(t("empty.title"), t("empty.text"), "start");
  return isTeaching()
    ? createEmptyState(t("learning.title"), t("learning.text"))
    : createEmptyState(t("noModel.title"), t("noModel.text"), "label");
}

export function createThumbnail(image, caption, attributes = {}) {
  return h(
    "figure.thumbnail",
    { title: image.name, "data-id": image.id, ...attributes },
    h("img", { src: getPreviewUrl(image, 256), alt: image.name, loading: "lazy", draggable: "false" }),
    h("figcaption", {}, caption),
  );
}

export function createTable(headings, rows) {
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, headings.map((heading) => h("th", {}, heading)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))))),
  );
}

function describeSize({ label, length, width, area, length_mm: lengthMm, width_mm: widthMm, area_mm2: areaMm2 }) {
  const sizes = lengthMm ? { length: lengthMm, width: widthMm, area: areaMm2, unit: "mm" } : { length: Math.round(length), width: Math.round(width), area: Math.round(area), unit: "px" };
  return t("finding.size", { label: label ?? t("editor.defect"), ...sizes });
}

export function createVerdict(result) {
  return h(
    "div.verdict",
    {},
    h(`b.badge.${result.verdict}`, {}, t(`verdict.${result.verdict}`)),
    result.label && createChip(result.label, result.confidence && formatPercent(result.confidence)),
    result.reason && createHint(translateReason(result)),
    result.findings.filter(({ length }) => length).slice(0, MAX_MEASURED_FINDINGS).map((finding) => createHint(describeSize(finding))),
  );
}

// Renders the anomaly map as a translucent SVG image. Its values are scaled so that 1 is the threshold for a finding.
export function createHeatMap({ anomaly_map: anomalyMap, size }) {
  if (!anomalyMap) return null;
  const scores = anomalyMap.flat();
  const maxScore = scores.reduce((a, b) => Math.max(a, b), 1.25);
  const pixels = new ImageData(anomalyMap[0].length, anomalyMap.length);
  scores.forEach((score, index) => pixels.data.set([255, 70, 0, (130 * (score - 0.85)) / (maxScore - 0.85)], 4 * index));
  const canvas = h("canvas", { width: pixels.width, height: pixels.height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  const [width, height] = size;
  return svg("image", { class: "heat-map", href: canvas.toDataURL(), width, height, preserveAspectRatio: "none" });
}

export const createRectangle = ([x0, y0, x1, y1], attributes) => svg("rect", { x: x0, y: y0, width: x1 - x0, height: y1 - y0, ...attributes });

// Draws `contours`, whose vertices are pixel indices, or else `box`.
export function createShape({ box, contours }, attributes) {
  if (!contours?.length) return createRectangle(box, attributes);
  const d = contours.map((contour) => `M${contour.map(([x, y]) => `${x + 0.5} ${y + 0.5}`).join("L")}Z`).join("");
  return svg("path", { d, "fill-rule": "evenodd", ...attributes });
}

export const toShape = ({ label, box, polygon }) => ({ label, box: [...box], contours: polygon ? [polygon] : [] });

// A row of toggle buttons, of which one is pressed. `options` are pairs of a value and its text.
export function createToolPicker(options, onSelect) {
  const selectTool = (selected) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", options[index][0] === selected));
    onSelect(selected);
  };
  const buttons = options.map(([value, text], index) => createButton(text, () => selectTool(value), "", { "aria-pressed": String(index === 0) }));
  return h("div.tool-picker", { role: "group" }, buttons);
}

// Returns a function that calls `render` only if its argument differs from the previous one, so that polling
// does not replace controls that are in use. `force` renders regardless.
export function renderOnChange(render) {
  let renderedKey;
  return (inputs, force = false) => {
    const key = JSON.stringify(inputs);
    if (key === renderedKey && !force) return;
    renderedKey = key;
    render(inputs);
  };
}

export function createNeighborList(images) {
  const thumbnails = images.map((image) => createThumbnail(image, image.label && createChip(image.label)));
  return [h("h3", {}, t("neighbors")), h("div.thumbnails.small", {}, thumbnails)];
}

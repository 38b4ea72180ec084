// The region of interest, the pixel size and the tolerance of each defect class.

import { callApi, enqueueEdit, postEdit, state } from "../api.js";
import { createButton, createCard, createChip, createEmptyState, createHint, createRectangle, createSelect, createToolPicker, renderOnChange } from "../components.js";
import { h, setChildren, svg, takeLatest } from "../dom.js";
import { t } from "../messages.js";
import { createViewport, getBounds, getDistance } from "../viewport.js";

const TOOLS = ["rectangle", "polygon", "ruler"];
const UNITS = [["px", "px"], ["mm", "mm"], ["mm2", "mm²"]];
const CLOSING_DISTANCE = 10; // screen pixels from a polygon's first vertex
const MIN_REGION_SIDE = 4; // image pixels

// A tolerance is stored as a number of pixels, or as text such as "5mm".
function parseTolerance(size) {
  if (size === undefined) return ["", state.settings.pixel_size ? "mm" : "px"];
  return [parseFloat(size), String(size).match(/mm2?$/)?.[0] ?? "px"];
}

export function mountSetup(root) {
  let image, ruler;
  let tool = TOOLS[0];
  let vertices = []; // of the unfinished polygon
  const regionLayer = svg("g");
  const draftLayer = svg("g", { class: "draft" });
  const viewport = createViewport([regionLayer, draftLayer], { onDrag: handleDrag, onRelease: handleRelease, onRedraw: renderCanvas });
  const help = createHint(t("setup.help.rectangle"));
  const toolPicker = createToolPicker(TOOLS.map((name) => [name, t(`setup.tool.${name}`)]), (name) => {
    tool = name;
    vertices = [];
    help.textContent = t(`setup.help.${name}`);
    renderCanvas();
  });
  const clearButton = createButton(t("setup.clear"), () => saveSettings(() => ({ roi_polygons: null })));
  const createNumberInput = (label, attributes) => h("input", { type: "number", min: 0, step: "any", "aria-label": label, ...attributes });
  const rulerText = h("span");
  const lengthInput = createNumberInput(t("setup.length"), { required: true });
  const rulerForm = h("form.row.wrap", { hidden: true, onsubmit: applyKnownLength }, rulerText, lengthInput, "mm", h("button", {}, t("setup.apply")));
  const pixelSizePanel = h("label.row");
  const toleranceList = h("div.tolerances");
  const panels = [
    h("section.card.content", {}, h("div.row.wrap", {}, toolPicker, clearButton, viewport.zoomButtons), viewport.element, help),
    h(
      "aside",
      {},
      createCard(t("setup.pixelSize"), pixelSizePanel, createHint(t("setup.pixelSizeText")), rulerForm),
      createCard(t("setup.tolerances"), createHint(t("setup.tolerancesText")), toleranceList),
    ),
  ];

  // `getChanges` runs after the earlier edits, so that it builds on their settings.
  async function saveSettings(getChanges) {
    try {
      await enqueueEdit(() => postEdit("settings", getChanges()));
    } catch (error) {
      renderForms(true);
      throw error;
    } finally {
      renderCanvas();
    }
  }

  function addRegion(points) {
    const polygon = points.map((point) => point.map((value, axis) => Number((value / image.size[axis]).toFixed(5))));
    vertices = [];
    return saveSettings(() => ({ roi_polygons: [...(state.settings.roi_polygons ?? []), polygon] }));
  }

  async function applyKnownLength(event) {
    event.preventDefault();
    await saveSettings(() => ({ pixel_size: Number((lengthInput.value / getDistance(...ruler)).toPrecision(5)) }));
  }

  function handleDrag({ points }) {
    const ends = [points[0], points.at(-1)];
    if (tool === "rectangle") setChildren(draftLayer, createRectangle(getBounds(ends), { stroke: "#ffc53d" }));
    else if (tool === "ruler") {
      ruler = ends;
      rulerText.textContent = `${getDistance(...ruler).toFixed(1)} px =`;
      rulerForm.hidden = false;
      renderCanvas();
    }
  }

  function handleRelease({ points, hasMoved }) {
    const point = points.at(-1);
    const [x0, y0, x1, y1] = getBounds([points[0], point]);
    if (tool === "rectangle" && hasMoved && Math.min(x1 - x0, y1 - y0) >= MIN_REGION_SIDE) return addRegion([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]);
    if (tool === "ruler" && hasMoved) lengthInput.focus();
    if (tool === "polygon") {
      if (vertices.length > 2 && getDistance(vertices[0], point) < CLOSING_DISTANCE * viewport.getUnit()) return addRegion(vertices);
      vertices.push(point);
    }
    renderCanvas();
  }

  function renderCanvas() {
    const polygons = state.settings.roi_polygons ?? [];
    clearButton.disabled = !polygons.length;
    if (!viewport.isReady()) return;
    const [width, height] = image.size;
    const createPolygons = (attributes) => polygons.map((polygon) => svg("polygon", { points: polygon.map(([x, y]) => [x * width, y * height]).join(" "), ...attributes }));
    const createPolyline = (points) => [svg("polyline", { class: "guide", points: points.join(" ") }), points.map(([cx, cy]) => svg("circle", { class: "handle", cx, cy, r: 4 * viewport.getUnit() }))];
    setChildren(
      regionLayer,
      polygons.length > 0 && [
        svg("mask", { id: "outside-roi" }, svg("path", { d: `M0 0H${width}V${height}H0Z`, fill: "#fff" }), createPolygons({ fill: "#000" })),
        svg("path", { d: `M0 0H${width}V${height}H0Z`, fill: "#000a", mask: "url(#outside-roi)" }),
        createPolygons({ class: "guide roi" }),
      ],
      createPolyline(vertices),
      ruler && createPolyline(ruler),
    );
    if (!viewport.isDragging()) setChildren(draftLayer);
  }

  function createToleranceRow(name) {
    const [limit, unit] = parseTolerance(state.settings.accept?.[name]);
    const saveTolerance = () =>
      saveSettings(() => {
        const { [name]: _, ...accept } = state.settings.accept ?? {};
        const entries = [...Object.entries(accept), ...(limitInput.value ? [[name, limitInput.value + unitSelect.value]] : [])];
        return { accept: entries.length ? Object.fromEntries(entries) : null };
      });
    const limitInput = createNumberInput(t("setup.limit", { name }), { value: limit, placeholder: t("setup.noLimit"), onchange: saveTolerance });
    const unitSelect = createSelect(UNITS, unit, () => limitInput.value && saveTolerance(), t("setup.unit", { name }));
    return h("div.row", {}, createChip(name), limitInput, unitSelect);
  }

  const renderPixelSize = renderOnChange((pixelSize) => {
    const savePixelSize = ({ target }) => saveSettings(() => ({ pixel_size: target.value ? Number(target.value) : null }));
    setChildren(pixelSizePanel, createNumberInput(t("setup.pixelSize"), { value: pixelSize, onchange: savePixelSize }), t("setup.perPixel"));
  });
  const renderTolerances = renderOnChange(([names]) => {
    const focusedIndex = [...toleranceList.querySelectorAll("input, select")].indexOf(document.activeElement);
    setChildren(toleranceList, state.good && names.length ? names.map(createToleranceRow) : createHint(t("setup.noClasses")));
    toleranceList.querySelectorAll("input, select")[focusedIndex]?.focus();
  });

  function renderForms(force = false) {
    const { pixel_size: pixelSize, accept } = state.settings;
    renderPixelSize(pixelSize, force);
    renderTolerances([state.classes.map(({ name }) => name).filter((name) => name !== state.good), state.good, accept, Boolean(pixelSize)], force);
  }

  const loadImage = takeLatest(
    () => callApi(`reference-image?${new URLSearchParams({ good: state.good ?? "" })}`),
    (response) => {
      if (!response || response.id === image?.id) return;
      image = response;
      viewport.showImage(image);
    },
  );

  return {
    update(previous) {
      if (!state.images) return setChildren(root, createEmptyState(t("empty.title"), t("empty.text"), "start"));
      if (!root.contains(help)) setChildren(root, panels);
      if (previous.revision !== state.revision) loadImage();
      renderForms();
      renderCanvas();
    },
    handleKey({ key }) {
      if (key === "Enter" && vertices.length > 2) return addRegion(vertices);
      if (key === "Escape") vertices = [];
      renderCanvas();
    },
  };
}

// The editor: one image at full resolution with its heat map, its boxes and outlines, and the model's proposals.

import { callApi, enqueueEdit, isTeaching, postEdit, state } from "../api.js";
import { clamp } from "../chart.js";
import { createClassList } from "../class-list.js";
import { createButton, createCard, createChip, createHeatMap, createHint, createNeighborList, createRectangle, createShape, createToolPicker, createVerdict, getClassColor, getClassForKey, toShape } from "../components.js";
import { h, setChildren, showToast, svg, takeLatest } from "../dom.js";
import { t } from "../messages.js";
import { createViewport, getBounds } from "../viewport.js";

const TOOLS = ["box", "click", "brush", "erase"];
const MIN_BOX_SIDE = 1.1; // image pixels
const CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]; // indices of x and y in [x0, y0, x1, y1]

const containsPoint = ([x0, y0, x1, y1], x, y) => x0 <= x && x <= x1 && y0 <= y && y <= y1;
const intersects = (first, second) => first[0] < second[2] && second[0] < first[2] && first[1] < second[3] && second[1] < first[3];
const isLargeEnough = ([x0, y0, x1, y1]) => Math.min(x1 - x0, y1 - y0) >= MIN_BOX_SIDE;

function getContours({ box, contours }) {
  const [x0, y0, x1, y1] = box.map((edge, index) => Math.round(edge) - (index > 1));
  return contours.length ? contours : [[[x0, y0], [x1, y0], [x1, y1], [x0, y1]]];
}

export function mountEditor(root, imageId) {
  let image, activeClass, selectedIndex, initialBox;
  let tool = TOOLS[0];
  let shapes = []; // each has a label, a box, and contours, which are empty for a plain box
  let findings = [];
  let pendingSaveCount = 0;
  const heatMapLayer = svg("g");
  const shapeLayer = svg("g");
  const draftLayer = svg("g", { class: "draft" });
  const viewport = createViewport([heatMapLayer, shapeLayer, draftLayer], { onPress: handlePress, onDrag: handleDrag, onRelease: handleRelease, onRedraw: render });
  const title = h("span.name");
  const labelChip = h("span.row.image-label");
  const help = createHint(t("editor.help.box"));
  const resultPanel = h("div.column");
  const classList = createClassList(selectClass);
  const acceptAllButton = createButton(t("editor.acceptAll"), () => acceptProposals(getProposals()));
  const removeButton = createButton(t("editor.remove"), removeSelectedShape);
  const heatMapCheckbox = h("input", { type: "checkbox", checked: true, onchange: () => heatMapLayer.classList.toggle("hidden") });
  const brushSlider = h("input", { type: "range", min: 4, max: 80, value: 20, hidden: true, "aria-label": t("editor.brushSize"), title: t("editor.brushSize") });
  const toolPicker = createToolPicker(TOOLS.map((name) => [name, t(`editor.tool.${name}`)]), (name) => {
    tool = name;
    selectedIndex = undefined;
    brushSlider.hidden = !isPainting();
    help.textContent = t(`editor.help.${name}`);
    render();
  });
  setChildren(
    root,
    h(
      "section.card.content",
      {},
      h("div.row.tools", {}, createButton(`← ${t("back")}`, () => history.back()), title, labelChip, viewport.zoomButtons),
      h("div.row.wrap", {}, toolPicker, brushSlider, removeButton),
      viewport.element,
      help,
    ),
    h("aside", {}, classList.element, createCard(t("editor.model"), h("div.row.wrap", {}, h("label.row", {}, heatMapCheckbox, t("editor.heatMap")), acceptAllButton), resultPanel)),
  );

  const isPainting = () => ["brush", "erase"].includes(tool);
  const getBrushDiameter = () => Math.max(Math.round(brushSlider.value * viewport.getUnit()), 1);
  // The findings whose center is in no existing box.
  const getProposals = () => findings.filter(({ box: [x0, y0, x1, y1] }) => !shapes.some(({ box }) => containsPoint(box, (x0 + x1) / 2, (y0 + y1) / 2)));

  function render() {
    const selected = shapes[selectedIndex];
    classList.update(selected?.label ?? activeClass);
    if (!viewport.isReady()) return;
    const unit = viewport.getUnit();
    const proposals = getProposals();
    const createCaption = (text, [x, y]) => svg("text", { x, y: y < 18 * unit ? y + 14 * unit : y - 5 * unit, "font-size": 13 * unit, "stroke-width": 3 * unit }, text);
    const createHandle = ([x, y], index) => svg("circle", { class: "handle", cx: selected.box[x], cy: selected.box[y], r: 6 * unit, "data-corner": index });
    // Small shapes are drawn last, so that one inside another can be clicked.
    const getArea = ([, { box: [x0, y0, x1, y1] }]) => (x1 - x0) * (y1 - y0);
    setChildren(
      shapeLayer,
      proposals.map((shape, index) => [createShape(shape, { class: "proposal", "data-proposal": index }), createCaption(`${shape.label ?? t("editor.defect")}?`, shape.box)]),
      [...shapes.entries()]
        .sort((first, second) => getArea(second) - getArea(first))
        .map(([index, shape]) => [createShape(shape, { class: shape === selected ? "box selected" : "box", stroke: getClassColor(shape.label), "data-shape": index }), createCaption(shape.label, shape.box)]),
      selected && !selected.contours.length && CORNERS.map(createHandle),
    );
    acceptAllButton.disabled = !proposals.length;
    removeButton.disabled = !selected;
  }

  // Saves `shapes`, after the optional async `prepare` has changed them. A refused save restores the saved ones.
  async function saveShapes(prepare) {
    render();
    pendingSaveCount += 1;
    try {
      await enqueueEdit(async () => {
        if ((await prepare?.()) === false) return;
        const snapshot = structuredClone(shapes);
        await postEdit(`images/${imageId}/boxes`, { shapes: snapshot });
        image.shapes = snapshot;
      });
    } catch (error) {
      shapes = structuredClone(image.shapes);
      throw error;
    } finally {
      pendingSaveCount -= 1;
      if (!viewport.isDragging()) setChildren(draftLayer);
      render();
      if (!pendingSaveCount && !state.offline) loadImage();
    }
  }

  // Relabels the selected shape. Without one, it only sets the class of the next.
  function selectClass(name) {
    if (name === state.good) return showToast(t("editor.goodClass"));
    activeClass = name;
    if (!shapes[selectedIndex]) return render();
    shapes[selectedIndex].label = name;
    selectedIndex = undefined;
    saveShapes();
  }

  function acceptProposals(proposals) {
    if (proposals.some(({ label }) => !(label ?? activeClass))) return showToast(t("editor.needClass"));
    shapes.push(...proposals.map((shape) => ({ ...structuredClone(shape), label: shape.label ?? activeClass })));
    saveShapes();
  }

  function removeSelectedShape() {
    if (!shapes[selectedIndex]) return;
    shapes.splice(selectedIndex, 1);
    selectedIndex = undefined;
    saveShapes();
  }

  const requestOutline = (points, options) => callApi(`images/${imageId}/outline`, { points: points.map((point) => point.map(Math.floor)), ...options });

  // A stroke extends the outline of its class that it touches. Erasing cuts every shape that it touches.
  function paintStroke(points) {
    const [label, diameter, erase] = [activeClass, getBrushDiameter(), tool === "erase"];
    const bounds = getBounds(points, diameter / 2);
    return saveShapes(async () => {
      const touched = shapes.filter(({ box }) => intersects(box, bounds));
      const targets = erase ? touched : [touched.find((shape) => shape.label === label && shape.contours.length)];
      for (const target of targets) {
        const outline = await requestOutline(points, { diameter, erase, contours: target ? getContours(target) : [] });
        const replacement = outline ? [{ label: target?.label ?? label, ...outline }] : [];
        shapes = target ? shapes.flatMap((shape) => (shape === target ? replacement : [shape])) : [...shapes, ...replacement];
      }
      return targets.length > 0;
    });
  }

  // Only a selected box is moved or resized, so that a new one can start anywhere else.
  function handlePress({ dataset }) {
    const selected = shapes[selectedIndex];
    const isOnSelection = "corner" in dataset || Number(dataset.shape) === selectedIndex;
    initialBox = selected && !selected.contours.length && isOnSelection ? [...selected.box] : null;
  }

  function handleDrag({ points, dataset }) {
    const [start, end] = [points[0], points.at(-1)];
    if (initialBox) {
      const corner = CORNERS[dataset.corner];
      const shift = [0, 1].map((axis) => clamp(end[axis] - start[axis], -initialBox[axis], image.size[axis] - initialBox[axis + 2]));
      const [x0, y0, x1, y1] = initialBox.map((edge, index) => (!corner ? edge + shift[index % 2] : corner.includes(index) ? end[index % 2] : edge));
      const box = getBounds([[x0, y0], [x1, y1]]);
      if (isLargeEnough(box)) shapes[selectedIndex].box = box;
      render();
    } else if (isPainting()) {
      setChildren(draftLayer, svg("polyline", { points: points.join(" "), "stroke-width": getBrushDiameter(), stroke: tool === "erase" ? "#fff" : getClassColor(activeClass) }));
    } else if (tool === "box") setChildren(draftLayer, createRectangle(getBounds([start, end]), { stroke: getClassColor(activeClass) }));
  }

  function handleRelease({ points, dataset, hasMoved }) {
    if (initialBox && hasMoved) return saveShapes();
    const isClick = !hasMoved && !isPainting();
    selectedIndex = isClick && "shape" in dataset ? Number(dataset.shape) : undefined;
    const box = getBounds([points[0], points.at(-1)]);
    if (!isPainting() || !activeClass) setChildren(draftLayer);
    render();
    if (isClick && "proposal" in dataset) return acceptProposals([getProposals()[dataset.proposal]]);
    if (selectedIndex !== undefined || (tool === "box" && !(hasMoved && isLargeEnough(box)))) return;
    if (!activeClass && tool !== "erase") return showToast(t("editor.needClass"));
    if (isPainting()) return paintStroke(points);
    const label = activeClass;
    if (tool === "click") return saveShapes(async () => shapes.push({ label, ...(await requestOutline(points.slice(0, 1))) }));
    shapes.push({ label, box, contours: [] });
    return saveShapes();
  }

  const loadImage = takeLatest(
    () => callApi(`images/${imageId}/shapes`),
    (response) => {
      if (viewport.isDragging() || pendingSaveCount) return;
      if (!response.present) return location.replace("#gallery");
      const isFirstLoad = !image;
      image = response;
      shapes = structuredClone(response.shapes);
      title.textContent = title.title = image.part_id ? `${image.part_id} · ${image.name}` : image.name;
      setChildren(labelChip, image.label && createChip(image.label));
      const defectClasses = state.classes.map(({ name }) => name).filter((name) => name !== state.good);
      activeClass = [activeClass, image.label, image.prediction?.[0], ...defectClasses].find((name) => defectClasses.includes(name));
      if (isFirstLoad) viewport.showImage(image);
      render();
    },
  );

  const loadResult = takeLatest(
    () => callApi(`images/${imageId}/result`),
    ({ result, neighbors }) => {
      // A model without a good class reports the whole image as its finding, which is not a useful proposal.
      findings = result.findings.filter(({ box }) => String(box) !== String([0, 0, ...result.size])).map(toShape);
      setChildren(heatMapLayer, createHeatMap(result));
      setChildren(resultPanel, createVerdict(result), h("div", {}, createNeighborList(neighbors)));
      render();
    },
  );

  return {
    update(previous) {
      render();
      if (previous.revision !== state.revision) loadImage();
      if (!state.model) setChildren(resultPanel, createHint(t(isTeaching() ? "learning.title" : "noModel.text")));
      else if (previous.model !== state.model) loadResult();
    },
    handleKey(event) {
      if (["Delete", "Backspace"].includes(event.key)) removeSelectedShape();
      else if (event.key === "Escape" && shapes[selectedIndex]) {
        selectedIndex = undefined;
        render();
      } else if (event.key === "Escape") history.back();
      else if (getClassForKey(event.key)) selectClass(getClassForKey(event.key));
    },
  };
}

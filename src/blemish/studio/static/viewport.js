// An SVG canvas in image pixels, which the wheel zooms, and Shift or another mouse button pans.

import { getPreviewUrl } from "./api.js";
import { clamp, getSvgPoint } from "./chart.js";
import { createButton } from "./components.js";
import { h, setChildren, svg } from "./dom.js";
import { t } from "./messages.js";

const MIN_DRAG_DISTANCE = 6; // screen pixels
const MIN_VIEW_SIDE = 16; // image pixels

// `onPress(drag)`, `onDrag(drag)` and `onRelease(drag)` follow the left button. A drag has `points` of [x, y] inside
// the image, the pressed element's `dataset`, and `hasMoved`. `onRedraw` is called when the scale changes.
export function createViewport(layers, { onPress, onDrag, onRelease, onRedraw }) {
  let size, viewBox, drag, panStart;
  const canvas = svg("svg", { class: "canvas" });
  // The size of one screen pixel in image pixels.
  const getUnit = () => 1 / canvas.getScreenCTM().a;

  function getImagePoint(event) {
    const { x, y } = getSvgPoint(canvas, event);
    return [clamp(x, 0, size[0]), clamp(y, 0, size[1])];
  }

  function setViewBox(nextViewBox) {
    viewBox = nextViewBox;
    canvas.setAttribute("viewBox", viewBox.join(" "));
    onRedraw();
  }

  // Zooms about (x, y). A factor above 1 zooms out.
  function scaleViewBox(factor, x = viewBox[0] + viewBox[2] / 2, y = viewBox[1] + viewBox[3] / 2) {
    const [left, top, width, height] = viewBox;
    const scale = clamp(factor, MIN_VIEW_SIDE / Math.max(width, height), (2 * size[0]) / width);
    setViewBox([x - (x - left) * scale, y - (y - top) * scale, width * scale, height * scale]);
  }

  function showImage(image) {
    size = image.size;
    setChildren(canvas, svg("image", { href: getPreviewUrl(image), width: size[0], height: size[1], preserveAspectRatio: "none" }), layers);
    setViewBox([0, 0, ...size]);
  }

  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { x, y } = getSvgPoint(canvas, event);
    if (size) scaleViewBox(event.deltaY > 0 ? 1.2 : 1 / 1.2, x, y);
  }, { passive: false });
  canvas.addEventListener("pointerdown", (event) => {
    if (!size) return;
    canvas.setPointerCapture(event.pointerId);
    if (event.button !== 0 || event.shiftKey) panStart = getSvgPoint(canvas, event);
    else {
      drag = { points: [getImagePoint(event)], dataset: { ...event.target.dataset }, hasMoved: false };
      onPress?.(drag);
    }
  });
  canvas.addEventListener("pointermove", (event) => {
    if (panStart) {
      const { x, y } = getSvgPoint(canvas, event);
      setViewBox([viewBox[0] - x + panStart.x, viewBox[1] - y + panStart.y, viewBox[2], viewBox[3]]);
    } else if (drag) {
      const point = getImagePoint(event);
      drag.points.push(point);
      drag.hasMoved ||= getDistance(drag.points[0], point) >= MIN_DRAG_DISTANCE * getUnit();
      if (drag.hasMoved) onDrag(drag);
    }
  });
  canvas.addEventListener("pointerup", () => {
    const endedDrag = drag;
    drag = panStart = null;
    if (endedDrag) onRelease(endedDrag);
  });
  new ResizeObserver(() => size && onRedraw()).observe(canvas);

  const zoomButtons = h(
    "div.row.zoom",
    {},
    createButton("−", () => scaleViewBox(1.5), "", { "aria-label": t("editor.out") }),
    createButton("+", () => scaleViewBox(1 / 1.5), "", { "aria-label": t("editor.in") }),
    createButton(t("editor.fit"), () => setViewBox([0, 0, ...size])),
  );
  return { element: h("div.frame", {}, canvas), zoomButtons, showImage, getUnit, isReady: () => Boolean(size && canvas.isConnected), isDragging: () => Boolean(drag) };
}

export const getDistance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);

// Returns the [x0, y0, x1, y1] around `points`, extended by `margin`.
export function getBounds(points, margin = 0) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [Math.min(...xs) - margin, Math.min(...ys) - margin, Math.max(...xs) + margin, Math.max(...ys) + margin];
}

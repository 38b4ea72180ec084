// Histograms of the good and the defective scores on a logarithmic axis, with two draggable thresholds.

import { clamp, getSvgPoint } from "./chart.js";
import { h, svg } from "./dom.js";
import { t } from "./messages.js";

const [WIDTH, HEIGHT] = [760, 190];
const PLOT = { left: 20, right: WIDTH - 20, top: 22, bottom: HEIGHT - 34 };
const BIN_COUNT = 80;
const TICK_COUNT = 6;
const KEY_STEP = 0.01; // relative
const RANGE_MARGIN = 1.08;
const NAMES = ["accept", "reject"];

// `onInput` receives [accept, reject] during a drag, and `onChange` is called at its end.
export function createThresholdChart({ good_scores: goodScores, stopped_good_scores: stoppedScores, defect_scores: defectScores, thresholds: current }, { onInput, onChange }) {
  let thresholds, draggedIndex;
  const canAccept = current[0] > 0;
  const scores = [...goodScores, ...defectScores, ...current].filter((score) => score > 0);
  const minScore = scores.reduce((a, b) => Math.min(a, b)) / RANGE_MARGIN;
  const maxScore = scores.reduce((a, b) => Math.max(a, b)) * RANGE_MARGIN;
  const toFraction = (score) => Math.log(clamp(score, minScore, maxScore) / minScore) / Math.log(maxScore / minScore);
  const toScore = (fraction) => minScore * (maxScore / minScore) ** fraction;
  const scaleX = (score) => PLOT.left + toFraction(score) * (PLOT.right - PLOT.left);
  const middle = (PLOT.top + PLOT.bottom) / 2;

  function countByBin(values) {
    const counts = new Array(BIN_COUNT).fill(0);
    for (const value of values) counts[Math.min(Math.floor(toFraction(value) * BIN_COUNT), BIN_COUNT - 1)] += 1;
    return counts;
  }

  // Good scores rise from the middle line, and defective ones hang from it. `scaleValues` set the vertical scale.
  function createHistogram(values, className, direction, scaleValues = values) {
    const counts = countByBin(values);
    const maxCount = Math.max(...countByBin(scaleValues), 3);
    const width = (PLOT.right - PLOT.left) / BIN_COUNT;
    return counts.map((count, index) => {
      const height = Math.max((count / maxCount) * (middle - PLOT.top - 4), 3);
      return count > 0 && svg("rect", { class: className, x: PLOT.left + index * width, y: direction > 0 ? middle + 1 : middle - height - 1, width: width - 1, height });
    });
  }

  const zones = ["ok", "review", "ng"].map((verdict) => svg("rect", { class: `zone ${verdict}`, y: PLOT.top, height: PLOT.bottom - PLOT.top }));
  const handles = NAMES.map((name, index) =>
    svg(
      "g",
      { class: `threshold ${name}`, tabindex: 0, role: "slider", "aria-label": t(`trust.${name}`), "data-index": index, onkeydown: (event) => handleKey(event, index), onkeyup: onChange },
      svg("path", { d: `M0 ${PLOT.top}V${PLOT.bottom}` }),
      svg("circle", { cy: index ? middle + 34 : middle - 34, r: 8 }),
      svg("text", { y: PLOT.top - 7 }),
    ),
  );
  const ticks = Array.from({ length: TICK_COUNT }, (_, index) => toScore(index / (TICK_COUNT - 1)));
  const element = svg(
    "svg",
    { class: "chart scores", viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    zones,
    createHistogram(goodScores, "good-bar", -1),
    createHistogram(stoppedScores, "stopped-bar", -1, goodScores),
    createHistogram(defectScores, "defect-bar", 1),
    ticks.map((score) => svg("text", { x: scaleX(score), y: PLOT.bottom + 15, "text-anchor": "middle" }, score.toFixed(2))),
    svg("text", { x: WIDTH / 2, y: HEIGHT - 3, "text-anchor": "middle" }, t("trust.score")),
    handles,
  );

  function showThresholds(values) {
    thresholds = values;
    const edges = [PLOT.left, ...values.map(scaleX), PLOT.right];
    zones.forEach((zone, index) => {
      zone.setAttribute("x", edges[index]);
      zone.setAttribute("width", edges[index + 1] - edges[index]);
    });
    // The captions point away from each other, and are shifted together to stay inside the chart.
    const captionWidth = 110;
    const captionXs = [clamp(edges[1], captionWidth, WIDTH - captionWidth), clamp(edges[2], captionWidth, WIDTH - captionWidth)];
    handles.forEach((handle, index) => {
      handle.setAttribute("transform", `translate(${edges[index + 1]})`);
      handle.setAttribute("aria-valuenow", values[index]);
      const caption = handle.lastChild;
      caption.textContent = t(`trust.${NAMES[index]}.at`, { score: values[index].toFixed(2) });
      caption.setAttribute("x", captionXs[index] - edges[index + 1] + (index ? 4 : -4));
      caption.setAttribute("text-anchor", index ? "start" : "end");
    });
  }

  // The moved threshold pushes the other one, so that accept never exceeds reject.
  function moveThreshold(index, score) {
    const value = Number(clamp(score, minScore, maxScore).toPrecision(4));
    if (!canAccept) return;
    showThresholds(index ? [Math.min(thresholds[0], value), value] : [value, Math.max(thresholds[1], value)]);
    onInput(thresholds);
  }

  function handleKey(event, index) {
    const step = { ArrowLeft: -KEY_STEP, ArrowRight: KEY_STEP }[event.key];
    if (step) moveThreshold(index, thresholds[index] * (1 + step));
  }

  element.addEventListener("pointerdown", (event) => {
    const { x } = getSvgPoint(element, event);
    const isNearerReject = x > (scaleX(thresholds[0]) + scaleX(thresholds[1])) / 2;
    draggedIndex = Number(event.target.closest(".threshold")?.dataset.index ?? isNearerReject);
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    if (draggedIndex !== undefined) moveThreshold(draggedIndex, toScore((getSvgPoint(element, event).x - PLOT.left) / (PLOT.right - PLOT.left)));
  });
  element.addEventListener("lostpointercapture", () => {
    draggedIndex = undefined;
    onChange();
  });

  const createKey = (className, text) => h("span", {}, h(`i.swatch.${className}`), text);
  const legend = h(
    "div.legend",
    {},
    createKey("good-bar", t("trust.goodScores", { count: goodScores.length })),
    stoppedScores.length > 0 && createKey("stopped-bar", t("trust.stoppedScores", { count: stoppedScores.length })),
    createKey("defect-bar", t("trust.defectScores", { count: defectScores.length })),
  );
  return { element, legend, showThresholds };
}

// An SVG line chart whose y axis is a fraction from 0 to 1.

import { formatPercent, h, svg } from "./dom.js";

// Each of `series` has a name, a color, optionally `dashed` and `hasMarkers`, and points of [x, fraction].
export function createChart({ width, height, xRange: [xMin, xMax], series, xLabel, formatTick = String }) {
  const plot = { left: 40, right: width - 14, top: 8, bottom: height - 34 };
  const scaleX = (value) => plot.left + ((value - xMin) / (xMax - xMin || 1)) * (plot.right - plot.left);
  const scaleY = (fraction) => plot.bottom - fraction * (plot.bottom - plot.top);
  const element = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": series.map(({ name }) => name).join(", ") },
    [0, 0.5, 1].map((fraction) => [
      svg("path", { class: "grid-line", d: `M${plot.left} ${scaleY(fraction)}H${plot.right}` }),
      svg("text", { x: plot.left - 6, y: scaleY(fraction) + 4, "text-anchor": "end" }, formatPercent(fraction)),
    ]),
    [xMin, (xMin + xMax) / 2, xMax].map((value) => svg("text", { x: scaleX(value), y: plot.bottom + 15, "text-anchor": "middle" }, formatTick(value))),
    svg("text", { x: (plot.left + plot.right) / 2, y: height - 3, "text-anchor": "middle" }, xLabel),
    series.map(({ color, points, hasMarkers }) => hasMarkers && points.map(([x, y]) => svg("circle", { cx: scaleX(x), cy: scaleY(y), r: 3, fill: color }))),
    series.map(({ color, points, dashed }) =>
      svg("polyline", { stroke: color, "stroke-dasharray": dashed && "6 4", points: points.map(([x, y]) => `${scaleX(x)},${scaleY(y)}`).join(" ") }),
    ),
  );
  const legend = h(
    "div.legend",
    {},
    series.map(({ name, color, dashed }) => h("span", {}, h(dashed ? "i.stroke.dashed" : "i.stroke", { style: { borderColor: color } }), name)),
  );
  return { element, legend };
}

// Converts a pointer event's position to the user coordinates of an SVG element.
export const getSvgPoint = (element, event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

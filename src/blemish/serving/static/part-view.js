// The elements that describe one part.

import { h } from "./dom.js";
import { formatTime, messages } from "./messages.js";

export function describeVerdict(part) {
  const reason = messages.reasons[part.reason_code] ?? part.reason;
  return reason ?? (part.verdict === "ng" ? part.label ?? messages.unknown : "");
}

export function createBanner(part) {
  const details = [part.part_id && `${messages.part} ${part.part_id}`, part.recipe, formatTime(part.time)];
  return h(`header.${part.verdict}`, {},
    h("b", {}, messages[part.verdict]),
    h("div", {}, h("p", { title: part.reason }, describeVerdict(part)), h("p", {}, details.filter(Boolean).join(" · "))));
}

export function createPicture(part, view, maxSide) {
  if (!view.has_picture) return h("span.no-picture", {}, messages.noPicture);
  return h("img", { src: `parts/${part.id}/picture?view=${view.view}&side=${maxSide}`, alt: `${messages.view} ${view.view}` });
}

// With `onSelect`, each view is a button, and the one numbered `selectedView` is marked.
export function createViewGrid(part, selectedView, onSelect) {
  const hasViews = part.views.length > 1;
  const columnCount = part.views.length <= 3 ? part.views.length : Math.ceil(Math.sqrt(1.5 * part.views.length));
  return h("div.views", { "data-count": part.views.length, style: { gridTemplateColumns: `repeat(${columnCount}, minmax(0, 1fr))` } },
    part.views.map((view) => h(`${onSelect ? "button" : "div"}.view.${view.verdict}`,
      onSelect ? { onclick: () => onSelect(view.view), "aria-pressed": String(view.view === selectedView) } : {},
      createPicture(part, view, hasViews ? 900 : 1400),
      hasViews && h("span.chip", {}, `${messages.view} ${view.view} · ${messages[view.verdict]}`))));
}

export function createDecisionNote({ verdict, label, operator, time }) {
  const outcome = verdict === "ok" ? messages.decidedOk : label ?? messages.decidedNg;
  return h(`p.decision.${verdict}`, {}, h("b", {}, outcome), ` · ${operator} · ${formatTime(time)}`);
}

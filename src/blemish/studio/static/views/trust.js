// The verdict rates of the current model, its thresholds and self-test, the worst mistakes, and probable label errors.

import { callApi, enqueueEdit, postEdit, state } from "../api.js";
import { createChart } from "../chart.js";
import { createButton, createCard, createChip, createHint, createModelPlaceholder, createThumbnail, renderOnChange } from "../components.js";
import { formatPercent, h, setChildren, showToast, takeLatest } from "../dom.js";
import { t } from "../messages.js";
import { createThresholdChart } from "../threshold-chart.js";

const createMetric = (name, value, ...notes) => h("section.card.metric", { "data-name": name }, createHint(t(`trust.${name}`)), h("b", {}, value), notes.map((note) => createHint(note)));
const isEqual = (first, second) => String(first) === String(second);

// Returns the source of the rates, as a key of the message catalogue after "trust.basis.".
function getBasisKey(detection) {
  if (!detection) return "classes";
  if (detection.is_tested) return "tested";
  if (detection.is_comparison_decisive) return "comparison";
  return detection.test_count ? "overlap" : "estimated";
}

function createRateMetric([name, rate]) {
  if (!rate.total) return createMetric(name, "–", t("trust.unknown"));
  const interval = t("trust.interval", { low: formatPercent(rate.low, 1), high: formatPercent(rate.high, 1) });
  return createMetric(name, formatPercent(rate.value, 1), interval, t(`trust.${name}.count`, rate));
}

function createImageList(images, getNote, createAction) {
  const createItem = (image) =>
    h("div", {}, h("a", { href: `#editor/${image.id}` }, createThumbnail(image, [image.label && createChip(image.label), getNote(image)])), createAction?.(image));
  return images.length ? h("div.thumbnails", {}, images.map(createItem)) : createHint(t("none"));
}

const createPredictionNote = (image) => h("small.danger", {}, `→ ${image.predicted_label} ${image.confidence ? formatPercent(image.confidence) : ""}`);

function createSelfTestCard(points) {
  if (!points.length) return createCard(t("trust.selfTest"), createHint(t("none")));
  const { element } = createChart({
    width: 290,
    height: 150,
    xRange: [points[0].size, points.at(-1).size],
    series: [{ name: t("trust.selfTest"), color: "#2563c9", hasMarkers: true, points: points.map(({ size, detected, total }) => [size, detected / total]) }],
    xLabel: t("trust.defectSize"),
    formatTick: (size) => String(Math.round(size)),
  });
  const sum = (key) => points.reduce((total, point) => total + point[key], 0);
  return createCard(t("trust.selfTest"), element, createHint(t("trust.selfTestText", { detected: sum("detected"), total: sum("total") })));
}

export function mountTrust(root) {
  let validation, chart;
  let draft = null; // the dragged [accept, reject], until they are applied or discarded
  let preview = null; // the rates of one draft, for one `validation`
  let isPreviewing = false;
  const metrics = h("div.metrics");
  const basis = h("div.row.wrap.basis");
  const thresholdPanel = h("div.threshold-panel");
  const limitPanel = h("div.side-by-side");
  const mistakeList = h("div");
  const suspectList = h("div");
  const applyButton = createButton(t("trust.apply"), applyDraft, ".primary");
  const discardButton = createButton(t("trust.discard"), () => setDraft(null));
  const resetButton = createButton(t("trust.reset"), () => enqueueEdit(() => postEdit("settings", { thresholds: null })).then(() => setDraft(null)));
  const panels = [basis, metrics, thresholdPanel, limitPanel, h("div.side-by-side", {}, createCard(t("trust.mistakes"), mistakeList), createCard(t("trust.suspects"), suspectList))];
  const hasPreview = () => preview?.validation === validation && isEqual(preview.thresholds, draft);

  function setDraft(thresholds) {
    draft = thresholds;
    chart?.showThresholds(draft ?? validation.detection.thresholds);
    renderRates();
  }

  // One request at a time, repeated until it answers the latest draft.
  async function loadPreview() {
    if (isPreviewing) return;
    isPreviewing = true;
    try {
      while (draft && !hasPreview()) {
        const request = { validation, thresholds: draft };
        preview = { ...request, rates: await callApi(`trust/preview?${new URLSearchParams({ accept: draft[0], reject: draft[1] })}`) };
        renderRates();
      }
    } finally {
      isPreviewing = false;
    }
  }

  async function applyDraft() {
    const thresholds = draft;
    await enqueueEdit(() => postEdit("settings", { thresholds }));
    showToast(t("trust.applied"));
  }

  const renderBasis = renderOnChange(([key, testCount, isCurrent]) => {
    const action = testCount ? "teach-all" : "hold-out";
    const button = createButton(t(`trust.${action}`), () => enqueueEdit(() => postEdit(`trust/${action}`)), "", { disabled: !isCurrent });
    setChildren(basis, h("p", {}, t(`trust.basis.${key}`, { model: validation.model })), ["tested", "estimated", "overlap", "comparison"].includes(key) && button);
  });

  function renderRates() {
    const { detection } = validation;
    const rates = (draft && preview?.rates) || detection?.rates;
    const isApplied = Boolean(draft) && !state.current && isEqual(draft, state.settings.thresholds);
    const draftBasis = isApplied ? "applied" : hasPreview() ? "preview" : "measuring";
    renderBasis([draft ? draftBasis : state.current ? getBasisKey(detection) : "stale", detection?.test_count, state.current, validation.model]);
    setChildren(
      metrics,
      rates && Object.entries(rates).map(createRateMetric),
      createMetric("accuracy", formatPercent(validation.accuracy, 1), t("trust.heldOut", validation)),
    );
    metrics.classList.toggle("preview", Boolean(draft));
    metrics.classList.toggle("stale", draft ? !hasPreview() : !state.current);
    applyButton.disabled = !(draft && hasPreview() && state.current);
    discardButton.disabled = !draft || isApplied;
    resetButton.hidden = !detection?.is_manual;
  }

  function renderThresholds({ detection, highest_good: highestGood, lowest_defects: lowestDefects }) {
    limitPanel.hidden = !detection || detection.is_comparison_decisive;
    if (limitPanel.hidden) {
      chart = draft = null;
      const content = detection ? createHint(t("trust.comparisonDecides")) : [createHint(t("trust.noGood")), h("a", { href: "#start" }, t("settings"))];
      return setChildren(thresholdPanel, createCard(t("trust.thresholds"), content));
    }
    const onInput = (thresholds) => {
      setDraft(thresholds);
      if (!detection.is_tested) loadPreview(); // testing takes seconds, so it waits for the end of the drag
    };
    chart = createThresholdChart(detection, { onInput, onChange: loadPreview });
    const help = createHint(t(detection.thresholds[0] > 0 ? "trust.help" : "trust.cannotAccept"), " ", detection.is_manual && t("trust.manual"));
    setChildren(
      thresholdPanel,
      createCard(t("trust.thresholds"), chart.element, chart.legend, h("div.row.wrap", {}, applyButton, discardButton, resetButton), help),
      createSelfTestCard(detection.self_test),
    );
    const createScoreNote = ({ score }) => h("small", {}, score.toFixed(2));
    setChildren(
      limitPanel,
      createCard(t("trust.highestGood"), createImageList(highestGood, createScoreNote)),
      createCard(t("trust.lowestDefects"), createImageList(lowestDefects, createScoreNote)),
    );
  }

  const loadValidation = takeLatest(
    () => callApi("trust"),
    (response) => {
      validation = response;
      if (!root.contains(metrics)) setChildren(root, panels);
      renderThresholds(response);
      setChildren(mistakeList, createImageList(response.mistakes, createPredictionNote));
      setDraft(isEqual(draft, response.detection?.thresholds) ? null : draft);
      loadPreview();
    },
  );

  const renderSuspects = renderOnChange((images) => {
    const relabelImage = (image) => enqueueEdit(() => postEdit("label", { ids: [image.id], label: image.predicted_label }));
    setChildren(suspectList, createImageList(images, createPredictionNote, (image) => createButton(t("trust.relabel"), () => relabelImage(image), ".wide")));
  });
  const loadSuspects = takeLatest(() => callApi("trust/suspects"), renderSuspects);

  return {
    update(previous) {
      const placeholder = createModelPlaceholder();
      if (placeholder) return setChildren(root, placeholder);
      if (previous.fit !== state.fit) loadValidation();
      else if (validation && previous.current !== state.current) renderRates();
      if (previous.updates !== state.updates) loadSuspects();
    },
  };
}

// The labelling queue, with one key for each class, and the learning curve.

import { callApi, enqueueEdit, getPreviewUrl, refreshState, sendEdit, state } from "../api.js";
import { createChart } from "../chart.js";
import { createClassList } from "../class-list.js";
import { createButton, createCard, createChip, createEmptyState, createHint, getClassForKey, renderOnChange } from "../components.js";
import { formatPercent, h, setChildren, takeLatest } from "../dom.js";
import { t } from "../messages.js";

const PREVIEW_SIDE = 1400;
const UPCOMING_COUNT = 6;
const MIN_QUEUE_LENGTH = 10;

export function mountLabel(root) {
  let queue = null;
  const processedIds = new Set();
  const previews = new Map();
  const classList = createClassList((name) => labelCurrentImage(() => name));
  const content = h("section.card.content");
  const curvePanel = h("div");
  const accuracyLine = h("p.accuracy");
  setChildren(root, content, h("aside", {}, classList.element, createCard(t("curve"), accuracyLine, curvePanel)));

  // The head of the queue is read when the edit runs, so that rapid key presses apply to successive images.
  // The queue does not advance if `action` returns false.
  function processCurrentImage(action) {
    return enqueueEdit(async () => {
      const image = queue?.[0];
      if (!image || (await action(image)) === false) return;
      processedIds.add(image.id);
      queue = queue.filter(({ id }) => id !== image.id);
      render();
      refreshState();
      if (queue.length < MIN_QUEUE_LENGTH) loadQueue();
    });
  }
  const labelCurrentImage = (getLabel) =>
    processCurrentImage((image) => Boolean(getLabel(image)) && sendEdit("label", { ids: [image.id], label: getLabel(image) }, image));
  const acceptPrediction = () => labelCurrentImage((image) => image.prediction?.[0]);
  const skipImage = () => processCurrentImage((image) => sendEdit(`images/${image.id}/skip`, {}, image));
  const openEditor = () => queue?.[0] && (location.hash = `editor/${queue[0].id}`);

  function loadPreview(image) {
    if (!previews.has(image.id)) previews.set(image.id, h("img", { src: getPreviewUrl(image, PREVIEW_SIDE), alt: image.name, "data-id": image.id }));
    return previews.get(image.id);
  }

  function renderClassList() {
    const prediction = queue?.[0]?.prediction;
    classList.update(prediction?.[0], prediction && formatPercent(prediction[1]));
  }

  function render() {
    renderClassList();
    if (queue) renderContent([state.images > 0, queue.slice(0, 1 + UPCOMING_COUNT)]);
  }

  const renderContent = renderOnChange(() => {
    if (!state.images) return setChildren(content, createEmptyState(t("empty.title"), t("empty.text"), "start"));
    if (!queue.length) return setChildren(content, createEmptyState(t("queue.done"), t("queue.doneText"), "trust"));
    for (const id of previews.keys()) if (processedIds.has(id)) previews.delete(id);
    const [{ name, prediction }] = queue;
    const upcoming = queue.slice(1, 1 + UPCOMING_COUNT).map((image) => h("img", { src: getPreviewUrl(image, 256), alt: image.name }));
    setChildren(
      content,
      h("div.frame", {}, loadPreview(queue[0])),
      h(
        "div.row.wrap.actions",
        {},
        h("span.name", { title: name }, name),
        prediction && createButton([t("queue.accept"), createChip(prediction[0], formatPercent(prediction[1])), h("kbd", {}, "Enter")], acceptPrediction, ".prediction"),
        createButton([t("queue.boxes"), h("kbd", {}, "E")], openEditor),
        createButton([t("queue.skip"), h("kbd", {}, "S")], skipImage),
      ),
      h("div.row.upcoming", {}, createHint(t("queue.next")), upcoming),
    );
    queue.slice(1, 3).forEach(loadPreview);
  });

  const loadQueue = takeLatest(
    () => callApi("queue"),
    ({ images }) => {
      // The displayed image and the preloaded one after it keep their positions.
      const pinned = (queue ?? []).slice(0, 2);
      const suggested = images.filter(({ id }) => !processedIds.has(id));
      const suggestedById = new Map(suggested.map((image) => [image.id, image]));
      queue = [...pinned.map((image) => suggestedById.get(image.id) ?? image), ...suggested.filter((image) => !pinned.some(({ id }) => id === image.id))];
      render();
      pinned.filter(({ id }) => !suggestedById.has(id)).forEach(reloadImage);
    },
  );

  // Drops the image from the queue if it was labelled elsewhere or its import was undone.
  async function reloadImage({ id }) {
    const reloaded = await callApi(`images/${id}`);
    const isObsolete = !reloaded.present || ((reloaded.label || reloaded.skipped) && !processedIds.has(id));
    queue = queue.flatMap((image) => (image.id !== id ? [image] : isObsolete ? [] : [reloaded]));
    render();
  }

  const loadCurve = takeLatest(
    () => callApi("curve"),
    ({ label_counts: labelCounts, accuracies, change_rates: changeRates, converged }) => {
      if (labelCounts.length < 2) return setChildren(curvePanel, createHint(t("curve.early")));
      const toPoints = (values) => labelCounts.map((count, index) => [count, values[index]]);
      const { element, legend } = createChart({
        width: 290,
        height: 140,
        xRange: [labelCounts[0], labelCounts.at(-1)],
        series: [
          { name: t("curve.confidence"), color: "#2563c9", points: toPoints(accuracies) },
          { name: t("curve.changed"), color: "#d9730d", dashed: true, points: toPoints(changeRates).slice(1) },
        ],
        xLabel: t("curve.labels"),
        formatTick: (count) => String(Math.round(count)),
      });
      setChildren(curvePanel, element, legend, converged ? h("p.success", {}, t("curve.converged")) : h("p", {}, t("curve.notConverged")));
    },
  );

  return {
    update(previous) {
      renderClassList();
      setChildren(accuracyLine, state.accuracy != null && [t("curve.accuracy"), " ", h("b", {}, formatPercent(state.accuracy, 1))]);
      if (previous.updates === state.updates && previous.images === state.images) return;
      loadQueue();
      if (previous.updates !== state.updates) loadCurve();
    },
    handleKey(event) {
      const action = { enter: event.target.matches("button, a") ? null : acceptPrediction, s: skipImage, e: openEditor }[event.key.toLowerCase()];
      if (action) action();
      else if (getClassForKey(event.key)) labelCurrentImage(() => getClassForKey(event.key));
    },
    handleUndo(image) {
      if (image && processedIds.delete(image.id)) queue = [image, ...queue.filter(({ id }) => id !== image.id)];
      render();
    },
    handleRedo(image) {
      if (!image || !queue) return;
      processedIds.add(image.id);
      queue = queue.filter(({ id }) => id !== image.id);
      render();
    },
  };
}

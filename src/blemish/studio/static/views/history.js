// The project's steps, newest first. Any one of them can be undone.

import { callApi, enqueueEdit, postEdit, state } from "../api.js";
import { createButton, createCard, createHint, createTable, renderOnChange } from "../components.js";
import { h, setChildren, showToast, takeLatest } from "../dom.js";
import { describeStep, language, t } from "../messages.js";

const PAGE_SIZE = 100;

async function undoStep({ id }) {
  const step = await enqueueEdit(() => postEdit("undo", { step: id }));
  showToast(t("undone", { action: describeStep(step), count: step.image_count }));
}

function createStepRow(step) {
  const time = new Date(step.time).toLocaleString(language, { dateStyle: "short", timeStyle: "medium" });
  const action = step.undone ? t("history.isUndone") : step.kind === "remove" ? t("history.isFinal") : createButton(t("history.undo"), () => undoStep(step), ".text-button");
  return [step.id, time, h(step.undone ? "s" : "span", {}, describeStep(step)), step.image_count, action];
}

export function mountHistory(root) {
  let limit = PAGE_SIZE;
  const stepList = h("div.scroll");
  const hiddenPanel = h("div.row.wrap");
  setChildren(root, createCard(t("nav.history"), createHint(t("history.help")), hiddenPanel, stepList));

  const render = renderOnChange(({ steps, hidden_ids: ids }) => {
    const headings = [t("history.step"), t("history.time"), t("history.action"), t("ship.images"), ""];
    const moreButton = steps.length === limit && createButton(t("gallery.more"), () => loadSteps((limit *= 2)));
    setChildren(stepList, steps.length ? [createTable(headings, steps.map(createStepRow)), moreButton] : createHint(t("none")));
    const removeButton = createButton(t("history.removeHidden"), () => enqueueEdit(() => postEdit("remove", { ids })), ".danger");
    hiddenPanel.hidden = !ids.length;
    setChildren(hiddenPanel, h("p", {}, t("history.hidden", { count: ids.length })), removeButton);
  });
  const loadSteps = takeLatest(() => callApi(`history?limit=${limit}`), (response) => render({ ...response, limit }));

  return { update: (previous) => previous.revision !== state.revision && loadSteps() };
}
